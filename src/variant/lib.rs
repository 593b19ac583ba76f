//! VARIANT: its bytes, JSON, paths, shredding, Arrow layouts and SQL functions.
//!
//! Bytes from a client are validated in full before they are stored. Bytes from a file are not, so that a query pays
//! only for what it reads; instead every reader here checks what it touches.
//!
//! It may use `base` and `scalar`.

mod builder;
mod cast;
mod column;
mod compare;
mod describe;
mod found;
mod functions;
mod ingest;
mod json;
mod metadata;
mod names;
mod path;
mod reading;
mod scalar_object;
mod shredding;
mod sort_keys;
mod types;
mod validate;
mod value;
mod wire;

pub use self::cast::{CastMode, cast, element_of, live_elements};
pub use self::column::{fill_nulls, to_native};
pub use self::compare::{UNORDERED, canonical, compare_with_numbers, is_among_numbers};
pub use self::describe::merge_schemas;
pub use self::found::Found;
pub use self::functions::{constant_path, functions, subscript_function};
pub use self::ingest::from_client;
pub use self::json::to_json;
pub use self::json::{LongNumbers, from_json};
pub use self::path::{Step, format_path, get_matches, get_path, parse_path, parse_wildcard_path};
pub use self::reading::{Reading, Target, VariantPath, refuse_unconverted};
pub use self::scalar_object::{encode_scalar_object, scalar_object_field};
pub use self::shredding::{
    ByteArrays, InferenceLimits, Leaf, LeafValues, Shredding, from_file, infer_shredding, shred,
};
pub use self::sort_keys::sort_keys;
pub use self::types::{contains_variant, data_type, has_extension, is_variant};
