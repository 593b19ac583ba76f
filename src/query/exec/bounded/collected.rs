//! Aggregates that keep their values: `median`, and those with DISTINCT.
//!
//! DataFusion gives each group a set of its own, and to spill them makes an array of each. It counts little of that. Here
//! the values of all groups lie in one array.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{FilterBuilder, and, cast, concat, is_not_null, prep_null_mask_filter, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, UInt32Type};
use boathouse_base::error::Error;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::BATCH_ROWS;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

use super::string_pairs::StringPairs;
use super::{Bounds, Plan};
use crate::arrays::concat_arrays;

/// These pass over NULLs, and their result does not depend on the order of the values.
pub const SET_FUNCTIONS: &[&str] = &["avg", "bit_xor", "count", "median", "percentile_cont", "sum", "var", "var_pop"];
/// A size is asked for only after the growth. A table that doubles, or is handed on, is there three times for a moment.
const GROWTH_FACTOR: usize = 3;
/// How many batches' worth of bytes one batch of spilled lists may take.
const MERGED_BATCHES: usize = 4;

/// Whether its rows may hold lists of any length.
pub(super) fn holds_values(node: &Plan) -> bool {
    let has_list = |call: &Arc<AggregateFunctionExpr>| {
        call.state_fields().is_ok_and(|fields| fields.iter().any(|field| field.data_type().is_list()))
    };
    node.downcast_ref::<AggregateExec>().is_some_and(|grouping| grouping.aggr_expr().iter().any(has_list))
}

/// Whether it is the last step of a grouping with an `array_agg`.
pub(super) fn finishes_lists(node: &Plan) -> bool {
    let Some(grouping) = node.downcast_ref::<AggregateExec>() else { return false };
    *grouping.mode() != AggregateMode::Partial
        && grouping.aggr_expr().iter().any(|call| call.fun().name() == "array_agg")
}

pub(super) fn in_grouping(node: Plan, bounds: Bounds) -> Result<Plan> {
    let Some(grouping) = node.downcast_ref::<AggregateExec>() else { return Ok(node) };
    let mut calls = grouping.aggr_expr().to_vec();
    let mut has_changed = false;
    let can_regroup = !bounds.is_low_memory && *grouping.mode() != AggregateMode::Partial;
    let max_list_bytes = MERGED_BATCHES * bounds.batch_size.batch_bytes / bounds.batch_size.batch_rows;
    for call in calls.iter_mut().filter(|call| SET_FUNCTIONS.contains(&call.fun().name())) {
        if let [state] = &call.state_fields()?[..]
            && let DataType::List(element) = state.data_type()
            && !(element.data_type().is_nested() || element.data_type().is_null())
        {
            let max_spilled_list_bytes = (can_regroup && call.is_distinct()).then_some(max_list_bytes);
            let function = Collecting { call: call.clone(), element: element.clone(), max_spilled_list_bytes };
            let new = AggregateExprBuilder::new(Arc::new(function.into()), call.expressions())
                .schema(grouping.input_schema())
                .alias(call.name())
                .human_display(call.human_display().unwrap_or_default())
                .with_distinct(call.is_distinct());
            (*call, has_changed) = (Arc::new(new.build()?), true);
        }
    }
    Ok(if has_changed { Arc::new(grouping.with_new_aggr_exprs(calls)) } else { node })
}

/// Stands in for the function of a call whose state is a list of its values.
#[derive(Clone, Debug, PartialEq)]
struct Collecting {
    call: Arc<AggregateFunctionExpr>,
    element: FieldRef,
    /// Spilled lists are merged a batch at a time, however long they are. With longer ones the statement fails, and runs
    /// again with a grouping in place of the sets.
    max_spilled_list_bytes: Option<usize>,
}

impl Eq for Collecting {}

impl Hash for Collecting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.name().hash(state);
    }
}

impl AggregateUDFImpl for Collecting {
    fn name(&self) -> &str {
        self.call.fun().name()
    }

