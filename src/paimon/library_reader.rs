//! Reads through the `paimon` crate what only it can: the other merge engines, and ORC or Avro files.
//!
//! The crate gets a scratch folder on local disk and never the catalog's storage. Remote files are copied there.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use apache_avro::Schema as AvroSchema;
use apache_avro::types::Value as AvroValue;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use paimon::spec::{BinaryRow, DataFileMeta, TableSchema};
use paimon::{DataSplit, DeletionFile, TableRead};
use serde_json::json;
use tempfile::TempDir;

use super::avro;
use super::folder::Folder;
use super::manifest::{FileMeta, Stats};
use super::schema::Schema;
use super::snapshot::to_json;
use super::splits::members;
use crate::datafile::read::BatchStream;
use crate::error::{Error, Result};
use crate::schema::{Field, arrow_schema};
use crate::table::DataFile;
use crate::{cpu, storage, variant};

pub async fn read(folder: &Folder, schema: &Schema, files: &[Arc<DataFile>], fields: &[Field]) -> Result<BatchStream> {
    let names: Vec<&str> = files.iter().take(3).map(|file| file.location.as_str()).collect();
    let place = format!("reading {}{}", names.join(", "), if files.len() > names.len() { " and others" } else { "" });
    let damaged = Error::corrupt(format!("{place}: the bytes are damaged"));
    let failed = move |cause: paimon::Error| match cause {
        paimon::Error::Unsupported { message } => Error::unsupported(format!("{place}: {message}")),
        other => Error::corrupt(format!("{place}: {other}")),
    };
    let scratch = Scratch::new(folder)?;
    let split = scratch.split(files).await?.build().map_err(&failed)?;

    let table_schema: TableSchema = serde_json::from_slice(&to_json(&schema.file)?).map_err(Error::unsupported)?;
    let stored = |field: &Field| table_schema.fields().iter().find(|stored| stored.id() == field.id).cloned();
    let mut read_type =
        fields.iter().map(stored).collect::<Option<Vec<_>>>().ok_or_else(|| Error::internal("no such column"))?;
    if read_type.is_empty() {
        read_type.extend(table_schema.fields().first().cloned());
    }
    let file_io = paimon::io::FileIOBuilder::new("file").build().map_err(&failed)?;
    let name = paimon::catalog::Identifier::new("scratch", "table");
    let table = paimon::Table::new(file_io, name, scratch.folder.location.clone(), table_schema, None);
    let batches = TableRead::new(&table, read_type, Vec::new()).to_arrow(&[split]).map_err(&failed)?;

    let output = arrow_schema(fields);
    // The crate's readers panic on some damaged files.
    let batches = AssertUnwindSafe(batches.map_err(failed)).catch_unwind();
    let conformed = batches.map(move |rows| rows.unwrap_or_else(|_| Err(damaged.clone()))).and_then(move |rows| {
        let (_in_use, output) = (&scratch, output.clone());
        cpu::run(move || {
            let columns =
                rows.columns().iter().zip(output.fields()).map(|(column, to)| conform(column, to.data_type()));
            let (columns, options) = (columns.collect::<Result<_>>()?, RecordBatchOptions::new());
            Ok(RecordBatch::try_new_with_options(output, columns, &options.with_row_count(Some(rows.num_rows())))?)
        })
    });
    Ok(conformed.boxed())
}

/// A table folder that holds only what one split needs.
struct Scratch {
    folder: Folder,
    _deleted_on_drop: TempDir,
}

impl Scratch {
    fn new(table: &Folder) -> Result<Self> {
        let directory = TempDir::with_prefix("boathouse-paimon-")?;
        let location = directory.path().to_string_lossy().into_owned();
        Ok(Self { folder: Folder { location, ..table.clone() }, _deleted_on_drop: directory })
    }

    async fn split(&self, files: &[Arc<DataFile>]) -> Result<paimon::DataSplitBuilder> {
        let mut split = DataSplit::builder().with_snapshot(1).with_bucket_path(self.folder.location.clone());
        let (mut metas, mut vectors, mut schema_ids) = (Vec::new(), Vec::new(), HashSet::new());
        for (file, stored) in members(files)? {
            if schema_ids.insert(stored.schema.id()) {
                let location = self.folder.schema_path(stored.schema.id());
                self.folder.storage.write_hint(&location, to_json(&stored.schema.file)?).await?;
            }
            let (location, size_bytes) = self.readable(file).await?;
            metas.push(library_meta(&stored.entry.file, location, size_bytes)?);
            vectors.push(match &stored.vector {
                Some(vector) => {
                    let (location, range) =
                        (self.local(&vector.location, vector.file_size_bytes).await?, &vector.range);
                    Some(DeletionFile::new(location, range.offset.into(), range.size_bytes.into(), range.cardinality))
                }
                None => None,
            });
            let partition = BinaryRow::from_serialized_bytes(&stored.entry.partition).map_err(Error::corrupt)?;
            split = split.with_partition(partition).with_bucket(stored.entry.bucket);
        }
        if vectors.iter().any(Option::is_some) {
            split = split.with_data_deletion_files(vectors);
        }
        Ok(split.with_data_files(metas).with_raw_convertible(false))
    }

