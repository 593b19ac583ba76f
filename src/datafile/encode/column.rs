//! Encodes one top-level column of a row group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BATCH_ROWS;
use boathouse_base::schema::{Field, Type};
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::Encoding;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::{DEFAULT_PAGE_SIZE, EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::SchemaDescPtr;

use super::EncodedChunk;
use super::checksums::checksummed_chunk;
use super::conform::conform;
use super::variant::{VariantEncoder, VariantFormat, VariantRows};
use crate::assembler::{BloomFilter, ChunkInfo, MAGIC};
use crate::parquet_schema::encoding_schema;
use crate::{FileLayout, StatsMode};

const BLOOM_FILTER_FALSE_POSITIVES: f64 = 0.01;
/// Where a column has no NULLs, the library ends a page only between two batches, so this is a multiple of their usual
/// size. A longer page slows the read of one row, and zstd packs one of over 256 KiB less tightly.
const PAGE_ROWS: usize = 2 * BATCH_ROWS;

/// A column of a layout.
#[derive(Clone)]
pub struct Column {
    layout: Arc<FileLayout>,
    index: usize,
    schema: SchemaDescPtr,
}

/// A slab's values of one column, with all the work done that needs no state.
pub enum Prepared {
    Leaves {
        /// For each batch, each leaf with its NaN count.
        batches: Vec<Vec<(ArrowLeafColumn, u64)>>,
        /// The first batch as it came.
        first: Option<ArrayRef>,
    },
    Variant(VariantRows),
}

pub enum ColumnEncoder {
    Leaves { writers: Vec<(ArrowColumnWriter, u64)>, schema: SchemaDescPtr, properties: WriterPropertiesPtr },
    Variant(VariantEncoder),
}

impl Column {
    pub fn new(layout: Arc<FileLayout>, index: usize) -> Result<Self> {
        let schema = encoding_schema(&layout.fields[index], layout.physical, &layout.shredded)?;
        Ok(Self { layout, index, schema })
    }

    pub fn index(&self) -> usize {
        self.index
    }

    fn field(&self) -> &Field {
        &self.layout.fields[self.index]
    }

    fn page_bytes(&self) -> usize {
        self.layout.page_size_bytes.unwrap_or(DEFAULT_PAGE_SIZE).max(1)
    }

    /// A whole row group at once.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<EncodedChunk>> {
        let rows = self.prepare(batches)?;
        let mut encoder = self.encoder(&rows)?;
        encoder.append(rows)?;
        encoder.close()
    }

    pub fn prepare(&self, batches: &[RecordBatch]) -> Result<Prepared> {
        let field = self.field();
        let conformed = batches.iter().map(|rows| conform(field, rows.column(self.index), self.layout.physical));
        let conformed = conformed.collect::<Result<Vec<_>>>()?;
        if field.data_type == Type::Variant {
            let variants: Vec<_> = conformed.iter().map(|rows| rows.array.as_struct()).collect();
            let format = VariantFormat {
                schema: &self.schema,
                shredding: self.layout.shredded.get(&field.id).map(Arc::as_ref),
                nullable: field.nullable,
                codec: self.layout.compression,
                page_bytes: self.page_bytes(),
            };
            let rows = VariantRows::new(&variants, &format)
                .map_err(|error| error.context(format_args!("column '{}'", field.name)))?;
            return Ok(Prepared::Variant(rows));
        }
        let leaves = conformed.into_iter().map(|rows| {
            Ok(compute_leaves(&rows.field, &rows.array)?.into_iter().zip(rows.nan_counts).collect::<Vec<_>>())
        });
        let first = batches.first().map(|rows| rows.column(self.index).clone());
        Ok(Prepared::Leaves { batches: leaves.collect::<Result<_>>()?, first })
    }

    /// For a row group that starts with `rows`.
    pub fn encoder(&self, rows: &Prepared) -> Result<ColumnEncoder> {
        let (field, physical) = (self.field(), self.layout.physical);
        let schema = self.schema.clone();
        if field.data_type == Type::Variant {
            let is_shredded = self.layout.shredded.contains_key(&field.id);
            return Ok(ColumnEncoder::Variant(VariantEncoder::new(schema, self.layout.compression, is_shredded)));
        }
        let stored = conform(field, &new_empty_array(&field.data_type.to_arrow()), physical)?.field;
        let is_plain = matches!(rows, Prepared::Leaves { first: Some(first), .. } if rarely_repeats(first));
        let properties = Arc::new(self.properties(&schema, !is_plain));
        let file = SerializedFileWriter::new(std::io::sink(), schema.root_schema_ptr(), properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::new(&file, Arc::new(Schema::new(vec![stored])));
        let writers = factory.create_column_writers(0)?.into_iter().map(|writer| (writer, 0)).collect();
        Ok(ColumnEncoder::Leaves { writers, schema, properties })
    }

    fn properties(&self, schema: &SchemaDescPtr, uses_dictionary: bool) -> WriterProperties {
        let mut leaves = Vec::new();
        leaf_fields(self.field(), &mut leaves);
        // Manifests take their bounds from the chunks', so those must be cut no shorter.
        let bound_bytes = leaves.iter().try_fold(64, |longest: usize, leaf| match self.layout.stats_mode(leaf.id) {
            StatsMode::Full => None,
            StatsMode::Truncate(code_points) => Some(longest.max(code_points.saturating_add(1).saturating_mul(4))),
            StatsMode::None | StatsMode::Counts => Some(longest),
        });
        let mut properties = WriterProperties::builder()
            .set_compression(self.layout.compression)
            .set_dictionary_enabled(uses_dictionary)
            .set_data_page_size_limit(self.page_bytes())
            .set_data_page_row_count_limit(PAGE_ROWS)
            .set_write_batch_size((self.page_bytes() / 16).clamp(1, 1024))
            .set_statistics_truncate_length(bound_bytes);
        for (leaf, column) in leaves.into_iter().zip(schema.columns()) {
            let path = || column.path().clone();
            properties = match leaf.data_type {
                Type::Variant if column.name() == "value" => properties
                    .set_column_dictionary_enabled(path(), false)
                    .set_column_statistics_enabled(path(), EnabledStatistics::None),
                Type::Variant => properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk),
                Type::Timestamp(digits) | Type::TimestampTz(digits)
                    if self.layout.physical.timestamp_unit(digits).is_none() =>
                {
                    properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk)
                }
                _ if leaf.id == Field::row_id().id => properties
                    .set_column_dictionary_enabled(path(), false)
                    .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED),
                _ if self.layout.bloom_filters.contains(&leaf.id) => {
                    properties.set_column_bloom_filter_fpp(path(), BLOOM_FILTER_FALSE_POSITIVES)
                }
                _ => properties,
            };
        }
        properties.build()
    }
}

