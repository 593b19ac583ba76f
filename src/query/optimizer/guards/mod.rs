//! Wrappers that keep DataFusion's rules from the rewrites that would change a result.

pub mod counts;
mod cross_joins;
mod dependencies;
mod filters;
mod gate;
pub mod limits;
mod null_safe_keys;
mod orders;
pub mod physical_filters;
pub mod projections;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

pub use self::cross_joins::FindJoinKeys;
pub use self::dependencies::PruneColumns;
pub use self::filters::GuardedPushDown;
pub use self::null_safe_keys::NullSafeKeys;
pub use self::orders::FORGET_ORDERS;
use super::rules::PhysicalRule;
use crate::exec::Plan;

/// Runs one of DataFusion's rules in a safe way.
type Guard = fn(&PhysicalRule, Plan, &ConfigOptions) -> Result<Plan>;

pub fn guarded(rule: impl PhysicalOptimizerRule + Send + Sync + 'static, guard: Guard) -> PhysicalRule {
    Arc::new(Guarded { rule: Arc::new(rule), guard })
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

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        (self.guard)(&self.rule, plan, config)
    }
}
