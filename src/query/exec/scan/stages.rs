//! Reads a row group in two stages: first the columns that pick rows, and then the others for the rows that were picked.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{BatchSize, Footprint};
use boathouse_datafile::read::{Decoder, Packed, ParquetFile, Selection};
use tokio::task::coop::consume_budget;

use super::SplitReader;
use super::cache::Chunk;
use super::selector::{Rows, Selector};

/// Columns that are smaller than this together are read in the first stage, to save a request.
const MIN_LATE_BYTES: u64 = 128 << 10;
/// Narrow columns decode faster whole, unless fewer than one row in this many is kept.
const NARROW_GAIN: usize = 12;
const WIDE_ROW_BYTES: u64 = 128;
/// If fewer than one row in this many is kept, most pages can be skipped.
const PAGE_SKIPPING_GAIN: u64 = 4096;

pub(super) struct RowGroupReader {
    reader: Arc<SplitReader>,
    file: ParquetFile,
    row_group: usize,
    batch_size: BatchSize,
    selector: Selector,
    /// The positions that the first stage has yet to read.
    left: VecDeque<Range<u64>>,
    cached: Vec<(usize, Arc<Chunk>)>,
    early: Stage,
    late: Stage,
    is_late_wide: bool,
    /// So many rows are kept that the second stage reads all that are left.
    is_dense: bool,
    /// Picked rows whose second stage has begun.
    waiting: VecDeque<Rows>,
    /// Pruning has left most of its rows, so that its columns may be worth caching.
    is_mostly_read: bool,
    kept_rows: u64,
}

struct Stage {
    columns: Vec<usize>,
    decoder: Option<Decoder>,
}

impl Stage {
    async fn take(&mut self, row_count: usize) -> Result<Vec<(usize, Packed)>> {
        let decoder = self.decoder.as_mut().ok_or_else(|| Error::internal("a stage of a scan has not begun"))?;
        Ok(self.columns.iter().copied().zip(decoder.take(row_count).await?.into_iter().map(Packed::Plain)).collect())
    }
}

impl RowGroupReader {
    pub async fn new(
        reader: Arc<SplitReader>,
        file: ParquetFile,
        row_group: usize,
        positions: Vec<Range<u64>>,
        selector: Selector,
        is_mostly_read: bool,
    ) -> Result<Self> {
        let batch_size = file.fitting_batch_size(row_group, reader.batch_size).await?;
        let cached = match &reader.cache {
            Some(cache) => cache.chunks(&file, row_group, is_mostly_read, batch_size).await?,
            None => Vec::new(),
        };
        reader.counters.cached_chunks_read.add(cached.len());
        let (mut is_cached, mut picks_rows) = (vec![false; file.column_count()], vec![false; file.column_count()]);
        cached.iter().for_each(|(column, _)| is_cached[*column] = true);
        selector.columns().for_each(|column| picks_rows[column] = true);
        let (mut early, mut late): (Vec<_>, Vec<_>) =
            (0..file.column_count()).filter(|column| !is_cached[*column]).partition(|column| picks_rows[*column]);
        // Paths that are not shredded share their leaves, which are decoded once.
        let early_leaves = file.leaves(row_group, &early);
        let is_decoded = |leaf: &usize| early_leaves.binary_search(leaf).is_ok();
        early.extend(late.extract_if(.., |column| file.leaves(row_group, &[*column]).iter().all(is_decoded)));
        let late_size = file.size_of(row_group, &late);
        if !selector.has_conditions() || late_size.compressed_bytes < MIN_LATE_BYTES {
            early.append(&mut late);
        }
        let decoder = file.decoder(row_group, early.clone(), Selection::Ranges(positions.clone()), batch_size);
        let whole = &file.row_groups()[row_group];
        Ok(Self {
            is_late_wide: late_size.expanded_bytes / (whole.end - whole.start) >= WIDE_ROW_BYTES,
            early: Stage { decoder: Some(decoder).filter(|_| !early.is_empty()), columns: early },
            late: Stage { columns: late, decoder: None },
            left: positions.into(),
            is_dense: false,
            waiting: VecDeque::new(),
            kept_rows: 0,
            reader,
            file,
            row_group,
            batch_size,
            selector,
            cached,
            is_mostly_read,
        })
    }

