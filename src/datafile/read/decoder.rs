//! Decodes some columns for some rows of a row group.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::Fields;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderBuilder, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Type as PhysicalType;

use super::convert::Decoded;
use super::file::expanded_bytes;
use super::piecemeal::Piecemeal;
use super::{BatchStream, ParquetFile};

/// How many rows writers put into a page at most, unless they are told otherwise.
const USUAL_PAGE_ROWS: u64 = 20_000;
/// Smaller batches would be slow where the picked rows lie close together.
const MIN_SPARSE_BATCH_ROWS: usize = 16;

/// Rows of one row group, by their positions in the file.
pub enum Selection {
    /// Ascending.
    Ranges(Vec<Range<u64>>),
    /// A bit for each row from the start of the row group.
    Mask(BooleanBuffer),
}

pub struct Decoder {
    file: ParquetFile,
    row_group: usize,
    columns: Vec<usize>,
    leaves: Vec<usize>,
    batch_size: BatchSize,
    /// Until the first batch is asked for.
    selection: Option<Selection>,
    batches: Option<BatchStream>,
    rows_left: u64,
    /// The latest batch, and the part of it that has not been taken.
    batch: Vec<ArrayRef>,
    untaken: Range<usize>,
}

impl ParquetFile {
    pub fn decoder(
        &self,
        row_group: usize,
        columns: Vec<usize>,
        selection: Selection,
        batch_size: BatchSize,
    ) -> Decoder {
        let rows_left = match &selection {
            Selection::Ranges(ranges) => ranges.iter().map(|range| range.end - range.start).sum(),
            Selection::Mask(mask) => mask.count_set_bits() as u64,
        };
        Decoder {
            file: self.clone(),
            leaves: self.leaves(row_group, &columns),
            row_group,
            columns,
            batch_size,
            selection: Some(selection),
            batches: None,
            rows_left,
            batch: Vec::new(),
            untaken: 0..0,
        }
    }
}

impl Decoder {
    /// How many rows can be taken without a copy. It is 0 only at the end.
    pub async fn available(&mut self) -> Result<usize> {
        if self.untaken.is_empty() && self.rows_left > 0 {
            self.file.file.clone().guard(self.decode()).await?;
        }
        Ok(self.untaken.len())
    }

    /// The next rows, as an array for each column. `row_count` is above 0.
    pub async fn take(&mut self, mut row_count: usize) -> Result<Vec<ArrayRef>> {
        let mut parts = Vec::new();
        while row_count > 0 {
            let length = self.available().await?.min(row_count);
            if length == 0 {
                return Err(Error::internal("more rows were taken from a row group than were selected"));
            }
            parts.push(Vec::from_iter(self.batch.iter().map(|column| column.slice(self.untaken.start, length))));
            self.untaken.start += length;
            row_count -= length;
        }
        if self.untaken.is_empty() {
            self.batch.clear();
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let joined =
            |column: usize| concat(&parts.iter().map(|part| part[column].as_ref()).collect::<Vec<&dyn Array>>());
        Ok((0..self.columns.len()).map(joined).collect::<Result<_, _>>()?)
    }

    async fn decode(&mut self) -> Result<()> {
        if let Some(selection) = self.selection.take().filter(|_| !self.leaves.is_empty()) {
            self.batches = Some(self.start(selection)?);
        }
        let (fields, arrays, row_count) = match &mut self.batches {
            Some(batches) => {
                let batch = batches.try_next().await?;
                let (schema, arrays, row_count) =
                    batch.ok_or_else(|| Error::corrupt("it has fewer rows than its footer says"))?.into_parts();
                (schema.fields().clone(), arrays, row_count)
            }
            None => (Fields::empty(), Vec::new(), self.rows_left.min(self.batch_size.batch_rows as u64) as usize),
        };
        let rows_left = self.rows_left.checked_sub(row_count as u64);
        self.rows_left = rows_left.ok_or_else(|| Error::corrupt("it has more rows than its footer says"))?;
        let mut decoded = Decoded::new(&fields, &arrays, row_count);
        let columns = self.columns.iter().map(|&column| decoded.column(&self.file.mapping.columns[column]));
        (self.batch, self.untaken) = (columns.collect::<Result<_>>()?, 0..row_count);
        Ok(())
    }

    fn start(&self, selection: Selection) -> Result<BatchStream> {
        let ParquetFile { file, footer, .. } = &self.file;
        let (chunks, whole) = (footer.metadata().row_group(self.row_group), &self.file.row_groups()[self.row_group]);
        let ranges = self.leaves.iter().map(|&leaf| chunks.column(leaf).byte_range());
        let ranges: Vec<_> = ranges.map(|(start, length)| start..start + length).collect();
        let length = |range: &Range<u64>| (range.end - range.start) as f64;
        // With a page index, only the pages of the wanted rows are fetched.
        let share = match (footer.metadata().offset_index(), &selection) {
            (None, _) => 1.0,
            (Some(_), Selection::Ranges(_)) => self.rows_left as f64 / length(whole),
            (Some(_), Selection::Mask(_)) => {
                (self.rows_left.saturating_mul(USUAL_PAGE_ROWS) as f64 / length(whole)).min(1.0)
            }
        };
        if share * ranges.iter().map(length).sum::<f64>() <= self.batch_size.fetch_bytes as f64 {
            let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(file.clone(), footer.clone());
            return Ok(self.configure(builder, selection).build()?.err_into().boxed());
        }
        let pieces = Piecemeal::new(file.clone(), ranges, self.batch_size.fetch_bytes as u64);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pieces.clone(), footer.clone());
        Ok(pieces.decode(self.configure(builder, selection).build()?))
    }

