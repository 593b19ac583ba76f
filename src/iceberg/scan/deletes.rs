//! Reads deletion vectors, position deletes and equality deletes.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::{BatchStream, read_file};
use boathouse_table::{DataFile, Deletes, EqualityDeletes, deletion_vector};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::{DeleteFile, FileRecord};
use crate::IO_CONCURRENCY;
use crate::cache::PositionDeletes;
use crate::spec::manifest::{Content, ContentFile, DELETE_PATH_ID, DELETE_POSITION_ID, PARQUET, PUFFIN};
use crate::spec::schema::path_to;
use crate::state::TableState;
use crate::table::IcebergTable;

pub fn position_delete_fields() -> Vec<Field> {
    vec![
        Field::new("file_path", Type::String).with_id(DELETE_PATH_ID).with_nullable(false),
        Field::new("pos", Type::BigInt).with_id(DELETE_POSITION_ID).with_nullable(false),
    ]
}

pub(super) fn check_readable(file: &ContentFile, format: &str) -> Result<()> {
    let refusal = match file {
        _ if file.format != format => format!("{} files are not supported", file.format),
        ContentFile { key_metadata: Some(_), .. } => "encryption is not supported".into(),
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("cannot read {}: {refusal}", file.path)))
}

pub async fn read_deletes(table: &IcebergTable, file: &DataFile) -> Result<Deletes> {
    let deletes = FileRecord::of(file)?.deletes.iter();
    let (equalities, positions): (Vec<_>, Vec<_>) =
        deletes.partition(|delete| delete.entry.file.content == Content::EqualityDeletes);
    let reads: Vec<_> = equalities.into_iter().map(|delete| read_equalities(table, delete)).collect();
    let equalities = stream::iter(reads).buffered(IO_CONCURRENCY).try_collect().await?;
    Ok(Deletes { positions: read_positions(table, &file.location, &positions).await?, equalities })
}

/// What these vectors and position delete files delete from one data file.
pub async fn read_positions(table: &IcebergTable, path: &str, deletes: &[&Arc<DeleteFile>]) -> Result<RoaringTreemap> {
    let reads: Vec<_> = deletes.iter().map(|delete| read_position_file(table, delete)).collect();
    let files: Vec<_> = stream::iter(reads).buffered(IO_CONCURRENCY).try_collect().await?;
    Ok(files.iter().filter_map(|file| file.get(path)).fold(RoaringTreemap::new(), |all, more| all | more))
}

async fn read_position_file(table: &IcebergTable, delete: &DeleteFile) -> Result<Arc<PositionDeletes>> {
    let (cache, key) = (&table.catalog.caches.positions, table.file_key(&delete.key));
    if let Some(known) = cache.get(&key) {
        return Ok(known);
    }
    let file = &delete.entry.file;
    let positions = if file.is_vector() { read_vector(table, file).await? } else { read_listed(table, file).await? };
    let weight: usize = positions.iter().map(|(path, rows)| 2 * path.len() + 256 + rows.serialized_size()).sum();
    let positions = Arc::new(positions);
    cache.insert(key, positions.clone(), weight as u64);
    Ok(positions)
}

async fn read_vector(table: &IcebergTable, file: &ContentFile) -> Result<PositionDeletes> {
    check_readable(file, PUFFIN)?;
    let (Some(target), Some(offset), Some(size)) =
        (&file.referenced_data_file, file.content_offset, file.content_size_bytes)
    else {
        return Err(Error::corrupt(format!("the manifest entry of a deletion vector in {} is incomplete", file.path)));
    };
    let blob = table.state.storage().read_range(&file.path, offset..offset.saturating_add(size)).await?;
    let cardinality = file.record_count;
    let positions = cpu::run_if_large(blob.len(), move || deletion_vector::decode(&blob, Some(cardinality))).await;
    Ok([(target.clone(), positions.map_err(|error| error.context(format_args!("file {}", file.path)))?)].into())
}

async fn read_listed(table: &IcebergTable, file: &ContentFile) -> Result<PositionDeletes> {
    let mut batches = read_rows(table, file, &position_delete_fields()).await?;
    let mut positions = PositionDeletes::new();
    let damaged = || Error::corrupt(format!("file {} holds a position delete without a path or position", file.path));
    while let Some(batch) = batches.try_next().await? {
        let mut rows =
            batch.column(0).as_string_view().iter().zip(batch.column(1).as_primitive::<Int64Type>()).peekable();
        // Rows are sorted by path, so the map is searched once for each run.
        while let Some(&(path, _)) = rows.peek() {
            let deleted = positions.entry(path.ok_or_else(damaged)?.into()).or_default();
            while let Some((_, position)) = rows.next_if(|(next, _)| *next == path) {
                deleted.insert(position.and_then(|position| u64::try_from(position).ok()).ok_or_else(damaged)?);
            }
        }
    }
    Ok(positions)
}

async fn read_equalities(table: &IcebergTable, delete: &DeleteFile) -> Result<Arc<EqualityDeletes>> {
    let cache = &table.catalog.caches.equalities;
    let key = (table.file_key(&delete.key), table.state.schema.schema_id);
    if let Some(known) = cache.get(&key) {
        return Ok(known);
    }
    let file = &delete.entry.file;
    let in_file = |error: Error| error.context(format_args!("file {}", file.path));
    if file.equality_ids.is_empty() {
        return Err(in_file(Error::corrupt("its equality deletes name no column")));
    }
    let fields = file.equality_ids.iter().map(|id| equality_field(&table.state, *id));
    let fields = fields.collect::<Result<Vec<_>>>().map_err(in_file)?;
    let rows: Vec<_> = read_rows(table, file, &fields).await?.try_collect().await?;
    let weight = rows.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() + 1024;
    let equalities = Arc::new(EqualityDeletes { fields, rows });
    cache.insert(key, equalities.clone(), weight as u64);
    Ok(equalities)
}

/// Deletes by a column still apply after it is dropped, so older schemas are searched too.
fn equality_field(state: &TableState, id: i32) -> Result<Field> {
    let older = state.metadata().schemas.iter().rev().filter_map(|schema| schema.fields().ok());
    for mut fields in std::iter::once(state.definition.fields.clone()).chain(older) {
        match path_to(&fields, id).as_deref() {
            Some(&[index]) => return Ok(fields.swap_remove(index)),
            Some(_) => return Err(Error::unsupported("equality deletes by a field inside a struct are not supported")),
            None => {}
        }
    }
    Err(Error::corrupt(format!("it deletes by the field id {id}, which no schema of the table has")))
}

pub async fn read_rows(table: &IcebergTable, file: &ContentFile, fields: &[Field]) -> Result<BatchStream> {
    check_readable(file, PARQUET)?;
    read_file(table.state.storage(), &file.path, file.size_bytes, &table.state.columns, fields, BatchSize::DEFAULT)
        .await
}
