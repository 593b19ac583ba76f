//! The updates that give a table another partition spec or sort order.

use arrow::compute::SortOptions;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, fold, position_of};
use boathouse_table::{LayoutChange, PartitionField, SortField, Transform};
use serde_json::{Value, json};

use super::change_properties;
use crate::spec::metadata::Metadata;
use crate::spec::partition::{PartitionSpec, SpecField};
use crate::spec::schema::columns;
use crate::spec::update::{LAST_ADDED, Update};
use crate::spec::{sort_order, transform};
use crate::state::TableState;

/// Tells Spark whether to sort across its tasks.
const DISTRIBUTION_MODE: &str = "write.distribution-mode";

pub fn change_layout(state: &TableState, change: &LayoutChange) -> Result<Vec<Update>> {
    match change {
        LayoutChange::Partitioning { drop, add, name } => {
            change_spec(state, drop.as_ref(), add.as_ref(), name.as_deref())
        }
        LayoutChange::SortOrder { fields, is_local } => change_sort_order(state, fields, *is_local),
    }
}

fn change_spec(
    state: &TableState,
    drop: Option<&PartitionField>,
    add: Option<&PartitionField>,
    name: Option<&str>,
) -> Result<Vec<Update>> {
    let old = &state.spec(state.metadata().default_spec_id)?.stored.fields;
    let mut spec = old.clone();
    let dropped = drop.map(|field| position_in(old, field, &state.definition.fields)).transpose()?;
    let dropped = dropped.map(|index| (index, spec.remove(index)));
    if let Some(field) = add {
        let (index, field) = new_field(state, &spec, dropped, field, name)?;
        spec.insert(index, field);
    }
    // Version 1 left these in the place of dropped fields, under ids that a field which is added again takes back.
    spec.retain(|field| field.transform != "void");
    Ok(if spec == *old { Vec::new() } else { set_spec(state.metadata(), spec) })
}

fn is_of(field: &SpecField, source: &Field, transform: Transform) -> bool {
    field.source_id == Some(source.id) && transform::parse(&field.transform) == Some(transform)
}

/// Finds a field by its source and transform, or else by its name.
fn position_in(spec: &[SpecField], wanted: &PartitionField, fields: &[Field]) -> Result<usize> {
    let source = source_of(wanted, fields, "partition").ok();
    let by_source = source.and_then(|(_, source)| spec.iter().position(|it| is_of(it, source, wanted.transform)));
    let names = || spec.iter().map(|field| field.name.as_str());
    let by_name = || position_of(names(), &wanted.column).filter(|_| wanted.transform == Transform::Identity);
    by_source.or_else(by_name).ok_or_else(|| {
        let known = if spec.is_empty() { "none".into() } else { names().collect::<Vec<_>>().join(", ") };
        Error::invalid(format!("the table has no partition field {}. It has {known}.", describe(wanted)))
    })
}

/// The field, and its place in `spec`. `dropped` is the one that the same statement has taken from there.
fn new_field(
    state: &TableState,
    spec: &[SpecField],
    dropped: Option<(usize, SpecField)>,
    wanted: &PartitionField,
    name: Option<&str>,
) -> Result<(usize, SpecField)> {
    let (metadata, fields, transform) = (state.metadata(), &state.definition.fields, wanted.transform);
    let (column, source) = source_of(wanted, fields, "partition")?;
    let is_same = |field: &SpecField| is_of(field, source, transform);
    if let Some(same) = spec.iter().find(|field| is_same(field)) {
        let (wanted, name) = (describe(wanted), &same.name);
        return Err(Error::already_exists(format!("the table is already partitioned by {wanted}, as '{name}'")));
    }
    // A field that is only renamed keeps its id and its place, and one that the table had before takes its id back.
    let history = || metadata.partition_specs.iter().rev().flat_map(|spec| &spec.fields);
    let earlier = || history().find(|old| is_same(old) && name.is_none_or(|name| name == old.name)).cloned();
    let (index, known) = match dropped.filter(|(_, old)| is_same(old)) {
        Some((index, old)) => (index, Some(old)),
        None => (spec.len(), earlier()),
    };
    let field_id = known.as_ref().map_or(Some(metadata.last_partition_id + 1), |known| known.field_id);

    // Other engines show the fields of all specs in one struct, so a dropped field's name stays taken.
    let is_taken = |name: &str| {
        let is_own = |column: &Field| transform == Transform::Identity && column.id == source.id;
        columns(fields).iter().any(|(taken, column)| fold(taken) == fold(name) && !is_own(column))
            || history().any(|old| fold(&old.name) == fold(name) && old.field_id != field_id)
    };
    let name = match (name, known) {
        (Some(name), _) if is_taken(name) => {
            return Err(Error::already_exists(format!(
                "the name '{name}' is taken by a column, or by a partition field that the table has or had"
            )));
        }
        (Some(name), _) => name.into(),
        (None, Some(known)) => known.name,
        (None, None) => {
            let mut name = match transform {
                Transform::Bucket(size) | Transform::Truncate(size) => format!("{column}{}_{size}", suffix(transform)),
                _ => format!("{column}{}", suffix(transform)),
            };
            while is_taken(&name) {
                name.push('_');
            }
            name
        }
    };
    let transform = transform::name(transform);
    Ok((index, SpecField { name, transform, source_id: Some(source.id), source_ids: None, field_id }))
}

