//! Files by location, on local disk, S3, Google Cloud Storage or Azure.
//!
//! A location is an absolute path or a URL, spelled as table metadata spells it (`/a`, `file:/a`, `file:///a`,
//! `s3://b/a`, `s3a://b/a`, `gs://b/a`). It is never percent-decoded.
//! Every write is atomic and durable when it returns.
//!
//! It may use `base`.

mod azure;
mod bucket;
mod durable;
mod folders;
mod gcs;
mod lease;
mod links;
mod local;
mod location;
mod options;
mod place;
mod reserve;
mod s3;
mod sigv4;
#[cfg(test)]
mod tests;
mod transport;
mod uncommitted;
mod upload;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions};

pub use self::lease::{ScopedOptions, Vendor};
pub use self::links::{real_path, really_outside};
use self::location::below;
pub use self::location::{collapse, is_within, normalize};
pub use self::options::StoreOptions;
use self::place::{Place, Stores};
pub use self::reserve::Reserve;
pub use self::sigv4::SigV4;
pub use self::uncommitted::Uncommitted;
pub use self::upload::Upload;

use boathouse_base::error::{Error, Result};

/// Wraps every store that a [`Storage`] opens. Tests inject faults with it.
pub type StoreWrapper = Arc<dyn Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Entry {
    /// In the form of [`normalize`].
    pub location: String,
    pub size_bytes: u64,
    pub modified: SystemTime,
}

impl Entry {
    fn new(location: String, file: &ObjectMeta) -> Self {
        Self { location, size_bytes: file.size, modified: file.last_modified.into() }
    }
}

/// One catalog's way to its files. Cheap to clone.
#[derive(Clone)]
pub struct Storage {
    stores: Arc<Stores>,
    relocation: Option<Arc<Relocation>>,
}

#[derive(Debug)]
struct Relocation {
    from: String,
    to: String,
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Storage").field("relocation", &self.relocation).finish_non_exhaustive()
    }
}

impl Storage {
    /// All requests run on the runtime that calls this, which must outlive the storage.
    pub fn new(options: StoreOptions, wrapper: Option<StoreWrapper>) -> Self {
        Self { stores: Arc::new(Stores::new(options, wrapper)), relocation: None }
    }

    /// A storage with the keys of `vendor`, which is asked at the first use, and again before they expire.
    pub fn vended_by(&self, vendor: Arc<dyn Vendor>) -> Self {
        Self { stores: Arc::new(self.stores.vended_by(vendor)), relocation: None }
    }

    pub fn is_vended(&self) -> bool {
        self.stores.lease.is_vended()
    }

    /// Takes keys that the vendor has handed out unasked.
    pub fn renew(&self, options: ScopedOptions) {
        self.stores.lease.replace(options);
    }

    /// A read-only view that finds what lay under `from` under `to`, and reaches nothing outside `to`.
    pub fn relocated(&self, from: &str, to: &str) -> Result<Self> {
        // The old place is never opened, so it may be relative, or of a kind that we cannot open.
        let from = normalize(from).unwrap_or_else(|_| from.trim_end_matches('/').into());
        Ok(Self { stores: self.stores.clone(), relocation: Some(Arc::new(Relocation { from, to: normalize(to)? })) })
    }

    /// Where a location's file really lies, in the form of [`normalize`].
    pub fn actual_location(&self, location: &str) -> Result<String> {
        let Some(Relocation { from, to }) = self.relocation.as_deref() else { return normalize(location) };
        let normal = normalize(location);
        let spelled = normal.as_deref().unwrap_or(location);
        match (below(spelled, from), below(spelled, to)) {
            // When one folder holds the other, the inner one is meant.
            (Some(rest), in_new) if in_new.is_none() || from.len() > to.len() => normalize(&format!("{to}{rest}")),
            (_, Some(_)) => normal,
            _ => {
                Err(Error::permission_denied(format!("{location} lies outside the moved folder {to}, and is not read")))
            }
        }
    }

    async fn place(&self, location: &str) -> Result<Place> {
        self.stores.place(&self.actual_location(location)?).await
    }

    /// Release 0.1.0, Hadoop and some stores put the file of a key with `//` under the key with single slashes.
    async fn readable_place(&self, location: &str) -> Result<Place> {
        let place = self.place(location).await?;
        if place.is_local() || !place.has_repeated_slashes() || !place.is_absent().await {
            return Ok(place);
        }
        let collapsed = self.stores.place(&collapse(&place.location())?).await?;
        Ok(if collapsed.is_absent().await { place } else { collapsed })
    }

