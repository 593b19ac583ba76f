//! How much memory a plan will want, as far as can be told before it runs. It decides how many plans run at once.

use datafusion::datasource::source::DataSourceExec;
use datafusion::functions_table::generate_series::GenericSeriesState;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::WindowAggExec;

use super::{Bounds, Plan, RowWidths, is_join, multiplies_rows};
use crate::exec::{ManyWindowsExec, RangeJoinExec, Scan};

/// About how many batches each core has on their way.
const BATCHES_PER_CORE: usize = 12;
/// An operator holds its rows, and their keys or a copy.
const HOLDING_FACTOR: usize = 2;

/// Filters are taken to keep every row, and every figure saturates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// For the batches on their way and the files' bytes being fetched, which nobody reserves.
    pub passing_bytes: usize,
    /// For the rows that sorts, joins and groupings keep, if none spilled.
    pub held_bytes: usize,
    /// The size of all the rows that the plan yields.
    pub output_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    row_count: usize,
    row_bytes: usize,
}

impl Flow {
    fn size_bytes(self) -> usize {
        self.row_count.saturating_mul(self.row_bytes)
    }
}

impl Demand {
    pub fn of(plan: &Plan, widths: &RowWidths, bounds: Bounds) -> Self {
        let (mut demand, cores) = (Self::default(), boathouse_base::cpu::cores());
        let passing_rows = cores * BATCHES_PER_CORE * bounds.batch_size.batch_rows;
        demand.output_bytes = demand.add(plan, widths, passing_rows).size_bytes();
        let file_bytes = Scan::total_bytes(plan).map_or(0, |bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let fetched_bytes = file_bytes.min(bounds.batch_size.fetch_bytes.saturating_mul(cores));
        Self { passing_bytes: demand.passing_bytes.saturating_add(fetched_bytes), ..demand }
    }

    fn add(&mut self, node: &Plan, widths: &RowWidths, passing_rows: usize) -> Flow {
        let inputs: Vec<_> = node.children().into_iter().map(|input| self.add(input, widths, passing_rows)).collect();
        let first = inputs.first().copied().unwrap_or_default();
        let (row_count, held_rows) = row_counts(node, &inputs);
        let flow = Flow { row_count, row_bytes: widths.row_bytes(node, inputs.iter().map(|input| input.row_bytes)) };
        let held_bytes = Flow { row_count: held_rows, ..first }.size_bytes().saturating_mul(HOLDING_FACTOR);
        self.held_bytes = self.held_bytes.saturating_add(held_bytes);
        self.passing_bytes =
            self.passing_bytes.max(Flow { row_count: row_count.min(passing_rows), ..flow }.size_bytes());
        flow
    }
}

/// How many rows `node` yields, and how many of its first input's it holds.
fn row_counts(node: &Plan, inputs: &[Flow]) -> (usize, usize) {
    let counts = || inputs.iter().map(|input| input.row_count);
    let (first, sum) = (counts().next().unwrap_or(0), counts().fold(0, usize::saturating_add));
    let (yielded, held) = if inputs.is_empty() {
        (source_rows(node), 0)
    } else if node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>() || node.is::<RangeJoinExec>() {
        (counts().fold(1, usize::saturating_mul).max(sum), first)
    } else if is_join(node) {
        (sum, first)
    } else if multiplies_rows(node) {
        (usize::MAX, 0)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let has_small_states = aggregate.aggr_expr().iter().all(|function| {
            function.state_fields().is_ok_and(|fields| fields.iter().all(|field| !field.data_type().is_nested()))
        });
        if aggregate.group_expr().is_empty() && has_small_states { (1, 0) } else { (first, first) }
    } else if node.is::<SortExec>() || ManyWindowsExec::original_of(node.as_ref()).is::<WindowAggExec>() {
        (first, first.min(node.fetch().unwrap_or(usize::MAX)))
    } else {
        (sum, 0)
    };
    (yielded.min(node.fetch().unwrap_or(usize::MAX)), held)
}

fn source_rows(node: &Plan) -> usize {
    if let Some(series) = node.downcast_ref::<LazyMemoryExec>() {
        let lengths = series.generators().iter().map(|generator| {
            let generator = generator.read();
            let numbers = generator.as_any().downcast_ref::<GenericSeriesState<i64>>()?;
            usize::try_from(numbers.start().abs_diff(*numbers.end()).checked_div(numbers.step().unsigned_abs())?).ok()
        });
        return lengths.map(|length| length.unwrap_or(usize::MAX)).fold(1, usize::saturating_add);
    }
    let Some(source) = node.downcast_ref::<DataSourceExec>() else { return 1 };
    let statistics = source.data_source().partition_statistics(None).ok();
    statistics.and_then(|statistics| statistics.num_rows.get_value().copied()).unwrap_or(usize::MAX)
}
