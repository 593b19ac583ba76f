//! How much the server takes from its clients, and how long it waits for them.

use std::time::Duration;

pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// For a record batch with compressed buffers, once they are unpacked.
pub const MAX_UNPACKED_BYTES: usize = 1 << 30;
/// For all the parameter rows of one execution.
pub const MAX_PARAMETER_BYTES: usize = 256 << 20;
/// For a request to the Iceberg REST port.
pub const MAX_REST_BODY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a client may send nothing on its request, or read nothing of a result.
    pub stream_idle: Duration,
    pub sessions: Capacity,
    pub prepared_statements: Capacity,
    pub results: Capacity,
    /// How long running statements may go on after a shutdown begins.
    pub shutdown_grace: Duration,
}

/// The bounds on one kind of thing that the server holds for clients.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub max_entries: usize,
    pub max_bytes: usize,
    pub max_idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let capacity = |max_entries, max_idle| Capacity { max_entries, max_bytes: 512 << 20, max_idle };
        Self {
            stream_idle: Duration::from_mins(10),
            sessions: capacity(10_000, Duration::from_hours(12)),
            prepared_statements: capacity(10_000, Duration::from_hours(12)),
            results: capacity(2_000, Duration::from_mins(10)),
            shutdown_grace: Duration::from_secs(5),
        }
    }
}
