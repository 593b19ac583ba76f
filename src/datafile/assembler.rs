//! Lays finished column chunks out as a Parquet file, whether they were just encoded or come from another file.
//!
//! The library's own file writer would pass every byte through a small buffer, so only the footer is left to it.

use std::io::Write;

use boathouse_base::error::{Error, Result};
use boathouse_storage::{Storage, Upload};
use bytes::{Bytes, BytesMut};
use parquet::basic::{Repetition, Type as PhysicalType};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaDataBuilder, ParquetMetaDataWriter, RowGroupMetaData, SortingColumn,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::TrackedWrite;
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr};

use crate::shredding::path_bounds;
use crate::{FileLayout, FileStats, WrittenFile};

pub(super) const MAGIC: &[u8] = b"PAR1";

/// Smaller pieces are gathered before they go to storage.
const MIN_WRITE_BYTES: usize = 256 << 10;

/// A row group's ordinal has 16 bits.
pub(super) const MAX_ROW_GROUPS: usize = i16::MAX as usize;

/// What a footer says of a column chunk, with offsets into wherever its bytes lie now.
#[derive(Clone, Debug)]
pub(super) struct ChunkInfo {
    pub metadata: ColumnChunkMetaData,
    pub column_index: ColumnIndexMetaData,
    pub offset_index: Option<OffsetIndexMetaData>,
    pub bloom_filter: Option<BloomFilter>,
}

#[derive(Clone, Debug)]
pub(super) struct BloomFilter {
    pub bytes: Bytes,
    /// Older writers state no length, so other bytes may follow theirs.
    pub is_exact: bool,
}

/// Where a chunk starts. Some writers give 0 for the offset of a dictionary that is not there.
pub(super) fn chunk_start(chunk: &ColumnChunkMetaData) -> i64 {
    dictionary_offset(chunk).unwrap_or(chunk.data_page_offset())
}

fn dictionary_offset(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.dictionary_page_offset().filter(|&offset| offset > 0 && offset < chunk.data_page_offset())
}

/// Dropped before `finish`, it leaves no file.
pub(super) struct Assembler {
    pub storage: Storage,
    pub location: String,
    schema: SchemaDescPtr,
    /// Not started for a file that fits one write.
    upload: Option<Upload>,
    gathered: BytesMut,
    size_bytes: u64,
    row_group_start: u64,
    row_groups: Vec<RowGroupMetaData>,
    column_indexes: Vec<Vec<ColumnIndexMetaData>>,
    /// Readers use a page index only if every chunk has one.
    offset_indexes: Option<Vec<Vec<OffsetIndexMetaData>>>,
}

impl Assembler {
    pub fn new(storage: &Storage, location: &str, schema: SchemaDescPtr) -> Self {
        Self {
            storage: storage.clone(),
            location: location.into(),
            schema,
            upload: None,
            gathered: MAGIC.into(),
            size_bytes: MAGIC.len() as u64,
            row_group_start: MAGIC.len() as u64,
            row_groups: Vec::new(),
            column_indexes: Vec::new(),
            offset_indexes: Some(Vec::new()),
        }
    }

    pub fn drop_page_index(&mut self) {
        self.offset_indexes = None;
    }

