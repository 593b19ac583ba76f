//! Fresh `_row_id` and `_last_updated_sequence_number` chunks for a copied row group.
//!
//! A row that stores neither inherits them from its file's place in the table, which a copy changes.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, arrow_schema};
use parquet::basic::Encoding;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::SourceFile;
use crate::FileLayout;
use crate::encode::encodings::{put_progression, put_uniform_levels};
use crate::encode::pages::{self, PageMaker};
use crate::encode::{Column, EncodedChunk};
use crate::parquet_schema::file_schema;

const PAGE_ROWS: usize = 1 << 16;

pub fn is_row_lineage(field_id: i32) -> bool {
    field_id == Field::row_id().id || field_id == Field::last_updated_sequence().id
}

/// What the rows of one row group inherit for one row lineage field.
#[derive(Clone, Copy)]
pub struct Inherited {
    first: i64,
    step: i64,
}

impl Inherited {
    /// `None` for a file from before its table had row lineage.
    pub fn new(field: &Field, file: &SourceFile, first_position: u64) -> Option<Self> {
        let first_row_id = file.first_row_id?;
        Some(match field.id == Field::row_id().id {
            true => Self { first: first_row_id.wrapping_add_unsigned(first_position), step: 1 },
            false => Self { first: file.sequence_number, step: 0 },
        })
    }

    fn at(self, row: usize) -> i64 {
        self.first.wrapping_add(self.step * row as i64)
    }
}

/// For rows that store no value. It costs five bytes for every 128 rows, before compression.
pub fn inherited_chunk(
    field: &Field,
    layout: &FileLayout,
    inherited: Option<Inherited>,
    row_count: usize,
) -> Result<EncodedChunk> {
    let mut maker = PageMaker::new(layout.compression)?;
    let page = |start: usize| {
        let (page_rows, mut body) = (PAGE_ROWS.min(row_count - start), Vec::new());
        put_uniform_levels(&mut body, page_rows, inherited.is_some());
        let Some(inherited) = inherited else { return maker.data_page(&body, page_rows, Encoding::PLAIN) };
        put_progression(&mut body, inherited.at(start), inherited.step, page_rows);
        maker.data_page(&body, page_rows, Encoding::DELTA_BINARY_PACKED)
    };
    let pages = (0..row_count).step_by(PAGE_ROWS).map(page).collect::<Result<_>>()?;
    let (lower, upper) = inherited.map(|inherited| (inherited.at(0), inherited.at(row_count - 1))).unzip();
    let null_count = if inherited.is_some() { 0 } else { row_count as u64 };
    let stats = Statistics::Int64(ValueStatistics::new(lower, upper, None, Some(null_count), false));
    let column = file_schema(std::slice::from_ref(field), layout.physical, &layout.shredded)?.column(0);
    pages::chunk(column, layout.compression, pages, Some(stats))
}

/// For rows of which only some store a value, as after an UPDATE or a MERGE.
pub fn filled_chunk(
    field: &Field,
    layout: &FileLayout,
    inherited: Option<Inherited>,
    stored: Vec<Option<i64>>,
) -> Result<EncodedChunk> {
    let resolved = stored.into_iter().enumerate().map(|(row, value)| value.or(inherited.map(|base| base.at(row))));
    let layout = FileLayout { fields: vec![field.clone()], ..layout.clone() };
    let rows = RecordBatch::try_new(arrow_schema(&layout.fields), vec![Arc::new(resolved.collect::<Int64Array>())])?;
    Column::new(Arc::new(layout), 0)?.encode(&[rows])?.pop().ok_or_else(|| Error::internal("a column has no leaf"))
}
