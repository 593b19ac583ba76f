//! The one Rust test binary: every file under `tests/` would link the whole engine again.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod compaction;
mod faults;
mod flight;
mod harness;
mod hooks;
mod limits;
mod long_lists;
mod long_sql;
mod planning;
mod processes;
mod queueing;
mod scan;
mod slt;
mod streams;
mod variant;
