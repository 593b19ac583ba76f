//! From a snapshot to its splits, and from a split's files to merged rows.

pub mod files;
pub mod manifests;
pub mod merge;
pub mod splits;
pub mod vectors;
