//! Wraps a join's filter, which is the only code of ours that the join runs for each batch of pairs.
//!
//! There a statement can be stopped, though the join may compare pairs for hours without yielding a row.

use std::fmt::{self, Display, Formatter};
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::split_keeping_metadata;
use datafusion::common::{JoinType, Result as PlanResult};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};

use super::{Plan, hash_join, in_halves};
use crate::arrays::concat_arrays;

/// Pairs share the bytes of their views, but what a filter makes of those is its own for each pair.
const PIECE_BYTES: usize = 4 << 20;

/// With `reports_matches`, the filter tells [`hash_join`] when a pair passes it.
pub(super) fn checked(node: Plan, reports_matches: bool) -> Result<Plan> {
    let checked = |filter: &JoinFilter| {
        let expression = Arc::new(Checked { inner: filter.expression().clone(), reports_matches });
        Some(JoinFilter::new(expression, filter.column_indices().to_vec(), filter.schema().clone()))
    };
    let always = JoinFilter::new(lit(true), Vec::new(), Arc::new(Schema::empty()));
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        use JoinType as J;
        // These yield nothing for a match, and a key that both sides repeat has many.
        let hides_matches = !matches!(join.join_type(), J::Inner | J::Left | J::Right | J::Full) && !join.null_aware;
        if let Some(filter) = join.filter().or((hides_matches || reports_matches).then_some(&always)) {
            return Ok(join.builder().with_filter(checked(filter)).build_exec()?);
        }
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        let filter = checked(join.filter().unwrap_or(&always));
        return Ok(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(filter).build()?));
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        let mut join = join.clone();
        join.filter = checked(filter);
        return Ok(Arc::new(join));
    }
    Ok(node)
}

/// Evaluates a join's filter on a few megabytes of pairs at a time.
pub fn evaluate_in_pieces(filter: &dyn PhysicalExpr, pairs: &RecordBatch) -> Result<ArrayRef> {
    let evaluate = |piece: RecordBatch| {
        in_halves(0, piece.num_rows(), &|first, count| {
            checkpoint()?;
            Ok(filter.evaluate(&piece.slice(first, count))?.into_array(count)?)
        })
    };
    let pieces = split_keeping_metadata(pairs.clone(), PIECE_BYTES);
    concat_arrays(&pieces.into_iter().map(evaluate).collect::<Result<Vec<_>>>()?)
}

#[derive(Debug, Eq)]
struct Checked {
    inner: Arc<dyn PhysicalExpr>,
    reports_matches: bool,
}

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Hash for Checked {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

impl Display for Checked {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.inner, f)
    }
}

impl PhysicalExpr for Checked {
    fn evaluate(&self, pairs: &RecordBatch) -> PlanResult<ColumnarValue> {
        let outcomes = evaluate_in_pieces(self.inner.as_ref(), pairs)?;
        if self.reports_matches && outcomes.as_boolean_opt().is_some_and(|it| it.true_count() > 0) {
            hash_join::note_match()?;
        }
        Ok(ColumnarValue::Array(outcomes))
    }

    fn return_field(&self, input: &Schema) -> PlanResult<FieldRef> {
        self.inner.return_field(input)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.inner]
    }

    fn with_new_children(self: Arc<Self>, mut new: Vec<Arc<dyn PhysicalExpr>>) -> PlanResult<Arc<dyn PhysicalExpr>> {
        Ok(new.pop().map_or(self.clone(), |inner| Arc::new(Self { inner, ..*self })))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}
