//! Rules out manifests by their partition summaries, and files by their partitions and metrics.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::schema::Type;
use boathouse_datafile::ColumnStats;
use boathouse_table::{PartitionSet, ScanFilter, Transform, ValueRange};
use datafusion_common::ScalarValue;

use super::describe::{Describer, group_of};
use super::manifests::Manifest;
use crate::spec::literal::Literal;
use crate::spec::manifest::Entry;
use crate::spec::manifest_list::{ManifestFile, PartitionSummary};
use crate::spec::partition::{BoundSpec, Rule};
use crate::spec::transform::{self, source_bounds};
use crate::state::TableState;

pub struct Pruner {
    describer: Arc<Describer>,
    filter: ScanFilter,
    /// By spec: a partition field's index, and all the values that it can have. It covers the transforms of which bounds
    /// say too little.
    points: HashMap<i32, Vec<(usize, HashSet<Literal>)>>,
}

impl Pruner {
    pub fn new(describer: &Arc<Describer>, filter: &ScanFilter) -> Self {
        let mut points: HashMap<_, Vec<_>> = HashMap::new();
        for (spec, wanted) in describer.specs().flat_map(|spec| filter.points().map(move |wanted| (spec, wanted))) {
            for (index, field) in spec.fields.iter().enumerate() {
                if let Some(rule) = &field.rule
                    && matches!(rule.transform, Transform::Bucket(_) | Transform::Truncate(_))
                    && let Some(values) = wanted.get(&rule.source_id)
                    && let Ok(partitions) = partitions_of(rule, values)
                {
                    points.entry(spec.stored.spec_id).or_default().push((index, partitions));
                }
            }
        }
        Self { describer: describer.clone(), filter: filter.clone(), points }
    }

    pub fn manifests(&self, manifests: &mut Vec<ManifestFile>) {
        manifests.retain(|manifest| {
            let Some(spec) = self.describer.spec(manifest.spec_id) else { return true };
            let has_point = |(index, allowed): &(usize, HashSet<Literal>)| {
                let Some((lower, upper)) = summary(spec, manifest, *index).and_then(|(rule, of)| bounds(rule, of))
                else {
                    return true;
                };
                allowed.iter().any(|value| lower.compare(value).is_le() && upper.compare(value).is_ge())
            };
            let overlaps = |wanted: &Arc<PartitionSet>| wanted.overlaps(manifest.spec_id, &ranges(spec, manifest));
            self.points.get(&manifest.spec_id).into_iter().flatten().all(has_point)
                && self.filter.partitions.as_ref().and_then(overlaps) != Some(false)
        });
        let stats = |manifest: &ManifestFile, id| {
            let spec = self.describer.spec(manifest.spec_id)?;
            let summaries = (0..spec.fields.len()).filter_map(|index| summary(spec, manifest, index));
            let of_field = summaries.filter(|(rule, _)| rule.source_id == id && rule.transform != Transform::Void);
            of_field.map(|(rule, summary)| source_stats(rule, summary)).max_by_key(|stats| stats.lower.is_some())
        };
        self.filter.prune(manifests, |_| None, stats);
    }

    pub fn entries(&self, entries: &mut Vec<Entry>) {
        if !self.points.is_empty() || self.filter.partitions.is_some() {
            entries.retain(|entry| self.is_in_wanted_partition(entry));
        }
        self.filter.prune(entries, row_count, |entry, id| self.describer.bounds(&entry.file, id));
    }

    pub fn prefilter<'a>(&self, manifest: &'a Manifest) -> impl Iterator<Item = &'a Entry> {
        let stats = |entry: &Entry, id| self.describer.bounds(&entry.file, id);
        self.filter.prefilter(&manifest.entries, &manifest.bounds, row_count, stats)
    }

    fn is_in_wanted_partition(&self, entry: &Entry) -> bool {
        let file = &entry.file;
        let has_point =
            |(index, allowed): &(usize, HashSet<_>)| file.partition.get(*index).is_none_or(|it| allowed.contains(it));
        let spec = self.describer.spec(file.spec_id).filter(|_| self.filter.partitions.is_some());
        self.points.get(&file.spec_id).into_iter().flatten().all(has_point)
            && spec.and_then(|spec| group_of(spec, &file.partition)).is_none_or(|group| self.filter.admits(&group))
    }
}

