//! What a statement asks of a table's files, and the splits that it gets.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_datafile::ColumnStats;
use datafusion_common::ScalarValue;
use futures::stream::BoxStream;

use crate::{BoundsCache, FileGroup, PartitionSet, Split};

#[derive(Clone, Default)]
pub struct ScanRequest {
    pub filter: ScanFilter,
    /// The statistics that the splits carry.
    pub stats: StatsRequest,
    /// Leaves out the files whose rows the format shows only once they are compacted.
    pub hides_pending: bool,
}

impl ScanRequest {
    /// The files of these partitions, with no statistics.
    pub fn of_partitions(partitions: PartitionSet) -> Self {
        Self { filter: ScanFilter::of_partitions(partitions), ..Self::default() }
    }
}

/// Splits come in batches, and manifests are read only as batches are asked for.
pub type SplitStream = BoxStream<'static, Result<Vec<Split>>>;

pub struct ScanPlan {
    /// Each live file that may pass the filter is in exactly one split. A bucket's splits come in the order of its rows.
    pub splits: SplitStream,
    pub counts: PlanCounts,
}

/// For EXPLAIN.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanCounts {
    /// All the table's data files, if its manifest list counts them.
    pub files: Option<u64>,
    /// The manifests of data files, and those of them that the filter could not rule out.
    pub manifests: usize,
    pub chosen_manifests: usize,
}

/// Field ids. Decoding statistics is most of the work of planning, so a request names those that it will look at.
#[derive(Clone, Debug)]
pub enum StatsRequest {
    All,
    Only(BTreeSet<i32>),
}

impl Default for StatsRequest {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl StatsRequest {
    pub fn contains(&self, field_id: i32) -> bool {
        match self {
            Self::All => true,
            Self::Only(ids) => ids.contains(&field_id),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Only(ids) if ids.is_empty())
    }

    pub fn and(&self, more: impl IntoIterator<Item = i32>) -> Self {
        match self {
            Self::All => Self::All,
            Self::Only(ids) => Self::Only(ids.iter().copied().chain(more).collect()),
        }
    }
}

/// The statistics of the nth of some manifests, files or splits, for a field id.
pub type StatsOf<'a> = dyn Fn(usize, i32) -> Option<ColumnStats> + 'a;

/// A condition on rows, as a test on statistics.
pub trait RowFilter: Send + Sync {
    /// The fields whose statistics it looks at.
    fn field_ids(&self) -> Vec<i32>;

    /// By field id, the only values that pass, as for `=` and IN. A format prunes buckets by them.
    fn points(&self) -> Option<&HashMap<i32, Vec<ScalarValue>>> {
        None
    }

    /// For each of `row_counts`, false if none of those rows can meet the condition. `cache` must belong to `stats`.
    fn may_match(&self, row_counts: &[Option<u64>], stats: &StatsOf<'_>, cache: Option<&BoundsCache>) -> Vec<bool>;
}

/// Rules out files. One that passes may still hold no wanted row. By default all pass.
#[derive(Clone, Default)]
pub struct ScanFilter {
    /// A wanted row meets them all.
    pub rows: Vec<Arc<dyn RowFilter>>,
    /// Files of a partition spec that these do not name pass too, since they may hold any partition's rows.
    pub partitions: Option<Arc<PartitionSet>>,
}

impl ScanFilter {
    pub fn of_rows(filter: Arc<dyn RowFilter>) -> Self {
        Self { rows: vec![filter], partitions: None }
    }

    pub fn of_partitions(partitions: PartitionSet) -> Self {
        Self { rows: Vec::new(), partitions: Some(Arc::new(partitions)) }
    }

    pub fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.rows.iter().flat_map(|filter| filter.field_ids())
    }

    pub fn points(&self) -> impl Iterator<Item = &HashMap<i32, Vec<ScalarValue>>> {
        self.rows.iter().filter_map(|filter| filter.points())
    }

    pub fn admits(&self, group: &FileGroup) -> bool {
        self.partitions.as_ref().is_none_or(|partitions| partitions.contains(group) != Some(false))
    }

    /// Drops the items whose statistics rule out every wanted row.
    pub fn prune<T>(
        &self,
        items: &mut Vec<T>,
        row_count: impl Fn(&T) -> Option<u64>,
        stats: impl Fn(&T, i32) -> Option<ColumnStats>,
    ) {
        for filter in &self.rows {
            if items.is_empty() {
                return;
            }
            let row_counts: Vec<_> = items.iter().map(&row_count).collect();
            let verdicts = filter.may_match(&row_counts, &|index, id| stats(items.get(index)?, id), None);
            let mut verdicts = verdicts.into_iter();
            items.retain(|_| verdicts.next().unwrap_or(true));
        }
    }

    /// A first pass before [`Self::prune`], over all the entries of one manifest. It passes every entry of a small one,
    /// since those are tested faster together.
    pub fn prefilter<'a, T>(
        &self,
        entries: &'a [T],
        cache: &BoundsCache,
        row_count: impl Fn(&T) -> Option<u64>,
        stats: impl Fn(&T, i32) -> Option<ColumnStats>,
    ) -> impl Iterator<Item = &'a T> {
        let mut passes = vec![true; entries.len()];
        if self.prefilters(entries.len()) {
            let row_counts: Vec<_> = entries.iter().map(row_count).collect();
            for filter in &self.rows {
                let verdicts = filter.may_match(&row_counts, &|index, id| stats(entries.get(index)?, id), Some(cache));
                passes.iter_mut().zip(verdicts).for_each(|(passes, verdict)| *passes &= verdict);
            }
        }
        entries.iter().zip(passes).filter_map(|(entry, passes)| passes.then_some(entry))
    }

    pub fn prefilters(&self, entry_count: usize) -> bool {
        const MIN_ENTRIES: usize = 128;
        !self.rows.is_empty() && entry_count >= MIN_ENTRIES
    }
}

/// Cuts `items` into runs that reach `limit` with their last item, or have `max_count` items.
pub fn batched<T>(
    items: impl IntoIterator<Item = T>,
    weight: impl Fn(&T) -> u64,
    limit: u64,
    max_count: usize,
) -> Vec<Vec<T>> {
    let (mut batches, mut room): (Vec<Vec<T>>, u64) = (Vec::new(), 0);
    for item in items {
        let item_weight = weight(&item);
        match batches.last_mut().filter(|batch| room > 0 && batch.len() < max_count) {
            Some(batch) => batch.push(item),
            None => {
                batches.push(vec![item]);
                room = limit;
            }
        }
        room = room.saturating_sub(item_weight);
    }
    batches
}
