//! The scan, as a leaf of a physical plan.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_scalar::floats::{has_floats, with_one_nan};
use boathouse_table::{PackedSplits, PlanCounts, SplitList, TableRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr, split_conjunction};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{SchedulingType, apply_expression_roots};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use datafusion::prelude::SessionConfig;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::cache::CacheUser;
use super::planned::PlannedScan;
use super::predicate::Predicate;
use super::reader::Counters;
use super::{Column, Piece, Share, SplitReader, own_columns, shares};
use crate::exec::bounded::gather;

type Filter = Arc<dyn PhysicalExpr>;

/// In a session's configuration, it gives every scan the target number of partitions, however little it reads.
pub struct FullWidthScans;

#[derive(Clone)]
pub struct Scan {
    table: TableRef,
    /// All that it reads, and those of them that it yields.
    columns: Vec<Column>,
    projection: Vec<usize>,
    schema: SchemaRef,
    /// Each row that it yields meets them all. They are tested in this order, on `columns`.
    conditions: Vec<Filter>,
    predicate: Arc<Predicate>,
    planned: Arc<PlannedScan>,
    partitions: Arc<[Share]>,
    /// Of the chosen splits, before the predicate skips any part of them.
    statistics: Arc<Statistics>,
    metrics: ExecutionPlanMetricsSet,
    id: u64,
}

/// What a worker is told of a scan, besides its table and its expressions.
pub struct ScanParts {
    pub columns: Vec<Column>,
    pub projection: Vec<usize>,
    pub splits: SplitList,
    pub partitions: Vec<Share>,
}

impl Scan {
    pub(super) fn new(
        table: TableRef,
        columns: Vec<Column>,
        predicate: Predicate,
        planned: Arc<PlannedScan>,
        config: &SessionConfig,
    ) -> Self {
        let divide =
            if config.get_extension::<FullWidthScans>().is_some() { shares::divide } else { shares::divide_up_to };
        Self {
            table,
            schema: Column::schema(&columns),
            projection: (0..columns.len()).collect(),
            conditions: Vec::new(),
            id: CacheUser::new_scan_id(),
            predicate: Arc::new(predicate),
            partitions: divide(&planned.sizes, config.target_partitions()).into(),
            statistics: Arc::new(planned.estimate.statistics()),
            metrics: ExecutionPlanMetricsSet::new(),
            columns,
            planned,
        }
    }

    /// Every column that a scan of `table` can have, but for paths.
    pub fn possible_columns(table: &TableRef) -> Vec<Column> {
        [own_columns(table), vec![Column::RowId, Column::LastUpdated, Column::File, Column::Position]].concat()
    }

    /// A scan from what another process tells of it. `filters` and `conditions` are given the schemas that they refer to.
    pub fn rebuild(
        table: &TableRef,
        ScanParts { columns, projection, splits, partitions }: ScanParts,
        filters: impl FnOnce(&Schema) -> Vec<Filter>,
        conditions: impl FnOnce(&Schema) -> Result<Vec<Filter>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (read, predicate) = (Column::schema(&columns), Predicate::new(&columns));
        let schema = Arc::new(read.project(&projection)?);
        Ok(DataSourceExec::from_data_source(Self {
            table: table.clone(),
            predicate: Arc::new(predicate.and(filters(predicate.schema()))),
            conditions: conditions(&read)?,
            partitions: partitions.into(),
            planned: Arc::new(PlannedScan::imported(splits, &columns)),
            statistics: Arc::new(Statistics::new_unknown(&schema)),
            metrics: ExecutionPlanMetricsSet::new(),
            id: CacheUser::new_scan_id(),
            columns,
            projection,
            schema,
        }))
    }

    /// The scan that yields the columns at `projection` of the rows that pass `filter`. `None` if the filter names a
    /// system column.
    pub fn filtered(&self, filter: &Filter, projection: Option<&[usize]>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if !collect_columns(filter).iter().all(|column| self.columns[self.projection[column.index()]].is_data()) {
            return Ok(None);
        }
        let (mut scan, read) = (self.clone(), Column::schema(&self.columns));
        for condition in split_conjunction(filter) {
            scan.conditions.push(reassign_expr_columns(condition.clone(), &read)?);
        }
        if let Some(projection) = projection {
            scan.projection = projection.iter().map(|&column| self.projection[column]).collect();
            scan.schema = Arc::new(self.schema.project(projection)?);
        }
        scan.statistics = Arc::new(Statistics::clone(&self.statistics).project(projection.as_ref()).to_inexact());
        Ok(Some(DataSourceExec::from_data_source(scan)))
    }

    pub fn of(node: &Arc<dyn ExecutionPlan>) -> Option<&Self> {
        node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
    }

    /// The size of the files that a plan's scans have chosen. `None` if it has no scan.
    pub fn total_bytes(plan: &Arc<dyn ExecutionPlan>) -> Option<u64> {
        let (mut total, mut left) = (None, vec![plan]);
        while let Some(node) = left.pop() {
            if let Some(scan) = Self::of(node) {
                *total.get_or_insert(0) += scan.planned.estimate.size_bytes;
            }
            left.extend(node.children());
        }
        total
    }

