//! Counts the large values that a function such as `first_value` or `max` copies for each row of one step.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::array_bytes;
use boathouse_variant::is_variant;
use datafusion::common::{Result as PlanResult, ScalarValue};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{StandardWindowExpr, StandardWindowFunctionExpr, WindowExpr};

use crate::binder::check_size;
use crate::exec::bounded::repeats::is_unbounded;

/// Smaller values take about as much as the rows that they stand beside.
const MIN_COUNTED_BYTES: usize = 1024;

/// Whether its values can be of any size, and each row gets a copy. Those of a VARIANT share their bytes.
pub(super) fn copies_values(function: &dyn WindowExpr) -> bool {
    function.field().is_ok_and(|result| is_unbounded(result.data_type()) && !is_variant(result.data_type()))
}

/// Clones share their count.
#[derive(Clone, Debug, Default)]
pub(super) struct Copies(Arc<AtomicUsize>);

impl Copies {
    pub fn begin_step(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub fn add(&self, value: &ScalarValue) -> Result<()> {
        let size_bytes = match value {
            // Their own size is that of the whole column that they are a slice of.
            ScalarValue::List(_) | ScalarValue::Map(_) | ScalarValue::Struct(_) => array_bytes(&value.to_array()?),
            other => other.size(),
        };
        if size_bytes < MIN_COUNTED_BYTES {
            return Ok(());
        }
        checkpoint()?;
        let total_bytes = self.0.fetch_add(size_bytes, Ordering::Relaxed) + size_bytes;
        // The step's array is copied once more, into batches.
        check_size("a window function", 2 * total_bytes as i128)
    }

    /// The same function, with its values counted here. An aggregate is left as it is.
    pub fn counting(&self, function: Arc<dyn WindowExpr>) -> Arc<dyn WindowExpr> {
        let Some(standard) = function.as_any().downcast_ref::<StandardWindowExpr>() else { return function };
        let counted = Counted { inner: standard.get_standard_func_expr().clone(), copies: self.clone() };
        let frame = function.get_window_frame().clone();
        Arc::new(StandardWindowExpr::new(Arc::new(counted), function.partition_by(), function.order_by(), frame))
    }
}

#[derive(Debug)]
struct Counted<T> {
    inner: T,
    copies: Copies,
}

impl StandardWindowFunctionExpr for Counted<Arc<dyn StandardWindowFunctionExpr>> {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn field(&self) -> PlanResult<FieldRef> {
        self.inner.field()
    }

    fn expressions(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner.expressions()
    }

    fn create_evaluator(&self) -> PlanResult<Box<dyn PartitionEvaluator>> {
        let inner = self.inner.create_evaluator()?;
        // Without a frame, as in `lag`, each value is taken once.
        Ok(if inner.uses_window_frame() { Box::new(Counted { inner, copies: self.copies.clone() }) } else { inner })
    }

    fn limit_effect(&self) -> LimitEffect {
        self.inner.limit_effect()
    }
}

impl PartitionEvaluator for Counted<Box<dyn PartitionEvaluator>> {
    fn memoize(&mut self, state: &mut WindowAggState) -> PlanResult<()> {
        self.inner.memoize(state)
    }

    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> PlanResult<ScalarValue> {
        let value = self.inner.evaluate(values, frame)?;
        self.copies.add(&value)?;
        Ok(value)
    }

    fn supports_bounded_execution(&self) -> bool {
        self.inner.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        true
    }
}
