//! Writes deletion vectors. A bucket has one index file with all its vectors, and a partition without buckets has any number.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_table::deletion_vector::{self, FRAME_BYTES};
use boathouse_table::{DataFile, FileGroup};
use roaring::RoaringTreemap;

use super::manifests::ManifestWriter;
use crate::catalog::folder::{Folder, new_name};
use crate::scan::files::{Stored, group_of};
use crate::spec::manifest::{ADD, IndexEntry, VECTORS_INDEX, VectorRange};
use crate::spec::schema::Schema;

/// An index file's first byte.
const VERSION: u8 = 1;

/// By the name of their data file.
type Vectors = BTreeMap<String, RoaringTreemap>;

/// Adds `deleted` to the vectors in `index`. Those of other files come along if they share an index file and `is_live`.
pub async fn add(
    folder: &Folder,
    schema: &Schema,
    index: &mut Vec<Arc<IndexEntry>>,
    deleted: &[(Arc<DataFile>, RoaringTreemap)],
    is_live: impl Fn(&str) -> bool,
    files: &mut ManifestWriter<'_>,
) -> Result<()> {
    let mut groups = HashMap::<&FileGroup, (IndexEntry, Vectors)>::new();
    for (file, positions) in deleted {
        let data = &Stored::of(file)?.entry;
        let (partition, bucket, index_type) = (data.partition.clone(), data.bucket, VECTORS_INDEX.into());
        let new = || (IndexEntry { kind: ADD, partition, bucket, index_type, ..Default::default() }, Vectors::new());
        *groups.entry(&file.group).or_insert_with(new).1.entry(data.file.name.clone()).or_default() |= positions;
    }
    for old in std::mem::take(index) {
        let (ranges, group) =
            (old.vectors.as_deref().unwrap_or_default(), group_of(schema, &old.partition, old.bucket)?);
        let is_replaced = |vectors: &Vectors| {
            old.index_type == VECTORS_INDEX
                && (group.bucket.is_some() || ranges.iter().any(|range| vectors.contains_key(&range.data_file)))
        };
        let Some((_, vectors)) = groups.get_mut(&group).filter(|(_, vectors)| is_replaced(vectors)) else {
            index.push(old);
            continue;
        };
        let location = folder.find_index_file(schema, &old).await?;
        let bytes = folder.read_sized(&location, Some(old.size_bytes)).await?;
        for range in ranges.iter().filter(|range| is_live(&range.data_file)) {
            let vector = deletion_vector::decode(bytes.get(range.offset as usize..).unwrap_or_default(), None);
            *vectors.entry(range.data_file.clone()).or_default() |=
                vector.map_err(|error| error.context(format!("file {location}")))?;
        }
    }
    let is_wide = schema.options.is_on("deletion-vectors.bitmap64");
    for (entry, vectors) in groups.into_values() {
        let work_bytes = vectors.values().map(RoaringTreemap::serialized_size).sum();
        let (bytes, ranges) = cpu::run_if_large(work_bytes, move || encode(vectors, is_wide)).await?;
        let (name, size_bytes, row_count) = (new_name("index"), bytes.len() as i64, ranges.len() as i64);
        let entry = IndexEntry { name, size_bytes, row_count, vectors: Some(ranges), ..entry };
        files.add_file(folder.index_path(schema, &entry)?, bytes.into()).await?;
        index.push(Arc::new(entry));
    }
    Ok(())
}

fn encode(vectors: Vectors, is_wide: bool) -> Result<(Vec<u8>, Vec<VectorRange>)> {
    let (mut bytes, mut ranges) = (vec![VERSION], Vec::new());
    let narrow =
        |count: usize| i32::try_from(count).map_err(|_| Error::exhausted("a bucket's deletion vectors exceed 2 GiB"));
    for (data_file, positions) in vectors {
        let offset = bytes.len();
        let encode = if is_wide { deletion_vector::encode } else { deletion_vector::encode_32 };
        encode(&positions, &mut bytes)?;
        // The recorded size of a 64-bit vector includes its frame, and that of a 32-bit one does not.
        let size_bytes = narrow(bytes.len() - offset - if is_wide { 0 } else { FRAME_BYTES as usize })?;
        ranges.push(VectorRange {
            data_file,
            offset: narrow(offset)?,
            size_bytes,
            cardinality: Some(positions.len() as i64),
        });
    }
    Ok((bytes, ranges))
}
