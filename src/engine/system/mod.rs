//! What the engine tells about itself and its tables: SHOW, EXPLAIN and metadata tables.

pub mod catalog_tables;
pub mod explain;
pub mod metadata_tables;
pub mod processes;
pub mod show;
mod show_create;
pub mod text;
