//! Describes a manifest's data file to the engine, in today's types.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_datafile::read::ColumnMatch;
use boathouse_datafile::{ColumnStats, FileStats};
use boathouse_table::{DataFile, FileGroup, RewriteRule, StatsRequest, Transform};
use datafusion_common::ScalarValue;

use super::{DeleteFile, FileRecord, stats};
use crate::spec::literal::Literal;
use crate::spec::manifest::{Content, ContentFile, Entry, PARQUET};
use crate::spec::partition::{BoundSpec, Rule};
use crate::spec::schema::columns;
use crate::spec::variant_bounds;
use crate::state::TableState;

pub struct Describer {
    default_spec_id: i32,
    /// The fields that can have statistics.
    types: foldhash::HashMap<i32, Type>,
    specs: HashMap<i32, Arc<BoundSpec>>,
    columns: ColumnMatch,
    later_columns: Vec<(i64, ColumnMatch)>,
}

impl Describer {
    pub fn new(state: &TableState) -> Self {
        let fields = columns(&state.definition.fields).into_iter().map(|(_, field)| field);
        let leaves = fields.filter(|field| field.data_type.children().is_empty());
        Self {
            default_spec_id: state.metadata().default_spec_id,
            types: leaves.map(|field| (field.id, field.data_type.clone())).collect(),
            specs: state.specs().map(|spec| (spec.stored.spec_id, spec.clone())).collect(),
            columns: state.columns.clone(),
            later_columns: state.later_columns.clone(),
        }
    }

    pub(super) fn spec(&self, id: i32) -> Option<&BoundSpec> {
        self.specs.get(&id).map(Arc::as_ref)
    }

    pub(super) fn specs(&self) -> impl Iterator<Item = &Arc<BoundSpec>> {
        self.specs.values()
    }

    pub(super) fn type_of(&self, id: i32) -> Option<&Type> {
        self.types.get(&id)
    }

    /// Without its deletes.
    pub fn describe(&self, entry: Entry, wanted: &StatsRequest) -> Result<DataFile> {
        let file = &entry.file;
        let corrupt = |cause: &str| Error::corrupt(format!("the manifest entry of {} {cause}", file.path));
        if file.content != Content::Data {
            return Err(corrupt("has deletes among data files"));
        }
        super::deletes::check_readable(file, PARQUET)?;
        let spec = self.spec(file.spec_id).ok_or_else(|| corrupt("has an unknown partition spec"))?;
        let group = group_of(spec, &file.partition).ok_or_else(|| corrupt("has a bad partition value"))?;

        let type_of = |id| wanted.contains(id).then(|| self.type_of(id)).flatten();
        let mut stats = if wanted.is_empty() { FileStats::new() } else { stats::decode(&file.metrics, type_of) };
        let mut constants = Vec::new();
        for (index, rule, value) in self.informative_fields(spec, file) {
            if wanted.contains(rule.source_id) {
                let column = stats.entry(rule.source_id).or_default();
                // A compaction stores what it asks for, and a transform's range is wider than the values.
                let is_inexact = matches!(wanted, StatsRequest::All) && rule.transform != Transform::Identity;
                let stored = is_inexact.then(|| (column.lower.clone(), column.upper.clone()));
                stats::fold_partition(column, rule, value, file.record_count);
                if let Some(bounds) = stored {
                    (column.lower, column.upper) = bounds;
                }
            }
            if rule.transform == Transform::Identity {
                constants.push((rule.source_id, group.partition[index].clone()));
            }
        }
        let added_at = entry.file_sequence_number.unwrap_or(entry.sequence_number);
        let later_columns = self.later_columns.iter().rfind(|(after, _)| *after < added_at);
        let labels: Vec<_> = spec.labels(&file.partition).map(|(name, value)| format!("{name}={value}")).collect();
        Ok(DataFile {
            location: file.path.clone(),
            size_bytes: file.size_bytes,
            row_count: file.record_count,
            group,
            partition_label: labels.join("/").into(),
            stats,
            columns: later_columns.map_or(&self.columns, |(_, columns)| columns).clone(),
            constants,
            first_row_id: entry.first_row_id,
            sequence_number: entry.sequence_number,
            delete_keys: Vec::new(),
            deleted_row_count: Some(0),
            rewrite: if file.spec_id == self.default_spec_id {
                RewriteRule::Copyable
            } else {
                RewriteRule::Reencode("an older partition spec")
            },
            native: Arc::new(FileRecord { entry, deletes: Vec::new() }),
        })
    }

    /// What pruning looks at for one field, without describing the file.
    pub(super) fn bounds(&self, file: &ContentFile, id: i32) -> Option<ColumnStats> {
        let data_type = self.type_of(id)?;
        let mut stats = stats::decode_bounds(&file.metrics, id, data_type);
        if *data_type == Type::Variant
            && let Some((lower, upper)) = file.metrics.lower.get(id).zip(file.metrics.upper.get(id))
        {
            stats.paths = Some(variant_bounds::for_pruning(lower, upper, &file.path).into());
        }
        for (_, rule, value) in self.informative_fields(self.spec(file.spec_id)?, file) {
            if rule.source_id == id {
                stats::fold_partition(&mut stats, rule, value, file.record_count);
            }
        }
        Some(stats)
    }

    /// The partition fields that say something of one of today's columns, with their indexes and the file's values.
    fn informative_fields<'a>(
        &'a self,
        spec: &'a BoundSpec,
        file: &'a ContentFile,
    ) -> impl Iterator<Item = (usize, &'a Rule, &'a Literal)> {
        let fields = spec.fields.iter().zip(&file.partition).enumerate();
        let known = fields.filter_map(|(index, (field, value))| Some((index, field.rule.as_ref()?, value)));
        known.filter(|(_, rule, _)| rule.transform != Transform::Void && self.types.contains_key(&rule.source_id))
    }
}

/// `None` if a value does not fit its field.
pub fn group_of(spec: &BoundSpec, partition: &[Literal]) -> Option<FileGroup> {
    let values = spec.fields.iter().zip(partition).map(|(field, value)| match &field.rule {
        Some(rule) => value.to_scalar(&rule.result_type),
        None => Some(ScalarValue::Utf8(Some(value.to_text(&Type::Binary)))),
    });
    Some(FileGroup { spec_id: spec.stored.spec_id, partition: values.collect::<Option<_>>()?, bucket: None })
}

/// `deletes` are sorted by key.
pub(super) fn with_deletes(file: DataFile, deletes: Vec<Arc<DeleteFile>>) -> Result<DataFile> {
    let deleted_row_count = match deletes.as_slice() {
        [] => return Ok(file),
        // Only a vector is sure to name each row once.
        [only] if only.entry.file.is_vector() => Some(only.entry.file.record_count),
        _ => None,
    };
    Ok(DataFile {
        delete_keys: deletes.iter().map(|delete| delete.key.clone()).collect(),
        deleted_row_count,
        native: Arc::new(FileRecord { entry: FileRecord::of(&file)?.entry.clone(), deletes }),
        ..file
    })
}
