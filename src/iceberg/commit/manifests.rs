//! Works out a new snapshot's manifests: which stay, which are written again, and which are merged.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use boathouse_base::error::Result;
use bytes::Bytes;
use uuid::Uuid;

use super::NewSnapshot;
use crate::offload;
use crate::properties::MergePolicy;
use crate::spec::manifest::{self, Content, ContentFile, Entry, Status};
use crate::spec::manifest_list::ManifestFile;
use crate::state::TableState;
use crate::table::IcebergTable;

/// How much smaller a large manifest is than its entries' encoding.
const COMPRESSION_RATIO: u64 = 3;

#[derive(Default)]
pub struct FileChanges {
    /// Data and delete files.
    pub added: Vec<Arc<ContentFile>>,
    pub removed_data: HashSet<String>,
    /// The keys of the deletes that still apply. All others are retired. `None` for an append, which looks at none.
    pub kept_deletes: Option<HashSet<Arc<str>>>,
}

impl FileChanges {
    fn removes(&self, file: &ContentFile) -> bool {
        match file.content {
            Content::Data => self.removed_data.contains(&file.path),
            _ => self.kept_deletes.as_ref().is_some_and(|kept| !kept.contains(&file.key())),
        }
    }
}

#[derive(Default)]
pub struct NewManifests {
    /// The new manifest list, which starts with the new manifests.
    pub listed: Vec<ManifestFile>,
    /// The live entries of each new manifest, as a reader would find them.
    pub written: Vec<Vec<Entry>>,
    /// The new manifests' locations and bytes.
    pub files: Vec<(String, Bytes)>,
    /// The parent's manifests that are not in the new list.
    pub replaced: Vec<ManifestFile>,
    pub removed: Vec<Arc<ContentFile>>,
    /// The row ids that this snapshot hands out, in version 3.
    pub row_ids: Option<Range<i64>>,
}

/// Entries can share a manifest if they agree in being deletes, and in their partition spec.
type Kind = (bool, i32);

fn kind_of(file: &ContentFile) -> Kind {
    (file.content != Content::Data, file.spec_id)
}

pub async fn rewrite(table: &IcebergTable, changes: &FileChanges, snapshot: NewSnapshot) -> Result<NewManifests> {
    let old = table.manifest_list().await?;
    let live: Vec<_> =
        old.iter().filter(|file| file.counts.is_none_or(|counts| counts.live_files() > 0)).cloned().collect();
    let mut must_rewrite: Vec<_> = live.iter().map(|file| file.counts.is_none()).collect();
    if changes.kept_deletes.is_some() {
        for (rewrite, manifest) in must_rewrite.iter_mut().zip(table.read_manifests(&live).await?) {
            *rewrite |= manifest.entries.iter().any(|entry| changes.removes(&entry.file));
        }
    }
    let policy = table.state.options().merge_policy()?;
    for index in choose_merges(&live, &policy) {
        must_rewrite[index] |= table.state.spec(live[index].spec_id)?.rules().is_ok();
    }
    let with_fate = |wanted: bool| -> Vec<_> {
        live.iter()
            .zip(&must_rewrite)
            .filter(|(_, rewrite)| **rewrite == wanted)
            .map(|(file, _)| file.clone())
            .collect()
    };
    let (replaced, kept) = (with_fate(true), with_fate(false));

    let mut groups: BTreeMap<Kind, Vec<(Status, Entry)>> = BTreeMap::new();
    let mut removed = Vec::new();
    for manifest in table.read_manifests(&replaced).await?.iter().rev() {
        for entry in &manifest.entries {
            let group = groups.entry(kind_of(&entry.file)).or_default();
            if changes.removes(&entry.file) {
                removed.push(entry.file.clone());
                group.push((Status::Deleted, Entry { snapshot_id: snapshot.id, ..entry.clone() }));
            } else {
                group.push((Status::Existing, entry.clone()));
            }
        }
    }
    for file in &changes.added {
        let entry = Entry::added(file.clone(), snapshot.id, snapshot.sequence_number);
        groups.entry(kind_of(file)).or_default().push((Status::Added, entry));
    }

    let state = table.state.clone();
    let size_bytes: u64 = groups.values().flatten().map(|(_, entry)| entry.file.encoded_bytes()).sum();
    offload(size_bytes as usize, move || {
        let first_row_id = state.has_row_lineage().then(|| state.metadata().next_row_id.unwrap_or(0));
        let mut new = NewManifests { replaced, removed, row_ids: first_row_id.map(|id| id..id), ..Default::default() };
        // Manifests from before an upgrade to version 3 get their row ids first, since their rows are the oldest.
        let mut kept = kept;
        for file in kept.iter_mut().rev().filter(|file| !file.holds_deletes && file.first_row_id.is_none()) {
            file.first_row_id = new.take_row_ids(file.counts.map_or(0, |counts| counts.live_rows()));
        }
        for ((_, spec_id), mut entries) in groups {
            // Readers differ on whether a deleted entry inherits a row id. At the end, it cannot shift the others'.
            entries.sort_by_key(|(status, entry)| (*status == Status::Deleted, entry.sequence_number));
            let entry_bytes = entries.iter().map(|(_, entry)| entry.file.encoded_bytes()).max().unwrap_or(1);
            let per_manifest = (policy.target_size_bytes.saturating_mul(COMPRESSION_RATIO) / entry_bytes).max(1);
            for chunk in entries.chunks(per_manifest as usize) {
                new.add_manifest(&state, spec_id, chunk, snapshot)?;
            }
        }
        new.listed.reverse();
        new.written.reverse();
        new.listed.extend(kept);
        Ok(new)
    })
    .await
}

