//! Reads a Parquet file as today's fields, whatever schema it was written with.

mod bounds;
mod casts;
mod constants;
mod convert;
mod file;
mod footer;
mod mapping;
mod piecemeal;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub use self::bounds::Bounds;
pub use self::casts::cast_stored;
pub use self::constants::constant_rows;
pub use self::file::{ParquetFile, Rows};
pub use self::footer::FileRef;

use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::Field;
use boathouse_storage::Storage;

pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// How a file's columns are tied to field ids.
#[derive(Clone, Debug)]
pub enum ColumnMatch {
    /// By the ids in the file. A file with none falls back on the names, and is an error if there are none.
    ById { fallback: Option<Arc<[MappedName]>> },
    /// By the names alone.
    ByName(Arc<[MappedName]>),
}

/// The names that a field has in files. The children of an array are `element`, and of a map `key` and `value`.
#[derive(Clone, Debug)]
pub struct MappedName {
    pub id: i32,
    pub names: Vec<String>,
    pub children: Vec<MappedName>,
}

/// Streams `fields` in file order, as `arrow_schema(fields)`. One that the file lacks is its initial default or NULL.
pub async fn read_file(
    storage: &Storage,
    location: &str,
    size_bytes: u64,
    columns: &ColumnMatch,
    fields: &[Field],
    batch_size: BatchSize,
) -> Result<BatchStream> {
    let file = ParquetFile::open(FileRef::new(storage, location, size_bytes)?, columns, fields, &[]).await?;
    let row_groups = stream::iter(0..file.row_groups().len()).flat_map(move |row_group| {
        let all = file.row_groups()[row_group].clone();
        file.read(row_group, vec![all], batch_size)
    });
    Ok(row_groups.map_ok(|rows| rows.batch).boxed())
}
