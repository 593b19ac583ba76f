//! Who is calling: signing in, and finding a session again by its bearer token or cookie.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use boathouse_base::commit_token::CommitToken;
use boathouse_base::error::{Error, Result};
use boathouse_base::settings::Settings;
use boathouse_engine::{Engine, Grants, Role, Session};
use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE, HeaderName, USER_AGENT};
use tokio::sync::Mutex;
use tonic::Status;

use super::users::Users;
use crate::rpc::registry::{Registry, random_key};
use crate::server::limits::Capacity;
use crate::wire::ResultForm;

pub const COOKIE_NAME: &str = "arrow_flight_session_id";
const TOKEN_PREFIX: &str = "bh_";
const TIME_ZONE: &str = "time_zone";
/// The header for [`TIME_ZONE`] that JDBC does not take for a property of its own.
const SESSION_TIME_ZONE: &str = "session_time_zone";

pub enum Access {
    /// Anyone may do anything.
    Open,
    Users(Users),
    /// The one caller is this process, an admin, and all its calls share a session.
    Embedded(Arc<ClientSession>),
}

pub struct ClientSession {
    pub token: String,
    pub state: Arc<Session>,
    /// The option headers that have been applied. A client repeats them on each call, which must not undo a USE or SET.
    applied_headers: Mutex<HashMap<&'static str, String>>,
}

impl ClientSession {
    pub fn new(user: &str, grants: impl Into<Grants>, defaults: &Settings) -> Arc<Self> {
        Arc::new(Self {
            token: format!("{TOKEN_PREFIX}{}", random_key()),
            state: Session::new(user, grants, defaults),
            applied_headers: Mutex::default(),
        })
    }
}

/// What a client's `user-agent` tells of its habits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    Adbc,
    /// JDBC, or the client that it is built on. Before release 19 the two look the same.
    Java,
    Other,
}

impl Driver {
    fn of(headers: &HeaderMap) -> Self {
        match values(headers, USER_AGENT).next().unwrap_or_default() {
            agent if agent.starts_with("ADBC Flight SQL Driver") => Self::Adbc,
            agent if agent.contains("grpc-java") => Self::Java,
            _ => Self::Other,
        }
    }
}

/// The sender of one call.
#[derive(Clone)]
pub struct Caller {
    pub session: Arc<ClientSession>,
    /// The call carried no session, so its reply hands this one over.
    pub is_new: bool,
    pub peer: Option<SocketAddr>,
    pub driver: Driver,
    /// The session's, as this call's headers have left it.
    pub commit_token: Option<CommitToken>,
    option_headers: Vec<(&'static str, String)>,
}

impl Caller {
    pub fn user(&self) -> &str {
        self.session.state.user()
    }

    /// Tells one client's calls from others': by their session, or else by their connection.
    pub fn client_key(&self) -> String {
        match self.peer.filter(|_| self.is_new) {
            Some(peer) => format!("{peer} {}", self.user()),
            None => self.session.token.clone(),
        }
    }

