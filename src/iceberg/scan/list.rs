//! Reads a manifest list, and notices one that was cut between two blocks, which is still valid Avro.

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_storage::Storage;

use super::manifests::COMPRESSION_RATIO;
use crate::spec::manifest_list::{self, ManifestFile};
use crate::spec::metadata::{Metadata, Snapshot};

pub async fn read_list(storage: &Storage, metadata: &Metadata, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let listed = decode(storage, snapshot).await?;
    let is_cut = match shortfall(snapshot, &listed) {
        None | Some(..=0) => false,
        Some(_) if listed.is_empty() => snapshot.total("total-data-files") > Some(0),
        // Some writers' totals are too high, since they do not count what they remove. The next snapshots inherit that.
        Some(missing) => {
            let own = listed.iter().filter(|manifest| manifest.added_snapshot_id == snapshot.snapshot_id);
            let removed: i128 =
                own.filter_map(|manifest| manifest.counts).map(|counts| i128::from(counts.files[2])).sum();
            inherited_shortfall(storage, metadata, snapshot)
                .await
                .is_some_and(|inherited| missing > inherited + removed)
        }
    };
    if is_cut {
        let path = snapshot.manifest_list.as_deref().unwrap_or_default();
        return Err(Error::corrupt(format!("manifest list {path} is cut short: its snapshot counts more files")));
    }
    Ok(listed)
}

async fn decode(storage: &Storage, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let refused = || Error::unsupported("snapshots without a manifest list are not supported");
    let path = snapshot.manifest_list.as_deref().ok_or_else(refused)?;
    let file = storage.read(path).await?;
    let listed = cpu::run_if_large(file.len() * COMPRESSION_RATIO, move || manifest_list::decode(&file)).await;
    listed.map_err(|error| error.context(format_args!("manifest list {path}")))
}

/// How many more files the snapshot's summary counts than its list has. `None` if either does not count.
fn shortfall(snapshot: &Snapshot, listed: &[ManifestFile]) -> Option<i128> {
    let counted = [snapshot.total("total-data-files")?, snapshot.total("total-delete-files").unwrap_or(0)];
    let found = listed.iter().map(|manifest| Some(i128::from(manifest.counts?.live_files()))).sum::<Option<i128>>()?;
    Some(counted.map(i128::from).iter().sum::<i128>() - found)
}

/// `None` if the parent has expired.
async fn inherited_shortfall(storage: &Storage, metadata: &Metadata, snapshot: &Snapshot) -> Option<i128> {
    let Some(id) = snapshot.parent_snapshot_id else { return (snapshot.sequence_number == 1).then_some(0) };
    let parent = metadata.snapshot(id)?;
    Some(shortfall(parent, &decode(storage, parent).await.ok()?)?.max(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::manifest_list::Counts;
    use crate::spec::metadata::SnapshotFields;

    /// Each snapshot is its summary's count, and the live and removed files of its one manifest.
    async fn read_last(history: &[(i64, u64, u64)]) -> Result<Vec<ManifestFile>> {
        let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::new(Default::default(), None));
        let mut metadata = Metadata::default();
        for (id, &(total, live, removed)) in (1..).zip(history) {
            let path = format!("{}/list-{id}.avro", folder.path().display());
            let fields = SnapshotFields {
                snapshot_id: id,
                sequence_number: id,
                parent_snapshot_id: (id > 1).then_some(id - 1),
                summary: [("total-data-files".into(), total.to_string())].into(),
                manifest_list: Some(path.clone()),
                timestamp_ms: 0,
                schema_id: None,
                first_row_id: None,
                added_rows: None,
            };
            let counts = Some(Counts { files: [0, live, removed], ..Counts::default() });
            let manifest = ManifestFile { path: "m.avro".into(), added_snapshot_id: id, counts, ..Default::default() };
            std::fs::write(path, manifest_list::encode(&[manifest], &fields, 2).unwrap()).unwrap();
            metadata.snapshots.push(Snapshot::new(fields).unwrap());
        }
        read_list(&storage, &metadata, metadata.snapshots.last().unwrap()).await
    }

    #[tokio::test]
    async fn missing_files_are_told_from_a_writer_that_miscounts() {
        for cut in [&[(5, 4, 0)][..], &[(4, 4, 0), (5, 2, 0)], &[(4, 4, 0), (4, 3, 1), (5, 3, 0)]] {
            let error = read_last(cut).await.unwrap_err().to_string();
            assert!(error.contains(&format!("list-{}.avro is cut short", cut.len())), "{error}");
        }
        for whole in [&[(4, 5, 0)][..], &[(4, 4, 0), (4, 1, 3)], &[(4, 4, 0), (4, 3, 1), (5, 4, 0)]] {
            read_last(whole).await.unwrap();
        }
    }
}
