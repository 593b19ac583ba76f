//! The splits that one snapshot changed, from its delta manifests.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::Lookup;
use boathouse_table::{ChangedSplits, MergedSplit, ScanFilter, Split, StatsRequest};
use datafusion_execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use futures::TryStreamExt;

use super::describe::Describer;
use super::files::group_of;
use super::merge::FileReader;
use super::plan::Planner;
use super::pruning::Pruner;
use crate::spec::manifest::{ADD, Entry, IndexEntry};
use crate::spec::snapshot::{COMPACT, REWRITES_PROPERTY};
use crate::table::PaimonTable;

pub async fn changed_splits(parent: &PaimonTable, table: &PaimonTable) -> Result<ChangedSplits> {
    let (folder, schema) = (&table.folder, &table.state.schema);
    let options = &schema.options;
    let (was_hidden, is_hidden) = (parent.state.hides_level_0(), table.state.hides_level_0());
    let compaction_changes_rows = was_hidden || is_hidden || options.get("record-level.expire-time").is_some();
    let snapshot = table.state.snapshot.as_ref().filter(|it| it.commit_kind != COMPACT || compaction_changes_rows);
    let Some(snapshot) = snapshot else { return Ok(ChangedSplits::default()) };
    let entries: Vec<Arc<Entry>> = folder.entries(&folder.delta_manifests(snapshot).await?).try_concat().await?;

    // A deletion vector changes a file that no manifest names.
    let index =
        tokio::try_join!(folder.index_entries(parent.state.snapshot.as_ref()), folder.index_entries(Some(snapshot)))?;
    let differing = |ours: &[Arc<_>], theirs: &[Arc<_>]| -> Vec<_> {
        let has_vectors = |entry: &&Arc<IndexEntry>| entry.vectors.is_some();
        ours.iter().filter(has_vectors).filter(|entry| !theirs.contains(entry)).cloned().collect()
    };
    let vectors = [differing(&index.0, &index.1), differing(&index.1, &index.0)].concat();
    let is_in_delta = was_hidden == is_hidden && !snapshot.has_property(REWRITES_PROPERTY);
    let only_adds = is_in_delta && vectors.is_empty() && entries.iter().all(|entry| entry.kind == ADD);
    if only_adds && !schema.has_key() && !schema.has_data_evolution() {
        let (pruner, describer) = (Pruner::new(schema, &ScanFilter::default()), Describer::new(folder, &table.state));
        let planner = Planner { pruner, describer, stats: StatsRequest::default(), hides_level_0: false };
        let (_, after) = planner.splits(entries).await?;
        return Ok(ChangedSplits { before: Vec::new(), after });
    }

    let places = entries.iter().map(|entry| (&entry.partition, entry.bucket));
    let places = places.chain(vectors.iter().map(|entry| (&entry.partition, entry.bucket)));
    let groups = places.map(|(partition, bucket)| group_of(schema, partition, bucket)).collect::<Result<Vec<_>>>()?;
    let filter = if is_in_delta { ScanFilter::of_partitions(groups.iter().collect()) } else { ScanFilter::default() };
    let mut changed = ChangedSplits::between(parent, table, filter).await?;
    if only_adds && let Some(keys) = keys_in(table, &entries).await? {
        for split in changed.before.iter_mut().chain(&mut changed.after) {
            let (files, stats, keys) = (split.files().to_vec(), Default::default(), vec![keys.clone()]);
            *split = Split::Merged(Arc::new(MergedSplit { files, stats, keys, base_count: 0 }));
        }
    }
    Ok(changed)
}

async fn keys_in(table: &PaimonTable, entries: &[Arc<Entry>]) -> Result<Option<Lookup>> {
    let mut describer = Describer::new(&table.folder, &table.state);
    describer.load_schemas(entries).await?;
    let files = entries.iter().map(|entry| describer.describe(entry, &StatsRequest::default()).map(Arc::new));
    let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
    let reader = FileReader::new(&table.folder, BatchSize::DEFAULT, &pool);
    reader.keys_in(&table.state.schema, &files.collect::<Result<Vec<_>>>()?).await
}
