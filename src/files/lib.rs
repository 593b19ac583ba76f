//! From CSV, JSON, Parquet and Arrow files, as people save them, to record batches, and back.
//!
//! Text is read twice. The first pass looks at every value, to settle each column's type and spelling before any row is
//! handed on. The second converts the values. Neither holds more than a batch in memory.
//!
//! It may use `base`, `scalar` and `variant`.

mod arrow_file;
mod columnar;
mod columns;
pub mod export;
mod hints;
mod hive;
mod input;
mod int96;
mod legacy_calendar;
mod listing;
mod plan;
mod records;
mod rejects;
#[cfg(test)]
mod tests;
pub mod text;
mod values;

pub use self::columns::describe_columns;
pub use self::hints::Hints;
pub use self::input::Input;
pub use self::listing::{list_files, list_files_if};
pub use self::plan::Plan;
pub use self::records::JsonLines;
pub use self::rejects::Rejects;
