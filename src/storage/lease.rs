//! The keys that a storage holds now, and their renewal before they expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use object_store::CredentialProvider;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::bucket::failure;
use crate::{StoreOptions, normalize};

/// Credentials are renewed with a fifth of their life left, or with this much.
const MAX_MARGIN: Duration = Duration::from_mins(5);
/// For credentials that do not say when they end. AWS's last at least 15 minutes.
const UNSTATED_LIFETIME: Duration = Duration::from_mins(10);
/// Keeps a wrong clock or a failing catalog from causing a renewal for each request.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// Hands out a table's keys to its store.
#[async_trait]
pub trait Vendor: Send + Sync {
    async fn vend(&self) -> Result<ScopedOptions>;
}

/// Options for all locations, and others for those that start with a prefix.
#[derive(Debug, Default)]
pub struct ScopedOptions {
    common: StoreOptions,
    by_prefix: Vec<(String, StoreOptions)>,
}

impl ScopedOptions {
    pub fn new(common: StoreOptions, by_prefix: Vec<(String, StoreOptions)>) -> Self {
        let complete = |(prefix, options): (String, StoreOptions)| {
            let slash = if prefix.ends_with('/') { "/" } else { "" };
            // A prefix may be as short as `s3`.
            (normalize(&prefix).map_or(prefix, |normal| normal + slash), options.over(&common))
        };
        Self { by_prefix: by_prefix.into_iter().map(complete).collect(), common }
    }

    /// The longest prefix of a normalized location, and its options.
    pub(super) fn at(&self, location: &str) -> (&str, &StoreOptions) {
        let as_folder = format!("{location}/");
        let matches = self.by_prefix.iter().filter(|(prefix, _)| as_folder.starts_with(prefix));
        let longest = matches.max_by_key(|(prefix, _)| prefix.len());
        longest.map_or(("", &self.common), |(prefix, options)| (prefix, options))
    }

    fn all(&self) -> impl Iterator<Item = &StoreOptions> {
        self.by_prefix.iter().map(|(_, options)| options).chain([&self.common])
    }

    fn expires_at(&self) -> Option<SystemTime> {
        self.all().filter_map(StoreOptions::expires_at).min()
    }

    fn renew_at(&self, now: SystemTime) -> Option<SystemTime> {
        let left = match self.expires_at() {
            Some(end) => end.duration_since(now).unwrap_or_default(),
            None => self.all().any(StoreOptions::has_credentials).then_some(UNSTATED_LIFETIME)?,
        };
        now.checked_add((left - MAX_MARGIN.min(left / 5)).max(MIN_RENEWAL_INTERVAL))
    }
}

#[derive(Clone)]
struct Held {
    options: Arc<ScopedOptions>,
    renew_at: Option<SystemTime>,
}

pub(super) struct Lease {
    held: Mutex<Option<Held>>,
    /// With the runtime that has the connections to catalogs.
    vendor: Option<(Arc<dyn Vendor>, Option<Handle>)>,
    renewing: tokio::sync::Mutex<()>,
}

impl Lease {
    pub fn fixed(options: StoreOptions) -> Self {
        let held = Held { options: Arc::new(ScopedOptions::new(options, Vec::new())), renew_at: None };
        Self { held: Mutex::new(Some(held)), vendor: None, renewing: Default::default() }
    }

    pub fn vended(vendor: Arc<dyn Vendor>, runtime: Option<Handle>) -> Self {
        Self { held: Mutex::default(), vendor: Some((vendor, runtime)), renewing: Default::default() }
    }

    pub fn is_vended(&self) -> bool {
        self.vendor.is_some()
    }

    pub fn replace(&self, options: ScopedOptions) -> Arc<ScopedOptions> {
        let (renew_at, options) = (options.renew_at(SystemTime::now()), Arc::new(options));
        *self.held.lock() = Some(Held { options: options.clone(), renew_at });
        options
    }

    fn fresh(&self) -> Option<Arc<ScopedOptions>> {
        let held = self.held.lock().clone()?;
        held.renew_at.is_none_or(|at| SystemTime::now() < at).then_some(held.options)
    }

