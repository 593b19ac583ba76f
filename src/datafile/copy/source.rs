//! A file whose row groups are being copied: the reads that fetch them, and their statistics.

use std::cmp::Ordering;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_storage::Storage;
use bytes::Bytes;
use datafusion_common::ScalarValue;
use futures::FutureExt;
use futures::future::{BoxFuture, ready, try_join_all};
use parquet::basic::Type as PhysicalType;
use parquet::data_type::Int64Type;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData, SortingColumn};
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use super::decode::{count_nans, decode};
use super::footer::{chunk_range, read_footer};
use super::row_lineage::{Inherited, filled_chunk, inherited_chunk, is_row_lineage};
use super::{CopyStep, RowGroupEnd};
use crate::assembler::{BloomFilter, ChunkInfo, chunk_start};
use crate::encode::EncodedChunk;
use crate::footer_stats::{MeasuredField, measured_fields};
use crate::parquet_schema::field_id;
use crate::{ColumnStats, FileLayout, FileStats, merge_stats};

const READ_BYTES: u64 = 4 << 20;

/// A data file, as its table describes it.
#[derive(Clone)]
pub struct SourceFile {
    pub storage: Storage,
    pub location: String,
    pub size_bytes: u64,
    pub row_count: u64,
    pub stats: FileStats,
    pub first_row_id: Option<i64>,
    pub sequence_number: i64,
}

impl SourceFile {
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size_bytes {
            return Err(self.damaged("its footer points outside it"));
        }
        self.storage.read_range(&self.location, range).await
    }

    pub(super) fn damaged(&self, cause: impl Display) -> Error {
        Error::corrupt(format!("file {} is damaged: {cause}", self.location))
    }
}

pub struct Source {
    file: SourceFile,
    layout: Arc<FileLayout>,
    footer: ParquetMetaData,
    /// The leaves that are not row lineage.
    data_leaves: Vec<usize>,
}

impl Source {
    /// For a file that [`super::inspect`] found copyable.
    pub async fn open(file: SourceFile, layout: Arc<FileLayout>, page_index: bool) -> Result<Arc<Self>> {
        let footer = read_footer(&file, page_index).await?;
        let schema = footer.file_metadata().schema_descr();
        let is_data = |leaf: &usize| !field_id(schema.get_column_root(*leaf)).is_some_and(is_row_lineage);
        let data_leaves = (0..schema.num_columns()).filter(is_data).collect();
        Ok(Arc::new(Self { file, layout, footer, data_leaves }))
    }

