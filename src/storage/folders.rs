//! Folders, which are real on a disk and only prefixes and marker objects in a bucket.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;

use boathouse_base::error::{Error, Result};
use futures::TryStreamExt;
use object_store::path::{Path, PathPart};
use object_store::{ObjectStoreExt, PutPayload};

use crate::bucket::path_of;
use crate::durable::{create_folder, parent_of, sync_folder};
use crate::local::blocking;
use crate::{Entry, Place, Storage, normalize};

/// An empty file that stands for its folder on Azure, where an account with real folders takes no key `folder/`.
const AZURE_MARKER: &str = ".folder";

/// The key `folder/`. Parsing a path would strip the slash.
fn marker(folder: &Path) -> Path {
    folder.clone().join(PathPart::default())
}

impl Place {
    async fn objects(&self) -> Result<Vec<Entry>> {
        let listed = match &self.root.bucket {
            Some(bucket) => bucket.list(&self.location(), false).await.map(|(objects, _)| objects),
            None => {
                let files = self.store.list(Some(&self.path));
                files.map_ok(|file| Entry::new(format!("/{}", file.location), &file)).try_collect().await
            }
        };
        listed.map_err(|error| self.error("list", error))
    }

    async fn folders(&self) -> Result<Vec<String>> {
        let listed = match &self.root.bucket {
            Some(bucket) => bucket.list(&self.location(), true).await.map(|(_, folders)| {
                folders.iter().map(|folder| folder.strip_suffix('/').unwrap_or(folder).into()).collect()
            }),
            None => {
                let found = self.store.list_with_delimiter(Some(&self.path)).await;
                found.map(|found| found.common_prefixes.into_iter().map(String::from).collect())
            }
        };
        listed.map_err(|error| self.error("list", error))
    }
}

impl Storage {
    /// Every file under `folder`, at any depth. A missing folder is empty.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let place = self.place(folder).await?;
        let mut files = place.objects().await?;
        // S3 lists a marker like an empty file, and has keys such as `a/./b` that no location can name.
        let is_named = |file: &Entry| normalize(&file.location).is_ok_and(|normal| normal == file.location);
        files.retain(|file| place.is_local() || (file.size_bytes > 0 && is_named(file)));
        Ok(files)
    }

    /// The names of the folders directly under `folder`, empty ones included.
    pub async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let folders = self.place(folder).await?.folders().await?;
        let names = folders.iter().filter_map(|folder| folder.rsplit('/').next()).filter(|name| !name.is_empty());
        let mut names: Vec<_> = names.map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// On S3 and GCS, writes the marker object `folder/` that Hadoop's and Paimon's clients use.
    pub async fn create_folder(&self, folder: &str) -> Result<()> {
        let place = self.writable_place(folder).await?;
        let outcome = if place.is_local() {
            blocking(place.location().into(), create_folder).await
        } else if place.is_in_azure() {
            place.store.put(&place.path.clone().join(AZURE_MARKER), PutPayload::new()).await.map(drop)
        } else {
            place.store.put(&marker(&place.path), PutPayload::new()).await.map(drop)
        };
        outcome.map_err(|error| place.error("create", error))
    }

    pub async fn delete_folder(&self, folder: &str) -> Result<()> {
        let place = self.writable_place(folder).await?;
        if place.path.is_root() {
            return Err(Error::invalid(format!("{folder} is a whole disk or bucket, and is never deleted")));
        }
        if place.is_local() {
            let removal = blocking(place.location().into(), |path| match fs::remove_dir_all(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                outcome => outcome.and_then(|()| sync_folder(parent_of(path))),
            });
            return removal.await.map_err(|error| place.error("delete", error));
        }
        let root = format!("{}/", place.root.location);
        let (mut files, mut folders) = (Vec::new(), BTreeSet::from([place.path.clone()]));
        for object in place.objects().await? {
            let Some(Ok(path)) = object.location.strip_prefix(&root).map(path_of) else { continue };
            let upward = std::iter::successors(path.parent(), Path::parent);
            folders.extend(upward.take_while(|folder| folder.prefix_matches(&place.path)));
            files.extend((place.is_in_azure() || !object.location.ends_with('/')).then_some(path));
        }
        place.delete_all(files).await?;
        if place.is_in_azure() {
            return self.delete_empty_folders(place).await;
        }
        place.delete_all(folders.iter().rev().map(marker).collect()).await
    }

    /// An Azure account with a hierarchical namespace keeps its folders when their files are gone.
    async fn delete_empty_folders(&self, top: Place) -> Result<()> {
        let (mut unvisited, mut found) = (vec![top], Vec::new());
        while let Some(folder) = unvisited.pop() {
            for inner in folder.folders().await? {
                // A key with `//` is listed as a folder with no name, which would be this one again.
                if normalize(&inner).is_ok_and(|normal| normal == inner) {
                    unvisited.push(self.writable_place(&inner).await?);
                }
            }
            found.push(folder);
        }
        for folder in found.iter().rev() {
            // Without real folders, a file can have a folder's name.
            if folder.if_exists("read", folder.store.head(&folder.path).await)?.is_some_and(|file| file.size == 0) {
                folder.delete_all(vec![folder.path.clone()]).await?;
            }
        }
        Ok(())
    }

    /// Atomic, and fails if `to` exists. `Unsupported` in a bucket.
    pub async fn rename_folder(&self, from: &str, to: &str) -> Result<()> {
        let (source, target) = (self.writable_place(from).await?, self.writable_place(to).await?);
        if !source.is_local() || !target.is_local() {
            return Err(Error::unsupported(
                "an object store cannot rename a folder atomically. Copy the table with CREATE TABLE AS.",
            ));
        }
        let new_path = std::path::PathBuf::from(target.location());
        let renaming = blocking(source.location().into(), move |old_path| {
            create_folder(parent_of(&new_path))?;
            // A rename replaces an empty folder, but never one that has gained a file since this check.
            if new_path.exists() {
                return Ok(false);
            }
            match fs::rename(old_path, &new_path) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => return Ok(false),
                outcome => outcome?,
            }
            sync_folder(parent_of(&new_path))?;
            sync_folder(parent_of(old_path)).map(|()| true)
        });
        match renaming.await.map_err(|error| source.error("rename", error))? {
            true => Ok(()),
            false => Err(Error::already_exists(format!("the folder {to} already exists"))),
        }
    }
}
