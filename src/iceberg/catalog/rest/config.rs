//! What a service says of itself at `/config`, merged with the catalog's own keys.

use std::collections::HashSet;

use boathouse_base::error::{Error, Result};
use boathouse_storage::StoreOptions;
use boathouse_table::Properties;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};
use serde_json::Value;

const HEADER_PREFIX: &str = "header.";
const DELEGATION: HeaderName = HeaderName::from_static("x-iceberg-access-delegation");

/// The keys that only a REST catalog takes.
const KEYS: &[&str] = &[
    "audience",
    "resource",
    "namespace-separator",
    "rest-page-size",
    "stage-create-supported",
    "view-endpoints-supported",
    "rest.auth.type",
    "rest.auth.basic.username",
    "rest.auth.basic.password",
    "rest.sigv4-enabled",
    "rest.signing-name",
    "rest.signing-region",
    "rest.access-key-id",
    "rest.secret-access-key",
    "rest.session-token",
];

pub fn is_rest_key(key: &str) -> bool {
    KEYS.contains(&key) || key.starts_with(HEADER_PREFIX)
}

pub struct Config {
    /// The service's defaults, then the catalog's keys, then the service's overrides.
    pub keys: Properties,
    /// Ends in `/v1` and the service's prefix.
    pub base: Url,
    pub stores: StoreOptions,
    /// Whether the service has a say in `stores`.
    pub changes_stores: bool,
    pub headers: HeaderMap,
    /// `None` if the service lists none.
    endpoints: Option<HashSet<String>>,
}

impl Config {
    pub fn new(uri: &Url, own: &Properties, reply: &Value) -> Result<Self> {
        let (defaults, overrides) = (properties(&reply["defaults"]), properties(&reply["overrides"]));
        let own_stores = StoreOptions::parse(own)?;
        let stores =
            StoreOptions::from_service(&overrides)?.over(&own_stores).over(&StoreOptions::from_service(&defaults)?);
        let mut headers = HeaderMap::new();
        // A user with keys of their own may lack the right to vended ones, and the service would then refuse each table.
        if !own_stores.is_self_sufficient() {
            headers.insert(DELEGATION, HeaderValue::from_static("vended-credentials"));
        }
        for layer in [&defaults, own, &overrides] {
            headers.extend(headers_in(layer)?);
        }
        if headers.get(DELEGATION).is_some_and(HeaderValue::is_empty) {
            headers.remove(DELEGATION);
        }
        let keys: Properties = defaults.into_iter().chain(own.clone()).chain(overrides).collect();
        let uri = match keys.get("uri").map(|text| Url::parse(text)) {
            Some(Ok(moved)) if moved.origin() == uri.origin() => with_path(uri, moved.path()),
            _ => {
                // As with a redirect, the credentials would go to a host that the user did not name.
                tracing::warn!("a REST catalog names another host as its 'uri', which is not followed");
                uri.clone()
            }
        };
        let prefix = keys.get("prefix").into_iter().flat_map(|prefix| prefix.split('/'));
        let base = extended(&uri, ["v1"].into_iter().chain(prefix.filter(|part| !part.is_empty())));
        let listed = reply["endpoints"].as_array().filter(|endpoints| !endpoints.is_empty());
        let endpoints = listed.map(|all| all.iter().filter_map(Value::as_str).map(Into::into).collect());
        Ok(Self { keys, base, changes_stores: stores != own_stores, stores, headers, endpoints })
    }

    pub fn asks_for_credentials(&self) -> bool {
        self.headers.contains_key(DELEGATION)
    }

    /// `None` if the service lists no endpoints. `path` follows the prefix.
    pub fn lists(&self, method: &Method, path: &str) -> Option<bool> {
        Some(self.endpoints.as_ref()?.contains(&format!("{method} /v1/{{prefix}}/{path}")))
    }

    /// Refuses a request that is not among the endpoints that the service lists.
    pub fn check_offers(&self, method: &Method, url: &Url) -> Result<()> {
        let mut path: Vec<_> = url.path().strip_prefix(self.base.path()).unwrap_or_default().split('/').collect();
        match &mut path[..] {
            [_, "namespaces", namespace, kind, name, ..] => {
                (*namespace, *name) = ("{namespace}", if *kind == "views" { "{view}" } else { "{table}" });
            }
            [_, "namespaces", namespace, ..] => *namespace = "{namespace}",
            _ => {}
        }
        let path = path[1..].join("/");
        if self.lists(method, &path) == Some(false) {
            return Err(Error::unsupported(format!("the REST catalog lacks the endpoint {method} /v1/{path}")));
        }
        Ok(())
    }

    /// The specification counts this endpoint among those of a service that lists none.
    pub fn has_transactions(&self) -> bool {
        self.lists(&Method::POST, "transactions/commit").unwrap_or(true)
    }

    pub fn has_views(&self) -> Result<bool> {
        let is_claimed = flag(&self.keys, "view-endpoints-supported")?.unwrap_or(false);
        Ok(self.lists(&Method::GET, "namespaces/{namespace}/views").unwrap_or(is_claimed))
    }

    /// The levels of a namespace, as a path or a query has them before it is escaped.
    pub fn namespace(&self, levels: &[impl AsRef<str>]) -> String {
        let separator = self.keys.get("namespace-separator").map_or("%1F", String::as_str);
        let levels: Vec<_> = levels.iter().map(AsRef::as_ref).collect();
        levels.join(&percent_encoding::percent_decode_str(separator).decode_utf8_lossy())
    }
}

/// Some services send a flag or a number where the specification has text.
pub fn properties(object: &Value) -> Properties {
    let entries = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    entries.map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))).collect()
}

pub fn flag(keys: &Properties, key: &str) -> Result<Option<bool>> {
    let parsed = keys.get(key).map(|value| value.to_ascii_lowercase().parse()).transpose();
    parsed.map_err(|_| Error::invalid(format!("the catalog's '{key}' must be true or false")))
}

pub fn headers_in(keys: &Properties) -> Result<HeaderMap> {
    let header = |(key, value): (&String, &String)| {
        let name = HeaderName::try_from(key.strip_prefix(HEADER_PREFIX)?).ok();
        let header = name.zip(HeaderValue::try_from(value).ok());
        Some(header.ok_or_else(|| Error::invalid(format!("the catalog's '{key}' is no valid HTTP header"))))
    };
    keys.iter().filter_map(header).collect()
}

/// The URL is not echoed, since it may hold a password.
pub fn parse_url(key: &str, text: &str) -> Result<Url> {
    Url::parse(text).map_err(|error| Error::invalid(format!("the catalog's '{key}' is no URL: {error}")))
}

fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url
}

/// The segments must be escaped already.
pub fn extended(base: &Url, segments: impl IntoIterator<Item = impl std::fmt::Display>) -> Url {
    let start = base.path().trim_end_matches('/').to_owned();
    with_path(base, &segments.into_iter().fold(start, |path, next| format!("{path}/{next}")))
}
