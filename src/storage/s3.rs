//! Opens S3 buckets.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use boathouse_base::error::{Error, Result};
use http::Method;
use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Config, AwsCredential, S3ConditionalPut};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::signer::Signer;
use url::{Host, Url};

use crate::StoreOptions;
use crate::bucket::{Bucket, Deleter, failure};
use crate::lease::Scope;
use crate::options::{Key, Kind};
use crate::transport::{Connector, REQUEST_TIMEOUT, client_options, endpoint_url, retries};

const ENDPOINT: &str = "s3.endpoint";
pub(super) const REGION: &str = "s3.region";
const PATH_STYLE: &str = "s3.path-style-access";
const ACCESS_KEY: &str = "s3.access-key-id";
const SECRET_KEY: &str = "s3.secret-access-key";
const SESSION_TOKEN: &str = "s3.session-token";
const REMOTE_SIGNING: &str = "s3.remote-signing-enabled";
pub(super) const SSE_TYPE: &str = "s3.sse.type";
pub(super) const SSE_KEY: &str = "s3.sse.key";

pub(super) const KEYS: &[Key] = &[
    Key(ENDPOINT, Kind::Setting, &[]),
    Key(REGION, Kind::Setting, &["client.region", "s3.endpoint.region"]),
    Key(PATH_STYLE, Kind::Flag, &["s3.path.style.access"]),
    Key(ACCESS_KEY, Kind::Credential, &["s3.access_key", "s3.access-key", "s3.access.key", "client.access-key-id"]),
    Key(SECRET_KEY, Kind::Credential, &["s3.secret_key", "s3.secret-key", "s3.secret.key", "client.secret-access-key"]),
    Key(SESSION_TOKEN, Kind::Credential, &["s3.session.token", "client.session-token"]),
    Key("s3.session-token-expires-at-ms", Kind::Expiry, &[]),
    Key(REMOTE_SIGNING, Kind::Flag, &[]),
    Key(
        SSE_TYPE,
        Kind::Setting,
        &["s3.server-side-encryption", "s3.encryption.algorithm", "s3.server-side-encryption-algorithm"],
    ),
    Key(SSE_KEY, Kind::Setting, &["s3.sse-kms-key-id", "s3.encryption.key", "s3.server-side-encryption.key"]),
    // The library works out the digest from the key.
    Key("s3.sse.md5", Kind::Setting, &[]),
];

const SIGNATURE_LIFETIME: Duration = Duration::from_mins(5);

/// The library's name for one of Iceberg's, Amazon's or Hadoop's.
pub(super) fn encryption_type(spelled: &str) -> Option<&'static str> {
    match spelled.to_ascii_lowercase().as_str() {
        "none" => Some("none"),
        "s3" | "aes256" => Some("AES256"),
        "kms" | "aws:kms" | "sse-kms" => Some("aws:kms"),
        "dsse-kms" | "aws:kms:dsse" => Some("aws:kms:dsse"),
        "custom" | "sse-c" => Some("sse-c"),
        _ => None,
    }
}

/// For the keys that start with just these `slashes`, usually none.
pub(super) fn open(
    bucket: &str,
    slashes: &str,
    options: &StoreOptions,
    scope: &Scope,
    connector: &Connector,
) -> Result<Bucket> {
    let mut builder = encrypted(authenticated(options, scope)?, options)?;
    if let Some(region) = options.get(REGION) {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = options.get(ENDPOINT) {
        // Few stores but Amazon's serve a host name for each bucket.
        let (url, virtual_hosted) = address(endpoint, bucket, options.get(PATH_STYLE) != Some("false"))?;
        builder = builder
            .with_allow_http(url.scheme() == "http")
            .with_config(Config::S3Endpoint, url.as_str().trim_end_matches('/'))
            .with_virtual_hosted_style_request(virtual_hosted);
    }
    let builder = builder
        .with_bucket_name(bucket)
        .with_http_connector(connector.clone())
        .with_conditional_put(S3ConditionalPut::ETagMatch)
        .with_config(Config::Client(ClientConfigKey::Timeout), format!("{}s", REQUEST_TIMEOUT.as_secs()))
        .with_retry(retries());
    let refuse = |error| Error::invalid(options.redact(format!("cannot open the bucket {bucket}: {error}")));
    let (prefix, whole) = (format!("s3://{bucket}/"), Arc::new(builder.clone().build().map_err(refuse)?));
    if slashes.is_empty() {
        return Ok(Bucket { prefix, store: whole.clone(), lister: whole, deleter: None });
    }
    // No `Path` starts with a slash, so the keys that do are reached through an endpoint that ends in their slashes.
    let store = ending_in(slashes, bucket, builder).build().map_err(refuse)?;
    let client = connector.connect(&client_options(None).with_allow_http(true)).map_err(refuse)?;
    let deleter = Box::new(SlashedDeleter { store: store.clone(), client });
    Ok(Bucket { prefix, store: Arc::new(store), lister: whole, deleter: Some(deleter) })
}

pub(super) fn authenticated(options: &StoreOptions, scope: &Scope) -> Result<AmazonS3Builder> {
    if credential(options).is_some() {
        return Ok(AmazonS3Builder::new().with_credentials(scope.provider(credential)));
    }
    if [ACCESS_KEY, SECRET_KEY, SESSION_TOKEN].iter().any(|key| options.get(key).is_some()) {
        return Err(Error::invalid(format!("{ACCESS_KEY} and {SECRET_KEY} must be given together")));
    }
    from_environment().ok_or_else(|| {
        let unsigned = if options.is_set(REMOTE_SIGNING) { ", and remote signing is not supported" } else { "" };
        Error::invalid(format!(
            "no S3 keys{unsigned}. Give the catalog {ACCESS_KEY} and {SECRET_KEY}, or set AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY, or set AWS_EC2_METADATA_DISABLED=false to use the instance's role."
        ))
    })
}

fn credential(options: &StoreOptions) -> Option<AwsCredential> {
    let token = options.get(SESSION_TOKEN).filter(|token| !token.is_empty()).map(Into::into);
    Some(AwsCredential { key_id: options.get(ACCESS_KEY)?.into(), secret_key: options.get(SECRET_KEY)?.into(), token })
}

/// With no other source of keys the library would ask the instance metadata service, which must be opted into.
pub(super) fn from_environment() -> Option<AmazonS3Builder> {
    let builder = AmazonS3Builder::from_env();
    let sources: [&[Config]; 4] = [
        &[Config::AccessKeyId],
        &[Config::WebIdentityTokenFile, Config::RoleArn],
        &[Config::ContainerCredentialsRelativeUri],
        &[Config::ContainerCredentialsFullUri, Config::ContainerAuthorizationTokenFile],
    ];
    let has_source = sources.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()));
    let is_anonymous = builder.get_config_value(&Config::SkipSignature).as_deref() == Some("true");
    let may_ask_instance = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value == "false");
    (has_source || is_anonymous || may_ask_instance).then_some(builder)
}

