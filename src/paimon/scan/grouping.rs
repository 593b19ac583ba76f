//! Brings the entries of each bucket together, in little memory however many there are.

use std::hash::BuildHasher;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_table::StatsRequest;
use bytes::Bytes;
use futures::{StreamExt, stream};

use super::describe::Describer;
use super::manifests::Entries;
use crate::spec::manifest::Entry;
use crate::spec::{avro, stats};

/// About this many entries are in memory at a time, unless one bucket has more.
const ENTRIES_PER_SHARD: u64 = 16_384;
const ENTRIES_PER_BLOCK: usize = 256;

/// Divides entries among shards by their buckets. With more than one shard, they wait encoded and compressed.
pub struct Groups {
    shards: Vec<Shard>,
    /// The statistics that an encoded entry keeps, if not all.
    kept_stats: Option<StatsRequest>,
}

#[derive(Clone, Default)]
struct Shard {
    blocks: Vec<Bytes>,
    tail: Vec<Arc<Entry>>,
}

impl Groups {
    /// For up to `entry_count` entries.
    pub fn new(entry_count: u64, kept_stats: Option<StatsRequest>) -> Self {
        const MAX_SHARDS: u64 = 1024;
        let count = entry_count.div_ceil(ENTRIES_PER_SHARD).clamp(1, MAX_SHARDS);
        Self { shards: vec![Shard::default(); count as usize], kept_stats }
    }

    pub async fn with(mut self, entries: Vec<Arc<Entry>>, describer: &Describer) -> Result<Self> {
        if let [only] = &mut self.shards[..] {
            only.tail.extend(entries);
            return Ok(self);
        }
        let describer = describer.clone();
        cpu::run(move || entries.into_iter().try_for_each(|entry| self.push(entry, &describer)).map(|()| self)).await
    }

    fn push(&mut self, mut entry: Arc<Entry>, describer: &Describer) -> Result<()> {
        if let Some(kept) = &self.kept_stats {
            let file = stats::keep_only(&entry.file, describer.written_schema(&entry)?, kept)?;
            entry = Arc::new(Entry { file, partition: entry.partition.clone(), ..*entry });
        }
        // Seeded alike in every process, so that a query's rows come in one order.
        let hash = foldhash::fast::FixedState::default().hash_one((&entry.partition, entry.bucket));
        let index = (hash % self.shards.len() as u64) as usize;
        let shard = &mut self.shards[index];
        shard.tail.push(entry);
        if shard.tail.len() == ENTRIES_PER_BLOCK {
            let block = avro::write(shard.tail.iter().map(Arc::as_ref))?;
            shard.blocks.push(Bytes::copy_from_slice(&block));
            shard.tail.clear();
        }
        Ok(())
    }

    /// A batch for each shard. Within a bucket, entries keep their order.
    pub fn finish(self) -> Entries {
        let decode = |Shard { blocks, tail }| {
            cpu::run_if_large(blocks.iter().map(Bytes::len).sum(), move || {
                let mut entries = Vec::new();
                for block in blocks {
                    entries.extend(avro::read::<Entry>("entries in memory", &block)?.into_iter().map(Arc::new));
                }
                entries.extend(tail);
                Ok(entries)
            })
        };
        stream::iter(self.shards).then(decode).boxed()
    }
}
