//! Finds the rows in which one column lies in one of some ranges, and skips the pages that have none.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, DynComparator, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, sort};
use boathouse_base::error::Result;

use super::{Bounds, ParquetFile};

/// Not for floats, whose bounds leave NaN out.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub field_id: i32,
    /// The ranges' ends, which belong to them. Both ascend, and NULL is an open end.
    lower: ArrayRef,
    upper: ArrayRef,
    /// Whether each range is one value.
    pub is_points: bool,
    /// Whether the files are sorted by this column.
    pub is_sorted: bool,
}

impl Lookup {
    /// No value is NULL.
    pub fn points(field_id: i32, values: &dyn Array, is_sorted: bool) -> Result<Self> {
        let values = sort(values, None)?;
        Ok(Self { field_id, lower: values.clone(), upper: values, is_points: true, is_sorted })
    }

    /// Each end is an array of one value.
    pub fn between(field_id: i32, lower: ArrayRef, upper: ArrayRef, is_sorted: bool) -> Self {
        Self { field_id, lower, upper, is_points: false, is_sorted }
    }

    /// `column` has no NULL.
    pub fn matches(&self, column: &ArrayRef) -> Result<BooleanBuffer> {
        if !self.is_sorted {
            return Ok(self.within(column, column)?.into());
        }
        let (start_to_row, end_to_row) = self.comparators(column, column)?;
        let (range_count, row_count) = (self.lower.len(), column.len());
        let (mut matches, mut range) = (BooleanBufferBuilder::new(row_count), 0);
        // Each side skips to the other in turn, so the work follows the shorter one.
        while matches.len() < row_count {
            let row = matches.len();
            range = first_failing(range..range_count, |range| end_to_row(range, row).is_lt());
            if range == range_count {
                break;
            }
            let start = first_failing(row..row_count, |row| start_to_row(range, row).is_gt());
            let end = first_failing(start..row_count, |row| end_to_row(range, row).is_ge());
            matches.append_n(start - row, false);
            matches.append_n(end - start, true);
            range += 1;
        }
        matches.append_n(row_count - matches.len(), false);
        Ok(matches.finish())
    }

    /// For each pair of bounds, whether a wanted value lies between them. One that is NULL is unknown.
    pub fn within(&self, lower: &ArrayRef, upper: &ArrayRef) -> Result<Vec<bool>> {
        let (start_to_upper, end_to_lower) = self.comparators(lower, upper)?;
        let overlaps = |pair: usize| {
            let ends_before = |range| lower.is_valid(pair) && end_to_lower(range, pair).is_lt();
            let first = bisect(0..self.lower.len(), ends_before);
            first < self.lower.len() && (upper.is_null(pair) || start_to_upper(first, pair).is_le())
        };
        Ok((0..lower.len()).map(overlaps).collect())
    }

    /// Compares the ranges' starts with `upper`, and their ends with `lower`.
    fn comparators(&self, lower: &ArrayRef, upper: &ArrayRef) -> Result<(DynComparator, DynComparator)> {
        let nulls = |nulls_first| SortOptions { descending: false, nulls_first };
        Ok((make_comparator(&self.lower, upper, nulls(true))?, make_comparator(&self.upper, lower, nulls(false))?))
    }

    /// The positions among `wanted` whose pages may hold a match. `column` is the field's place in `file`.
    pub async fn narrow(
        &self,
        file: &mut ParquetFile,
        column: usize,
        wanted: &[Range<u64>],
    ) -> Result<Vec<Range<u64>>> {
        let kept = |bounds: Option<Bounds>, count: usize| {
            bounds
                .and_then(|bounds| self.within(&bounds.lower, &bounds.upper).ok())
                .unwrap_or_else(|| vec![true; count])
        };
        let row_groups = kept(file.row_group_bounds(column), file.row_groups().len());
        if (0..row_groups.len()).any(|index| row_groups[index] && file.has_page_index(column, index)) {
            *file = file.with_page_index().await?;
        }
        let pages = (0..row_groups.len()).filter(|index| row_groups[*index]).flat_map(|index| {
            let Some((pages, bounds)) = file.page_bounds(column, index) else {
                return vec![file.row_groups()[index].clone()];
            };
            let kept = kept(Some(bounds), pages.len());
            pages.into_iter().zip(kept).filter_map(|(page, is_kept)| is_kept.then_some(page)).collect()
        });
        Ok(pages.flat_map(|page| parts_within(wanted, page)).collect())
    }
}

/// `ranges` ascend.
pub(super) fn parts_within(ranges: &[Range<u64>], whole: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let later = ranges[ranges.partition_point(|range| range.end <= whole.start)..].iter();
    later.map(move |range| range.start.max(whole.start)..range.end.min(whole.end)).take_while(|part| !part.is_empty())
}

/// The first index for which `holds` is false. It is true for all before that, and for none after.
fn bisect(Range { mut start, mut end }: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) { start = middle + 1 } else { end = middle }
    }
    start
}

/// Like [`bisect`], and faster if the index is near the start.
fn first_failing(Range { mut start, end }: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    let mut step = 1;
    while start + step <= end && holds(start + step - 1) {
        start += step;
        step *= 2;
    }
    bisect(start..end.min(start + step - 1), holds)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int32Array;
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_wanted_rows_match(
            mut rows in vec(0..60, 0..80),
            points in vec(0..60, 0..40),
            (lower, upper) in (option::of(0..60), option::of(0..60)),
            is_sorted: bool,
        ) {
            if is_sorted {
                rows.sort_unstable();
            }
            let column: ArrayRef = Arc::new(Int32Array::from(rows.clone()));
            let found = |lookup: Lookup| Vec::from_iter(&lookup.matches(&column).unwrap());
            let listed = Lookup::points(0, &Int32Array::from(points.clone()), is_sorted).unwrap();
            prop_assert_eq!(found(listed), Vec::from_iter(rows.iter().map(|row| points.contains(row))));
            let end = |value| Arc::new(Int32Array::from(vec![value]));
            let inside = rows.iter().map(|row| (lower.unwrap_or(0)..=upper.unwrap_or(60)).contains(row));
            prop_assert_eq!(found(Lookup::between(0, end(lower), end(upper), is_sorted)), Vec::from_iter(inside));
        }
    }
}
