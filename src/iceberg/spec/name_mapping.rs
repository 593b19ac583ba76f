//! The property `schema.name-mapping.default`, which gives field ids to the columns of files that have none.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::read::MappedName;
use serde::{Deserialize, Serialize};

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

/// The mapping after a change of schema. It gains the added fields, and the new names of renamed ones.
pub fn updated(json: &str, old: &[Field], new: &[Field]) -> Result<String> {
    let before = from_json(json)?;
    let mut after = before.clone();
    add_names(&mut after, old.iter().collect(), new.iter().collect());
    if after == before { Ok(json.into()) } else { serde_json::to_string(&after).map_err(Error::internal) }
}

fn add_names(mapping: &mut Vec<Mapped>, old: Vec<&Field>, new: Vec<&Field>) {
    for field in new {
        let before = old.iter().find(|before| before.id == field.id);
        if before.is_none() && mapping.iter().all(|mapped| mapped.field_id != Some(field.id)) {
            mapping.push(Mapped { field_id: Some(field.id), names: Vec::new(), fields: Vec::new() });
        }
        // Java moves a taken name to the new field, and so shows one column's imported values under another.
        let is_free = mapping.iter().all(|mapped| !mapped.names.contains(&field.name));
        let Some(mapped) = mapping.iter_mut().find(|mapped| mapped.field_id == Some(field.id)) else { continue };
        if is_free && before.is_none_or(|before| before.name != field.name) {
            mapped.names.push(field.name.clone());
        }
        let old_children = before.map(|before| before.data_type.children()).unwrap_or_default();
        add_names(&mut mapped.fields, old_children, field.data_type.children());
    }
}
