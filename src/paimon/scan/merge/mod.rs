//! Turns data files into rows where a plain Parquet scan cannot: files whose keys overlap, files that hold different
//! columns of the same rows, and files in another format.
//!
//! [`function`] says what the versions of one key become, and [`runs`] applies it to sorted streams of any origin.

mod aggregate;
mod aggregation;
pub mod base;
pub mod changes;
mod data_evolution;
mod file;
mod function;
pub mod keys;
pub mod layers;
mod merged_row;
mod order;
mod partial_update;
mod paths;
mod retractions;
pub mod runs;
pub mod sources;
mod step;
#[cfg(test)]
mod tests;
mod value;

use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch};
use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_datafile::read::{BatchStream, ColumnPath};
use boathouse_table::{DataFile, MergedSplit};
use futures::{StreamExt, TryStreamExt, stream};

pub use self::aggregate::check_function_name;
pub use self::file::FileReader;
pub use self::function::MergeFunction;
pub use self::order::{Origin, Role};
use self::paths::Wanted;
use self::sources::Source;
use crate::scan::splits::{members, sections};
use crate::spec::schema::Schema;

pub const INSERT: i8 = 0;
pub const UPDATE_BEFORE: i8 = 1;
pub const UPDATE_AFTER: i8 = 2;
pub const TOMBSTONE: i8 = 3;

pub fn is_retraction(kind: i8) -> bool {
    matches!(kind, UPDATE_BEFORE | TOMBSTONE)
}

/// The last column of rows that are [for storage](MergeFunction::for_storage).
pub fn kinds_of(rows: &RecordBatch) -> &Int8Array {
    rows.column(rows.num_columns() - 1).as_primitive()
}

/// The rows of a split's files, which share a bucket, always in the same order. With a primary key, that is key order.
pub async fn read(
    reader: FileReader,
    schema: &Schema,
    split: &MergedSplit,
    columns: Vec<ColumnPath>,
) -> Result<BatchStream> {
    let picks_rows = schema.has_key() && !schema.combines_versions();
    let wanted = Wanted::new(columns, picks_rows && members(&split.files)?.iter().all(|(_, file)| file.is_plain()));
    let reader = FileReader { carried: wanted.carried.clone().into(), keys: split.keys.clone().into(), ..reader };
    let rows = if !split.base().is_empty() {
        base::merge_others(&reader, schema, split, &wanted.fields).await?
    } else if schema.has_key() {
        merge_by_key(&reader, schema, &split.files, &wanted.fields)?
    } else if schema.has_data_evolution() {
        data_evolution::read(&reader, &split.files, &wanted.fields)?
    } else {
        let fields: Arc<[Field]> = wanted.fields.as_slice().into();
        let files = stream::iter(split.files.clone()).then(move |file| reader.clone().live_rows(file, fields.clone()));
        files.try_flatten().map_ok(|(rows, _)| rows).boxed()
    };
    Ok(rows.map(move |rows| wanted.of_merged(&rows?)).boxed())
}

/// The live rows of some files of a bucket, of those keys that `reader` wants.
pub fn merge_by_key(
    reader: &FileReader,
    schema: &Schema,
    files: &[Arc<DataFile>],
    fields: &[Field],
) -> Result<BatchStream> {
    let function = Arc::new(MergeFunction::new(schema, fields)?.carrying(&reader.carried));
    let mut files = members(files)?;
    reader.prune(&mut files)?;
    let sections = sections(files).into_iter().map(|section| section.into_iter().map(|(file, _)| file.clone()));
    let (sections, reader): (Vec<Vec<_>>, _) = (sections.map(Iterator::collect).collect(), reader.clone());
    let merge = move |files: Vec<Arc<DataFile>>| -> Result<BatchStream> {
        let runs = sources::open(&function, &[Source { files: &files, role: Role::New, reader: &reader }])?;
        Ok(runs::merge(function.clone(), runs, reader.batch_size, &reader.pool))
    };
    Ok(stream::iter(sections).map(merge).try_flatten().boxed())
}
