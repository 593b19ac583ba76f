//! Lowers each write to a query, and casts its values to their columns.

pub(crate) mod assign;
pub mod assignment_cast;
mod branches;
mod chars;
mod convert;
pub mod create;
mod defaults;
pub mod insert;
mod literals;
mod lowered;
mod merge;
pub mod recipes;
mod row_assignment;
pub mod row_changes;
mod stored_keys;
pub mod stored_parameters;

pub use self::lowered::{Lowered, TARGET_TABLE, Target};
pub use self::row_assignment::RowAssignment;
