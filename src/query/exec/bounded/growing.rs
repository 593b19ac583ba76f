//! Gives an operator fewer rows at a time where a function such as `repeat` would make too much of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::BatchStream;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::projection::ProjectionExec;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::Plan;
use super::restart::Watch;
use crate::arrays::concat_arrays;
use crate::binder::{Closure, within_size};

type Expr = Arc<dyn PhysicalExpr>;

/// In these a number says how large a value becomes.
const FUNCTIONS: [&str; 7] = ["array_repeat", "array_resize", "generate_series", "lpad", "range", "repeat", "rpad"];
/// What a function may make at once inside a condition, which keeps none of it.
const CONDITION_BYTES: usize = 16 << 20;
/// A smaller call counts as nothing.
const MEASURED_BYTES: usize = 64 << 10;

/// Those of the node's expressions that call one.
pub(super) fn growing_in(node: &Plan) -> Vec<Expr> {
    let grows = |expr: &Expr| {
        Ok(expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| match call.name() {
            "lpad" | "rpad" => call.args().get(1).is_some_and(|length| !length.is::<Literal>()),
            name => {
                let lambda = call.fun().inner().downcast_ref::<Closure>();
                FUNCTIONS.contains(&name) || lambda.is_some_and(|lambda| lambda.calls_any(&FUNCTIONS))
            }
        }))
    };
    let mut found = Vec::new();
    _ = node.apply_expressions(&mut |expr| {
        found.extend(expr.exists(grows)?.then(|| expr.clone()));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

pub(super) fn run_projection(node: &ProjectionExec, input: BatchStream, batch_size: BatchSize) -> Result<BatchStream> {
    let projector = node.projection_expr().make_projector(&node.input().schema())?;
    let projected = in_pieces(input, batch_size, move |rows, most_bytes| {
        within_size(most_bytes, || projector.project_batch(rows)).ok()
    });
    Ok(projected.and_then(|rows| future::ready(rows.map_err(Into::into))).boxed())
}

/// For the input of an operator that evaluates `growing` itself. Here they only get as far as their first large call.
pub(super) fn cut_for(
    input: BatchStream,
    growing: Vec<Expr>,
    keeps_values: bool,
    context: &TaskContext,
) -> BatchStream {
    let measure = move |rows: &RecordBatch, most_bytes: usize| {
        // The operator reports an error, unless it leaves that row out.
        let sizes = growing.iter().filter_map(|expr| within_size(MEASURED_BYTES, || expr.evaluate(rows)).err());
        let size_bytes = sizes.fold(0, usize::saturating_add);
        (size_bytes <= most_bytes).then(|| (rows.clone(), size_bytes))
    };
    let mut watch = keeps_values.then(|| Watch::of_grouping(context));
    let mut check = move |(rows, size_bytes): (RecordBatch, usize)| {
        watch.as_mut().map_or(Ok(()), |watch| watch.check(&rows, size_bytes)).map(|()| rows)
    };
    in_pieces(input, BatchSize::of(context), measure).and_then(move |piece| future::ready(check(piece))).boxed()
}

/// For a condition. `evaluate` is given the first row and the number of rows, and yields a value for each.
pub fn in_halves(first: usize, count: usize, evaluate: &impl Fn(usize, usize) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let most_bytes = if count > 1 { CONDITION_BYTES } else { usize::MAX };
    within_size(most_bytes, || evaluate(first, count)).unwrap_or_else(|_| {
        let half = count / 2;
        concat_arrays(&[in_halves(first, half, evaluate)?, in_halves(first + half, count - half, evaluate)?])
    })
}

/// Halves the rows until `evaluate` finds that it can do with the bytes that it is given.
fn in_pieces<T: Send + 'static>(
    input: BatchStream,
    batch_size: BatchSize,
    evaluate: impl Fn(&RecordBatch, usize) -> Option<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let evaluate = Arc::new(evaluate);
    let pieces = input.map_ok(move |rows| {
        // The last comes first.
        let (evaluate, mut left) = (evaluate.clone(), vec![rows]);
        stream::iter(std::iter::from_fn(move || {
            loop {
                let rows = left.pop()?;
                let count = rows.num_rows();
                let most_bytes = if count > 1 { batch_size.stretch_bytes() / 2 } else { usize::MAX };
                match evaluate(&rows, most_bytes) {
                    Some(outcome) => return Some(Ok(outcome)),
                    None => left.extend([rows.slice(count / 2, count - count / 2), rows.slice(0, count / 2)]),
                }
            }
        }))
    });
    pieces.try_flatten().boxed()
}
