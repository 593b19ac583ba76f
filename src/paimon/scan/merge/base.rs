//! Reads a large sorted run with a few changes at nearly the speed of that run alone.
//!
//! Only the keys that the small files have are merged. The engine scans the large run, the split's base, like a plain file,
//! without the positions of those keys. Both results are kept, since files never change.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int8Type;
use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_datafile::read::BatchStream;
use boathouse_table::{DataFile, Fingerprint, MergedSplit};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::keys::range_of;
use super::order::{Part, in_order};
use super::sources::{self, Source};
use super::{FileReader, MergeFunction, Role, is_retraction, merge_by_key, runs};
use crate::scan::files::Stored;
use crate::scan::splits::members;
use crate::spec::schema::{Schema, row_kind_field};

/// See [`boathouse_table::MergeTree::changed_positions`].
pub async fn changed_positions(
    reader: &FileReader,
    schema: &Schema,
    split: &MergedSplit,
    file: &Arc<DataFile>,
) -> Result<Arc<RoaringTreemap>> {
    let key = Fingerprint::of(&("positions", contents(std::slice::from_ref(file))?, contents(split.others())?));
    if let Some(positions) = reader.caches.merged(key) {
        return Ok(positions);
    }
    let mut positions = Arc::unwrap_or_clone(retractions(reader, file).await?);
    let wanted = reader.narrowed(split.keys.iter().filter(|_| is_selective(split)).cloned());
    let wanted = wanted.narrowed(range_of(schema, Stored::of(file)?)?);
    if let Some(keys) = wanted.keys_in(schema, split.others()).await? {
        let function = Arc::new(MergeFunction::new(schema, &[])?);
        let base = Source { files: std::slice::from_ref(file), role: Role::Older, reader: &wanted.narrowed([keys]) };
        let runs =
            sources::open(&function, &[base, Source { files: split.others(), role: Role::New, reader: &wanted }])?;
        let mut steps = runs::steps(runs, &reader.pool, |parts| Ok(shared_positions(parts)));
        while let Some(shared) = steps.try_next().await? {
            positions.extend(shared);
        }
    }
    let size_bytes = 2 * positions.serialized_size();
    Ok(if is_selective(split) { Arc::new(positions) } else { reader.caches.keep_merged(key, positions, size_bytes) })
}

/// Those of the base's rows whose keys the other files have too.
fn shared_positions(parts: &[Part<'_>]) -> Vec<u64> {
    let versions = in_order(parts);
    let shared = versions.chunk_by(|left, right| left.key == right.key).filter(|versions| versions.len() > 1).flatten();
    let places = shared.map(|version| (parts[version.place.0].0, version.place.1));
    places.filter(|(batch, _)| batch.origin.role == Role::Older).map(|(batch, row)| batch.position(row)).collect()
}

async fn retractions(reader: &FileReader, file: &Arc<DataFile>) -> Result<Arc<RoaringTreemap>> {
    if !Stored::of(file)?.may_hold_tombstones() {
        return Ok(Arc::default());
    }
    let key = Fingerprint::of(&("retractions", &file.location, &file.delete_keys));
    if let Some(positions) = reader.caches.merged(key) {
        return Ok(positions);
    }
    let mut found = RoaringTreemap::new();
    let mut batches = reader.clone().live_rows(file.clone(), [row_kind_field()].into()).await?;
    while let Some((rows, positions)) = batches.try_next().await? {
        let kinds = rows.column(0).as_primitive::<Int8Type>().values().iter().zip(positions.values());
        found.extend(kinds.filter(|(kind, _)| is_retraction(**kind)).map(|(_, position)| position));
    }
    let size_bytes = 2 * found.serialized_size();
    Ok(reader.caches.keep_merged(key, found, size_bytes))
}

/// The live rows of the keys that the split's other files have.
pub async fn merge_others(
    reader: &FileReader,
    schema: &Schema,
    split: &MergedSplit,
    fields: &[Field],
) -> Result<BatchStream> {
    if is_selective(split) {
        return merge(reader, schema, split, fields).await;
    }
    let key = Fingerprint::of(&(contents(&split.files)?, split.base_count, schema.id(), fields, &reader.carried));
    let all_keys = FileReader { keys: Arc::default(), ..reader.clone() };
    reader.cached(key, merge(&all_keys, schema, split, fields)).await
}

async fn merge(reader: &FileReader, schema: &Schema, split: &MergedSplit, fields: &[Field]) -> Result<BatchStream> {
    let newest_in_base = members(split.base())?.iter().map(|(_, file)| file.entry.file.max_sequence).max();
    let oldest_in_others = members(split.others())?.iter().map(|(_, file)| file.entry.file.min_sequence).min();
    let options = &schema.options;
    let goes_by_sequence = schema.last_write_wins() && !options.is_on("sequence.snapshot-ordering");
    if goes_by_sequence && !options.ignores_deletes() && newest_in_base < oldest_in_others {
        return merge_by_key(reader, schema, split.others(), fields);
    }
    let Some(keys) = reader.keys_in(schema, split.others()).await? else { return Ok(stream::empty().boxed()) };
    let function = Arc::new(MergeFunction::new(schema, fields)?.carrying(&reader.carried));
    let base = Source { files: split.base(), role: Role::Older, reader: &reader.narrowed([keys]) };
    let runs = sources::open(&function, &[base, Source { files: split.others(), role: Role::New, reader }])?;
    Ok(runs::merge(function, runs, reader.batch_size, &reader.pool))
}

/// Whether so few keys are wanted that working out the results for all, to keep them, would cost much more.
fn is_selective(split: &MergedSplit) -> bool {
    split.keys.iter().any(|keys| keys.is_points && keys.is_sorted)
}

/// All that a merge of `files` depends on.
fn contents(files: &[Arc<DataFile>]) -> Result<Vec<impl Hash>> {
    files.iter().map(|file| Ok((&*file.location, &*file.delete_keys, Stored::of(file)?.level()))).collect()
}
