//! The sink as plan nodes, so that it can stand below a stage boundary, and the gathering of what they wrote.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use boathouse_base::error::{Error, Result};
use boathouse_query::exec::{Part, Writing, tagged_schema};
use boathouse_storage::Uncommitted;
use boathouse_table::{DataFile, TableRef, Writers};
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, execute_stream,
};
use datafusion_distributed::DistributedTaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use roaring::RoaringTreemap;

use super::proto;

const PARALLEL_CHECKS: usize = 32;

/// Where the files of a distributed statement are written.
pub(super) enum Sink {
    /// The plan yields a row for each task's [`proto::Part`].
    Tasks(Writing),
    /// The plan yields the sink's input.
    Coordinator(Writing),
}

impl Sink {
    /// Puts as much of the write as the table allows on top of `input`.
    pub fn plan(writing: &Writing, mut input: Arc<dyn ExecutionPlan>) -> Result<(Self, Arc<dyn ExecutionPlan>)> {
        let writers = writing.table.writers();
        // A shuffle loses the order of rows, and the last row of a key must still win.
        let writing = Writing { is_tagged: writers != Writers::Any && writing.has_values(), ..writing.clone() };
        if writing.is_tagged {
            input = WriteStepExec::over(input, writing.clone(), Step::Tag { groups: writers == Writers::OnePerBucket });
        }
        if writers == Writers::One {
            return Ok((Self::Coordinator(writing), input));
        }
        if writing.is_tagged {
            let (schema, count) = (input.schema(), input.output_partitioning().partition_count());
            let last = schema.fields().len() - 1;
            let by_group = Partitioning::Hash(vec![Arc::new(Column::new(schema.field(last).name(), last))], count);
            input = Arc::new(RepartitionExec::try_new(input, by_group)?);
        }
        let parts = CoalescePartitionsExec::new(WriteStepExec::over(input, writing.clone(), Step::Write));
        Ok((Self::Tasks(writing), Arc::new(parts)))
    }

    pub async fn run(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        files: &Arc<Uncommitted>,
    ) -> Result<Vec<Part>> {
        let writing = match self {
            Self::Coordinator(writing) => return Ok(vec![writing.write_part(plan, context, files).await?]),
            Self::Tasks(writing) => writing,
        };
        let (mut batches, mut parts) = (execute_stream(plan, context)?, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            for bytes in batch.column(0).as_binary::<i64>().iter().flatten() {
                let part = decode_part(writing, bytes).await?;
                part.added.iter().for_each(|file| files.track(&file.location));
                parts.push(part);
            }
        }
        let checks = parts.iter().flat_map(|part| &part.added).map(|file| check_present(&writing.table, file));
        let checks: Vec<_> = checks.collect();
        stream::iter(checks).buffer_unordered(PARALLEL_CHECKS).try_collect::<()>().await?;
        Ok(parts)
    }
}

/// A worker may have the same path on a disk of its own, and the table would then name a file that nobody else has.
async fn check_present(table: &TableRef, file: &DataFile) -> Result<()> {
    if table.storage().stat(&file.location).await?.is_some_and(|found| found.size_bytes == file.size_bytes) {
        return Ok(());
    }
    Err(Error::unavailable(format!(
        "a worker wrote {}, and this server cannot see it. They must share their storage. Nothing was written.",
        file.location
    )))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Tag {
        groups: bool,
    },
    /// One sink for all the partitions of a task.
    Write,
}

#[derive(Debug)]
pub(super) struct WriteStepExec {
    pub writing: Writing,
    pub step: Step,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl WriteStepExec {
    pub fn over(input: Arc<dyn ExecutionPlan>, writing: Writing, step: Step) -> Arc<dyn ExecutionPlan> {
        let (schema, count, emission) = match step {
            Step::Tag { .. } => (
                tagged_schema(&input.schema()),
                input.output_partitioning().partition_count(),
                input.pipeline_behavior(),
            ),
            Step::Write => {
                (Arc::new(Schema::new(vec![Field::new("part", DataType::LargeBinary, false)])), 1, EmissionType::Final)
            }
        };
        let partitioning = Partitioning::UnknownPartitioning(count);
        let properties =
            PlanProperties::new(EquivalenceProperties::new(schema), partitioning, emission, Boundedness::Bounded);
        Arc::new(Self { writing, step, input, properties: Arc::new(properties) })
    }
}

impl DisplayAs for WriteStepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: table={}", self.name(), self.writing.table.name())
    }
}

impl ExecutionPlan for WriteStepExec {
    fn name(&self) -> &str {
        if self.step == Step::Write { "WriteFilesExec" } else { "TagRowsExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let input = children.into_iter().next().ok_or_else(|| Error::internal("a write has no input"))?;
        Ok(Self::over(input, self.writing.clone(), self.step))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (writing, input, schema) = (self.writing.clone(), self.input.clone(), self.schema());
        let batches = match self.step {
            Step::Tag { groups } => {
                let task = DistributedTaskContext::from_ctx(&context).task_index;
                let place = task * input.output_partitioning().partition_count() + partition;
                writing.tag(input.execute(partition, context)?, place, groups)
            }
            Step::Write => stream::once(async move {
                let part = LargeBinaryArray::from_iter_values([write_part(&writing, input, context).await?]);
                Ok(RecordBatch::try_new(schema, vec![Arc::new(part) as ArrayRef])?)
            })
            .boxed(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into())))
    }
}

/// A task that fails or is dropped removes its files. Once it has reported them, they are the coordinator's.
async fn write_part(writing: &Writing, input: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<Vec<u8>> {
    let files = Arc::new(Uncommitted::new(writing.table.storage().clone()));
    let part = writing.write_part(input, context, &files).await?;
    let mut message = proto::Part { row_count: part.row_count, ..Default::default() };
    if !part.added.is_empty() {
        message.manifest = writing.writer().await?.encode_files(&part.added)?.into();
    }
    for (split, positions) in part.positions {
        positions.serialize_into(message.positions.entry(split).or_default())?;
    }
    files.keep();
    Ok(message.encode_to_vec())
}

async fn decode_part(writing: &Writing, bytes: &[u8]) -> Result<Part> {
    let message = proto::Part::decode(bytes).map_err(Error::internal)?;
    let mut part = Part { row_count: message.row_count, ..Part::default() };
    if !message.manifest.is_empty() {
        part.added = writing.writer().await?.decode_files(message.manifest.into())?;
    }
    for (split, positions) in message.positions {
        part.positions.insert(split, RoaringTreemap::deserialize_from(positions.as_slice())?);
    }
    Ok(part)
}
