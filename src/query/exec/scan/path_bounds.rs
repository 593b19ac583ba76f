//! What manifests say of a path, which is a field of a STRUCT or of a VARIANT.

use arrow::array::{ArrayRef, UInt64Array, new_null_array};
use arrow::compute::cast;
use boathouse_datafile::ColumnStats;
use boathouse_datafile::read::{Bounds, ColumnPath};
use boathouse_variant::{Reading, Step, VariantPath};
use datafusion::common::ScalarValue;

use crate::arrays::concat_arrays;

/// Writers differ on whether a NULL struct counts as a NULL in its fields.
pub(super) fn of_struct_field(bounds: Bounds, path: &ColumnPath) -> Option<Bounds> {
    let [lower, upper] = [&bounds.lower, &bounds.upper].map(|bounds| cast(bounds, &path.data_type()).ok());
    Some(Bounds { lower: lower?, upper: upper?, null_counts: UInt64Array::new_null(bounds.lower.len()) })
}

/// From the VARIANT column's statistics in each of some files.
pub(super) fn of_variant_field(each: impl Iterator<Item = Option<ColumnStats>>, path: &VariantPath) -> Option<Bounds> {
    let keys = path.steps.iter().map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None });
    let keys = keys.collect::<Option<Vec<_>>>()?;
    let look_up = |stats: Option<ColumnStats>| {
        let paths = stats?.paths?;
        let (lower, upper) = (paths.look_up)(&paths.lower, &keys).zip((paths.look_up)(&paths.upper, &keys))?;
        (lower.data_type().is_numeric() == upper.data_type().is_numeric()).then_some((lower, upper))
    };
    let (lower, upper): (Vec<_>, Vec<_>) =
        each.map(|stats| look_up(stats).unwrap_or((ScalarValue::Null, ScalarValue::Null))).unzip();
    let null_counts = UInt64Array::new_null(lower.len());
    Some(Bounds { lower: as_read(&lower, &path.reading)?, upper: as_read(&upper, &path.reading)?, null_counts })
}

/// Each file may have shredded the field as another type.
fn as_read(bounds: &[ScalarValue], reading: &Reading) -> Option<ArrayRef> {
    let runs = bounds.chunk_by(|left, right| left.data_type() == right.data_type()).map(|run| {
        let read = ScalarValue::iter_to_array(run.iter().cloned()).ok().and_then(|typed| reading.of_bounds(&typed));
        read.unwrap_or_else(|| new_null_array(&reading.data_type(), run.len()))
    });
    concat_arrays(&runs.collect::<Vec<_>>()).ok()
}