fn row_count(entry: &Entry) -> Option<u64> {
    Some(entry.file.record_count)
}

/// Whether a manifest may list a file of one of these partitions.
pub fn may_list(state: &TableState, manifest: &ManifestFile, partitions: &PartitionSet) -> bool {
    let overlaps = |spec: &Arc<BoundSpec>| partitions.overlaps(manifest.spec_id, &ranges(spec, manifest));
    state.spec(manifest.spec_id).map_or(true, |spec| overlaps(spec) == Some(true))
}

/// Whether a delete manifest may list deletes for data files of these partitions. A delete of another spec may: it can
/// be global, or name its data file.
pub fn may_list_deletes(state: &TableState, manifest: &ManifestFile, partitions: &PartitionSet) -> bool {
    partitions.spec_ids().any(|id| id != manifest.spec_id) || may_list(state, manifest, partitions)
}

fn summary<'a>(
    spec: &'a BoundSpec,
    manifest: &'a ManifestFile,
    index: usize,
) -> Option<(&'a Rule, &'a PartitionSummary)> {
    let summaries = manifest.partitions.as_deref().filter(|summaries| summaries.len() == spec.fields.len())?;
    Some((spec.fields.get(index)?.rule.as_ref()?, &summaries[index]))
}

fn bounds(rule: &Rule, summary: &PartitionSummary) -> Option<(Literal, Literal)> {
    let [lower, upper] = [&summary.lower, &summary.upper]
        .map(|bound| Literal::from_bound(bound.as_ref()?, &rule.result_type).filter(|bound| !bound.is_nan()));
    lower.zip(upper).filter(|(lower, upper)| lower.compare(upper).is_le())
}

fn ranges(spec: &BoundSpec, manifest: &ManifestFile) -> Vec<ValueRange> {
    let range = |(rule, summary): (&Rule, &PartitionSummary)| {
        let (lower, upper) = bounds(rule, summary).unzip();
        let [lower, upper] = [lower, upper].map(|bound| bound?.to_scalar(&rule.result_type));
        ValueRange { may_hold_null: summary.contains_null, lower, upper }
    };
    (0..spec.fields.len()).map(|index| summary(spec, manifest, index).map_or(ValueRange::UNKNOWN, range)).collect()
}

/// What a partition field's summary says of its source column.
fn source_stats(rule: &Rule, summary: &PartitionSummary) -> ColumnStats {
    let (lower, upper) = bounds(rule, summary).unzip();
    let implied = |bound: &Literal| source_bounds(rule.transform, &rule.source_type, bound);
    let lower = lower.filter(|lower| !may_have_wrapped(rule, lower, upper.as_ref()));
    ColumnStats {
        null_count: (!summary.contains_null).then_some(0),
        nan_count: (summary.contains_nan == Some(false)).then_some(0),
        lower: lower.and_then(|lower| implied(&lower).0?.to_scalar(&rule.source_type)),
        upper: upper.and_then(|upper| implied(&upper).1?.to_scalar(&rule.source_type)),
        ..ColumnStats::default()
    }
}

/// Truncating one of the least integers wraps around, so a partition among the greatest may hold it.
fn may_have_wrapped(rule: &Rule, lower: &Literal, upper: Option<&Literal>) -> bool {
    let (
        Transform::Truncate(width),
        Type::Int | Type::BigInt,
        &Literal::Integer(lower),
        Some(&Literal::Integer(upper)),
    ) = (rule.transform, &rule.source_type, lower, upper)
    else {
        return false;
    };
    [i32::MAX.into(), i64::MAX].into_iter().any(|greatest| lower <= greatest && upper > greatest - i64::from(width))
}

fn partitions_of(rule: &Rule, values: &[ScalarValue]) -> Result<HashSet<Literal>> {
    let values = arrow::compute::cast(&ScalarValue::iter_to_array(values.to_vec())?, &rule.source_type.to_arrow())?;
    let partitions = transform::apply(rule.transform, &rule.source_type, &values)?;
    let literal = |row| Literal::from_scalar(&ScalarValue::try_from_array(&partitions, row)?, &rule.result_type);
    (0..partitions.len()).map(literal).collect()
}
