//! Makes a physical plan fit to run in the plainest way: in one partition, with a sort wherever an order is needed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::rule_types::Physical;
use crate::exec::Plan;

pub const MEET_REQUIREMENTS: Physical = Physical("meet_requirements", meet_requirements);

fn meet_requirements(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let met = plan.transform_up(|node| {
        let inputs = node.children().into_iter().zip(node.required_input_ordering()).map(|(input, order)| {
            let mut input = input.clone();
            if input.output_partitioning().partition_count() > 1 {
                input = Arc::new(CoalescePartitionsExec::new(input));
            }
            match order {
                Some(order) => Arc::new(SortExec::new(LexOrdering::from(order.into_single()), input)),
                None => input,
            }
        });
        let inputs = inputs.collect();
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    });
    met.data()
}
