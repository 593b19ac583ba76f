//! Two corrections to DataFusion's physical groupings: one before its rules run, and one after.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;

#[derive(Debug)]
pub enum GroupingRule {
    /// A key that is constant or sorted in the input is said to stay so, though ROLLUP and CUBE add NULLs to it. Of a
    /// union with no rows DataFusion assumes nothing.
    HideSets,
    /// A DISTINCT that may stop early fails if its input has become sorted since.
    DropLimits,
}

impl PhysicalOptimizerRule for GroupingRule {
    fn name(&self) -> &str {
        match self {
            Self::HideSets => "hide_grouping_sets",
            Self::DropLimits => "drop_grouping_limits",
        }
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let corrected = plan.transform_up(|node| match (self, node.downcast_ref::<AggregateExec>()) {
            (Self::HideSets, Some(grouping))
                if *grouping.mode() == AggregateMode::Partial && grouping.group_expr().has_grouping_set() =>
            {
                let nothing = Arc::new(EmptyExec::new(node.schema()));
                UnionExec::try_new(vec![node, nothing]).map(Transformed::yes)
            }
            (Self::DropLimits, Some(grouping))
                if grouping.limit_options().is_some() && !grouping.is_unordered_unfiltered_group_by_distinct() =>
            {
                Ok(Transformed::yes(Arc::new(grouping.with_new_limit_options(None)) as Plan))
            }
            _ => Ok(Transformed::no(node)),
        });
        corrected.data()
    }
}
