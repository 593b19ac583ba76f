//! Keeps batches small in the parts of a plan where values can be far larger than was estimated.

use std::sync::Arc;

use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, CACHED_BATCH_BYTES, has_views, is_copied};
use datafusion::common::JoinSide;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::explode::Exploded;
use super::growing::growing_in;
use super::hash_join::{compared_columns, filter_columns};
use super::node::{Bounded, Strategy};
use super::repeats::{Repeated, any_column, columns_of, is_unbounded};
use super::window::Windows;
use super::{Plan, collected, is_join};

/// With fewer rows to a step, a join is slow.
const MIN_JOIN_ROWS: usize = 16;
/// The most rows to a step of a join that copies large values itself, and how large it takes each of its rows to be.
const COPYING_JOIN_ROWS: usize = 256;
const COPIED_ROW_BYTES: usize = 256 << 10;
/// Most rows match once on their keys, so one is taken to fill only this part of a step.
const KEY_SHARE_OF_STEP: usize = 4;
/// A grouping spills and merges this many lists at a time. A whole batch of them could be all of its input.
const GROUPS_OF_LISTS: usize = 64;

/// What an operator, or one below it, does to the size of values.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    /// A value holds a whole group or frame.
    are_collected: bool,
    /// One value can be that of many rows.
    are_repeated: bool,
    /// Rows that shared the bytes of a view may now have their own.
    are_remade: bool,
    /// A function such as `repeat` has made values of any size.
    are_grown: bool,
}

impl Sizes {
    /// For rows that come from another stage.
    pub const SENT: Self = Self { are_collected: false, are_repeated: true, are_remade: true, are_grown: false };

    pub fn or(self, other: Self) -> Self {
        Self {
            are_collected: self.are_collected || other.are_collected,
            are_repeated: self.are_repeated || other.are_repeated,
            are_remade: self.are_remade || other.are_remade,
            are_grown: self.are_grown || other.are_grown,
        }
    }

    /// The sizes of the values that `node` yields, given those of its inputs.
    pub fn after(self, node: &Plan) -> Self {
        let windows = Windows::of(node.as_ref());
        let repeats_values = windows.as_ref().is_some_and(Windows::has_unbounded_values);
        // These can yield a few rows at a time. An operator that collects such small batches copies their views' bytes.
        let trickles = node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>();
        self.or(Self {
            are_collected: collected::holds_values(node) || windows.is_some_and(|it| it.has_growing_values()),
            are_repeated: repeats_values || is_join(node) || node.is::<UnnestExec>(),
            are_remade: repeats_values
                || trickles
                || ((node.is::<ProjectionExec>() || node.is::<FilterExec>()) && self.needs_cut(node)),
            are_grown: !growing_in(node).is_empty(),
        })
    }

