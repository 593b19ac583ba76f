//! Dynamic buckets. Each bucket has an index file of its keys' hashes, and a key never leaves its bucket.
//!
//! Java takes one index file for a bucket, so one new key rewrites all its hashes. A write therefore adds keys only to a
//! bucket whose index is small beside the write itself, and otherwise starts a new one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use datafusion_common::ScalarValue;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::bucket_summary::NextSequences;
use super::manifests::ManifestWriter;
use crate::catalog::folder::{Folder, new_name};
use crate::catalog::state::TableState;
use crate::spec::manifest::{ADD, HASH_INDEX, IndexEntry};
use crate::spec::row::{self, RowWriter};
use crate::spec::schema::Schema;

type Partition = Vec<ScalarValue>;

/// A write may rewrite an index of this many keys, which costs about as much as the rest of a commit.
const FREE_KEYS: u64 = 2048;
/// The allowance grows with the buckets, whose entries every commit rewrites. So a partition's buckets grow with the
/// square root of its keys.
const FREE_KEYS_PER_BUCKET: u64 = 64;
const FREE_KEYS_PER_ROW: u64 = 16;

#[derive(Clone)]
struct Bucket {
    id: i32,
    hashes: Arc<RoaringBitmap>,
    key_count: u64,
    has_grown: bool,
}

/// Gives the rows of one write their buckets, and keeps what the commit must add to the index.
pub struct BucketAssigner {
    folder: Folder,
    schema: Arc<Schema>,
    keys_per_bucket: u64,
    max_buckets: usize,
    /// The write replaces its partitions, so their keys are placed anew.
    is_overwrite: bool,
    /// The index as the write found it.
    stored: HashMap<Partition, Vec<Arc<IndexEntry>>>,
    /// The partitions with a bucket that has rows and no index.
    unindexed: HashSet<Partition>,
    /// The partitions that the write has rows for.
    partitions: Mutex<HashMap<Partition, Vec<Bucket>>>,
}

fn by_partition(schema: &Schema, index: &[Arc<IndexEntry>]) -> Result<HashMap<Partition, Vec<Arc<IndexEntry>>>> {
    let mut partitions: HashMap<_, Vec<_>> = HashMap::new();
    for entry in index.iter().filter(|entry| entry.index_type == HASH_INDEX) {
        partitions.entry(row::decode(&schema.partition.fields, &entry.partition)?).or_default().push(entry.clone());
    }
    Ok(partitions)
}

impl BucketAssigner {
    pub async fn new(folder: &Folder, state: &TableState, is_overwrite: bool) -> Result<Arc<Self>> {
        let schema = state.schema.clone();
        let stored = by_partition(&schema, &folder.index_entries(state.snapshot.as_ref()).await?)?;
        let with_rows = NextSequences::of(folder, state).await?;
        let unindexed = with_rows.0.keys().filter(|group| {
            !stored.get(&group.partition).into_iter().flatten().any(|entry| Some(entry.bucket) == group.bucket)
        });
        Ok(Arc::new(Self {
            folder: folder.clone(),
            keys_per_bucket: schema.options.keys_per_dynamic_bucket()?,
            max_buckets: schema.options.max_dynamic_buckets()?,
            unindexed: unindexed.map(|group| group.partition.clone()).collect(),
            schema,
            is_overwrite,
            stored,
            partitions: Mutex::default(),
        }))
    }

    /// For the writes of one transaction on `base`: gives the index what `earlier` and then `later` gave it.
    pub async fn squash(base: &TableState, earlier: Option<&Self>, later: &Self) -> Result<Arc<Self>> {
        let mut partitions = earlier.map(|earlier| earlier.partitions.lock().clone()).unwrap_or_default();
        let reached = later.partitions.lock().clone();
        for (partition, mut buckets) in reached {
            let before = partitions.remove(&partition).unwrap_or_default();
            for bucket in &mut buckets {
                bucket.has_grown |= before.iter().any(|old| old.id == bucket.id && old.has_grown);
            }
            partitions.insert(partition, buckets);
        }
        let squashed = Self::new(&later.folder, base, false).await?;
        *squashed.partitions.lock() = partitions;
        Ok(squashed)
    }

