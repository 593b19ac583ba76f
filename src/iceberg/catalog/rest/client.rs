//! HTTP to a REST catalog: its addresses, and which requests are sent again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::StoreOptions;
use boathouse_table::{Properties, TableName};
use bytes::Bytes;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client as Http, Method, Url};
use serde::Serialize;
use tokio::sync::OnceCell;

use super::auth::{Identity, OAuth, check_all_used};
use super::config::{Config, extended, headers_in, parse_url};
use super::reply::{Reply, exchange, not_a_commit, transport_failure, while_throttled};
use crate::catalog::backend::levels;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_READ_TRIES: u32 = 4;

/// Not `Debug`, since it holds secrets.
pub struct Client {
    http: Http,
    uri: Url,
    keys: Properties,
    timeout: Duration,
    oauth: Option<OAuth>,
    configured: OnceCell<(Config, Identity)>,
}

struct Call {
    method: Method,
    url: Url,
    json: Option<Bytes>,
}

impl Client {
    pub fn new(uri: &str, keys: &Properties) -> Result<Self> {
        let uri = parse_url("uri", uri)?;
        let timeout = keys.get("request-timeout").map(|text| humantime::parse_duration(text)).transpose();
        let timeout = timeout
            .map_err(|_| Error::invalid("the catalog's 'request-timeout' must be a time such as 30s"))?
            .unwrap_or(DEFAULT_REQUEST_TIMEOUT);
        // A redirect could take the credentials to another host.
        let http = Http::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(timeout)
            .user_agent(concat!("boathouse/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(transport_failure)?;
        Ok(Self { http, oauth: OAuth::new(&uri, keys)?, uri, keys: keys.clone(), timeout, configured: OnceCell::new() })
    }

    /// The address of a resource. Each segment is escaped.
    pub async fn url(&self, segments: &[&str]) -> Result<Url> {
        // URLs drop or resolve these, escaped or not.
        if let Some(name) = segments.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            return Err(Error::invalid(format!("a REST catalog cannot have the name '{name}'")));
        }
        let base = &self.config().await?.base;
        // Some services decode a plus sign as a space, so all but the unreserved characters are escaped.
        const ESCAPED: &percent_encoding::AsciiSet =
            &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
        Ok(extended(base, segments.iter().map(|segment| percent_encoding::utf8_percent_encode(segment, ESCAPED))))
    }

    pub async fn in_database(&self, database: &str, rest: &[&str]) -> Result<Url> {
        let namespace = self.config().await?.namespace(&levels(database));
        self.url(&[&["namespaces", &namespace], rest].concat()).await
    }

    pub async fn table_url(&self, name: &TableName) -> Result<Url> {
        self.in_database(&name.database, &["tables", &name.table]).await
    }

    /// Loads a table with as little of its history as the service allows.
    pub async fn get_without_history(&self, name: &TableName) -> Result<Reply> {
        let mut url = self.table_url(name).await?;
        url.query_pairs_mut().append_pair("snapshots", "refs");
        self.get(url).await
    }

    pub async fn config(&self) -> Result<&Config> {
        Ok(&self.configured().await?.0)
    }

    async fn configured(&self) -> Result<&(Config, Identity)> {
        self.configured.get_or_try_init(|| Box::pin(self.configure())).await
    }

    async fn configure(&self) -> Result<(Config, Identity)> {
        let mut url = extended(&self.uri, ["v1", "config"]);
        if let Some(warehouse) = self.keys.get("warehouse") {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        // A 404 here is a wrong address, and must not pass for a missing table.
        let unusable = |error: Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Invalid => error.with_kind(ErrorKind::Unavailable),
            _ => error,
        };
        check_all_used(&self.keys)?;
        let stores = StoreOptions::parse(&self.keys)?;
        let identity = Identity::new(&self.keys, &stores, headers_in(&self.keys)?)?;
        let config = Config::new(&self.uri, &self.keys, &self.read(&identity, url).await?.json().map_err(unusable)?)?;
        // A service may advise a way to sign in, but ours has just worked, and is the one that we have keys for.
        let is_sign_in =
            |key: &str| key.starts_with("rest.auth.") || key == "rest.sigv4-enabled" || key == "credential";
        let mut keys = config.keys.clone();
        keys.retain(|key, _| !is_sign_in(key));
        keys.extend(self.keys.clone().into_iter().filter(|(key, _)| is_sign_in(key) || key == "uri"));
        let identity = Identity::new(&keys, &stores, config.headers.clone())?;
        Ok((config, identity))
    }

    pub async fn get(&self, url: Url) -> Result<Reply> {
        let (config, identity) = self.configured().await?;
        config.check_offers(&Method::GET, &url)?;
        self.read(identity, url).await
    }

    /// Reads are safe to repeat, so a passing failure is retried.
    async fn read(&self, identity: &Identity, url: Url) -> Result<Reply> {
        let call = Call { method: Method::GET, url, json: None };
        let send = || while_throttled(self.timeout, || self.send(identity, &call));
        for tries in 1..MAX_READ_TRIES {
            match send().await {
                Ok(reply) if reply.leaves_doubt() && !reply.is_throttled() => {}
                Err(error) if error.kind() == ErrorKind::CommitUnknown => {}
                settled => return settled,
            }
            tokio::time::sleep(Duration::from_millis(50) * tries * tries).await;
        }
        send().await.map_err(not_a_commit)
    }

    /// Sent again only if the service asks for that. The error is `CommitUnknown` if it may have acted on any try.
    pub async fn change(&self, method: Method, url: Url, body: Option<&impl Serialize>) -> Result<Reply> {
        let json = body.map(serde_json::to_vec).transpose().map_err(Error::internal)?.map(Bytes::from);
        let (config, identity) = self.configured().await?;
        config.check_offers(&method, &url)?;
        let (call, is_in_doubt) = (Call { method, url, json }, AtomicBool::new(false));
        let send = || async {
            let reply = self.send(identity, &call).await?;
            is_in_doubt.fetch_or(reply.leaves_doubt(), Ordering::Relaxed);
            Ok(reply)
        };
        let outcome = while_throttled(self.timeout, send).await;
        if !is_in_doubt.into_inner() {
            return outcome;
        }
        let success = outcome.and_then(|reply| reply.check().map(|()| reply));
        success.map_err(|error| error.with_kind(ErrorKind::CommitUnknown))
    }

    async fn send(&self, identity: &Identity, call: &Call) -> Result<Reply> {
        let Some(oauth) = &self.oauth else { return self.send_with(identity, call, identity.token.as_deref()).await };
        let token = oauth.token(&self.http, identity, self.timeout, None).await?;
        let reply = self.send_with(identity, call, Some(&token)).await?;
        // 419 is the specification's status for an expired token.
        if !matches!(reply.status.as_u16(), 401 | 419) {
            return Ok(reply);
        }
        let token = oauth.token(&self.http, identity, self.timeout, Some(&token)).await?;
        self.send_with(identity, call, Some(&token)).await
    }

    async fn send_with(&self, identity: &Identity, call: &Call, token: Option<&str>) -> Result<Reply> {
        let mut url = call.url.clone();
        // Services disagree on whether a plus sign is a space, and a signature needs them to agree.
        url.set_query(call.url.query().map(|query| query.replace('+', "%20")).as_deref());
        let mut request = self.http.request(call.method.clone(), url);
        if let Some(json) = &call.json {
            request = request.header(CONTENT_TYPE, "application/json").body(json.clone());
        }
        let (request, secrets) = identity.authorize(request, token).await?;
        exchange(&self.http, request, &secrets).await
    }
}