    pub async fn current(&self) -> Result<Arc<ScopedOptions>> {
        if let Some(options) = self.fresh() {
            return Ok(options);
        }
        let _one_at_a_time = self.renewing.lock().await;
        if let Some(options) = self.fresh() {
            return Ok(options);
        }
        let (vendor, runtime) = self.vendor.clone().ok_or_else(|| Error::internal("fixed keys cannot be renewed"))?;
        let error = match runtime.unwrap_or_else(Handle::current).spawn(async move { vendor.vend().await }).await? {
            Ok(options) => return Ok(self.replace(options)),
            Err(error) => error,
        };
        let now = SystemTime::now();
        match self.held.lock().as_mut().filter(|held| held.options.expires_at().is_none_or(|end| now < end)) {
            Some(held) => {
                let error = boathouse_base::status::loggable(&error);
                tracing::warn!(error, "vended credentials were not renewed, and the old ones stay in use");
                held.renew_at = Some(now + MIN_RENEWAL_INTERVAL);
                Ok(held.options.clone())
            }
            // The catalog's kind of failure, such as a missing table, must not pass for the file's.
            None => Err(Error::unavailable(format!("cannot get credentials for storage from the catalog: {error}"))),
        }
    }

    pub fn redact(&self, message: String) -> String {
        let held = self.held.lock().clone();
        held.iter().flat_map(|held| held.options.all()).fold(message, |message, options| options.redact(message))
    }
}

/// The keys of a lease for one prefix.
#[derive(Clone)]
pub(super) struct Scope {
    pub lease: Arc<Lease>,
    pub prefix: String,
}

impl Scope {
    /// A store asks this for each request, so that an upload can outlast the credentials that it began with.
    pub fn provider<T: 'static>(
        &self,
        extract: impl Fn(&StoreOptions) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<dyn CredentialProvider<Credential = T>> {
        Arc::new(Provider { scope: self.clone(), extract: Box::new(extract) })
    }
}

type Extract<T> = dyn Fn(&StoreOptions) -> Option<T> + Send + Sync;

struct Provider<T> {
    scope: Scope,
    extract: Box<Extract<T>>,
}

impl<T> std::fmt::Debug for Provider<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Provider").field("prefix", &self.scope.prefix).finish_non_exhaustive()
    }
}

#[async_trait]
impl<T> CredentialProvider for Provider<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let options = self.scope.lease.current().await.map_err(|error| failure(error.to_string()))?;
        let credential = (self.extract)(options.at(&self.scope.prefix).1);
        credential.map(Arc::new).ok_or_else(|| failure("the catalog no longer hands out credentials for it"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::options;

    #[test]
    fn the_longest_prefix_wins() {
        let scoped = ["s3", "s3a://b/t/", "s3://b/t/data"].map(|it| (it.into(), options(&[("s3.access-key-id", it)])));
        let scoped = ScopedOptions::new(options(&[("s3.region", "r")]), scoped.into());
        let key = |location| scoped.at(location).1.get("s3.access-key-id");
        assert_eq!(key("s3://b/t/data/f"), Some("s3://b/t/data"));
        assert_eq!(key("s3://b/t"), Some("s3a://b/t/"));
        assert_eq!(key("s3://b/t2/f"), Some("s3"));
        assert_eq!(key("gs://b/t"), None);
        assert_eq!(scoped.at("s3://b/t").1.get("s3.region"), Some("r"));
    }

    #[test]
    fn renewal_comes_before_the_end() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let seconds = |key, value| {
            let at = ScopedOptions::new(options(&[(key, value)]), Vec::new()).renew_at(now);
            at.map(|at| at.duration_since(now).unwrap().as_secs())
        };
        assert_eq!(seconds("s3.session-token-expires-at-ms", "1100000"), Some(80));
        assert_eq!(seconds("gcs.oauth2.token-expires-at", "4600000"), Some(3300));
        assert_eq!(seconds("adls.sas-token-expires-at-ms.lake", "5"), Some(1));
        assert_eq!(seconds("s3.session-token", "t"), Some(480));
        assert_eq!(seconds("s3.region", "r"), None);
    }
}
