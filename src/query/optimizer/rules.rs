//! The rewrites that run, in their order. One that DataFusion gains does not run until it is named here.

use std::sync::Arc;

use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::ensure_coop::EnsureCooperative;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::limit_pushdown::LimitPushdown;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

use super::common_exprs::EliminateCommonExprs;
use super::conditions::ORDER_CONDITIONS;
use super::distinct::{DISTINCT_AS_GROUPING, DISTINCT_CALLS_AS_GROUPING};
use super::distinct_sets::DISTINCT_SETS_AS_GROUPING;
use super::group_layouts::GROUP_WITHOUT_VIEWS;
use super::guards::{self, FORGET_ORDERS, FindJoinKeys, GuardedPushDown, NullSafeKeys, PruneColumns, guarded};
use super::paths::PathsInScan;
use super::plain::MEET_REQUIREMENTS;
use super::range_joins::FIND_RANGE_JOINS;
use super::scan_filters::FILTER_IN_SCAN;
use super::simplify::SIMPLIFY;

pub type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;
pub type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub fn logical() -> Vec<LogicalRule> {
    vec![
        Arc::new(SIMPLIFY),
        Arc::new(PathsInScan),
        Arc::new(DISTINCT_AS_GROUPING),
        // It acts only on a plan for workers.
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(NullSafeKeys::default()),
        Arc::new(EliminateFilter::new()),
        Arc::new(FindJoinKeys::default()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(GuardedPushDown::default()),
        Arc::new(DISTINCT_CALLS_AS_GROUPING),
        Arc::new(DISTINCT_SETS_AS_GROUPING),
        Arc::new(GROUP_WITHOUT_VIEWS),
        Arc::new(EliminateCommonExprs::default()),
        Arc::new(PruneColumns::default()),
        Arc::new(ORDER_CONDITIONS),
    ]
}

pub fn physical() -> Vec<PhysicalRule> {
    vec![
        Arc::new(OutputRequirements::new_add_mode()),
        guarded(AggregateStatistics::new(), guards::counts::guard),
        Arc::new(JoinSelection::new()),
        Arc::new(FORGET_ORDERS),
        guarded(EnsureRequirements::new(), guards::limits::guard),
        Arc::new(CombinePartialFinalAggregate::new()),
        guarded(ProjectionPushdown::new(), guards::projections::guard),
        Arc::new(OutputRequirements::new_remove_mode()),
        Arc::new(LimitPushdown::new()),
        guarded(ProjectionPushdown::new(), guards::projections::guard),
        Arc::new(EnsureCooperative::new()),
        guarded(FilterPushdown::new_post_optimization(), guards::physical_filters::guard),
        Arc::new(FIND_RANGE_JOINS),
        Arc::new(FILTER_IN_SCAN),
        Arc::new(SanityCheckPlan::new()),
    ]
}

/// Only what a plan needs to run at all, and without failing. Every join compares all pairs, and every scan reads all rows.
pub fn plain_logical() -> Vec<LogicalRule> {
    vec![Arc::new(DISTINCT_AS_GROUPING), Arc::new(ORDER_CONDITIONS)]
}

pub fn plain_physical() -> Vec<PhysicalRule> {
    vec![Arc::new(FORGET_ORDERS), Arc::new(MEET_REQUIREMENTS), Arc::new(EnsureCooperative::new())]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use datafusion::optimizer::Optimizer;
    use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

    use super::*;

    /// Judge a new rule, and then name it above or here.
    const LEFT_OUT: &[&str] = &[
        // They have given wrong results.
        "FilterPushdown",
        "LimitAggregation",
        "LimitPushPastWindows",
        "LimitedDistinctAggregation",
        "eliminate_duplicated_expr",
        "eliminate_join",
        "extract_leaf_expressions",
        "push_down_leaf_projections",
        "replace_distinct_aggregate",
        "simplify_expressions",
        // The binder, or a rule of ours, does their work.
        "decorrelate_lateral_join",
        "decorrelate_predicate_subquery",
        "optimize_unions",
        "rewrite_set_comparison",
        "single_distinct_aggregation_to_group_by",
        // They gain little, or need inputs that are known to be sorted.
        "HashJoinBuffering",
        "OptimizeAggregateOrder",
        "PushdownSort",
        "TopKRepartition",
        "WindowTopN",
        "eliminate_group_by_constant",
        "filter_null_join_keys",
        "unions_to_filter",
    ];
    const OURS: &[&str] = &[
        "distinct_as_grouping",
        "distinct_calls_as_grouping",
        "distinct_sets_as_grouping",
        "filter_in_scan",
        "find_range_joins",
        "forget_orders",
        "group_without_views",
        "order_conditions",
        "paths_in_scan",
        "simplify",
    ];

    fn names(logical: &[LogicalRule], physical: &[PhysicalRule]) -> BTreeSet<String> {
        logical.iter().map(|rule| rule.name()).chain(physical.iter().map(|rule| rule.name())).map(Into::into).collect()
    }

    #[test]
    fn each_rule_of_datafusion_runs_or_is_left_out_by_name() {
        let theirs = names(&Optimizer::new().rules, &PhysicalOptimizer::new().rules);
        let run = names(&logical(), &physical());
        let listed = |names: &[&str]| names.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>();
        assert_eq!(&theirs - &run, listed(LEFT_OUT));
        assert_eq!(&run - &theirs, listed(OURS));
    }
}
