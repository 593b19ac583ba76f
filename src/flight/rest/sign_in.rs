//! OAuth2's client credentials flow, in which the client's id and secret are a user's name and password.

use std::collections::HashMap;
use std::net::SocketAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use boathouse_engine::RestRefusal;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use serde_json::json;
use tonic::{Code, Status};

use super::refusal;
use crate::server::state::ServerState;

pub const PATH: &str = "/v1/oauth/tokens";
pub const MAX_FORM_BYTES: usize = 64 << 10;
/// Java renews a token by this grant, with the old one or the password in the header.
const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
/// A token lasts as long as its session. Clients renew it this often, which also gets them a new one after a restart.
const RENEW_AFTER_SECONDS: u32 = 600;

pub async fn issue_token(
    state: &ServerState,
    headers: &HeaderMap,
    form: &[u8],
    peer: Option<SocketAddr>,
) -> Result<Vec<u8>, RestRefusal> {
    let form: HashMap<_, _> = url::form_urlencoded::parse(form).collect();
    if !form.get("grant_type").is_some_and(|grant| grant == "client_credentials" || grant == TOKEN_EXCHANGE) {
        return Err(refusal(400, "grant_type must be client_credentials"));
    }
    let mut headers = headers.clone();
    if let Some(secret) = form.get("client_secret") {
        let pair = STANDARD.encode(format!("{}:{secret}", form.get("client_id").map_or("", |id| id)));
        let basic = HeaderValue::try_from(format!("Basic {pair}")).map_err(|error| refusal(400, error.to_string()))?;
        headers.insert(AUTHORIZATION, basic);
    }
    let caller = state.sessions.identify(&headers, peer, true).await.map_err(|status| refused(state, peer, &status))?;
    let token = json!({
        "access_token": caller.session.token,
        "token_type": "bearer",
        "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "expires_in": RENEW_AFTER_SECONDS,
    });
    Ok(token.to_string().into())
}

pub fn refused(state: &ServerState, peer: Option<SocketAddr>, status: &Status) -> RestRefusal {
    state.note_refusal(peer, status);
    refusal(if status.code() == Code::Unauthenticated { 401 } else { 503 }, status.message())
}

pub fn oauth_error(refused: &RestRefusal) -> Vec<u8> {
    let error = if refused.status == 401 { "invalid_client" } else { "invalid_request" };
    json!({"error": error, "error_description": refused.message}).to_string().into()
}
