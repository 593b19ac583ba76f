//! Runs DataFusion's passes around the wide projections of a plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::hidden::{Hidden, hide, hide_node, reveal, rewrite_wide};
use super::{ColumnIndex, common_calls, is_wide, join_keys, projection};

type Rewritten = Result<Transformed<LogicalPlan>>;

fn has_wide_projection(plan: &LogicalPlan) -> Result<bool> {
    let walk = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::Projection(projection) if is_wide(projection.expr.len()) => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    Ok(walk? == TreeNodeRecursion::Stop)
}

/// For a rule that has no work in projections.
pub fn hidden_from(plan: LogicalPlan, rule: impl FnOnce(LogicalPlan) -> Rewritten) -> Rewritten {
    if !has_wide_projection(&plan)? {
        return rule(plan);
    }
    rule(hide(plan)?)?.map_data(reveal)
}

pub fn analyze(plan: LogicalPlan, analyzer: impl Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
    if !has_wide_projection(&plan)? {
        return analyzer(plan);
    }
    let coerce = |Projection { expr, input, .. }| {
        let input = Arc::new(analyzer(Arc::unwrap_or_clone(input))?);
        let (columns, names) = (ColumnIndex::new(input.schema()), NamePreserver::new_for_projection());
        let coerced = expr.into_iter().map(|expr| {
            let (name, schema) = (names.save(&expr), columns.narrowed(&columns.read_by([&expr])?)?);
            Ok(name.restore(expr.rewrite(&mut TypeCoercionRewriter::new(&schema))?.data))
        });
        projection(coerced.collect::<Result<_>>()?, input)
    };
    reveal(analyzer(rewrite_wide(plan, coerce)?)?)
}

/// `rule` does the same for all other nodes.
pub fn eliminate_common_calls(
    plan: LogicalPlan,
    aliases: &AliasGenerator,
    rule: impl FnOnce(LogicalPlan) -> Rewritten,
) -> Rewritten {
    if !has_wide_projection(&plan)? {
        return rule(plan);
    }
    let hidden = rewrite_wide(plan, |wide| common_calls::eliminate(wide, aliases))?;
    reveal(rule(hidden)?.data).map(Transformed::yes)
}

/// `rule` drops the columns that nothing reads.
pub fn prune(plan: LogicalPlan, rule: impl FnOnce(LogicalPlan) -> Rewritten) -> Rewritten {
    if !has_wide_projection(&plan)? {
        return rule(plan);
    }
    let plan = plan.transform_up_with_subqueries(with_projected_inputs).data()?;
    // The rule does not expect a hidden node to lose columns, so the schemas above one can be out of date.
    let pruned = rule(hide(plan)?)?.data.transform_up_with_subqueries(|node| match Hidden::of(&node) {
        Some(hidden) if changes_nothing(hidden) => Ok(Transformed::yes(hidden.input.as_ref().clone())),
        _ => hide_node(node)?.recompute_schema().map(Transformed::yes),
    });
    reveal(pruned.data()?).map(Transformed::yes)
}

/// Below these nodes the rule would add a projection of its own, to drop the columns that only an input reads.
fn with_projected_inputs(node: LogicalPlan) -> Rewritten {
    use LogicalPlan as P;
    if !matches!(node, P::Filter(_) | P::Sort(_) | P::Join(_) | P::SubqueryAlias(_) | P::Union(_) | P::Window(_)) {
        return Ok(Transformed::no(node));
    }
    node.map_children(|input| {
        let schema = input.schema().clone();
        Ok(match input {
            P::Filter(_) | P::Sort(_) | P::Join(_) | P::Window(_) if is_wide(schema.fields().len()) => {
                Transformed::yes(P::Projection(Projection::new_from_schema(Arc::new(input), schema)))
            }
            _ => Transformed::no(input),
        })
    })
}

fn changes_nothing(hidden: &Hidden) -> bool {
    hidden.exprs.iter().map(Expr::try_as_col).eq(hidden.input.schema().columns().iter().map(Some))
}

/// The result needs a [`super::WidePlanner`].
pub fn prepare_for_planner(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_wide_projection(&plan)? {
        return Ok(plan);
    }
    hide(plan.transform_up_with_subqueries(join_keys::as_columns).data()?)
}
