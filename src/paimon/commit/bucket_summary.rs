//! What a write must know of the files that are in a table already, bucket by bucket.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_table::avro::{Reader, Writer};
use boathouse_table::{FileGroup, PartitionSet, ScanFilter};
use futures::TryStreamExt;

use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::scan::files::group_of;
use crate::scan::manifests::Entries;
use crate::scan::pruning::Pruner;
use crate::spec::manifest::Entry;
use crate::spec::row;
use crate::spec::schema::Schema;

/// Some files of one bucket.
#[derive(Clone, Debug, Default)]
pub struct BucketSummary {
    /// The number that follows all their sequence numbers.
    pub next_sequence: i64,
    /// The bucket counts that they were hashed for. There are several only just after the option 'bucket' changed.
    pub bucket_counts: Vec<i32>,
}

/// By the partition and the bucket as manifests store them, so that adding an entry decodes nothing.
#[derive(Default)]
pub struct BucketSummaries(foldhash::HashMap<Vec<u8>, foldhash::HashMap<i32, BucketSummary>>);

impl BucketSummaries {
    pub fn add(&mut self, entry: &Entry) {
        let buckets = match self.0.get_mut(&entry.partition) {
            Some(buckets) => buckets,
            None => self.0.entry(entry.partition.clone()).or_default(),
        };
        let summary = buckets.entry(entry.bucket).or_default();
        summary.add(entry.file.max_sequence.saturating_add(1), entry.total_buckets);
    }

    /// Writers can encode one partition in different bytes.
    pub fn finish(self, schema: &Schema) -> Result<HashMap<FileGroup, BucketSummary>> {
        let mut groups: HashMap<_, BucketSummary> = HashMap::new();
        for (partition, buckets) in self.0 {
            for (bucket, part) in buckets {
                let summary = groups.entry(group_of(schema, &partition, bucket)?).or_default();
                part.bucket_counts.iter().for_each(|count| summary.add(part.next_sequence, *count));
            }
        }
        Ok(groups)
    }
}

impl BucketSummary {
    fn add(&mut self, next_sequence: i64, bucket_count: i32) {
        self.next_sequence = self.next_sequence.max(next_sequence);
        if !self.bucket_counts.contains(&bucket_count) {
            self.bucket_counts.push(bucket_count);
        }
    }
}

/// The live entries of these partitions.
pub async fn entries_of(folder: &Folder, state: &TableState, partitions: PartitionSet) -> Result<Entries> {
    let mut pruner = Pruner::new(&state.schema, &ScanFilter::of_partitions(partitions));
    let mut manifests = folder.manifests(state.snapshot.as_ref()).await?;
    pruner.manifests(&mut manifests);
    let choose = move |mut entries| std::future::ready(pruner.partitions(&mut entries).map(|()| entries));
    Ok(Box::pin(folder.live_entries(&manifests).await?.and_then(choose)))
}

/// For each bucket with rows, a number above all of theirs.
pub struct NextSequences(pub HashMap<FileGroup, i64>);

impl NextSequences {
    pub async fn of(folder: &Folder, state: &TableState) -> Result<Arc<Self>> {
        let read = || async {
            let manifests = folder.manifests(state.snapshot.as_ref()).await?;
            let (mut batches, mut summaries) = (folder.live_entries(&manifests).await?, BucketSummaries::default());
            while let Some(entries) = batches.try_next().await? {
                entries.iter().for_each(|entry| summaries.add(entry));
            }
            let groups = summaries.finish(&state.schema)?.into_iter();
            Ok(Arc::new(Self(groups.map(|(group, summary)| (group, summary.next_sequence)).collect())))
        };
        state.next_sequences.get_or_try_init(read).await.cloned()
    }

    pub fn encode(&self, schema: &Schema) -> Result<Vec<u8>> {
        let mut out = Writer::default();
        for (group, next) in &self.0 {
            out.bytes(row::encode(&schema.partition.fields, group.partition.iter().map(Some))?);
            out.long(group.bucket.unwrap_or(0));
            out.long(*next);
        }
        Ok(out.into_bytes())
    }

    pub fn decode(schema: &Schema, encoded: &[u8]) -> Result<Self> {
        let (mut reader, mut next) = (Reader::new(encoded), HashMap::new());
        while !reader.is_empty() {
            next.insert(group_of(schema, reader.sized()?, reader.varint()? as i32)?, reader.varint()?);
        }
        Ok(Self(next))
    }
}
