//! A catalog's caches. All are bounded, and a cached state counts as the latest only once storage confirms it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boathouse_table::Fingerprint;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::state::TableState;
use crate::spec::schema::Schema;

const MAX_TABLES: usize = 256;
const MAX_SCHEMAS: usize = 1024;
const MAX_PARSED_BYTES: u64 = 96 << 20;
const MAX_MERGED_BYTES: u64 = 32 << 20;

/// Well beyond the time for which a commit is retried.
const DOUBT_LIFETIME: Duration = Duration::from_secs(3600);

/// A cache splits its room into shards by this estimate. One shard lets a single large file fit.
const ESTIMATED_LARGE_ITEMS: usize = 32;

pub struct Caches {
    /// By table folder: where to start looking for the latest state.
    pub last_seen: Cache<String, Arc<TableState>>,
    /// By table folder, table identity and schema id.
    pub schemas: Cache<(String, Arc<str>, i64), Arc<Schema>>,
    /// Manifests and indexes by location. Their names are never used twice.
    parsed: Cache<String, (Arc<dyn Any + Send + Sync>, usize), BySize>,
    /// The results of merges, by a fingerprint of their inputs. Data files never change.
    merged: Cache<Fingerprint, (Arc<dyn Any + Send + Sync>, usize), BySize>,
    /// For each commit whose outcome is unknown, the id of the snapshot that it tried to create.
    doubts: Mutex<HashMap<Uuid, (i64, Instant)>>,
}

impl Caches {
    pub fn new() -> Self {
        Self {
            last_seen: Cache::new(MAX_TABLES),
            schemas: Cache::new(MAX_SCHEMAS),
            parsed: Cache::with_weighter(ESTIMATED_LARGE_ITEMS, MAX_PARSED_BYTES, BySize),
            merged: Cache::with_weighter(ESTIMATED_LARGE_ITEMS, MAX_MERGED_BYTES, BySize),
            doubts: Mutex::default(),
        }
    }

    pub fn parsed<T: Any + Send + Sync>(&self, location: &str) -> Option<Arc<T>> {
        self.parsed.get(location)?.0.downcast().ok()
    }

    pub fn keep_parsed<T: Any + Send + Sync>(&self, location: String, content: Arc<T>, size_bytes: usize) {
        self.parsed.insert(location, (content, size_bytes));
    }

    /// Makes room at once for what supersedes a file.
    pub fn forget_parsed(&self, location: &str) {
        self.parsed.remove(location);
    }

    pub fn merged<T: Any + Send + Sync>(&self, key: Fingerprint) -> Option<Arc<T>> {
        self.merged.get(&key)?.0.downcast().ok()
    }

    pub fn keep_merged<T: Any + Send + Sync>(&self, key: Fingerprint, content: T, size_bytes: usize) -> Arc<T> {
        let content = Arc::new(content);
        self.merged.insert(key, (content.clone(), size_bytes));
        content
    }

    pub fn record_doubt(&self, change: Uuid, snapshot_id: i64) {
        let mut doubts = self.doubts.lock();
        doubts.retain(|_, (_, since)| since.elapsed() < DOUBT_LIFETIME);
        doubts.insert(change, (snapshot_id, Instant::now()));
    }

    pub fn doubt(&self, change: Uuid) -> Option<i64> {
        self.doubts.lock().get(&change).map(|(snapshot_id, _)| *snapshot_id)
    }
}

#[derive(Clone)]
struct BySize;

impl<T> Weighter<String, (T, usize)> for BySize {
    fn weight(&self, location: &String, (_, size_bytes): &(T, usize)) -> u64 {
        (location.len() + size_bytes) as u64
    }
}

impl<T> Weighter<Fingerprint, (T, usize)> for BySize {
    fn weight(&self, _: &Fingerprint, (_, size_bytes): &(T, usize)) -> u64 {
        const ENTRY_BYTES: usize = 1024;
        (ENTRY_BYTES + size_bytes) as u64
    }
}
