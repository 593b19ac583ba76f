//! Paimon's Mosaic format for wide tables. Its columns are sorted by name and dealt into buckets, and each row group
//! stores a bucket in one piece. The schema, an index of the row groups and a footer follow.
//!
//! The only library for it needs another version of Arrow.

mod column;
mod metadata;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::BatchStream;
use boathouse_table::DataFile;
use datafusion_execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};

use self::column::Column;
use self::metadata::{FOOTER_BYTES, Footer, Metadata, RowGroup};
use super::super::value::{Value, to_array};
use super::conform::Conformer;
use super::sequential::is_full;
use super::{FileReader, damaged, decode};

pub async fn read(reader: FileReader, file: Arc<DataFile>, conformer: Conformer) -> Result<BatchStream> {
    let footer_start = file.size_bytes.checked_sub(FOOTER_BYTES).ok_or_else(damaged)?;
    let footer = Footer::parse(&reader.storage.read_range(&file.location, footer_start..file.size_bytes).await?)?;
    let range = Some(footer.schema_start..footer_start).filter(|range| !range.is_empty()).ok_or_else(damaged)?;
    let bytes = reader.storage.read_range(&file.location, range).await?;
    let mut metadata = decode(move || Metadata::parse(&footer, &bytes).ok_or_else(damaged)).await?;

    let row_groups = std::mem::take(&mut metadata.row_groups);
    let file = Arc::new(MosaicFile { reader, file, conformer, metadata });
    let batches = |rows: Rows| stream::try_unfold(rows, |rows| decode(move || rows.next_batch()));
    Ok(stream::iter(row_groups)
        .then(move |row_group| file.clone().open(row_group))
        .map_ok(batches)
        .try_flatten()
        .boxed())
}

struct MosaicFile {
    reader: FileReader,
    file: Arc<DataFile>,
    conformer: Conformer,
    metadata: Metadata,
}

/// The rest of a row group.
struct Rows {
    file: Arc<MosaicFile>,
    fields: Vec<Field>,
    columns: Vec<Column>,
    rows_left: usize,
    memory: MemoryReservation,
}

impl MosaicFile {
    /// Reads and unpacks the buckets that hold a needed column.
    async fn open(self: Arc<Self>, RowGroup { row_count, buckets }: RowGroup) -> Result<Rows> {
        let memory = self.reader.reservation();
        let mut rows =
            Rows { file: self.clone(), fields: Vec::new(), columns: Vec::new(), rows_left: row_count, memory };
        let needed = self.conformer.needed_names();
        for bucket in buckets {
            let fields = self.metadata.fields_of(bucket.id).to_vec();
            let are_needed: Vec<_> = fields.iter().map(|field| needed.contains(&field.name.as_str())).collect();
            if !are_needed.contains(&true) {
                continue;
            }
            rows.memory.try_grow(bucket.size_bytes)?;
            let range = bucket.start..bucket.start.saturating_add(bucket.size_bytes as u64);
            let bytes = self.reader.storage.read_range(&self.file.location, range).await?;
            let is_compressed = self.metadata.is_compressed;
            rows = decode(move || {
                let unpack = |packed: &[u8], plain_bytes: usize| {
                    rows.memory.try_grow(plain_bytes)?;
                    let plain =
                        if is_compressed { zstd::bulk::decompress(packed, plain_bytes) } else { Ok(packed.into()) };
                    plain.map(Into::into).map_err(Error::corrupt)
                };
                let columns = match bucket.plain_bytes {
                    0 => column::from_pages(&fields, &are_needed, &bytes, row_count, unpack)?,
                    size => column::from_block(&fields, unpack(&bytes, size)?, row_count).ok_or_else(damaged)?,
                };
                rows.memory.shrink(bucket.size_bytes);
                for ((field, column), _) in fields.into_iter().zip(columns).zip(are_needed).filter(|(_, is)| *is) {
                    rows.fields.push(field);
                    rows.columns.push(column);
                }
                Ok(rows)
            })
            .await?;
        }
        Ok(rows)
    }
}

impl Rows {
    fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let (mut rows, mut size_bytes) = (Vec::new(), 0);
        while rows.len() < self.rows_left && !is_full(rows.len(), size_bytes, self.file.reader.batch_size) {
            let values = self.columns.iter_mut().map(|column| column.next(&mut size_bytes));
            rows.push(Value::List(values.collect::<Option<_>>().ok_or_else(damaged)?));
        }
        if rows.is_empty() {
            return Ok(None);
        }
        self.rows_left -= rows.len();
        let rows = to_array(&rows.iter().collect::<Vec<_>>(), &Type::Struct(self.fields.clone()).to_arrow())?;
        Ok(Some((self.file.conformer.batch(rows.as_struct(), &|array, _| Ok(array.clone()))?, self)))
    }
}
