//! Keeps DataFusion from taking a window's `min`, `max` or `count` to come out sorted.
//!
//! It puts their NULLs at the wrong end, and overlooks that a count falls when a frame slides. It would skip a sort then.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ReversedUDAF, Signature};

/// A worker finds them by their names.
pub fn window_aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    [min_udaf(), max_udaf(), count_udaf()].into_iter().filter_map(|function| unordered(&function))
}

/// What a window calls in place of `function`, if anything.
pub fn unordered(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    matches!(function.name(), "min" | "max" | "count")
        .then(|| Arc::new(Unordered { name: format!("window {}", function.name()), inner: function.clone() }.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unordered {
    name: String,
    inner: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for Unordered {
    fn name(&self) -> &str {
        &self.name
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn is_nullable(&self) -> bool {
        self.inner.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(data_type)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.inner.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.inner.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.inner.create_sliding_accumulator(arguments)
    }
}
