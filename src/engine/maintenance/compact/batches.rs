//! Divides the files to compact into batches whose descriptions fit into memory. All batches make one commit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use boathouse_table::{DataFile, FileGroup, Fingerprint, PartitionSet, Split};

/// The splits that are wanted, each in exactly one part.
pub struct Candidates {
    max_batch_bytes: usize,
    /// Whether a partition without buckets may be cut into several parts.
    may_cut: bool,
    part_of_split: HashMap<Fingerprint, usize>,
    last_part_of_group: HashMap<FileGroup, usize>,
    parts: Vec<Part>,
}

/// A bucket, or as much of a partition without buckets as fills a batch.
struct Part {
    group: FileGroup,
    memory_bytes: usize,
    /// False for a lone small file, which is common, and no reason to plan its partition again.
    may_have_work: bool,
}

pub struct Batch<'a> {
    candidates: &'a Candidates,
    parts: Range<usize>,
    pub partitions: PartitionSet,
}

impl Candidates {
    pub fn new(max_batch_bytes: usize, may_cut: bool) -> Self {
        let (part_of_split, last_part_of_group, parts) = Default::default();
        Self { max_batch_bytes, may_cut, part_of_split, last_part_of_group, parts }
    }

    /// `file` is one of the split's. A split that comes again is ignored.
    pub fn insert(&mut self, split: &Split, file: &DataFile, memory_bytes: usize, is_work_alone: bool) {
        let Entry::Vacant(place) = self.part_of_split.entry(split.fingerprint()) else { return };
        let has_room = |part: &Part| {
            !self.may_cut || file.group.bucket.is_some() || part.memory_bytes + memory_bytes <= self.max_batch_bytes
        };
        match self.last_part_of_group.get(&file.group).filter(|&&index| has_room(&self.parts[index])) {
            Some(&index) => {
                let part = &mut self.parts[*place.insert(index)];
                (part.memory_bytes, part.may_have_work) = (part.memory_bytes + memory_bytes, true);
            }
            None => {
                self.last_part_of_group.insert(file.group.clone(), *place.insert(self.parts.len()));
                self.parts.push(Part { group: file.group.clone(), memory_bytes, may_have_work: is_work_alone });
            }
        }
    }

    pub fn batches(&self) -> Vec<Batch<'_>> {
        let (mut batches, mut batch_bytes) = (Vec::<Batch<'_>>::new(), 0);
        for (index, part) in self.parts.iter().enumerate().filter(|(_, part)| part.may_have_work) {
            batch_bytes += part.memory_bytes;
            match batches.last_mut().filter(|_| batch_bytes <= self.max_batch_bytes) {
                Some(batch) => {
                    batch.parts.end = index + 1;
                    batch.partitions.insert(&part.group);
                }
                None => {
                    batch_bytes = part.memory_bytes;
                    let partitions = [&part.group].into_iter().collect();
                    batches.push(Batch { candidates: self, parts: index..index + 1, partitions });
                }
            }
        }
        batches
    }
}

impl Batch<'_> {
    pub fn contains(&self, split: &Split) -> bool {
        self.candidates.part_of_split.get(&split.fingerprint()).is_some_and(|part| self.parts.contains(part))
    }

    pub fn has_bucket_of(&self, file: &DataFile) -> bool {
        let part = file.group.bucket.and_then(|_| self.candidates.last_part_of_group.get(&file.group));
        part.is_some_and(|part| self.parts.contains(part))
    }
}