    fn signature(&self) -> &Signature {
        self.call.fun().signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.call.field().data_type().clone())
    }

    fn is_nullable(&self) -> bool {
        self.call.is_nullable()
    }

    fn state_fields(&self, _: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.call.state_fields()
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let own = self.call.create_accumulator()?;
        Ok(if self.call.is_distinct() { Box::new(WithRoomToGrow(own)) } else { own })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Collected { pairs: self.no_pairs()?, function: self.clone(), group_count: 0 }))
    }
}

impl Collecting {
    fn no_pairs(&self) -> Result<Pairs> {
        if !self.call.is_distinct() {
            return Ok(Pairs::All { pieces: Vec::new(), size_bytes: 0 });
        }
        if *self.element.data_type() == DataType::Utf8View {
            return Ok(Pairs::DistinctStrings(StringPairs::default()));
        }
        let value = Field::new("value", self.element.data_type().clone(), false);
        let schema = Schema::new(vec![Field::new("group", DataType::UInt32, false), value]);
        Ok(Pairs::Distinct(new_group_values(Arc::new(schema), &GroupOrdering::None)?))
    }

    /// Which rows count, and their values.
    fn counted(&self, values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<(BooleanArray, ArrayRef)> {
        let mut counts = is_not_null(values)?;
        if let Some(filter) = filter {
            counts = and(&counts, filter)?;
        }
        if counts.null_count() > 0 {
            counts = prep_null_mask_filter(&counts);
        }
        let values = cast(&FilterBuilder::new(&counts).build().filter(values)?, self.element.data_type())?;
        Ok((counts, values))
    }
}

/// Two columns: a group's number, and one of its values.
enum Pairs {
    All { pieces: Vec<[ArrayRef; 2]>, size_bytes: usize },
    Distinct(Box<dyn GroupValues>),
    DistinctStrings(StringPairs),
}

impl Pairs {
    fn add(&mut self, groups: UInt32Array, values: ArrayRef) -> Result<()> {
        let piece = [Arc::new(groups.clone()), values];
        match self {
            Self::DistinctStrings(set) => set.add(groups.values(), piece[1].as_string_view())?,
            Self::Distinct(set) => set.intern(&piece, &mut Vec::new())?,
            Self::All { pieces, size_bytes } => {
                *size_bytes += piece.iter().map(|column| column.get_array_memory_size()).sum::<usize>();
                pieces.push(piece);
            }
        }
        Ok(())
    }

