//! The metadata of a new table, and the updates that put a new table in the place of an old one.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_table::{PartitionField, Properties, TableDefinition, Transform};
use uuid::Uuid;

use super::layout::{set_sort_order, set_spec, source_of, suffix};
use super::{
    change_properties, change_schema, change_version, follow_name_mapping, rules, store_fields, stored_properties,
};
use crate::properties::{
    CODEC, COLUMN_BLOOM_FILTER, COLUMN_METRICS, DELETE_MODE, DELETE_OLD_METADATA, MERGE_MODE, Options, REPLACEMENT_ID,
    UPDATE_MODE,
};
use crate::spec::metadata::{Metadata, NEWEST_FORMAT_VERSION, unsorted_order};
use crate::spec::partition::{FIRST_PARTITION_FIELD_ID, PartitionSpec, SpecField};
use crate::spec::schema::{Schema, columns};
use crate::spec::transform;
use crate::spec::update::Update;

/// Its location is empty unless the definition has one.
pub fn create(definition: &TableDefinition) -> Result<Metadata> {
    let empty = Metadata { last_partition_id: FIRST_PARTITION_FIELD_ID - 1, ..Metadata::default() };
    let mut table = NewTable::new(definition, &empty)?;
    // Without a mode, every engine rewrites whole files.
    for key in [DELETE_MODE, UPDATE_MODE, MERGE_MODE] {
        table.properties.entry(key.into()).or_insert_with(|| "merge-on-read".into());
    }
    Ok(Metadata {
        format_version: table.version,
        table_uuid: Uuid::new_v4().to_string(),
        location: definition.location.as_deref().unwrap_or_default().trim_end_matches('/').into(),
        last_column_id: table.last_column_id,
        schemas: vec![Arc::new(Schema::new(0, &table.fields, Vec::new())?)],
        last_partition_id: table.spec.iter().filter_map(|field| field.field_id).fold(empty.last_partition_id, i32::max),
        partition_specs: vec![PartitionSpec { spec_id: 0, fields: table.spec }],
        sort_orders: vec![unsorted_order()],
        properties: table.properties,
        next_row_id: (table.version >= 3).then_some(0),
        ..empty
    })
}

/// As in other engines, the table keeps its UUID, folder and old snapshots, so queries under way are not disturbed.
/// The commit adds the update that empties it.
pub fn replace(definition: &TableDefinition, old: &Metadata) -> Result<Vec<Update>> {
    let mut table = NewTable::new(definition, old)?;
    table.properties.insert(REPLACEMENT_ID.into(), Uuid::new_v4().to_string());
    follow_name_mapping(&mut table.properties, old, &table.fields)?;
    let mut updates = Vec::from_iter(change_version(old, table.version)?);
    updates.extend(change_schema(old, &table.fields, &[], table.last_column_id)?);
    updates.extend(set_spec(old, table.spec));
    updates.extend(set_sort_order(old, Vec::new()));
    updates.extend(change_properties(&old.properties, table.properties));
    Ok(updates)
}

pub fn add_default_properties(properties: &mut Properties) {
    // Java takes a missing codec for gzip, and its files could then not be copied together with ours.
    properties.entry(CODEC.into()).or_insert_with(|| "zstd".into());
    properties.entry(DELETE_OLD_METADATA.into()).or_insert_with(|| "true".into());
}

struct NewTable {
    version: u8,
    fields: Vec<Field>,
    last_column_id: i32,
    spec: Vec<SpecField>,
    properties: Properties,
}

impl NewTable {
    /// Numbers its fields to fit in with `old`, which is empty if no table is replaced.
    fn new(definition: &TableDefinition, old: &Metadata) -> Result<Self> {
        if !definition.primary_key.is_empty() || definition.properties.contains_key("primary-key") {
            return Err(Error::unsupported("Iceberg tables have no primary key. Use a Paimon catalog, or MERGE."));
        }
        let (version, given) = stored_properties(definition, &old.properties)?;
        let mut properties = inherited_properties(old, &definition.fields);
        properties.extend(given);
        add_default_properties(&mut properties);

        let mut fields = definition.fields.clone();
        fields.iter_mut().for_each(start_afresh);
        reuse_ids(&mut fields, old)?;
        let mut last_column_id = old.last_column_id;
        store_fields(fields.iter_mut().collect(), &mut last_column_id)?;

        let version = match version {
            Some(1) => return Err(Error::unsupported("Iceberg format-version 1 cannot be written: use 2 or 3")),
            Some(version) => version,
            // An upgrade cannot be undone, and may lock out the table's other writers.
            None if (1..=2).contains(&old.format_version) && !rules::needs_version_3(&fields) => 2,
            None => NEWEST_FORMAT_VERSION,
        };
        let options = Options(&properties);
        options.validate(&fields)?;
        fields.iter().try_for_each(|field| rules::check_new_field(field, false, version, options))?;
        rules::check_names(&fields, &old.partition_specs, version)?;
        let spec = partition_fields(&definition.partitioning, &fields, old)?;
        Ok(Self { version, fields, last_column_id, spec, properties })
    }
}

