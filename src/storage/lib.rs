//! Files by location, on local disk or S3.
//!
//! A location is an absolute path or a URL, spelled as table metadata spells it (`/a`, `file:/a`, `file:///a`,
//! `s3://b/a`, `s3a://b/a`). It is never percent-decoded. Every write is atomic and durable when it returns.
//!
//! It may use `base`.

mod durable;
mod folders;
mod local;
mod location;
mod s3;
#[cfg(test)]
mod tests;
mod uncommitted;
mod upload;

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions};
use quick_cache::sync::Cache;

use self::location::{S3_PREFIX, below};
pub use self::location::{is_within, normalize};
pub use self::s3::S3Options;
pub use self::uncommitted::Uncommitted;
pub use self::upload::Upload;

use boathouse_base::error::{Error, ErrorKind, Result};

/// Wraps every store that a [`Storage`] opens. Tests inject faults with it.
pub type StoreWrapper = Arc<dyn Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Entry {
    /// In the form of [`normalize`].
    pub location: String,
    pub size_bytes: u64,
    pub modified: SystemTime,
}

/// One catalog's way to its files. Cheap to clone.
#[derive(Clone)]
pub struct Storage {
    stores: Arc<Stores>,
    relocation: Option<Arc<Relocation>>,
}

struct Stores {
    s3: S3Options,
    wrapper: Option<StoreWrapper>,
    /// By [`Place::root`].
    open: Cache<String, Arc<dyn ObjectStore>>,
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
    pub fn new(s3: S3Options, wrapper: Option<StoreWrapper>) -> Self {
        Self { stores: Arc::new(Stores { s3, wrapper, open: Cache::new(64) }), relocation: None }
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

    fn place(&self, location: &str) -> Result<Place> {
        let location = self.actual_location(location)?;
        let bucket = location.strip_prefix(S3_PREFIX).and_then(|rest| rest.split('/').next());
        let (root, path) = location.split_at(bucket.map_or(0, |bucket| S3_PREFIX.len() + bucket.len()));
        let store = self.stores.open.get_or_insert_with(root, || {
            let store: Arc<dyn ObjectStore> = match bucket {
                Some(bucket) => Arc::new(self.stores.s3.open(bucket)?),
                None => Arc::new(local::LocalStore),
            };
            Ok::<_, Error>(self.stores.wrapper.iter().fold(store, |store, wrap| wrap(store)))
        })?;
        Ok(Place {
            stores: self.stores.clone(),
            store,
            root: root.into(),
            path: Path::parse(path).map_err(Error::invalid)?,
        })
    }

    fn writable_place(&self, location: &str) -> Result<Place> {
        match self.relocation.as_deref() {
            Some(moved) => Err(Error::unsupported(format!("{} was moved or copied there, and is read-only", moved.to))),
            None => self.place(location),
        }
    }

    /// A missing file is a `Corrupt` error that names it.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let place = self.place(location)?;
        place.read().await.map_err(|error| place.error("read", error))
    }

    pub async fn read_if_exists(&self, location: &str) -> Result<Option<Bytes>> {
        let place = self.place(location)?;
        place.if_exists("read", place.read().await)
    }

    /// A file that ends before the range does is `Corrupt`.
    pub async fn read_range(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(location, &[range]).await?.pop().unwrap_or_default())
    }

    /// Like [`Self::read_range`], in as few requests as is worthwhile.
    pub async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let place = self.place(location)?;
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
        let place = self.place(location)?;
        Ok(place.if_exists("read", place.store.head(&place.path).await)?.map(|file| place.entry(&file)))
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

    async fn put(&self, location: &str, bytes: Bytes, options: PutOptions) -> Result<bool> {
        let place = self.writable_place(location)?;
        let only_if_absent = options.mode == PutMode::Create;
        match place.store.put_opts(&place.path, bytes.into(), options).await {
            Ok(_) => Ok(true),
            Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) if only_if_absent => Ok(false),
            Err(error) => Err(place.error("write", error)),
        }
    }

    /// Starts a file that is written piece by piece. Dropped before `finish`, it leaves nothing.
    pub async fn upload(&self, location: &str) -> Result<Upload> {
        self.writable_place(location).map(Upload::new)
    }

    /// A missing file is no error.
    pub async fn delete(&self, location: &str) -> Result<()> {
        let place = self.writable_place(location)?;
        place.if_exists("delete", place.store.delete(&place.path).await).map(drop)
    }
}

/// A location in its store.
struct Place {
    stores: Arc<Stores>,
    store: Arc<dyn ObjectStore>,
    /// `s3://bucket`, or empty for the local disk.
    root: String,
    path: Path,
}

impl Place {
    fn is_local(&self) -> bool {
        self.root.is_empty()
    }

    fn location(&self) -> String {
        format!("{}/{}", self.root, self.path)
    }

    fn entry(&self, file: &ObjectMeta) -> Entry {
        let location = format!("{}/{}", self.root, file.location);
        Entry { location, size_bytes: file.size, modified: file.last_modified.into() }
    }

    async fn read(&self) -> object_store::Result<Bytes> {
        self.store.get(&self.path).await?.bytes().await
    }

    fn if_exists<T>(&self, verb: &str, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(StoreError::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.error(verb, error)),
        }
    }

    fn error(&self, verb: &str, error: StoreError) -> Error {
        let location = self.location();
        let cause = match &error {
            StoreError::NotFound { .. } if verb == "read" => {
                return Error::corrupt(format!("file {location} is missing"));
            }
            StoreError::NotFound { .. } => "its folder or bucket is gone".into(),
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
                "access was denied. Check the catalog's S3 keys and region.".into()
            }
            StoreError::Generic { source, .. } => self.stores.s3.redact(source.to_string()),
            other => self.stores.s3.redact(other.to_string()),
        };
        let is_full = Error::from(error).kind() == ErrorKind::Exhausted;
        let kind = if is_full { ErrorKind::Exhausted } else { ErrorKind::Unavailable };
        Error::new(kind, format!("cannot {verb} {location}: {cause}"))
    }
}
