//! The DataFusion session that optimizes and runs our plans.

mod distinct;
mod guards;

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_variant as variant;
use datafusion::config::{ConfigNonZeroUsize, ConfigOptions};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::prelude::SessionConfig;

use self::distinct::DistinctAsGrouping;
pub use self::guards::own_aggregates;
use self::guards::{logical_rules, physical_rules};

const SHARED_JOIN_BYTES: usize = 64 << 20;

/// DataFusion set up with our functions and options. Costly, so the engine keeps one for each time zone.
///
/// It has no file formats and no table factories, so nothing in it can reach a file by name.
pub fn session_state(runtime: Arc<RuntimeEnv>, time_zone: &str) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    configure(config.options_mut(), time_zone)?;
    // One hash table for all cores saves shuffling both sides of a join. One core builds it, so more cores want it smaller.
    let cores = config.target_partitions();
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.hash_join_single_partition_threshold =
        optimizer.hash_join_single_partition_threshold.max(SHARED_JOIN_BYTES / cores);
    let mut functions = SessionStateDefaults::default_scalar_functions();
    functions.extend(variant::functions());
    let mut aggregates = SessionStateDefaults::default_aggregate_functions();
    aggregates.extend(own_aggregates());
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
        .with_optimizer_rules(logical_rules()?)
        .with_optimizer_rule(Arc::new(DistinctAsGrouping))
        .with_physical_optimizer_rules(physical_rules()?)
        .build())
}

pub fn configure(options: &mut ConfigOptions, time_zone: &str) -> Result<()> {
    options.execution.time_zone = Some(time_zone.into());
    // DataFusion's check of an aggregate's input schema fails valid plans over differences in nullability alone.
    options.execution.skip_physical_aggregate_schema_check = true;
    // Pushing leaf expressions down moves a field access below the unnesting that yields the struct.
    options.optimizer.enable_leaf_expression_pushdown = false;
    // Keeping only the best groups for a LIMIT loses those whose value is NULL.
    options.optimizer.enable_topk_aggregation = false;
    // A file for each batch that a repartition spills. With two files open, its reader can wait for ever on the wrong one.
    options.execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1)?;
    // The new grouping streams (apache/datafusion#22710) can run out of memory while they merge what they have spilled.
    options.execution.enable_migration_aggregate = false;
    options.sql_parser.parse_float_as_decimal = true;
    Ok(())
}