    /// The steps of the whole file, in order. Each does its reading when it is polled.
    pub fn steps(self: &Arc<Self>) -> Vec<BoxFuture<'static, Result<CopyStep>>> {
        let (mut steps, mut position) = (Vec::new(), 0);
        for (index, row_group) in self.filled_row_groups(0..self.footer.num_row_groups()) {
            let ranges = reads(self.data_leaves.iter().map(|&leaf| chunk_range(row_group.column(leaf))));
            let size_bytes = ranges.iter().map(|range| range.end - range.start).sum();
            steps.push(ready(Ok(CopyStep::Start { size_bytes })).boxed());
            for range in ranges {
                let source = self.clone();
                steps.push(async move { source.file.read(range).await.map(CopyStep::Bytes) }.boxed());
            }
            steps.push(self.clone().end(index, position).boxed());
            position += row_group.num_rows().unsigned_abs();
        }
        steps
    }

    fn filled_row_groups(&self, indexes: Range<usize>) -> impl Iterator<Item = (usize, &RowGroupMetaData)> {
        indexes.map(|index| (index, self.footer.row_group(index))).filter(|(_, row_group)| row_group.num_rows() > 0)
    }

    async fn end(self: Arc<Self>, index: usize, first_position: u64) -> Result<CopyStep> {
        let mut chunks = try_join_all(self.data_leaves.iter().map(|&leaf| self.describe(index, leaf))).await?;
        let mut row_lineage_bytes = Vec::new();
        for field in self.layout.fields.iter().filter(|field| is_row_lineage(field.id)) {
            let chunk = self.row_lineage_chunk(field, index, first_position).await?;
            chunks.push(chunk.info);
            row_lineage_bytes.extend(chunk.pieces);
        }
        let row_group = self.footer.row_group(index);
        let in_output = |key: &SortingColumn| {
            let leaf = self.data_leaves.iter().position(|&leaf| i32::try_from(leaf) == Ok(key.column_idx))?;
            Some(SortingColumn { column_idx: leaf.try_into().ok()?, ..key.clone() })
        };
        let sorting = row_group.sorting_columns().map(|keys| keys.iter().map_while(in_output).collect());
        let row_count = row_group.num_rows().unsigned_abs();
        Ok(CopyStep::End(Box::new(RowGroupEnd { source: self, index, row_count, chunks, row_lineage_bytes, sorting })))
    }

    async fn describe(&self, index: usize, leaf: usize) -> Result<ChunkInfo> {
        let metadata = self.footer.row_group(index).column(leaf).clone();
        let column_index = self.footer.column_index().and_then(|all| all.get(index)?.get(leaf).cloned());
        Ok(ChunkInfo {
            column_index: column_index.unwrap_or(ColumnIndexMetaData::NONE),
            offset_index: self.footer.offset_index().and_then(|all| all.get(index)?.get(leaf).cloned()),
            bloom_filter: self.bloom_filter(&metadata).await?,
            metadata,
        })
    }

    async fn bloom_filter(&self, chunk: &ColumnChunkMetaData) -> Result<Option<BloomFilter>> {
        let Some(start) = chunk.bloom_filter_offset() else { return Ok(None) };
        let end = match chunk.bloom_filter_length() {
            Some(length) => start.saturating_add(length.into()).unsigned_abs(),
            None => self.next_offset_after(start),
        };
        let bytes = self.file.read(start.cast_unsigned()..end).await?;
        Ok(Some(BloomFilter { bytes, is_exact: chunk.bloom_filter_length().is_some() }))
    }

    /// Where the next thing that the footer points to starts, or the file ends.
    fn next_offset_after(&self, offset: i64) -> u64 {
        let chunks = self.footer.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let starts = chunks.flat_map(|chunk| {
            let indexes = [chunk.bloom_filter_offset(), chunk.column_index_offset(), chunk.offset_index_offset()];
            indexes.into_iter().flatten().chain([chunk_start(chunk)])
        });
        starts.filter(|&start| start > offset).min().map_or(self.file.size_bytes, i64::unsigned_abs)
    }

    async fn row_lineage_chunk(&self, field: &Field, index: usize, first_position: u64) -> Result<EncodedChunk> {
        let row_group = self.footer.row_group(index);
        let row_count = row_group.num_rows().unsigned_abs() as usize;
        let inherited = Inherited::new(field, &self.file, first_position);
        let schema = row_group.schema_descr();
        let leaf = (0..schema.num_columns()).find(|&leaf| field_id(schema.get_column_root(leaf)) == Some(field.id));
        let null_count = |leaf| row_group.column(leaf).statistics().and_then(|stats| stats.null_count_opt());
        let Some(leaf) = leaf.filter(|&leaf| null_count(leaf) != Some(row_count as u64)) else {
            return inherited_chunk(field, &self.layout, inherited, row_count);
        };

        let stored = row_group.column(leaf).clone();
        let bytes = self.file.read(chunk_range(&stored)).await?;
        let has_our_type = stored.column_type() == PhysicalType::INT64 && stored.column_descr().max_def_level() == 1;
        if has_our_type && null_count(leaf) == Some(0) {
            return Ok(EncodedChunk { info: self.describe(index, leaf).await?, pieces: vec![bytes], nan_count: 0 });
        }
        let (field, layout) = (field.clone(), self.layout.clone());
        let fill = move || filled_chunk(&field, &layout, inherited, decode::<Int64Type>(&stored, bytes, row_count)?);
        cpu::run(fill).await.map_err(|error| error.context(&self.file.location))
    }

    /// The statistics of the data columns in these row groups, combined from the manifest's and the footer's.
    pub(super) async fn stats(&self, indexes: Range<usize>) -> Result<FileStats> {
        let row_groups: Vec<_> = self.filled_row_groups(indexes).map(|(_, row_group)| row_group).collect();
        let mut fields = measured_fields(&self.layout.fields, self.footer.file_metadata().schema_descr());
        fields.retain(|field| !is_row_lineage(field.id));
        let mut parts = Vec::new();
        for row_group in &row_groups {
            let stats = fields.iter().map(|field| (field.id, field.stats(row_group.column(field.leaf))));
            parts.push((stats.collect::<FileStats>(), row_group.num_rows().unsigned_abs()));
        }
        let is_whole = parts.iter().map(|(_, row_count)| row_count).sum::<u64>() == self.file.row_count;
        let mut from_footer = merge_stats(parts.iter().map(|(stats, row_count)| (stats, *row_count)));

        let mut stats = FileStats::new();
        for field in &fields {
            let part = from_footer.remove(&field.id).unwrap_or_default();
            let file = self.file.stats.get(&field.id).cloned().unwrap_or_default();
            let (lower, upper) = common_bounds(field, &part, &file, is_whole);
            let nan_count = match file.nan_count {
                Some(1..) if !is_whole => Some(self.count_nans(field, &row_groups).await?),
                known => known,
            };
            let null_count = file.null_count.filter(|_| is_whole).or(part.null_count);
            let combined = ColumnStats { null_count, nan_count, lower, upper, ..part };
            stats.insert(field.id, combined);
        }
        Ok(stats)
    }

    async fn count_nans(&self, field: &MeasuredField, row_groups: &[&RowGroupMetaData]) -> Result<u64> {
        let mut total = 0;
        for row_group in row_groups {
            let (chunk, row_count) = (row_group.column(field.leaf).clone(), row_group.num_rows().unsigned_abs());
            let bytes = self.file.read(chunk_range(&chunk)).await?;
            let count = cpu::run(move || count_nans(&chunk, bytes, row_count as usize)).await;
            total += count.map_err(|error| error.context(&self.file.location))?;
        }
        Ok(total)
    }
}

