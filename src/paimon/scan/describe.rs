//! From manifest entries to the engine's data files.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_table::{DataFile, FileGroup, RewriteRule, StatsRequest};
use datafusion_common::ScalarValue;

use super::files::{Stored, group_of};
use super::former_folders::FormerFolders;
use super::vectors::Vector;
use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::schema::Schema;
use crate::spec::{evolution, partition, row, stats};

/// Describes the files of one state.
#[derive(Clone)]
pub struct Describer {
    folder: Folder,
    state: Arc<TableState>,
    /// Those that the entries met so far were written with, by id.
    schemas: foldhash::HashMap<i64, Arc<Schema>>,
    vectors: Arc<HashMap<FileGroup, HashMap<String, Vector>>>,
    former_folders: FormerFolders,
}

impl Describer {
    pub fn new(folder: &Folder, state: &Arc<TableState>) -> Self {
        Self {
            folder: folder.clone(),
            state: state.clone(),
            schemas: Default::default(),
            vectors: Arc::default(),
            former_folders: FormerFolders::default(),
        }
    }

    pub fn with_vectors(self, index: &[Arc<IndexEntry>]) -> Result<Self> {
        Ok(Self { vectors: Arc::new(Vector::by_data_file(&self.folder, self.schema(), index)?), ..self })
    }

    pub fn schema(&self) -> &Schema {
        &self.state.schema
    }

    /// Call this before describing the entries.
    pub async fn load_schemas(&mut self, entries: &[Arc<Entry>]) -> Result<()> {
        for entry in entries {
            if !self.schemas.contains_key(&entry.file.schema_id) {
                let written = self.folder.schema(&self.state, entry.file.schema_id).await?;
                evolution::check_readable_as(written.fields(), &self.schema().fields().iter().collect::<Vec<_>>())?;
                self.schemas.insert(entry.file.schema_id, written);
            }
            if let Some(written) = self.schemas.get(&entry.file.schema_id) {
                self.former_folders.load(&self.folder, written, entry).await?;
            }
        }
        Ok(())
    }

    pub fn written_schema(&self, entry: &Entry) -> Result<&Arc<Schema>> {
        self.schemas.get(&entry.file.schema_id).ok_or_else(|| Error::internal("a file's schema was not loaded"))
    }

    pub fn vector(&self, group: &FileGroup, entry: &Entry) -> Option<&Vector> {
        self.vectors.get(group)?.get(&entry.file.name)
    }

    pub fn describe(&self, entry: &Arc<Entry>, wanted: &StatsRequest) -> Result<DataFile> {
        let written = self.written_schema(entry)?;
        let file = describe(&self.folder, entry, written, self.schema(), wanted);
        let mut file = file.map_err(|error| error.context(format!("file {}", entry.file.name)))?;
        if let Some(location) = self.former_folders.data_path(&self.folder, written, entry)? {
            file.location = location;
        }
        let vector = self.vector(&file.group, entry);
        with_vector(file, vector)
    }
}

/// A file of the schema `written`, as `current` sees it, without its deletion vector.
pub fn describe(
    folder: &Folder,
    entry: &Arc<Entry>,
    written: &Arc<Schema>,
    current: &Schema,
    wanted: &StatsRequest,
) -> Result<DataFile> {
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
        location: folder.data_path(written, entry)?,
        size_bytes,
        row_count,
        partition_label: partition::label(current, &group.partition).into(),
        stats: stats::decode(meta, written, current, &group.partition, wanted),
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

pub fn with_vector(file: DataFile, vector: Option<&Vector>) -> Result<DataFile> {
    let Some(vector) = vector else { return Ok(file) };
    Ok(DataFile {
        delete_keys: vec![format!("{}@{}", vector.location, vector.range.offset).into()],
        deleted_row_count: vector.range.cardinality.and_then(|count| count.try_into().ok()),
        native: Arc::new(Stored { vector: Some(vector.clone()), ..Stored::of(&file)?.clone() }),
        ..file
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
