//! The Avro codec for both formats' manifests.
//!
//! Records are decoded straight into their structs and encoded straight from them, with no tree of values in between,
//! because planning a scan is mostly this. Avro data files are read by a library.

mod container;
mod reader;
mod shape;
mod writer;

pub use self::container::{Codec, ends_in_short_block, read_records, rewrite_records, write_records};
pub use self::reader::Reader;
pub use self::shape::{RecordField, Shape};
pub use self::writer::Writer;

use boathouse_base::error::Error;

fn damaged() -> Error {
    Error::corrupt("its Avro data is cut or damaged")
}

#[cfg(test)]
mod tests;
