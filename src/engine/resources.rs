//! What statements share: the memory pool, the cache of columns, the spill folder, and DataFusion's set-up.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{Pool, machine_bytes, watch_resident_size};
use boathouse_base::settings::Settings;
use boathouse_query::exec::ColumnCache;
use boathouse_query::optimizer::session_state;
use datafusion::execution::SessionState;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use quick_cache::sync::Cache;

use crate::planning::opaque::Opaque;
use crate::spill_folder::SpillFolder;
use crate::{EngineConfig, Scheduler};

const CACHED_TIME_ZONES: usize = 32;

pub(super) struct Resources {
    pub runtime: Arc<RuntimeEnv>,
    pub spill_folder: Arc<SpillFolder>,
    pub scheduler: Scheduler,
    pub column_cache: Arc<ColumnCache>,
    /// By time zone, and whether they optimize.
    states: Cache<(String, bool), Arc<Opaque<Arc<SessionState>>>>,
}

impl Resources {
    pub fn new(config: &EngineConfig) -> Result<Self> {
        let spill_dir = std::path::absolute(config.spill_dir.clone().unwrap_or_else(std::env::temp_dir))?;
        let spill_folder = Arc::new(SpillFolder::open(spill_dir)?);
        let limit_bytes = config.memory_limit_bytes.unwrap_or_else(|| machine_bytes() / 2);
        let pool_bytes = usize::try_from(limit_bytes).unwrap_or(usize::MAX);
        let spills =
            DiskManager::builder().with_temp_file_factory(spill_folder.clone()).with_max_temp_directory_size(u64::MAX);
        let column_cache = Arc::new(ColumnCache::new(pool_bytes)?);
        let cache = column_cache.clone();
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(
                Pool::new(pool_bytes).watched_by(move |reserved_bytes| cache.give_way(reserved_bytes)),
            ))
            .with_disk_manager_builder(spills)
            .build_arc()?;
        watch_resident_size(limit_bytes, &runtime)?;
        Ok(Self {
            runtime,
            spill_folder,
            column_cache,
            scheduler: Scheduler::new(pool_bytes),
            states: Cache::new(CACHED_TIME_ZONES),
        })
    }

    /// DataFusion's state, which statements share until they plan.
    pub fn state(&self, settings: &Settings) -> Result<Arc<SessionState>> {
        let shared = self.states.get_or_insert_with(&(settings.time_zone.clone(), settings.optimize), || {
            let mut state = session_state(self.runtime.clone(), &settings.time_zone, settings.optimize)?;
            // The plain plan is the oracle for the cache too.
            if settings.optimize {
                state.config_mut().set_extension(self.column_cache.clone());
            }
            Ok::<_, Error>(Arc::new(Opaque::new(Arc::new(state))))
        })?;
        Ok(Arc::clone(&**shared))
    }
}
