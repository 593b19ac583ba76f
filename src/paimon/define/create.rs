//! From CREATE TABLE to a schema that Java Paimon accepts and we can write.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, find_field};
use boathouse_table::{TableDefinition, Transform};

use super::column_options::check_columns_exist;
use super::{combinations, merging};
use crate::spec::guards;
use crate::spec::options::Options;
use crate::spec::schema::{Bucketing, KEY_PREFIX, Schema, SchemaFile, TABLE_ID_OPTION};
use crate::spec::snapshot::now_ms;
use crate::spec::types::StoredField;
use crate::spec::{features, option_types};

pub const SCHEMA_VERSION: i32 = 3;

const RESERVED_NAMES: [&str; 5] = ["_SEQUENCE_NUMBER", "_VALUE_KIND", "_LEVEL", "_ROW_ID", "rowkind"];

/// A replaced table's snapshots stay in the folder, so what protects them must stay too. So must the option that keeps an
/// overwrite from emptying other partitions.
pub fn inherit_protection(definition: &mut TableDefinition, old: &Options) -> Result<()> {
    const PREFIXES: [&str; 7] = [
        "dynamic-partition-overwrite",
        "gc.",
        "snapshot.time-retained",
        "snapshot.num-retained.",
        "changelog.time-retained",
        "changelog.num-retained.",
        "tag.",
    ];
    guards::check(old, guards::Action::Replace)?;
    for (key, value) in old.0.iter().filter(|(key, _)| PREFIXES.iter().any(|prefix| key.starts_with(prefix))) {
        definition.properties.entry(key.clone()).or_insert_with(|| value.clone());
    }
    Ok(())
}

pub fn first_schema(definition: TableDefinition) -> Result<Arc<Schema>> {
    let TableDefinition { mut fields, primary_key, partitioning, properties, comment, location } = definition;
    if location.is_some() {
        return Err(Error::unsupported("a Paimon table cannot have a LOCATION: its name decides its folder"));
    }
    if let Some(field) = partitioning.iter().find(|field| field.transform != Transform::Identity) {
        return Err(Error::unsupported(format!(
            "a Paimon table is partitioned by plain columns, not by a transform of '{}'. For buckets, set the \
             properties 'bucket' and 'bucket-key'.",
            field.column
        )));
    }
    let mut options = Options(properties);
    let partition_columns = partitioning.into_iter().map(|field| field.column).collect();
    let primary_keys = take_columns(&mut options, "primary-key", primary_key, &fields)?;
    let partition_keys = take_columns(&mut options, "partition", partition_columns, &fields)?;
    let bucket_keys = take_columns(&mut options, "bucket-key", Vec::new(), &fields)?;
    if !bucket_keys.is_empty() {
        options.0.insert("bucket-key".into(), bucket_keys.join(","));
    }
    options.0.insert(TABLE_ID_OPTION.into(), uuid::Uuid::new_v4().to_string());

    for field in &mut fields {
        field.nullable &= !primary_keys.contains(&field.name);
        forget_ids(field);
    }
    let mut highest_field_id = -1;
    let fields = fields.iter().map(|field| StoredField::new(field, &mut highest_field_id)).collect::<Result<_>>()?;
    let schema = Schema::new(SchemaFile {
        version: Some(SCHEMA_VERSION),
        id: 0,
        fields,
        highest_field_id,
        partition_keys,
        primary_keys,
        options: options.0,
        comment,
        time_millis: now_ms(),
    })?;
    check_schema(&schema)?;
    guards::check_none_added(None, &schema.options)?;
    check_keys(&schema)?;
    Ok(schema)
}

fn forget_ids(field: &mut Field) {
    field.id = Field::NEW;
    field.data_type.children_mut().into_iter().for_each(forget_ids);
}

