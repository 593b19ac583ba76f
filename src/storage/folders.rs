//! Folders, which are real on a disk and only prefixes and marker objects on S3.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;

use boathouse_base::error::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::{Path, PathPart};
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};

use crate::durable::{create_folder, parent_of, sync_folder};
use crate::local::blocking;
use crate::{Entry, Place, Storage};

/// The key `folder/`. Parsing a path would strip the slash.
fn marker(folder: &Path) -> Path {
    folder.clone().join(PathPart::default())
}

impl Place {
    async fn objects(&self) -> Result<Vec<ObjectMeta>> {
        self.store.list(Some(&self.path)).try_collect().await.map_err(|error| self.error("list", error))
    }

    /// S3 lists a marker like an empty file.
    fn files(&self, objects: Vec<ObjectMeta>) -> Vec<Entry> {
        objects.iter().filter(|object| self.is_local() || object.size > 0).map(|object| self.entry(object)).collect()
    }

    async fn children(&self) -> Result<object_store::ListResult> {
        self.store.list_with_delimiter(Some(&self.path)).await.map_err(|error| self.error("list", error))
    }

    async fn delete_all(&self, paths: Vec<Path>) -> Result<()> {
        let mut deleted = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.error("delete", error)),
            }
        }
        Ok(())
    }
}

impl Storage {
    /// Every file under `folder`, at any depth. A missing folder is empty.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let place = self.place(folder)?;
        Ok(place.files(place.objects().await?))
    }

    /// The names of the folders directly under `folder`, empty ones included.
    pub async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let folders = self.place(folder)?.children().await?.common_prefixes;
        let mut names: Vec<_> = folders.iter().filter_map(Path::filename).map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// On S3, writes the marker object `folder/` that Hadoop's and Paimon's clients use.
    pub async fn create_folder(&self, folder: &str) -> Result<()> {
        let place = self.writable_place(folder)?;
        let outcome = if place.is_local() {
            blocking(place.location().into(), create_folder).await
        } else {
            place.store.put(&marker(&place.path), PutPayload::new()).await.map(drop)
        };
        outcome.map_err(|error| place.error("create", error))
    }

    pub async fn delete_folder(&self, folder: &str) -> Result<()> {
        let place = self.writable_place(folder)?;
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
        let objects = place.objects().await?;
        let mut folders = BTreeSet::from([place.path.clone()]);
        for object in &objects {
            let innermost = if object.size == 0 { Some(object.location.clone()) } else { object.location.parent() };
            let upward = std::iter::successors(innermost, Path::parent);
            folders.extend(upward.take_while(|folder| folder.prefix_matches(&place.path)));
        }
        place.delete_all(objects.into_iter().map(|object| object.location).collect()).await?;
        place.delete_all(folders.iter().rev().map(marker).collect()).await
    }

    /// Atomic, and fails if `to` exists. `Unsupported` on S3.
    pub async fn rename_folder(&self, from: &str, to: &str) -> Result<()> {
        let (source, target) = (self.writable_place(from)?, self.writable_place(to)?);
        if !source.is_local() || !target.is_local() {
            return Err(Error::unsupported(
                "S3 cannot rename a folder atomically. Copy the table with CREATE TABLE AS.",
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
