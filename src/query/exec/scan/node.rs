//! The scan, as a leaf of a physical plan.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_table::{DataFile, Split, TableRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{SchedulingType, apply_expression_roots};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::predicate::Predicate;
use super::reader::Counters;
use super::{Column, Piece, Share, SplitReader, folded_fields, shares, statistics};

/// In a session's configuration, it gives every scan the target number of partitions, however little it reads.
pub struct FullWidthScans;

#[derive(Clone)]
pub struct Scan {
    table: TableRef,
    columns: Vec<Column>,
    schema: SchemaRef,
    predicate: Arc<Predicate>,
    partitions: Arc<[Vec<Share>]>,
    /// The table's splits, and the indexes of those that are read. Empty on a worker.
    all: Arc<[Split]>,
    chosen: Arc<[usize]>,
    /// Of the chosen splits, before the predicate skips any part of them.
    statistics: Arc<Statistics>,
    metrics: ExecutionPlanMetricsSet,
}

impl Scan {
    pub(super) fn new(
        table: TableRef,
        columns: Vec<Column>,
        predicate: Predicate,
        all: Arc<[Split]>,
        chosen: Vec<usize>,
        config: &SessionConfig,
    ) -> Self {
        let splits: Vec<_> = chosen.iter().map(|&index| &all[index]).collect();
        let divide =
            if config.get_extension::<FullWidthScans>().is_some() { shares::divide } else { shares::divide_up_to };
        Self {
            table,
            schema: Column::schema(&columns),
            predicate: Arc::new(predicate),
            partitions: divide(&all, &chosen, config.target_partitions()).into(),
            statistics: Arc::new(statistics::estimate(&splits, &columns)),
            metrics: ExecutionPlanMetricsSet::new(),
            chosen: chosen.into(),
            columns,
            all,
        }
    }

    /// A scan from what another process tells of it. `filters` is given the table's schema.
    pub fn rebuild(
        table: &TableRef,
        column_names: &[String],
        partitions: Vec<Vec<Share>>,
        filters: impl FnOnce(&Schema) -> Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let fields = folded_fields(table);
        let own = fields.iter().cloned().map(Arc::new).map(Column::Field);
        let known: Vec<_> = own.chain([Column::RowId, Column::LastUpdated, Column::Split, Column::Position]).collect();
        let names = Column::schema(&known);
        let columns = column_names.iter().map(|name| Ok(known[names.index_of(name)?].clone()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let schema = Column::schema(&columns);
        Ok(DataSourceExec::from_data_source(Self {
            table: table.clone(),
            predicate: Arc::new(Predicate::new(fields.clone()).and(filters(&arrow_schema(&fields)))),
            partitions: partitions.into(),
            all: Arc::default(),
            chosen: Arc::default(),
            statistics: Arc::new(Statistics::new_unknown(&schema)),
            metrics: ExecutionPlanMetricsSet::new(),
            columns,
            schema,
        }))
    }

    pub fn of(node: &Arc<dyn ExecutionPlan>) -> Option<&Self> {
        node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
    }

    /// The size of the files that a plan's scans have chosen. `None` if it has no scan.
    pub fn total_bytes(plan: &Arc<dyn ExecutionPlan>) -> Option<u64> {
        let (mut total, mut left) = (None, vec![plan]);
        while let Some(node) = left.pop() {
            if let Some(scan) = Self::of(node) {
                *total.get_or_insert(0) += scan.chosen_files().map(|file| file.size_bytes).sum::<u64>();
            }
            left.extend(node.children());
        }
        total
    }

    /// A scan for each task, with as many partitions as this one. Together they read its rows, in its order.
    pub fn divide_among(&self, task_count: usize) -> Vec<Arc<dyn ExecutionPlan>> {
        let width = self.partitions.len();
        let for_task = |partitions: &[Vec<Share>]| {
            let metrics = ExecutionPlanMetricsSet::new();
            DataSourceExec::from_data_source(Self { partitions: partitions.into(), metrics, ..self.clone() }) as _
        };
        shares::divide(&self.all, &self.chosen, width * task_count).chunks(width).map(for_task).collect()
    }

    pub fn table(&self) -> &TableRef {
        &self.table
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.schema.fields().iter().map(|field| field.name().as_str())
    }

    pub fn filters(&self) -> &[Arc<dyn PhysicalExpr>] {
        self.predicate.filters()
    }

    pub fn partitions(&self) -> &[Vec<Share>] {
        &self.partitions
    }

    /// About how large the widest rows are once read.
    pub async fn row_bytes(&self) -> usize {
        statistics::row_bytes(&self.table, self.chosen_files().collect(), &self.columns).await
    }

    fn chosen_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.chosen.iter().flat_map(|&index| self.all[index].files())
    }
}

async fn pieces(table: TableRef, shares: Vec<Share>) -> Result<Vec<Piece>> {
    let all = if shares.is_empty() { Arc::default() } else { table.splits().await? };
    let piece = |Share { split, positions }| {
        let whole = all.get(split).ok_or_else(|| Error::internal("a scan names a split that its table lacks"))?;
        Ok(Piece { positions, ..Piece::whole(split, whole.clone()) })
    };
    shares.into_iter().map(piece).collect()
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DataSource for Scan {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let counters = Counters::new(&self.metrics, partition);
        let reader = SplitReader::new(self.table.clone(), self.columns.clone(), &context)
            .pruning(self.predicate.clone(), counters);
        let output = BaselineMetrics::new(&self.metrics, partition);
        let pieces = pieces(self.table.clone(), self.partitions.get(partition).cloned().unwrap_or_default());
        let batches = pieces.map_ok(|pieces| reader.read(pieces)).try_flatten_stream();
        let batches = batches.map_ok(move |batch| batch.record_output(&output)).err_into().boxed();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema.clone(), batches))))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.column_names().collect();
        let filters: Vec<_> = self.predicate.filters().iter().map(ToString::to_string).collect();
        let mut parts = vec![
            format!("table={}", self.table.name()),
            format!("files={} of {}", self.chosen_files().count(), self.all.iter().flat_map(Split::files).count()),
            format!("columns=[{}]", columns.join(", ")),
        ];
        parts.extend((!filters.is_empty()).then(|| format!("prune_by={}", filters.join(" AND "))));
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
        apply_expression_roots(self.predicate.filters(), visit)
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