    pub async fn assign(self: &Arc<Self>, rows: &RecordBatch) -> Result<Int32Array> {
        let (schema, batch) = (self.schema.clone(), rows.clone());
        let keys = cpu::run(move || hashes_by_partition(&schema, &batch)).await?;
        for (partition, _) in &keys {
            if !self.partitions.lock().contains_key(partition) {
                let buckets = self.load(partition).await?;
                self.partitions.lock().entry(partition.clone()).or_insert(buckets);
            }
        }
        let (this, mut assigned) = (self.clone(), vec![0; rows.num_rows()]);
        cpu::run(move || {
            let mut partitions = this.partitions.lock();
            for (partition, hashes) in keys {
                let buckets = partitions.entry(partition).or_default();
                let affordable =
                    FREE_KEYS + FREE_KEYS_PER_BUCKET * buckets.len() as u64 + FREE_KEYS_PER_ROW * hashes.len() as u64;
                hashes.into_iter().for_each(|(row, hash)| assigned[row] = this.place(buckets, hash, affordable));
            }
            Ok(assigned.into())
        })
        .await
    }

    fn place(&self, buckets: &mut Vec<Bucket>, hash: u32, affordable_keys: u64) -> i32 {
        if let Some(bucket) = buckets.iter().find(|bucket| bucket.hashes.contains(hash)) {
            return bucket.id;
        }
        let is_last = buckets.len() >= self.max_buckets;
        let with_room = || (0..buckets.len()).filter(|&position| buckets[position].key_count < self.keys_per_bucket);
        let smallest = || with_room().min_by_key(|&position| buckets[position].key_count);
        let cheapest = || smallest().filter(|&position| is_last || buckets[position].key_count <= affordable_keys);
        let position = match with_room().rfind(|&position| buckets[position].has_grown).or_else(cheapest) {
            Some(position) => position,
            None if is_last => hash as usize % buckets.len(),
            None => {
                let id = buckets.iter().map(|bucket| bucket.id + 1).max().unwrap_or(0);
                buckets.push(Bucket { id, hashes: Arc::default(), key_count: 0, has_grown: true });
                buckets.len() - 1
            }
        };
        let bucket = &mut buckets[position];
        Arc::make_mut(&mut bucket.hashes).insert(hash);
        bucket.key_count += 1;
        bucket.has_grown = true;
        bucket.id
    }

    async fn load(&self, partition: &Partition) -> Result<Vec<Bucket>> {
        if self.is_overwrite {
            return Ok(Vec::new());
        }
        if self.unindexed.contains(partition) {
            return Err(Error::unsupported(format!(
                "{} has dynamic buckets without a hash index, so a write could store a key twice",
                self.folder.location
            )));
        }
        self.read(self.stored.get(partition)).await
    }

    async fn read(&self, entries: Option<&Vec<Arc<IndexEntry>>>) -> Result<Vec<Bucket>> {
        let mut buckets = Vec::new();
        for entry in entries.into_iter().flatten() {
            let location = self.folder.find_index_file(&self.schema, entry).await?;
            let hashes = match self.folder.caches.parsed::<RoaringBitmap>(&location) {
                Some(hashes) => hashes,
                None => {
                    let bytes = self.folder.read_sized(&location, Some(entry.size_bytes)).await?;
                    let damaged = || Error::corrupt(format!("file {location} is damaged: it is no set of hashes"));
                    let hashes = Arc::new(cpu::run(move || Ok(decode(&bytes))).await?.ok_or_else(damaged)?);
                    self.folder.caches.keep_parsed(location, hashes.clone(), entry.size_bytes as usize);
                    hashes
                }
            };
            buckets.push(Bucket { id: entry.bucket, key_count: hashes.len(), hashes, has_grown: false });
        }
        Ok(buckets)
    }

