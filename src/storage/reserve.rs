//! Space that is set aside on a local disk, for the writes that it takes to free a full one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use boathouse_base::error::{ErrorKind, Result};
use tokio::sync::Mutex;

const MIN_SIZE_BYTES: u64 = 1 << 20;

/// The hidden file `.reserve` in a folder. It holds nothing, and a folder in an object store has none.
pub struct Reserve {
    file: Option<PathBuf>,
    /// Held while the space is lent, so that nobody takes it back too soon.
    lock: Mutex<()>,
}

impl Reserve {
    /// `folder` is normalized.
    pub fn new(folder: &str) -> Self {
        Self { file: folder.starts_with('/').then(|| format!("{folder}/.reserve").into()), lock: Mutex::new(()) }
    }

    /// It is there once the folder has been written to.
    pub async fn exists(&self) -> bool {
        let Some(file) = &self.file else { return false };
        tokio::fs::try_exists(file).await.unwrap_or(false)
    }

    /// Grows the file until it makes room for writing `needed_bytes`, or as far as the disk allows.
    pub async fn fill(&self, needed_bytes: u64) {
        let (Some(path), Ok(_lock)) = (self.file.clone(), self.lock.try_lock()) else { return };
        let size_bytes = (needed_bytes + MIN_SIZE_BYTES / 2).next_multiple_of(MIN_SIZE_BYTES);
        let grow = move || {
            let mut file = File::options().create(true).append(true).open(path)?;
            let missing_bytes = size_bytes.saturating_sub(file.metadata()?.len());
            io::copy(&mut io::repeat(0).take(missing_bytes), &mut file)
        };
        // What is missing now is tried again after the next commit.
        tokio::task::spawn_blocking(grow).await.ok();
    }

    /// Runs `write`, and if the disk is full once more in the reserve's space. Call [`Self::fill`] afterwards.
    pub async fn lend<T, F: Future<Output = Result<T>>>(&self, write: impl Fn() -> F) -> Result<T> {
        match (write().await, self.file.clone()) {
            (Err(error), Some(path)) if error.kind() == ErrorKind::Exhausted => {
                let _lock = self.lock.lock().await;
                // Even with no reserve left, the one who took it may have freed space.
                tokio::task::spawn_blocking(move || fs::remove_file(path)).await?.ok();
                write().await
            }
            (outcome, _) => outcome,
        }
    }
}
