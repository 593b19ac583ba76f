//! From a statement's syntax tree to running operators.
//!
//! `binder` resolves names and types, `plan` lowers each write to a query, `optimizer` sets up DataFusion, and `exec`
//! has the scan, the sink and the sorter. It may use `sql`, `table` and the crates below them, and knows no format.

mod arrays;
pub mod binder;
pub mod exec;
pub mod optimizer;
pub mod plan;
mod wide;
