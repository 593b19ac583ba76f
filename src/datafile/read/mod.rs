//! Reads a Parquet file as today's fields, whatever schema it was written with.

mod bounds;
mod casts;
mod column_path;
mod constants;
mod convert;
mod decoder;
mod file;
mod footer;
mod leaves;
mod lookup;
mod mapping;
mod packed;
mod piecemeal;
mod stored;
mod stretches;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub use self::bounds::Bounds;
pub use self::casts::cast_stored;
pub use self::column_path::ColumnPath;
pub use self::constants::constant_rows;
pub use self::decoder::{Decoder, Selection};
pub use self::file::{ChunkId, ChunkSize, ParquetFile};
pub use self::footer::FileRef;
pub use self::lookup::Lookup;
use self::lookup::parts_within;
pub use self::packed::Packed;

use boathouse_base::error::{Error, Result};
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
    let paths: Vec<_> = fields.iter().cloned().map(Arc::new).map(ColumnPath::whole).collect();
    let file = ParquetFile::open(FileRef::new(storage, location, size_bytes)?, columns, &paths, &[]).await?;
    Ok(file.read(&paths, file.row_groups(), batch_size))
}

impl ParquetFile {
    /// The rows at some ascending `positions`. `paths` are those that the file was opened with.
    pub fn read(&self, paths: &[ColumnPath], positions: &[Range<u64>], batch_size: BatchSize) -> BatchStream {
        let (file, schema) = (self.clone(), ColumnPath::schema(paths));
        let parts = self.row_groups().iter().map(|whole| Vec::from_iter(parts_within(positions, whole.clone())));
        let wanted: Vec<_> = parts.enumerate().filter(|(_, ranges)| !ranges.is_empty()).collect();
        let decoders = stream::iter(wanted).then(move |(row_group, ranges)| {
            let file = file.clone();
            async move {
                let batch_size = file.fitting_batch_size(row_group, batch_size).await?;
                let columns = (0..file.column_count()).collect();
                Ok::<_, Error>((file.decoder(row_group, columns, Selection::Ranges(ranges), batch_size), file.file))
            }
        });
        let batches = decoders.map_ok(move |(decoder, file)| {
            stream::try_unfold((decoder, schema.clone(), file), async |(mut decoder, schema, file)| {
                let row_count @ 1.. = decoder.available().await? else { return Ok(None) };
                let options = RecordBatchOptions::new().with_row_count(Some(row_count));
                let batch = RecordBatch::try_new_with_options(schema.clone(), decoder.take(row_count).await?, &options);
                Ok(Some((batch.map_err(|error| file.blame(error.into()))?, (decoder, schema, file))))
            })
        });
        batches.try_flatten().boxed()
    }
}
