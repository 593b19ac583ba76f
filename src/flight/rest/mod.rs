//! The port of the Iceberg REST catalog: HTTP, with the users, TLS and limits of the Flight port.

mod sign_in;
mod tls;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use boathouse_base::error::{Error, Result};
use boathouse_engine::{RestCall, RestRefusal};
use bytes::Bytes;
use futures::FutureExt;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HOST, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tokio::time::timeout;

use crate::access::transport::peer;
use crate::server::ServerConfig;
use crate::server::limits::MAX_REST_BODY_BYTES;
use crate::server::listen::{bind, builder};
use crate::server::log::LogEntry;
use crate::server::state::ServerState;

const JSON: &str = "application/json";

/// Returns the service's URL.
pub fn start(state: &Arc<ServerState>, address: SocketAddr, config: &ServerConfig) -> Result<String> {
    let acceptor = config.tls.as_ref().map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
    let (incoming, address) = bind(address)?;
    let url = format!("{}://{address}", if acceptor.is_some() { "https" } else { "http" });
    let port = Arc::new(Port { state: state.clone(), trusts_loopback: config.users_file.is_none() && !config.no_auth });
    let service = tower::service_fn(move |request| port.clone().respond(request).map(Ok::<_, Infallible>));
    let (server, stopped) = (builder(&state.engine).accept_http1(true), state.stopped.clone().cancelled_owned());
    let served = match acceptor {
        Some(acceptor) => {
            server.serve_with_incoming_shutdown(service, tls::accept(acceptor, incoming), stopped).boxed()
        }
        None => server.serve_with_incoming_shutdown(service, incoming, stopped).boxed(),
    };
    tokio::spawn(
        served.map(|ended| ended.inspect_err(|error| tracing::error!(%error, "the Iceberg REST port failed"))),
    );
    Ok(url)
}

struct Port {
    state: Arc<ServerState>,
    /// Whoever connects is an admin, because they are on this machine.
    trusts_loopback: bool,
}

impl Port {
    async fn respond(self: Arc<Self>, request: Request<tonic::body::Body>) -> Response<Body> {
        let _running = self.state.calls.token();
        let (parts, body) = request.into_parts();
        let answered = self.state.stopped.run_until_cancelled(self.answer(&parts, Body::new(body))).await;
        match answered
            .unwrap_or_else(|| Err(refusal(503, "the server shut down during the call. A change may have committed.")))
        {
            Ok(Some(json)) => response(200, json),
            Ok(None) => response(204, Vec::new()),
            Err(refused) if parts.uri.path() == sign_in::PATH => {
                response(refused.status, sign_in::oauth_error(&refused))
            }
            Err(refused) => response(refused.status, refused.to_json()),
        }
    }

    async fn answer(&self, request: &Parts, body: Body) -> Result<Option<Vec<u8>>, RestRefusal> {
        let (state, uri, peer) = (&self.state, &request.uri, peer(&request.extensions));
        if state.calls.is_closed() {
            return Err(refusal(503, "the server is shutting down"));
        } else if self.trusts_loopback && !names_this_machine(request) {
            return Err(refusal(403, "without --users, this port answers only to localhost or an IP address"));
        } else if request.method == Method::POST && uri.path() == sign_in::PATH {
            let form = self.read(body, sign_in::MAX_FORM_BYTES).await?;
            return sign_in::issue_token(state, &request.headers, &form, peer).await.map(Some);
        }
        let caller = state
            .sessions
            .authenticate(&request.headers, peer)
            .await
            .map_err(|status| sign_in::refused(state, peer, &status))?;
        let call = RestCall::parse(request.method.as_str(), uri.path(), uri.query().unwrap_or_default());
        let call = call.map_err(|error| RestRefusal::from(&error))?;
        let call = call.ok_or_else(|| refusal(404, "there is no such route. GET /v1/config lists the endpoints."))?;
        // A web page can post any other type without asking first.
        let is_json = |value: &HeaderValue| {
            value.as_bytes().get(..JSON.len()).is_some_and(|it| it.eq_ignore_ascii_case(JSON.as_bytes()))
        };
        if request.method == Method::POST && !request.headers.get(CONTENT_TYPE).is_some_and(is_json) {
            return Err(refusal(415, "the request needs the header Content-Type: application/json"));
        }
        let body = self.read(body, MAX_REST_BODY_BYTES).await?;

        let entry = LogEntry::start(state, &caller);
        entry.subject.set_rest_call(&call);
        let answered = state.engine.answer_rest(&entry.process, call.clone(), body.into()).await;
        let (entry, json) = entry.unless_failed(answered).map_err(|error: Error| call.refusal(&error))?;
        entry.succeed(0, 0);
        Ok(json)
    }

    async fn read(&self, body: Body, max_bytes: usize) -> Result<Bytes, RestRefusal> {
        let read = timeout(self.state.limits.stream_idle, to_bytes(body, max_bytes)).await;
        let read = read.map_err(|_| refusal(408, "the request's body took too long to arrive"))?;
        read.map_err(|_| refusal(413, format!("the request's body was cut short, or has more than {max_bytes} bytes")))
    }
}

/// A web page reaches a loopback port by pointing a name of its own at it.
fn names_this_machine(request: &Parts) -> bool {
    let header = || Authority::try_from(request.headers.get(HOST)?.as_bytes()).ok();
    request.uri.authority().cloned().or_else(header).is_some_and(|authority| {
        authority.host().eq_ignore_ascii_case("localhost")
            || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn refusal(status: u16, message: impl Into<String>) -> RestRefusal {
    let kind = match status {
        401 => "NotAuthorizedException",
        403 => "ForbiddenException",
        503 => "ServiceUnavailableException",
        _ => "BadRequestException",
    };
    RestRefusal { status, kind, message: message.into() }
}

fn response(status: u16, json: Vec<u8>) -> Response<Body> {
    let mut response = Response::new(Body::from(json));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
