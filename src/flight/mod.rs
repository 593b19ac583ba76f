//! The Flight SQL server.
//!
//! A call passes three layers: `transport` finds its caller, `service` and `command` decode what it asks for, and
//! `statements`, `results`, `actions` and `metadata` carry that out on the engine.

mod actions;
mod command;
mod decode;
mod encode;
mod limits;
mod listen;
mod log;
mod metadata;
mod metrics;
mod proto;
mod registry;
mod results;
mod server;
mod service;
mod sessions;
mod state;
mod statements;
mod status;
mod transport;
mod users;
mod wire;
mod worker;

pub use server::{Server, ServerConfig};
pub use users::hash_password;
pub use worker::Worker;

/// What the tests reach.
pub mod exported {
    pub use super::limits::{Capacity, Limits};
    pub use super::{Server, ServerConfig};
    pub use crate::sql::script::split as split_script;
}
