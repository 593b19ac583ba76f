//! Parquet data files: the parallel writer, the row-group copier, the reader, and statistics.
//!
//! It may use `base`, `storage` and `variant`.

mod assembler;
pub mod copy;
mod encode;
mod footer_stats;
mod layout;
mod parquet_schema;
pub mod read;
mod stats;
#[cfg(test)]
mod tests;
mod writer;

pub use self::layout::*;
pub use self::stats::*;
pub use self::writer::*;
