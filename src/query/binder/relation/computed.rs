//! The parts of a SELECT's expressions that a plan node computes: its aggregates, windows and grouping keys.

use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use foldhash::{HashMap, HashSet};

use crate::binder::context::substitute;

/// The column that holds each part.
pub type Computed = HashMap<Expr, Column>;

/// The outermost parts that pass `test`, each once, in their order.
pub fn find_parts(exprs: &[&mut Expr], test: fn(&Expr) -> bool) -> Result<Vec<Expr>> {
    let (mut parts, mut seen) = (Vec::new(), HashSet::default());
    for expr in exprs {
        expr.apply(|part| {
            if !test(part) {
                return Ok(TreeNodeRecursion::Continue);
            }
            parts.extend(seen.insert(part).then(|| part.clone()));
            Ok(TreeNodeRecursion::Jump)
        })?;
    }
    Ok(parts)
}

/// Puts each column in the place of the part that it holds.
pub fn replace_parts(expr: &mut Expr, computed: &Computed) -> Result<()> {
    substitute(expr, |part| {
        checkpoint()?;
        // A constant key must stay one, since functions such as `named_struct` insist on constants.
        Ok(computed.get(part).filter(|_| part.as_literal().is_none()).cloned().map(Expr::Column))
    })
}
