//! The LSM tree of a primary-key table: each bucket is some sorted runs, which reads and compactions merge.

use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, Budget};
use boathouse_storage::Uncommitted;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryPool;
use roaring::RoaringTreemap;

use crate::{DataFile, KeyedFiles, MergedSplit};

/// Which runs of a bucket a compaction merges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Those that other engines do not see until they are compacted.
    Pending,
    /// Runs of similar size, once there are enough.
    Minor,
    /// As `Minor`, but a small bucket waits for more runs, so that a stream of small commits is rewritten only a few times.
    Background,
    /// All, but for a large one that few rows would change.
    Auto,
    Full,
}

#[derive(Clone, Copy, Debug)]
pub struct MergeOptions {
    pub strategy: Strategy,
    /// Also the files that could stay as they are.
    pub rewrite_all: bool,
    pub min_input_files: usize,
    pub target_file_size_bytes: u64,
}

/// What the compaction of one bucket has written.
#[derive(Default)]
pub struct BucketCompaction {
    pub rewritten: Vec<Arc<DataFile>>,
    pub written: KeyedFiles,
    /// Files that go up a level unchanged, as they were and as they will be.
    pub moved: Vec<[Arc<DataFile>; 2]>,
    /// The rows of other files that the written ones supersede.
    pub deleted: Vec<(Arc<DataFile>, RoaringTreemap)>,
}

/// A `bucket` is all the files of one.
#[async_trait]
pub trait MergeTree: Send + Sync {
    /// The rows of `file`, one of the split's base, that are no rows of the table. Those of other keys than the split's
    /// may be missing.
    async fn changed_positions(
        &self,
        split: &MergedSplit,
        file: &Arc<DataFile>,
        batch_size: BatchSize,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Arc<RoaringTreemap>>;

    /// Whether a write needs a compaction of [`Strategy::Pending`] after it.
    fn compacts_after_writes(&self) -> bool;

    /// Whether inserting the rows of a write's files again, or those of its changelog if it has one, repeats that write.
    fn can_replay_inserts(&self) -> bool;

    /// The size of the files that a compaction would take. `None` if there is nothing to do.
    fn due_bytes(&self, bucket: &[Arc<DataFile>], options: &MergeOptions) -> Result<Option<u64>>;

    async fn compact(
        &self,
        bucket: &[Arc<DataFile>],
        options: &MergeOptions,
        budget: &Budget,
        context: &TaskContext,
        files: &Arc<Uncommitted>,
    ) -> Result<BucketCompaction>;
}
