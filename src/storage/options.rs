//! A catalog's keys for object stores, in the spellings of Iceberg, PyIceberg and Paimon.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use boathouse_base::error::{Error, Result};

use crate::{azure, gcs, s3};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Setting,
    Flag,
    /// Says who we are. Those of one store come from one source, and are never mixed with another's.
    Credential,
    /// When the credentials end, in milliseconds since 1970.
    Expiry,
    /// A credential that lies on the server's machine, so that a service may not choose it.
    Local,
}

/// A key's own name, which starts with its store's, and its other spellings.
pub(super) struct Key(pub &'static str, pub Kind, pub &'static [&'static str]);

/// Keys that a service may hand out, and that must not be passed over.
const REFUSED: &[&str] = &["gcs.encryption-key", "gcs.decryption-key"];
/// Paimon takes each of these for `s3.`.
const S3_PREFIXES: &[&str] = &["fs.s3a.", "s3a."];

/// How to reach object stores. Each key is held under its own name, with `@account` if it is for one Azure account.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct StoreOptions(BTreeMap<String, String>);

impl std::fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

fn all_keys() -> impl Iterator<Item = &'static Key> {
    s3::KEYS.iter().chain(gcs::KEYS).chain(azure::KEYS)
}

/// The name under which a key is held.
fn own_name(spelled: &str) -> Option<String> {
    let in_s3 = S3_PREFIXES.iter().find_map(|prefix| spelled.strip_prefix(prefix)).map(|rest| format!("s3.{rest}"));
    let spelled = in_s3.as_deref().unwrap_or(spelled);
    all_keys().find_map(|Key(name, _, others)| {
        others.iter().chain([name]).find_map(|spelling| match spelling.strip_suffix('*') {
            Some(start) => {
                let account = spelled.strip_prefix(start)?.split('.').next()?;
                Some(format!("{name}@{}", account.to_ascii_lowercase()))
            }
            None => (*spelling == spelled).then(|| (*name).to_owned()),
        })
    })
}

fn kind_of(name: &str) -> Kind {
    let name = name.split('@').next().unwrap_or(name);
    all_keys().find(|key| key.0 == name).map_or(Kind::Setting, |key| key.1)
}

fn is_credential(name: &str) -> bool {
    matches!(kind_of(name), Kind::Credential | Kind::Expiry | Kind::Local)
}

fn store_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl StoreOptions {
    pub fn knows(key: &str) -> bool {
        own_name(key).is_some()
    }

    /// Takes the keys that it [knows](Self::knows). No error repeats a value.
    pub fn parse<'a>(keys: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let (mut options, mut general) = (Self::default(), Self::default());
        for (key, value) in keys {
            let Some(name) = own_name(key) else { continue };
            let refuse = |wanted: &str| Err(Error::invalid(format!("'{key}' must be {wanted}")));
            let value = match kind_of(&name) {
                Kind::Flag => match value.to_ascii_lowercase() {
                    flag if flag == "true" || flag == "false" => flag,
                    _ => return refuse("true or false"),
                },
                Kind::Expiry if value.parse::<u64>().is_err() => return refuse("milliseconds since 1970"),
                // The library panics on a header that it cannot send.
                _ if value.chars().any(|c| c.is_ascii_control()) => return refuse("one line of text"),
                _ if name == s3::SSE_TYPE => match s3::encryption_type(value) {
                    Some(known) => known.into(),
                    None => return refuse("none, s3, kms, dsse-kms or custom"),
                },
                _ => value.clone(),
            };
            // A `client.` key is for all of AWS, and gives way to one for S3.
            let layer = if key.starts_with("client.") { &mut general } else { &mut options };
            for (name, value) in azure::unpack(name, value).map_err(|error| error.context(format_args!("'{key}'")))? {
                if layer.0.insert(name.clone(), value.clone()).is_some_and(|other| other != value) {
                    return Err(Error::invalid(format!("'{key}' and another spelling of '{name}' differ. Keep one.")));
                }
            }
        }
        Ok(options.over(&general))
    }

    /// For the keys that a REST catalog hands out, among which are many for other clients.
    pub fn from_service(keys: &BTreeMap<String, String>) -> Result<Self> {
        if let Some(key) = REFUSED.iter().find(|key| keys.contains_key(**key)) {
            return Err(Error::unsupported(format!("the REST catalog asks for '{key}', which is not supported")));
        }
        let is_taken = |key: &str| own_name(key).is_some_and(|name| kind_of(&name) != Kind::Local);
        let mut options = Self::parse(keys.iter().filter(|(key, value)| !value.is_empty() && is_taken(key)))
            .map_err(|error| error.context("in the REST catalog's keys for storage"))?;
        // A service can ask for encryption, but cannot turn the catalog's off.
        options.0.retain(|name, value| name != s3::SSE_TYPE || value != "none");
        Ok(options)
    }

    /// These options, and those of `lower` that they leave open.
    pub fn over(mut self, lower: &Self) -> Self {
        let is_ours = |name: &str| {
            let has_credentials = |ours: &String| store_of(ours) == store_of(name) && is_credential(ours);
            // A key belongs to its type of encryption.
            let has_encryption = name == s3::SSE_KEY
                && self.0.contains_key(s3::SSE_TYPE)
                && self.get(s3::SSE_TYPE) != lower.get(s3::SSE_TYPE);
            self.0.contains_key(name) || has_encryption || (is_credential(name) && self.0.keys().any(has_credentials))
        };
        let added: Vec<_> = lower.0.iter().filter(|(name, _)| !is_ours(name)).collect();
        self.0.extend(added.into_iter().map(|(name, value)| (name.clone(), value.clone())));
        self
    }

    pub fn without_credentials(mut self) -> Self {
        self.0.retain(|name, _| !is_credential(name));
        self
    }

    /// Whether a store can be reached with no help from a catalog: by these keys, or by the `AWS_*` variables.
    pub fn is_self_sufficient(&self) -> bool {
        self.has_credentials() || s3::from_environment().is_some()
    }

    pub(super) fn has_credentials(&self) -> bool {
        self.0.keys().any(|name| is_credential(name))
    }

    /// What an open store depends on. It asks for its credentials at each request.
    pub(super) fn shape(&self) -> Self {
        let kept = |name: &str, value: &String| if is_credential(name) { String::new() } else { value.clone() };
        Self(self.0.iter().map(|(name, value)| (name.clone(), kept(name, value))).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn is_set(&self, flag: &str) -> bool {
        self.get(flag) == Some("true")
    }

    pub(super) fn expires_at(&self) -> Option<SystemTime> {
        let times = self.0.iter().filter(|(name, _)| kind_of(name) == Kind::Expiry);
        let earliest_ms = times.filter_map(|(_, value)| value.parse().ok()).min()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(earliest_ms))
    }

    /// Stores and catalogs quote the request, keys and all, in some of their errors.
    pub fn redact(&self, message: String) -> String {
        let is_secret = |name: &str| kind_of(name) == Kind::Credential || name == s3::SSE_KEY;
        let given = self.0.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone());
        let inherited = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(std::env::var);
        redact(message, given.chain(inherited.into_iter().flatten()))
    }
}

