//! DataFusion's optimizer rules, with guards where they would change a result.
//!
//! Passing tests do not prove a guard needless: the fault behind `sort_limits` has shown only with tiny batches on three
//! partitions, which no test sets.

mod dependencies;
mod filters;
mod gate;
mod groupings;
mod join_projections;
mod null_safe_keys;
mod ordered_lists;
mod physical_filters;
mod sort_limits;
mod window_calls;
mod window_orders;

use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

use dependencies::ForgetDependencies;
use filters::GuardedPushDown;
use groupings::GroupingRule;
use join_projections::guard_projections;
use null_safe_keys::NullSafeKeys;
use ordered_lists::list_aggregates;
use physical_filters::GatedFilters;
use sort_limits::GatedSorts;
use window_calls::WindowCalls;
use window_orders::window_aggregates;

type Plan = Arc<dyn ExecutionPlan>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub fn own_aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    list_aggregates().into_iter().chain(window_aggregates())
}

pub fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Optimizer::new().rules;
    let ours: [Arc<dyn OptimizerRule + Send + Sync>; 2] =
        [Arc::new(GuardedPushDown::default()), Arc::new(NullSafeKeys::default())];
    for guarded in ours {
        rules.iter_mut().filter(|rule| rule.name() == guarded.name()).for_each(|rule| *rule = guarded.clone());
    }
    for place in (0..rules.len()).rev() {
        if dependencies::READERS.contains(&rules[place].name()) {
            rules.insert(place, Arc::new(ForgetDependencies));
        }
    }
    rules.insert(0, Arc::new(WindowCalls));
    rules
}

pub fn physical_rules() -> Vec<PhysicalRule> {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.insert(0, Arc::new(GroupingRule::HideSets));
    rules.push(Arc::new(GroupingRule::DropLimits));
    guard_projections(&mut rules);
    for rule in &mut rules {
        match rule.name() {
            "FilterPushdown" | "FilterPushdown(Post)" => *rule = Arc::new(GatedFilters(rule.clone())),
            "EnforceSorting" => *rule = Arc::new(GatedSorts(rule.clone())),
            _ => {}
        }
    }
    rules
}
