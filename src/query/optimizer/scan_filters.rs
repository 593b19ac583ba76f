//! Moves a filter into the scan below it, which then decodes its other columns only for the rows that pass.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::rule_types::Physical;
use crate::exec::{Plan, Scan};

/// It runs late, since joins are ordered by what a filter is thought to keep.
pub const FILTER_IN_SCAN: Physical = Physical("filter_in_scan", filter_in_scan);

fn filter_in_scan(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let moved = plan.transform_up(|node| {
        let filter = node.downcast_ref::<FilterExec>().filter(|filter| !is_volatile(filter.predicate()));
        let Some(input) = filter.map(|filter| filtered(filter.input(), filter)).transpose()?.flatten() else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(match node.fetch() {
            Some(limit) => Arc::new(LocalLimitExec::new(input, limit)),
            None => input,
        }))
    });
    moved.data()
}

fn filtered(input: &Plan, filter: &FilterExec) -> Result<Option<Plan>> {
    if let Some(scan) = Scan::of(input) {
        return Ok(scan.filtered(filter.predicate(), filter.projection().as_deref())?);
    }
    let Some(repartition) = input.downcast_ref::<RepartitionExec>() else { return Ok(None) };
    let Partitioning::RoundRobinBatch(count) = *repartition.partitioning() else { return Ok(None) };
    let Some(scan) = filtered(repartition.input(), filter)? else { return Ok(None) };
    Ok(Some(Arc::new(RepartitionExec::try_new(scan, Partitioning::RoundRobinBatch(count))?)))
}