    /// The location and size of the data file in a form that the crate reads correctly.
    async fn readable(&self, file: &DataFile) -> Result<(String, u64)> {
        let location = file.location.clone();
        if !location.ends_with(".avro") {
            return Ok((self.local(&location, file.size_bytes).await?, file.size_bytes));
        }
        let copy = self.folder.path(location.rsplit('/').next().unwrap_or_default());
        let bytes = self.folder.read_sized(&location, Some(file.size_bytes as i64)).await?;
        let bytes = cpu::run(move || avro::guarded(&location, || with_bare_records(bytes))).await?;
        let size_bytes = bytes.len() as u64;
        self.folder.storage.write_hint(&copy, bytes).await?;
        Ok((copy, size_bytes))
    }

    async fn local(&self, location: &str, size_bytes: u64) -> Result<String> {
        let location = storage::normalize(location)?;
        if location.starts_with('/') {
            return Ok(location);
        }
        let copy = self.folder.path(location.rsplit('/').next().unwrap_or_default());
        if !self.folder.exists(&copy).await? {
            self.folder.copy(&location, &copy, size_bytes).await?;
        }
        Ok(copy)
    }
}

/// Java wraps each row of an Avro file in a union with null, and the crate would read such a row as all NULLs.
fn with_bare_records(file: Bytes) -> apache_avro::AvroResult<Bytes> {
    let reader = apache_avro::Reader::new(&file[..])?;
    let AvroSchema::Union(union) = reader.writer_schema() else { return Ok(file.clone()) };
    let record = union.variants().iter().find(|variant| **variant != AvroSchema::Null).cloned();
    let record = record.unwrap_or(AvroSchema::Null);
    let mut writer = apache_avro::Writer::new(&record, Vec::new());
    for row in reader {
        match row? {
            AvroValue::Union(_, bare) => writer.append(*bare)?,
            other => writer.append(other)?,
        };
    }
    Ok(writer.into_inner()?.into())
}

/// The crate builds this record only through serde.
fn library_meta(file: &FileMeta, location: String, size_bytes: u64) -> Result<DataFileMeta> {
    let stats = |stats: &Stats| {
        let null_counts = stats.null_counts.as_deref().unwrap_or_default();
        json!({"_MIN_VALUES": stats.min_values, "_MAX_VALUES": stats.max_values, "_NULL_COUNTS": null_counts})
    };
    let meta = json!({
        "_FILE_NAME": file.name, "_FILE_SIZE": size_bytes, "_ROW_COUNT": file.row_count,
        "_MIN_KEY": file.min_key, "_MAX_KEY": file.max_key,
        "_KEY_STATS": stats(&file.key_stats), "_VALUE_STATS": stats(&file.value_stats),
        "_MIN_SEQUENCE_NUMBER": file.min_sequence, "_MAX_SEQUENCE_NUMBER": file.max_sequence,
        "_SCHEMA_ID": file.schema_id, "_LEVEL": file.level, "_EXTRA_FILES": [], "_EMBEDDED_FILE_INDEX": null,
        "_DELETE_ROW_COUNT": file.tombstone_count, "_VALUE_STATS_COLS": file.stats_columns,
        "_EXTERNAL_PATH": location, "_FIRST_ROW_ID": file.first_row_id, "_WRITE_COLS": file.written_columns,
    });
    serde_json::from_value(meta).map_err(Error::internal)
}

/// From the crate's Arrow types to ours, which have the same shape.
fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        _ if variant::is_variant(to) => variant::from_file(array)?,
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let children =
                array.as_struct().columns().iter().zip(fields).map(|(child, to)| conform(child, to.data_type()));
            Arc::new(StructArray::try_new(fields.clone(), children.collect::<Result<_>>()?, nulls)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let values = conform(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = array.as_map();
            let entries = conform(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries.as_struct().clone(),
                nulls,
                false,
            )?)
        }
        _ => cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}
