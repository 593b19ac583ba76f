//! The node that takes a wide projection's place. Of its expressions it shows only the subqueries.

use std::cmp::Ordering;
use std::fmt::{self, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use boathouse_base::interrupt::checkpoint;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Projection, UserDefinedLogicalNodeCore};

use super::{ColumnIndex, is_wide, schema_of};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hidden {
    pub input: Arc<LogicalPlan>,
    /// Shared, since each pass copies the node.
    pub exprs: Arc<Vec<Expr>>,
    pub schema: DFSchemaRef,
    subqueries: Vec<Expr>,
    /// The outputs that are read above. Pruning names them when it asks for their inputs, before it rebuilds the node.
    needed: OnceLock<Vec<usize>>,
}

/// Hides every wide projection of `plan`.
pub(super) fn hide(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_wide(plan, |projection| Ok(LogicalPlan::Projection(projection)))
}

/// The same, with each wide projection rewritten first, from the leaves up.
pub(super) fn rewrite_wide(
    plan: LogicalPlan,
    rewrite: impl Fn(Projection) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let hidden = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Projection(wide) if is_wide(wide.expr.len()) => {
            checkpoint()?;
            hide_node(rewrite(wide)?).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    });
    hidden.data()
}

pub(super) fn hide_node(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Projection(Projection { expr, input, schema, .. }) if is_wide(expr.len()) => {
            let node = Arc::new(Hidden::new(Arc::new(expr), input, schema)?);
            Ok(LogicalPlan::Extension(Extension { node }))
        }
        other => Ok(other),
    }
}

pub(super) fn reveal(plan: LogicalPlan) -> Result<LogicalPlan> {
    let revealed = plan.transform_up_with_subqueries(|node| {
        let Some(Hidden { input, exprs, schema, .. }) = Hidden::of(&node) else { return Ok(Transformed::no(node)) };
        let projection = Projection::try_new_with_schema(exprs.to_vec(), input.clone(), schema.clone())?;
        Ok(Transformed::yes(LogicalPlan::Projection(projection)))
    });
    revealed.data()
}

impl Hidden {
    fn new(exprs: Arc<Vec<Expr>>, input: Arc<LogicalPlan>, schema: DFSchemaRef) -> Result<Self> {
        let mut subqueries = Vec::new();
        for expr in exprs.iter() {
            expr.apply(|part| {
                subqueries.extend(is_subquery(part).then(|| part.clone()));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(Self { input, exprs, schema, subqueries, needed: OnceLock::new() })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    fn with_subqueries(&self, subqueries: Vec<Expr>) -> Result<Vec<Expr>> {
        let mut subqueries = subqueries.into_iter();
        let mut replace = |part: Expr| match is_subquery(&part) {
            true => Ok(Transformed::yes(subqueries.next().unwrap_or(part))),
            false => Ok(Transformed::no(part)),
        };
        self.exprs.iter().map(|expr| expr.clone().transform_up(&mut replace).data()).collect()
    }
}

/// The binder has made joins of all other kinds.
fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_))
}

impl Hash for Hidden {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.input.hash(state);
    }
}

impl PartialOrd for Hidden {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Hidden {
    fn name(&self) -> &str {
        "WideProjection"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.subqueries.clone()
    }

    fn fmt_for_explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, subqueries: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        checkpoint()?;
        let input = Arc::new(inputs.pop().ok_or_else(|| internal_datafusion_err!("a projection needs an input"))?);
        let mut exprs = self.exprs.clone();
        if subqueries != self.subqueries {
            exprs = Arc::new(self.with_subqueries(subqueries)?);
        }
        if let Some(needed) = self.needed.get().filter(|needed| needed.len() < exprs.len()) {
            exprs = Arc::new(needed.iter().map(|output| exprs[*output].clone()).collect());
        }
        if Arc::ptr_eq(&exprs, &self.exprs) && input.schema() == self.input.schema() {
            let (schema, subqueries) = (self.schema.clone(), self.subqueries.clone());
            return Ok(Self { input, exprs, schema, subqueries, needed: OnceLock::new() });
        }
        let schema = schema_of(&exprs, &input)?;
        Self::new(exprs, input, schema)
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        let exprs = self.needed.get_or_init(|| outputs.to_vec()).iter().map(|output| &self.exprs[*output]);
        Some(vec![ColumnIndex::new(self.input.schema()).read_by(exprs).ok()?])
    }
}
