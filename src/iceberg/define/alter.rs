//! The updates that give a table a changed definition, if Iceberg allows the change.

use std::collections::HashMap;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_table::{Properties, TableDefinition};

use super::{
    change_properties, change_schema, change_version, follow_name_mapping, is_hidden, rules, store_fields,
    stored_properties,
};
use crate::properties::{COLUMN_BLOOM_FILTER, COLUMN_METRICS, Options};
use crate::spec::defaults::DefaultKind;
use crate::spec::schema::columns;
use crate::spec::sort_order;
use crate::spec::update::Update;
use crate::state::TableState;

pub fn alter(state: &TableState, definition: &TableDefinition) -> Result<Vec<Update>> {
    let (old, old_fields) = (state.metadata(), &state.definition.fields);
    if !definition.primary_key.is_empty() || definition.properties.contains_key("primary-key") {
        return Err(Error::unsupported("Iceberg tables have no primary key"));
    }
    let (version, mut properties) = stored_properties(definition, &old.properties)?;
    let version = version.unwrap_or(old.format_version);
    let mut updates = Vec::from_iter(change_version(old, version)?);
    properties.extend(old.properties.clone().into_iter().filter(|(key, _)| is_hidden(key)));

    let mut fields = definition.fields.clone();
    let mut last_column_id = old.last_column_id;
    store_fields(fields.iter_mut().collect(), &mut last_column_id)?;
    keep_defaults(fields.iter_mut().collect(), old_fields.iter().collect())?;
    rules::check_reads_old_rows(old_fields, &fields)?;
    check_new_fields(fields.iter().collect(), false, old.last_column_id, version, Options(&properties))?;
    if fields != *old_fields || version != old.format_version {
        rules::check_names(&fields, &old.partition_specs, version)?;
    }
    check_needed_columns_stay(state, &fields)?;
    follow_columns(&mut properties, old_fields, &fields);
    follow_name_mapping(&mut properties, old, &fields)?;
    // A bad value that another engine stored must not block the ALTER that sets something else.
    if let Err(error) = Options(&properties).validate(&fields)
        && state.options().validate(old_fields).err().is_none_or(|known| known.to_string() != error.to_string())
    {
        return Err(error);
    }

    updates.extend(change_schema(old, &fields, &state.schema.identifier_field_ids, last_column_id)?);
    updates.extend(change_properties(&old.properties, properties));
    Ok(updates)
}

/// What old files hold for a field is settled when the field is added. A nested default follows its fields' changes.
fn keep_defaults(fields: Vec<&mut Field>, old: Vec<&Field>) -> Result<()> {
    for field in fields {
        let Some(before) = old.iter().find(|before| before.id == field.id) else { continue };
        keep_defaults(field.data_type.children_mut(), before.data_type.children())?;
        // A type that the default does not fit is refused later, with a better message.
        if field.data_type.children().is_empty() {
            let widened = before.initial_default.as_ref().map(|value| value.cast_to(&field.data_type.to_arrow()));
            field.initial_default = widened.and_then(Result::ok);
            continue;
        }
        let follow =
            |kind: DefaultKind| kind.parse(&kind.to_json(kind.of(before)?, &before.data_type)?, &field.data_type);
        let (initial, write) = (follow(DefaultKind::Initial), follow(DefaultKind::Write));
        field.initial_default = initial;
        match (&before.write_default, &field.write_default) {
            (Some(old), Some(new)) if old == new || old.cast_to(&new.data_type()).is_ok_and(|old| old == *new) => {
                field.write_default = write;
            }
            _ => rules::check_no_nested_default(field)?,
        }
    }
    Ok(())
}

fn check_new_fields(
    fields: Vec<&Field>,
    is_nested: bool,
    last_old_id: i32,
    version: u8,
    options: Options,
) -> Result<()> {
    fields.into_iter().try_for_each(|field| {
        if field.id > last_old_id {
            rules::check_new_field(field, is_nested, version, options)
        } else {
            check_new_fields(field.data_type.children(), true, last_old_id, version, options)
        }
    })
}

fn check_needed_columns_stay(state: &TableState, fields: &[Field]) -> Result<()> {
    let metadata = state.metadata();
    let partition_fields = &state.spec(metadata.default_spec_id)?.stored.fields;
    let sort_fields = sort_order::default_fields(metadata);
    let remaining: HashMap<_, _> = columns(fields).into_iter().map(|(_, field)| (field.id, field)).collect();
    for (name, Field { id, .. }) in columns(&state.definition.fields) {
        let is_identifier = state.schema.identifier_field_ids.contains(id);
        let cause = match remaining.get(id) {
            Some(field) if is_identifier && field.nullable => "become nullable: it is an identifier field",
            Some(_) => continue,
            None if is_identifier => "be dropped: it is an identifier field",
            None if partition_fields.iter().any(|field| field.source_id == Some(*id)) => {
                "be dropped: the table is partitioned by it"
            }
            None if sort_fields.iter().any(|field| field["source-id"] == *id) => {
                "be dropped: the table is sorted by it"
            }
            None => continue,
        };
        return Err(Error::invalid(format!("column '{name}' cannot {cause}")));
    }
    Ok(())
}

/// Properties that name a column follow it through a rename, and go when it is dropped.
fn follow_columns(properties: &mut Properties, old: &[Field], new: &[Field]) {
    let new_names: HashMap<_, _> = columns(new).into_iter().map(|(name, field)| (field.id, name)).collect();
    let mut moved = Vec::new();
    for (name, field) in columns(old) {
        for prefix in [COLUMN_METRICS, COLUMN_BLOOM_FILTER] {
            if let (Some(value), Some(new_name)) =
                (properties.remove(&format!("{prefix}{name}")), new_names.get(&field.id))
            {
                moved.push((format!("{prefix}{new_name}"), value));
            }
        }
    }
    properties.extend(moved);
}
