//! Plans a scan, a batch of manifests at a time.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_table::{DataFile, PartitionSet, PlanCounts, ScanPlan, ScanRequest, Split, StatsRequest};
use futures::{StreamExt, TryStreamExt, stream};

use super::delete_index::DeleteIndex;
use super::describe::Describer;
use super::manifests::{Batch, ENTRY_WORK_BYTES};
use super::pruning::{Pruner, may_list_deletes};
use crate::spec::manifest_list::ManifestFile;
use crate::table::IcebergTable;

pub async fn plan(table: &IcebergTable, request: &ScanRequest) -> Result<ScanPlan> {
    let listed = table.manifest_list().await?;
    // Writers put their newest manifests first.
    let (unread_deletes, mut data): (Vec<_>, Vec<_>) =
        listed.iter().rev().filter(|manifest| manifest.may_have_files()).cloned().partition(|file| file.holds_deletes);
    data.sort_by_key(|manifest| manifest.min_sequence_number);
    let files = data.iter().map(|manifest| Some(manifest.counts?.live_files())).sum();
    let manifests = data.len();

    let describer = Arc::new(Describer::new(&table.state));
    let pruner = Arc::new(Pruner::new(&describer, &request.filter));
    pruner.manifests(&mut data);
    let counts = PlanCounts { files, manifests, chosen_manifests: data.len() };

    let (stats, index) = (request.stats.clone(), DeleteIndex::new(describer.clone()));
    let planner = Planner { table: table.clone(), pruner, describer, stats, unread_deletes, index };
    let splits = stream::try_unfold((planner, table.batches(data)), |(mut planner, mut batches)| async move {
        let Some(batch) = batches.try_next().await? else { return Ok(None) };
        let splits;
        (planner, splits) = planner.splits(batch).await?;
        Ok(Some((splits, (planner, batches))))
    });
    Ok(ScanPlan { splits: splits.boxed(), counts })
}

struct Planner {
    table: IcebergTable,
    pruner: Arc<Pruner>,
    describer: Arc<Describer>,
    stats: StatsRequest,
    unread_deletes: Vec<ManifestFile>,
    index: DeleteIndex,
}

impl Planner {
    async fn splits(mut self, batch: Batch) -> Result<(Self, Vec<Split>)> {
        let (pruner, describer, stats) = (self.pruner.clone(), self.describer.clone(), self.stats.clone());
        let entry_count: usize = batch.iter().map(|(_, manifest)| manifest.entries.len()).sum();
        let files = cpu::run_if_large(entry_count * ENTRY_WORK_BYTES, move || {
            let mut entries = batch.iter().flat_map(|(_, manifest)| pruner.prefilter(manifest)).cloned().collect();
            pruner.entries(&mut entries);
            entries.sort_by_key(|entry| entry.sequence_number);
            entries.into_iter().map(|entry| describer.describe(entry, &stats)).collect::<Result<Vec<_>>>()
        });
        let files = files.await?;
        self.read_deletes_of(&files).await?;
        let work_bytes = if self.index.is_empty() { 0 } else { files.len() * ENTRY_WORK_BYTES };
        cpu::run_if_large(work_bytes, move || {
            let split = |file| Ok(Split::File(Arc::new(self.index.with_deletes(file)?)));
            let splits = files.into_iter().map(split).collect::<Result<_>>()?;
            Ok((self, splits))
        })
        .await
    }

    /// Delete manifests are chosen by the files that are read, and not by the filter, which a delete need not pass.
    async fn read_deletes_of(&mut self, files: &[DataFile]) -> Result<()> {
        if self.unread_deletes.is_empty() || files.is_empty() {
            return Ok(());
        }
        let partitions: PartitionSet = files.iter().map(|file| &file.group).collect();
        let is_needed = |manifest: &mut ManifestFile| may_list_deletes(&self.table.state, manifest, &partitions);
        let mut batches = self.table.entries(self.unread_deletes.extract_if(.., is_needed).collect());
        while let Some(entries) = batches.try_next().await? {
            entries.into_iter().try_for_each(|entry| self.index.insert(entry))?;
        }
        Ok(())
    }
}
