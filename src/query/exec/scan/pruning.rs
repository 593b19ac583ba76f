//! Rules out manifests, splits, row groups and pages by their statistics.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Schema};
use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::ColumnStats;
use boathouse_datafile::read::{Bounds, ParquetFile};
use boathouse_table::{BoundsCache, DataFile, RowFilter, Split, StatsOf};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::path_bounds::{of_struct_field, of_variant_field};
use super::predicate::PruningTests;

/// DataFusion tests a list of up to this many values against bounds by itself.
const SHORT_LIST: usize = 20;
const MAX_BLOOM_LOOKUPS: usize = 1000;
/// In a smaller row group, reading the page index costs more than it can save.
const MIN_ROWS_FOR_PAGES: u64 = 2048;

impl RowFilter for PruningTests {
    fn field_ids(&self) -> Vec<i32> {
        self.field_ids.clone()
    }

    fn points(&self) -> Option<&HashMap<i32, Vec<ScalarValue>>> {
        Some(&self.points_by_id).filter(|points| !points.is_empty())
    }

    fn may_match(&self, row_counts: &[Option<u64>], stats: &StatsOf<'_>, cache: Option<&BoundsCache>) -> Vec<bool> {
        let decode = |field: &Field| bounds_of((0..row_counts.len()).map(|index| stats(index, field.id)), field);
        let load = |column: usize| {
            let path = self.paths.get(column)?;
            if let Some(within) = &path.variant {
                let id = path.field().id;
                return of_variant_field((0..row_counts.len()).map(|index| stats(index, id)), within);
            }
            let bounds = match cache {
                Some(cache) => cache.get_or_decode(path.field(), || decode(path.field())),
                None => decode(path.field()),
            };
            if path.is_nested() { of_struct_field(bounds?, path) } else { bounds }
        };
        self.run(self.whole.as_ref(), row_counts.iter().collect(), &load)
    }
}

/// A file that is being read, and the columns that it was opened with.
#[derive(Clone, Copy)]
pub(super) struct Opened<'a> {
    pub described: &'a DataFile,
    pub parquet: &'a ParquetFile,
    pub schema: &'a Schema,
}

/// Bounds leave NaN out, and a NaN sorts above or below all numbers, by its sign.
pub(super) fn is_nan_free(field: &Field, stats: Option<&ColumnStats>) -> bool {
    !matches!(field.data_type, Type::Float | Type::Double) || stats.is_some_and(|stats| stats.nan_count == Some(0))
}

impl PruningTests {
    pub fn may_match_split(&self, split: &Split) -> bool {
        self.may_match(&[split.row_count()], &|_, id| split.stats().get(&id).cloned(), None) != [false]
    }

    /// A column's index in `file`, if the file's own bounds hold for all its values.
    fn bounded(&self, file: Opened<'_>, column: usize) -> Option<usize> {
        let field = self.paths.get(column)?.field();
        let index = file.schema.index_of(self.schema.as_ref()?.field(column).name()).ok();
        index.filter(|_| is_nan_free(field, file.described.stats.get(&field.id)))
    }

    pub fn row_groups(&self, file: Opened<'_>) -> Vec<bool> {
        let bounds = |column: usize| file.parquet.row_group_bounds(self.bounded(file, column)?);
        self.run(self.whole.as_ref(), lengths(file.parquet.row_groups()), &bounds)
    }

