//! Stores newly deleted positions: as deletion vectors in version 3, and as position delete files in version 2.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_base::schema::arrow_schema;
use boathouse_datafile::{FileLayout, ParquetWriter, StatsMode};
use boathouse_storage::Uncommitted;
use datafusion_common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use uuid::Uuid;

use crate::IO_CONCURRENCY;
use crate::scan::{FileRecord, position_delete_fields, read_positions};
use crate::spec::manifest::{Content, ContentFile, PUFFIN};
use crate::spec::puffin::PuffinWriter;
use crate::state::TableState;
use crate::table::IcebergTable;
use crate::writer::{as_written, new_location};

const BATCH_ROWS: usize = 8192;

/// Whether a data file's new deletes take over those that `old` has for it. A vector must take over all positions.
/// A position delete file takes over those that serve no other data file, so that they do not pile up.
pub fn absorbs(state: &TableState, old: &ContentFile) -> bool {
    old.content == Content::PositionDeletes && (state.metadata().format_version >= 3 || old.only_target().is_some())
}

/// Returns one new delete file or vector for each target.
pub async fn write(
    table: &IcebergTable,
    targets: &[(&FileRecord, &RoaringTreemap)],
    files: &Uncommitted,
) -> Result<Vec<ContentFile>> {
    let merges: Vec<_> = targets.iter().map(|&(record, positions)| merged(table, record, positions)).collect();
    let merges: Vec<_> = stream::iter(merges).buffered(IO_CONCURRENCY).try_collect().await?;
    if merges.is_empty() {
        return Ok(Vec::new());
    }
    if table.state.metadata().format_version >= 3 {
        return write_vectors(&table.state, merges, files).await;
    }
    let layout = position_delete_layout(&table.state)?;
    let writes: Vec<_> = merges.into_iter().map(|merge| write_listed(&table.state, merge, &layout, files)).collect();
    // Every write runs to its end, so that none creates its file after a failure has been cleaned up.
    stream::iter(writes).buffered(IO_CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
}

pub fn position_delete_layout(state: &TableState) -> Result<Arc<FileLayout>> {
    let layout = state.options().layout(position_delete_fields())?;
    // Readers that predate `referenced_data_file` match a delete file to its data file by whole bounds on the path.
    Ok(Arc::new(FileLayout { default_stats_mode: StatsMode::Full, stats_modes: Default::default(), ..layout }))
}

/// A delete file that still lacks its place, and its positions.
type Merged = (ContentFile, RoaringTreemap);

async fn merged(table: &IcebergTable, record: &FileRecord, new: &RoaringTreemap) -> Result<Merged> {
    let data = &record.entry.file;
    let absorbed: Vec<_> = record.deletes.iter().filter(|old| absorbs(&table.state, &old.entry.file)).collect();
    let positions = read_positions(table, &data.path, &absorbed).await? | new;
    let file = ContentFile {
        content: Content::PositionDeletes,
        spec_id: data.spec_id,
        partition: data.partition.clone(),
        record_count: positions.len(),
        referenced_data_file: Some(data.path.clone()),
        ..ContentFile::default()
    };
    Ok((file, positions))
}

async fn write_vectors(state: &TableState, merges: Vec<Merged>, files: &Uncommitted) -> Result<Vec<ContentFile>> {
    let path = format!("{}/{}-deletes.puffin", state.version.data_folder(), Uuid::now_v7());
    let size_bytes = merges.iter().map(|(_, positions)| 256 + positions.serialized_size()).sum();
    let (puffin, mut vectors) = cpu::run_if_large(size_bytes, move || {
        let mut puffin = PuffinWriter::new();
        let place = |(file, positions): Merged| {
            let range = puffin.add(file.referenced_data_file.as_deref().unwrap_or_default(), &positions)?;
            Ok(ContentFile {
                content_offset: Some(range.start),
                content_size_bytes: Some(range.end - range.start),
                ..file
            })
        };
        let vectors = merges.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        Ok((puffin.finish(), vectors))
    })
    .await?;
    for vector in &mut vectors {
        (vector.path, vector.format, vector.size_bytes) = (path.clone(), PUFFIN.into(), puffin.len() as u64);
    }
    files.track(&path);
    state.storage().write(&path, puffin.into()).await?;
    Ok(vectors)
}

async fn write_listed(
    state: &TableState,
    (file, positions): Merged,
    layout: &Arc<FileLayout>,
    files: &Uncommitted,
) -> Result<ContentFile> {
    let path = new_location(state, state.spec(file.spec_id)?, &file.partition, "-deletes.parquet");
    files.track(&path);
    let mut writer = ParquetWriter::create(state.storage(), &path, layout.clone()).await?;
    let (schema, target) = (arrow_schema(&layout.fields), ScalarValue::Utf8View(file.referenced_data_file.clone()));
    let mut positions = positions.into_iter().map(|position| position as i64).peekable();
    while positions.peek().is_some() {
        let batch = Int64Array::from(positions.by_ref().take(BATCH_ROWS).collect::<Vec<_>>());
        let columns = vec![target.to_array_of_size(batch.len())?, Arc::new(batch)];
        writer.write(RecordBatch::try_new(schema.clone(), columns)?).await?;
    }
    as_written(ContentFile { path, ..file }, &writer.finish().await?, &layout.fields)
}
