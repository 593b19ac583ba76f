//! HTTP to object stores: where it runs, how it retries, and what is taken out of replies.

use std::time::Duration;

use async_trait::async_trait;
use boathouse_base::error::Error;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
    SpawnedReqwestConnector,
};
use object_store::{ClientOptions, Result, RetryConfig};
use tokio::runtime::Handle;
use url::Url;

use crate::options::redact;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const SECRET_HEADERS: [&str; 3] =
    ["authorization", "x-amz-security-token", "x-amz-server-side-encryption-customer-key"];

pub(super) fn retries() -> RetryConfig {
    RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(60), ..Default::default() }
}

pub(super) fn client_options(endpoint: Option<&Url>) -> ClientOptions {
    let is_plain = endpoint.is_some_and(|url| url.scheme() == "http");
    ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(is_plain)
}

/// The value of the catalog's `key`. It is HTTPS unless it says otherwise.
pub(super) fn endpoint_url(key: &str, endpoint: &str) -> Result<Url, Error> {
    let text = if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") };
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).is_none()
    };
    let refuse =
        || Error::invalid(format!("{key} must be an http:// or https:// URL with no user name, password or query"));
    Url::parse(&text).ok().filter(is_usable).ok_or_else(refuse)
}

/// Runs all requests on one runtime, so that pooled connections outlive the statement that opened them.
#[derive(Clone, Debug)]
pub(super) struct Connector(pub Option<Handle>);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> Result<HttpClient> {
        Ok(HttpClient::new(EditedReplies(match &self.0 {
            Some(runtime) => SpawnedReqwestConnector::new(runtime.clone()).connect(options)?,
            None => ReqwestConnector::default().connect(options)?,
        })))
    }
}

/// Escapes each listed key, so that the library takes it for one segment and leaves it as it is. From a failure it
/// takes the request's own secrets, which may have been renewed and forgotten by the time that it is reported.
#[derive(Debug)]
struct EditedReplies(HttpClient);

#[async_trait]
impl HttpService for EditedReplies {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut pairs = request.uri().query().unwrap_or_default().split('&');
        let is_listing = pairs.any(|pair| pair == "list-type=2" || pair == "comp=list");
        let secrets = secrets_in(&request);
        let response = self.0.execute(request).await?;
        if !is_listing && response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        let edited = if head.status.is_success() { escape_keys(&text) } else { redact(text, secrets.into_iter()) };
        Ok(HttpResponse::from_parts(head, edited.into()))
    }
}

fn secrets_in(request: &HttpRequest) -> Vec<String> {
    let headers = SECRET_HEADERS.iter().filter_map(|name| request.headers().get(*name)?.to_str().ok());
    let in_headers = headers.map(|value| match value.split_once("Credential=") {
        Some((_, scope)) => scope.split('/').next().unwrap_or(scope).to_owned(),
        None => value.rsplit(' ').next().unwrap_or(value).to_owned(),
    });
    let pairs = request.uri().query().unwrap_or_default().split('&');
    let signatures = pairs.filter_map(|pair| pair.strip_prefix("sig="));
    let spellings = |text: &str| [text.into(), percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()];
    in_headers.chain(signatures.flat_map(spellings)).collect()
}

fn escape_keys(listing: &str) -> String {
    let escape = |element: &str| match element.split_once('>') {
        Some((tag @ ("Key" | "Name" | "Prefix"), text)) => {
            format!("{tag}>{}", text.replace('%', "%25").replace('/', "%2F"))
        }
        _ => element.into(),
    };
    listing.split('<').map(escape).collect::<Vec<_>>().join("<")
}

pub(super) fn unescape(key: &str) -> String {
    key.replace("%2F", "/").replace("%25", "%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_a_listing() {
        assert_eq!(escape_keys("<A>a/b</A><Key>/a//%2F/</Key>"), "<A>a/b</A><Key>%2Fa%2F%2F%252F%2F</Key>");
        assert_eq!(unescape("%2Fa%2F%2F%252F%2F"), "/a//%2F/");
        assert_eq!(crate::bucket::path_of("a//b%2F/").unwrap().as_ref(), "a//b%2F/");
    }

    #[test]
    fn a_requests_secrets_are_found() {
        let request = http::Request::get("http://a.invalid/b?sv=1&sig=c%2Bd")
            .header("authorization", "AWS4-HMAC-SHA256 Credential=id/2027/r, Signature=0")
            .header("x-amz-security-token", "token");
        assert_eq!(secrets_in(&request.body(String::new().into()).unwrap()), ["id", "token", "c%2Bd", "c+d"]);
    }
}