    /// Never an empty batch.
    pub async fn next(&mut self) -> Result<Option<Rows>> {
        loop {
            if let Some(mut rows) = self.waiting.pop_front() {
                for (column, values) in self.late.take(rows.count()).await? {
                    rows.columns[column] = Some(values);
                }
                return Ok(Some(rows));
            }
            let Some(mut rows) = self.pick().await? else {
                self.finish();
                return Ok(None);
            };
            if !self.late.columns.is_empty() {
                if !self.is_dense && self.is_sparse(rows.count(), rows.span()) {
                    self.pick_ahead(rows).await?;
                    continue;
                }
                if !std::mem::replace(&mut self.is_dense, true) {
                    let rest = [rows.positions.clone()].into_iter().chain(self.left.iter().cloned()).collect();
                    self.begin_late(&self.file.clone(), Selection::Ranges(rest));
                }
                rows.add_unfiltered(self.late.take(rows.span()).await?)?;
            }
            if rows.count() > 0 {
                return Ok(Some(rows));
            }
        }
    }

    /// The first stage, for one batch.
    async fn pick(&mut self) -> Result<Option<Rows>> {
        let Some(next) = self.left.pop_front() else { return Ok(None) };
        // Cached columns never wait.
        consume_budget().await;
        checkpoint()?;
        let offset = next.start - self.file.row_groups()[self.row_group].start;
        let mut length = (next.end - next.start).min(self.batch_size.batch_rows as u64) as usize;
        if let Some(decoder) = &mut self.early.decoder {
            length = length.min(decoder.available().await?);
        }
        length = self.cached.iter().map(|(_, chunk)| chunk.available(offset)).fold(length, usize::min);
        let positions = next.start..next.start + length as u64;
        if positions.end < next.end {
            self.left.push_front(positions.end..next.end);
        }
        let mut rows = Rows::new(positions, vec![None; self.file.column_count()]);
        rows.add_unfiltered(
            self.cached.iter().map(|(column, chunk)| (*column, chunk.slice(offset, length))).collect(),
        )?;
        if self.early.decoder.is_some() {
            rows.add_unfiltered(self.early.take(length).await?)?;
        }
        let rows = self.selector.select(rows)?;
        self.kept_rows += rows.count() as u64;
        Ok(Some(rows))
    }

    fn is_sparse(&self, kept_rows: usize, all_rows: usize) -> bool {
        if self.is_late_wide { 4 * kept_rows < 3 * all_rows } else { NARROW_GAIN * kept_rows < all_rows }
    }

    /// Goes on with the first stage for as long as its rows can be held, and begins the second for just those.
    async fn pick_ahead(&mut self, first: Rows) -> Result<()> {
        let (start, mut mask) = (self.file.row_groups()[self.row_group].start, BooleanBufferBuilder::new(0));
        let (mut next, mut held, mut kept_rows) = (Some(first), Footprint::default(), 0);
        while let Some(rows) = next.take() {
            if rows.count() > 0 {
                mask.append_n((rows.positions.start - start) as usize - mask.len(), false);
                match &rows.kept {
                    Some(kept) => mask.append_buffer(kept),
                    None => mask.append_n(rows.span(), true),
                }
                kept_rows += rows.count() as u64;
                rows.columns
                    .iter()
                    .flatten()
                    .flat_map(Packed::arrays)
                    .for_each(|values| held.add_array(&values.to_data()));
                self.waiting.push_back(rows);
            }
            if held.size_bytes < self.batch_size.fetch_bytes / 2 {
                next = self.pick().await?;
            }
        }
        if kept_rows > 0 {
            let whole = &self.file.row_groups()[self.row_group];
            let skips_pages = kept_rows * PAGE_SKIPPING_GAIN < whole.end - whole.start;
            let file = if skips_pages { self.file.with_page_index().await? } else { self.file.clone() };
            self.begin_late(&file, Selection::Mask(mask.finish()));
        }
        Ok(())
    }

    fn begin_late(&mut self, file: &ParquetFile, selection: Selection) {
        let columns = self.late.columns.clone();
        self.late.decoder = Some(file.decoder(self.row_group, columns, selection, self.batch_size));
    }

    fn finish(&self) {
        let Some(cache) = self.reader.cache.as_ref().filter(|_| self.is_mostly_read) else { return };
        let whole = &self.file.row_groups()[self.row_group];
        let read_most_pages = self.kept_rows * PAGE_SKIPPING_GAIN >= whole.end - whole.start;
        for &column in self.early.columns.iter().chain(self.late.columns.iter().filter(|_| read_most_pages)) {
            cache.note_read(&self.file.chunk_id(self.row_group, column));
        }
    }
}
