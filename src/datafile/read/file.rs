//! An open Parquet file, of which any of the wanted columns are read, one row group at a time.

use std::ops::Range;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use datafusion_common::ScalarValue;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use super::mapping::{MappedColumn, Mapping};
use super::{ColumnMatch, ColumnPath, FileRef};

/// A number or an offset, with its levels while it is decoded.
const ELEMENT_BYTES: i64 = 12;

/// Cheap to clone. A column is an index into the paths that it was opened with.
#[derive(Clone)]
pub struct ParquetFile {
    pub(super) file: FileRef,
    pub(super) footer: ArrowReaderMetadata,
    pub(super) mapping: Arc<Mapping>,
    row_groups: Arc<[Range<u64>]>,
}

/// Equal ones are read as equal values, since data files never change.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChunkId {
    file: (Arc<str>, u64),
    row_group: usize,
    column: Arc<MappedColumn>,
}

/// The size of some columns of a row group.
#[derive(Clone, Copy, Default)]
pub struct ChunkSize {
    pub compressed_bytes: u64,
    /// If each row had its own copy of a value from a dictionary.
    pub expanded_bytes: u64,
}

impl ParquetFile {
    /// Opens the file to read `paths`. The `constants`, by field id, take the place of its columns.
    pub async fn open(
        file: FileRef,
        columns: &ColumnMatch,
        paths: &[ColumnPath],
        constants: &[(i32, ScalarValue)],
    ) -> Result<Self> {
        let open = async {
            let footer = file.footer(false).await?;
            let mapping = Arc::new(Mapping::new(footer.file_metadata().schema_descr(), columns, paths, constants)?);
            let row_groups = positions_of_row_groups(&footer)?;
            Ok(Self { file: file.clone(), footer: decoding_as(footer, &mapping)?, mapping, row_groups })
        };
        file.guard(open).await
    }

    /// The same file, able to tell its pages' bounds and to fetch only some pages.
    pub async fn with_page_index(&self) -> Result<Self> {
        let footer = decoding_as(self.file.footer(true).await?, &self.mapping)?;
        Ok(Self { footer, ..self.clone() })
    }

    /// The positions that each row group holds.
    pub fn row_groups(&self) -> &[Range<u64>] {
        &self.row_groups
    }

    pub fn row_count(&self) -> u64 {
        self.row_groups.last().map_or(0, |last| last.end)
    }

    pub fn column_count(&self) -> usize {
        self.mapping.columns.len()
    }

    pub fn chunk_id(&self, row_group: usize, column: usize) -> ChunkId {
        ChunkId { file: self.file.identity(), row_group, column: self.mapping.columns[column].clone() }
    }

    /// The leaf columns that are read for `columns`, ascending.
    pub fn leaves(&self, row_group: usize, columns: &[usize]) -> Vec<usize> {
        let chunks = self.footer.metadata().row_group(row_group);
        let each = columns.iter().flat_map(|&column| self.mapping.columns[column].leaves.in_row_group(chunks));
        let mut leaves: Vec<_> = each.collect();
        leaves.sort_unstable();
        leaves.dedup();
        leaves
    }

    pub fn size_of(&self, row_group: usize, columns: &[usize]) -> ChunkSize {
        let chunks = self.footer.metadata().row_group(row_group);
        self.leaves(row_group, columns).into_iter().map(|leaf| chunks.column(leaf)).fold(
            ChunkSize::default(),
            |sum, chunk| ChunkSize {
                compressed_bytes: sum.compressed_bytes.saturating_add(chunk.compressed_size().unsigned_abs()),
                expanded_bytes: sum.expanded_bytes.saturating_add(expanded_bytes(chunk)),
            },
        )
    }

    /// The expanded size of the widest row group's rows, or more if a stretch of them needs a smaller batch.
    pub async fn row_bytes(&self, batch_size: BatchSize) -> Result<usize> {
        let (columns, mut row_bytes) = (Vec::from_iter(0..self.column_count()), 0);
        for (row_group, rows) in self.row_groups.iter().enumerate() {
            let average_bytes = self.size_of(row_group, &columns).expanded_bytes / (rows.end - rows.start).max(1);
            row_bytes = row_bytes.max(average_bytes as usize);
            let fitting_rows = self.fitting_batch_size(row_group, batch_size).await?.batch_rows;
            if fitting_rows < batch_size.batch_rows {
                row_bytes = row_bytes.max(batch_size.batch_bytes / fitting_rows);
            }
        }
        Ok(row_bytes)
    }
}

pub(super) fn expanded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    // An array's elements can be encoded in next to nothing, and a row can have any number of them.
    let element_count = if chunk.column_descr().max_rep_level() > 0 { chunk.num_values() } else { 0 };
    let decoded_bytes = element_count.saturating_mul(ELEMENT_BYTES);
    let decoded_bytes = decoded_bytes.saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
    chunk.uncompressed_size().max(decoded_bytes).unsigned_abs()
}

fn decoding_as(footer: Arc<ParquetMetaData>, mapping: &Mapping) -> Result<ArrowReaderMetadata> {
    Ok(ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(mapping.stored.clone()))?)
}

fn positions_of_row_groups(footer: &ParquetMetaData) -> Result<Arc<[Range<u64>]>> {
    let disagree = || Error::corrupt("the row counts in its footer do not add up");
    let mut end = 0u64;
    let mut ranges = Vec::with_capacity(footer.num_row_groups());
    for row_group in footer.row_groups() {
        let start = end;
        end = end.checked_add(u64::try_from(row_group.num_rows()).map_err(|_| disagree())?).ok_or_else(disagree)?;
        ranges.push(start..end);
    }
    if u64::try_from(footer.file_metadata().num_rows()) == Ok(end) { Ok(ranges.into()) } else { Err(disagree()) }
}
