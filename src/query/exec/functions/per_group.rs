//! DataFusion's aggregates without the shortcuts by which they go wrong.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::bit_and_or_xor::bit_xor_udaf;
use datafusion::functions_aggregate::correlation::corr_udaf;
use datafusion::functions_aggregate::string_agg::string_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};

/// None is ever reversed to suit rows that are sorted the other way, which would scramble a list.
pub fn aggregates() -> [Arc<AggregateUDF>; 4] {
    [array_agg_udaf(), string_agg_udaf(), corr_udaf(), bit_xor_udaf()].map(|function| Arc::new(Plain(function).into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Plain(Arc<AggregateUDF>);

impl AggregateUDFImpl for Plain {
    /// Lists sort their values themselves, so one query can ask for several orders.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    /// For many groups at once, `corr` sums squares, which loses all digits of large values (apache/datafusion#24953),
    /// and `bit_xor` forgets DISTINCT (#24989).
    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.name() != "corr" && !arguments.is_distinct && self.0.groups_accumulator_supported(arguments)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.0.supports_null_handling_clause()
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let own = self.0.create_groups_accumulator(arguments)?;
        Ok(if self.name() == "array_agg" { Box::new(WithRoomToCopy(own)) } else { own })
    }
}

/// It reports twice its size, since all its values are copied into lists at once when it hands its groups on.
struct WithRoomToCopy(Box<dyn GroupsAccumulator>);

impl GroupsAccumulator for WithRoomToCopy {
    fn size(&self) -> usize {
        2 * self.0.size()
    }

    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.0.update_batch(values, groups, filter, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.0.merge_batch(states, groups, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.0.convert_to_state(values, filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.0.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.0.evaluate(emit_to)
    }
}