    /// Takes the next bytes of the open row group's chunks, which follow each other with no gap.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.size_bytes += bytes.len() as u64;
        if bytes.len() >= MIN_WRITE_BYTES {
            self.send_gathered().await?;
            return self.send(bytes).await;
        }
        self.gathered.extend_from_slice(&bytes);
        if self.gathered.len() >= MIN_WRITE_BYTES {
            self.send_gathered().await?;
        }
        Ok(())
    }

    async fn send_gathered(&mut self) -> Result<()> {
        let gathered = std::mem::take(&mut self.gathered).freeze();
        if gathered.is_empty() { Ok(()) } else { self.send(gathered).await }
    }

    async fn send(&mut self, bytes: Bytes) -> Result<()> {
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(self.storage.upload(&self.location).await?),
        };
        upload.write(bytes).await
    }

    /// Declares the bytes written since the last row group to be these chunks, one for each leaf.
    pub async fn end_row_group(
        &mut self,
        mut chunks: Vec<ChunkInfo>,
        row_count: u64,
        sorting: Option<Vec<SortingColumn>>,
    ) -> Result<()> {
        let mut offset = self.row_group_start.cast_signed();
        let declared_bytes: i64 = chunks.iter().map(|chunk| chunk.metadata.compressed_size()).sum();
        if offset + declared_bytes != self.size_bytes.cast_signed() || chunks.len() != self.schema.num_columns() {
            return Err(Error::internal(format!("a row group of {} does not match its description", self.location)));
        }
        count_variant_nulls(&mut chunks)?;
        let (mut columns, mut column_indexes, mut offset_indexes) = (Vec::new(), Vec::new(), Vec::new());
        for (leaf, mut chunk) in chunks.into_iter().enumerate() {
            let shift = offset - chunk_start(&chunk.metadata);
            offset += chunk.metadata.compressed_size();
            let mut column = moved(&chunk.metadata, self.schema.column(leaf), shift)?.into_builder();
            if let Some(filter) = chunk.bloom_filter {
                let length = i32::try_from(filter.bytes.len()).ok().filter(|_| filter.is_exact);
                column = column.set_bloom_filter_offset(Some(self.size_bytes.cast_signed()));
                column = column.set_bloom_filter_length(length);
                self.write(filter.bytes).await?;
            }
            for page in chunk.offset_index.iter_mut().flat_map(|index| &mut index.page_locations) {
                page.offset += shift;
            }
            columns.push(column.build()?);
            column_indexes.push(chunk.column_index);
            offset_indexes.push(chunk.offset_index);
        }
        match (&mut self.offset_indexes, offset_indexes.into_iter().collect()) {
            (Some(earlier), Some(complete)) => {
                earlier.push(complete);
                self.column_indexes.push(column_indexes);
            }
            _ => self.drop_page_index(),
        }
        let ordinal = i16::try_from(self.row_groups.len()).map_err(|_| {
            Error::exhausted(format!("{} would have over {MAX_ROW_GROUPS} row groups: make them larger", self.location))
        })?;
        let row_group = RowGroupMetaData::builder(self.schema.clone())
            .set_total_byte_size(columns.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
            .set_column_metadata(columns)
            .set_num_rows(row_count.cast_signed())
            .set_sorting_columns(sorting)
            .set_ordinal(ordinal)
            .set_file_offset(self.row_group_start.cast_signed());
        self.row_groups.push(row_group.build()?);
        self.row_group_start = self.size_bytes;
        Ok(())
    }

    pub async fn finish(mut self, stats: FileStats, layout: &FileLayout) -> Result<WrittenFile> {
        let path_bounds = path_bounds(layout, &self.row_groups);
        let row_count = self.row_groups.iter().map(RowGroupMetaData::num_rows).sum();
        let offsets = self.row_groups.iter().filter_map(RowGroupMetaData::file_offset);
        let row_group_offsets = offsets.map(i64::cast_unsigned).collect();

        let created_by = concat!("boathouse version ", env!("CARGO_PKG_VERSION"));
        let file = FileMetaData::new(1, row_count, Some(created_by.into()), None, self.schema.clone(), None);
        let metadata = ParquetMetaDataBuilder::new(file)
            .set_row_groups(self.row_groups)
            .set_column_index(self.offset_indexes.is_some().then_some(self.column_indexes))
            .set_offset_index(self.offset_indexes)
            .build();
        let mut footer = Tail { skip_bytes: self.size_bytes, bytes: Vec::new() };
        ParquetMetaDataWriter::new_with_tracked(footer.positioned()?, &metadata).finish()?;
        let size_bytes = self.size_bytes + footer.bytes.len() as u64;

        self.gathered.extend_from_slice(&footer.bytes);
        match self.upload {
            Some(mut upload) => {
                upload.write(self.gathered.freeze()).await?;
                upload.finish().await?;
            }
            None => self.storage.write(&self.location, self.gathered.freeze()).await?,
        }
        let row_count = row_count.cast_unsigned();
        Ok(WrittenFile {
            #[cfg(test)]
            location: self.location,
            size_bytes,
            row_count,
            row_group_offsets,
            stats,
            path_bounds,
        })
    }
}