    pub async fn passes_bloom_filters(&self, file: Opened<'_>, row_group: usize) -> Result<bool> {
        for (column, values) in self.points.iter().filter(|(_, values)| values.len() <= MAX_BLOOM_LOOKUPS) {
            if let Some(field) = self.bounded(file, *column)
                && !file.parquet.may_contain(field, row_group, values).await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn wants_page_index(&self, file: Opened<'_>, row_group: usize) -> bool {
        let rows = &file.parquet.row_groups()[row_group];
        let mut fields = self.by_column.iter().filter_map(|(column, _)| self.bounded(file, *column));
        rows.end - rows.start >= MIN_ROWS_FOR_PAGES && fields.any(|field| file.parquet.has_page_index(field, row_group))
    }

    /// The positions among `wanted` whose pages may hold a match.
    pub fn pages(&self, file: Opened<'_>, row_group: usize, wanted: Range<u64>) -> Vec<Range<u64>> {
        let mut excluded = Vec::new();
        for (column, test) in &self.by_column {
            if let Some((pages, bounds)) =
                self.bounded(file, *column).and_then(|field| file.parquet.page_bounds(field, row_group))
            {
                let keep = self.run(Some(test), lengths(&pages), &|_| Some(bounds.clone()));
                excluded.extend(pages.into_iter().zip(keep).filter_map(|(page, keep)| (!keep).then_some(page)));
            }
        }
        without(wanted, excluded)
    }

    fn run(&self, test: Option<&PruningPredicate>, row_counts: UInt64Array, load: &Load<'_>) -> Vec<bool> {
        let count = row_counts.len();
        let containers = Containers { tests: self, row_counts, load, loaded: RefCell::default() };
        // A test that fails, on a bound that overflows a cast say, rules nothing out.
        test.and_then(|test| test.prune(&containers).ok()).unwrap_or_else(|| vec![true; count])
    }
}

fn lengths(ranges: &[Range<u64>]) -> UInt64Array {
    ranges.iter().map(|range| range.end - range.start).collect()
}

fn without(whole: Range<u64>, mut holes: Vec<Range<u64>>) -> Vec<Range<u64>> {
    holes.sort_unstable_by_key(|hole| hole.start);
    let mut left = Vec::new();
    let mut start = whole.start;
    for hole in holes {
        left.push(start..hole.start.min(whole.end));
        start = start.max(hole.end);
    }
    left.push(start..whole.end);
    left.retain(|range| !range.is_empty());
    left
}

fn bounds_of(each: impl ExactSizeIterator<Item = Option<ColumnStats>>, field: &Field) -> Option<Bounds> {
    let unknown = ScalarValue::try_new_null(&field.data_type.to_arrow()).ok()?;
    let (mut lower, mut upper) = (Vec::with_capacity(each.len()), Vec::with_capacity(each.len()));
    let null_count = |stats: Option<ColumnStats>| {
        let (is_bounded, stats) = (is_nan_free(field, stats.as_ref()), stats.unwrap_or_default());
        lower.push(stats.lower.filter(|_| is_bounded).unwrap_or_else(|| unknown.clone()));
        upper.push(stats.upper.filter(|_| is_bounded).unwrap_or_else(|| unknown.clone()));
        stats.null_count
    };
    let null_counts = each.map(null_count).collect();
    let [lower, upper] = [lower, upper].map(|bounds| ScalarValue::iter_to_array(bounds).ok());
    Some(Bounds { lower: lower?, upper: upper?, null_counts })
}

type Load<'a> = dyn Fn(usize) -> Option<Bounds> + 'a;

/// Manifests, splits, row groups or pages, as DataFusion's pruning sees them.
struct Containers<'a> {
    tests: &'a PruningTests,
    row_counts: UInt64Array,
    load: &'a Load<'a>,
    loaded: RefCell<HashMap<usize, Option<Rc<Bounds>>>>,
}

impl Containers<'_> {
    fn bounds(&self, column: &Column) -> Option<Rc<Bounds>> {
        let index = self.tests.schema.as_ref()?.index_of(&column.name).ok()?;
        let derived = index.checked_sub(self.tests.paths.len()).and_then(|index| self.tests.derived.get(index));
        let source = derived.map_or(index, |derived| derived.source);
        let own = self.loaded.borrow_mut().entry(source).or_insert_with(|| (self.load)(source).map(Rc::new)).clone()?;
        match derived {
            Some(derived) => derived.bounds(&own).map(Rc::new),
            None => Some(own),
        }
    }
}

/// Writers differ on which zero bounds the other.
fn with_zeros_as(zero: f32, bounds: &ArrayRef) -> ArrayRef {
    match bounds.data_type() {
        DataType::Float32 => {
            Arc::new(bounds.as_primitive::<Float32Type>().unary::<_, Float32Type>(|x| if x == 0.0 { zero } else { x }))
        }
        DataType::Float64 => Arc::new(
            bounds.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| if x == 0.0 { zero.into() } else { x }),
        ),
        _ => bounds.clone(),
    }
}

impl PruningStatistics for Containers<'_> {
    fn num_containers(&self) -> usize {
        self.row_counts.len()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(with_zeros_as(-0.0, &self.bounds(column)?.lower))
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(with_zeros_as(0.0, &self.bounds(column)?.upper))
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.bounds(column)?.null_counts.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.row_counts.clone()))
    }

    /// False where none of a long list of values lies within the bounds.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        if values.len() <= SHORT_LIST {
            return None;
        }
        let bounds = self.bounds(column)?;
        let data_type = bounds.lower.data_type();
        if data_type.is_floating()
            || data_type.is_nested()
            || values.iter().any(|value| value.data_type() != *data_type)
        {
            return None;
        }
        let values = ScalarValue::iter_to_array(values.iter().cloned()).ok()?;
        let values = arrow::compute::sort(&values, None).ok()?;
        let below = arrow::array::make_comparator(&values, &bounds.lower, Default::default()).ok()?;
        let above = arrow::array::make_comparator(&values, &bounds.upper, Default::default()).ok()?;
        let indexes: Vec<_> = (0..values.len()).collect();
        let lacks_all = |container: usize| {
            let first = indexes.partition_point(|&value| below(value, container).is_lt());
            first == values.len() || (bounds.upper.is_valid(container) && above(first, container).is_gt())
        };
        Some((0..self.num_containers()).map(|container| lacks_all(container).then_some(false)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn holes_may_overlap_and_reach_outside() {
        assert_eq!(without(10..50, vec![30..40, 0..12, 32..35, 45..90, 95..99]), [12..30, 40..45]);
    }
}