/// Whether the values would overflow a dictionary. The library falls back to plain encoding only after it has filled
/// a dictionary page, which every read of the chunk must then decode.
fn rarely_repeats(values: &ArrayRef) -> bool {
    const SAMPLE_ROWS: usize = 4096;
    const MAX_REPEATS: usize = SAMPLE_ROWS / 40;

    let sample = values.slice(0, values.len().min(SAMPLE_ROWS));
    if sample.data_type().is_nested() || sample.len() < SAMPLE_ROWS / 4 {
        return false;
    }
    let converter = RowConverter::new(vec![SortField::new(sample.data_type().clone())]);
    let Ok(rows) = converter.and_then(|converter| converter.convert_columns(std::slice::from_ref(&sample))) else {
        return false;
    };
    let distinct: foldhash::HashSet<_> = rows.iter().map(|row| row.data()).collect();
    // Repeats grow with the square of a sample's size.
    (sample.len() - distinct.len()) * SAMPLE_ROWS.pow(2) <= MAX_REPEATS * sample.len().pow(2)
}

/// The field of each Parquet leaf. A VARIANT has two.
fn leaf_fields<'a>(field: &'a Field, leaves: &mut Vec<&'a Field>) {
    match &field.data_type {
        Type::Variant => leaves.extend([field, field]),
        Type::Array(_) | Type::Map { .. } | Type::Struct(_) => {
            field.data_type.children().into_iter().for_each(|child| leaf_fields(child, leaves));
        }
        _ => leaves.push(field),
    }
}

