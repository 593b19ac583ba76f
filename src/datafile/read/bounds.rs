//! What a file's own statistics, page index and Bloom filters say about a field, in its present type.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array, new_null_array};
use arrow::compute::nullif;
use arrow::datatypes::Field as ArrowField;
use boathouse_base::error::Result;
use boathouse_variant::Reading;
use datafusion_common::ScalarValue;
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;

use super::casts::{cast_stored, keeps_order};
use super::leaves::is_all_null;
use super::{ColumnPath, ParquetFile};

/// One entry for each of some sets of rows. NULL means unknown. NaN lies outside the bounds.
#[derive(Clone)]
pub struct Bounds {
    pub lower: ArrayRef,
    pub upper: ArrayRef,
    pub null_counts: UInt64Array,
}

impl Bounds {
    /// From the bounds of a path's shredded values, those of what is read there.
    fn read_as(self, reading: &Reading) -> Self {
        let unknown = || new_null_array(&reading.data_type(), self.lower.len());
        let [lower, upper] = [&self.lower, &self.upper].map(|typed| reading.of_bounds(typed).unwrap_or_else(unknown));
        let keeps_nulls = reading.keeps_values(self.lower.data_type()) && !matches!(reading, Reading::Unconverted(_));
        let null_counts = if keeps_nulls { self.null_counts } else { UInt64Array::new_null(lower.len()) };
        Self { lower, upper, null_counts }
    }

    /// Drops the statistics of the row groups or pages that also have values outside the typed column.
    fn beside(self, untyped: &[Untyped]) -> Option<Self> {
        let above = |least: Untyped| BooleanArray::from_iter(untyped.iter().map(|own| Some(*own > least)));
        let null_counts =
            self.null_counts.iter().zip(untyped).map(|(count, own)| count.filter(|_| *own == Untyped::None));
        let has_values = above(Untyped::JsonNulls);
        let (lower, upper) = (nullif(&self.lower, &has_values).ok()?, nullif(&self.upper, &has_values).ok()?);
        Some(Self { lower, upper, null_counts: null_counts.collect() })
    }
}

/// What a shredded field has in its `value`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Untyped {
    None,
    /// They are NULL in every comparison.
    JsonNulls,
    Values,
}

impl Untyped {
    fn of(chunk: &ColumnChunkMetaData) -> Self {
        let statistics = chunk.statistics().filter(|statistics| !statistics.is_min_max_deprecated());
        match statistics.and_then(|statistics| statistics.max_bytes_opt()) {
            Some([0]) => Self::JsonNulls,
            _ if is_all_null(chunk) => Self::None,
            _ => Self::Values,
        }
    }
}

/// The leaf that has a wanted column's values, and whose statistics can be trusted.
struct Leaf<'a> {
    file: &'a ParquetFile,
    index: usize,
    stored: ArrowField,
    path: &'a ColumnPath,
    /// The `value` of a shredded field.
    untyped: Option<usize>,
}

impl Leaf<'_> {
    /// Statistics only save work, so damaged ones are passed over.
    fn bounds(&self, read: impl FnOnce(&StatisticsConverter<'_>) -> Result<Bounds>) -> Option<Bounds> {
        let statistics =
            StatisticsConverter::from_column_index(self.index, &self.stored, self.file.footer.parquet_schema());
        let statistics = statistics.ok()?.with_missing_null_counts_as_zero(false);
        let stored = catch_unwind(AssertUnwindSafe(|| read(&statistics))).ok()?.ok()?;
        if let Some(within) = &self.path.variant {
            return Some(stored.read_as(&within.reading));
        }
        let present =
            |bounds: &ArrayRef| cast_stored(bounds, &self.path.field().data_type, &self.path.data_type()).ok();
        Some(Bounds { lower: present(&stored.lower)?, upper: present(&stored.upper)?, ..stored })
    }

    fn untyped_in(&self, row_group: usize) -> Untyped {
        let chunks = self.file.footer.metadata().row_group(row_group);
        self.untyped.map_or(Untyped::None, |leaf| Untyped::of(chunks.column(leaf)))
    }

    /// For each of the leaf's `pages`. The pages of its `value` may start at other rows.
    fn untyped_by_page(&self, row_group: usize, pages: &[Range<u64>]) -> Vec<Untyped> {
        let whole = self.untyped_in(row_group);
        let by_page = || {
            let leaf = self.untyped.filter(|_| whole == Untyped::Values)?;
            let index = self.file.footer.metadata().column_index()?.get(row_group)?.get(leaf)?;
            let own = self
                .file
                .pages(row_group, leaf)
                .filter(|own| index.null_counts().is_some_and(|all| all.len() == own.len()))?;
            let has_values = |page: &Range<u64>| {
                let first = own.partition_point(|own| own.end <= page.start);
                (first..own.len())
                    .take_while(|&other| own[other].start < page.end)
                    .any(|other| !index.is_null_page(other))
            };
            Some(pages.iter().map(|page| if has_values(page) { whole } else { Untyped::None }).collect())
        };
        by_page().unwrap_or_else(|| vec![whole; pages.len()])
    }
}

