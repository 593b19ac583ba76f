//! From syntax trees to DataFusion plans: queries, and every write as a query.

pub(crate) mod assign;
pub mod assignment_cast;
mod branches;
mod chars;
mod convert;
pub mod create;
pub mod insert;
mod literals;
mod lowered;
mod merge;
pub mod recipes;
pub mod row_changes;
mod stored_keys;

pub use self::lowered::{Lowered, TARGET_TABLE, Target};