impl ColumnEncoder {
    pub fn append(&mut self, rows: Prepared) -> Result<()> {
        match (self, rows) {
            (Self::Variant(encoder), Prepared::Variant(rows)) => encoder.append(rows),
            (Self::Leaves { writers, .. }, Prepared::Leaves { batches, .. }) => {
                for leaves in batches {
                    for ((writer, nan_count), (leaf, leaf_nan_count)) in writers.iter_mut().zip(leaves) {
                        writer.write(&leaf)?;
                        *nan_count += leaf_nan_count;
                    }
                }
                Ok(())
            }
            _ => Err(Error::internal("rows reached the encoder of another column")),
        }
    }

    /// An upper estimate, since open pages are not yet compressed.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Leaves { writers, .. } => writers.iter().map(|(writer, _)| writer.get_estimated_total_bytes()).sum(),
            Self::Variant(encoder) => encoder.size_bytes(),
        }
    }

    pub fn close(self) -> Result<Vec<EncodedChunk>> {
        let (writers, schema, properties) = match self {
            Self::Leaves { writers, schema, properties } => (writers, schema, properties),
            Self::Variant(encoder) => return encoder.close(),
        };
        let closed = writers.into_iter().map(|(writer, nan_count)| Ok((writer.close()?, nan_count)));
        let closed: Vec<(ArrowColumnChunk, u64)> = closed.collect::<Result<_>>()?;
        let size_bytes = |chunk: &ArrowColumnChunk| chunk.close().metadata.compressed_size() as usize;

        // The library hands over a chunk's bytes only by writing them to a row group.
        let mut buffer = TrackedWrite::new(Vec::with_capacity(closed.iter().map(|(chunk, _)| size_bytes(chunk)).sum()));
        let mut row_group = SerializedRowGroupWriter::new(schema, properties, &mut buffer, 0, None);
        let mut described = Vec::new();
        for (mut chunk, nan_count) in closed {
            described.push((describe(&mut chunk)?, size_bytes(&chunk), nan_count));
            chunk.append_to_row_group(&mut row_group)?;
        }
        drop(row_group);
        let mut bytes = bytes::Bytes::from(buffer.into_inner()?);
        let chunk = |(info, size, nan_count)| checksummed_chunk(info, &bytes.split_to(size), nan_count);
        described.into_iter().map(chunk).collect()
    }
}

/// Takes the indexes and the filter out of `chunk`.
fn describe(chunk: &mut ArrowColumnChunk) -> Result<ChunkInfo> {
    let (closed, start) = (chunk.close_mut(), MAGIC.len() as i64);
    let offset_index = closed.offset_index.take();
    // The library's offsets have the dictionary last, as it was encoded, but the bytes have it first.
    let pages = offset_index.iter().flat_map(|index| &index.page_locations);
    let dictionary_bytes =
        closed.metadata.compressed_size() - pages.map(|page| i64::from(page.compressed_page_size)).sum::<i64>();
    let metadata = closed.metadata.clone().into_builder();
    let metadata = metadata
        .set_data_page_offset(start + dictionary_bytes)
        .set_dictionary_page_offset(closed.metadata.dictionary_page_offset().map(|_| start));
    let bloom_filter = closed.bloom_filter.take().map(|filter| {
        let mut bytes = Vec::new();
        filter.write(&mut bytes).map(|()| BloomFilter { bytes: bytes.into(), is_exact: true })
    });
    Ok(ChunkInfo {
        metadata: metadata.build()?,
        column_index: closed.column_index.take().unwrap_or(ColumnIndexMetaData::NONE),
        offset_index,
        bloom_filter: bloom_filter.transpose()?,
    })
}
