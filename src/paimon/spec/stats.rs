//! Column statistics, between a manifest's form and the engine's.

use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::{ColumnStats, FileStats};
use boathouse_table::{StatsRequest, ValueRange};
use datafusion_common::ScalarValue;

use super::evolution::widens;
use super::manifest::{FileMeta, Stats};
use super::row::{self, Row};
use super::schema::Schema;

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

/// The `wanted` statistics of a file of `written`, in the types of `current`. What is unreadable is unknown.
pub fn decode(
    file: &FileMeta,
    written: &Schema,
    current: &Schema,
    partition: &[ScalarValue],
    wanted: &StatsRequest,
) -> FileStats {
    let mut stats = FileStats::new();
    if wanted.is_empty() {
        return stats;
    }
    let row_count = file.row_count as u64;
    let covered: Vec<Option<&Field>> = match covered_names(file) {
        Some(names) => names.iter().map(|name| written.fields().iter().find(|field| field.name == *name)).collect(),
        None => written.fields().iter().map(Some).collect(),
    };
    for (position, old) in covered.iter().enumerate() {
        let Some(old) = old.filter(|old| wanted.contains(old.id)) else { continue };
        let new = if written.id() == current.id() { Some(old) } else { current.field(old.id) };
        stats.extend(new.and_then(|new| Some((new.id, column(file, position, covered.len(), old, new)?))));
    }
    if written.id() != current.id() {
        let added = current.fields().iter().filter(|new| wanted.contains(new.id) && written.field(new.id).is_none());
        stats.extend(added.map(|field| (field.id, of_partition_value(&ScalarValue::Null, row_count))));
    }
    let constants = current.partition.fields.iter().zip(partition).filter(|(field, _)| wanted.contains(field.id));
    stats.extend(constants.map(|(field, value)| (field.id, of_partition_value(value, row_count))));
    stats
}

/// As [`decode`], for one field.
pub fn decode_column(file: &FileMeta, written: &Schema, current: &Schema, id: i32) -> Option<ColumnStats> {
    // Partitions are pruned by their values, which a file need not store.
    let new = current.field(id).filter(|_| !current.partition.contains(id))?;
    let Some(position) = written.fields().iter().position(|field| field.id == id) else {
        return Some(of_partition_value(&ScalarValue::Null, file.row_count as u64));
    };
    let old = &written.fields()[position];
    match covered_names(file) {
        Some(names) => column(file, names.iter().position(|name| *name == old.name)?, names.len(), old, new),
        None => column(file, position, written.fields().len(), old, new),
    }
}

/// `None` if the statistics cover all the columns of the file's schema.
fn covered_names(file: &FileMeta) -> Option<&Vec<String>> {
    file.stats_columns.as_ref().or(file.written_columns.as_ref())
}

/// The column at `position` among the `count` that the file's statistics cover.
fn column(file: &FileMeta, position: usize, count: usize, old: &Field, new: &Field) -> Option<ColumnStats> {
    if old.data_type != new.data_type && !widens(&old.data_type, &new.data_type) {
        return None;
    }
    let (lower, upper) = bounds(&file.value_stats, position, count, &old.data_type).unzip();
    let widened = |bound: Option<ScalarValue>| {
        if old.data_type == new.data_type { bound } else { bound?.cast_to(&new.data_type.to_arrow()).ok() }
    };
    let (lower, upper) = widened(lower).zip(widened(upper)).unzip();
    let row_count = file.row_count as u64;
    let null_count = null_count(&file.value_stats, position, count).filter(|nulls| *nulls <= row_count);
    Some(ColumnStats { value_count: Some(row_count), null_count, lower, upper, ..ColumnStats::default() })
}

fn bounds(stats: &Stats, position: usize, count: usize, data_type: &Type) -> Option<(ScalarValue, ScalarValue)> {
    let [lower, upper] = [&stats.min_values, &stats.max_values].map(|row| {
        let value = Row::new(row).filter(|row| row.arity == count && has_bounds(data_type))?.get(position, data_type);
        value.filter(|value| !value.is_null() && !is_nan(value))
    });
    lower.zip(upper).filter(|(lower, upper)| lower <= upper)
}

fn null_count(stats: &Stats, position: usize, count: usize) -> Option<u64> {
    stats.null_counts.as_ref().filter(|counts| counts.len() == count)?[position]?.try_into().ok()
}

/// The same file of `written` with only the `kept` statistics, in the dense form.
pub fn keep_only(file: &FileMeta, written: &Schema, kept: &StatsRequest) -> Result<FileMeta> {
    let stats = decode(file, written, written, &[], kept);
    let fields: Vec<_> = written.fields().iter().filter(|field| stats.contains_key(&field.id)).cloned().collect();
    let stats_columns = Some(fields.iter().map(|field| field.name.clone()).collect());
    Ok(FileMeta { value_stats: encode(&fields, &stats)?, stats_columns, ..file.without_stats() })
}

/// For rows that all have this value.
pub fn of_partition_value(value: &ScalarValue, row_count: u64) -> ColumnStats {
    let bound = Some(value).filter(|value| !value.is_null() && !is_nan(value)).cloned();
    let null_count = Some(if value.is_null() { row_count } else { 0 });
    ColumnStats { value_count: Some(row_count), null_count, lower: bound.clone(), upper: bound, ..Default::default() }
}

/// What a manifest list says of a manifest's partitions, for each of `fields`.
pub fn partition_ranges(fields: &[Field], stats: &Stats) -> Vec<ValueRange> {
    let range = |(position, field): (usize, &Field)| {
        let (lower, upper) = bounds(stats, position, fields.len(), &field.data_type).unzip();
        ValueRange { may_hold_null: null_count(stats, position, fields.len()) != Some(0), lower, upper }
    };
    fields.iter().enumerate().map(range).collect()
}

pub fn of_range(ValueRange { may_hold_null, lower, upper }: &ValueRange) -> ColumnStats {
    let null_count = (!may_hold_null).then_some(0);
    ColumnStats { null_count, lower: lower.clone(), upper: upper.clone(), ..ColumnStats::default() }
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
