//! The property `schema.name-mapping.default`, which gives field ids to the columns of files that have none.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::read::MappedName;
use boathouse_table::Properties;
use serde::{Deserialize, Serialize};

const REUSED_NAME: &str = "boathouse.reused-name.";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mapped {
    #[serde(skip_serializing_if = "Option::is_none")]
    field_id: Option<i32>,
    #[serde(default)]
    names: Vec<String>,
    #[serde(default, deserialize_with = "super::metadata::or_default", skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Mapped>,
}

fn from_json(json: &str) -> Result<Vec<Mapped>> {
    let malformed = |error| Error::invalid(format!("the property 'schema.name-mapping.default' is malformed: {error}"));
    serde_json::from_str(json).map_err(malformed)
}

pub fn parse(json: &str) -> Result<Arc<[MappedName]>> {
    fn convert(mapped: Vec<Mapped>) -> Vec<MappedName> {
        let with_id =
            |one: Mapped| Some(MappedName { id: one.field_id?, names: one.names, children: convert(one.fields) });
        mapped.into_iter().filter_map(with_id).collect()
    }
    Ok(convert(from_json(json)?).into())
}

/// A name that was given to another field while imported files needed it as it was. The mapping goes on serving those,
/// in every engine, and this serves the files that come later.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ReusedName {
    /// Counts the reuses, of which several can come between two snapshots.
    pub ordinal: u64,
    pub after_sequence_number: i64,
    pub field_id: i32,
    pub name: String,
}

impl ReusedName {
    /// Oldest first.
    pub fn all(properties: &Properties) -> Vec<Self> {
        let read = |(key, name): (&String, &String)| {
            let mut parts = key.strip_prefix(REUSED_NAME)?.splitn(3, '.');
            Some(Self {
                ordinal: parts.next()?.parse().ok()?,
                after_sequence_number: parts.next()?.parse().ok()?,
                field_id: parts.next()?.parse().ok()?,
                name: name.clone(),
            })
        };
        let mut all: Vec<_> = properties.iter().filter_map(read).collect();
        all.sort();
        all
    }

    pub fn to_property(&self) -> (String, String) {
        let Self { ordinal, after_sequence_number, field_id, name } = self;
        (format!("{REUSED_NAME}{ordinal}.{after_sequence_number}.{field_id}"), name.clone())
    }

    /// The mapping in which the name belongs to its new field alone.
    pub fn applied(&self, json: &str) -> Result<String> {
        edited(json, |mapping| self.apply(mapping))
    }

    fn apply(&self, siblings: &mut [Mapped]) {
        if siblings.iter().all(|mapped| mapped.field_id != Some(self.field_id)) {
            return siblings.iter_mut().for_each(|mapped| self.apply(&mut mapped.fields));
        }
        for mapped in siblings {
            if mapped.field_id != Some(self.field_id) {
                mapped.names.retain(|name| *name != self.name);
            } else if !mapped.names.contains(&self.name) {
                mapped.names.retain(|name| *name != stand_in(self.field_id));
                mapped.names.push(self.name.clone());
            }
        }
    }
}

/// The mapping after a change of schema. It gains the added fields, and the new names of renamed ones.
pub fn updated(json: &str, old: &[Field], new: &[Field]) -> Result<String> {
    edited(json, |mapping| add_names(mapping, old.iter().collect(), new.iter().collect()))
}

/// The same text, if nothing changes.
fn edited(json: &str, edit: impl FnOnce(&mut Vec<Mapped>)) -> Result<String> {
    let before = from_json(json)?;
    let mut after = before.clone();
    edit(&mut after);
    if after == before { Ok(json.into()) } else { serde_json::to_string(&after).map_err(Error::internal) }
}

/// For a field whose name is taken. PyIceberg drops a field that has no name from the mapping.
fn stand_in(field_id: i32) -> String {
    format!("$field_{field_id}")
}

fn add_names(mapping: &mut Vec<Mapped>, old: Vec<&Field>, new: Vec<&Field>) {
    for field in new {
        let before = old.iter().find(|before| before.id == field.id);
        if before.is_none() && mapping.iter().all(|mapped| mapped.field_id != Some(field.id)) {
            mapping.push(Mapped { field_id: Some(field.id), names: Vec::new(), fields: Vec::new() });
        }
        // A name that is taken moves only once it is known that no imported file needs it.
        let is_free = mapping.iter().all(|mapped| !mapped.names.contains(&field.name));
        let Some(mapped) = mapping.iter_mut().find(|mapped| mapped.field_id == Some(field.id)) else { continue };
        if is_free && before.is_none_or(|before| before.name != field.name) {
            mapped.names.push(field.name.clone());
        } else if before.is_none() && mapped.names.is_empty() {
            mapped.names.push(stand_in(field.id));
        }
        let old_children = before.map(|before| before.data_type.children()).unwrap_or_default();
        add_names(&mut mapped.fields, old_children, field.data_type.children());
    }
}