impl ParquetFile {
    fn leaf(&self, column: usize) -> Option<Leaf<'_>> {
        let mapped = self.mapping.columns.get(column)?;
        let (path, index) = (&mapped.path, mapped.leaves.plain?);
        let stored = self.mapping.leaf_types.get(index)?.as_ref()?;
        let is_trusted = match self.footer.parquet_schema().column(index).physical_type() {
            PhysicalType::INT96 => false,
            // Early writers compared signed bytes.
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                let mut all =
                    self.footer.metadata().row_groups().iter().filter_map(|rows| rows.column(index).statistics());
                !all.any(|stats| stats.is_min_max_deprecated() && stats.min_bytes_opt().is_some())
            }
            _ => true,
        };
        let untyped = mapped.leaves.beside_plain().and_then(|leaves| leaves.first().copied());
        let is_ordered = path.variant.is_some() || keeps_order(stored, &path.data_type());
        let stored = ArrowField::new("", stored.clone(), true);
        (is_trusted && is_ordered).then_some(Leaf { file: self, index, stored, path, untyped })
    }

    pub fn row_group_bounds(&self, column: usize) -> Option<Bounds> {
        let Some(leaf) = self.leaf(column) else { return self.missing_path_bounds(column) };
        let row_groups = self.footer.metadata().row_groups();
        let bounds = leaf.bounds(|statistics| {
            Ok(Bounds {
                lower: statistics.row_group_mins(row_groups)?,
                upper: statistics.row_group_maxes(row_groups)?,
                null_counts: statistics.row_group_null_counts(row_groups)?,
            })
        });
        bounds?.beside(&Vec::from_iter((0..row_groups.len()).map(|row_group| leaf.untyped_in(row_group))))
    }

    /// A path that is not shredded is in no row whose object has only shredded fields.
    fn missing_path_bounds(&self, column: usize) -> Option<Bounds> {
        let mapped = self.mapping.columns.get(column)?;
        mapped.leaves.beside_plain().filter(|_| mapped.leaves.plain.is_none())?;
        let null_counts = self
            .row_groups()
            .iter()
            .enumerate()
            .map(|(row_group, rows)| self.leaves(row_group, &[column]).is_empty().then_some(rows.end - rows.start));
        let unknown = new_null_array(&mapped.path.data_type(), self.row_groups().len());
        Some(Bounds { lower: unknown.clone(), upper: unknown, null_counts: null_counts.collect() })
    }

    pub fn has_page_index(&self, column: usize, row_group: usize) -> bool {
        let chunks = self.footer.metadata().row_group(row_group);
        self.leaf(column).is_some_and(|leaf| chunks.column(leaf.index).column_index_offset().is_some())
    }

    /// The positions of each page of a leaf.
    fn pages(&self, row_group: usize, leaf: usize) -> Option<Vec<Range<u64>>> {
        let whole = self.row_groups().get(row_group)?;
        let pages = self.footer.metadata().offset_index()?.get(row_group)?.get(leaf)?.page_locations();
        let starts = pages.iter().map(|page| whole.start.saturating_add_signed(page.first_row_index));
        let edges: Vec<_> = starts.chain([whole.end]).collect();
        let is_sound = edges.first() == Some(&whole.start) && edges.is_sorted();
        is_sound.then(|| edges.windows(2).map(|edge| edge[0]..edge[1]).collect())
    }

    /// The positions and bounds of each page. Needs [`Self::with_page_index`].
    pub fn page_bounds(&self, column: usize, row_group: usize) -> Option<(Vec<Range<u64>>, Bounds)> {
        let (leaf, footer) = (self.leaf(column)?, self.footer.metadata());
        let (values, offsets, pages) =
            (footer.column_index()?, footer.offset_index()?, self.pages(row_group, leaf.index)?);
        let bounds = leaf.bounds(|statistics| {
            Ok(Bounds {
                lower: statistics.data_page_mins(values, offsets, [&row_group])?,
                upper: statistics.data_page_maxes(values, offsets, [&row_group])?,
                null_counts: statistics.data_page_null_counts(values, offsets, [&row_group])?,
            })
        });
        let bounds = bounds.filter(|bounds| bounds.lower.len() == pages.len())?;
        let bounds = bounds.beside(&leaf.untyped_by_page(row_group, &pages))?;
        Some((pages, bounds))
    }

    /// False if a Bloom filter proves that the row group has none of `values`.
    pub async fn may_contain(&self, column: usize, row_group: usize, values: &[ScalarValue]) -> Result<bool> {
        let has_all_values = |leaf: &Leaf<'_>| {
            let is_exact =
                |reading: &Reading| *reading != Reading::Variant && reading.keeps_values(leaf.stored.data_type());
            leaf.untyped_in(row_group) != Untyped::Values
                && leaf.path.variant.iter().all(|path| is_exact(&path.reading))
        };
        let Some(leaf) = self.leaf(column).filter(has_all_values).map(|leaf| leaf.index) else { return Ok(true) };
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
        ScalarValue::Utf8View(Some(text)) | ScalarValue::Utf8(Some(text)) => return filter.check(&text.as_str()),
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
