//! Walks a file's row groups, pruning each by what the predicate has become by then.

use std::ops::Range;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_datafile::read::ParquetFile;
use boathouse_table::DataFile;

use super::SplitReader;
use super::deletes::DeleteFilter;
use super::predicate::PruningTests;
use super::pruning::Opened;
use super::selector::{Rows, Selector};
use super::stages::RowGroupReader;

pub(super) struct RowGroups {
    reader: Arc<SplitReader>,
    described: Arc<DataFile>,
    deletes: Arc<DeleteFilter>,
    parquet: ParquetFile,
    indexed: Option<ParquetFile>,
    positions: Range<u64>,
    left: Range<usize>,
    verdicts: Option<(Arc<PruningTests>, Vec<bool>)>,
    current: Option<RowGroupReader>,
}

impl RowGroups {
    pub fn new(
        reader: Arc<SplitReader>,
        described: Arc<DataFile>,
        deletes: Arc<DeleteFilter>,
        parquet: ParquetFile,
        positions: Range<u64>,
    ) -> Self {
        let left = 0..parquet.row_groups().len();
        Self { reader, described, deletes, parquet, indexed: None, positions, left, verdicts: None, current: None }
    }

    pub async fn next(&mut self) -> Result<Option<Rows>> {
        loop {
            if let Some(current) = &mut self.current
                && let Some(rows) = current.next().await?
            {
                return Ok(Some(rows));
            }
            self.current = None;
            let Some(next) = self.next_row_group().await? else { return Ok(None) };
            self.current = Some(next);
        }
    }

    async fn next_row_group(&mut self) -> Result<Option<RowGroupReader>> {
        let counters = &self.reader.counters;
        for row_group in self.left.by_ref() {
            let whole = self.parquet.row_groups()[row_group].clone();
            let wanted = whole.start.max(self.positions.start)..whole.end.min(self.positions.end);
            if wanted.is_empty() {
                continue;
            }
            let tests = self.reader.tests();
            let mut file =
                Opened { described: &self.described, parquet: &self.parquet, schema: &self.reader.stored_schema };
            self.verdicts.take_if(|(made_by, _)| !Arc::ptr_eq(made_by, &tests));
            let (_, verdicts) = self.verdicts.get_or_insert_with(|| (tests.clone(), tests.row_groups(file)));
            // A row group that two partitions share is counted by the first.
            let count = usize::from(wanted.start == whole.start);
            if !verdicts[row_group] || !tests.passes_bloom_filters(file, row_group).await? {
                counters.row_groups_skipped.add(count);
                continue;
            }
            if wanted != whole || tests.wants_page_index(file, row_group) {
                file.parquet = match &mut self.indexed {
                    Some(indexed) => indexed,
                    none => none.insert(self.parquet.with_page_index().await?),
                };
            }
            let pages = tests.pages(file, row_group, wanted.clone());
            let row_count: u64 = pages.iter().map(|range| range.end - range.start).sum();
            counters.page_rows_skipped.add((wanted.end - wanted.start - row_count) as usize);
            counters.row_groups_read.add(count);
            let source = if row_count == whole.end - whole.start { &self.parquet } else { file.parquet };
            let (selector, is_mostly_read) =
                (Selector::new(&self.reader, &self.deletes), 4 * row_count > wanted.end - wanted.start);
            let rows =
                RowGroupReader::new(self.reader.clone(), source.clone(), row_group, pages, selector, is_mostly_read);
            return rows.await.map(Some);
        }
        Ok(None)
    }
}
