//! Column statistics, between a manifest's form and the engine's.

use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::{ColumnStats, FileStats};
use datafusion_common::ScalarValue;

use super::manifest::{FileMeta, Stats};
use super::row::{self, Row};
use super::schema::Schema;
use crate::define::evolve::widens;

/// Java's filters compare binary values as signed bytes, and other engines' as unsigned, so no bounds suit all.
fn has_bounds(data_type: &Type) -> bool {
    !matches!(data_type, Type::Binary | Type::Variant) && data_type.children().is_empty()
}

/// Covers every one of `fields`, since older Java readers know no other layout.
pub fn encode(fields: &[Field], stats: &FileStats) -> Result<Stats> {
    let bounds = |field: &Field| {
        let column = stats.get(&field.id).filter(|_| has_bounds(&field.data_type))?;
        // Manifests have no NaN count, and Java sorts NaN above every bound.
        let may_hold_nan = matches!(field.data_type, Type::Float | Type::Double) && column.nan_count != Some(0);
        column.lower.as_ref().zip(column.upper.as_ref()).filter(|_| !may_hold_nan)
    };
    let null_count = |field: &Field| stats.get(&field.id)?.null_count?.try_into().ok();
    Ok(Stats {
        min_values: row::encode(fields, fields.iter().map(|field| Some(bounds(field)?.0)))?,
        max_values: row::encode(fields, fields.iter().map(|field| Some(bounds(field)?.1)))?,
        null_counts: Some(fields.iter().map(null_count).collect()),
    })
}

/// The statistics of a file of `written`, in the types of `current`. What is unreadable is unknown.
pub fn decode(file: &FileMeta, written: &Schema, current: &Schema, partition: &[ScalarValue]) -> FileStats {
    let row_count = file.row_count as u64;
    let covered: Vec<Option<&Field>> = match file.stats_columns.as_ref().or(file.written_columns.as_ref()) {
        Some(names) => names.iter().map(|name| written.fields().iter().find(|field| field.name == *name)).collect(),
        None => written.fields().iter().map(Some).collect(),
    };
    let Stats { min_values, max_values, null_counts } = &file.value_stats;
    let [lower, upper] = [min_values, max_values].map(|row| Row::new(row).filter(|row| row.arity == covered.len()));
    let null_counts = null_counts.as_ref().filter(|counts| counts.len() == covered.len());
    let counted = |null_count| ColumnStats { value_count: Some(row_count), null_count, ..ColumnStats::default() };

    let mut stats = FileStats::new();
    for (position, old) in covered.iter().enumerate() {
        let Some((old, new)) = old.and_then(|old| Some((old, current.field(old.id)?))) else { continue };
        if !widens(&old.data_type, &new.data_type) {
            continue;
        }
        let bound = |row: Option<Row<'_>>| {
            let value = row.filter(|_| has_bounds(&old.data_type))?.get(position, &old.data_type)?;
            let value = Some(value).filter(|value| !value.is_null() && !is_nan(value))?;
            if old.data_type == new.data_type { Some(value) } else { value.cast_to(&new.data_type.to_arrow()).ok() }
        };
        let (lower, upper) = bound(lower).zip(bound(upper)).filter(|(lower, upper)| lower <= upper).unzip();
        let null_count = null_counts.and_then(|counts| u64::try_from(counts[position]?).ok());
        stats.insert(new.id, ColumnStats { lower, upper, ..counted(null_count.filter(|count| *count <= row_count)) });
    }
    if written.id() != current.id() {
        let added = current.fields().iter().filter(|field| written.field(field.id).is_none());
        stats.extend(added.map(|field| (field.id, counted(Some(row_count)))));
    }
    for (field, value) in current.partition.fields.iter().zip(partition) {
        let bound = Some(value).filter(|value| !value.is_null() && !is_nan(value)).cloned();
        let null_count = Some(if value.is_null() { row_count } else { 0 });
        stats.insert(field.id, ColumnStats { lower: bound.clone(), upper: bound, ..counted(null_count) });
    }
    stats
}

/// The bounds of some serialized partitions, by which other engines skip a manifest.
pub fn of_partitions<'a>(fields: &[Field], partitions: impl Iterator<Item = &'a [u8]>) -> Result<Stats> {
    let rows = partitions.map(|partition| row::decode(fields, partition)).collect::<Result<Vec<_>>>()?;
    let column = |(position, field): (usize, &Field)| {
        let values = || rows.iter().map(move |row| &row[position]).filter(|value| !value.is_null());
        let stats = ColumnStats {
            null_count: Some((rows.len() - values().count()) as u64),
            lower: values().reduce(|least, value| if value < least { value } else { least }).cloned(),
            upper: values().reduce(|most, value| if value > most { value } else { most }).cloned(),
            ..ColumnStats::default()
        };
        (field.id, stats)
    };
    encode(fields, &fields.iter().enumerate().map(column).collect())
}

fn is_nan(value: &ScalarValue) -> bool {
    match value {
        ScalarValue::Float32(number) => number.is_some_and(f32::is_nan),
        ScalarValue::Float64(number) => number.is_some_and(f64::is_nan),
        _ => false,
    }
}
