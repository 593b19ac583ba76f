//! Both ends of a call show that they hold the cluster's secret, which itself never travels.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use boathouse_base::error::{Error, Result};
use http::{HeaderMap, HeaderValue};
use ring::hmac;

const CHALLENGE: &str = "boathouse-challenge";
const PROOF: &str = "boathouse-proof";
/// A proof can be overheard, so a short secret could be found by trying.
const MIN_SECRET_BYTES: usize = 16;
/// How long a proof is good for, and so how far the machines' clocks may differ.
const MAX_AGE: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Secret(hmac::Key);

/// Signed too, so that a caller's proof cannot be sent back as the answer.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Caller,
    Worker,
}

/// The time of a call and a random number.
pub(super) struct Challenge(String);

impl Challenge {
    pub fn new() -> Self {
        Self(format!("{}.{:x}", now_seconds(), rand::random::<u128>()))
    }

    /// `None` unless the call has a recent one.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let text = headers.get(CHALLENGE)?.to_str().ok()?;
        let seconds: u64 = text.split_once('.')?.0.parse().ok()?;
        (seconds.abs_diff(now_seconds()) <= MAX_AGE.as_secs()).then(|| Self(text.into()))
    }

    fn signed_by(&self, side: Side) -> Vec<u8> {
        [&[side as u8], self.0.as_bytes()].concat()
    }
}

impl Secret {
    pub fn new(text: &str) -> Result<Self> {
        if text.len() < MIN_SECRET_BYTES {
            return Err(Error::invalid(format!(
                "set BOATHOUSE_CLUSTER_SECRET to the same random text of {MIN_SECRET_BYTES} characters or more, for the \
                 server and for every worker."
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    pub(super) fn prove(&self, side: Side, challenge: &Challenge, headers: &mut HeaderMap) {
        let proof = BASE64.encode(hmac::sign(&self.0, &challenge.signed_by(side)));
        for (name, text) in [(CHALLENGE, &challenge.0), (PROOF, &proof)] {
            headers.extend(HeaderValue::from_str(text).ok().map(|value| (http::HeaderName::from_static(name), value)));
        }
    }

    pub(super) fn is_proven(&self, side: Side, challenge: &Challenge, headers: &HeaderMap) -> bool {
        let proof = headers.get(PROOF).and_then(|proof| BASE64.decode(proof).ok());
        proof.is_some_and(|proof| hmac::verify(&self.0, &challenge.signed_by(side), &proof).is_ok())
    }
}

fn now_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_secret_side_and_recent_challenge() {
        let (secret, other) = (Secret::new("0123456789abcdef").unwrap(), Secret::new("0123456789abcdeg").unwrap());
        let mut headers = HeaderMap::new();
        secret.prove(Side::Caller, &Challenge::new(), &mut headers);
        let challenge = Challenge::of(&headers).unwrap();
        assert!(secret.is_proven(Side::Caller, &challenge, &headers));
        assert!(!other.is_proven(Side::Caller, &challenge, &headers));
        assert!(!secret.is_proven(Side::Worker, &challenge, &headers));
        assert!(!secret.is_proven(Side::Caller, &Challenge::new(), &headers));

        let mut headers = HeaderMap::new();
        secret.prove(Side::Caller, &Challenge(format!("{}.1", now_seconds() - 3600)), &mut headers);
        assert!(Challenge::of(&headers).is_none());
    }
}
