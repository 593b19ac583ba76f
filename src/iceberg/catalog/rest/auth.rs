//! How a request says who we are: OAuth2 tokens, a password, or SigV4.

use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{SigV4, StoreOptions};
use boathouse_table::Properties;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Client as Http, Request, RequestBuilder, Url};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::config::{extended, flag, parse_url};
use super::reply::{Reply, exchange, not_a_commit, transport_failure, while_throttled};

const SIGNING_NAME: &str = "rest.signing-name";
/// The keys for SigV4, each with the key for S3 that it overrides.
const SIGNING_KEYS: [(&str, &str); 4] = [
    ("rest.signing-region", "s3.region"),
    ("rest.access-key-id", "s3.access-key-id"),
    ("rest.secret-access-key", "s3.secret-access-key"),
    ("rest.session-token", "s3.session-token"),
];

fn has_auth_type(keys: &Properties, wanted: &str) -> bool {
    keys.get("rest.auth.type").is_some_and(|kind| kind.eq_ignore_ascii_case(wanted))
}

fn is_signed(keys: &Properties) -> Result<bool> {
    Ok(has_auth_type(keys, "sigv4") || flag(keys, "rest.sigv4-enabled")? == Some(true))
}

/// Refuses those of the catalog's own keys that would have no effect. A service's are meant for other clients too.
pub fn check_all_used(keys: &Properties) -> Result<()> {
    let mut signing = SIGNING_KEYS.iter().map(|(key, _)| *key).chain([SIGNING_NAME]);
    if !is_signed(keys)?
        && let Some(key) = signing.find(|key| keys.contains_key(*key))
    {
        return Err(Error::invalid(format!("'{key}' needs the 'rest.auth.type' sigv4")));
    } else if has_auth_type(keys, "oauth2") && !keys.contains_key("token") && !keys.contains_key("credential") {
        return Err(Error::invalid("the 'rest.auth.type' oauth2 needs a 'token' or a 'credential'"));
    }
    Ok(())
}

/// The headers and the signature that every request has. Not `Debug`, since it holds secrets.
pub struct Identity {
    headers: HeaderMap,
    pub token: Option<String>,
    basic: Option<(String, String)>,
    signer: Option<SigV4>,
    /// Masked in error messages, since a reply may quote them.
    secrets: Vec<String>,
}

impl Identity {
    pub fn new(keys: &Properties, stores: &StoreOptions, headers: HeaderMap) -> Result<Self> {
        let kind = keys.get("rest.auth.type").map(|kind| kind.to_ascii_lowercase());
        let has_token = keys.contains_key("token") || keys.contains_key("credential");
        let is_broken = |key: &&str| keys.get(*key).is_some_and(|value| value.contains(char::is_control));
        if let Some(key) = SIGNING_KEYS.iter().map(|(key, _)| *key).chain(["token"]).find(is_broken) {
            return Err(Error::invalid(format!("'{key}' must be one line of text")));
        }
        let [user, password] = ["username", "password"].map(|key| keys.get(&format!("rest.auth.basic.{key}")).cloned());
        let basic = match (kind.as_deref(), user, password) {
            (Some(kind @ ("none" | "basic")), ..) if has_token => {
                return Err(Error::invalid(format!("the 'rest.auth.type' {kind} takes no 'token' or 'credential'")));
            }
            (Some("basic"), Some(user), Some(password)) => Some((user, password)),
            (None | Some("none" | "oauth2" | "sigv4"), None, None) => None,
            (None | Some("none" | "oauth2" | "sigv4" | "basic"), ..) => {
                return Err(Error::invalid(
                    "the 'rest.auth.type' basic, 'rest.auth.basic.username' and 'rest.auth.basic.password' go together",
                ));
            }
            (Some(_), ..) => return Err(Error::unsupported("'rest.auth.type' must be none, basic, oauth2 or sigv4")),
        };
        let signer = is_signed(keys)?.then(|| signer(keys, stores)).transpose()?;
        // A header may be an API key, or a scheme and a token.
        let values = headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let mut secrets: Vec<_> = values.filter(|value| value.len() >= 8).map(String::from).collect();
        secrets.extend(basic.iter().map(|(_, password)| password.clone()));
        secrets.extend(keys.get("uri").and_then(|uri| Some(Url::parse(uri).ok()?.password()?.into())));
        Ok(Self { headers, token: keys.get("token").cloned(), basic, signer, secrets })
    }

