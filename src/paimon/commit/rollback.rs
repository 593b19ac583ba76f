//! Rollback as a new snapshot.
//!
//! Other engines take a removal as final: they hide a file that any manifest removes, and delete it once the removing
//! snapshot expires. So the files that come back are copies, under new names.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_storage::Uncommitted;
use boathouse_table::Attempt;
use futures::TryStreamExt;

use super::manifests::ManifestWriter;
use super::publish::{Draft, publish};
use crate::catalog::folder::{Folder, new_name};
use crate::catalog::state::TableState;
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::snapshot::{OVERWRITE, Snapshot};

pub async fn restore(folder: &Folder, state: &TableState, target: &Snapshot) -> Result<Attempt> {
    let files = Uncommitted::new(folder.storage.clone());
    let copier = Copier { folder, state, files: &files };
    match copier.draft(target).await {
        Ok(draft) => publish(folder, state, draft, &files).await,
        Err(error) => {
            files.discard().await;
            Err(error)
        }
    }
}

struct Copier<'a> {
    folder: &'a Folder,
    state: &'a TableState,
    files: &'a Uncommitted,
}

impl<'a> Copier<'a> {
    async fn draft(&self, target: &Snapshot) -> Result<Draft<'a>> {
        let (folder, current) = (self.folder, self.state.snapshot.as_ref());
        let (now, then) = tokio::try_join!(folder.manifests(current), folder.manifests(Some(target)))?;
        let (keys_now, keys_then) = tokio::try_join!(folder.live_keys(&now), folder.live_keys(&then))?;
        let mut entries = ManifestWriter::new(folder, &self.state.schema, self.files);
        let mut batches = folder.live_entries(&now).await?;
        while let Some(batch) = batches.try_next().await? {
            for entry in batch {
                if !keys_then.contains(&entry.key()) {
                    entries.push(Arc::new(entry.removal())).await?;
                }
            }
        }

        let mut new_names = HashMap::new();
        let mut batches = folder.live_entries(&then).await?;
        while let Some(batch) = batches.try_next().await? {
            for entry in batch {
                if !keys_now.contains(&entry.key()) {
                    let copy = self.copy_data(&entry).await?;
                    new_names.insert(entry.file.name.clone(), copy.file.name.clone());
                    entries.push(Arc::new(copy)).await?;
                }
            }
        }

        let index_now = folder.index_entries(current).await?;
        let mut index = Vec::new();
        for mut entry in folder.index_entries(Some(target)).await? {
            for vector in Arc::make_mut(&mut entry).vectors.iter_mut().flatten() {
                if let Some(name) = new_names.get(vector.data_file.as_str()) {
                    vector.data_file.clone_from(name);
                }
            }
            index.push(if index_now.contains(&entry) { entry } else { Arc::new(self.copy_index(&entry).await?) });
        }
        Ok(Draft { index: Some(index), ..Draft::new(uuid::Uuid::new_v4(), OVERWRITE, entries) })
    }

    /// A file index is named after its data file. It only speeds up reads, so the copy does without.
    async fn copy_data(&self, entry: &Entry) -> Result<Entry> {
        let written = self.folder.schema(self.state, entry.file.schema_id).await?;
        let mut copy = entry.clone();
        copy.file.name = name_of_copy(&entry.file.name);
        copy.file.external_path = None;
        copy.file.extra_files.clear();
        let (from, to) = (self.folder.find_data_file(&written, entry).await?, self.folder.data_path(&written, &copy)?);
        self.copy(&from, &to, entry.file.size_bytes).await.map(|()| copy)
    }

    async fn copy_index(&self, entry: &IndexEntry) -> Result<IndexEntry> {
        let (schema, copy) =
            (&self.state.schema, IndexEntry { name: new_name("index"), external_path: None, ..entry.clone() });
        let (from, to) = (self.folder.find_index_file(schema, entry).await?, self.folder.index_path(schema, &copy)?);
        self.copy(&from, &to, entry.size_bytes).await.map(|()| copy)
    }

    async fn copy(&self, from: &str, to: &str, size_bytes: i64) -> Result<()> {
        self.files.track(to);
        self.folder.copy(from, to, size_bytes as u64).await
    }
}

/// Keeps every extension, since readers take both the format and the codec from a name such as `data-1.csv.gz`.
fn name_of_copy(name: &str) -> String {
    new_name("data") + name.find('.').map_or("", |dot| &name[dot..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_every_extension() {
        for extensions in ["parquet", "csv.gz", "zstd.orc"] {
            let copy = name_of_copy(&format!("data-1.{extensions}"));
            let (stem, kept) = copy.split_once('.').unwrap();
            assert_ne!(stem, "data-1");
            assert_eq!(kept, extensions);
        }
    }
}