    /// Refuses what would be lost if the client does not keep the session that it is handed.
    pub fn require_session(&self, action: &str) -> Result<()> {
        if !self.is_new {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{action} needs a session, and this call carried no bearer token or cookie. Get a token from a Handshake \
             (in pyarrow: client.authenticate_basic_token(user, password), with any values if the server has no users \
             file) and send it as a header with every call."
        )))
    }

    /// JDBC, whose URL properties come as headers, shifts a timestamp by the offset of the zone that labels it.
    pub fn result_form(&self) -> ResultForm {
        let in_utc = self.driver == Driver::Java || self.option_header(TIME_ZONE).is_some();
        ResultForm { native_variant: self.session.state.settings().native_variant, in_utc }
    }

    pub fn require_owner(&self, owner: &str, thing: &str) -> Result<()> {
        if owner == self.user() {
            return Ok(());
        }
        Err(Error::permission_denied(format!("the {thing} belongs to another user")))
    }

    /// JDBC sends `schema=` as a header from its first call on, but `catalog=` later, as an action. So headers wait
    /// until a command needs them.
    pub async fn apply_option_headers(&mut self, engine: &Engine) -> Result<()> {
        let mut applied_headers = self.session.applied_headers.lock().await;
        for header in &self.option_headers {
            self.apply_header(engine, header, &mut applied_headers).await?;
        }
        self.commit_token = self.session.state.settings().commit_token;
        Ok(())
    }

    /// Sets an option so that no header of this call undoes it later.
    pub async fn set_option(&self, engine: &Engine, name: &str, value: Option<&str>) -> Result<()> {
        let mut applied_headers = self.session.applied_headers.lock().await;
        // A schema lies in a catalog, so that header cannot wait.
        if name.eq_ignore_ascii_case("schema")
            && let Some(catalog) = self.option_header("catalog")
        {
            self.apply_header(engine, catalog, &mut applied_headers).await?;
        }
        engine.set_option(&self.session.state, name, value).await?;
        applied_headers.extend(self.option_header(name).cloned());
        Ok(())
    }

    fn option_header(&self, name: &str) -> Option<&(&'static str, String)> {
        self.option_headers.iter().find(|(header, _)| header.eq_ignore_ascii_case(name))
    }

    async fn apply_header(
        &self,
        engine: &Engine,
        (name, value): &(&'static str, String),
        applied_headers: &mut HashMap<&'static str, String>,
    ) -> Result<()> {
        if applied_headers.get(name) != Some(value) {
            let applied = engine.set_option(&self.session.state, name, Some(value)).await;
            applied.map_err(|error| error.context(format!("header '{name}'")))?;
            applied_headers.insert(name, value.clone());
        }
        Ok(())
    }
}

pub struct Sessions {
    access: Access,
    defaults: Settings,
    active: Registry<Arc<ClientSession>>,
    /// Handed out, and not yet presented. Plain pyarrow leaves one behind at each call, and those must not push out
    /// the sessions in use.
    offered: Registry<Arc<ClientSession>>,
}

impl Sessions {
    pub fn new(access: Access, defaults: Settings, capacity: Capacity) -> Self {
        Self { access, defaults, active: Registry::new(capacity), offered: Registry::new(capacity) }
    }

    pub async fn identify(
        &self,
        headers: &HeaderMap,
        peer: Option<SocketAddr>,
        is_handshake: bool,
    ) -> Result<Caller, Status> {
        let (session, is_new) = self.find_or_start(headers, peer, is_handshake).await?;
        let driver = Driver::of(headers);
        check_time_zone_header(headers, driver)?;
        if is_new {
            let registry = if is_handshake { &self.active } else { &self.offered };
            registry.insert(session.token.clone(), Arc::clone(&session), 0);
        }
        Ok(Caller { session, is_new, peer, driver, commit_token: None, option_headers: option_headers(headers) })
    }

    /// For a call that hands no session over, and so must leave none behind.
    pub async fn authenticate(&self, headers: &HeaderMap, peer: Option<SocketAddr>) -> Result<Caller, Status> {
        let (session, _) = self.find_or_start(headers, peer, false).await?;
        Ok(Caller {
            session,
            is_new: false,
            peer,
            driver: Driver::Other,
            commit_token: None,
            option_headers: Default::default(),
        })
    }

    async fn find_or_start(
        &self,
        headers: &HeaderMap,
        peer: Option<SocketAddr>,
        is_handshake: bool,
    ) -> Result<(Arc<ClientSession>, bool), Status> {
        let basic = credentials(headers, "Basic").next();
        // An open server ignores a token that was meant for a proxy in front of it.
        let is_ours = |token: &&str| token.starts_with(TOKEN_PREFIX) || !matches!(self.access, Access::Open);
        let token = credentials(headers, "Bearer").find(is_ours).or_else(|| cookie(headers));
        let token = token.filter(|_| !(is_handshake && basic.is_some()));
        match (&self.access, basic, token) {
            (Access::Embedded(session), ..) => Ok((Arc::clone(session), false)),
            (Access::Users(users), Some(basic), _) => {
                let (name, grants) = sign_in(users, peer, basic).await?;
                match token.map(|token| self.resume(token)).transpose()? {
                    Some(session) if session.state.user() == name => Ok((session, false)),
                    _ => Ok((ClientSession::new(&name, grants, &self.defaults), true)),
                }
            }
            (_, _, Some(token)) => Ok((self.resume(token)?, false)),
            (Access::Open, _, None) => Ok((ClientSession::new("anonymous", Role::Admin, &self.defaults), true)),
            (Access::Users(_), None, None) => Err(Status::unauthenticated(
                "this server needs a user name and a password. Give them to your client, which signs in with them.",
            )),
        }
    }