/// Gives a VARIANT's `value` chunk the null count of its `metadata`, since Java Iceberg's `ParquetUtil.fileMetrics`
/// throws without one. Our encoders keep no statistics of values, whose bounds would be long and of no use.
fn count_variant_nulls(chunks: &mut [ChunkInfo]) -> Result<()> {
    fn parent<'a>(chunk: &'a ChunkInfo, name: &str) -> Option<&'a [String]> {
        let column = chunk.metadata.column_descr();
        // Required siblings are NULL in the same rows.
        let is_required = column.self_type().get_basic_info().repetition() == Repetition::REQUIRED;
        let (last, parent) = column.path().parts().split_last()?;
        (last == name && is_required && column.physical_type() == PhysicalType::BYTE_ARRAY).then_some(parent)
    }
    for leaf in 0..chunks.len() {
        let value = &chunks[leaf];
        let Some(group) = parent(value, "value").filter(|_| value.metadata.statistics().is_none()) else { continue };
        let mut neighbours = chunks.iter().take(leaf + 2).skip(leaf.saturating_sub(1));
        let metadata = neighbours.find(|other| parent(other, "metadata") == Some(group));
        if let Some(null_count) = metadata.and_then(|chunk| chunk.metadata.statistics()?.null_count_opt()) {
            let counts = Statistics::byte_array(None, None, None, Some(null_count), false);
            chunks[leaf].metadata = value.metadata.clone().into_builder().set_statistics(counts).build()?;
        }
    }
    Ok(())
}

/// The description of a chunk whose bytes moved by `shift`, without its links to indexes and filters.
pub(super) fn moved(chunk: &ColumnChunkMetaData, column: ColumnDescPtr, shift: i64) -> Result<ColumnChunkMetaData> {
    let mut moved = ColumnChunkMetaData::builder(column)
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset() + shift)
        .set_dictionary_page_offset(dictionary_offset(chunk).map(|offset| offset + shift))
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes())
        .set_repetition_level_histogram(chunk.repetition_level_histogram().cloned())
        .set_definition_level_histogram(chunk.definition_level_histogram().cloned());
    if let Some(stats) = chunk.statistics() {
        moved = moved.set_statistics(stats.clone());
    }
    if let Some(stats) = chunk.page_encoding_stats() {
        moved = moved.set_page_encoding_stats(stats.clone());
    }
    Ok(moved.build()?)
}

/// Keeps only what is written after the first `skip_bytes`.
struct Tail {
    skip_bytes: u64,
    bytes: Vec<u8>,
}

impl Tail {
    /// The library's footer writer takes its file offset from the bytes written so far, so it is fed that much filler.
    fn positioned(&mut self) -> Result<TrackedWrite<&mut Self>> {
        static FILLER: [u8; 64 << 10] = [0; 64 << 10];
        let end = self.skip_bytes as usize;
        let mut tracked = TrackedWrite::new(self);
        while tracked.bytes_written() < end {
            tracked.write_all(&FILLER[..FILLER.len().min(end - tracked.bytes_written())])?;
        }
        Ok(tracked)
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let skipped = self.skip_bytes.min(bytes.len() as u64);
        self.skip_bytes -= skipped;
        self.bytes.extend_from_slice(&bytes[skipped as usize..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
