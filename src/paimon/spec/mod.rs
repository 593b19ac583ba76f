//! Paimon's files and options as values: how each is encoded, and nothing of where it lies.

pub mod avro;
pub mod binary;
pub mod buckets;
pub mod evolution;
pub mod features;
pub mod guards;
pub mod manifest;
pub mod merging;
pub mod option_types;
pub mod options;
pub mod partition;
pub mod row;
pub mod schema;
mod shredding;
pub mod snapshot;
pub mod stats;
pub mod types;
