//! From ALTER TABLE to the next schema, with only the changes under which every old file still reads.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_table::TableDefinition;

use super::column_options::rename_column;
use super::create::{SCHEMA_VERSION, check_schema};
use super::merging;
use crate::spec::evolution::widens;
use crate::spec::guards;
use crate::spec::schema::{Bucketing, Schema, SchemaFile, TABLE_ID_OPTION};
use crate::spec::snapshot::now_ms;
use crate::spec::types::StoredField;

/// These decide where existing files lie, or what their rows mean.
const FIXED_OPTIONS: [&str; 9] = [
    "primary-key",
    "partition",
    "bucket-key",
    "bucket-function.type",
    "partition.default-name",
    "partition.legacy-name",
    "data-file.path-directory",
    "index-file-in-data-file-dir",
    "deletion-vectors.enabled",
];

pub fn next_schema(old: &Schema, definition: &TableDefinition) -> Result<SchemaFile> {
    check_key_columns(old, definition)?;
    check_fields(old.fields(), &definition.fields)?;
    let is_changed = |key: &&str| old.options.get(key) != definition.properties.get(*key).map(String::as_str);
    if let Some(key) = FIXED_OPTIONS.into_iter().chain([TABLE_ID_OPTION]).find(is_changed) {
        return Err(Error::invalid(format!("the property '{key}' can only be set when a table is created")));
    }

    let mut highest_field_id = old.file.highest_field_id;
    let mut options = definition.properties.clone();
    options.extend(old.file.table_id().map(|id| (TABLE_ID_OPTION.into(), id.into())));
    let mut fields = Vec::new();
    for field in &definition.fields {
        let mut stored = StoredField::new(field, &mut highest_field_id)?;
        if let Some((before, was)) = old.fields().iter().zip(&old.file.fields).find(|(old, _)| old.id == field.id) {
            // Another engine's spelling can say more than our types do, as in VARBINARY(10).
            if (&before.data_type, before.nullable) == (&field.data_type, field.nullable) {
                stored.data_type = was.data_type.clone();
            }
            if before.write_default == field.write_default {
                stored.default_value = was.default_value.clone();
            }
            if before.name != field.name {
                options = rename_column(options, &before.name, &field.name);
            }
        }
        fields.push(stored);
    }
    let new = Schema::new(SchemaFile {
        version: Some(SCHEMA_VERSION),
        id: old.id() + 1,
        fields,
        highest_field_id,
        options,
        comment: definition.comment.clone(),
        time_millis: now_ms(),
        ..old.file.clone()
    })?;
    check_schema(&new)?;
    merging::check_change(old, &new)?;
    guards::check_none_added(Some(&old.options), &new.options)?;
    if matches!(old.bucketing, Bucketing::Fixed(_)) != matches!(new.bucketing, Bucketing::Fixed(_)) {
        return Err(Error::invalid("the property 'bucket' cannot be changed from or to -1"));
    }
    Ok(new.file.clone())
}

fn check_key_columns(old: &Schema, definition: &TableDefinition) -> Result<()> {
    if definition.fields.is_empty() {
        return Err(Error::invalid("a table needs at least one column"));
    }
    for (role, columns) in
        [("partition key", &old.partition), ("primary key", &old.key), ("bucket key", &old.bucket_key)]
    {
        for before in &columns.fields {
            let refused = match definition.fields.iter().find(|field| field.id == before.id) {
                None => "be dropped",
                Some(field) if field.name != before.name => "be renamed",
                Some(field) if field.data_type != before.data_type => "change its type",
                Some(field) if field.nullable && old.file.primary_keys.contains(&field.name) => "allow NULL",
                Some(_) => continue,
            };
            return Err(Error::invalid(format!("column '{}' is in the {role}, so it cannot {refused}", before.name)));
        }
    }
    if (&definition.primary_key, &definition.partitioning)
        != (&old.definition.primary_key, &old.definition.partitioning)
    {
        return Err(Error::invalid("a Paimon table's primary key and partitioning cannot be changed"));
    }
    Ok(())
}

fn check_fields(old: &[Field], new: &[Field]) -> Result<()> {
    new.iter().try_for_each(|field| {
        match old.iter().find(|old| old.id == field.id) {
            Some(before) => check_change(before, field),
            None if field.nullable => Ok(()),
            None => Err(Error::invalid("a column that is added to a Paimon table cannot be NOT NULL")),
        }
        .map_err(|error| error.context(format!("column '{}'", field.name)))
    })
}

fn check_change(old: &Field, new: &Field) -> Result<()> {
    if old.nullable && !new.nullable {
        return Err(Error::invalid("it cannot become NOT NULL, since existing rows may hold a NULL"));
    }
    match (&old.data_type, &new.data_type) {
        (Type::Struct(old), Type::Struct(new)) => check_fields(old, new),
        (from @ Type::Array(_), to @ Type::Array(_)) | (from @ Type::Map { .. }, to @ Type::Map { .. }) => {
            from.children().into_iter().zip(to.children()).try_for_each(|(old, new)| check_change(old, new))
        }
        (from, to) if widens(from, to) => Ok(()),
        (from, to) => Err(Error::invalid(format!("a Paimon table cannot change a type from {from} to {to}"))),
    }
}
