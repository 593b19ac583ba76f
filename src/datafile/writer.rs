//! Writes one Parquet file, encoding and compressing on all cores.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_storage::Storage;
use parquet::basic::Type as PhysicalType;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::SchemaDescPtr;
use tokio_util::task::AbortOnDropHandle;

use crate::assembler::{Assembler, ChunkInfo};
use crate::encode::{EncodedChunk, RowGroupEncoder};
use crate::footer_stats::{MeasuredField, measured_fields};
use crate::parquet_schema::file_schema;
use crate::stats::apply_modes;
use crate::{ColumnStats, FileLayout, FileStats, PathBounds, Sample, merge_stats};

/// A smaller row group is stored before the next one starts, and not in the background.
const BACKGROUND_WRITE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct WrittenFile {
    #[cfg(test)]
    pub location: String,
    pub size_bytes: u64,
    pub row_count: u64,
    pub row_group_offsets: Vec<u64>,
    /// Already cut down to the layout's statistics modes.
    pub stats: FileStats,
    /// Those of shredded VARIANT columns, by field id.
    pub path_bounds: BTreeMap<i32, Vec<PathBounds>>,
}

/// Dropped before `finish`, it leaves no file.
pub struct ParquetWriter {
    layout: Arc<FileLayout>,
    schema: SchemaDescPtr,
    pub(super) measured: Vec<MeasuredField>,
    encoder: RowGroupEncoder,
    /// Holds the first rows back until their shredding, and so the schema, is decided.
    sample: Option<Sample>,
    /// `None` while `storing` has it.
    assembler: Option<Assembler>,
    /// Stores the last row group, of this size, while the next one is encoded.
    storing: Option<(AbortOnDropHandle<Result<Assembler>>, usize)>,
    /// These describe the finished row groups.
    stats: FileStats,
    row_count: u64,
    stored_bytes: u64,
    row_group_count: usize,
}

impl ParquetWriter {
    pub async fn create(storage: &Storage, location: &str, layout: Arc<FileLayout>) -> Result<Self> {
        let schema = file_schema(&layout.fields, layout.physical, &layout.shredded)?;
        Ok(Self { sample: Sample::new(&layout), ..Self::with_schema(storage, location, layout, schema)? })
    }

    /// Only takes rows if `schema` is physically the layout's.
    pub(super) fn with_schema(
        storage: &Storage,
        location: &str,
        layout: Arc<FileLayout>,
        schema: SchemaDescPtr,
    ) -> Result<Self> {
        Ok(Self {
            measured: measured_fields(&layout.fields, &schema),
            encoder: RowGroupEncoder::new(&layout)?,
            sample: None,
            assembler: Some(Assembler::new(storage, location, schema.clone())),
            storing: None,
            stats: FileStats::new(),
            row_count: 0,
            stored_bytes: 0,
            row_group_count: 0,
            layout,
            schema,
        })
    }

