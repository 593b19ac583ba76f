//! Walks a file's row groups, pruning each by what the predicate has become by then.

use std::ops::Range;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_datafile::read::{ParquetFile, Rows};
use boathouse_table::DataFile;
use futures::stream::BoxStream;

use super::SplitReader;
use super::predicate::Tests;
use super::pruning::Opened;

pub(super) struct RowGroups {
    reader: Arc<SplitReader>,
    described: Arc<DataFile>,
    parquet: ParquetFile,
    indexed: Option<ParquetFile>,
    fields: Vec<Field>,
    positions: Range<u64>,
    left: Range<usize>,
    verdicts: Option<(Arc<Tests>, Vec<bool>)>,
}

impl RowGroups {
    pub fn new(
        reader: Arc<SplitReader>,
        described: Arc<DataFile>,
        parquet: ParquetFile,
        fields: Vec<Field>,
        positions: Range<u64>,
    ) -> Self {
        let left = 0..parquet.row_groups().len();
        Self { reader, described, parquet, indexed: None, fields, positions, left, verdicts: None }
    }

    pub async fn next(&mut self) -> Result<Option<BoxStream<'static, Result<Rows>>>> {
        let counters = &self.reader.counters;
        for row_group in self.left.by_ref() {
            let whole = self.parquet.row_groups()[row_group].clone();
            let wanted = whole.start.max(self.positions.start)..whole.end.min(self.positions.end);
            if wanted.is_empty() {
                continue;
            }
            let tests = self.reader.tests();
            let mut file = Opened { described: &self.described, parquet: &self.parquet, fields: &self.fields };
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
            return Ok(Some(source.read(row_group, pages, self.reader.batch_size)));
        }
        Ok(None)
    }
}
