//! From the engine's table definitions to Iceberg's metadata: CREATE, REPLACE and ALTER.

mod alter;
mod create;
mod layout;
mod rules;

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_table::{Properties, TableDefinition};

pub use self::alter::alter;
pub use self::create::{add_default_properties, create, replace};
pub use self::layout::change_layout;
pub use self::rules::{check_data_files_writable, check_promotions, check_reads_snapshot, needs_version_3};
use crate::guards::{PATH_PROPERTIES, is_encryption};
use crate::properties::{
    COMMENT, DATA_PATH, FORMAT_VERSION, METADATA_PATH, NAME_MAPPING, REPLACEMENT_ID, WRITER_SEQUENCE,
};
use crate::spec::metadata::{Metadata, NEWEST_FORMAT_VERSION};
use crate::spec::name_mapping;
use crate::spec::schema::Schema;
use crate::spec::update::{LAST_ADDED, Update};

/// Our own bookkeeping, which is in no definition.
fn is_hidden(key: &str) -> bool {
    key == REPLACEMENT_ID || key.starts_with(WRITER_SEQUENCE)
}

/// The format version that a definition asks for, and the properties to store. `old` are those stored so far.
fn stored_properties(definition: &TableDefinition, old: &Properties) -> Result<(Option<u8>, Properties)> {
    let mut properties = definition.properties.clone();
    let version = properties.remove(FORMAT_VERSION).map(|text| match text.trim().parse() {
        Ok(version @ 1..=NEWEST_FORMAT_VERSION) => Ok(version),
        _ => Err(Error::unsupported(format!("Iceberg format-version '{text}' is not supported: use 2 or 3"))),
    });
    // Through the paths, a user who may not choose a table's location could choose where its files go.
    let is_refused = |key: &str| {
        [DATA_PATH, METADATA_PATH].contains(&key)
            || is_hidden(key)
            || PATH_PROPERTIES.contains(&key)
            || is_encryption(key)
    };
    if let Some((key, _)) = properties.iter().find(|(key, value)| is_refused(key) && old.get(*key) != Some(value)) {
        return Err(Error::unsupported(format!("setting the table property '{key}' is not supported")));
    }
    properties.extend(definition.comment.clone().map(|comment| (COMMENT.into(), comment)));
    Ok((version.transpose()?, properties))
}

/// Gives `fields` the types that Iceberg stores, and ids to those that have none, level by level as Java does.
pub fn store_fields(mut fields: Vec<&mut Field>, last_id: &mut i32) -> Result<()> {
    for field in fields.iter_mut().filter(|field| field.id == Field::NEW) {
        *last_id += 1;
        field.id = *last_id;
    }
    for field in fields {
        let digits = |digits: u8| if digits > 6 { 9 } else { 6 };
        match &mut field.data_type {
            small @ (Type::TinyInt | Type::SmallInt) => *small = Type::Int,
            text @ (Type::Char(_) | Type::Varchar(_)) => *text = Type::String,
            Type::Time(precision) => *precision = 6,
            Type::Timestamp(precision) | Type::TimestampTz(precision) => *precision = digits(*precision),
            other => store_fields(other.children_mut(), last_id)?,
        }
        rules::check_default(field)?;
        if !field.data_type.children().is_empty() {
            continue;
        }
        for default in [&mut field.initial_default, &mut field.write_default].into_iter().flatten() {
            *default = default.cast_to(&field.data_type.to_arrow())?;
        }
    }
    Ok(())
}

/// A mapping that the statement itself sets is taken as it is.
fn follow_name_mapping(properties: &mut Properties, old: &Metadata, fields: &[Field]) -> Result<()> {
    if let Some(json) = properties.get_mut(NAME_MAPPING).filter(|json| old.properties.get(NAME_MAPPING) == Some(json)) {
        *json = name_mapping::updated(json, &old.schema(old.current_schema_id)?.fields()?, fields)?;
    }
    Ok(())
}

fn change_version(old: &Metadata, version: u8) -> Result<Option<Update>> {
    if version < old.format_version {
        let old = old.format_version;
        return Err(Error::invalid(format!("a table's format-version cannot go down from {old} to {version}")));
    }
    Ok((version > old.format_version).then_some(Update::UpgradeFormatVersion { format_version: version }))
}

fn change_schema(old: &Metadata, fields: &[Field], identifier_ids: &[i32], last_column_id: i32) -> Result<Vec<Update>> {
    let is_same = |schema: &Schema| {
        schema.identifier_field_ids == identifier_ids && schema.fields().is_ok_and(|known| known == fields)
    };
    if is_same(old.schema(old.current_schema_id)?) {
        return Ok(Vec::new());
    }
    if let Some(known) = old.schemas.iter().find(|schema| is_same(schema)) {
        return Ok(vec![Update::SetCurrentSchema { schema_id: known.schema_id }]);
    }
    let schema_id = old.schemas.iter().map(|schema| schema.schema_id + 1).max().unwrap_or(0);
    let schema = Arc::new(Schema::new(schema_id, fields, identifier_ids.to_vec())?);
    Ok(vec![Update::AddSchema { schema, last_column_id }, Update::SetCurrentSchema { schema_id: LAST_ADDED }])
}

fn change_properties(old: &Properties, mut new: Properties) -> impl Iterator<Item = Update> {
    let removals: Vec<_> = old.keys().filter(|key| !new.contains_key(*key)).cloned().collect();
    new.retain(|key, value| old.get(key) != Some(value));
    let removal = (!removals.is_empty()).then_some(Update::RemoveProperties { removals });
    removal.into_iter().chain((!new.is_empty()).then_some(Update::SetProperties { updates: new }))
}
