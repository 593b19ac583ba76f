//! How many rows make a batch. DataFusion's operators count rows, so wide ones need a smaller count.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr::expressions::{InListExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use foldhash::HashMap;
use futures::{StreamExt, stream};

use super::{Bounds, Plan};
use crate::exec::Scan;

const PARALLEL_FOOTER_READS: usize = 16;
/// The groups that one batch adds may take as much as this many batches.
const GROUP_BATCHES: usize = 8;
/// A view, and a guess at a short value.
const VARYING_BYTES: usize = 32;

/// How wide the rows are that a plan's scans read, by the scan's address.
pub struct RowWidths(HashMap<usize, usize>);

impl RowWidths {
    /// It blocks, to read a few footers for each scan.
    pub fn of(plan: &Plan, Bounds { batch_size, .. }: Bounds) -> Self {
        let (mut reads, mut left) = (Vec::new(), vec![plan]);
        while let Some(node) = left.pop() {
            reads.extend(Scan::of(node).map(|scan| async move { (address(scan), scan.row_bytes(batch_size).await) }));
            left.extend(node.children());
        }
        Self(
            tokio::runtime::Handle::current()
                .block_on(stream::iter(reads).buffer_unordered(PARALLEL_FOOTER_READS).collect()),
        )
    }

    /// The batch size for `plan`, if it should be less than it was planned with.
    pub fn fitting_batch_rows(&self, plan: &Plan, bounds: Bounds) -> Option<usize> {
        let rows = (bounds.batch_size.batch_bytes / self.widest_row_bytes(plan).max(1)).max(1);
        (rows < bounds.batch_size.batch_rows).then_some(rows)
    }

    fn widest_row_bytes(&self, node: &Plan) -> usize {
        let row_bytes = self.row_bytes(node, node.children().into_iter().map(|input| self.widest_row_bytes(input)));
        // A row can add a group to each grouping set, and only between batches is memory checked.
        let set_count = node.downcast_ref::<AggregateExec>().map_or(0, |grouping| grouping.group_expr().groups().len());
        row_bytes.max(typed_bytes(&node.schema()) * (set_count / GROUP_BATCHES))
    }

    /// An upper estimate for `node` and all below it, as if no column were ever dropped. `inputs` are its inputs' own.
    pub(super) fn row_bytes(&self, node: &Plan, inputs: impl Iterator<Item = usize>) -> usize {
        let mut row_bytes = match Scan::of(node) {
            Some(scan) => self.0.get(&address(scan)).copied().unwrap_or(0),
            None if node.is::<UnionExec>() || node.is::<InterleaveExec>() => inputs.max().unwrap_or(0),
            None => inputs.fold(0, usize::saturating_add),
        };
        if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let schema = node.schema();
            let varying =
                projection.expr().iter().zip(schema.fields()).filter(|(_, field)| !field.data_type().is_primitive());
            row_bytes = varying.map(|(column, _)| made_bytes(&column.expr)).fold(row_bytes, usize::saturating_add);
        }
        // A long constant is copied for each row.
        let in_scan = Scan::of(node).into_iter().flat_map(Scan::conditions);
        let mut computed_bytes = in_scan.map(made_bytes).fold(0, usize::saturating_add);
        _ = node.apply_expressions(&mut |expr| {
            computed_bytes = computed_bytes.max(made_bytes(expr));
            Ok(TreeNodeRecursion::Continue)
        });
        row_bytes.max(computed_bytes).max(typed_bytes(&node.schema()))
    }
}

fn address(scan: &Scan) -> usize {
    std::ptr::from_ref(scan).addr()
}

fn typed_bytes(schema: &Schema) -> usize {
    schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(VARYING_BYTES)).sum()
}

/// What an expression adds to a row beyond its columns, as far as its text tells.
fn made_bytes(expr: &Arc<dyn PhysicalExpr>) -> usize {
    fn literal(expr: &Arc<dyn PhysicalExpr>) -> Option<&ScalarValue> {
        expr.downcast_ref::<Literal>().map(Literal::value)
    }
    if let Some(value) = literal(expr) {
        return value.size().saturating_sub(size_of::<ScalarValue>());
    }
    if expr.is::<InListExpr>() {
        return expr.children().first().map_or(0, |value| made_bytes(value));
    }
    let inner_bytes = expr.children().into_iter().map(made_bytes).fold(0, usize::saturating_add);
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return inner_bytes };
    let count = call.args().get(1).and_then(literal).and_then(|count| count.to_string().parse::<usize>().ok());
    match (call.name(), count) {
        ("repeat" | "array_repeat", Some(count)) => inner_bytes.max(VARYING_BYTES).saturating_mul(count),
        ("lpad" | "rpad", Some(length)) => length,
        _ => inner_bytes,
    }
}
