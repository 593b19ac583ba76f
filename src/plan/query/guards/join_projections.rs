//! Keeps DataFusion from pushing a projection through a join where it would then read the wrong columns.
//!
//! It takes the first columns of any join for the left input's, which is wrong for a right semi, right anti or mark join.
//! It leaves alone a join that has a projection of its own, so each of those is given one.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::{EmbeddedProjection, ProjectionExec, try_embed_projection};

use super::{PhysicalRule, Plan};

pub fn guard_projections(rules: &mut Vec<PhysicalRule>) {
    for rule in rules.iter_mut().filter(|rule| rule.name() == "ProjectionPushdown") {
        *rule = Arc::new(UnlessSortMerge(rule.clone()));
    }
    let place = rules.iter().position(|rule| rule.name() == "ProjectionPushdown").unwrap_or(0);
    rules.insert(place, Arc::new(ProjectOneSidedJoins));
}

/// A sort-merge join cannot have a projection, and its condition keeps the old column numbers when one is pushed through.
#[derive(Debug)]
struct UnlessSortMerge(PhysicalRule);

impl PhysicalOptimizerRule for UnlessSortMerge {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if plan.exists(|node| Ok(node.is::<SortMergeJoinExec>()))? { Ok(plan) } else { self.0.optimize(plan, config) }
    }
}

#[derive(Debug)]
struct ProjectOneSidedJoins;

impl PhysicalOptimizerRule for ProjectOneSidedJoins {
    fn name(&self) -> &str {
        "project_one_sided_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let replaced = |new: Option<Plan>, old| Ok(new.map_or(Transformed::no(old), Transformed::yes));
        let plan = plan.transform_down(|node| replaced(hash_join(&node)?, node)).data()?;
        plan.transform_up(|node| replaced(nested_loop_join(&node, config)?, node)).data()
    }
}

fn is_exposed(kind: &JoinType, has_projection: bool) -> bool {
    use JoinType::{LeftMark, RightAnti, RightMark, RightSemi};
    !has_projection && matches!(kind, RightSemi | RightAnti | LeftMark | RightMark)
}

/// `node` is such a join, or a projection right above one.
fn hash_join(node: &Plan) -> Result<Option<Plan>> {
    let above = node.downcast_ref::<ProjectionExec>();
    let join = above.map_or(node, ProjectionExec::input).downcast_ref::<HashJoinExec>();
    match (join.filter(|join| is_exposed(join.join_type(), join.contains_projection())), above) {
        (Some(join), Some(projection)) => try_embed_projection(projection, join),
        (Some(join), None) => with_all_columns(join).map(Some),
        (None, _) => Ok(None),
    }
}

fn nested_loop_join(node: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    fn exposed(node: &Plan) -> Option<&NestedLoopJoinExec> {
        let join = node.downcast_ref::<NestedLoopJoinExec>();
        join.filter(|join| is_exposed(join.join_type(), join.contains_projection()))
    }
    if exposed(node).is_none() {
        return Ok(None);
    }
    // The rule also moves parts of the condition into the inputs, and would then misplace a projection that is there.
    let node = UnlessSortMerge(Arc::new(ProjectionPushdown::new())).optimize(node.clone(), config)?;
    Ok(Some(exposed(&node).map(with_all_columns).transpose()?.unwrap_or(node)))
}

fn with_all_columns(join: &impl EmbeddedProjection) -> Result<Plan> {
    Ok(Arc::new(join.with_projection(Some((0..join.schema().fields().len()).collect()))?))
}
