//! Boathouse: a small lakehouse engine behind Arrow Flight SQL.
//!
//! The product is the `boathouse` binary. This library exists for that binary and for the project's tests and
//! benchmarks, and has no supported API.

mod catalogs;
mod cli;
mod cluster;
mod cpu;
mod datafile;
mod engine;
mod error;
mod exec;
mod flight;
mod iceberg;
mod ipc;
mod maintenance;
mod memory;
mod paimon;
mod plan;
mod schema;
mod settings;
mod sql;
mod storage;
mod table;
mod toml_file;
mod variant;

#[doc(hidden)]
pub use cli::main;

/// What the tests and benchmarks reach. Not a supported API.
#[doc(hidden)]
pub mod internal {
    pub use crate::cluster::{ClusterConfig, Secret, Trust};
    pub use crate::engine::{Engine, EngineConfig, THREAD_STACK_BYTES};
    pub use crate::error::{Error, ErrorKind, Result};
    pub use crate::flight::exported::*;
    pub use crate::storage::StoreWrapper;
    pub use crate::variant::exported::*;
}