/// The columns that the statement or else the property names, spelled as in `fields`.
fn take_columns(options: &mut Options, key: &str, declared: Vec<String>, fields: &[Field]) -> Result<Vec<String>> {
    let spell = |names: Vec<String>| -> Result<Vec<String>> {
        let mut seen = HashSet::new();
        let spelled = names.iter().map(|name| match find_field(fields, name) {
            Some(position) if seen.insert(position) => Ok(fields[position].name.clone()),
            Some(_) => Err(Error::invalid(format!("'{key}' names the column '{name}' twice"))),
            None => Err(Error::invalid(format!("'{key}' names '{name}', which is not a top-level column"))),
        });
        spelled.collect()
    };
    let (declared, listed) = (spell(declared)?, spell(options.names(key))?);
    options.0.remove(key);
    if !declared.is_empty() && !listed.is_empty() && declared != listed {
        return Err(Error::invalid(format!("the property '{key}' disagrees with the statement. Give only one.")));
    }
    Ok(if declared.is_empty() { listed } else { declared })
}

/// What must hold after a CREATE and after an ALTER.
pub fn check_schema(schema: &Schema) -> Result<()> {
    features::check_writable(schema)?;
    // The schema, its fields, and one of them.
    boathouse_base::schema::check_json_depth(schema.fields(), 3)?;
    let is_reserved = |name: &str| name.starts_with(KEY_PREFIX) || RESERVED_NAMES.contains(&name);
    if let Some(field) = schema.fields().iter().find(|field| is_reserved(&field.name)) {
        return Err(Error::invalid(format!("Paimon reserves the column name '{}'. Choose another.", field.name)));
    }
    let options = &schema.options;
    options.with_shredding(options.layout(schema.fields(), schema.has_key())?, None)?;
    options.retention()?;
    options.top_level()?;
    options.manifest_merge_count()?;
    options.keys_per_dynamic_bucket()?;
    options.max_dynamic_buckets()?;
    option_types::check_values(options)?;
    check_columns_exist(schema)?;
    combinations::check(schema)?;
    merging::check(schema)
}

fn check_keys(schema: &Schema) -> Result<()> {
    let invalid = |message: &str| Err(Error::invalid(message));
    let Schema { options, partition, key, bucket_key, .. } = schema;
    for (role, columns) in [("partition key", partition), ("primary key", key), ("bucket key", bucket_key)] {
        // Java has no one folder name for a binary or a floating-point value.
        let is_unfit = |field: &&Field| match field.data_type {
            Type::Binary | Type::Float | Type::Double => role == "partition key",
            ref other => *other == Type::Variant || !other.children().is_empty(),
        };
        if let Some(Field { name, data_type, .. }) = columns.fields.iter().find(is_unfit) {
            return Err(Error::invalid(format!("column '{name}': a {data_type} cannot be a {role}")));
        }
    }
    let is_plain_name = |name: &str| {
        let is_ours = ["schema", "snapshot", "manifest", "index", "tag", "branch", "consumer"].contains(&name);
        !is_ours && !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
    };
    options
        .parsed("data-file.path-directory", "a folder name such as 'data'", |name| is_plain_name(name).then_some(()))?;
    if schema.has_key() && key.fields.is_empty() {
        return invalid("the primary key needs a column that is not a partition column");
    }
    if !matches!(schema.bucketing, Bucketing::Fixed(_)) {
        return match options.get("bucket-key") {
            Some(_) => invalid("the property 'bucket-key' needs a fixed number of buckets. Set 'bucket' too."),
            None => Ok(()),
        };
    }
    match bucket_key.fields.as_slice() {
        _ if schema.crosses_partitions() => {
            invalid("a primary key that lacks a partition column needs dynamic buckets. Leave 'bucket' out.")
        }
        [] => invalid("an append table with fixed buckets needs the property 'bucket-key'"),
        fields if fields.iter().any(|field| partition.contains(field.id)) => {
            invalid("the property 'bucket-key' must not name a partition column")
        }
        fields if schema.has_key() && !fields.iter().all(|field| key.contains(field.id)) => {
            invalid("the property 'bucket-key' must name only columns of the primary key")
        }
        [Field { data_type: Type::Int | Type::BigInt, .. }] => Ok(()),
        _ if options.bucket_function() == "mod" => {
            invalid("'bucket-function.type' = 'mod' needs a bucket key of one INT or BIGINT column")
        }
        _ => Ok(()),
    }
}
