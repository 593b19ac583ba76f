//! Refuses short SQL whose plan would double at each level.
//!
//! COALESCE, NULLIF, BETWEEN and `CASE x` repeat an operand, and each use of a CTE repeats its plan.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::{Error, Result};

/// Planning takes many seconds well before this.
const MAX_PARTS: usize = 250_000;

pub(super) fn check_expression(expr: &Expr) -> Result<()> {
    let (mut count, mut left) = (0_usize, vec![(expr, 1_usize)]);
    while let Some((part, copies)) = left.pop() {
        // The optimizer makes two comparisons of it.
        let copies = if matches!(part, Expr::Between(_)) { 2 * copies } else { copies };
        let before = left.len();
        part.apply_children(|child| {
            left.push((child, copies));
            Ok(TreeNodeRecursion::Continue)
        })?;
        // Long lists of plain values are fine.
        count += if left.len() > before { copies } else { 0 };
        if count > MAX_PARTS {
            return Err(Error::exhausted(
                "an expression is too large, since each COALESCE, NULLIF, BETWEEN or CASE in it repeats its first \
                 operand. Compute the inner part in a subquery.",
            ));
        }
    }
    Ok(())
}

pub(super) fn check_cte(name: &str, plan: &LogicalPlan) -> Result<()> {
    let mut count = 0;
    plan.apply_with_subqueries(|_| {
        count += 1;
        Ok(if count > MAX_PARTS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if count > MAX_PARTS {
        return Err(Error::exhausted(format!(
            "the CTE {name} is too large, since each use of an earlier one repeats it. Store one in a temporary table."
        )));
    }
    Ok(())
}