/// Bounds for the rows that `part` describes from the footer. Those of the `file` hold for any part of it.
fn common_bounds(
    field: &MeasuredField,
    part: &ColumnStats,
    file: &ColumnStats,
    is_whole: bool,
) -> (Option<ScalarValue>, Option<ScalarValue>) {
    let of_file = (file.lower.clone(), file.upper.clone());
    // Bounds in a footer leave NaN out. A format that does not count NaN marks it by dropping its bounds.
    let may_hide_nan = file.nan_count.is_none() && file.upper.is_none();
    // The two may also disagree on the sign of zero, so they are not compared.
    if field.is_floating() && (may_hide_nan || is_whole && file.upper.is_some()) {
        return of_file;
    }
    let tighter = |of_part: &Option<ScalarValue>, of_file: &Option<ScalarValue>, looser: Ordering| {
        let is_looser = |bound: &&ScalarValue| of_file.as_ref().and_then(|it| (*bound).partial_cmp(it)) == Some(looser);
        of_part.as_ref().filter(|bound| field.is_floating() || !is_looser(bound)).or(of_file.as_ref()).cloned()
    };
    match (tighter(&part.lower, &file.lower, Ordering::Less), tighter(&part.upper, &file.upper, Ordering::Greater)) {
        // The file's partition overrides what its column holds.
        (Some(lower), Some(upper)) if lower > upper => of_file,
        bounds => bounds,
    }
}

/// Joins ranges that touch, and cuts them to the size of a read.
fn reads(chunks: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut joined: Vec<Range<u64>> = Vec::new();
    for chunk in chunks {
        match joined.last_mut() {
            Some(last) if last.end == chunk.start => last.end = chunk.end,
            _ => joined.push(chunk),
        }
    }
    let cut = |range: Range<u64>| {
        range.clone().step_by(READ_BYTES as usize).map(move |start| start..range.end.min(start + READ_BYTES))
    };
    joined.into_iter().flat_map(cut).collect()
}
