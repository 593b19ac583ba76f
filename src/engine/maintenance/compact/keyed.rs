//! Compaction of a primary-key table, a few buckets at a time. The table's merge tree decides what happens in each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::Budget;
use boathouse_storage::Uncommitted;
use boathouse_table::{
    Change, DataFile, FileGroup, MergeOptions, MergeTree, Operation, PartitionSet, ScanFilter, ScanRequest, Split,
    Strategy, TableRef,
};
use datafusion::execution::TaskContext;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::options::Options;
use super::report::Report;
use super::{CompactRequest, Compaction};

const MAX_PARALLEL_BUCKETS: usize = 8;

type Bucket = Vec<Arc<DataFile>>;

pub async fn compact(
    table: &TableRef,
    tree: &dyn MergeTree,
    request: &CompactRequest,
    context: Arc<TaskContext>,
    files: &Arc<Uncommitted>,
) -> Result<Compaction> {
    let options = Options::new(&request.options, table)?.for_merge_tree(request.strategy);
    table.check_writable()?;
    table.check_guards(Operation::Compact)?;
    if !request.order_by.is_empty() {
        let cause = "the files of a primary-key table are sorted by the key";
        return Err(Error::unsupported(format!("cannot compact {} with order_by: {cause}", table.name())));
    }
    let mut wanted = HashSet::new();
    for filter in &request.filters {
        let mut batches = table.plan(&ScanRequest { filter: filter.clone(), ..Default::default() }).await?.splits;
        while let Some(splits) = batches.try_next().await? {
            let files = splits.iter().flat_map(Split::files).filter(|file| (request.is_wanted)(file));
            wanted.extend(files.map(|file| file.group.clone()));
        }
    }
    let (mut change, mut report) = (Change::new(Operation::Compact), Report::default());
    let mut batches = table.plan(&ScanRequest::of_partitions(wanted.iter().collect())).await?.splits;
    while let Some(splits) = batches.try_next().await? {
        let mut buckets = due_among(&splits, tree, &options)?;
        buckets.retain(|(group, ..)| wanted.contains(group));
        let count = buckets.len().clamp(1, cpu::cores().clamp(2, MAX_PARALLEL_BUCKETS));
        let compact = async |bucket: &Bucket| {
            tree.compact(bucket, &options, &Budget::new("compaction", &context, count), &context, files).await
        };
        let jobs: Vec<_> = buckets.iter().map(|(_, bucket, _)| compact(bucket).boxed()).collect();
        let mut compactions = stream::iter(jobs).buffered(count);
        while let Some(compacted) = compactions.try_next().await? {
            report.add_bucket(&compacted);
            let (before, after): (Vec<_>, Vec<_>) = compacted.moved.into_iter().map(|[from, to]| (from, to)).unzip();
            let removed = compacted.rewritten.into_iter().chain(before);
            change.removed.extend(table, removed.map(Split::File).collect()).await?;
            change.added.extend(compacted.written.data.into_iter().chain(after));
            change.changelog.extend(compacted.written.changelog);
            change.deleted.extend(compacted.deleted);
        }
    }
    let retired_deletes = table.retired_delete_count(&change.removed).await?;
    Ok(Compaction { report: report.finish(retired_deletes)?, change })
}

/// The buckets of `partitions` that a background compaction has work in, with the size of its inputs.
pub async fn due_buckets(
    table: &TableRef,
    tree: &dyn MergeTree,
    partitions: &PartitionSet,
) -> Result<Vec<(FileGroup, u64)>> {
    let options = Options::new(&Default::default(), table)?.for_merge_tree(Strategy::Background);
    let request = ScanRequest { filter: ScanFilter::of_partitions(partitions.clone()), ..Default::default() };
    let (mut batches, mut due) = (table.plan(&request).await?.splits, Vec::new());
    while let Some(splits) = batches.try_next().await? {
        due.extend(due_among(&splits, tree, &options)?.into_iter().map(|(group, _, size_bytes)| (group, size_bytes)));
    }
    Ok(due)
}

/// A batch of splits has each of its buckets whole.
fn due_among(splits: &[Split], tree: &dyn MergeTree, options: &MergeOptions) -> Result<Vec<(FileGroup, Bucket, u64)>> {
    let mut buckets = HashMap::<_, Bucket>::new();
    splits.iter().flat_map(Split::files).for_each(|file| buckets.entry(&file.group).or_default().push(file.clone()));
    let mut due = Vec::new();
    for (group, bucket) in buckets {
        due.extend(tree.due_bytes(&bucket, options)?.map(|size_bytes| (group.clone(), bucket, size_bytes)));
    }
    Ok(due)
}
