//! This process's own folder for spills, spools and temporary tables.
//!
//! It is locked while the process lives, so the next one to start can tell that a killed server left it behind.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::spill_file::{SpillFile, TempFileFactory};
use parking_lot::Mutex;

const PREFIX: &str = "boathouse-spill-";

pub(crate) struct SpillFolder {
    parent: PathBuf,
    /// Made at its first use, so that a server that never spills needs no writable folder.
    own: Mutex<Option<Arc<LockedFolder>>>,
}

struct LockedFolder {
    path: PathBuf,
    spills: Arc<DiskManager>,
    _lock: File,
}

impl SpillFolder {
    /// Removes the folders of dead processes. It blocks.
    pub fn open(parent: PathBuf) -> Result<Self> {
        let folder = Self { parent, own: Mutex::default() };
        std::fs::create_dir_all(&folder.parent).map_err(|error| folder.failed(error.into()))?;
        for entry in std::fs::read_dir(&folder.parent).into_iter().flatten().flatten() {
            let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.file_type().is_ok_and(|kind| kind.is_dir());
            // Another user's folder does not open.
            if is_ours && File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
                remove(&entry.path());
            }
        }
        Ok(folder)
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.own()?.path.clone())
    }

    /// It blocks.
    pub fn close(&self) {
        self.own.lock().take();
    }

    fn own(&self) -> Result<Arc<LockedFolder>> {
        let mut own = self.own.lock();
        // A job that cleans the temporary folder may have removed it.
        match own.clone().filter(|own| own.path.exists()) {
            Some(own) => Ok(own),
            None => Ok(own.insert(Arc::new(self.create().map_err(|error| self.failed(error))?)).clone()),
        }
    }

    fn create(&self) -> Result<LockedFolder> {
        // It gets its name only once it is locked, or a server that starts now could take it for a dead one's.
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let new = builder.prefix("").rand_bytes(12).tempdir_in(&self.parent)?;
        let lock = File::open(new.path())?;
        lock.lock()?;
        let path = self.parent.join(format!("{PREFIX}{}", new.path().file_name().unwrap_or_default().display()));
        std::fs::rename(new.path(), &path)?;
        let mode = DiskManagerMode::Directories(vec![path.clone()]);
        let spills = DiskManager::builder().with_mode(mode).with_max_temp_directory_size(u64::MAX).build()?;
        Ok(LockedFolder { path, spills: Arc::new(spills), _lock: lock })
    }

    fn failed(&self, error: Error) -> Error {
        error.context(format!("spill folder {}", self.parent.display()))
    }
}

impl TempFileFactory for SpillFolder {
    fn create_temp_file(&self, description: &str) -> datafusion::error::Result<Arc<dyn SpillFile>> {
        self.own()?.spills.create_tmp_file(description)
    }
}

impl Drop for LockedFolder {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove(folder: &Path) {
    if let Err(error) = std::fs::remove_dir_all(folder)
        && error.kind() != std::io::ErrorKind::NotFound
    {
        tracing::warn!(%error, folder = %folder.display(), "could not remove a spill folder");
    }
}
