//! Writes position deletes and deletion vectors again, since they name their data files by path.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringViewBuilder};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_datafile::ParquetWriter;
use boathouse_storage::Storage;
use futures::TryStreamExt;

use super::{Relocation, run_all};
use crate::commit::position_delete_layout;
use crate::scan::read_rows;
use crate::spec::manifest::{Content, ContentFile};
use crate::spec::manifest_list::ManifestFile;
use crate::spec::paths::NewDeleteFiles;
use crate::spec::puffin;
use crate::writer::as_written;

/// Equality deletes name no file, so they stay as they are.
pub(super) async fn rewrite_all(relocation: &Relocation<'_>, manifests: &[ManifestFile]) -> Result<NewDeleteFiles> {
    let listed = manifests.iter().filter(|manifest| manifest.holds_deletes).cloned().collect();
    let (mut batches, mut files) = (relocation.table.entries(listed), HashMap::new());
    while let Some(entries) = batches.try_next().await? {
        let positions = entries.into_iter().filter(|entry| entry.file.content == Content::PositionDeletes);
        files.extend(positions.map(|entry| (entry.file.path.clone(), entry.file)));
    }
    let writes = files.values().map(|file| rewrite(relocation, file)).collect();
    Ok(run_all(writes).await?.into_iter().collect())
}

async fn rewrite(relocation: &Relocation<'_>, old: &ContentFile) -> Result<(String, ContentFile)> {
    let new =
        if old.is_vector() { rewrite_vectors(relocation, old).await } else { rewrite_listed(relocation, old).await };
    Ok((old.path.clone(), new.map_err(|error| error.context(format_args!("delete file {}", old.path)))?))
}

async fn rewrite_vectors(relocation: &Relocation<'_>, old: &ContentFile) -> Result<ContentFile> {
    let copy = relocation.table.state.storage().clone();
    let file = copy.read(&old.path).await?;
    let new =
        cpu::run_if_large(file.len(), move || puffin::replace_paths(&file, |it| copy.actual_location(it))).await?;
    let (path, size_bytes) = (relocation.new_file_beside(&old.path, "", "-deletes.puffin")?, new.len() as u64);
    relocation.storage.write(&path, new.into()).await?;
    Ok(ContentFile { path, size_bytes, ..ContentFile::default() })
}

async fn rewrite_listed(relocation: &Relocation<'_>, old: &ContentFile) -> Result<ContentFile> {
    let (table, layout) = (relocation.table, position_delete_layout(&relocation.table.state)?);
    let mut batches = read_rows(table, old, &layout.fields).await?;
    let path = relocation.new_file_beside(&old.path, "", "-deletes.parquet")?;
    let mut writer = ParquetWriter::create(relocation.storage, &path, layout.clone()).await?;
    while let Some(batch) = batches.try_next().await? {
        let columns = vec![Arc::new(moved_paths(table.state.storage(), &batch)?.finish()), batch.column(1).clone()];
        writer.write(RecordBatch::try_new(arrow_schema(&layout.fields), columns)?).await?;
    }
    let new = as_written(ContentFile { path, ..ContentFile::default() }, &writer.finish().await?, &layout.fields)?;
    if new.record_count != old.record_count {
        let (found, listed) = (new.record_count, old.record_count);
        return Err(Error::corrupt(format!("it holds {found} deletes, and its manifest says {listed}")));
    }
    Ok(new)
}

fn moved_paths(copy: &Storage, deletes: &RecordBatch) -> Result<StringViewBuilder> {
    let old: Vec<_> = deletes.column(0).as_string_view().iter().collect();
    let mut new = StringViewBuilder::with_capacity(old.len()).with_deduplicate_strings();
    for run in old.chunk_by(|left, right| left == right) {
        let path = copy.actual_location(run[0].ok_or_else(|| Error::corrupt("a delete has no path"))?)?;
        run.iter().for_each(|_| new.append_value(&path));
    }
    Ok(new)
}
