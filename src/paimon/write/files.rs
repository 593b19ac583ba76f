//! New data files: their layout, their names, and their manifest entries.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::read::FileRef;
use boathouse_datafile::{FileLayout, NEWEST_ENTRIES, NEWEST_MANIFESTS, StatsMode, WrittenFile, is_large_file};
use boathouse_table::{DataFile, FileGroup, NewFile, StatsRequest};
use futures::{FutureExt, TryStreamExt};

use crate::catalog::folder::{Folder, new_name};
use crate::catalog::state::TableState;
use crate::scan::describe::describe;
use crate::spec::manifest::{ADD, Entry, FileMeta, WRITTEN};
use crate::spec::schema::{KEY_PREFIX, Schema, row_kind_field, sequence_field};
use crate::spec::snapshot::now_ms;
use crate::spec::{row, stats};

/// The `sequence_number` of a new file of an append table, unless it takes the place of older files.
pub const AT_THE_END: i64 = -1;

/// A `_KEY_` column's id is this much above its column's.
const KEY_ID_OFFSET: i32 = i32::MAX / 2;

/// What all the files of a write or a compaction have in common.
#[derive(Clone)]
pub struct FileFactory {
    pub folder: Folder,
    pub schema: Arc<Schema>,
    pub layout: Arc<FileLayout>,
}

impl FileFactory {
    pub fn new(folder: &Folder, state: &Arc<TableState>) -> Result<Self> {
        let schema = state.schema.clone();
        let mut defaults = schema.file.fields.iter().zip(schema.fields());
        if let Some((stored, field)) =
            defaults.find(|(stored, field)| stored.has_default() && field.write_default.is_none())
        {
            let (name, default) = (&field.name, stored.default_value.as_deref().unwrap_or_default());
            return Err(Error::unsupported(format!(
                "column '{name}' has the default {default}, which is not a plain constant"
            )));
        }
        let table = (folder.clone(), state.clone());
        let newest_file = Box::new(move || newest_large_file(table.0.clone(), table.1.clone()).boxed());
        let layout = schema.options.layout(schema.fields(), schema.has_key())?;
        let mut layout = schema.options.with_shredding(layout, Some(newest_file))?;
        if schema.has_key() {
            let key_column = |field: &Field| {
                let column = Field::new(format!("{KEY_PREFIX}{}", field.name), field.data_type.clone());
                column.with_id(field.id.wrapping_add(KEY_ID_OFFSET)).with_nullable(false)
            };
            let keys: Vec<Field> = schema.key.fields.iter().map(key_column).collect();
            layout.stats_modes.extend(keys.iter().map(|key| (key.id, StatsMode::Full)));
            layout.fields.splice(..0, keys.into_iter().chain([sequence_field(), row_kind_field()]));
        }
        Ok(Self { folder: folder.clone(), schema, layout: Arc::new(layout) })
    }

    /// The entry of an empty file of new rows, on level 0.
    pub fn entry(&self, group: &FileGroup) -> Result<Entry> {
        let no_key = row::encode(&[], [])?;
        Ok(Entry {
            kind: ADD,
            partition: row::encode(&self.schema.partition.fields, group.partition.iter().map(Some))?,
            bucket: group.bucket.unwrap_or(0),
            total_buckets: self.schema.bucketing.total_buckets(),
            file: FileMeta {
                min_key: no_key.clone(),
                max_key: no_key,
                schema_id: self.schema.id(),
                tombstone_count: Some(0),
                source: Some(WRITTEN),
                ..FileMeta::default()
            },
        })
    }

    /// Gives the file of `entry` a name that starts with `prefix`.
    pub fn start(&self, mut entry: Entry, prefix: &str) -> Result<OpenFile> {
        entry.file.name = new_name(prefix) + ".parquet";
        Ok(OpenFile { factory: self.clone(), location: self.folder.data_path(&self.schema, &entry)?, entry })
    }

    pub fn describe(&self, new: Entry) -> Result<DataFile> {
        Ok(DataFile {
            sequence_number: AT_THE_END,
            ..describe(&self.folder, &Arc::new(new), &self.schema, &self.schema, &StatsRequest::default())?
        })
    }
}

/// Looks only through the newest manifests. A file that has since been removed will do.
async fn newest_large_file(folder: Folder, state: Arc<TableState>) -> Result<Option<FileRef>> {
    let mut entry_count = 0;
    for manifest in folder.manifests(state.snapshot.as_ref()).await?.chunks(1).rev().take(NEWEST_MANIFESTS) {
        let entries: Vec<Arc<Entry>> = folder.entries(manifest).try_concat().await?;
        let is_large = |file: &FileMeta| {
            file.name.ends_with(".parquet")
                && is_large_file(file.row_count.unsigned_abs(), file.size_bytes.unsigned_abs())
        };
        let large = entries.iter().filter(|entry| entry.kind == ADD && is_large(&entry.file));
        if let Some(entry) = large.max_by_key(|entry| entry.file.created_at_ms) {
            let location = folder.data_path(&state.schema, entry)?;
            return Ok(FileRef::new(&folder.storage, &location, entry.file.size_bytes.unsigned_abs()).ok());
        }
        entry_count += entries.len();
        if entry_count >= NEWEST_ENTRIES {
            break;
        }
    }
    Ok(None)
}

pub struct OpenFile {
    factory: FileFactory,
    location: String,
    pub entry: Entry,
}

impl NewFile for OpenFile {
    fn location(&self) -> &str {
        &self.location
    }

    fn finish(self: Box<Self>, written: WrittenFile) -> Result<DataFile> {
        let Self { factory, mut entry, .. } = *self;
        entry.file = FileMeta {
            size_bytes: written.size_bytes as i64,
            row_count: written.row_count as i64,
            key_stats: stats::encode(&factory.layout.fields[..factory.schema.key.fields.len()], &written.stats)?,
            value_stats: stats::encode(factory.schema.fields(), &written.stats)?,
            created_at_ms: Some(now_ms()),
            ..entry.file
        };
        factory.describe(entry)
    }
}
