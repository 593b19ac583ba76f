//! Compaction: select the files, route each to copying or re-encoding, write the outputs, and count their rows.

mod batches;
mod keyed;
mod options;
mod report;
mod route;
mod select;
mod splice;
mod tiers;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use tokio::sync::Semaphore;

use self::options::Options;
pub use self::report::compaction_schema;
pub use self::tiers::choose_tiers;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_datafile::copy::{Shape, SourceFile};
use boathouse_datafile::{FileLayout, ShreddingMode};
use boathouse_query::exec::{self, Rewrite, SortKey};
use boathouse_storage::Uncommitted;
use boathouse_table::{
    Change, DataFile, ExtraColumns, Native, Operation, Properties, ScanFilter, Split, Strategy, TableRef, TableWriter,
};

use self::report::Report;
use self::route::{Plan, Route};
use self::select::{RunKind, Selector};

/// Each run is parallel in itself. A few at once hide the wait for storage when partitions are small.
const MAX_CONCURRENT_RUNS: usize = 4;
/// Of the memory limit, for what a run reads ahead and has not yet written.
const BYTES_PER_RUN: usize = 256 << 20;
/// The descriptions of one batch's files take up to this part of the memory limit.
const FILE_LIST_DIVISOR: usize = 4;

pub struct CompactRequest {
    /// A split is considered if it passes one of these, and `is_wanted`. With a primary key, so is its whole bucket.
    pub filters: Vec<ScanFilter>,
    pub is_wanted: Arc<dyn Fn(&DataFile) -> bool + Send + Sync>,
    /// As the user gave them. An unknown one is an error.
    pub options: Properties,
    pub order_by: Vec<SortKey>,
    /// For a primary-key table.
    pub strategy: Strategy,
}

impl CompactRequest {
    pub fn of_table(strategy: Strategy) -> Self {
        let (filters, options) = (vec![ScanFilter::default()], Properties::new());
        Self { filters, is_wanted: Arc::new(|_| true), options, order_by: Vec::new(), strategy }
    }
}

/// A compaction that is written, and not yet committed.
pub struct Compaction {
    /// Empty if there was nothing to do.
    pub change: Change,
    /// One row of [`compaction_schema`].
    pub report: RecordBatch,
}

/// What the runs of one compaction share.
struct Job {
    table: TableRef,
    options: Options,
    order_by: Vec<SortKey>,
    writer: Arc<dyn TableWriter>,
    /// The writer's, with this compaction's target size, and shredded as the table's newest large file is.
    layout: Arc<FileLayout>,
    own_shape: Arc<Shape>,
    footer_permits: Semaphore,
    context: Arc<TaskContext>,
    files: Arc<Uncommitted>,
}

/// What one run wrote.
#[derive(Default)]
struct Outputs {
    files: Vec<Arc<DataFile>>,
    native: Option<Native>,
    copied_row_groups: u64,
    reencoded_row_groups: u64,
    decoded_row_count: u64,
}

pub async fn compact(
    table: &TableRef,
    request: &CompactRequest,
    context: Arc<TaskContext>,
    files: &Arc<Uncommitted>,
) -> Result<Compaction> {
    if let Some(tree) = table.merge_tree() {
        return keyed::compact(table, tree, request, context, files).await;
    }
    let job = Arc::new(Job::new(table, request, context, files).await?);
    let no_rows = RecordBatch::new_empty(arrow_schema(&table.definition().fields));
    let selector = Selector { options: job.options, request, spec_id: job.writer.route(&no_rows).await?.spec_id };
    let candidates = selector.candidates(table, job.limit_bytes() / FILE_LIST_DIVISOR).await?;
    let run_count = (job.limit_bytes() / BYTES_PER_RUN).clamp(1, MAX_CONCURRENT_RUNS);
    let (mut change, mut report) = (Change::new(Operation::Compact), Report::default());
    for batch in candidates.batches() {
        let reservation = MemoryConsumer::new("the list of files to compact").register(job.context.memory_pool());
        let plans = route::plan(&job, selector.runs(table, &batch, &reservation).await?).await?;
        let writes: Vec<_> = plans.iter().map(|plan| write(&job, plan)).collect();
        let outputs: Vec<Outputs> = futures::stream::iter(writes).buffered(run_count).try_collect().await?;

        report.add(&plans, &outputs);
        let inputs = plans.into_iter().flat_map(|plan| plan.inputs).map(|(split, _)| split);
        change.removed.extend(table, inputs.collect()).await?;
        for Outputs { files, native, .. } in outputs {
            change.added.extend(files);
            change.native = change.native.or(native);
        }
    }
    change.native = change.native.or_else(|| job.writer.finish());
    let retired_deletes = table.retired_delete_count(&change.removed).await?;
    Ok(Compaction { report: report.finish(retired_deletes)?, change })
}