/// A replacement keeps the old properties, since some guard the files, as `gc.enabled` does. Those of a column that is
/// gone are dropped, or Java would refuse to alter the table.
fn inherited_properties(old: &Metadata, fields: &[Field]) -> Properties {
    let columns = columns(fields);
    let still_applies = |key: &str| {
        let column = [COLUMN_METRICS, COLUMN_BLOOM_FILTER].iter().find_map(|prefix| key.strip_prefix(prefix));
        column.is_none_or(|column| columns.iter().any(|(name, _)| name == column))
    };
    let mut properties = old.properties.clone();
    properties.retain(|key, _| still_applies(key));
    properties
}

/// Readers decode the old files' values and bounds by the type that an id has now, so a new type needs a new id. But
/// old partition specs stay in the metadata, and Java requires that a name in them keeps its id.
fn reuse_ids(fields: &mut [Field], old: &Metadata) -> Result<()> {
    let old_fields = old.schema(old.current_schema_id).and_then(|schema| schema.fields()).unwrap_or_default();
    let in_specs = || old.partition_specs.iter().flat_map(|spec| &spec.fields);
    let mut stored = fields.to_vec();
    store_fields(stored.iter_mut().collect(), &mut 0)?;
    for (field, stored) in fields.iter_mut().zip(stored) {
        let is_same_column = |old: &&Field| {
            // As text, a type shows no ids.
            old.name == field.name
                && (old.data_type.to_string() == stored.data_type.to_string()
                    || in_specs().any(|partition| partition.source_id == Some(old.id)))
        };
        let in_schema = old_fields.iter().find(is_same_column);
        if let Some(old) = in_schema.filter(|old| old.data_type.to_string() == stored.data_type.to_string()) {
            copy_ids(field, old);
            continue;
        }
        let in_schema = in_schema.map(|old| old.id);
        let as_partition = || in_specs().find(|old| old.name == field.name && old.transform == "identity")?.source_id;
        let is_free = |id: &i32| old_fields.iter().all(|old| old.id != *id);
        field.id = in_schema.or_else(|| as_partition().filter(is_free)).unwrap_or(Field::NEW);
    }
    Ok(())
}

/// For two fields of one type.
fn copy_ids(field: &mut Field, old: &Field) {
    field.id = old.id;
    let children = field.data_type.children_mut().into_iter().zip(old.data_type.children());
    children.for_each(|(child, old)| copy_ids(child, old));
}

/// A new table has no old rows for an initial default to fill.
fn start_afresh(field: &mut Field) {
    (field.id, field.initial_default) = (Field::NEW, None);
    field.data_type.children_mut().into_iter().for_each(start_afresh);
}

fn partition_fields(partitioning: &[PartitionField], fields: &[Field], old: &Metadata) -> Result<Vec<SpecField>> {
    let columns = columns(fields);
    let mut spec: Vec<SpecField> = Vec::new();
    let mut last_id = old.last_partition_id;
    for (index, PartitionField { column, transform }) in partitioning.iter().enumerate() {
        let text = transform::name(*transform);
        let refuse = |cause: &str| Error::invalid(format!("cannot partition by {text} of column '{column}': {cause}"));
        let (_, source) = source_of(&partitioning[index], fields, "partition")?;
        let repeats = |earlier: &PartitionField| {
            earlier.column == *column
                && (earlier.transform == *transform || is_time(earlier.transform) && is_time(*transform))
        };
        if partitioning[..index].iter().any(repeats) {
            return Err(refuse("an earlier partition field makes it redundant"));
        }

        let mut name = format!("{column}{}", suffix(*transform));
        while *transform != Transform::Identity
            && (columns.iter().any(|(taken, _)| *taken == name) || spec.iter().any(|taken| taken.name == name))
        {
            name.push('_');
        }
        let mut old_fields = old.partition_specs.iter().flat_map(|spec| &spec.fields);
        let same = old_fields.find(|old| old.source_id == Some(source.id) && old.transform == text && old.name == name);
        let field_id = same.and_then(|old| old.field_id).or_else(|| {
            last_id += 1;
            Some(last_id)
        });
        spec.push(SpecField { name, transform: text, source_id: Some(source.id), source_ids: None, field_id });
    }
    Ok(spec)
}

fn is_time(transform: Transform) -> bool {
    matches!(transform, Transform::Year | Transform::Month | Transform::Day | Transform::Hour)
}
