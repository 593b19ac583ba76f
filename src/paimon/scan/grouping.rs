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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use boathouse_storage::Storage;
    use futures::TryStreamExt;

    use super::*;
    use crate::catalog::caches::Caches;
    use crate::catalog::folder::Folder;
    use crate::catalog::state::TableState;
    use crate::spec::manifest::FileMeta;
    use crate::spec::schema::Schema;

    #[tokio::test]
    async fn a_bucket_comes_whole_and_in_order_with_the_statistics_that_were_kept() {
        let file = r#"{"id": 0, "highestFieldId": 1, "partitionKeys": [], "primaryKeys": [], "options": {},
            "fields": [{"id": 0, "name": "a", "type": "INT"}, {"id": 1, "name": "b", "type": "INT"}]}"#;
        let schema = Schema::new(serde_json::from_str(file).unwrap()).unwrap();
        let storage = Storage::new(Default::default(), None);
        let folder = Folder { location: "/t".into(), storage, caches: Arc::new(Caches::new()) };
        let mut describer = Describer::new(&folder, &TableState::new("t".into(), schema.clone(), None));

        let stats_of = |number: i32| [0, 1].map(|id| (id, stats::of_partition_value(&(number + id).into(), 1)));
        let entry = |number: i32| {
            let value_stats = stats::encode(schema.fields(), &stats_of(number).into()).unwrap();
            let file = FileMeta { row_count: 1, min_sequence: number.into(), value_stats, ..FileMeta::default() };
            Arc::new(Entry { bucket: number % 7, file, ..Entry::default() })
        };
        let entries: Vec<_> = (0..2000).map(entry).collect();
        describer.load_schemas(&entries).await.unwrap();
        let groups = Groups::new(3 * ENTRIES_PER_SHARD, Some(StatsRequest::Only([1].into())));
        let shards: Vec<_> = groups.with(entries, &describer).await.unwrap().finish().try_collect().await.unwrap();

        assert!(shards.iter().all(|shard| shard.len() < 2000));
        let mut buckets: HashMap<_, Vec<_>> = HashMap::new();
        for (index, entry) in shards.iter().enumerate().flat_map(|(index, all)| all.iter().map(move |it| (index, it))) {
            let number = entry.file.min_sequence as i32;
            let kept = stats::decode(&entry.file, &schema, &schema, &[], &StatsRequest::All);
            assert_eq!(Vec::from_iter(kept), stats_of(number)[1..]);
            buckets.entry((index, entry.bucket)).or_default().push(number);
        }
        assert_eq!(buckets.len(), 7);
        assert!(buckets.into_iter().all(|((_, bucket), numbers)| numbers.into_iter().eq((bucket..2000).step_by(7))));
    }
}
