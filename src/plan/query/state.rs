//! The DataFusion session that optimizes and runs our plans.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;

use super::dependencies::{self, ForgetDependencies};
use super::distinct::DistinctAsGrouping;
use super::filters::GuardedPushDown;
use super::join_projections::guard_projections;
use super::null_safe_keys::NullSafeKeys;
use super::ordered_lists::list_aggregates;
use super::physical_filters::GatedFilters;
use super::window_filters::FilterAsNulls;
use crate::error::Result;
use crate::variant;

const SHARED_JOIN_BYTES: usize = 64 << 20;

/// DataFusion set up with our functions and options. Costly, so the engine keeps one for each time zone.
///
/// It has no file formats and no table factories, so nothing in it can reach a file by name.
pub fn session_state(runtime: Arc<RuntimeEnv>, time_zone: &str) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    configure(config.options_mut(), time_zone);
    // One hash table for all cores saves shuffling both sides of a join. One core builds it, so more cores want it smaller.
    let cores = config.target_partitions();
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.hash_join_single_partition_threshold =
        optimizer.hash_join_single_partition_threshold.max(SHARED_JOIN_BYTES / cores);
    let mut functions = SessionStateDefaults::default_scalar_functions();
    functions.extend(variant::functions());
    let mut aggregates = SessionStateDefaults::default_aggregate_functions();
    aggregates.extend(list_aggregates());
    Ok(SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_scalar_functions(functions)
        .with_aggregate_functions(aggregates)
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        .with_expr_planners(SessionStateDefaults::default_expr_planners())
        // Plans arrive analyzed.
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(logical_rules())
        .with_physical_optimizer_rules(physical_rules())
        .build())
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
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
    rules.insert(0, Arc::new(FilterAsNulls));
    rules.push(Arc::new(DistinctAsGrouping));
    rules
}

fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    guard_projections(&mut rules);
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(GatedFilters(rule.clone()));
    }
    rules
}

pub fn configure(options: &mut ConfigOptions, time_zone: &str) {
    options.execution.time_zone = Some(time_zone.into());
    // That check fails valid plans over differences in nullability alone.
    options.execution.skip_physical_aggregate_schema_check = true;
    // That rule moves a field access below the unnesting that yields the struct.
    options.optimizer.enable_leaf_expression_pushdown = false;
    // Keeping only the best groups for a LIMIT loses those whose value is NULL.
    options.optimizer.enable_topk_aggregation = false;
    // A file for each batch that a repartition spills. With two files open, its reader can wait for ever on the wrong one.
    options.execution.max_spill_file_size_bytes = 0;
    options.sql_parser.parse_float_as_decimal = true;
}
