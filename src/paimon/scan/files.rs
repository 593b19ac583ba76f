//! Our own record of a data file, and where a table's files lie.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::{DataFile, FileGroup};
use datafusion_common::ScalarValue;

use super::splits::compare_keys;
use super::vectors::Vector;
use crate::catalog::folder::Folder;
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::schema::{Bucketing, Schema};
use crate::spec::{features, partition, row};

/// What a [`DataFile`] of ours keeps as its `native`.
#[derive(Clone)]
pub struct Stored {
    pub entry: Arc<Entry>,
    /// The schema that the file was written with.
    pub schema: Arc<Schema>,
    /// Empty in an append table.
    pub min_key: Vec<ScalarValue>,
    pub max_key: Vec<ScalarValue>,
    pub vector: Option<Vector>,
}

impl Stored {
    pub fn may_share_keys(&self, least: &[ScalarValue], greatest: &[ScalarValue]) -> bool {
        compare_keys(least, &self.max_key).is_le() && compare_keys(&self.min_key, greatest).is_le()
    }

    pub fn of(file: &DataFile) -> Result<&Self> {
        file.native.downcast_ref().ok_or_else(|| Error::internal(format!("{} is not a Paimon file", file.location)))
    }

    pub fn is_parquet(&self) -> bool {
        self.entry.file.name.ends_with(".parquet")
    }

    /// Whether a Parquet scan gives its columns as they are.
    pub fn is_plain(&self) -> bool {
        self.is_parquet() && features::map_layout(&self.schema).is_none()
    }

    pub fn level(&self) -> i32 {
        self.entry.file.level
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.may_share_keys(&other.min_key, &other.max_key)
    }

    /// Old writers did not count tombstones, so their files may hold some.
    pub fn may_hold_tombstones(&self) -> bool {
        self.schema.has_key() && self.entry.file.tombstone_count != Some(0)
    }
}

/// The group of a partition and a bucket as manifests store them.
pub fn group_of(schema: &Schema, partition: &[u8], bucket: i32) -> Result<FileGroup> {
    let partition = row::decode(&schema.partition.fields, partition)?;
    Ok(FileGroup { spec_id: 0, partition, bucket: (schema.bucketing != Bucketing::Unaware).then_some(bucket) })
}

impl Folder {
    fn bucket_path(&self, schema: &Schema, group: &FileGroup, name: &str) -> Result<String> {
        let folder = partition::bucket_folder(schema, &group.partition, group.bucket.unwrap_or(0))?;
        Ok(self.path(&format!("{folder}/{name}")))
    }

    pub fn data_path(&self, written: &Schema, entry: &Entry) -> Result<String> {
        if let Some(location) = &entry.file.external_path {
            return Ok(location.clone());
        }
        let group = FileGroup { bucket: Some(entry.bucket), ..group_of(written, &entry.partition, entry.bucket)? };
        self.bucket_path(written, &group, &entry.file.name)
    }

    pub fn index_path(&self, schema: &Schema, entry: &IndexEntry) -> Result<String> {
        match &entry.external_path {
            Some(location) => Ok(location.clone()),
            None if schema.options.is_on("index-file-in-data-file-dir") => {
                self.bucket_path(schema, &group_of(schema, &entry.partition, entry.bucket)?, &entry.name)
            }
            None => Ok(self.path(&format!("index/{}", entry.name))),
        }
    }
}