impl NewManifests {
    fn take_row_ids(&mut self, count: u64) -> Option<i64> {
        let ids = self.row_ids.as_mut()?;
        let first = ids.end;
        ids.end = first.saturating_add_unsigned(count);
        Some(first)
    }

    fn add_manifest(
        &mut self,
        state: &TableState,
        spec_id: i32,
        entries: &[(Status, Entry)],
        snapshot: NewSnapshot,
    ) -> Result<()> {
        let (bytes, described) = manifest::encode(entries, state.spec(spec_id)?, state.metadata().format_version)?;
        let path = format!("{}/{}-m0.avro", state.version.metadata_folder(), Uuid::new_v4());
        let live = entries.iter().filter(|(status, _)| *status != Status::Deleted);
        let mut live: Vec<_> = live.map(|(_, entry)| entry.clone()).collect();
        let mut first_row_id = None;
        if !described.holds_deletes {
            first_row_id = self.take_row_ids(0);
            for entry in live.iter_mut().filter(|entry| entry.first_row_id.is_none()) {
                entry.first_row_id = self.take_row_ids(entry.file.record_count);
            }
        }
        self.listed.push(ManifestFile {
            path: path.as_str().into(),
            sequence_number: snapshot.sequence_number,
            min_sequence_number: live
                .iter()
                .map(|entry| entry.sequence_number)
                .fold(snapshot.sequence_number, i64::min),
            added_snapshot_id: snapshot.id,
            first_row_id,
            ..described
        });
        self.written.push(live);
        self.files.push((path, bytes));
        Ok(())
    }
}

/// Once a kind has enough small manifests, merges them, but for those that outweigh all the smaller ones together. So
/// a manifest is written again only when that doubles it, and an entry is rewritten a logarithmic number of times.
fn choose_merges(listed: &[ManifestFile], policy: &MergePolicy) -> Vec<usize> {
    let mut small: BTreeMap<Kind, Vec<(u64, usize)>> = BTreeMap::new();
    for (index, file) in listed.iter().enumerate() {
        if policy.enabled && file.size_bytes < policy.target_size_bytes / 4 {
            let file_count = file.counts.map_or(0, |counts| counts.live_files());
            small.entry((file.holds_deletes, file.spec_id)).or_default().push((file_count, index));
        }
    }
    let mut chosen = Vec::new();
    for mut candidates in small.into_values().filter(|candidates| candidates.len() >= policy.min_count) {
        candidates.sort_unstable();
        let mut total = candidates.iter().fold(0_u64, |total, (count, _)| total.saturating_add(*count));
        while let Some((count, _)) = candidates.pop_if(|(count, _)| *count > total - *count) {
            total -= count;
        }
        chosen.extend(candidates.into_iter().map(|(_, index)| index));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::manifest_list::Counts;

    #[test]
    fn merging_bounds_both_the_list_and_the_rewriting() {
        let policy = MergePolicy { enabled: true, min_count: 32, target_size_bytes: u64::MAX };
        let (mut listed, mut rewritten) = (Vec::<ManifestFile>::new(), 0);
        for _ in 0..10_000 {
            let mut chosen = choose_merges(&listed, &policy);
            chosen.sort_unstable();
            let merged: u64 = chosen.iter().rev().map(|index| listed.remove(*index).counts.unwrap().live_files()).sum();
            rewritten += merged;
            let counts = Counts { files: [1, merged, 0], ..Counts::default() };
            listed.push(ManifestFile { counts: Some(counts), ..ManifestFile::default() });
            assert!(listed.len() <= 32);
        }
        assert!(rewritten < 10 * 10_000, "{rewritten} entries were rewritten");
    }
}