    /// A lost session is never replaced quietly, since the next write could then go to another catalog's table.
    fn resume(&self, token: &str) -> Result<Arc<ClientSession>, Status> {
        let claim = || self.offered.get(token).inspect(|session| self.activate(session));
        self.active.get(token).or_else(claim).or_else(|| self.active.get(token)).ok_or_else(|| {
            Status::unauthenticated(
                "the session's token is wrong, has expired, or dates from before a restart. Connect again.",
            )
        })
    }

    fn activate(&self, session: &Arc<ClientSession>) {
        self.active.insert(session.token.clone(), Arc::clone(session), 0);
        self.offered.remove(&session.token);
    }

    pub fn close(&self, session: &ClientSession) {
        self.active.remove(&session.token);
        self.offered.remove(&session.token);
    }

    pub fn sweep(&self) {
        self.active.sweep(|_| false);
        self.offered.sweep(|_| false);
    }

    pub fn count(&self) -> usize {
        self.active.count()
    }
}

async fn sign_in(users: &Users, peer: Option<SocketAddr>, basic: &str) -> Result<(String, Grants), Status> {
    // ADBC leaves the padding off.
    let decoded =
        STANDARD_NO_PAD.decode(basic.trim_end_matches('=')).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let Some((name, password)) = decoded.as_deref().and_then(|pair| pair.split_once(':')) else {
        return Err(Status::unauthenticated("the Basic authorization header is not base64 of 'user:password'"));
    };
    match users.verify(peer.map(|peer| peer.ip()), name, password.into()).await? {
        Some(grants) => Ok((name.into(), grants)),
        None => Err(Status::unauthenticated("wrong user name or password")),
    }
}

fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = values(headers, AUTHORIZATION).filter_map(|value| value.split_once(' '));
    pairs.filter(move |(name, _)| name.eq_ignore_ascii_case(scheme)).map(|(_, secret)| secret.trim())
}

fn cookie(headers: &HeaderMap) -> Option<&str> {
    let pairs = values(headers, COOKIE).flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
    pairs
        .filter(|(name, _)| *name == COOKIE_NAME)
        .map(|(_, token)| token.trim_matches('"'))
        .find(|token| !token.is_empty())
}

fn option_headers(headers: &HeaderMap) -> Vec<(&'static str, String)> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let settings = Settings::default().entries().into_iter().map(|(name, _)| name);
        ["catalog", "schema"].into_iter().chain(settings).collect()
    });
    let value = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
    let zone = |name| value(SESSION_TIME_ZONE).filter(|_| name == TIME_ZONE);
    NAMES.iter().filter_map(|&name| Some((name, zone(name).or_else(|| value(name))?))).collect()
}

/// Avatica, on which JDBC's driver is built, takes these for the zone of its default calendar. It then shifts each
/// timestamp that it binds or reads, though not in every getter, so no server can make up for it.
fn check_time_zone_header(headers: &HeaderMap, driver: Driver) -> Result<()> {
    let shifts = |name: &&str| {
        let is_utc = |zone: &[u8]| [&b"UTC"[..], b"GMT", b"Etc/UTC"].iter().any(|utc| zone.eq_ignore_ascii_case(utc));
        headers.get(*name).is_some_and(|zone| !is_utc(zone.as_bytes()))
    };
    match [TIME_ZONE, "timezone"].into_iter().find(shifts).filter(|_| driver == Driver::Java) {
        Some(name) => Err(Error::invalid(format!(
            "with {name} in its URL, Arrow's JDBC driver shifts timestamps and dates. Write {SESSION_TIME_ZONE} instead."
        ))),
        None => Ok(()),
    }
}
