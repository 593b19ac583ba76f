//! From CREATE TABLE and ALTER TABLE to schema files.

pub mod alter;
mod column_options;
mod combinations;
pub mod create;
mod merging;
pub mod stored_rows;