    /// A scan for each task, with as many partitions as this one. Together they read its rows, in its order.
    pub fn divide_among(&self, task_count: usize) -> Vec<Arc<dyn ExecutionPlan>> {
        let width = self.partitions.len();
        let for_task = |partitions: &[Share]| {
            let metrics = ExecutionPlanMetricsSet::new();
            DataSourceExec::from_data_source(Self { partitions: partitions.into(), metrics, ..self.clone() }) as _
        };
        shares::divide(&self.planned.sizes, width * task_count).chunks(width).map(for_task).collect()
    }

    pub fn table(&self) -> &TableRef {
        &self.table
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn projection(&self) -> &[usize] {
        &self.projection
    }

    pub fn conditions(&self) -> &[Filter] {
        &self.conditions
    }

    pub fn filters(&self) -> &[Arc<dyn PhysicalExpr>] {
        self.predicate.filters()
    }

    pub fn partitions(&self) -> &[Share] {
        &self.partitions
    }

    /// The splits that its partitions read, for a worker. It blocks.
    pub fn export_splits(&self) -> Result<Vec<PackedSplits>> {
        let ranges = || self.partitions.iter().map(|share| &share.splits).filter(|splits| !splits.is_empty());
        let (start, end) = (ranges().map(|splits| splits.start).min(), ranges().map(|splits| splits.end).max());
        self.planned.read.splits.export(&self.table, start.unwrap_or(0)..end.unwrap_or(0))
    }

    /// About how large the widest rows are once read.
    pub async fn row_bytes(&self, batch_size: BatchSize) -> usize {
        self.planned.estimate.row_bytes(&self.table, batch_size).await
    }

    fn pieces(&self, share: Share) -> impl Stream<Item = Result<Piece>> + use<> {
        let batches = self.planned.read.splits.read(&self.table, share.splits.clone());
        let splits = batches.map_ok(|splits| stream::iter(splits).map(Ok)).try_flatten();
        splits.zip(stream::iter(share.splits.clone())).map(move |(split, index): (Result<_>, _)| {
            Ok(Piece { positions: share.positions(index), ..Piece::whole(split?) })
        })
    }
}

/// A file may hold a NaN of either sign, and operators compare floats by their bits.
fn with_one_nan_each(batch: RecordBatch) -> Result<RecordBatch> {
    if !batch.columns().iter().any(|column| has_floats(column.data_type())) {
        return Ok(batch);
    }
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(with_one_nan).collect::<Result<_>>()?)?)
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DataSource for Scan {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let mut reader = SplitReader::projected(self.table.clone(), &self.columns, &self.projection, &context)
            .filtering(self.predicate.clone(), &self.conditions)?;
        reader.counters = Counters::new(&self.metrics, partition);
        reader.cache = context.session_config().get_extension().map(|cache| CacheUser::new(cache, self.id));
        let (output, drops_rows) = (BaselineMetrics::new(&self.metrics, partition), !reader.conditions.is_empty());
        let mut batches = reader.read(self.pieces(self.partitions.get(partition).cloned().unwrap_or_default()));
        if drops_rows {
            batches = gather::run(batches, BatchSize::of(&context));
        }
        let batches = batches.map(move |batch| with_one_nan_each(batch?.record_output(&output))).err_into().boxed();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema.clone(), batches))))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        let (mut columns, mut paths) = (Vec::new(), Vec::new());
        for column in &self.columns {
            match column {
                Column::Path(column) => paths.push(column.path.to_string()),
                other => columns.push(other.arrow_field().name().clone()),
            }
        }
        let all_of = |filters: &[Filter]| filters.iter().map(ToString::to_string).collect::<Vec<_>>().join(" AND ");
        let PlanCounts { files, manifests, chosen_manifests } = self.planned.counts;
        let all_files = files.map(|count| format!(" of {count}")).unwrap_or_default();
        let mut parts = vec![
            format!("table={}", self.table.name()),
            format!("files={}{all_files}", self.planned.read.splits.file_count()),
            format!("manifests={chosen_manifests} of {manifests}"),
            format!("columns=[{}]", columns.join(", ")),
        ];
        parts.extend((!paths.is_empty()).then(|| format!("paths=[{}]", paths.join(", "))));
        parts.extend((!self.conditions.is_empty()).then(|| format!("filter={}", all_of(&self.conditions))));
        parts.extend((!self.filters().is_empty()).then(|| format!("prune_by={}", all_of(self.filters()))));
        f.write_str(&parts.join(if format == DisplayFormatType::TreeRender { "\n" } else { ", " }))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> PlanResult<Arc<Statistics>> {
        Ok(match partition {
            Some(_) if self.partitions.len() > 1 => Arc::new(Statistics::new_unknown(&self.schema)),
            _ if self.predicate.filters().is_empty() => self.statistics.clone(),
            _ => Arc::new(Statistics::clone(&self.statistics).to_inexact()),
        })
    }

    /// A limit has already cut the list of files, and reading stops when nobody asks for more.
    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    /// A join or a grouping keeps its filter up to date only if it finds it here.
    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        apply_expression_roots(self.filters().iter().chain(&self.conditions), visit)
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> PlanResult<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> PlanResult<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let still_to_apply =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]);
        if filters.is_empty() {
            return Ok(still_to_apply);
        }
        Ok(still_to_apply
            .with_updated_node(Arc::new(Self { predicate: Arc::new(self.predicate.and(filters)), ..self.clone() })))
    }
}
