//! From a location to its store, and the words for that store's failures.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use boathouse_base::error::{Error, ErrorKind, Result, root_cause};
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt};
use quick_cache::sync::Cache;
use tokio::runtime::Handle;

use crate::bucket::{Bucket, path_of};
use crate::lease::{Lease, Scope};
use crate::local::LocalStore;
use crate::location::AZURE_PREFIX;
use crate::transport::Connector;
use crate::{StoreOptions, StoreWrapper, Vendor, azure, gcs, s3};

pub(super) const PARALLEL_DELETES: usize = 16;

pub(super) struct Stores {
    pub lease: Arc<Lease>,
    connector: Connector,
    wrapper: Option<StoreWrapper>,
    disk: Arc<Root>,
    /// By [`Root::location`], the prefix that the options are for, and their shape.
    buckets: Cache<(String, String, StoreOptions), Arc<Root>>,
}

/// The local disk, or a bucket.
pub(super) struct Root {
    /// Empty for the disk. Otherwise such as `s3://bucket`, with the slashes that the keys start with.
    pub location: String,
    pub bucket: Option<Bucket>,
    pub creates_exclusively: AtomicBool,
    store: Arc<dyn ObjectStore>,
}

impl Root {
    fn new(location: String, bucket: Option<Bucket>, wrapper: Option<&StoreWrapper>) -> Arc<Self> {
        let store = bucket.as_ref().map_or_else(|| Arc::new(LocalStore) as _, |bucket| bucket.store.clone());
        let store = wrapper.iter().fold(store, |store, wrap| wrap(store));
        Arc::new(Self { location, creates_exclusively: bucket.is_none().into(), bucket, store })
    }
}

impl Stores {
    pub fn new(options: StoreOptions, wrapper: Option<StoreWrapper>) -> Self {
        let (lease, disk) = (Arc::new(Lease::fixed(options)), Root::new(String::new(), None, wrapper.as_ref()));
        Self { lease, connector: Connector(Handle::try_current().ok()), wrapper, disk, buckets: Cache::new(64) }
    }

    pub fn vended_by(&self, vendor: Arc<dyn Vendor>) -> Self {
        Self {
            lease: Arc::new(Lease::vended(vendor, self.connector.0.clone())),
            connector: self.connector.clone(),
            wrapper: self.wrapper.clone(),
            disk: self.disk.clone(),
            buckets: Cache::new(64),
        }
    }

    /// `location` is normalized.
    pub async fn place(self: &Arc<Self>, location: &str) -> Result<Place> {
        let (root, path) = match location.split_once("://") {
            None => (self.disk.clone(), location.trim_start_matches('/')),
            Some((scheme, rest)) => {
                let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
                let (slashes, path) = key.split_at(key.len() - key.trim_start_matches('/').len());
                let scoped = self.lease.current().await?;
                let (prefix, options) = scoped.at(location);
                let root = format!("{scheme}://{name}{slashes}");
                let root = self.buckets.get_or_insert_with(&(root.clone(), prefix.into(), options.shape()), || {
                    let scope = Scope { lease: self.lease.clone(), prefix: prefix.into() };
                    let bucket = match scheme {
                        "s3" => s3::open(name, slashes, options, &scope, &self.connector),
                        "gs" if slashes.is_empty() => gcs::open(name, options, &scope, &self.connector),
                        "abfss" => azure::open(name, options, &scope, &self.connector),
                        _ => Err(Error::unsupported(format!("the key of {location} starts with a slash"))),
                    };
                    bucket.map(|bucket| Root::new(root, Some(bucket), self.wrapper.as_ref()))
                })?;
                (root, path)
            }
        };
        let path = path_of(path).map_err(Error::invalid)?;
        Ok(Place { stores: self.clone(), store: root.store.clone(), root, path })
    }
}

/// A location in its store.
pub(super) struct Place {
    stores: Arc<Stores>,
    pub store: Arc<dyn ObjectStore>,
    pub root: Arc<Root>,
    pub path: Path,
}

impl Place {
    pub fn is_local(&self) -> bool {
        self.root.bucket.is_none()
    }

    pub fn is_in_azure(&self) -> bool {
        self.root.location.starts_with(AZURE_PREFIX)
    }

    pub fn location(&self) -> String {
        format!("{}/{}", self.root.location, self.path)
    }

    pub fn has_repeated_slashes(&self) -> bool {
        self.root.location.ends_with('/') || self.path.as_ref().contains("//")
    }

    /// False if the store does not say. MinIO calls a key with `//` a bad request.
    pub async fn is_absent(&self) -> bool {
        self.store.head(&self.path).await.is_err_and(|error| {
            matches!(error, StoreError::NotFound { .. }) || error.to_string().contains("400 Bad Request")
        })
    }

    pub async fn read(&self) -> object_store::Result<Bytes> {
        self.store.get(&self.path).await?.bytes().await
    }

    /// Deletes paths of the same root. A missing file is no error.
    pub async fn delete_all(&self, paths: Vec<Path>) -> Result<()> {
        if let Some(Bucket { deleter: Some(deleter), .. }) = &self.root.bucket {
            for paths in paths.chunks(PARALLEL_DELETES) {
                let outcomes = join_all(paths.iter().map(|path| deleter.delete(path))).await;
                outcomes.into_iter().try_for_each(|outcome| self.if_exists("delete", outcome).map(drop))?;
            }
            return Ok(());
        }
        let mut deleted = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            self.if_exists("delete", outcome)?;
        }
        Ok(())
    }

    pub fn if_exists<T>(&self, verb: &str, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(StoreError::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.error(verb, error)),
        }
    }

    pub fn error(&self, verb: &str, error: StoreError) -> Error {
        let location = self.location();
        let cause = match &error {
            StoreError::NotFound { .. } if verb == "read" => {
                return Error::corrupt(format!("file {location} is missing"));
            }
            StoreError::NotFound { .. } => "its folder or bucket is gone".into(),
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
                "access was denied. Check the catalog's keys for this store, and on S3 its region.".into()
            }
            StoreError::Generic { source, .. } => {
                // A failed connection shows only as "error sending request".
                let (words, root) = (source.to_string(), root_cause(source.as_ref()));
                self.stores.lease.redact(if words.contains(&root) { words } else { format!("{words}: {root}") })
            }
            other => self.stores.lease.redact(other.to_string()),
        };
        let is_full = Error::from(error).kind() == ErrorKind::Exhausted;
        let kind = if is_full { ErrorKind::Exhausted } else { ErrorKind::Unavailable };
        Error::new(kind, format!("cannot {verb} {location}: {cause}"))
    }
}