fn encrypted(builder: AmazonS3Builder, options: &StoreOptions) -> Result<AmazonS3Builder> {
    let (kind, key) = (options.get(SSE_TYPE).filter(|kind| *kind != "none"), options.get(SSE_KEY));
    // The library exports these keys only by their names.
    let settings = match (kind, key) {
        (None, None) => vec![],
        (None | Some("AES256"), Some(_)) => {
            return Err(Error::invalid(format!("{SSE_KEY} needs the {SSE_TYPE} kms, dsse-kms or custom")));
        }
        (Some("sse-c"), None) => return Err(Error::invalid(format!("the {SSE_TYPE} custom needs an {SSE_KEY}"))),
        (Some("sse-c"), Some(key)) if !BASE64_STANDARD.decode(key).is_ok_and(|bytes| bytes.len() == 32) => {
            return Err(Error::invalid(format!("with the {SSE_TYPE} custom, {SSE_KEY} must be 32 bytes in Base64")));
        }
        (Some(kind), None) => vec![("server_side_encryption", kind)],
        (Some(kind @ "sse-c"), Some(key)) => vec![("server_side_encryption", kind), ("sse_customer_key_base64", key)],
        (Some(kind), Some(key)) => vec![("server_side_encryption", kind), ("sse_kms_key_id", key)],
    };
    let set = |builder: AmazonS3Builder, (name, value): (&str, &str)| {
        Ok(builder.with_config(name.parse().map_err(Error::internal)?, value))
    };
    settings.into_iter().try_fold(builder, set)
}

/// Where requests go, and whether the bucket is in the host name.
fn address(endpoint: &str, bucket: &str, path_style: bool) -> Result<(Url, bool)> {
    let mut url = endpoint_url(ENDPOINT, endpoint)?;
    let host = match url.host() {
        // An address, or a bare name such as `localhost`, has no subdomains.
        Some(Host::Domain(name)) if !path_style && name.contains('.') => format!("{bucket}.{name}"),
        _ => return Ok((url, false)),
    };
    url.set_host(Some(&host)).map_err(|_| Error::invalid(format!("{host} is no host name. Set {PATH_STYLE}.")))?;
    Ok((url, true))
}

/// Puts `slashes` between the bucket and the key in each URL.
fn ending_in(slashes: &str, bucket: &str, builder: AmazonS3Builder) -> AmazonS3Builder {
    let has_bucket = builder.get_config_value(&Config::VirtualHostedStyleRequest).is_some_and(|value| value != "false");
    let endpoint =
        builder.get_config_value(&Config::S3Endpoint).or_else(|| builder.get_config_value(&Config::Endpoint));
    match endpoint.filter(|_| has_bucket) {
        Some(url) => builder.with_config(Config::S3Endpoint, format!("{}{slashes}", url.trim_end_matches('/'))),
        None => builder.with_virtual_hosted_style_request(false).with_bucket_name(format!("{bucket}{slashes}")),
    }
}

/// The library deletes by naming keys in a request's body, where the endpoint's slashes would be missing.
struct SlashedDeleter {
    store: AmazonS3,
    client: HttpClient,
}

#[async_trait]
impl Deleter for SlashedDeleter {
    fn client(&self) -> &HttpClient {
        &self.client
    }

    async fn signed_request(&self, path: &Path) -> object_store::Result<HttpRequest> {
        let url = self.store.signed_url(Method::DELETE, path, SIGNATURE_LIFETIME).await?;
        http::Request::delete(url.as_str()).body(HttpRequestBody::empty()).map_err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_domain_takes_the_bucket() {
        let address = |endpoint| address(endpoint, "b", false).map(|(url, _)| url.to_string());
        assert_eq!(address("http://127.0.0.1:9000").unwrap(), "http://127.0.0.1:9000/");
        assert_eq!(address("storage.invalid").unwrap(), "https://b.storage.invalid/");
        assert!(address("http://user:word@127.0.0.1").is_err());
    }
}