fn change_sort_order(state: &TableState, wanted: &[SortField], is_local: bool) -> Result<Vec<Update>> {
    let metadata = state.metadata();
    let encode = |&SortField { ref value, descending, nulls_first }| {
        let (_, source) = source_of(value, &state.definition.fields, "order")?;
        Ok(sort_order::encode_field(source.id, value.transform, SortOptions { descending, nulls_first }))
    };
    let fields = wanted.iter().map(encode).collect::<Result<Vec<_>>>()?;
    let mut updates =
        if fields == sort_order::default_fields(metadata) { vec![] } else { set_sort_order(metadata, fields) };
    if !is_local {
        let mut properties = metadata.properties.clone();
        properties.insert(DISTRIBUTION_MODE.into(), if wanted.is_empty() { "none" } else { "range" }.into());
        updates.extend(change_properties(&metadata.properties, properties));
    }
    Ok(updates)
}

pub(super) fn set_spec(old: &Metadata, fields: Vec<SpecField>) -> Vec<Update> {
    if let Some(known) = old.partition_specs.iter().find(|spec| spec.fields == fields) {
        return vec![Update::SetDefaultSpec { spec_id: known.spec_id }];
    }
    let spec_id = old.partition_specs.iter().map(|spec| spec.spec_id + 1).max().unwrap_or(0);
    vec![Update::AddSpec { spec: PartitionSpec { spec_id, fields } }, Update::SetDefaultSpec { spec_id: LAST_ADDED }]
}

pub(super) fn set_sort_order(old: &Metadata, fields: Vec<Value>) -> Vec<Update> {
    let known = old.sort_orders.iter().find(|order| order["fields"].as_array() == Some(&fields));
    if let Some(sort_order_id) = known.and_then(sort_order::id_of) {
        return vec![Update::SetDefaultSortOrder { sort_order_id }];
    }
    // The id 0 is reserved for the order with no fields.
    let last_id = old.sort_orders.iter().filter_map(sort_order::id_of).fold(0, i32::max);
    let sort_order =
        json!({"order-id": if fields.is_empty() { 0 } else { last_id.saturating_add(1) }, "fields": fields});
    vec![Update::AddSortOrder { sort_order }, Update::SetDefaultSortOrder { sort_order_id: LAST_ADDED }]
}

/// The column that `field` transforms, with its name as the table spells it. An error says that one cannot `verb` by it.
pub(super) fn source_of<'a>(field: &PartitionField, fields: &'a [Field], verb: &str) -> Result<(String, &'a Field)> {
    let refuse = |cause: &str| Error::invalid(format!("cannot {verb} by {}: {cause}", describe(field)));
    let mut columns = columns(fields);
    let position = position_of(columns.iter().map(|(name, _)| name.as_str()), &field.column);
    let (name, source) = columns.swap_remove(position.ok_or_else(|| refuse("there is no such column"))?);
    transform::parse(&transform::name(field.transform))
        .ok_or_else(|| refuse("the number must be from 1 to 2147483647"))?;
    transform::result_type(field.transform, &source.data_type)
        .ok_or_else(|| refuse(&format!("it has the type {}", source.data_type)))?;
    Ok((name, source))
}

fn describe(field: &PartitionField) -> String {
    format!("{} of column '{}'", transform::name(field.transform), field.column)
}

pub(super) fn suffix(transform: Transform) -> &'static str {
    match transform {
        Transform::Identity => "",
        Transform::Year => "_year",
        Transform::Month => "_month",
        Transform::Day => "_day",
        Transform::Hour => "_hour",
        Transform::Bucket(_) => "_bucket",
        Transform::Truncate(_) => "_trunc",
        Transform::Void => "_null",
    }
}
