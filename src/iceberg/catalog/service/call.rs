//! The protocol's routes, and the status and type that it gives each error.

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::status::shorten;
use boathouse_table::TableName;
use percent_encoding::percent_decode_str;
use serde_json::json;

const MAX_MESSAGE_BYTES: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Catalog,
    Namespace,
    Table,
    View,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    List,
    Create,
    Load,
    Exists,
    Update,
    Drop,
    Rename,
    Register,
    ReportMetrics,
    UpdateSeveral,
}

/// The one bad request that has a status of its own.
pub const SET_AND_REMOVED: &str = "a property cannot be both set and removed";

const CONFIG: &str = "/v1/config";

/// As the protocol's specification spells them.
const ROUTES: [(&str, &str, Verb, Subject); 24] = [
    ("GET", CONFIG, Verb::Load, Subject::Catalog),
    ("GET", "/v1/{prefix}/namespaces", Verb::List, Subject::Namespace),
    ("POST", "/v1/{prefix}/namespaces", Verb::Create, Subject::Namespace),
    ("GET", "/v1/{prefix}/namespaces/{namespace}", Verb::Load, Subject::Namespace),
    ("HEAD", "/v1/{prefix}/namespaces/{namespace}", Verb::Exists, Subject::Namespace),
    ("DELETE", "/v1/{prefix}/namespaces/{namespace}", Verb::Drop, Subject::Namespace),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/properties", Verb::Update, Subject::Namespace),
    ("GET", "/v1/{prefix}/namespaces/{namespace}/tables", Verb::List, Subject::Table),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/tables", Verb::Create, Subject::Table),
    ("GET", "/v1/{prefix}/namespaces/{namespace}/tables/{table}", Verb::Load, Subject::Table),
    ("HEAD", "/v1/{prefix}/namespaces/{namespace}/tables/{table}", Verb::Exists, Subject::Table),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/tables/{table}", Verb::Update, Subject::Table),
    ("DELETE", "/v1/{prefix}/namespaces/{namespace}/tables/{table}", Verb::Drop, Subject::Table),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/tables/{table}/metrics", Verb::ReportMetrics, Subject::Table),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/register", Verb::Register, Subject::Table),
    ("POST", "/v1/{prefix}/tables/rename", Verb::Rename, Subject::Table),
    ("POST", "/v1/{prefix}/transactions/commit", Verb::UpdateSeveral, Subject::Table),
    ("GET", "/v1/{prefix}/namespaces/{namespace}/views", Verb::List, Subject::View),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/views", Verb::Create, Subject::View),
    ("GET", "/v1/{prefix}/namespaces/{namespace}/views/{view}", Verb::Load, Subject::View),
    ("HEAD", "/v1/{prefix}/namespaces/{namespace}/views/{view}", Verb::Exists, Subject::View),
    ("POST", "/v1/{prefix}/namespaces/{namespace}/views/{view}", Verb::Update, Subject::View),
    ("DELETE", "/v1/{prefix}/namespaces/{namespace}/views/{view}", Verb::Drop, Subject::View),
    ("POST", "/v1/{prefix}/views/rename", Verb::Rename, Subject::View),
];

pub fn endpoints() -> Vec<String> {
    ROUTES.iter().filter(|route| route.1 != CONFIG).map(|(method, path, ..)| format!("{method} {path}")).collect()
}

/// What a request's method and URL ask for.
#[derive(Clone, Debug)]
pub struct RestCall {
    /// `None` for the default one.
    pub catalog: Option<String>,
    pub(super) verb: Verb,
    pub(super) subject: Subject,
    /// What the path does not name is empty.
    pub(super) name: TableName,
    query: Vec<(String, String)>,
}