    async fn writable_place(&self, location: &str) -> Result<Place> {
        match self.relocation.as_deref() {
            Some(moved) => Err(Error::unsupported(format!("{} was moved or copied there, and is read-only", moved.to))),
            None => self.place(location).await,
        }
    }

    /// A missing file is a `Corrupt` error that names it.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let place = self.readable_place(location).await?;
        place.read().await.map_err(|error| place.error("read", error))
    }

    pub async fn read_if_exists(&self, location: &str) -> Result<Option<Bytes>> {
        let place = self.readable_place(location).await?;
        place.if_exists("read", place.read().await)
    }

    /// A file that ends before the range does is `Corrupt`.
    pub async fn read_range(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(location, &[range]).await?.pop().unwrap_or_default())
    }

    /// Like [`Self::read_range`], in as few requests as is worthwhile.
    pub async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let place = self.readable_place(location).await?;
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let cut =
            || Error::corrupt(format!("file {} is cut short or damaged: it ends before byte {end}", place.location()));
        if ranges.iter().any(|range| range.start > range.end) {
            return Err(cut());
        }
        match place.store.get_ranges(&place.path, ranges).await {
            Ok(pieces) if pieces.iter().zip(ranges).all(|(got, range)| got.len() as u64 == range.end - range.start) => {
                Ok(pieces)
            }
            Ok(_) => Err(cut()),
            // S3 refuses a range that starts past the end.
            Err(_) if place.store.head(&place.path).await.is_ok_and(|file| file.size < end) => Err(cut()),
            Err(error) => Err(place.error("read", error)),
        }
    }

    pub async fn stat(&self, location: &str) -> Result<Option<Entry>> {
        let place = self.readable_place(location).await?;
        Ok(place
            .if_exists("read", place.store.head(&place.path).await)?
            .map(|file| Entry::new(place.location(), &file)))
    }

    /// Creates or replaces a file.
    pub async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        self.put(location, bytes, PutOptions::default()).await.map(drop)
    }

    /// Replaces a hint file atomically but without syncing it.
    pub async fn write_hint(&self, location: &str, bytes: Bytes) -> Result<()> {
        let mut options = PutOptions::default();
        options.extensions.insert(local::SkipSync);
        self.put(location, bytes, options).await.map(drop)
    }

    /// Creates a file if it is absent, and says whether it was. After an error the file may or may not exist.
    pub async fn create(&self, location: &str, bytes: Bytes) -> Result<bool> {
        self.put(location, bytes, PutMode::Create.into()).await
    }

    /// Refuses a store on which [`Self::create`] would replace a file. It tries that in `folder`, once for each bucket.
    pub async fn check_creates_exclusively(&self, folder: &str) -> Result<()> {
        let place = self.writable_place(folder).await?;
        if place.root.creates_exclusively.load(Ordering::Relaxed) {
            return Ok(());
        }
        let probe = format!("{folder}/.{}.tmp", uuid::Uuid::new_v4().simple());
        self.create(&probe, "first".into()).await?;
        let was_replaced = self.create(&probe, "second".into()).await;
        // If this fails, the probe is an orphan.
        self.delete(&probe).await.ok();
        if was_replaced? {
            return Err(Error::unsupported(format!(
                "the store of {} ignores the header If-None-Match, so two commits could overwrite each other. Use a \
                 store with conditional writes, or an Iceberg catalog. Nothing was written.",
                place.root.location
            )));
        }
        place.root.creates_exclusively.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn put(&self, location: &str, bytes: Bytes, options: PutOptions) -> Result<bool> {
        let place = self.writable_place(location).await?;
        let only_if_absent = options.mode == PutMode::Create;
        match place.store.put_opts(&place.path, bytes.into(), options).await {
            Ok(_) => Ok(true),
            Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) if only_if_absent => Ok(false),
            Err(error) => Err(place.error("write", error)),
        }
    }

    /// Starts a file that is written piece by piece. Dropped before `finish`, it leaves nothing.
    pub async fn upload(&self, location: &str) -> Result<Upload> {
        self.writable_place(location).await.map(Upload::new)
    }

    /// A missing file is no error.
    pub async fn delete(&self, location: &str) -> Result<()> {
        let place = self.writable_place(location).await?;
        place.delete_all(vec![place.path.clone()]).await
    }
}
