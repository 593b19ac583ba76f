//! Finds stretches of rows that are far wider than their row group's average, from the sizes of its pages.

use std::collections::BTreeMap;
use std::ops::Range;

use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use parquet::file::metadata::ParquetMetaData;

use super::ParquetFile;
use super::file::expanded_bytes;

/// Its rows, counted from the start of the row group, and about how many bytes they take once read.
type Page = (Range<u64>, f64);

impl ParquetFile {
    /// `batch_size` with so few rows that no batch of the row group is too large.
    pub async fn fitting_batch_size(&self, row_group: usize, batch_size: BatchSize) -> Result<BatchSize> {
        let (columns, most_bytes) = (Vec::from_iter(0..self.column_count()), batch_size.stretch_bytes());
        if self.size_of(row_group, &columns).expanded_bytes <= most_bytes as u64 {
            return Ok(batch_size);
        }
        let footer = self.file.footer(true).await?;
        let pages = self.leaves(row_group, &columns).into_iter().flat_map(|leaf| pages_of(&footer, row_group, leaf));
        let rows = fewest_rows(pages, most_bytes as f64).map_or(usize::MAX, |rows| (rows / 2).max(1));
        Ok(BatchSize { batch_rows: batch_size.batch_rows.min(1 << rows.ilog2()), ..batch_size })
    }
}

/// Without a page index, the whole chunk is one.
fn pages_of(footer: &ParquetMetaData, row_group: usize, leaf: usize) -> Vec<Page> {
    let (chunk, row_count) = (footer.row_group(row_group).column(leaf), footer.row_group(row_group).num_rows());
    let chunk_bytes = expanded_bytes(chunk) as f64;
    let Some(index) = footer.offset_index().and_then(|all| all.get(row_group)?.get(leaf)) else {
        return vec![(0..row_count.unsigned_abs(), chunk_bytes)];
    };
    let pages = index.page_locations();
    let ends = pages.iter().skip(1).map(|next| next.first_row_index).chain([row_count]);
    let sized = pages.iter().zip(ends).enumerate().map(|(at, (page, end))| {
        let stated = index.unencoded_byte_array_data_bytes().and_then(|sizes| sizes.get(at));
        // Writers end pages at one size before compression, unless a value is larger.
        let share = f64::from(page.compressed_page_size) / chunk.compressed_size().max(1) as f64;
        let guessed = chunk_bytes * share.max(1.0 / pages.len() as f64);
        (page.first_row_index.unsigned_abs()..end.unsigned_abs(), stated.map_or(guessed, |size| *size as f64))
    });
    sized.collect()
}

/// The length of the shortest stretch that takes `size_bytes`. No batch size helps against one large value, so a row counts
/// for half of that at most.
fn fewest_rows(pages: impl Iterator<Item = Page>, size_bytes: f64) -> Option<usize> {
    let mut changes = BTreeMap::<u64, f64>::new();
    for (rows, page_bytes) in pages.filter(|(rows, _)| !rows.is_empty()) {
        let row_bytes = page_bytes / (rows.end - rows.start) as f64;
        *changes.entry(rows.start).or_default() += row_bytes;
        *changes.entry(rows.end).or_default() -= row_bytes;
    }
    let (mut steps, mut width) = (Vec::<Step>::new(), 0.0);
    for (row, change) in changes {
        width += change;
        let bytes_before = steps.last().map_or(0.0, |it| it.bytes_before + (row - it.row) as f64 * it.row_bytes);
        steps.push(Step { row, bytes_before, row_bytes: width.clamp(0.0, size_bytes / 2.0) });
    }
    let length_from = |first: &Step| {
        let end_bytes = first.bytes_before + size_bytes;
        let after = steps.partition_point(|step| step.bytes_before < end_bytes);
        let last = steps.get(after.checked_sub(1)?).filter(|_| after < steps.len())?;
        Some((last.row - first.row) as usize + ((end_bytes - last.bytes_before) / last.row_bytes).ceil() as usize)
    };
    steps.iter().filter_map(length_from).min()
}

/// Where the width of the rows changes.
struct Step {
    row: u64,
    bytes_before: f64,
    row_bytes: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_stretch_counts_all_columns_and_no_lone_value() {
        let fewest = |pages: &[Page]| fewest_rows(pages.iter().cloned(), 1000.0);
        assert_eq!(fewest(&[(0..500, 999.0)]), None);
        assert_eq!(fewest(&[(0..500, 2000.0)]), Some(250));
        assert_eq!(fewest(&[(0..400, 400.0), (400..405, 500.0), (405..420, 1500.0), (420..500, 80.0)]), Some(10));
        assert_eq!(fewest(&[(0..8, 800.0), (8..500, 0.0), (0..4, 400.0), (4..500, 0.0)]), Some(6));
        assert_eq!(fewest(&[(0..1, 1e9), (1..600, 599.0)]), Some(501));
    }
}
