//! DataFusion's optimizer rules, with guards where they would change a result.
//!
//! Passing tests do not prove a guard needless: the fault behind `sort_limits` has shown only with tiny batches on three
//! partitions, which no test sets.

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
mod zeros_in_lists;

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::AggregateUDF;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

use self::filters::GuardedPushDown;
use self::groupings::GroupingRule;
use self::null_safe_keys::NullSafeKeys;
use self::ordered_lists::list_aggregates;
use self::window_calls::WindowCalls;
use self::window_orders::window_aggregates;
use self::zeros_in_lists::ZerosInLists;

type Plan = Arc<dyn ExecutionPlan>;
type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
/// Runs one of DataFusion's rules in a safe way.
type Guard = fn(&PhysicalRule, Plan, &ConfigOptions) -> PlanResult<Plan>;

/// By the name of the rule that each is for.
const PHYSICAL_GUARDS: [(&str, Guard); 4] = [
    ("FilterPushdown", physical_filters::guard),
    ("FilterPushdown(Post)", physical_filters::guard),
    ("EnsureRequirements", sort_limits::guard),
    ("ProjectionPushdown", join_projections::guard),
];

pub fn own_aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    list_aggregates().into_iter().chain(window_aggregates())
}

pub fn logical_rules() -> Result<Vec<LogicalRule>> {
    let mut rules = Optimizer::new().rules;
    let ours: [LogicalRule; 2] = [Arc::new(GuardedPushDown::default()), Arc::new(NullSafeKeys::default())];
    for guarded in ours {
        replace(&mut rules, guarded.name(), |rule| rule.name(), |_| guarded.clone())?;
    }
    rules.insert(0, Arc::new(WindowCalls));
    rules.push(Arc::new(ZerosInLists));
    Ok(rules)
}

pub fn physical_rules() -> Result<Vec<PhysicalRule>> {
    let mut rules = PhysicalOptimizer::new().rules;
    for (name, guard) in PHYSICAL_GUARDS {
        replace(&mut rules, name, |rule| rule.name(), |rule| Arc::new(Guarded { rule: rule.clone(), guard }))?;
    }
    rules.insert(0, Arc::new(GroupingRule::HideSets));
    rules.push(Arc::new(GroupingRule::DropLimits));
    Ok(rules)
}

/// Fails if there is no rule of that name, so that an upgrade which renames one cannot shed its guard unnoticed.
fn replace<R>(rules: &mut [R], name: &str, name_of: fn(&R) -> &str, guarded: impl Fn(&R) -> R) -> Result<()> {
    let replaced = rules.iter_mut().filter(|rule| name_of(rule) == name).map(|rule| *rule = guarded(rule));
    match replaced.count() {
        0 => Err(Error::internal(format!("the optimizer has no rule {name} to guard"))),
        _ => Ok(()),
    }
}

#[derive(Debug)]
struct Guarded {
    rule: PhysicalRule,
    guard: Guard,
}

impl PhysicalOptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> PlanResult<Plan> {
        (self.guard)(&self.rule, plan, config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_guard_finds_its_rule() {
        logical_rules().unwrap();
        physical_rules().unwrap();
    }

    #[test]
    fn a_guard_without_its_rule_is_an_error() {
        let error = replace(&mut PhysicalOptimizer::new().rules, "EnforceSorting", |rule| rule.name(), Arc::clone);
        assert_eq!(error.unwrap_err().to_string(), "the optimizer has no rule EnforceSorting to guard");
    }
}
