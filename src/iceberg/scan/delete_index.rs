//! Finds the delete files and the vector that apply to a data file.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_table::DataFile;

use super::describe::{Describer, with_deletes};
use super::{DeleteFile, FileRecord};
use crate::spec::literal::Literal;
use crate::spec::manifest::{Content, ContentFile, Entry};
use crate::spec::partition::BoundSpec;

pub struct DeleteIndex {
    describer: Arc<Describer>,
    by_data_file: HashMap<String, Vec<Indexed>>,
    /// By spec, and then by partition.
    by_partition: HashMap<i32, HashMap<Vec<Literal>, Vec<Indexed>>>,
    /// Equality deletes without a partition apply to every partition.
    global: Vec<Indexed>,
}

struct Indexed {
    file: Arc<DeleteFile>,
    /// For equality deletes: what the file's metrics say of each column that it compares.
    keys: Vec<(i32, KeyRange)>,
}

/// The values of one column in one file.
struct KeyRange {
    may_hold_null: bool,
    is_all_null: bool,
    bounds: Option<(Literal, Literal)>,
}

impl KeyRange {
    fn of(file: &ContentFile, id: i32, data_type: &Type) -> Self {
        let (metrics, null_count) = (&file.metrics, file.metrics.nulls.get(id));
        let [lower, upper] = [&metrics.lower, &metrics.upper].map(|map| Literal::from_bound(map.get(id)?, data_type));
        // Bounds leave NaN out, and writers differ on the two zeros.
        let is_ordered = !matches!(data_type, Type::Float | Type::Double);
        Self {
            may_hold_null: null_count != Some(0),
            is_all_null: null_count.is_some_and(|count| u64::try_from(count) == Ok(file.record_count)),
            bounds: lower.zip(upper).filter(|(lower, upper)| is_ordered && lower.compare(upper).is_le()),
        }
    }

    /// Whether the two files may share a value. NULL equals NULL.
    fn overlaps(&self, other: &Self) -> bool {
        let may_share_others = match (&self.bounds, &other.bounds) {
            _ if self.is_all_null || other.is_all_null => false,
            (Some(ours), Some(theirs)) => ours.0.compare(&theirs.1).is_le() && theirs.0.compare(&ours.1).is_le(),
            _ => true,
        };
        may_share_others || (self.may_hold_null && other.may_hold_null)
    }
}

impl DeleteIndex {
    pub fn new(describer: Arc<Describer>) -> Self {
        Self { describer, by_data_file: HashMap::new(), by_partition: HashMap::new(), global: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_data_file.is_empty() && self.by_partition.is_empty() && self.global.is_empty()
    }

    pub fn insert(&mut self, entry: Entry) -> Result<()> {
        let file = &entry.file;
        let is_unpartitioned = self.describer.spec(file.spec_id).is_some_and(BoundSpec::is_unpartitioned);
        let deletes = match (file.content, file.only_target()) {
            (Content::Data, _) => return Err(Error::corrupt(format!("{} is listed as a delete file", file.path))),
            (_, Some(target)) => self.by_data_file.entry(target.into()).or_default(),
            (Content::EqualityDeletes, _) if is_unpartitioned => &mut self.global,
            _ => self.by_partition.entry(file.spec_id).or_default().entry(file.partition.clone()).or_default(),
        };
        let range = |&id: &i32| Some((id, KeyRange::of(file, id, self.describer.type_of(id)?)));
        let keys = file.equality_ids.iter().filter_map(range).collect();
        deletes.push(Indexed { keys, file: DeleteFile::new(entry) });
        Ok(())
    }

    pub fn with_deletes(&self, file: DataFile) -> Result<DataFile> {
        let deletes = self.deletes_of(&FileRecord::of(&file)?.entry);
        with_deletes(file, deletes)
    }

    /// Sorted by key.
    pub fn deletes_of(&self, data: &Entry) -> Vec<Arc<DeleteFile>> {
        let path = data.file.path.as_str();
        let targeted = self.by_data_file.get(path).into_iter().flatten();
        let in_partition = self.by_partition.get(&data.file.spec_id).and_then(|spec| spec.get(&data.file.partition));
        let mut data_ranges: foldhash::HashMap<i32, KeyRange> = Default::default();
        let mut may_share_key = |(id, range): &(i32, KeyRange)| {
            let Some(data_type) = self.describer.type_of(*id) else { return true };
            data_ranges.entry(*id).or_insert_with(|| KeyRange::of(&data.file, *id, data_type)).overlaps(range)
        };
        let applies = |Indexed { file: delete, keys }: &&Indexed| match delete.entry.file.content {
            Content::EqualityDeletes => {
                delete.entry.sequence_number > data.sequence_number && keys.iter().all(&mut may_share_key)
            }
            _ => {
                let bounds = delete.entry.file.path_bounds();
                delete.entry.sequence_number >= data.sequence_number
                    && bounds.is_none_or(|(lower, upper)| (lower..=upper).contains(&path.as_bytes()))
            }
        };
        let candidates = targeted.chain(in_partition.into_iter().flatten()).chain(&self.global);
        let mut deletes: Vec<_> = candidates.filter(applies).map(|indexed| indexed.file.clone()).collect();
        // A vector holds all the positions that delete files did before it.
        if deletes.iter().any(|delete| delete.entry.file.is_vector()) {
            deletes.retain(|delete| {
                delete.entry.file.is_vector() || delete.entry.file.content == Content::EqualityDeletes
            });
        }
        deletes.sort_by(|a, b| a.key.cmp(&b.key));
        deletes
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::spec::manifest::{BoundMap, CountMap, Metrics};

    /// `known` says whether the writer kept the NULL count, and the bounds.
    fn range(values: &[Option<i64>], known: [bool; 2]) -> KeyRange {
        let null_count = values.iter().filter(|value| value.is_none()).count() as i64;
        let bound = |bound: Option<&i64>| {
            BoundMap::new(&Vec::from_iter(bound.filter(|_| known[1]).map(|bound| (1, bound.to_le_bytes()))))
        };
        let metrics = Metrics {
            nulls: CountMap::new(&Vec::from_iter(known[0].then_some((1, null_count)))),
            lower: bound(values.iter().flatten().min()),
            upper: bound(values.iter().flatten().max()),
            ..Metrics::default()
        };
        KeyRange::of(
            &ContentFile { record_count: values.len() as u64, metrics, ..Default::default() },
            1,
            &Type::BigInt,
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn files_are_paired_if_they_share_a_key_and_only_if_their_metrics_allow(
            [data, deletes] in [vec(prop::option::of(-300_i64..300), 1..4), vec(prop::option::of(-300_i64..300), 1..4)],
            known: [[bool; 2]; 2],
        ) {
            let is_paired = range(&data, known[0]).overlaps(&range(&deletes, known[1]));
            let reaches = |a: &[Option<i64>], b: &[Option<i64>]| {
                a.iter().flatten().any(|a| b.iter().flatten().any(|b| a <= b))
            };
            let may_share = (data.contains(&None) && deletes.contains(&None))
                || (reaches(&data, &deletes) && reaches(&deletes, &data));
            prop_assert!(is_paired || !may_share);
            prop_assert!(is_paired == may_share || known != [[true; 2]; 2]);
        }
    }
}