    /// Writes the index files of the buckets that got new keys, and puts them into `index`. Says whether there were any.
    ///
    /// If another write has changed the index of one of our partitions, a key may have been given two buckets.
    pub async fn update(&self, index: &mut Vec<Arc<IndexEntry>>, files: &mut ManifestWriter<'_>) -> Result<bool> {
        fn names(entries: Option<&Vec<Arc<IndexEntry>>>) -> BTreeSet<&str> {
            entries.into_iter().flatten().map(|entry| entry.name.as_str()).collect()
        }
        let current = by_partition(&self.schema, index)?;
        let partitions = self.partitions.lock().clone();
        for (partition, buckets) in &partitions {
            let entries = current.get(partition);
            if names(entries) != names(self.stored.get(partition)) && !self.still_holds(buckets, entries).await? {
                return Err(Error::conflict("another write reached the same partition first. Nothing was written."));
            }
        }
        let (mut superseded, mut added) = (HashSet::new(), Vec::new());
        for (partition, buckets) in partitions {
            if buckets.iter().any(|bucket| bucket.has_grown) {
                let kept: HashSet<_> =
                    buckets.iter().filter(|bucket| !bucket.has_grown).map(|bucket| bucket.id).collect();
                let old = current.get(&partition).into_iter().flatten().filter(|entry| !kept.contains(&entry.bucket));
                superseded.extend(old.map(|entry| &entry.name));
            }
            for bucket in buckets.into_iter().filter(|bucket| bucket.has_grown) {
                added.push(Arc::new(self.write(&partition, bucket, files).await?));
            }
        }
        let has_changed = !added.is_empty();
        index.retain(|entry| !superseded.contains(&entry.name));
        index.extend(added);
        Ok(has_changed)
    }

    /// Whether the write had no new key, and each old one is still in its bucket.
    async fn still_holds(&self, buckets: &[Bucket], entries: Option<&Vec<Arc<IndexEntry>>>) -> Result<bool> {
        if buckets.iter().any(|bucket| bucket.has_grown) {
            return Ok(false);
        }
        let current = self.read(entries).await?;
        Ok(buckets.iter().all(|old| current.iter().any(|new| new.id == old.id && old.hashes.is_subset(&new.hashes))))
    }

    async fn write(&self, partition: &Partition, bucket: Bucket, files: &mut ManifestWriter<'_>) -> Result<IndexEntry> {
        let hashes = bucket.hashes.clone();
        let bytes: Vec<u8> = cpu::run(move || Ok(hashes.iter().flat_map(u32::to_be_bytes).collect())).await?;
        let entry = IndexEntry {
            kind: ADD,
            partition: row::encode(&self.schema.partition.fields, partition.iter().map(Some))?,
            bucket: bucket.id,
            index_type: HASH_INDEX.into(),
            name: new_name("index"),
            size_bytes: bytes.len() as i64,
            row_count: bucket.key_count as i64,
            ..IndexEntry::default()
        };
        let location = self.folder.index_path(&self.schema, &entry)?;
        files.add_file(location.clone(), bytes.into()).await?;
        self.folder.caches.keep_parsed(location, bucket.hashes, entry.size_bytes as usize);
        Ok(entry)
    }
}

/// The file has no checksum, but no hash comes twice.
fn decode(bytes: &[u8]) -> Option<RoaringBitmap> {
    let mut hashes: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
    hashes.sort_unstable();
    RoaringBitmap::from_sorted_iter(hashes).ok()
}

/// The rows of one partition, each with its key's hash.
type Keys = (Partition, Vec<(usize, u32)>);

fn hashes_by_partition(schema: &Schema, rows: &RecordBatch) -> Result<Vec<Keys>> {
    let (keys, partitions) = (schema.key.of(rows), schema.partition.of(rows));
    let (mut key, mut partition) = (RowWriter::new(&schema.key.fields), RowWriter::new(&schema.partition.fields));
    let mut groups: foldhash::HashMap<Vec<u8>, Vec<(usize, u32)>> = Default::default();
    for row in 0..rows.num_rows() {
        let hash = key.write(&keys, row)?.hash() as u32;
        groups.entry(partition.write(&partitions, row)?.serialized()).or_default().push((row, hash));
    }
    groups.into_iter().map(|(partition, rows)| Ok((row::decode(&schema.partition.fields, &partition)?, rows))).collect()
}
