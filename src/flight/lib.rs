//! The Flight SQL server.
//!
//! A call passes three layers: `access` finds its caller, `rpc` carries it out on the engine, and `wire` turns rows into
//! messages and back. `server` holds the listeners. It may use `engine` and the crates below that.

mod access;
mod proto;
mod rest;
mod rpc;
mod server;
mod wire;

pub use self::access::users::hash_password;
pub use self::server::limits::{Capacity, Limits};
pub use self::server::worker::Worker;
pub use self::server::{Server, ServerConfig};