/// A very short secret is left alone, since it would match ordinary words.
pub(super) fn redact(message: String, secrets: impl Iterator<Item = String>) -> String {
    secrets.filter(|secret| secret.len() >= 8).fold(message, |message, secret| message.replace(&secret, "***"))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn map(keys: &[(&str, &str)]) -> BTreeMap<String, String> {
        keys.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    pub fn options(keys: &[(&str, &str)]) -> StoreOptions {
        StoreOptions::parse(&map(keys)).unwrap()
    }

    #[test]
    fn spellings_agree() {
        for key in ["s3.access_key", "s3.access-key", "fs.s3a.access.key", "s3a.access-key", "client.access-key-id"] {
            assert_eq!(options(&[(key, "a")]).get("s3.access-key-id"), Some("a"), "{key}");
        }
        assert_eq!(options(&[("client.region", "a"), ("s3.region", "b")]).get("s3.region"), Some("b"));
        let hadoop = options(&[("fs.azure.account.key.Lake.blob.core.windows.net", "k")]);
        assert_eq!(hadoop.get("adls.account-key@lake"), Some("k"));
    }

    #[test]
    fn bad_values_are_named_and_not_shown() {
        for keys in [
            &[("s3.access_key", "hidden"), ("s3.access-key-id", "other")][..],
            &[("s3.session-token", "hidden\n")],
            &[("s3.sse.type", "hidden")],
            &[("s3.path-style-access", "hidden")],
            &[("adls.connection-string", "hidden")],
        ] {
            let message = StoreOptions::parse(&map(keys)).unwrap_err().to_string();
            assert!(message.contains(keys[0].0) && !message.contains("hidden"), "{message}");
        }
    }

    #[test]
    fn credentials_of_two_sources_are_not_mixed() {
        let lower = options(&[("s3.session-token", "old"), ("s3.region", "r"), ("gcs.oauth2.token", "g")]);
        let merged = options(&[("s3.access-key-id", "new")]).over(&lower);
        assert_eq!(merged, options(&[("s3.access-key-id", "new"), ("s3.region", "r"), ("gcs.oauth2.token", "g")]));
    }

    #[test]
    fn a_service_names_no_local_file_and_no_key_that_we_would_skip() {
        let keyfile = map(&[("fs.gs.auth.service.account.json.keyfile", "/a"), ("clients", "4")]);
        assert_eq!(StoreOptions::from_service(&keyfile).unwrap(), StoreOptions::default());
        let refusal = StoreOptions::from_service(&map(&[("gcs.encryption-key", "k")])).unwrap_err();
        assert!(refusal.to_string().contains("gcs.encryption-key"));
    }

    #[test]
    fn encryption_comes_from_one_source_and_is_not_turned_off() {
        let (own, kms) = (options(&[("s3.sse.type", "s3")]), options(&[("s3.sse.type", "kms"), ("s3.sse.key", "k")]));
        assert_eq!(own.clone().over(&kms), own);
        assert_eq!(StoreOptions::from_service(&map(&[("s3.sse.type", "none")])).unwrap().over(&kms), kms);
    }

    #[test]
    fn keys_stay_out_of_messages() {
        let options = options(&[("s3.secret_key", "very-secret-key")]);
        assert!(!format!("{options:?}").contains("very"));
        assert_eq!(options.redact("<Key>very-secret-key</Key>".into()), "<Key>***</Key>");
    }
}