    /// The request as it is sent, and the secrets in it.
    pub async fn authorize(&self, request: RequestBuilder, token: Option<&str>) -> Result<(Request, Vec<String>)> {
        let mut request = token.iter().fold(request, RequestBuilder::bearer_auth);
        if let Some((user, password)) = &self.basic {
            request = request.basic_auth(user, Some(password));
        }
        let (mut request, mut secrets) = self.with_headers(request)?;
        let authorization = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        secrets.extend(authorization.and_then(|value| Some(value.split_once(' ')?.1.into())));
        if let Some(signer) = &self.signer {
            // The signature takes this header, so Java's client moves a token to the other.
            if let Some(original) = request.headers_mut().remove(AUTHORIZATION) {
                request.headers_mut().insert("original-authorization", original);
            }
            let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default().to_vec();
            let (method, url) = (request.method().clone(), request.url().clone());
            secrets.extend(signer.sign(&method, &url, request.headers_mut(), body.into()).await?);
        }
        Ok((request, secrets))
    }

    fn with_headers(&self, request: RequestBuilder) -> Result<(Request, Vec<String>)> {
        let mut request = request.build().map_err(transport_failure)?;
        for (name, value) in &self.headers {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        Ok((request, self.secrets.clone()))
    }
}

/// The `rest.` keys come before those for S3.
fn signer(keys: &Properties, stores: &StoreOptions) -> Result<SigV4> {
    let own: Properties =
        SIGNING_KEYS.iter().filter_map(|(key, to)| Some(((*to).into(), keys.get(*key)?.clone()))).collect();
    if keys.contains_key("rest.access-key-id") != keys.contains_key("rest.secret-access-key") {
        return Err(Error::invalid("'rest.access-key-id' and 'rest.secret-access-key' must be given together"));
    } else if keys.contains_key("rest.session-token") && !keys.contains_key("rest.access-key-id") {
        return Err(Error::invalid("'rest.session-token' needs 'rest.access-key-id'"));
    }
    let service = keys.get(SIGNING_NAME).map_or("execute-api", String::as_str);
    SigV4::new(StoreOptions::parse(&own)?.over(stores), service)
}

/// Tokens for client credentials. They follow the catalog's own keys, so that a service cannot send the secret elsewhere.
pub struct OAuth {
    url: Url,
    form: Vec<(&'static str, String)>,
    secret: String,
    token: Mutex<Option<Token>>,
}

struct Token {
    value: String,
    renew_at: Option<Instant>,
}

impl OAuth {
    pub fn new(uri: &Url, keys: &Properties) -> Result<Option<Self>> {
        let Some(credential) = keys.get("credential") else { return Ok(None) };
        let (id, secret) = credential.split_once(':').map_or((None, &**credential), |(id, secret)| (Some(id), secret));
        let url = match keys.get("oauth2-server-uri") {
            Some(uri) => parse_url("oauth2-server-uri", uri)?,
            None => extended(uri, ["v1", "oauth", "tokens"]),
        };
        let get = |key| keys.get(key).map(String::as_str);
        let form = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", get("scope").or(Some("catalog"))),
            ("audience", get("audience")),
            ("resource", get("resource")),
        ];
        let form = form.into_iter().filter_map(|(field, value)| Some((field, value?.into()))).collect();
        let token = get("token").map(|value| Token { value: value.into(), renew_at: None });
        Ok(Some(Self { url, form, secret: secret.into(), token: Mutex::new(token) }))
    }

    /// The bearer token, which is fetched anew if it is about to expire or is the one just `refused`.
    pub async fn token(
        &self,
        http: &Http,
        identity: &Identity,
        max_wait: Duration,
        refused: Option<&str>,
    ) -> Result<String> {
        let mut held = self.token.lock().await;
        let is_good =
            |token: &&Token| Some(&*token.value) != refused && token.renew_at.is_none_or(|at| Instant::now() < at);
        if let Some(token) = held.as_ref().filter(is_good) {
            return Ok(token.value.clone());
        }
        let asked_at = Instant::now();
        let ask = || async {
            let (request, mut secrets) = identity.with_headers(http.post(self.url.clone()).form(&self.form))?;
            secrets.push(self.secret.clone());
            exchange(http, request, &secrets).await
        };
        let token = while_throttled(max_wait, ask).await.and_then(|reply| granted(&reply, asked_at));
        let token = token.map_err(|error| not_a_commit(error).context("cannot get a token"))?;
        Ok(held.insert(token).value.clone())
    }
}

fn granted(reply: &Reply, asked_at: Instant) -> Result<Token> {
    #[derive(Deserialize)]
    struct TokenResponse {
        access_token: String,
        expires_in: Option<u32>,
    }
    let is_refusal = matches!(reply.status.as_u16(), 400..=403);
    let kind = if is_refusal { ErrorKind::PermissionDenied } else { ErrorKind::Unavailable };
    reply.check().map_err(|error| error.with_kind(kind))?;
    let granted: TokenResponse = reply.json().map_err(|_| Error::unavailable("the reply holds no token"))?;
    let renew_at = granted.expires_in.map(|seconds| asked_at + Duration::from_secs(seconds.into()) * 4 / 5);
    Ok(Token { value: granted.access_token, renew_at })
}
