//! Iceberg's files as values: how each is encoded, and nothing of where it lies.
//!
//! The `iceberg` crate is not used. It encodes every snapshot again at each commit, drops fields that
//! it does not know, and cannot read a manifest that has VARIANT bounds.

mod avro_schema;
pub mod defaults;
pub mod literal;
pub mod manifest;
pub mod manifest_list;
pub mod metadata;
pub mod name_mapping;
pub mod partition;
pub mod paths;
pub mod puffin;
pub mod schema;
pub mod sort_order;
pub mod transform;
pub mod update;
pub mod variant_bounds;
pub mod view;
