//! What a file's own statistics, page index and Bloom filters say about a field, in its present type.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{ArrayRef, UInt64Array};
use boathouse_base::error::Result;
use boathouse_base::schema::Type;
use datafusion_common::ScalarValue;
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;

use super::ParquetFile;
use super::casts::{cast_stored, keeps_order};
use super::convert::{Conversion, Source};

/// One entry for each of some sets of rows. NULL means unknown. NaN lies outside the bounds.
#[derive(Clone)]
pub struct Bounds {
    pub lower: ArrayRef,
    pub upper: ArrayRef,
    pub null_counts: UInt64Array,
}

/// A wanted field that is one leaf column, whose statistics can be trusted.
struct Leaf<'a> {
    index: usize,
    wanted: &'a Type,
    statistics: StatisticsConverter<'a>,
}

impl Leaf<'_> {
    /// Statistics only save work, so damaged ones are passed over.
    fn bounds(&self, read: impl FnOnce(&StatisticsConverter<'_>) -> Result<Bounds>) -> Option<Bounds> {
        let stored = catch_unwind(AssertUnwindSafe(|| read(&self.statistics))).ok()?.ok()?;
        let present = |bounds: &ArrayRef| cast_stored(bounds, self.wanted, &self.wanted.to_arrow()).ok();
        Some(Bounds { lower: present(&stored.lower)?, upper: present(&stored.upper)?, ..stored })
    }
}

impl ParquetFile {
    /// `field` is an index into the fields that the file was opened with.
    fn leaf(&self, field: usize) -> Option<Leaf<'_>> {
        let Source::Column { stored_index, conversion: Conversion::Leaf(wanted), .. } =
            self.mapping.sources.get(field)?
        else {
            return None;
        };
        let (stored, schema) = (self.mapping.stored.field(*stored_index), self.footer.parquet_schema());
        let statistics = StatisticsConverter::try_new(stored.name(), &self.mapping.stored, schema).ok()?;
        let index = statistics.parquet_column_index()?;
        let is_trusted = match schema.column(index).physical_type() {
            PhysicalType::INT96 => false,
            // Early writers compared signed bytes.
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                let mut all =
                    self.footer.metadata().row_groups().iter().filter_map(|rows| rows.column(index).statistics());
                !all.any(|stats| stats.is_min_max_deprecated() && stats.min_bytes_opt().is_some())
            }
            _ => true,
        };
        (is_trusted && keeps_order(stored.data_type(), self.schema.field(field).data_type())).then(|| Leaf {
            index,
            wanted,
            statistics: statistics.with_missing_null_counts_as_zero(false),
        })
    }

    pub fn row_group_bounds(&self, field: usize) -> Option<Bounds> {
        let row_groups = self.footer.metadata().row_groups();
        self.leaf(field)?.bounds(|statistics| {
            Ok(Bounds {
                lower: statistics.row_group_mins(row_groups)?,
                upper: statistics.row_group_maxes(row_groups)?,
                null_counts: statistics.row_group_null_counts(row_groups)?,
            })
        })
    }

    pub fn has_page_index(&self, field: usize, row_group: usize) -> bool {
        let chunks = self.footer.metadata().row_group(row_group);
        self.leaf(field).is_some_and(|leaf| chunks.column(leaf.index).column_index_offset().is_some())
    }

    /// The positions and bounds of each page. Needs [`Self::with_page_index`].
    pub fn page_bounds(&self, field: usize, row_group: usize) -> Option<(Vec<Range<u64>>, Bounds)> {
        let (leaf, footer, whole) = (self.leaf(field)?, self.footer.metadata(), self.row_groups().get(row_group)?);
        let (values, offsets) = (footer.column_index()?, footer.offset_index()?);
        let pages = offsets.get(row_group)?.get(leaf.index)?.page_locations();
        let starts = pages.iter().map(|page| whole.start.saturating_add_signed(page.first_row_index));
        let edges: Vec<_> = starts.chain([whole.end]).collect();
        let bounds = leaf.bounds(|statistics| {
            Ok(Bounds {
                lower: statistics.data_page_mins(values, offsets, [&row_group])?,
                upper: statistics.data_page_maxes(values, offsets, [&row_group])?,
                null_counts: statistics.data_page_null_counts(values, offsets, [&row_group])?,
            })
        })?;
        let is_sound = edges.first() == Some(&whole.start) && edges.is_sorted() && bounds.lower.len() == pages.len();
        is_sound.then(|| (edges.windows(2).map(|edge| edge[0]..edge[1]).collect(), bounds))
    }

    /// False if a Bloom filter proves that the row group has none of `values`.
    pub async fn may_contain(&self, field: usize, row_group: usize, values: &[ScalarValue]) -> Result<bool> {
        let Some(leaf) = self.leaf(field).map(|leaf| leaf.index) else { return Ok(true) };
        let chunk = self.footer.metadata().row_group(row_group).column(leaf);
        if chunk.bloom_filter_offset().is_none() {
            return Ok(true);
        }
        let mut reader = ParquetRecordBatchStreamBuilder::new_with_metadata(self.file.clone(), self.footer.clone());
        let check = async {
            let filter = reader.get_row_group_column_bloom_filter(row_group, leaf).await?;
            Ok(filter.is_none_or(|filter| values.iter().any(|value| may_hold(&filter, chunk.column_type(), value))))
        };
        self.file.guard(check).await
    }
}

/// A filter hashes the stored bytes, so a widened value is first made narrow again.
fn may_hold(filter: &Sbbf, stored: PhysicalType, value: &ScalarValue) -> bool {
    let integer = match value {
        ScalarValue::Utf8View(Some(text)) => return filter.check(&text.as_str()),
        ScalarValue::Binary(Some(bytes)) => return filter.check(bytes),
        ScalarValue::Int8(Some(integer)) => i64::from(*integer),
        ScalarValue::Int16(Some(integer)) => i64::from(*integer),
        ScalarValue::Int32(Some(integer)) | ScalarValue::Date32(Some(integer)) => i64::from(*integer),
        ScalarValue::Int64(Some(integer)) => *integer,
        _ => return true,
    };
    match stored {
        PhysicalType::INT32 => i32::try_from(integer).is_ok_and(|narrow| filter.check(&narrow)),
        PhysicalType::INT64 => filter.check(&integer),
        _ => true,
    }
}
