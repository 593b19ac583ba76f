//! The aggregate and window functions that we run in place of DataFusion's.

mod moments;
mod per_group;
mod percentile;
mod shift;

use std::sync::Arc;

pub use self::shift::{SHIFT, SHIFT_IGNORING_NULLS};
use datafusion::logical_expr::{AggregateUDF, WindowUDF};

/// The aggregates whose result for no rows is 0, not NULL.
pub const COUNTS: &[&str] = &["approx_distinct", "count", "regr_count"];

pub fn aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    per_group::aggregates().into_iter().chain([percentile::function()]).chain(moments::functions())
}

pub fn windows() -> [Arc<WindowUDF>; 2] {
    [false, true].map(shift::function)
}
