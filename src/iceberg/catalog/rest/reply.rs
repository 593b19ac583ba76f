//! A service's replies: their errors, and the waits that they ask for.

use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result, root_cause};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client as Http, Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_MESSAGE_CHARS: usize = 500;
const MAX_THROTTLED_TRIES: u32 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
    /// What the service says of a failure, without our secrets.
    pub error_message: String,
    pub retry_after: Option<Duration>,
}

pub async fn exchange(http: &Http, request: Request, secrets: &[String]) -> Result<Reply> {
    let response = http.execute(request).await.map_err(transport_failure)?;
    let status = response.status();
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| wait_in(value.to_str().ok()?, Utc::now()));
    let body = response.bytes().await.map_err(transport_failure)?;
    let mut error_message = String::new();
    if !status.is_success() {
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let places = [&json["error"]["message"], &json["error_description"], &json["error"], &json["message"]];
        error_message = places.iter().find_map(|place| place.as_str()).unwrap_or_default().into();
        for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
            error_message = error_message.replace(secret, "***");
        }
    }
    Ok(Reply { status, body, error_message: error_message.chars().take(MAX_MESSAGE_CHARS).collect(), retry_after })
}

/// `Retry-After` holds seconds or a date.
fn wait_in(header: &str, now: DateTime<Utc>) -> Option<Duration> {
    let until_date = || Some((DateTime::parse_from_rfc2822(header).ok()?.to_utc() - now).to_std().unwrap_or_default());
    header.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// Sends again for as long as the service asks for that, and the waits end within `max_wait`.
pub async fn while_throttled<Sent>(max_wait: Duration, send: impl Fn() -> Sent) -> Result<Reply>
where
    Sent: Future<Output = Result<Reply>>,
{
    let started = Instant::now();
    for tries in 1..MAX_THROTTLED_TRIES {
        let reply = send().await?;
        let backoff = (FIRST_BACKOFF * (1 << tries)).mul_f64(rand::random_range(0.5..1.0));
        let wait = reply.retry_after.map_or(backoff, |asked| asked.max(FIRST_BACKOFF));
        if !reply.is_throttled() || wait > max_wait.saturating_sub(started.elapsed()) {
            return Ok(reply);
        }
        tokio::time::sleep(wait).await;
    }
    send().await
}

impl Reply {
    /// The specification allows any request to be repeated after a 503 with `Retry-After`.
    pub fn is_throttled(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status == StatusCode::SERVICE_UNAVAILABLE && self.retry_after.is_some())
    }

    /// Whether the service may have acted on a request that it reports as failed.
    pub fn leaves_doubt(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::REQUEST_TIMEOUT
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.check()?;
        // The parser's message could quote a secret.
        let garbled = |error: serde_json::Error| {
            Error::unavailable(format!("the REST catalog's reply is malformed at byte {}", error.column()))
        };
        serde_json::from_slice(&self.body).map_err(garbled)
    }

    pub fn check(&self) -> Result<()> {
        let kind = match self.status.as_u16() {
            200..=299 => return Ok(()),
            400 | 422 => ErrorKind::Invalid,
            401 | 403 | 419 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            405 | 406 => ErrorKind::Unsupported,
            409 => ErrorKind::AlreadyExists,
            _ => ErrorKind::Unavailable,
        };
        let wait = self.retry_after.map(|wait| format!(" (retry after {} s)", wait.as_secs())).unwrap_or_default();
        let separator = if self.error_message.is_empty() { "" } else { ": " };
        Err(Error::new(
            kind,
            format!("the REST catalog answered {}{wait}{separator}{}", self.status, self.error_message),
        ))
    }
}

pub fn transport_failure(error: reqwest::Error) -> Error {
    let was_not_sent = error.is_connect() || error.is_builder();
    let cause = root_cause(&error.without_url());
    if was_not_sent {
        Error::unavailable(format!("the REST catalog cannot be reached: {cause}"))
    } else {
        Error::new(ErrorKind::CommitUnknown, format!("the REST catalog did not answer: {cause}"))
    }
}

/// For a request that changes nothing, no answer is only a failure.
pub fn not_a_commit(error: Error) -> Error {
    if error.kind() == ErrorKind::CommitUnknown { error.with_kind(ErrorKind::Unavailable) } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |header| wait_in(header, "2024-01-01T00:00:00Z".parse().unwrap()).map(|wait| wait.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Mon, 01 Jan 2024 00:01:00 GMT"), Some(60));
        assert_eq!(seconds("Sun, 31 Dec 2023 00:00:00 GMT"), Some(0));
        assert_eq!(seconds("-1"), None);
    }
}
