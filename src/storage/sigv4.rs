//! Signs requests to other services of AWS, with keys from the sources that S3 has.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use http::{HeaderMap, Method};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use tokio::runtime::Handle;
use url::Url;

use crate::lease::{Lease, Scope};
use crate::transport::Connector;
use crate::{StoreOptions, s3};

pub struct SigV4 {
    credentials: AwsCredentialProvider,
    options: StoreOptions,
    service: String,
    region: String,
}

impl SigV4 {
    /// Takes the keys and the region for S3 from `options`, or else from the `AWS_*` variables.
    pub fn new(options: StoreOptions, service: &str) -> Result<Self> {
        let inherited = || ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| std::env::var(name).ok());
        let region = options.get(s3::REGION).map(String::from).or_else(inherited);
        let region = region.ok_or_else(|| Error::invalid("SigV4 needs a region. Set 'rest.signing-region'."))?;
        if !region.chars().chain(service.chars()).all(|c| c.is_ascii_graphic()) {
            return Err(Error::invalid("'rest.signing-region' and 'rest.signing-name' must each be one word"));
        }
        let scope = Scope { lease: Arc::new(Lease::fixed(options.clone())), prefix: String::new() };
        // The library gives out its sources of keys only with a bucket, which is never contacted.
        let builder = s3::authenticated(&options, &scope).map_err(|error| error.context("SigV4"))?;
        let builder = builder.with_region(&region).with_http_connector(Connector(Handle::try_current().ok()));
        let store = builder.with_bucket_name("unused").build().map_err(Error::invalid)?;
        Ok(Self { credentials: store.credentials().clone(), options, service: service.into(), region })
    }

    /// Signs all of `headers`, and adds the signature to them. Returns the secrets to mask in error messages.
    pub async fn sign(&self, method: &Method, url: &Url, headers: &mut HeaderMap, body: Bytes) -> Result<Vec<String>> {
        let failed = |error| Error::unavailable(self.options.redact(format!("cannot get keys for SigV4: {error}")));
        let credential = self.credentials.get_credential().await.map_err(failed)?;
        let request = http::Request::builder().method(method).uri(url.as_str()).body(body.into());
        let mut request = request.map_err(Error::invalid)?;
        std::mem::swap(request.headers_mut(), headers);
        AwsAuthorizer::new(&credential, &self.service, &self.region).authorize(&mut request, None);
        std::mem::swap(request.headers_mut(), headers);
        Ok([&credential.key_id, &credential.secret_key].into_iter().chain(&credential.token).cloned().collect())
    }
}
