//! Describes a manifest's data file to the engine, in today's types.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_datafile::read::ColumnMatch;
use boathouse_datafile::{ColumnStats, FileStats};
use boathouse_table::{DataFile, FileGroup, RewriteRule, Transform};
use datafusion_common::ScalarValue;

use super::FileRecord;
use crate::properties::NAME_MAPPING;
use crate::spec::literal::Literal;
use crate::spec::manifest::{BoundMap, Content, CountMap, Entry, Metrics, PARQUET};
use crate::spec::partition::{BoundSpec, Rule};
use crate::spec::schema::columns;
use crate::spec::transform::source_bounds;
use crate::state::TableState;

/// All that a description depends on, besides the entry.
#[derive(Clone, PartialEq, Eq)]
pub struct Viewpoint {
    schema_id: i32,
    default_spec_id: i32,
    name_mapping: Option<String>,
}

pub struct Describer {
    pub viewpoint: Viewpoint,
    /// The fields that can have statistics.
    types: foldhash::HashMap<i32, Type>,
    specs: HashMap<i32, Arc<BoundSpec>>,
    columns: ColumnMatch,
}

impl Describer {
    pub fn new(state: &TableState) -> Self {
        let fields = columns(&state.definition.fields).into_iter().map(|(_, field)| field);
        let leaves = fields.filter(|field| field.data_type.children().is_empty());
        Self {
            viewpoint: Viewpoint {
                schema_id: state.schema.schema_id,
                default_spec_id: state.metadata().default_spec_id,
                name_mapping: state.metadata().properties.get(NAME_MAPPING).cloned(),
            },
            types: leaves.map(|field| (field.id, field.data_type.clone())).collect(),
            specs: state.specs().map(|spec| (spec.stored.spec_id, spec.clone())).collect(),
            columns: state.columns.clone(),
        }
    }

    pub fn describe(&self, entry: &Entry) -> Result<DataFile> {
        let file = &entry.file;
        let corrupt = |cause: &str| Error::corrupt(format!("the manifest entry of {} {cause}", file.path));
        if file.content != Content::Data {
            return Err(corrupt("has deletes among data files"));
        }
        super::deletes::check_readable(file, PARQUET)?;
        let spec = self.specs.get(&file.spec_id).ok_or_else(|| corrupt("has an unknown partition spec"))?;

        let mut stats = self.stats(&file.metrics);
        let (mut partition, mut constants) = (Vec::with_capacity(spec.fields.len()), Vec::new());
        for (field, value) in spec.fields.iter().zip(&file.partition) {
            let Some(rule) = &field.rule else {
                partition.push(ScalarValue::Utf8(Some(value.to_text(&Type::Binary))));
                continue;
            };
            let scalar = value.to_scalar(&rule.result_type).ok_or_else(|| corrupt("has a bad partition value"))?;
            if rule.transform != Transform::Void && self.types.contains_key(&rule.source_id) {
                fold_partition(stats.entry(rule.source_id).or_default(), rule, value, file.record_count);
                if rule.transform == Transform::Identity {
                    constants.push((rule.source_id, scalar.clone()));
                }
            }
            partition.push(scalar);
        }
        let labels: Vec<_> = spec.labels(&file.partition).map(|(name, value)| format!("{name}={value}")).collect();
        let is_current_spec = file.spec_id == self.viewpoint.default_spec_id;
        Ok(DataFile {
            location: file.path.clone(),
            size_bytes: file.size_bytes,
            row_count: file.record_count,
            group: FileGroup { spec_id: file.spec_id, partition, bucket: None },
            partition_label: labels.join("/").into(),
            stats,
            columns: self.columns.clone(),
            constants,
            first_row_id: entry.first_row_id,
            sequence_number: entry.sequence_number,
            delete_keys: Vec::new(),
            deleted_row_count: Some(0),
            rewrite: if is_current_spec {
                RewriteRule::Copyable
            } else {
                RewriteRule::Reencode("an older partition spec")
            },
            native: Arc::new(FileRecord { entry: entry.clone(), deletes: Vec::new() }),
        })
    }

    fn stats(&self, metrics: &Metrics) -> FileStats {
        let mut stats = FileStats::new();
        let mut add_counts = |counts: &CountMap, slot: fn(&mut ColumnStats) -> &mut Option<u64>| {
            counts.for_each(|id, count| {
                if self.types.contains_key(&id) {
                    *slot(stats.entry(id).or_default()) = u64::try_from(count).ok();
                }
            });
        };
        add_counts(&metrics.values, |column| &mut column.value_count);
        add_counts(&metrics.nulls, |column| &mut column.null_count);
        add_counts(&metrics.nans, |column| &mut column.nan_count);
        add_counts(&metrics.sizes, |column| &mut column.size_bytes);

        let mut spoiled = Vec::new();
        let mut add_bounds = |bounds: &BoundMap, slot: fn(&mut ColumnStats) -> &mut Option<ScalarValue>| {
            bounds.for_each(|id, bytes| {
                let Some(data_type) = self.types.get(&id) else { return };
                match Literal::from_bound(bytes, data_type) {
                    Some(bound) if bound.is_nan() => spoiled.push(id),
                    Some(bound) => *slot(stats.entry(id).or_default()) = bound.to_scalar(data_type),
                    None => {}
                }
            });
        };
        add_bounds(&metrics.lower, |column| &mut column.lower);
        add_bounds(&metrics.upper, |column| &mut column.upper);
        // A writer that let a NaN into one bound compared with it on the way to the other.
        for id in spoiled {
            stats.entry(id).and_modify(|column| (column.lower, column.upper) = (None, None));
        }
        stats
    }
}

/// Adds what a partition value says of its source column. A table may keep no metrics at all.
fn fold_partition(column: &mut ColumnStats, rule: &Rule, value: &Literal, row_count: u64) {
    let is_null = *value == Literal::Null;
    column.value_count = Some(row_count);
    column.null_count = Some(if is_null { row_count } else { 0 });
    if matches!(rule.source_type, Type::Float | Type::Double) {
        column.nan_count = Some(if value.is_nan() { row_count } else { 0 });
    }
    let is_identity = rule.transform == Transform::Identity;
    if is_null || !is_identity && column.lower.is_some() && column.upper.is_some() {
        return;
    }
    let (lower, upper) = source_bounds(rule.transform, &rule.source_type, value);
    for (slot, implied) in [(&mut column.lower, lower), (&mut column.upper, upper)] {
        if is_identity || slot.is_none() {
            *slot = implied.and_then(|bound| bound.to_scalar(&rule.source_type));
        }
    }
}