impl Job {
    fn limit_bytes(&self) -> usize {
        boathouse_base::memory::limit_bytes(self.context.memory_pool().as_ref())
    }

    async fn new(
        table: &TableRef,
        request: &CompactRequest,
        context: Arc<TaskContext>,
        files: &Arc<Uncommitted>,
    ) -> Result<Self> {
        let options = Options::new(&request.options, table)?;
        table.check_writable()?;
        let extra = if table.has_row_lineage() { ExtraColumns::RowLineage } else { ExtraColumns::None };
        let writer = table.writer(Operation::Compact, extra).await?;
        let target_file_size_bytes = options.target_file_size_bytes;
        let mut layout = FileLayout { target_file_size_bytes, ..FileLayout::clone(writer.layout()) };
        layout.shredding_mode = layout.shredding_mode.for_compaction();
        if let ShreddingMode::Inferred { inference, .. } = &layout.shredding_mode {
            layout.shredded = inference.latest(&layout.fields).await?;
        }
        let layout = Arc::new(layout);
        Ok(Self {
            table: table.clone(),
            order_by: request.order_by.clone(),
            own_shape: Arc::new(Shape::of_layout(&layout)?),
            footer_permits: Semaphore::new(options.footer_reads),
            files: files.clone(),
            options,
            writer,
            layout,
            context,
        })
    }

    fn source_file(&self, file: &DataFile) -> SourceFile {
        SourceFile {
            storage: self.table.storage().clone(),
            location: file.location.clone(),
            size_bytes: file.size_bytes,
            row_count: file.row_count,
            stats: file.stats.clone(),
            first_row_id: file.first_row_id,
            sequence_number: file.sequence_number,
        }
    }
}

fn input_files(plan: &Plan) -> impl Iterator<Item = &Arc<DataFile>> {
    plan.inputs.iter().flat_map(|(split, _)| split.files())
}

async fn write(job: &Arc<Job>, plan: &Plan) -> Result<Outputs> {
    let Some(first) = input_files(plan).next() else { return Ok(Outputs::default()) };
    let mut outputs = match plan.inputs.iter().any(|(_, route)| matches!(route, Route::Copy(_))) {
        true => splice::splice(job, &first.group, &plan.inputs).await?,
        false => reencode(job, plan).await?,
    };
    check_row_count(job, plan, &outputs).await?;
    if plan.kind == RunKind::Ordered {
        // This puts the outputs where the inputs were in their bucket.
        outputs.files.iter_mut().for_each(|file| Arc::make_mut(file).sequence_number = first.sequence_number);
    }
    Ok(outputs)
}

async fn reencode(job: &Job, plan: &Plan) -> Result<Outputs> {
    let rewrite = Rewrite {
        operation: Operation::Compact,
        splits: plan.inputs.iter().map(|(split, _)| (split.clone(), RoaringTreemap::new())).collect(),
        order_by: job.order_by.clone(),
        layout: Some(job.layout.clone()),
    };
    let rewritten = exec::rewrite(&job.table, rewrite, job.context.clone(), &job.files).await?;
    Ok(Outputs {
        files: rewritten.change.added,
        native: rewritten.change.native,
        copied_row_groups: 0,
        reencoded_row_groups: rewritten.row_groups_written,
        decoded_row_count: rewritten.rows_read,
    })
}

/// The outputs must hold every row that was copied or decoded, and those must be as many as metadata says.
async fn check_row_count(job: &Job, plan: &Plan, outputs: &Outputs) -> Result<()> {
    let (mut copied, mut to_decode) = (0, Some(0));
    for (split, route) in &plan.inputs {
        match (split, route) {
            (Split::File(file), Route::Copy(_)) => copied += file.row_count,
            (Split::File(file), _) => to_decode = to_decode.zip(live_row_count(job, file).await?).map(|(a, b)| a + b),
            (Split::Merged(_), _) => to_decode = None,
        }
    }
    let expected = copied + to_decode.unwrap_or(outputs.decoded_row_count);
    let written: u64 = outputs.files.iter().map(|file| file.row_count).sum();
    if written == expected {
        return Ok(());
    }
    Err(Error::corrupt(format!(
        "compaction of {} stopped: its inputs should hold {expected} rows, and its outputs hold {written}. \
         The table is unchanged.",
        job.table.name()
    )))
}

/// `None` if only reading the rows can tell.
async fn live_row_count(job: &Job, file: &DataFile) -> Result<Option<u64>> {
    if file.delete_keys.is_empty() {
        return Ok(Some(file.row_count));
    }
    let deletes = job.table.deletes(file).await?;
    let deleted = file.row_count.checked_sub(1).map_or(0, |last| deletes.positions.rank(last));
    Ok(deletes.equalities.is_empty().then_some(file.row_count - deleted))
}
