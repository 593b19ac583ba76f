//! Projections of very many columns.
//!
//! DataFusion finds a column by searching its schema, so each of its passes over a projection takes time in the square
//! of the width. A wide projection is therefore hidden while such a pass runs, and the pass's work on it is done here,
//! through an index. Between passes it is an ordinary node.

mod common_calls;
mod hidden;
mod index;
mod join_keys;
mod passes;
mod physical;

use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};

pub use self::index::ColumnIndex;
pub use self::passes::{analyze, eliminate_common_calls, hidden_from, prepare_for_planner, prune};
pub use self::physical::WidePlanner;

/// Up to this width, the searches take a few milliseconds in all.
const MAX_NARROW_COLUMNS: usize = 256;

pub fn is_wide(column_count: usize) -> bool {
    column_count > MAX_NARROW_COLUMNS
}

/// DataFusion's projection. A wide one knows no functional dependencies.
pub fn projection(exprs: Vec<Expr>, input: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    if !is_wide(exprs.len()) {
        return Projection::try_new(exprs, input).map(LogicalPlan::Projection);
    }
    let schema = schema_of(&exprs, &input)?;
    Projection::try_new_with_schema(exprs, input, schema).map(LogicalPlan::Projection)
}

fn schema_of(exprs: &[Expr], input: &LogicalPlan) -> Result<DFSchemaRef> {
    let columns = ColumnIndex::new(input.schema());
    let fields = exprs.iter().map(|expr| expr.to_field(&columns)).collect::<Result<_>>()?;
    Ok(Arc::new(DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?))
}
