//! Reads one data file of any format as today's columns.

mod avro;
mod columns;
mod conform;
mod decompress;
mod mosaic;
mod orc;
mod row;
mod sequential;
mod shredded_map;
#[cfg(test)]
mod tests;
mod text;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, filter_record_batch};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, Footprint, compacted};
use boathouse_base::schema::Field;
use boathouse_datafile::read::{BatchStream, ColumnPath, FileRef, Lookup, ParquetFile};
use boathouse_storage::Storage;
use boathouse_table::{DataFile, Fingerprint};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::future::OptionFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

pub use self::columns::stored_fields;
use self::conform::Conformer;
use crate::catalog::caches::Caches;
use crate::catalog::folder::Folder;
use crate::scan::files::Stored;
use crate::spec::features;

/// The rows of a file up to this size are kept decoded, since opening it is most of the work of reading it.
const SMALL_FILE_BYTES: u64 = 64 << 10;
const SMALL_FILE_ROWS: u64 = 8192;
const MAX_CACHED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct FileReader {
    pub storage: Storage,
    pub caches: Arc<Caches>,
    pub batch_size: BatchSize,
    pub pool: Arc<dyn MemoryPool>,
    /// Read after the fields that are asked for. Only plain Parquet files can give any.
    pub carried: Arc<[ColumnPath]>,
    /// The only live rows that are wanted.
    pub keys: Arc<[Lookup]>,
}

/// Rows with their positions in their file.
pub type LiveRows = BoxStream<'static, Result<(RecordBatch, UInt64Array)>>;

impl FileReader {
    pub fn new(folder: &Folder, batch_size: BatchSize, pool: &Arc<dyn MemoryPool>) -> Self {
        let (storage, caches) = (folder.storage.clone(), folder.caches.clone());
        Self { storage, caches, batch_size, pool: pool.clone(), carried: Arc::default(), keys: Arc::default() }
    }

    /// Wants only those of its rows that also match `keys`.
    pub fn narrowed(&self, keys: impl IntoIterator<Item = Lookup>) -> Self {
        Self { keys: self.keys.iter().cloned().chain(keys).collect(), ..self.clone() }
    }

    /// For each of several files that are open together.
    pub fn shared_among(&self, count: usize) -> Self {
        Self { batch_size: self.batch_size.shared_among(count), ..self.clone() }
    }

