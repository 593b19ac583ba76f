//! Opens buckets of Google Cloud Storage, through its XML API.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder as Builder};

use crate::StoreOptions;
use crate::bucket::Bucket;
use crate::lease::Scope;
use crate::options::{Key, Kind};
use crate::transport::{Connector, client_options, endpoint_url, retries};

const HOST: &str = "gcs.service.host";
const TOKEN: &str = "gcs.oauth2.token";
const NO_AUTH: &str = "gcs.no-auth";
const KEY_FILE: &str = "gcs.service-account-key-file";
const AUTH_TYPE: &str = "gcs.auth.type";

pub(super) const KEYS: &[Key] = &[
    Key(HOST, Kind::Setting, &["fs.gs.storage.root.url"]),
    Key(TOKEN, Kind::Credential, &[]),
    Key("gcs.oauth2.token-expires-at", Kind::Expiry, &[]),
    Key(NO_AUTH, Kind::Flag, &[]),
    Key(KEY_FILE, Kind::Local, &["fs.gs.auth.service.account.json.keyfile"]),
    Key(AUTH_TYPE, Kind::Local, &["fs.gs.auth.type"]),
    // Only the creation of a bucket needs a project.
    Key("gcs.project-id", Kind::Setting, &["fs.gs.project.id"]),
];

pub(super) fn open(bucket: &str, options: &StoreOptions, scope: &Scope, connector: &Connector) -> Result<Bucket> {
    let endpoint = options.get(HOST).map(|host| endpoint_url(HOST, host)).transpose()?;
    let mut builder = authenticated(options, scope)?
        .with_bucket_name(bucket)
        .with_client_options(client_options(endpoint.as_ref()))
        .with_http_connector(connector.clone())
        .with_retry(retries());
    if let Some(url) = endpoint {
        builder = builder.with_base_url(url.as_str().trim_end_matches('/'));
    }
    // The parser's message could quote the file.
    let refuse = |_| Error::invalid(format!("cannot open the bucket {bucket}: its key file is missing or malformed"));
    let store = Arc::new(builder.build().map_err(refuse)?);
    Ok(Bucket { prefix: format!("gs://{bucket}/"), store: store.clone(), lister: store, deleter: None })
}

/// With no other source of keys the library would ask the instance metadata service, which must be opted into.
fn authenticated(options: &StoreOptions, scope: &Scope) -> Result<Builder> {
    let token = |options: &StoreOptions| Some(GcpCredential { bearer: options.get(TOKEN)?.into() });
    let builder = Builder::new();
    if options.is_set(NO_AUTH)
        && let Some(key) = [TOKEN, KEY_FILE].into_iter().find(|key| options.get(key).is_some())
    {
        return Err(Error::invalid(format!("{NO_AUTH} and {key} contradict each other. Keep one.")));
    }
    match (options.get(AUTH_TYPE), options.get(KEY_FILE)) {
        (None, _) if token(options).is_some() => Ok(builder.with_credentials(scope.provider(token))),
        (None | Some("SERVICE_ACCOUNT_JSON_KEYFILE"), Some(file)) => Ok(builder.with_service_account_path(file)),
        (kind, _) if kind == Some("UNAUTHENTICATED") || options.is_set(NO_AUTH) => {
            // The library asks for a token to write with, even when it is told to skip signatures.
            let none = scope.provider(|_| Some(GcpCredential { bearer: String::new() }));
            Ok(builder.with_skip_signature(true).with_credentials(none))
        }
        (None | Some("APPLICATION_DEFAULT"), _) if let Ok(file) = std::env::var("GOOGLE_APPLICATION_CREDENTIALS") => {
            Ok(builder.with_application_credentials(file))
        }
        (Some("APPLICATION_DEFAULT"), _) => Ok(builder),
        (None | Some("SERVICE_ACCOUNT_JSON_KEYFILE"), _) => Err(Error::invalid(format!(
            "no keys for Google Cloud Storage. Give the catalog {KEY_FILE} or {TOKEN}, or set \
             GOOGLE_APPLICATION_CREDENTIALS, or set {AUTH_TYPE} to APPLICATION_DEFAULT to use the instance's account."
        ))),
        (Some(_), _) => Err(Error::unsupported(format!(
            "{AUTH_TYPE} must be SERVICE_ACCOUNT_JSON_KEYFILE, APPLICATION_DEFAULT or UNAUTHENTICATED"
        ))),
    }
}
