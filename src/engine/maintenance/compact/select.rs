//! Chooses the files to compact in a table without a primary key, from table metadata alone.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::{DataFile, FileGroup, ScanFilter, ScanRequest, Split, StatsRequest, TableRef};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::CompactRequest;
use super::batches::{Batch, Candidates};
use super::options::Options;

/// Splits whose rows go into the same outputs.
pub struct Run {
    pub kind: RunKind,
    pub splits: Vec<Split>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    /// Files of one partition, in any order.
    Partition,
    /// Neighbours in a bucket whose rows keep their order.
    Ordered,
    /// Files of earlier partition specs, whose rows must be partitioned anew.
    OlderSpec,
}

impl Run {
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.splits.iter().flat_map(Split::files)
    }
}

pub struct Selector<'a> {
    pub options: Options,
    pub request: &'a CompactRequest,
    pub spec_id: i32,
}

impl Selector<'_> {
    /// The splits that the request chooses and that qualify. It reads no statistics.
    pub async fn candidates(&self, table: &TableRef, max_batch_bytes: usize) -> Result<Candidates> {
        // A sort needs all of a partition.
        let mut candidates = Candidates::new(max_batch_bytes, self.request.order_by.is_empty());
        let stats_bytes = DataFile::COLUMN_STATS_BYTES * table.definition().fields.len();
        let memory_bytes = |file: &Arc<DataFile>| {
            file.memory_bytes(table.definition()) + if self.needs_stats(file.size_bytes) { stats_bytes } else { 0 }
        };
        for filter in &self.request.filters {
            let mut batches = table.plan(&ScanRequest { filter: filter.clone(), ..Default::default() }).await?.splits;
            while let Some(splits) = batches.try_next().await? {
                for split in splits.iter().filter(|split| self.qualifies(split)) {
                    let Some(file) = split.files().iter().find(|file| (self.request.is_wanted)(file)) else { continue };
                    let is_plain =
                        split.files().len() == 1 && file.delete_keys.is_empty() && file.group.spec_id == self.spec_id;
                    let is_work_alone = !is_plain || self.options.rewrite_all;
                    candidates.insert(split, file, split.files().iter().map(memory_bytes).sum(), is_work_alone);
                }
            }
        }
        Ok(candidates)
    }

    /// Only a copy of row groups looks at a file's statistics.
    fn needs_stats(&self, size_bytes: u64) -> bool {
        let copies = self.request.order_by.is_empty() && self.options.copy != Some(false);
        copies && !self.options.is_too_small_to_copy(size_bytes, 1)
    }

    /// Plans the batch's partitions. The splits that it holds are counted in `memory`.
    pub async fn runs(&self, table: &TableRef, wanted: &Batch<'_>, memory: &MemoryReservation) -> Result<Vec<Run>> {
        let is_wanted = |split: &Split| wanted.contains(split);
        let stats = if self.needs_stats(u64::MAX) { StatsRequest::All } else { StatsRequest::default() };
        let request =
            ScanRequest { filter: ScanFilter::of_partitions(wanted.partitions.clone()), stats, hides_pending: false };
        let (mut batches, mut splits) = (table.plan(&request).await?.splits, Vec::new());
        while let Some(mut batch) = batches.try_next().await? {
            // In a bucket, the files that are left alone decide which others can be joined.
            batch.retain(|split| is_wanted(split) || split.files().iter().any(|file| wanted.has_bucket_of(file)));
            for split in &mut batch {
                if let Split::File(file) = split
                    && !self.needs_stats(file.size_bytes)
                {
                    Arc::make_mut(file).stats.clear();
                }
            }
            let held_bytes =
                batch.iter().flat_map(Split::files).map(|file| file.memory_bytes(table.definition())).sum();
            memory.try_grow(held_bytes).map_err(|_| {
                Error::exhausted(format!(
                    "memory limit reached: a bucket or a sorted partition of {} has too many files to compact at once. \
                     Raise --memory-limit. Nothing was written.",
                    table.name()
                ))
            })?;
            splits.extend(batch);
        }
        Ok(self.runs_among(&splits, is_wanted))
    }

    fn runs_among(&self, splits: &[Split], is_wanted: impl Fn(&Split) -> bool) -> Vec<Run> {
        let mut runs = Vec::new();
        for (kind, group) in self.groups(splits) {
            let run = |splits: &[&Split]| Run { kind, splits: splits.iter().map(|&split| split.clone()).collect() };
            match kind {
                RunKind::Ordered => runs.extend(group.split(|split| !is_wanted(split)).map(run)),
                RunKind::Partition | RunKind::OlderSpec => {
                    runs.push(run(&group.into_iter().filter(|split| is_wanted(split)).collect::<Vec<_>>()));
                }
            }
        }
        runs.retain(|run| self.is_worthwhile(run));
        runs
    }

    /// In the order of their first splits.
    fn groups<'s>(&self, splits: &'s [Split]) -> Vec<(RunKind, Vec<&'s Split>)> {
        let mut groups = Vec::new();
        let mut positions: HashMap<Option<&FileGroup>, usize> = HashMap::new();
        for split in splits {
            let Some(group) = split.files().first().map(|file| &file.group) else { continue };
            let kind = match group.bucket {
                _ if group.spec_id != self.spec_id => RunKind::OlderSpec,
                Some(_) => RunKind::Ordered,
                None => RunKind::Partition,
            };
            let position = *positions.entry((kind != RunKind::OlderSpec).then_some(group)).or_insert_with(|| {
                groups.push((kind, Vec::new()));
                groups.len() - 1
            });
            groups[position].1.push(split);
        }
        groups
    }

    fn qualifies(&self, split: &Split) -> bool {
        let qualifies = |file: &Arc<DataFile>| self.options.is_small(file.size_bytes) || !file.delete_keys.is_empty();
        self.options.rewrite_all || split.files().iter().any(qualifies)
    }

    fn is_worthwhile(&self, run: &Run) -> bool {
        let small_count = run.files().filter(|file| self.options.is_small(file.size_bytes)).count();
        run.files().any(|file| self.options.rewrite_all || !file.delete_keys.is_empty())
            || small_count >= self.options.min_input_files.max(2)
    }
}
