//! The DataFusion session that optimizes and runs our plans. Only the rewrites in [`rules`] run.

mod barriers;
mod checkpoints;
mod common_exprs;
mod conditions;
mod distinct;
mod distinct_sets;
mod group_layouts;
mod guards;
mod paths;
mod plain;
mod planner;
mod range_joins;
mod rule_types;
mod rules;
mod scan_filters;
mod simplify;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_variant as variant;
use datafusion::config::{ConfigNonZeroUsize, ConfigOptions};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::prelude::SessionConfig;

use self::checkpoints::Checked;
use self::planner::Planner;
use crate::exec::functions;

const SHARED_JOIN_BYTES: usize = 64 << 20;

/// DataFusion set up with our functions and options. Costly, so the engine keeps those that it has made.
///
/// Unless it `optimizes`, it runs each statement as its plain plan. It has no file formats and no table factories, so
/// nothing in it can reach a file by name.
pub fn session_state(runtime: Arc<RuntimeEnv>, time_zone: &str, optimizes: bool) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    configure(config.options_mut(), time_zone)?;
    // One hash table for all cores saves shuffling both sides of a join. One core builds it, so more cores want it smaller.
    let cores = config.target_partitions();
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.hash_join_single_partition_threshold =
        optimizer.hash_join_single_partition_threshold.max(SHARED_JOIN_BYTES / cores);
    let (config, logical_rules, physical_rules) = match optimizes {
        true => (config, rules::logical(), rules::physical()),
        false => (config.with_target_partitions(1), rules::plain_logical(), rules::plain_physical()),
    };
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_scalar_functions(SessionStateDefaults::default_scalar_functions())
        .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        // Plans arrive analyzed.
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(logical_rules.into_iter().map(|rule| Arc::new(Checked(rule)) as _).collect())
        .with_physical_optimizer_rules(physical_rules.into_iter().map(|rule| Arc::new(Checked(rule)) as _).collect())
        .with_query_planner(Arc::new(Planner { optimizes }))
        .build();
    register_functions(&mut state)?;
    Ok(state)
}

/// Ours, some of which take the place of DataFusion's. A worker finds them by their names.
pub fn register_functions(state: &mut SessionState) -> Result<()> {
    for function in variant::functions() {
        state.register_udf(function)?;
    }
    for function in functions::aggregates() {
        state.register_udaf(function)?;
    }
    for function in functions::windows() {
        state.register_udwf(function)?;
    }
    Ok(())
}

pub fn configure(options: &mut ConfigOptions, time_zone: &str) -> Result<()> {
    options.execution.time_zone = Some(time_zone.into());
    // DataFusion's check of an aggregate's input schema fails valid plans over differences in nullability alone.
    options.execution.skip_physical_aggregate_schema_check = true;
    // A file for each batch that a repartition spills. With two files open, its reader can wait for ever on the wrong one.
    options.execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1)?;
    // For `min(a), max(b + 1)`, the filter that an aggregate hands down would skip rows by `a` alone.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // A table with a slot for each key of this range still fits a core's cache, and is faster than hashing.
    options.execution.perfect_hash_join_small_build_threshold = 1 << 18;
    // The new grouping streams (apache/datafusion#22710) can run out of memory while they merge what they have spilled.
    options.execution.enable_migration_aggregate = false;
    Ok(())
}
