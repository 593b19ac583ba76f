//! Apache Iceberg.
//!
//! `spec` encodes the format's files. `catalog` finds a table's current metadata and swaps it for the next. Between the
//! two, a `state` is read by `scan`, and changed by `commit`, `define`, `history`, `refs` and `relocate`.
//!
//! It may use `table` and the crates below that.

mod cache;
mod catalog;
mod commit;
mod define;
mod expiry;
mod export;
mod guards;
mod history;
mod imports;
mod properties;
mod refs;
mod relocate;
mod scan;
mod spec;
mod state;
mod table;
mod writer;

pub use self::catalog::{Peers, RestCall, RestHost, RestRefusal, RestService, is_rest_key, open};

/// A name as part of a path. It cannot leave its folder, and no engine takes any of it for URL syntax.
fn path_segment(name: &str) -> String {
    const MAX_BYTES: usize = 100;
    let safe: String = name.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if safe.is_empty() { "_".into() } else { safe[..safe.floor_char_boundary(MAX_BYTES)].into() }
}

fn parent(location: &str) -> &str {
    location.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// How many files are read or written at once.
const IO_CONCURRENCY: usize = 16;
