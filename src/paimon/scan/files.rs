//! From manifest entries to the engine's data files.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_table::{DataFile, FileGroup, RewriteRule};
use datafusion_common::ScalarValue;

use super::vectors::Vector;
use crate::catalog::folder::Folder;
use crate::catalog::latest::TableState;
use crate::define::evolve;
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::schema::{Bucketing, Schema};
use crate::spec::{partition, row, stats};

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
    pub fn of(file: &DataFile) -> Result<&Self> {
        file.native.downcast_ref().ok_or_else(|| Error::internal(format!("{} is not a Paimon file", file.location)))
    }

    pub fn is_parquet(&self) -> bool {
        self.entry.file.name.ends_with(".parquet")
    }

    /// Old writers did not count them.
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
    pub fn bucket_path(&self, schema: &Schema, group: &FileGroup, name: &str) -> Result<String> {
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

    /// Every live file of `state`, in the order of the manifests, also those that a query does not see yet.
    pub async fn files(&self, state: &TableState) -> Result<Arc<[Arc<DataFile>]>> {
        state.files.get_or_try_init(|| self.describe_all(state)).await.cloned()
    }

    async fn describe_all(&self, state: &TableState) -> Result<Arc<[Arc<DataFile>]>> {
        let snapshot = state.snapshot.as_ref();
        let (entries, index) = tokio::try_join!(self.live_entries(snapshot), self.index_entries(snapshot))?;
        let mut schemas = HashMap::new();
        for entry in &entries {
            if let std::collections::hash_map::Entry::Vacant(slot) = schemas.entry(entry.file.schema_id) {
                let written = slot.insert(self.schema(state, entry.file.schema_id).await?);
                evolve::check_readable_as(written.fields(), &state.schema.fields().iter().collect::<Vec<_>>())?;
            }
        }
        let (folder, current) = (self.clone(), state.schema.clone());
        cpu::run(move || {
            let vectors = Vector::by_data_file(&folder, &current, &index)?;
            let described = |entry: &Arc<Entry>| {
                let key = (Arc::as_ptr(entry) as usize, current.serial);
                let file = folder.caches.described.get_or_insert_with(&key, || {
                    let file = folder.describe(entry, &schemas[&entry.file.schema_id], &current);
                    file.map(Arc::new).map_err(|error| error.context(format!("file {}", entry.file.name)))
                })?;
                match vectors.get(&file.group).and_then(|vectors| vectors.get(&entry.file.name)) {
                    Some(vector) => with_vector(&file, vector).map(Arc::new),
                    None => Ok(file),
                }
            };
            entries.iter().map(described).collect()
        })
        .await
    }

    /// A file of the schema `written`, as `current` sees it.
    pub fn describe(&self, entry: &Arc<Entry>, written: &Arc<Schema>, current: &Schema) -> Result<DataFile> {
        let meta = &entry.file;
        let (Ok(size_bytes), Ok(row_count)) = (meta.size_bytes.try_into(), meta.row_count.try_into()) else {
            return Err(Error::corrupt("its manifest gives it a negative size or row count"));
        };
        let group = group_of(current, &entry.partition, entry.bucket)?;
        let key = |row: &[u8]| -> Result<Vec<ScalarValue>> {
            let values = if written.has_key() { row::decode(&written.key.fields, row)? } else { Vec::new() };
            let widened =
                values.iter().zip(&current.key.fields).map(|(value, key)| value.cast_to(&key.data_type.to_arrow()));
            if written.key.fields == current.key.fields { Ok(values) } else { Ok(widened.collect::<Result<_, _>>()?) }
        };
        let stored = Stored {
            entry: entry.clone(),
            schema: written.clone(),
            min_key: key(&meta.min_key)?,
            max_key: key(&meta.max_key)?,
            vector: None,
        };
        Ok(DataFile {
            location: self.data_path(written, entry)?,
            size_bytes,
            row_count,
            partition_label: partition::label(current, &group.partition).into(),
            stats: stats::decode(meta, written, current, &group.partition),
            columns: written.column_names.clone(),
            constants: current.partition.fields.iter().map(|field| field.id).zip(group.partition.clone()).collect(),
            group,
            first_row_id: None,
            sequence_number: meta.min_sequence,
            delete_keys: Vec::new(),
            deleted_row_count: Some(0),
            rewrite: rewrite_rule(&stored, current),
            native: Arc::new(stored),
        })
    }
}

fn with_vector(file: &DataFile, vector: &Vector) -> Result<DataFile> {
    Ok(DataFile {
        delete_keys: vec![format!("{}@{}", vector.location, vector.range.offset).into()],
        deleted_row_count: vector.range.cardinality.and_then(|count| count.try_into().ok()),
        native: Arc::new(Stored { vector: Some(vector.clone()), ..Stored::of(file)?.clone() }),
        ..file.clone()
    })
}

fn rewrite_rule(file: &Stored, current: &Schema) -> RewriteRule {
    fn shape(field: &Field) -> impl PartialEq {
        (field.id, &field.name, &field.data_type, field.nullable)
    }
    let meta = &file.entry.file;
    if meta.embedded_index.is_some() || !meta.extra_files.is_empty() {
        RewriteRule::Refused("Paimon file indexes")
    } else if meta.written_columns.is_some() {
        RewriteRule::Refused("files with only some of the columns")
    } else if meta.first_row_id.is_some() {
        RewriteRule::Refused("row tracking")
    } else if current.has_key() && !file.is_parquet() {
        RewriteRule::Refused("primary-key files in another format than Parquet")
    } else if current.has_key() {
        RewriteRule::Reencode("a primary key")
    } else if !file.is_parquet() {
        RewriteRule::Reencode("another format than Parquet")
    } else if !file.schema.fields().iter().map(shape).eq(current.fields().iter().map(shape)) {
        RewriteRule::Reencode("an older schema")
    } else {
        RewriteRule::Copyable
    }
}
