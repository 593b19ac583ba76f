//! Finds and reads deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_storage::Storage;
use boathouse_table::FileGroup;
use boathouse_table::deletion_vector::{self, FRAME_BYTES};
use roaring::RoaringTreemap;

use super::files::group_of;
use crate::catalog::folder::Folder;
use crate::spec::manifest::{IndexEntry, VectorRange};
use crate::spec::schema::Schema;

#[derive(Clone, Debug, PartialEq)]
pub struct Vector {
    pub location: String,
    pub file_size_bytes: u64,
    pub range: VectorRange,
}

impl Vector {
    pub fn by_data_file(
        folder: &Folder,
        schema: &Schema,
        index: &[Arc<IndexEntry>],
    ) -> Result<HashMap<FileGroup, HashMap<String, Self>>> {
        let mut vectors: HashMap<_, HashMap<_, _>> = HashMap::new();
        for (entry, ranges) in index.iter().filter_map(|entry| Some((entry, entry.vectors.as_ref()?))) {
            let (location, file_size_bytes) = (folder.index_path(schema, entry)?, entry.size_bytes as u64);
            let vector =
                |range: &VectorRange| Self { location: location.clone(), file_size_bytes, range: range.clone() };
            let group = vectors.entry(group_of(schema, &entry.partition, entry.bucket)?).or_default();
            group.extend(ranges.iter().map(|range| (range.data_file.clone(), vector(range))));
        }
        Ok(vectors)
    }

    pub async fn read(&self, storage: &Storage) -> Result<RoaringTreemap> {
        let corrupt = || Error::corrupt(format!("file {}: a deletion vector is unreadable", self.location));
        let (Ok(start), Ok(size_bytes)) = (u64::try_from(self.range.offset), u64::try_from(self.range.size_bytes))
        else {
            return Err(corrupt());
        };
        // The recorded size of a 64-bit vector includes its frame, and that of a 32-bit one does not.
        let end = self.file_size_bytes.clamp(start, start + size_bytes + FRAME_BYTES);
        let bytes = storage.read_range(&self.location, start..end).await?;
        let cardinality = self.range.cardinality.and_then(|count| count.try_into().ok());
        deletion_vector::decode(&bytes, cardinality).map_err(|error| error.context(format!("file {}", self.location)))
    }
}
