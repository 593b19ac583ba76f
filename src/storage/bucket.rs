//! A bucket or container, whose keys may hold `//`, which `object_store` neither parses nor lists.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use object_store::client::{HttpClient, HttpRequest};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{Path, PathPart};
use object_store::{Error, ObjectStore, Result};

use crate::Entry;
use crate::transport::unescape;

const MAX_DELETE_TRIES: u32 = 4;

/// Keeps empty segments, which parsing refuses. The key does not start with a slash.
pub(super) fn path_of(key: &str) -> Result<Path> {
    key.split('/').try_fold(Path::ROOT, |path, segment| Ok(path.join(PathPart::parse(segment).map_err(failure)?)))
}

pub(super) fn failure(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "object store", source: source.into() }
}

pub(super) struct Bucket {
    /// Such as `s3://bucket/`.
    pub prefix: String,
    pub store: Arc<dyn ObjectStore>,
    pub lister: Arc<dyn PaginatedListStore>,
    /// For a store on which the library's deletes in bulk do not work.
    pub deleter: Option<Box<dyn Deleter>>,
}

impl Bucket {
    /// The objects under `folder`, and with `is_shallow` the folders too. A marker's location ends in a slash.
    pub async fn list(&self, folder: &str, is_shallow: bool) -> Result<(Vec<Entry>, Vec<String>)> {
        let key = folder.strip_prefix(&self.prefix).filter(|key| !key.is_empty()).map(|key| format!("{key}/"));
        let location = |escaped: &Path| format!("{}{}", self.prefix, unescape(escaped.as_ref()));
        let (mut objects, mut folders, mut page_token) = (Vec::new(), Vec::new(), None);
        loop {
            let delimiter = is_shallow.then_some("/".into());
            let options = PaginatedListOptions { delimiter, page_token, ..Default::default() };
            let page = self.lister.list_paginated(key.as_deref(), options).await?;
            objects.extend(page.result.objects.iter().map(|object| Entry::new(location(&object.location), object)));
            folders.extend(page.result.common_prefixes.iter().map(location));
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok((objects, folders));
            }
        }
    }
}

/// Deletes each object with a request of its own.
#[async_trait]
pub(super) trait Deleter: Send + Sync {
    fn client(&self) -> &HttpClient;

    async fn signed_request(&self, path: &Path) -> Result<HttpRequest>;

    /// A missing object is no error.
    async fn delete(&self, path: &Path) -> Result<()> {
        let mut tries = 1;
        loop {
            let status = self.client().execute(self.signed_request(path).await?).await.map(|reply| reply.status());
            let may_pass = status.as_ref().map_or(true, StatusCode::is_server_error);
            match status {
                Ok(status) if status.is_success() || status == StatusCode::NOT_FOUND => return Ok(()),
                _ if may_pass && tries < MAX_DELETE_TRIES => {}
                Ok(status) => return Err(failure(format!("the store answered {status}"))),
                Err(error) => return Err(failure(error)),
            }
            tokio::time::sleep(Duration::from_millis(100) * tries * tries).await;
            tries += 1;
        }
    }
}