    fn into_columns(self, value_type: &DataType) -> Result<Vec<ArrayRef>> {
        match self {
            Self::DistinctStrings(set) => Ok(set.into_columns()?.into()),
            Self::Distinct(mut set) if !set.is_empty() => set.emit(EmitTo::All),
            Self::All { pieces, .. } if !pieces.is_empty() => {
                let column = |index: usize| concat(&pieces.iter().map(|it| it[index].as_ref()).collect::<Vec<_>>());
                Ok(vec![column(0)?, column(1)?])
            }
            _ => Ok(vec![new_empty_array(&DataType::UInt32), new_empty_array(value_type)]),
        }
    }
}

struct Collected {
    function: Collecting,
    pairs: Pairs,
    group_count: usize,
}

impl Collected {
    /// Gives up the first groups, as one list each.
    fn take_lists(&mut self, emit_to: EmitTo) -> Result<ListArray> {
        let count = if let EmitTo::First(count) = emit_to { count } else { self.group_count };
        let element = self.function.element.clone();
        let columns =
            std::mem::replace(&mut self.pairs, self.function.no_pairs()?).into_columns(element.data_type())?;
        let (groups, values) = (columns[0].as_primitive::<UInt32Type>().values(), &columns[1]);
        let mut lengths = vec![0; count];
        let (mut later_groups, mut later_rows) = (Vec::new(), Vec::new());
        for (&group, row) in groups.iter().zip(0_u32..) {
            match lengths.get_mut(group as usize) {
                Some(length) => *length += 1,
                None => {
                    later_groups.push(group - count as u32);
                    later_rows.push(row);
                }
            }
        }
        self.group_count -= count;
        self.pairs.add(later_groups.into(), take(values, &UInt32Array::from(later_rows), None)?)?;
        if i32::try_from(values.len()).is_err() {
            return Err(Error::exhausted("a grouping holds more than 2 billion values at once").into());
        }
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        let (mut places, mut order) = (offsets[..count].to_vec(), vec![0; offsets[count] as usize]);
        for (&group, row) in groups.iter().zip(0_u32..) {
            if let Some(place) = places.get_mut(group as usize) {
                order[*place as usize] = row;
                *place += 1;
            }
        }
        Ok(ListArray::try_new(element, offsets, take(values, &UInt32Array::from(order), None)?, None)?)
    }
}

impl GroupsAccumulator for Collected {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.group_count = group_count;
        let (counts, values) = self.function.counted(&arguments[0], filter)?;
        self.pairs.add(counts.values().set_indices().map(|row| groups[row] as u32).collect(), values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.group_count = group_count;
        let lists = states[0].as_list::<i32>();
        let ends = lists.offsets().windows(2).zip(groups);
        let mut pairs = ends.flat_map(|(ends, &group)| (ends[0]..ends[1]).map(move |row| (group as u32, row as u32)));
        // One group's list can be far longer than a batch.
        loop {
            let (groups, rows): (Vec<_>, Vec<_>) = pairs.by_ref().take(BATCH_ROWS).unzip();
            if rows.is_empty() {
                return Ok(());
            }
            checkpoint()?;
            self.pairs.add(groups.into(), take(lists.values(), &UInt32Array::from(rows), None)?)?;
        }
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let lists = self.take_lists(emit_to)?;
        let list_bytes = lists.get_buffer_memory_size() / lists.len().max(1);
        if self.function.max_spilled_list_bytes.is_some_and(|max_bytes| list_bytes > max_bytes) {
            return Err(Error::exhausted("the DISTINCT values of some groups do not fit --memory-limit").into());
        }
        Ok(vec![Arc::new(lists)])
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (counts, values) = self.function.counted(&arguments[0], filter)?;
        let offsets = OffsetBuffer::from_lengths(counts.values().iter().map(usize::from));
        Ok(vec![Arc::new(ListArray::try_new(self.function.element.clone(), offsets, values, None)?)])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let (lists, call) = (self.take_lists(emit_to)?, &self.function.call);
        if call.fun().name() == "count" {
            return Ok(Arc::new(Int64Array::from_iter_values(lists.offsets().lengths().map(|length| length as i64))));
        }
        let of_group = |group| {
            let mut accumulator = call.create_accumulator()?;
            accumulator.merge_batch(&[Arc::new(lists.slice(group, 1))])?;
            accumulator.evaluate()
        };
        let mut results = vec![new_empty_array(call.field().data_type())];
        for start in (0..lists.len()).step_by(BATCH_ROWS) {
            checkpoint()?;
            let values = (start..lists.len().min(start + BATCH_ROWS)).map(of_group).collect::<Result<Vec<_>>>()?;
            results.push(ScalarValue::iter_to_array(values)?);
        }
        Ok(concat_arrays(&results)?)
    }

    fn size(&self) -> usize {
        let held_bytes = match &self.pairs {
            Pairs::All { size_bytes, .. } => *size_bytes,
            Pairs::Distinct(set) => set.size(),
            Pairs::DistinctStrings(set) => set.size_bytes(),
        };
        GROWTH_FACTOR * (held_bytes + self.group_count * size_of::<u32>())
    }
}

/// The DISTINCT set of an aggregate without groups. It reports the size that it may grow to.
#[derive(Debug)]
struct WithRoomToGrow(Box<dyn Accumulator>);

impl Accumulator for WithRoomToGrow {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        GROWTH_FACTOR * self.0.size()
    }
}