    pub fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new("Reading a Paimon data file").register(&self.pool)
    }

    /// In file order, less those that the file's deletion vector lists. No batch is empty.
    pub async fn live_rows(self, file: Arc<DataFile>, fields: Arc<[Field]>) -> Result<LiveRows> {
        let placed = |keys: &Lookup| Some((fields.iter().position(|field| field.id == keys.field_id)?, keys.clone()));
        let (lookups, stored): (Vec<_>, _) = (self.keys.iter().filter_map(placed).collect(), Stored::of(&file)?);
        let mut positions = Vec::from_iter(std::iter::once(0..file.row_count));
        let rows =
            if stored.schema.has_key() && file.size_bytes <= SMALL_FILE_BYTES && file.row_count <= SMALL_FILE_ROWS {
                let key = Fingerprint::of(&(&file.location, &fields, &self.carried));
                self.cached(key, self.clone().rows(file.clone(), fields)).await?
            } else if !lookups.is_empty() && stored.is_plain() {
                let (mut parquet, paths) = self.open_parquet(&file, &fields).await?;
                for (column, keys) in &lookups {
                    positions = keys.narrow(&mut parquet, *column, &positions).await?;
                }
                parquet.read(&paths, &positions, self.batch_size)
            } else {
                self.clone().rows(file.clone(), fields).await?
            };
        let deleted = OptionFuture::from(stored.vector.as_ref().map(|it| it.read(&self.storage))).await.transpose()?;
        let mut positions = positions.into_iter().flatten();
        let mut live = move |rows: RecordBatch| {
            let positions = UInt64Array::from_iter_values(Vec::from_iter(positions.by_ref().take(rows.num_rows())));
            let mut is_live = match &deleted {
                Some(deleted) => positions.values().iter().map(|position| !deleted.contains(*position)).collect(),
                None => BooleanBuffer::new_set(rows.num_rows()),
            };
            for (column, keys) in &lookups {
                is_live = &is_live & &keys.matches(rows.column(*column))?;
            }
            if is_live.count_set_bits() == 0 {
                return Ok(None);
            }
            let is_live = BooleanArray::from(is_live);
            Ok(Some((filter_record_batch(&rows, &is_live)?, filter(&positions, &is_live)?.as_primitive().clone())))
        };
        Ok(rows.try_filter_map(move |rows| std::future::ready(live(rows))).boxed())
    }

    /// Caches the rows that `opening` gives under `key`, unless they turn out too large.
    pub async fn cached(
        &self,
        key: Fingerprint,
        opening: impl Future<Output = Result<BatchStream>>,
    ) -> Result<BatchStream> {
        let replay = |batches: Vec<RecordBatch>| stream::iter(batches).map(Ok);
        if let Some(batches) = self.caches.merged::<Vec<RecordBatch>>(key) {
            return Ok(replay(batches.to_vec()).boxed());
        }
        let (mut rows, mut batches, mut held) = (opening.await?, Vec::new(), Footprint::default());
        while let Some(batch) = rows.try_next().await? {
            let batch = compacted(batch)?;
            held.add(&batch);
            batches.push(batch);
            if held.size_bytes > self.batch_size.batch_bytes.min(MAX_CACHED_BYTES) {
                return Ok(replay(batches).chain(rows).boxed());
            }
        }
        Ok(replay(self.caches.keep_merged(key, batches, held.size_bytes).to_vec()).boxed())
    }

    async fn open_parquet(&self, file: &DataFile, fields: &[Field]) -> Result<(ParquetFile, Vec<ColumnPath>)> {
        let whole = fields.iter().cloned().map(Arc::new).map(ColumnPath::whole);
        let paths: Vec<_> = whole.chain(self.carried.iter().cloned()).collect();
        let place = FileRef::new(&self.storage, &file.location, file.size_bytes)?;
        let parquet = ParquetFile::open(place.clone(), &file.columns, &paths, &[]).await?;
        if parquet.row_count() != file.row_count {
            return Err(place.blame(miscounted(file.row_count)));
        }
        Ok((parquet, paths))
    }

    pub async fn without_deleted(&self, file: &DataFile, rows: BatchStream) -> Result<BatchStream> {
        let Some(vector) = &Stored::of(file)?.vector else { return Ok(rows) };
        let (deleted, mut positions) = (vector.read(&self.storage).await?, 0..);
        let live = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let is_live = positions.by_ref().take(rows.num_rows()).map(|position| Some(!deleted.contains(position)));
            Ok(filter_record_batch(&rows, &is_live.collect::<BooleanArray>())?)
        };
        Ok(rows.map(live).boxed())
    }

    /// All the rows that the manifest says there are, or an error that names the file.
    pub async fn rows(self, file: Arc<DataFile>, fields: Arc<[Field]>) -> Result<BatchStream> {
        let (place, expected) = (FileRef::new(&self.storage, &file.location, file.size_bytes)?, file.row_count);
        let opened = AssertUnwindSafe(self.open(file, fields)).catch_unwind().await;
        let rows = opened.unwrap_or_else(|_| Err(damaged())).map_err(|error| place.blame(error))?;
        let rows = AssertUnwindSafe(rows).catch_unwind().map(|rows| rows.unwrap_or_else(|_| Err(damaged())));
        let counted = stream::try_unfold((rows, 0), move |(mut rows, count)| async move {
            let batch = rows.next().await.transpose()?;
            let count = count + batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
            if count > expected || (batch.is_none() && count < expected) {
                return Err(miscounted(expected));
            }
            Ok(batch.map(|batch| (batch, (rows, count))))
        });
        Ok(counted.map(move |rows| rows.map_err(|error| place.blame(error))).boxed())
    }

    async fn open(self, file: Arc<DataFile>, fields: Arc<[Field]>) -> Result<BatchStream> {
        let stored = Stored::of(&file)?;
        if stored.is_parquet() {
            return match features::map_layout(&stored.schema) {
                Some(_) => shredded_map::read(&self, &file, &fields).await,
                None => {
                    let (parquet, paths) = self.open_parquet(&file, &fields).await?;
                    Ok(parquet.read(&paths, parquet.row_groups(), self.batch_size))
                }
            };
        }
        let (conformer, options) = (Conformer::new(stored_fields(stored)?, fields), &stored.schema.options);
        let name = stored.entry.file.name.to_lowercase();
        match name.rsplit('.').collect::<Vec<_>>()[..] {
            ["orc", ..] => orc::read(self, file.clone(), conformer, options).await,
            ["avro", ..] => Ok(avro::read(self, &file, conformer)),
            ["mosaic", ..] => mosaic::read(self, file.clone(), conformer).await,
            ["row", ..] => row::read(self, &file, conformer).await,
            [extension @ format @ ("csv" | "json" | "text"), ..]
            | [extension, format @ ("csv" | "json" | "text"), ..] => {
                let decoder =
                    text::decoder(conformer, options, format, Some(extension).filter(|codec| *codec != format))?;
                Ok(sequential::read(self, &file.location, file.size_bytes, decoder))
            }
            _ => Err(Error::unsupported(format!(
                "Boathouse cannot read the file format '{}'. Have Java Paimon rewrite the table with another 'file.format'.",
                name.rsplit('.').next().unwrap_or_default()
            ))),
        }
    }
}

fn miscounted(expected: u64) -> Error {
    Error::corrupt(format!("it does not have the {expected} rows that the table lists"))
}

fn damaged() -> Error {
    Error::corrupt("its bytes are damaged")
}

/// Decodes off the threads that serve clients. The libraries panic on some damaged files.
async fn decode<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    cpu::run(move || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged()))).await
}