    fn configure<T>(&self, builder: ArrowReaderBuilder<T>, selection: Selection) -> ArrowReaderBuilder<T> {
        let whole = &self.file.row_groups()[self.row_group];
        let row_count = whole.end - whole.start;
        let batch_rows = match &selection {
            Selection::Ranges(_) => self.batch_rows(row_count),
            Selection::Mask(mask) => self.batch_rows(row_count).min(self.sparse_batch_rows(mask, row_count)),
        };
        let builder = builder
            .with_projection(ProjectionMask::leaves(self.file.footer.parquet_schema(), self.leaves.iter().copied()))
            .with_row_groups(vec![self.row_group])
            .with_batch_size(batch_rows);
        let inside = |position: u64| (position - whole.start) as usize;
        if self.rows_left == row_count {
            return builder;
        }
        builder.with_row_selection(match selection {
            Selection::Ranges(ranges) => {
                let ranges = ranges.iter().map(|range| inside(range.start)..inside(range.end));
                RowSelection::from_consecutive_ranges(ranges, row_count as usize)
            }
            Selection::Mask(mask) => RowSelection::from_boolean_buffer(mask),
        })
    }

    /// Strings are views, so a batch holds every page that its rows come from. With this many, those are a few
    /// batches' worth of pages, wherever in the row group the picked rows are sparsest.
    fn sparse_batch_rows(&self, mask: &BooleanBuffer, row_count: u64) -> usize {
        let chunks = self.file.footer.metadata().row_group(self.row_group);
        let strings = self.leaves.iter().map(|&leaf| chunks.column(leaf));
        let strings = strings.filter(|chunk| chunk.column_type() == PhysicalType::BYTE_ARRAY);
        let size_bytes = strings.map(|chunk| chunk.uncompressed_size().unsigned_abs()).fold(0, u64::saturating_add);
        let stretch_count = size_bytes.div_ceil(self.batch_size.batch_bytes as u64).max(1);
        let stretch_rows = row_count.div_ceil(stretch_count).max(1) as usize;
        let picked_in = |start: usize| mask.slice(start, stretch_rows.min(mask.len() - start)).count_set_bits();
        let counts = Vec::from_iter((0..mask.len()).step_by(stretch_rows).map(picked_in).filter(|count| *count > 0));
        let fewest = counts.windows(2).map(|pair| pair[0] + pair[1]).min();
        fewest.map_or(usize::MAX, |rows| 1 << rows.max(MIN_SPARSE_BATCH_ROWS).ilog2())
    }

    /// A power of two, so that the batches of two decoders end together.
    fn batch_rows(&self, row_count: u64) -> usize {
        let chunks = self.file.footer.metadata().row_group(self.row_group);
        let expands = self.columns.iter().any(|&column| self.file.mapping.columns[column].leaves.has_variant);
        let sizes = self.leaves.iter().map(|&leaf| chunks.column(leaf));
        let sizes =
            sizes.map(|chunk| if expands { expanded_bytes(chunk) } else { chunk.uncompressed_size().unsigned_abs() });
        1 << self.batch_size.rows_of((sizes.fold(0, u64::saturating_add) / row_count) as usize).ilog2()
    }
}
