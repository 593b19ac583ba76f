//! From CREATE TABLE and ALTER TABLE to schema files.

pub mod alter;
pub mod create;
pub mod evolve;