impl RestCall {
    /// `None` if there is no such route.
    pub fn parse(method: &str, path: &str, query: &str) -> Result<Option<Self>> {
        let fits = |pattern: &str| {
            let is_like =
                |(wanted, given): (&str, &str)| wanted == given || wanted.starts_with('{') && !given.is_empty();
            pattern.split('/').count() == path.split('/').count()
                && pattern.split('/').zip(path.split('/')).all(is_like)
        };
        let Some(&(_, pattern, verb, subject)) = ROUTES.iter().find(|route| route.0 == method && fits(route.1)) else {
            return Ok(None);
        };
        let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let name = TableName { database: String::new(), table: String::new() };
        let mut call = Self { catalog: None, verb, subject, name, query };
        for (wanted, given) in pattern.split('/').zip(path.split('/')) {
            match wanted {
                "{prefix}" => call.catalog = Some(decode(given)?),
                "{namespace}" => call.name.database = database_of(decode(given)?.split(LEVEL_SEPARATOR))?,
                "{table}" | "{view}" => call.name.table = decode(given)?,
                "config" => call.catalog = call.parameter("warehouse").map(String::from),
                _ => {}
            }
        }
        Ok(Some(call))
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn is_change(&self) -> bool {
        !matches!(self.verb, Verb::List | Verb::Load | Verb::Exists | Verb::ReportMetrics)
    }

    pub fn changes_several_tables(&self) -> bool {
        self.verb == Verb::UpdateSeveral
    }

    /// Clients tell errors apart by the type as well as the status.
    pub fn refusal(&self, error: &Error) -> RestRefusal {
        let lacks_namespace = matches!(self.verb, Verb::List | Verb::Create | Verb::Register)
            || self.verb == Verb::Rename && error.to_string().starts_with("database ");
        let kind = match (error.kind(), self.subject) {
            (ErrorKind::NotFound, Subject::Catalog) => "NoSuchWarehouseException",
            (ErrorKind::NotFound, Subject::Table) if !lacks_namespace => "NoSuchTableException",
            (ErrorKind::NotFound, Subject::View) if !lacks_namespace => "NoSuchViewException",
            (ErrorKind::NotFound, _) => "NoSuchNamespaceException",
            (ErrorKind::Conflict, Subject::Namespace) => "NamespaceNotEmptyException",
            (ErrorKind::Invalid, _) if error.to_string().starts_with(SET_AND_REMOVED) => {
                return RestRefusal { status: 422, kind: "UnprocessableEntityException", ..error.into() };
            }
            _ => return error.into(),
        };
        RestRefusal { kind, ..error.into() }
    }
}

/// For logs and the list of running statements.
impl std::fmt::Display for RestCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [self.catalog.as_deref().unwrap_or_default(), &self.name.database, &self.name.table];
        let name = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(".");
        write!(f, "REST {:?} {:?} {name}", self.verb, self.subject)
    }
}

pub(super) const LEVEL_SEPARATOR: char = '\u{1f}';

/// Java encodes a path's names as form fields, with `+` for a space.
fn decode(segment: &str) -> Result<String> {
    let spaced = segment.replace('+', " ");
    let name = percent_decode_str(&spaced).decode_utf8().ok().filter(|name| !name.contains('\0'));
    name.map(String::from).ok_or_else(|| Error::invalid("a name in the URL is not UTF-8 text"))
}

/// A SQL catalog joins a namespace's levels with dots.
pub(super) fn database_of<'a>(levels: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let levels = Vec::from_iter(levels);
    if levels.is_empty() || levels.iter().any(|level| level.is_empty() || level.contains('.')) {
        return Err(Error::invalid("a namespace needs one or more levels, and none can be empty or hold a dot"));
    }
    Ok(levels.join("."))
}

pub struct RestRefusal {
    pub status: u16,
    pub kind: &'static str,
    pub message: String,
}

impl RestRefusal {
    pub fn to_json(&self) -> Vec<u8> {
        let message = shorten(&self.message, MAX_MESSAGE_BYTES);
        json!({"error": {"message": message, "type": self.kind, "code": self.status}}).to_string().into()
    }
}

/// After a 4xx status, clients take a commit for failed and delete its files. Any other they take for unknown.
impl From<&Error> for RestRefusal {
    fn from(error: &Error) -> Self {
        let (status, kind) = match error.kind() {
            ErrorKind::Invalid => (400, "BadRequestException"),
            ErrorKind::PermissionDenied => (403, "ForbiddenException"),
            ErrorKind::NotFound => (404, "NotFoundException"),
            ErrorKind::Unsupported => (406, "UnsupportedOperationException"),
            ErrorKind::AlreadyExists => (409, "AlreadyExistsException"),
            ErrorKind::Conflict => (409, "CommitFailedException"),
            ErrorKind::CommitUnknown => (500, "CommitStateUnknownException"),
            ErrorKind::Corrupt | ErrorKind::Internal => (500, "InternalServerError"),
            ErrorKind::Exhausted | ErrorKind::Unavailable | ErrorKind::Cancelled | ErrorKind::TimedOut => {
                (503, "ServiceUnavailableException")
            }
        };
        Self { status, kind, message: error.to_string() }
    }
}
