//! Runs a projection on fewer rows at a time where a function such as `repeat` would make too much of them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::BatchStream;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::projection::ProjectionExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::Plan;
use crate::binder::within_size;

/// Whether it is a projection in which a number says how large a value becomes.
pub(super) fn grows_values(node: &Plan) -> bool {
    let grows = |expr: &Arc<dyn PhysicalExpr>| {
        Ok(expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| match call.name() {
            "repeat" | "array_repeat" | "array_resize" | "range" | "generate_series" => true,
            "lpad" | "rpad" => call.args().get(1).is_some_and(|length| !length.is::<Literal>()),
            _ => false,
        }))
    };
    let columns = node.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr);
    columns.iter().any(|column| column.expr.exists(grows).unwrap_or(false))
}

pub(super) fn run(projection: &ProjectionExec, input: BatchStream, batch_size: BatchSize) -> Result<BatchStream> {
    let projector = Arc::new(projection.projection_expr().make_projector(&projection.input().schema())?);
    let pieces = input.map_ok(move |rows| {
        let (projector, mut left) = (projector.clone(), vec![rows]);
        stream::iter(std::iter::from_fn(move || next(&projector, &mut left, batch_size)))
    });
    Ok(pieces.try_flatten().boxed())
}

/// The last of `left` comes first.
fn next(projector: &Projector, left: &mut Vec<RecordBatch>, batch_size: BatchSize) -> Option<Result<RecordBatch>> {
    loop {
        let rows = left.pop()?;
        let count = rows.num_rows();
        let most_bytes = if count > 1 { batch_size.stretch_bytes() / 2 } else { usize::MAX };
        match within_size(most_bytes, || projector.project_batch(&rows)) {
            Some(projected) => return Some(projected.map_err(Into::into)),
            None => left.extend([rows.slice(count / 2, count - count / 2), rows.slice(0, count / 2)]),
        }
    }
}
