//! What every Flight call passes on its way in and out, as HTTP: the access check, the session's headers, the guard
//! against panics, and the watch on its request stream.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow_flight::flight_service_server::FlightServiceServer;
use boathouse_base::error::Error;
use boathouse_base::status::panicked;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, SET_COOKIE};
use http::{HeaderValue, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tower::{Service, ServiceExt};

use super::body::Messages;
use super::sessions::COOKIE_NAME;
use crate::rpc::service::Rpc;
use crate::server::limits::MAX_MESSAGE_BYTES;
use crate::server::state::ServerState;

#[derive(Clone)]
pub struct Gate {
    state: Arc<ServerState>,
    inner: FlightServiceServer<Rpc>,
}

impl Gate {
    pub fn new(state: Arc<ServerState>) -> Self {
        let inner = FlightServiceServer::new(Rpc(Arc::clone(&state))).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Self { state, inner }
    }

    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let Self { state, inner } = self;
        let (mut parts, body) = request.into_parts();
        let method = parts.uri.path().rsplit('/').next().unwrap_or_default();
        let _running = state.calls.token();
        // DoGet stays open, so that a client can still learn the outcome of a write that has just committed.
        if state.calls.is_closed() && method != "DoGet" {
            return Err(Status::unavailable("the server is shutting down"));
        }

        let (is_handshake, is_upload) = (method == "Handshake", method == "DoPut");
        let peer = peer(&parts.extensions);
        let caller = state.sessions.identify(&parts.headers, peer, is_handshake).await;
        let caller = caller.inspect_err(|refusal| state.note_refusal(peer, refusal))?;
        let token_to_hand_over = (caller.is_new || is_handshake).then(|| caller.session.token.clone());
        parts.extensions.insert(caller);

        let messages = Messages::new(body, state.engine.clone(), state.limits.stream_idle);
        let body = if is_upload {
            parts.extensions.insert(messages.into_upload());
            Body::empty()
        } else {
            messages.into_body()
        };
        let call = AssertUnwindSafe(inner.oneshot(Request::from_parts(parts, body))).catch_unwind();
        let Some(outcome) = state.stopped.run_until_cancelled(call).await else {
            return Err(Status::unknown("the server shut down during the call. A write may have committed."));
        };
        let Ok(mut response) = outcome.map_err(|_| panicked())?;

        if let Some(token) = token_to_hand_over {
            let cookie = format!("{COOKIE_NAME}={token}; Path=/; HttpOnly");
            for (name, value) in [(AUTHORIZATION, format!("Bearer {token}")), (SET_COOKIE, cookie)] {
                response.headers_mut().entry(name).or_insert(HeaderValue::try_from(value).map_err(Error::internal)?);
            }
        }
        Ok(response)
    }
}

impl NamedService for Gate {
    const NAME: &'static str = FlightServiceServer::<Rpc>::NAME;
}

impl Service<Request<Body>> for Gate {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().serve(request).map(|outcome| Ok(outcome.unwrap_or_else(Status::into_http))).boxed()
    }
}

pub fn peer(extensions: &http::Extensions) -> Option<std::net::SocketAddr> {
    let under_tls = || extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
    extensions.get::<TcpConnectInfo>().or_else(under_tls)?.remote_addr()
}
