//! Decoded columns of row groups, kept for the statements that read them again.
//!
//! A column is kept only when a second scan asks for it, so a scan that is never repeated costs nothing.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{BatchSize, Footprint, detached, used_bytes};
use boathouse_datafile::read::{ChunkId, Packed, ParquetFile, Selection};
use foldhash::fast::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle, GuardResult};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use tokio::task::coop::consume_budget;

/// While statements hold nothing, the cache may take `--memory-limit` divided by this.
const LIMIT_DIVISOR: usize = 4;
const NOTED_CHUNKS: usize = 1 << 16;
/// The most that a row's views or number take, beyond the bytes in its pages.
const ROW_BYTES: u64 = 32;
/// Views are given buffers of their own if they use less than this part of their pages.
const SPARSE_DIVISOR: usize = 2;

/// All of one column of a row group.
#[derive(Default)]
pub(super) struct Chunk {
    batches: Vec<Packed>,
    /// Where each batch ends.
    ends: Vec<u64>,
    size_bytes: usize,
}

impl Chunk {
    fn push(&mut self, values: ArrayRef) {
        self.ends.push(self.ends.last().unwrap_or(&0) + values.len() as u64);
        let is_all_null = values.null_count() == values.len();
        let same =
            self.batches.last().filter(|last| is_all_null && last.is_all_null() && last.rows().len() == values.len());
        self.batches.push(match same {
            Some(same) => same.clone(),
            None if is_all_null => Packed::Plain(values),
            None => Packed::new(values),
        });
    }

    fn finish(mut self) -> Result<Self> {
        let (size_bytes, mut plain) = (self.footprint(), Vec::new());
        for batch in &mut self.batches {
            if let Packed::Plain(values) = batch {
                plain.push((RecordBatch::try_from_iter([("", values.clone())])?, values));
            }
        }
        if plain.iter().map(|(rows, _)| used_bytes(rows)).sum::<usize>() < size_bytes / SPARSE_DIVISOR {
            for (rows, values) in plain {
                *values = detached(&rows)?.column(0).clone();
            }
        }
        Ok(Self { size_bytes: self.footprint(), ..self })
    }

    fn footprint(&self) -> usize {
        let mut footprint = Footprint::default();
        self.batches.iter().flat_map(Packed::arrays).for_each(|array| footprint.add_array(&array.to_data()));
        footprint.size_bytes
    }

    fn batch_at(&self, offset: u64) -> usize {
        self.ends.partition_point(|end| *end <= offset)
    }

    /// How many rows follow `offset` in its batch.
    pub fn available(&self, offset: u64) -> usize {
        (self.ends[self.batch_at(offset)] - offset) as usize
    }

    pub fn slice(&self, offset: u64, length: usize) -> Packed {
        let batch = &self.batches[self.batch_at(offset)];
        batch.slice(batch.rows().len() - self.available(offset), length)
    }
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<ChunkId, Arc<Chunk>> for ByMemory {
    fn weight(&self, _: &ChunkId, chunk: &Arc<Chunk>) -> u64 {
        const KEY_BYTES: usize = 1024;
        (KEY_BYTES + chunk.size_bytes) as u64
    }
}

/// Scans find it as an extension of their session's configuration.
pub struct ColumnCache {
    chunks: Cache<ChunkId, Arc<Chunk>, ByMemory>,
    /// The scan that last read a column that is not kept, by the hash of its id.
    readers: Cache<u64, u64>,
    hasher: RandomState,
    max_bytes: usize,
    room_bytes: AtomicUsize,
}

impl ColumnCache {
    pub fn new(memory_limit_bytes: usize) -> Result<Self> {
        let max_bytes = memory_limit_bytes / LIMIT_DIVISOR;
        // No item can be larger than its shard.
        let options =
            OptionsBuilder::new().shards(1).estimated_items_capacity(4096).weight_capacity(max_bytes as u64).build();
        let options = options.map_err(Error::internal)?;
        Ok(Self {
            chunks: Cache::with_options(options, ByMemory, DefaultHashBuilder::default(), DefaultLifecycle::default()),
            readers: Cache::new(NOTED_CHUNKS),
            hasher: RandomState::default(),
            max_bytes,
            room_bytes: AtomicUsize::new(max_bytes),
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.chunks.weight() as usize
    }

    /// Shrinks as statements reserve memory, and is empty once they have half of the limit.
    pub fn give_way(&self, reserved_bytes: usize) {
        let room_bytes = self.max_bytes.saturating_sub(reserved_bytes / 2);
        self.room_bytes.store(room_bytes, Ordering::Relaxed);
        if self.size_bytes() > room_bytes {
            self.chunks.set_capacity(room_bytes as u64);
        }
    }
}

/// The cache, as one scan uses it in all its partitions.
#[derive(Clone)]
pub(super) struct CacheUser {
    cache: Arc<ColumnCache>,
    scan_id: u64,
}

impl CacheUser {
    pub fn new_scan_id() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    pub fn new(cache: Arc<ColumnCache>, scan_id: u64) -> Self {
        Self { cache, scan_id }
    }

    pub fn note_read(&self, id: &ChunkId) {
        self.cache.readers.insert(self.cache.hasher.hash_one(id), self.scan_id);
    }

    /// The columns that are kept. If it `may_fill`, it first decodes those that another scan has read.
    pub async fn chunks(
        &self,
        file: &ParquetFile,
        row_group: usize,
        may_fill: bool,
        batch_size: BatchSize,
    ) -> Result<Vec<(usize, Arc<Chunk>)>> {
        let ColumnCache { chunks, readers, hasher, room_bytes, .. } = &*self.cache;
        let whole = file.row_groups()[row_group].clone();
        // They are held before the cache can count them, by every core.
        let mut spare_bytes = (room_bytes.load(Ordering::Relaxed) / (2 * cpu::cores())) as u64;
        let (mut found, mut missing, mut guards) = (Vec::new(), Vec::new(), Vec::new());
        for column in 0..file.column_count() {
            let id = file.chunk_id(row_group, column);
            if let Some(chunk) = chunks.get(&id) {
                found.push((column, chunk));
                continue;
            }
            let hash = hasher.hash_one(&id);
            if !may_fill || readers.get(&hash).is_none_or(|scan_id| scan_id == self.scan_id) {
                continue;
            }
            let size_bytes = file.size_of(row_group, &[column]).expanded_bytes;
            let size_bytes = size_bytes.saturating_add((whole.end - whole.start).saturating_mul(ROW_BYTES));
            // Nobody waits for another statement's decoding, which may be starved or stopped.
            if size_bytes <= spare_bytes
                && let GuardResult::Guard(guard) = chunks.get_value_or_guard(&id, Some(Duration::ZERO))
            {
                spare_bytes -= size_bytes;
                readers.remove(&hash);
                missing.push(column);
                guards.push(guard);
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }
        let mut decoder = file.decoder(row_group, missing.clone(), Selection::Ranges(vec![whole]), batch_size);
        let mut decoded = Vec::from_iter(missing.iter().map(|_| Chunk::default()));
        while let row_count @ 1.. = decoder.available().await? {
            decoded.iter_mut().zip(decoder.take(row_count).await?).for_each(|(chunk, values)| chunk.push(values));
            consume_budget().await;
            checkpoint()?;
        }
        chunks.set_capacity(room_bytes.load(Ordering::Relaxed) as u64);
        for ((column, guard), chunk) in missing.into_iter().zip(guards).zip(decoded) {
            let chunk = Arc::new(chunk.finish()?);
            _ = guard.insert(chunk.clone());
            found.push((column, chunk));
        }
        Ok(found)
    }
}
