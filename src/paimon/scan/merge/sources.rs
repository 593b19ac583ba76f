//! Opens data files as the sorted runs of a merge.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_table::DataFile;
use futures::{StreamExt, TryStreamExt, stream};

use super::FileReader;
use super::function::MergeFunction;
use super::order::{Origin, Role};
use super::runs::SortedRun;
use crate::scan::files::Stored;
use crate::scan::splits::{Member, compare_keys, members};
use crate::spec::manifest::WRITTEN;
use crate::spec::schema::sequence_field;

/// How many files of a run are opened ahead.
const FILES_AHEAD: usize = 4;
/// About what a row costs to prepare, in bytes of other work.
const ROW_WORK_BYTES: usize = 32;

/// Some files of a bucket that are read alike.
pub struct Source<'a> {
    pub files: &'a [Arc<DataFile>],
    pub role: Role,
    pub reader: &'a FileReader,
}

pub fn open(function: &Arc<MergeFunction>, sources: &[Source<'_>]) -> Result<Vec<SortedRun>> {
    let mut chains = Vec::new();
    for source in sources {
        let mut files = members(source.files)?;
        source.reader.prune(&mut files)?;
        chains.extend(sorted_runs(files).into_iter().map(|chain| (source, chain)));
    }
    let run_count = chains.len();
    let run = |(source, files): (&Source<'_>, Vec<Arc<DataFile>>)| {
        let (reader, role, function) = (source.reader.shared_among(run_count), source.role, function.clone());
        let open = move |file| sorted_batches(reader.clone(), function.clone(), file, role);
        stream::iter(files).map(open).buffered(FILES_AHEAD).try_flatten().boxed()
    };
    Ok(chains.into_iter().map(run).collect())
}

/// Chains files into the fewest runs whose files do not overlap.
fn sorted_runs(mut files: Vec<Member<'_>>) -> Vec<Vec<Arc<DataFile>>> {
    files.sort_by(|(_, left), (_, right)| compare_keys(&left.min_key, &right.min_key));
    let mut runs: Vec<(Vec<Arc<DataFile>>, &Stored)> = Vec::new();
    for (file, stored) in files {
        match runs.iter_mut().find(|(_, last)| compare_keys(&last.max_key, &stored.min_key).is_lt()) {
            Some((run, last)) => {
                run.push(file.clone());
                *last = stored;
            }
            None => runs.push((vec![file.clone()], stored)),
        }
    }
    runs.into_iter().map(|(run, _)| run).collect()
}

async fn sorted_batches(
    reader: FileReader,
    function: Arc<MergeFunction>,
    file: Arc<DataFile>,
    role: Role,
) -> Result<SortedRun> {
    let meta = &Stored::of(&file)?.entry.file;
    if function.orders_by_snapshot && meta.source.is_none() {
        return Err(Error::corrupt(format!(
            "file {}: 'sequence.snapshot-ordering' needs to know whether a compaction wrote it, and its \
             manifest does not say",
            file.location
        )));
    }
    // A commit puts its snapshot id in the manifest, since the rows were written before it had one.
    let snapshot_id = (function.orders_by_snapshot && meta.source == Some(WRITTEN)).then_some(meta.min_sequence);
    let origin = Origin { location: file.location.as_str().into(), level: meta.level, role };
    let sorted = reader.live_rows(file.clone(), function.inputs()).await?.and_then(move |(rows, positions)| {
        let (function, origin) = (function.clone(), origin.clone());
        cpu::run_if_large(rows.num_rows() * ROW_WORK_BYTES, move || {
            let rows = match snapshot_id {
                Some(id) => with_sequence(rows, &function.inputs(), id)?,
                None => rows,
            };
            Ok(function.prepare(rows, origin)?.at(positions))
        })
    });
    Ok(sorted.boxed())
}

fn with_sequence(rows: RecordBatch, fields: &[Field], sequence: i64) -> Result<RecordBatch> {
    let (schema, mut columns, row_count) = rows.into_parts();
    let position = fields.iter().position(|field| field.id == sequence_field().id);
    let position = position.ok_or_else(|| Error::internal("a merge reads no sequence numbers"))?;
    columns[position] = Arc::new(Int64Array::from_value(sequence, row_count));
    Ok(RecordBatch::try_new(schema, columns)?)
}