    /// A view is repeated without its bytes, until an operator makes something of each row's value.
    fn needs_cut(self, node: &Plan) -> bool {
        if Windows::of(node.as_ref()).is_some() {
            return self.are_repeated && node.children().iter().any(|input| any_column(&input.schema(), has_views));
        }
        if node.is::<RepartitionExec>() {
            // To spill a batch, it copies each row's bytes. Only one that is unbuffered leaves the pieces apart.
            let is_unbuffered = |column: &DataType| self.is_costly_to_hold(column) || self.can_be_large(column);
            return self.are_repeated
                && any_column(&node.schema(), |column| has_views(column) && is_unbuffered(column));
        }
        let only_hands_on = node.is::<ProjectionExec>();
        let computes = only_hands_on || node.is::<FilterExec>() || node.is::<AggregateExec>() || node.is::<SortExec>();
        let Some(input) = node.children().first().filter(|_| self.are_repeated && computes).map(|it| it.schema())
        else {
            return false;
        };
        let is_view = |column: &Column| input.fields().get(column.index()).is_some_and(|it| has_views(it.data_type()));
        let walk = node.apply_expressions(&mut |expr| {
            let reads_views = !(only_hands_on && expr.is::<Column>()) && collect_columns(expr).iter().any(is_view);
            Ok(if reads_views { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        matches!(walk, Ok(TreeNodeRecursion::Stop))
    }

    /// Whether a whole batch of a column of this type can be any size.
    pub fn can_be_large(self, column: &DataType) -> bool {
        ((self.are_repeated || self.are_grown) && is_copied(column))
            || ((self.are_remade || self.are_grown) && has_views(column))
    }

    /// A view inside another type, as in a VARIANT, is not copied by an operator that collects its output. So each row
    /// that waits keeps alive all of the batch that it came from.
    fn is_costly_to_hold(self, column: &DataType) -> bool {
        (column.is_nested() && has_views(column)) || (self.are_collected && (column.is_list() || column.is_string()))
    }

    /// How many rows a join makes at a time, if that should be less than a batch.
    pub fn join_rows(self, node: &Plan, batch_size: BatchSize) -> Option<usize> {
        let [_, right] = node.children()[..] else { return None };
        let copies_rows = match node.downcast_ref::<HashJoinExec>() {
            Some(join) => {
                [JoinSide::Left, JoinSide::Right].iter().any(|side| !copies_in_filter(join, *side).is_empty())
            }
            None => any_column(&right.schema(), is_copied),
        };
        let collects = node.is::<HashJoinExec>() || node.is::<SortMergeJoinExec>() || node.is::<NestedLoopJoinExec>();
        let is_costly = collects && any_column(&node.schema(), |column| self.is_costly_to_hold(column));
        let fitting_rows = |row_bytes: usize| (batch_size.fetch_bytes / row_bytes).max(MIN_JOIN_ROWS);
        let steps = [
            is_costly.then(|| fitting_rows(CACHED_BATCH_BYTES)),
            copies_rows.then(|| fitting_rows(COPIED_ROW_BYTES).min(COPYING_JOIN_ROWS)),
            // It is the last resort, so it had better be slow than refuse a row.
            (copies_rows && node.is::<SortMergeJoinExec>()).then_some(MIN_JOIN_ROWS),
        ];
        steps.into_iter().flatten().min().filter(|_| is_join(node) && !node.is::<CrossJoinExec>())
    }

    /// Watches or cuts the rows that `node` repeats, and cuts those that it computes on.
    pub fn guard_inputs(self, node: Plan, batch_size: BatchSize) -> Result<Plan> {
        let inputs = match node.children()[..] {
            [_] if let Some(unnest) = node.downcast_ref::<UnnestExec>() => vec![Exploded::input_of(unnest)],
            [input] => vec![self.guarded_input(&node, input.clone())],
            [main, ref subqueries @ ..] if node.is::<ScalarSubqueryExec>() => {
                let watched = subqueries.iter().map(|subquery| {
                    Repeated::watch(subquery, columns_of(&subquery.schema(), is_unbounded), usize::MAX)
                });
                [main.clone()].into_iter().chain(watched).collect()
            }
            [left, right] if node.is::<CrossJoinExec>() => {
                vec![Repeated::watch(left, copied_in(left), usize::MAX), right.clone()]
            }
            [left, right] if is_join(&node) => {
                let step_rows = match self.join_rows(&node, batch_size) {
                    Some(rows) if node.is::<HashJoinExec>() || node.is::<SortMergeJoinExec>() => {
                        rows / KEY_SHARE_OF_STEP
                    }
                    rows => rows.unwrap_or(usize::MAX),
                };
                // A nested loop pairs one left row with a whole batch of right ones.
                let left_rows = if node.is::<NestedLoopJoinExec>() { usize::MAX } else { step_rows };
                let (mut left_columns, mut right_columns) = (copied_in(left), copied_in(right));
                if let Some(join) = node.downcast_ref::<HashJoinExec>() {
                    // Its other columns are stashed. A wide key on the right is repeated only if the left has it too.
                    let compared = compared_columns(join, JoinSide::Left);
                    left_columns.retain(|column| compared.contains(column));
                    right_columns = copies_in_filter(join, JoinSide::Right);
                }
                vec![Repeated::watch(left, left_columns, left_rows), Repeated::watch(right, right_columns, step_rows)]
            }
            _ => return Ok(node),
        };
        Ok(replace_children_if_necessary(node, inputs)?)
    }

    fn guarded_input(self, node: &Plan, mut input: Plan) -> Plan {
        if self.needs_cut(node) {
            input = Bounded::over(input, Strategy::Cut);
        }
        let grouping = node.downcast_ref::<AggregateExec>();
        let keeps_values =
            grouping.is_some_and(|it| !it.group_expr().is_empty()) && any_column(&node.schema(), is_unbounded);
        if keeps_values && (self.are_repeated || self.are_grown) {
            input = Bounded::over(input, Strategy::Grouped);
        }
        let reads_rows = grouping.is_some_and(|it| it.mode().input_mode() == AggregateInputMode::Raw);
        let mut growing = if reads_rows || node.is::<FilterExec>() { growing_in(node) } else { Vec::new() };
        // Measuring would use up random numbers or ids.
        growing.retain(|expr| !is_volatile(expr));
        if growing.is_empty() { input } else { Bounded::over(input, Strategy::CutFor { growing, keeps_values }) }
    }

    /// DataFusion's operators collect their output until it has a batch of rows, whatever their size.
    /// Here they hand on a few rows at a time, which are then gathered up to a number of bytes.
    pub fn without_buffering(
        self,
        node: Plan,
        join_rows: Option<usize>,
        batch_size: BatchSize,
    ) -> Result<Option<Plan>> {
        let is_costly = any_column(&node.schema(), |column| self.is_costly_to_hold(column));
        let is_large = is_costly || any_column(&node.schema(), |column| self.can_be_large(column));
        let is_shuffle = node.downcast_ref::<RepartitionExec>().is_some_and(|shuffle| !shuffle.preserve_order());
        let rows = match node.downcast_ref::<FilterExec>() {
            // A filter that keeps a few rows of each batch copies their views' bytes.
            Some(filter) if is_large || (self.are_repeated && any_column(&node.schema(), has_views)) => {
                return Ok(Some(Bounded::over(Arc::new(filter.with_batch_size(1)?), Strategy::Gather)));
            }
            _ if is_shuffle && is_large => 1,
            _ if is_costly && collected::finishes_lists(&node) => GROUPS_OF_LISTS,
            _ if let Some(rows) = join_rows => rows,
            _ => return Ok(None),
        };
        let restored = |input: &Plan| Bounded::over(input.clone(), Strategy::BatchRows(batch_size.batch_rows));
        let inputs = node.children().into_iter().map(restored).collect();
        let step = Strategy::BatchRows(rows.min(batch_size.batch_rows));
        Ok(Some(Bounded::over(Bounded::over(replace_children_if_necessary(node, inputs)?, step), Strategy::Gather)))
    }
}

fn copied_in(input: &Plan) -> Vec<usize> {
    columns_of(&input.schema(), is_copied)
}

/// The columns of one side that are copied for each pair that the filter tests.
fn copies_in_filter(join: &HashJoinExec, side: JoinSide) -> Vec<usize> {
    let copied = copied_in(if side == JoinSide::Left { join.left() } else { join.right() });
    filter_columns(join, side).filter(|column| copied.contains(column)).collect()
}
