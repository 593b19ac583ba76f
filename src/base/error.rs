//! The one error type, and its conversions to and from the libraries' errors.

use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use parquet::errors::ParquetError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a client can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Bad SQL or bad data.
    Invalid,
    NotFound,
    AlreadyExists,
    /// A feature that we cannot honour.
    Unsupported,
    PermissionDenied,
    /// A limit was reached: memory, size or disk.
    Exhausted,
    /// Another commit got in the way, and nothing was written.
    Conflict,
    /// A commit may or may not have landed.
    CommitUnknown,
    /// A table's file is missing, cut or unreadable.
    Corrupt,
    /// Storage or a catalog failed or could not be reached.
    Unavailable,
    Cancelled,
    /// `statement_timeout` has passed.
    TimedOut,
    /// A broken invariant of ours.
    Internal,
}

impl ErrorKind {
    fn labelled(label: &str) -> Option<Self> {
        use ErrorKind::*;
        let kinds = [NotFound, AlreadyExists, Unsupported, PermissionDenied, Exhausted, Conflict, CommitUnknown];
        kinds
            .into_iter()
            .chain([Corrupt, Unavailable, Cancelled, TimedOut, Internal])
            .find(|kind| format!("{kind:?}") == label)
    }
}

/// A kind and a message written for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident),* $(,)?) => {$(
        pub fn $name(message: impl Display) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    constructors! {
        invalid => Invalid,
        not_found => NotFound,
        already_exists => AlreadyExists,
        unsupported => Unsupported,
        permission_denied => PermissionDenied,
        exhausted => Exhausted,
        corrupt => Corrupt,
        unavailable => Unavailable,
        cancelled => Cancelled,
        internal => Internal,
    }

    /// Clients look for the word "conflict", so it is added here.
    pub fn conflict(cause: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, format!("commit conflict: {cause}"))
    }

    /// A panic's message may quote a value, so only the server's log has it.
    pub fn after_panic() -> Self {
        Self::internal("the statement failed on a fault in Boathouse. The server's log has the details.")
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where it happened: `{place}: {message}`.
    pub fn context(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Finds one of our errors, or a storage error, that a library has wrapped.
    fn find_in(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        let chain = || std::iter::successors(Some(error), |error| error.source());
        let ours = chain().find_map(|error| error.downcast_ref::<Self>().cloned());
        ours.or_else(|| chain().find_map(|error| error.downcast_ref::<object_store::Error>().map(Self::from_store)))
    }

    fn from_store(error: &object_store::Error) -> Self {
        let is_full = std::iter::successors(std::error::Error::source(error), |error| error.source())
            .filter_map(|error| error.downcast_ref::<std::io::Error>())
            .any(is_out_of_space);
        match error {
            object_store::Error::NotFound { path, .. } => Self::corrupt(format!("file {path} is missing")),
            _ if is_full => Self::exhausted(error),
            _ => Self::unavailable(error),
        }
    }

    /// An error from a worker. One of ours arrives as its message, with its kind as a context label.
    pub fn from_remote(error: &DataFusionError) -> Self {
        Self::from_datafusion(error, ErrorKind::Invalid)
    }

    /// `foreign` is the kind of an error that is neither ours nor DataFusion's.
    fn from_datafusion(error: &DataFusionError, foreign: ErrorKind) -> Self {
        use DataFusionError as E;
        match error {
            E::Context(label, inner) if let Some(kind) = ErrorKind::labelled(label) => {
                Self::from_datafusion(inner, kind)
            }
            E::Context(_, inner) | E::Diagnostic(_, inner) => Self::from_datafusion(inner, foreign),
            E::Shared(inner) => Self::from_datafusion(inner, foreign),
            E::Collection(all) if !all.is_empty() => Self::from_datafusion(&all[0], foreign),
            E::ArrowError(inner, _) => Self::from_arrow(inner),
            E::SQL(inner, _) => Self::invalid(inner),
            E::Plan(message) | E::Execution(message) | E::Configuration(message) => Self::invalid(message),
            E::SchemaError(inner, _) => Self::invalid(inner),
            E::NotImplemented(message) => Self::unsupported(format!("not supported: {message}")),
            E::ResourcesExhausted(message) => Self::exhausted(format!("memory limit reached: {message}")),
            E::Internal(message) => Self::internal(message),
            other => Self::find_in(other).unwrap_or_else(|| match other {
                E::ParquetError(inner) => Self::corrupt(inner),
                E::IoError(inner) => Self::from_io(inner),
                E::ExecutionJoin(inner) if inner.is_panic() => Self::after_panic(),
                E::External(inner) => Self::new(foreign, inner),
                _ => Self::internal(other.message()),
            }),
        }
    }

    fn from_arrow(error: &ArrowError) -> Self {
        use ArrowError as E;
        Self::find_in(error).unwrap_or_else(|| match error {
            E::ExternalError(inner) => match inner.downcast_ref::<DataFusionError>() {
                Some(inner) => Self::from_datafusion(inner, ErrorKind::Internal),
                None => Self::invalid(inner),
            },
            E::CastError(message)
            | E::ParseError(message)
            | E::ComputeError(message)
            | E::InvalidArgumentError(message) => Self::invalid(message),
            E::ParquetError(message) => Self::corrupt(message),
            E::IoError(_, inner) => Self::from_io(inner),
            other => Self::invalid(other),
        })
    }

    fn from_io(error: &std::io::Error) -> Self {
        if is_out_of_space(error) { Self::exhausted(error) } else { Self::unavailable(error) }
    }
}

/// The innermost error's message, since tonic's own all read "transport error".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

fn is_out_of_space(error: &std::io::Error) -> bool {
    matches!(error.kind(), std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded)
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::from_datafusion(&error, ErrorKind::Internal)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from_arrow(&error)
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::find_in(&error).unwrap_or_else(|| Self::corrupt(error))
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::find_in(&error).unwrap_or_else(|| Self::from_store(&error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_io(&error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() { crate::interrupt::cancelled() } else { Self::after_panic() }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::Invalid => Self::External(Box::new(error)),
            // The label carries the kind from a worker to its coordinator.
            kind => Self::External(Box::new(error)).context(format!("{kind:?}")),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