    /// Takes the layout's fields by position, in their `Type::to_arrow` types. A NULL in a required field, at any
    /// depth, is an error that names it, from this call or a later one.
    pub async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        let Some(sample) = &mut self.sample else { return self.encode(rows).await };
        sample.push(rows)?;
        if sample.is_complete() { self.end_sample(false).await } else { Ok(()) }
    }

    /// Settles the schema, and encodes the rows that waited for it.
    async fn end_sample(&mut self, is_whole_file: bool) -> Result<()> {
        let Some(sample) = self.sample.take() else { return Ok(()) };
        let (layout, batches) = sample.finish(is_whole_file).await?;
        if layout.shredded != self.layout.shredded {
            let schema = file_schema(&layout.fields, layout.physical, &layout.shredded)?;
            let unused = self.take_assembler().await?;
            *self = Self::with_schema(&unused.storage, &unused.location, layout, schema)?;
        }
        for rows in batches {
            self.encode(rows).await?;
        }
        Ok(())
    }

    async fn encode(&mut self, mut rows: RecordBatch) -> Result<()> {
        while rows.num_rows() > 0 {
            rows = self.encode_slab(rows).await?;
        }
        Ok(())
    }

    /// Returns the rows that did not fit the slab.
    async fn encode_slab(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let rest = self.encoder.fill(rows).await?;
        if self.encoder.is_full() {
            self.end_row_group().await?;
        }
        Ok(rest)
    }

    /// Like [`Self::write`], but stops once the file is full, and returns the rows that are left. It takes no sample.
    pub(super) async fn write_until_full(&mut self, mut rows: RecordBatch) -> Result<RecordBatch> {
        while rows.num_rows() > 0 && !self.is_full() {
            rows = self.encode_slab(rows).await?;
        }
        Ok(rows)
    }

    /// Encodes the next rows as `layout` has it. A file that starts with copies learns only now how they are shredded.
    pub(super) async fn encode_as(&mut self, layout: &Arc<FileLayout>) -> Result<()> {
        if layout.shredded != self.layout.shredded {
            self.end_row_group().await?;
            (self.encoder, self.layout) = (RowGroupEncoder::new(layout)?, layout.clone());
        }
        Ok(())
    }

    /// Whether the file has reached the layout's target size.
    pub fn is_full(&self) -> bool {
        self.size_bytes() >= self.layout.target_file_size_bytes.max(1)
    }

    /// Like [`Self::is_full`], but the size is an estimate until the row group has ended, so a file that seems full is
    /// asked again after that.
    pub async fn has_filled(&mut self) -> Result<bool> {
        let target_bytes = self.layout.target_file_size_bytes;
        if self.size_bytes() < target_bytes {
            return Ok(false);
        }
        self.flush().await?;
        Ok(self.size_bytes() >= target_bytes - target_bytes / 16)
    }

    /// About how large the file would be if it were finished now.
    pub fn size_bytes(&self) -> u64 {
        self.stored_bytes + self.encoder.size_bytes() + self.sample.as_ref().map_or(0, Sample::size_bytes) as u64
    }

    /// The memory that the writer holds now.
    pub fn buffered_bytes(&self) -> usize {
        let sample_bytes = self.sample.as_ref().map_or(0, Sample::memory_bytes);
        sample_bytes + self.encoder.buffered_bytes() + self.storing.as_ref().map_or(0, |(_, size_bytes)| *size_bytes)
    }

    /// The open row group is not counted.
    pub fn row_group_count(&self) -> usize {
        self.row_group_count
    }

    /// Ends the row group and frees its memory.
    pub async fn flush(&mut self) -> Result<()> {
        self.end_sample(false).await?;
        self.end_row_group().await?;
        self.assembler().await.map(|_| ())
    }

    pub async fn finish(mut self) -> Result<WrittenFile> {
        self.end_sample(true).await?;
        self.end_row_group().await?;
        let assembler = self.take_assembler().await?;
        assembler.finish(apply_modes(self.stats, &self.layout), &self.layout).await
    }

    async fn end_row_group(&mut self) -> Result<()> {
        let Some(row_group) = self.encoder.close().await? else { return Ok(()) };
        let column_stats = |field: &MeasuredField| {
            let chunk = &row_group.chunks[field.leaf];
            let nan_count = field.is_floating().then_some(chunk.nan_count);
            (field.id, ColumnStats { nan_count, ..field.stats(&chunk.info.metadata) })
        };
        let stats = self.measured.iter().map(column_stats).collect();
        let size_bytes = row_group.chunks.iter().flat_map(|chunk| &chunk.pieces).map(|piece| piece.len()).sum();
        self.count_rows(&stats, row_group.row_count);
        self.count_row_group(size_bytes as u64);

        let (mut assembler, schema) = (self.take_assembler().await?, self.schema.clone());
        let store = async move {
            let mut chunks = Vec::new();
            for (chunk, column) in row_group.chunks.into_iter().zip(schema.columns()) {
                let EncodedChunk { info, pieces, nan_count } = chunk;
                for piece in pieces {
                    assembler.write(piece).await?;
                }
                // Readers would prune NaN rows by bounds that leave NaN out, and INT96 has no order.
                let is_unordered = nan_count > 0 || column.physical_type() == PhysicalType::INT96;
                chunks.push(if is_unordered { without_bounds(info, column.physical_type())? } else { info });
            }
            assembler.end_row_group(chunks, row_group.row_count, None).await?;
            Ok(assembler)
        };
        if size_bytes < BACKGROUND_WRITE_BYTES {
            self.assembler = Some(store.await?);
        } else {
            self.storing = Some((AbortOnDropHandle::new(tokio::spawn(store)), size_bytes));
        }
        Ok(())
    }

    pub(super) fn count_rows(&mut self, stats: &FileStats, row_count: u64) {
        self.stats = merge_stats([(&self.stats, self.row_count), (stats, row_count)]);
        self.row_count += row_count;
    }

    pub(super) fn count_row_group(&mut self, size_bytes: u64) {
        self.stored_bytes += size_bytes;
        self.row_group_count += 1;
    }

    /// Waits until the last row group is stored.
    pub(super) async fn assembler(&mut self) -> Result<&mut Assembler> {
        let assembler = self.take_assembler().await?;
        Ok(self.assembler.insert(assembler))
    }

    async fn take_assembler(&mut self) -> Result<Assembler> {
        match self.storing.take() {
            Some((task, _)) => task.await?,
            None => self.assembler.take().ok_or_else(|| Error::internal("a Parquet writer was used after it failed")),
        }
    }
}

fn without_bounds(chunk: ChunkInfo, physical: PhysicalType) -> Result<ChunkInfo> {
    let null_count = chunk.metadata.statistics().and_then(Statistics::null_count_opt);
    let counts = match physical {
        PhysicalType::FLOAT => Statistics::float(None, None, None, null_count, false),
        PhysicalType::DOUBLE => Statistics::double(None, None, None, null_count, false),
        _ => Statistics::int96(None, None, None, null_count, false),
    };
    let metadata = chunk.metadata.into_builder().set_statistics(counts).build()?;
    Ok(ChunkInfo { metadata, column_index: ColumnIndexMetaData::NONE, ..chunk })
}
