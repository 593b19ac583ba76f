//! What a table's columns must satisfy: the rules for VARIANT, for format versions, and for reading old rows.

use std::collections::{HashMap, HashSet};

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, fold};

use crate::properties::Options;
use crate::spec::partition::PartitionSpec;
use crate::spec::schema::columns;

fn has_variant(fields: &[Field]) -> bool {
    fields.iter().any(|field| field.data_type.contains_variant())
}

fn has_nanoseconds(data_type: &Type) -> bool {
    data_type.any(&|inner| matches!(inner, Type::Timestamp(7..) | Type::TimestampTz(7..)))
}

pub fn needs_version_3(fields: &[Field]) -> bool {
    has_variant(fields) || fields.iter().any(|field| has_nanoseconds(&field.data_type))
}

fn check_variant_storage(version: u8, options: Options) -> Result<()> {
    if version < 3 {
        return Err(Error::invalid(format!(
            "Iceberg VARIANT writes require table format-version 3, but found {version}. \
             Set the table property 'format-version' to '3'."
        )));
    }
    match options.file_format()? {
        ("parquet", _) => Ok(()),
        (format, key) => Err(Error::invalid(format!(
            "Iceberg VARIANT writes require Parquet data files, but found {}. Set the table property '{key}' to 'parquet'.",
            format.to_uppercase()
        ))),
    }
}

pub fn check_data_files_writable(fields: &[Field], version: u8, options: Options) -> Result<()> {
    if has_variant(fields) {
        check_variant_storage(version, options)?;
    }
    match options.file_format()? {
        ("parquet", _) => Ok(()),
        (format, key) => Err(Error::unsupported(format!(
            "writing {} data files is not supported. Set the table property '{key}' to 'parquet'.",
            format.to_uppercase()
        ))),
    }
}

pub fn check_default(field: &Field) -> Result<()> {
    if field.data_type == Type::Variant && (field.initial_default.is_some() || field.write_default.is_some()) {
        return Err(Error::invalid(format!("column '{}': a VARIANT's default must be NULL", field.name)));
    }
    Ok(())
}

/// The format allows such a default, and we keep those that other engines stored. But Java cannot parse the schema,
/// which stays in the metadata for good.
pub fn check_no_nested_default(field: &Field) -> Result<()> {
    if field.data_type.children().is_empty() || field.write_default.is_none() {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "column '{}': setting a default is not supported for {}, since Java Iceberg and Spark could no longer \
         open the table",
        field.name, field.data_type
    )))
}

/// For a field that a statement brings into a table, at the top or inside another.
pub fn check_new_field(field: &Field, is_nested: bool, version: u8, options: Options) -> Result<()> {
    let name = &field.name;
    check_no_nested_default(field)?;
    if field.data_type.contains_variant() {
        if is_nested || field.data_type != Type::Variant {
            return Err(Error::unsupported(format!(
                "column '{name}': VARIANT nested inside STRUCT, ARRAY or MAP is not supported in Iceberg DDL. \
                 Make the whole column a VARIANT."
            )));
        }
        check_variant_storage(version, options)?;
    }
    let feature = match field {
        _ if version >= 3 => return Ok(()),
        _ if has_nanoseconds(&field.data_type) => "a timestamp with nanoseconds",
        Field { initial_default: Some(_), .. } => "a default for existing rows",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("column '{name}': {feature} requires table format-version 3, but found {version}")))
}

/// Refuses names that would keep this or another engine from opening the table.
pub fn check_names(fields: &[Field], specs: &[PartitionSpec], version: u8) -> Result<()> {
    let row_lineage = [Field::row_id().name, Field::last_updated_sequence().name];
    if let Some(field) = fields.iter().find(|field| version >= 3 && row_lineage.contains(&fold(&field.name))) {
        return Err(Error::invalid(format!("the column name '{}' is reserved in format-version 3", field.name)));
    }
    let mut seen = HashSet::new();
    for (name, column) in columns(fields) {
        let mut partition_fields = specs.iter().flat_map(|spec| &spec.fields);
        if partition_fields.any(|field| field.name == name && field.source_id != Some(column.id)) {
            return Err(Error::invalid(format!("the column name '{name}' is taken by a partition field")));
        }
        if let Some(name) = seen.replace(name) {
            return Err(Error::invalid(format!("two columns are called '{name}'")));
        }
    }
    Ok(())
}

/// Whether a snapshot that was written as `then` can become the current one of a table that has the columns `now`.
pub fn check_reads_snapshot(then: &[Field], now: &[Field], is_ancestor: bool) -> Result<()> {
    check_reads_old_rows(then, now)?;
    // Since an ancestor the table has only evolved, and a column that was dropped and added again is rightly empty.
    if is_ancestor { Ok(()) } else { check_ids_kept(then.iter().collect(), now.iter().collect()) }
}

/// A replace gives a column of another type a new id, under which the old rows have no value.
fn check_ids_kept(then: Vec<&Field>, now: Vec<&Field>) -> Result<()> {
    now.into_iter().try_for_each(|field| match then.iter().find(|old| old.id == field.id) {
        Some(old) => check_ids_kept(old.data_type.children(), field.data_type.children()),
        None if then.iter().any(|old| old.name == field.name) => {
            Err(Error::invalid(format!("column '{}' was replaced, and would read as NULL", field.name)))
        }
        None => Ok(()),
    })
}

/// Whether rows written as `old` are valid rows of `new`.
pub fn check_reads_old_rows(old: &[Field], new: &[Field]) -> Result<()> {
    check_promotions(old.iter().collect(), new.iter().collect())?;
    check_required(old.iter().collect(), new.iter().collect())
}

fn check_required(old: Vec<&Field>, new: Vec<&Field>) -> Result<()> {
    new.into_iter().try_for_each(|field| {
        let refuse = |cause: &str| Err(Error::invalid(format!("column '{}' {cause}", field.name)));
        match old.iter().find(|before| before.id == field.id) {
            None if !field.nullable && field.initial_default.is_none() => {
                refuse("is NOT NULL and has no default, so existing rows would have no value for it")
            }
            None => Ok(()),
            Some(before) if before.nullable && !field.nullable => {
                refuse("cannot become NOT NULL, because existing rows may hold NULL")
            }
            Some(before) => check_required(before.data_type.children(), field.data_type.children()),
        }
    })
}

/// Whether each field that keeps its id can still read its stored values.
pub fn check_promotions(old: Vec<&Field>, new: Vec<&Field>) -> Result<()> {
    let old: HashMap<_, _> = old.into_iter().map(|field| (field.id, field)).collect();
    new.into_iter().try_for_each(|field| old.get(&field.id).map_or(Ok(()), |before| check_promotion(before, field)))
}

fn check_promotion(before: &Field, field: &Field) -> Result<()> {
    match (&before.data_type, &field.data_type) {
        (Type::Struct(_), Type::Struct(_))
        | (Type::Array(_), Type::Array(_))
        | (Type::Map { .. }, Type::Map { .. }) => {
            check_promotions(before.data_type.children(), field.data_type.children())
        }
        (Type::Int, Type::BigInt) | (Type::Float, Type::Double) => Ok(()),
        (Type::Decimal { precision, scale }, Type::Decimal { precision: wider, scale: same })
            if precision <= wider && scale == same =>
        {
            Ok(())
        }
        (from, to) if from == to => Ok(()),
        (from, to) => Err(Error::invalid(format!(
            "column '{}' cannot change from {from} to {to}. Iceberg widens only INT to BIGINT, FLOAT to DOUBLE, and a \
             DECIMAL's precision.",
            field.name
        ))),
    }
}
