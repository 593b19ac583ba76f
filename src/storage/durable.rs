//! Makes local files appear whole or not at all, and survive a power loss.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

/// The folders whose entries this process has synced. That a folder exists proves nothing: whoever made it may not
/// have synced it yet.
static SYNCED_FOLDERS: LazyLock<Cache<PathBuf, ()>> = LazyLock::new(|| Cache::new(4096));

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub(super) fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Creates `folder` and its parents, and syncs the entries that lead to it.
pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent() else { return Ok(()) };
    let exists = folder.is_dir();
    if exists && SYNCED_FOLDERS.get(folder).is_some() {
        return Ok(());
    }
    SYNCED_FOLDERS.remove(folder);
    create_folder(parent)?;
    if exists {
        // Old folders above a warehouse may be unreadable, or on a file system that cannot sync.
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        sync_folder(parent).or_else(|error| match error.kind() {
            InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported => Ok(()),
            _ => Err(error),
        })?;
    } else {
        fs::create_dir(folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
        sync_folder(parent)?;
    }
    SYNCED_FOLDERS.insert(folder.to_owned(), ());
    Ok(())
}

/// A file that is written under a hidden name, and then given its own.
#[derive(Debug)]
pub(super) struct StagedFile {
    pub(super) target: PathBuf,
    staging: PathBuf,
    abandoned: Mutex<bool>,
}

/// Abandons the file when dropped. A blocking thread outlives the future that started it, and this keeps it from
/// publishing a file after its statement has cleaned up.
#[derive(Debug)]
pub(super) struct Staging(pub(super) Arc<StagedFile>);

impl Staging {
    pub(super) fn new(target: PathBuf) -> Self {
        let staging = target.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        Self(Arc::new(StagedFile { target, staging, abandoned: Mutex::new(false) }))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl StagedFile {
    pub(super) fn open(&self) -> io::Result<File> {
        create_folder(parent_of(&self.target))?;
        self.unless_abandoned(|| File::create_new(&self.staging))
    }

    pub(super) fn replace(&self) -> io::Result<()> {
        self.unless_abandoned(|| fs::rename(&self.staging, &self.target))
    }

    /// Fails with `AlreadyExists` if the name is taken.
    pub(super) fn link(&self) -> io::Result<()> {
        self.unless_abandoned(|| fs::hard_link(&self.staging, &self.target))?;
        self.abandon();
        Ok(())
    }

    pub(super) fn abandon(&self) {
        if !std::mem::replace(&mut *self.abandoned.lock(), true) {
            // The staged file is gone already after a rename, and otherwise an orphan at worst.
            let _ = fs::remove_file(&self.staging);
        }
    }

    fn unless_abandoned<T>(&self, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let abandoned = self.abandoned.lock();
        if *abandoned { Err(io::Error::other("the write was abandoned")) } else { act() }
    }
}
