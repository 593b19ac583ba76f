//! What a catalog remembers between statements. Iceberg's files never change, so nothing here goes stale.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use boathouse_table::{EqualityDeletes, TableName};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use roaring::RoaringTreemap;
use uuid::Uuid;

use crate::scan::Manifest;
use crate::state::TableState;

const MAX_TABLES: u64 = 128;
const MANIFEST_BYTES: u64 = 64 << 20;
const DELETE_BYTES: u64 = 32 << 20;
const MAX_DOUBTFUL_COMMITS: u64 = 4096;

/// A file in a table's folder. Copies of one table record the same paths, so the path alone would confuse them.
pub type FileKey = (Arc<str>, Arc<str>);

/// The positions that a delete file or vector deletes, by data file.
pub type PositionDeletes = HashMap<String, RoaringTreemap>;

pub struct Caches {
    /// The last state seen of each table. It serves again as long as the catalog points to the same metadata file.
    pub states: Cache<TableName, Arc<TableState>>,
    /// Also by the `first_row_id` that the entries inherited, which an upgrade to version 3 assigns late.
    pub manifests: Cache<(FileKey, Option<i64>), Arc<Manifest>>,
    pub positions: Cache<FileKey, Arc<PositionDeletes>>,
    /// Also by the schema in whose types the rows were read.
    pub equalities: Cache<(FileKey, i32), Arc<EqualityDeletes>>,
    /// The sequence number that a commit of unknown outcome would have taken.
    pub doubtful_commits: Cache<Uuid, i64>,
}

impl Caches {
    pub fn new() -> Self {
        Self {
            states: Cache::new(MAX_TABLES),
            manifests: Cache::new(MANIFEST_BYTES),
            positions: Cache::new(DELETE_BYTES),
            equalities: Cache::new(DELETE_BYTES),
            doubtful_commits: Cache::new(MAX_DOUBTFUL_COMMITS),
        }
    }
}

/// Holds values up to a total weight.
pub struct Cache<K, V>(quick_cache::sync::Cache<K, (V, u64), StoredWeight>);

#[derive(Clone)]
struct StoredWeight;

impl<K, V> Weighter<K, (V, u64)> for StoredWeight {
    fn weight(&self, _: &K, (_, weight): &(V, u64)) -> u64 {
        (*weight).max(1)
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    fn new(capacity: u64) -> Self {
        const EXPECTED_ITEMS: usize = 1024;
        // With several shards, a value heavier than one shard's part would never be kept.
        let options =
            OptionsBuilder::new().shards(1).estimated_items_capacity(EXPECTED_ITEMS).weight_capacity(capacity).build();
        Self(match options {
            Ok(options) => quick_cache::sync::Cache::with_options(
                options,
                StoredWeight,
                DefaultHashBuilder::default(),
                Default::default(),
            ),
            Err(_) => quick_cache::sync::Cache::with_weighter(EXPECTED_ITEMS, capacity, StoredWeight),
        })
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.0.get(key).map(|(value, _)| value)
    }

    pub fn insert(&self, key: K, value: V, weight: u64) {
        self.0.insert(key, (value, weight));
    }

    pub fn remove(&self, key: &K) {
        self.0.remove(key);
    }
}
