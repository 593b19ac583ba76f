//! Rules out manifests by their partition statistics, and files by their partitions, buckets and statistics.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_table::{FileGroup, ScanFilter, Split, ValueRange};

use super::describe::Describer;
use super::files::Stored;
use super::prefilter::Prefilter;
use crate::spec::buckets::BucketFilter;
use crate::spec::manifest::{Entry, ManifestMeta};
use crate::spec::schema::Schema;
use crate::spec::{row, stats};

pub struct Pruner {
    schema: Arc<Schema>,
    filter: ScanFilter,
    buckets: Vec<BucketFilter>,
    /// The partitions of the manifests that were ruled out and that remove files. No partition within them is wanted,
    /// and its files must stay out even where a test on them alone fails, or removed files would come back.
    unread_removals: Vec<Vec<ValueRange>>,
    /// Whether each partition that was met is wanted.
    verdicts: foldhash::HashMap<Vec<u8>, bool>,
}

impl Pruner {
    pub fn new(schema: &Arc<Schema>, filter: &ScanFilter) -> Self {
        Self {
            schema: schema.clone(),
            filter: filter.clone(),
            buckets: filter.points().filter_map(|points| BucketFilter::new(schema, points)).collect(),
            unread_removals: Vec::new(),
            verdicts: Default::default(),
        }
    }

    pub fn manifests(&mut self, manifests: &mut Vec<Arc<ManifestMeta>>) {
        let fields = &self.schema.partition.fields;
        if !self.prunes_partitions() {
            return;
        }
        let ranges: Vec<_> =
            manifests.iter().map(|meta| stats::partition_ranges(fields, &meta.partition_stats)).collect();
        let overlaps = |index: &usize| {
            self.filter.partitions.as_ref().is_none_or(|wanted| wanted.overlaps(0, &ranges[*index]) != Some(false))
        };
        let mut chosen: Vec<_> = (0..manifests.len()).filter(overlaps).collect();
        let stats = |index: &usize, id| {
            let position = fields.iter().position(|field| field.id == id)?;
            Some(stats::of_range(&ranges[*index][position]))
        };
        self.filter.prune(&mut chosen, |_| None, stats);

        let (mut chosen, mut ranges) = (chosen.into_iter().peekable(), ranges.into_iter().enumerate());
        manifests.retain(|meta| {
            let Some((index, ranges)) = ranges.next() else { return true };
            let is_chosen = chosen.next_if_eq(&index).is_some();
            self.unread_removals.extend((!is_chosen && meta.deleted_count != 0).then_some(ranges));
            is_chosen
        });
    }

    fn prunes_partitions(&self) -> bool {
        let partition = &self.schema.partition;
        !partition.fields.is_empty()
            && (self.filter.partitions.is_some() || self.filter.field_ids().any(|id| partition.contains(id)))
    }

    /// Keeps or drops each partition whole.
    pub fn partitions(&mut self, entries: &mut Vec<Arc<Entry>>) -> Result<()> {
        if !self.prunes_partitions() {
            return Ok(());
        }
        let (fields, mut unseen) = (&self.schema.partition.fields, Vec::new());
        for entry in entries.iter() {
            if !self.verdicts.contains_key(&entry.partition) {
                self.verdicts.insert(entry.partition.clone(), false);
                let group = FileGroup { partition: row::decode(fields, &entry.partition)?, ..FileGroup::default() };
                unseen.push((&entry.partition, group));
            }
        }
        unseen.retain(|(_, group)| {
            self.filter.admits(group)
                && !self.unread_removals.iter().any(|ranges| ValueRange::all_may_hold(ranges, &group.partition))
        });
        let stats = |(_, group): &(_, FileGroup), id| {
            Some(stats::of_partition_value(&group.partition[fields.iter().position(|field| field.id == id)?], 1))
        };
        self.filter.prune(&mut unseen, |_| Some(1), stats);
        self.verdicts.extend(unseen.into_iter().map(|(partition, _)| (partition.clone(), true)));
        entries.retain(|entry| self.verdicts.get(&entry.partition) == Some(&true));
        Ok(())
    }

    /// Where files are merged, a file that fails the filter may still change another's rows, so only splits are pruned.
    fn prunes_single_files(&self) -> bool {
        !self.schema.has_key() && !self.schema.has_data_evolution()
    }

    pub(super) fn prefilter(&self) -> Option<Prefilter> {
        self.prunes_single_files().then(|| Prefilter { schema: self.schema.clone(), filter: self.filter.clone() })
    }

    /// `describer` knows the entries' schemas.
    pub fn files(&self, entries: &mut Vec<Arc<Entry>>, describer: &Describer) {
        let schema_of = |entry: &Entry| describer.written_schema(entry).ok();
        if self.prunes_single_files() {
            entries.retain(|entry| schema_of(entry).is_none_or(|written| self.has_bucket(entry, written)));
            let stats = |entry: &Arc<Entry>, id| stats::decode_column(&entry.file, schema_of(entry)?, &self.schema, id);
            self.filter.prune(entries, |entry| entry.file.row_count.try_into().ok(), stats);
        }
    }

    /// The splits carry the statistics that the filter looks at.
    pub fn splits(&self, splits: &mut Vec<Split>) {
        let has_bucket =
            |file: &Arc<_>| Stored::of(file).map_or(true, |stored| self.has_bucket(&stored.entry, &stored.schema));
        splits.retain(|split| split.files().iter().any(has_bucket));
        self.filter.prune(splits, Split::row_count, |split, id| split.stats().get(&id).cloned());
    }

    fn has_bucket(&self, entry: &Entry, written: &Schema) -> bool {
        self.buckets.iter().all(|filter| filter.may_hold(entry, written))
    }
}
