//! Plans a scan, a batch of manifests at a time.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_table::{PlanCounts, ScanPlan, ScanRequest, Split, StatsRequest};
use futures::{StreamExt, TryStreamExt, stream};

use super::describe::Describer;
use super::manifests::{ENTRY_WORK_BYTES, Entries};
use super::pruning::Pruner;
use super::{grouping, splits};
use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::spec::manifest::Entry;
use crate::spec::schema::Bucketing;

pub async fn plan(folder: &Folder, state: &Arc<TableState>, request: &ScanRequest) -> Result<ScanPlan> {
    let (schema, snapshot) = (&state.schema, state.snapshot.as_ref());
    let (mut manifests, index) = tokio::try_join!(folder.manifests(snapshot), folder.index_entries(snapshot))?;
    let files = manifests.iter().map(|meta| meta.added_count.saturating_sub(meta.deleted_count)).sum::<i64>();
    let (manifest_count, mut pruner) = (manifests.len(), Pruner::new(schema, &request.filter));
    pruner.manifests(&mut manifests);
    let counts =
        PlanCounts { files: files.try_into().ok(), manifests: manifest_count, chosen_manifests: manifests.len() };

    let describer = Describer::new(folder, state).with_vectors(&index)?;
    let (stats, hides_level_0) =
        (request.stats.and(request.filter.field_ids()), request.hides_pending && state.hides_level_0());
    let mut planner = Planner { pruner, describer, stats, hides_level_0 };
    let mut entries = folder.live_entries_passing(&manifests, planner.pruner.prefilter()).await?;
    // In a bucket, or among files that share rows, a split depends on files that any manifest may list.
    if schema.bucketing != Bucketing::Unaware || schema.has_data_evolution() {
        let entry_count = manifests.iter().map(|meta| meta.added_count.unsigned_abs()).sum();
        let keeps_all = matches!(request.stats, StatsRequest::All);
        let kept_stats = (!keeps_all).then(|| StatsRequest::default().and(request.filter.field_ids()));
        let mut groups = grouping::Groups::new(entry_count, kept_stats);
        while let Some(batch) = entries.try_next().await? {
            let chosen;
            (planner, chosen) = planner.choose(batch).await?;
            groups = groups.with(chosen, &planner.describer).await?;
        }
        entries = groups.finish();
    }
    let splits = stream::try_unfold((planner, entries), |(planner, mut entries): (Planner, Entries)| async move {
        let Some(batch) = entries.try_next().await? else { return Ok(None) };
        let (planner, splits) = planner.splits(batch).await?;
        Ok(Some((splits, (planner, entries))))
    });
    Ok(ScanPlan { splits: splits.boxed(), counts })
}

pub struct Planner {
    pub pruner: Pruner,
    pub describer: Describer,
    pub stats: StatsRequest,
    pub hides_level_0: bool,
}

impl Planner {
    async fn choose(mut self, mut entries: Vec<Arc<Entry>>) -> Result<(Self, Vec<Arc<Entry>>)> {
        self.pruner.partitions(&mut entries)?;
        self.describer.load_schemas(&entries).await?;
        cpu::run_if_large(entries.len() * ENTRY_WORK_BYTES, move || {
            self.pruner.files(&mut entries, &self.describer);
            Ok((self, entries))
        })
        .await
    }

    /// Where a split can have several files, `entries` must hold all the files of its bucket.
    pub async fn splits(self, entries: Vec<Arc<Entry>>) -> Result<(Self, Vec<Split>)> {
        let (this, entries) = self.choose(entries).await?;
        cpu::run_if_large(entries.len() * ENTRY_WORK_BYTES, move || {
            let files = entries.iter().map(|entry| this.describer.describe(entry, &this.stats).map(Arc::new));
            let files = files.collect::<Result<Vec<_>>>()?;
            let mut splits = splits::plan(this.describer.schema(), &files, this.hides_level_0)?;
            this.pruner.splits(&mut splits);
            Ok((this, splits))
        })
        .await
    }
}
