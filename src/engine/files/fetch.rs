//! From a statement's paths to local files. Those in an object store are downloaded, since text is read twice.

use std::io::Write;
use std::path::{Path, PathBuf};

use boathouse_base::error::{Error, Result};
use boathouse_files::{Input, list_files_if};
use boathouse_storage::Storage;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use super::access::{Location, denied};
use crate::planning::Planner;

pub(super) const PIECE_BYTES: u64 = 8 << 20;

/// The storage whose keys a statement's URLs use: that of the current catalog.
pub(super) async fn storage(planner: &Planner) -> Result<Storage> {
    Ok(planner.engine.catalogs.get(&planner.session.catalog()).await?.storage.clone())
}

pub(super) async fn locate(planner: &Planner, path: &str) -> Result<Location> {
    let (access, path) = (planner.engine.file_access.clone(), path.to_owned());
    spawn_blocking(move || access.locate(&path)).await?
}

/// The files, and the folders that hold those that were downloaded.
pub(super) async fn fetch(planner: &Planner, paths: Vec<String>) -> Result<(Vec<Input>, Vec<TempDir>)> {
    let (mut inputs, mut folders) = (Vec::new(), Vec::new());
    for path in paths {
        let list = match locate(planner, &path).await? {
            Location::Local(local) => {
                let access = planner.engine.file_access.clone();
                planner
                    .run_blocking(move || {
                        list_files_if(&[local], &|found| {
                            access.allows(found).then_some(()).ok_or_else(|| denied(&path))
                        })
                    })
                    .await
            }
            Location::Remote(url) => {
                let folder = tempfile::tempdir_in(planner.engine.resources.spill_folder.path()?)?;
                let root = folder.path().join("files");
                folders.push(folder);
                planner.process.interrupt().guard(download(&storage(planner).await?, &url, &root)).await?;
                planner
                    .run_blocking(move || {
                        let scheme = url.strip_suffix(key_of(&url)).unwrap_or_default();
                        let as_url = |text: &str| {
                            text.replace(&format!("{}/", root.display()), scheme).replace(EMPTY_SEGMENT, "")
                        };
                        let mut found = list_files_if(&[copy_of(&url, &root)], &|_| Ok(()))
                            .map_err(|error| Error::new(error.kind(), as_url(&error.to_string())))?;
                        found.iter_mut().for_each(|input| input.name = as_url(&input.name));
                        Ok(found)
                    })
                    .await
            }
        };
        inputs.extend(list?);
    }
    Ok((inputs, folders))
}

/// With its bucket first.
fn key_of(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, key)| key)
}

/// Stands for the nothing between two slashes of a key, which a file system would merge.
const EMPTY_SEGMENT: &str = "(empty segment)";

fn copy_of(url: &str, root: &Path) -> PathBuf {
    let segments = key_of(url).split_terminator('/');
    segments.fold(root.into(), |path, segment| path.join(if segment.is_empty() { EMPTY_SEGMENT } else { segment }))
}

/// Copies the objects that `url` names or matches to the same places under `root`.
async fn download(storage: &Storage, url: &str, root: &Path) -> Result<()> {
    let objects = match url.find(['*', '?', '[']) {
        None => match if key_of(url).contains('/') { storage.stat(url).await? } else { None } {
            Some(object) => vec![object],
            None => storage.list(url).await?,
        },
        Some(start) => {
            let pattern = glob::Pattern::new(key_of(url)).map_err(Error::invalid)?;
            let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
            let mut objects = storage.list(url[..start].rsplit_once('/').map_or(url, |(folder, _)| folder)).await?;
            objects.retain(|object| {
                Path::new(key_of(&object.location)).ancestors().any(|path| pattern.matches_path_with(path, options))
            });
            objects
        }
    };
    for object in objects {
        let path = copy_of(&object.location, root);
        let mut file = spawn_blocking(move || {
            path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::File::create_new(path))
        })
        .await??;
        for start in (0..object.size_bytes).step_by(PIECE_BYTES as usize) {
            let piece = storage.read_range(&object.location, start..object.size_bytes.min(start + PIECE_BYTES)).await?;
            file = spawn_blocking(move || file.write_all(&piece).map(|()| file)).await??;
        }
    }
    Ok(())
}
