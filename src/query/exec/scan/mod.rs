//! A table as DataFusion sees it.

mod cache;
mod column;
mod conditions;
mod deletes;
mod derived;
mod key_lookups;
mod node;
mod path_bounds;
mod path_tests;
mod planned;
mod predicate;
mod pruning;
mod reader;
mod row_groups;
mod selector;
mod shares;
mod stages;
mod statistics;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result as PlanResult};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

pub use self::cache::ColumnCache;
pub use self::column::{Column, PathColumn};
pub use self::node::{FullWidthScans, Scan, ScanParts};
use self::planned::PlannedScan;
use self::predicate::Predicate;
pub(super) use self::reader::{Piece, SplitReader};
pub use self::shares::Share;
pub(super) use self::statistics::live_row_count;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, fold};
use boathouse_datafile::read::ColumnPath;
use boathouse_table::{Read, ScanRequest, TableRef};

/// The names of the two columns that identify a row: its file, by `Split::id`, and its position there.
pub const FILE_COLUMN: &str = "$file";
pub const POSITION_COLUMN: &str = "$position";

/// The columns that a scan offers after the table's own, in this order.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemColumns {
    /// `_row_id` and `_last_updated_sequence_number`.
    pub row_lineage: bool,
    /// [`FILE_COLUMN`] and [`POSITION_COLUMN`], both BIGINT.
    pub identity: bool,
}

/// A table as DataFusion sees it, with its top-level names folded. It remembers what its scans asked for.
pub struct TableSource {
    table: TableRef,
    columns: Vec<Column>,
    schema: SchemaRef,
    /// Shared with the copies that have paths.
    scans: Arc<Mutex<PlannedScans>>,
}

/// By their columns, filters and limit. A statement may be planned several times, and its scans only once.
type PlannedScans = Vec<((Vec<Column>, Vec<Expr>, Option<usize>), Arc<PlannedScan>)>;

impl TableSource {
    pub fn new(table: TableRef, system: SystemColumns) -> Result<Arc<Self>> {
        let mut columns = own_columns(&table);
        if system.row_lineage {
            columns.extend([Column::RowId, Column::LastUpdated]);
        }
        if system.identity {
            columns.extend([Column::File, Column::Position]);
        }
        let schema = Column::schema(&columns);
        let mut names = HashSet::new();
        if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
            return Err(Error::unsupported(format!(
                "table {} has two columns named '{}', in some case. Rename one of them.",
                table.name(),
                twice.name()
            )));
        }
        Ok(Arc::new(Self { table, columns, schema, scans: Arc::default() }))
    }

    /// One of the table's own columns, or a path that was added.
    pub fn path_of(&self, column: usize) -> Option<ColumnPath> {
        self.columns.get(column).filter(|column| column.is_data())?.stored()
    }

    /// The same table, with more columns at its end.
    pub fn with_paths(&self, paths: Vec<PathColumn>) -> Arc<Self> {
        let columns: Vec<_> =
            self.columns.iter().cloned().chain(paths.into_iter().map(Arc::new).map(Column::Path)).collect();
        Arc::new(Self {
            table: self.table.clone(),
            schema: Column::schema(&columns),
            columns,
            scans: self.scans.clone(),
        })
    }

    pub fn provider(self: &Arc<Self>) -> Arc<dyn TableProvider> {
        self.clone()
    }

    /// The scans planned so far.
    pub fn reads(&self) -> Vec<Read> {
        self.scans.lock().iter().map(|(_, scan)| scan.read.clone()).collect()
    }
}

impl std::fmt::Debug for TableSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TableSource({})", self.table.name())
    }
}

#[async_trait]
impl TableProvider for TableSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// These filters only prune. The plan keeps its own, which a later rule may move into the scan.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = DFSchema::try_from(self.schema.clone())?;
        let planned = filters.iter().filter_map(|filter| {
            create_physical_expr(filter, &schema, session.execution_props(), &Default::default()).ok()
        });
        let columns: Vec<_> = match projection {
            Some(indexes) => indexes.iter().map(|&index| self.columns[index].clone()).collect(),
            None => self.columns.clone(),
        };
        let predicate = Predicate::new(&columns).and(planned);
        let key = (columns.clone(), filters.to_vec(), limit.filter(|_| filters.is_empty()));
        let known = self.scans.lock().iter().find(|(known, _)| *known == key).map(|(_, scan)| scan.clone());
        let planned = match known {
            Some(planned) => planned,
            None => {
                let limit = key.2.map(|limit| limit as u64);
                // A statement that changes rows must not undo a write that is committed and does not show yet.
                let hides_pending = !self.columns.contains(&Column::Position);
                let request = ScanRequest { filter: predicate.scan_filter(), hides_pending, ..Default::default() };
                let planned = Arc::new(PlannedScan::new(&self.table, request, &columns, limit).await?);
                self.scans.lock().push((key, planned.clone()));
                planned
            }
        };
        Ok(DataSourceExec::from_data_source(Scan::new(
            self.table.clone(),
            columns,
            predicate,
            planned,
            session.config(),
        )))
    }
}

/// With folded names.
pub(super) fn own_columns(table: &TableRef) -> Vec<Column> {
    let folded = |field: &Field| Column::Field(Field { name: fold(&field.name), ..field.clone() }.into());
    table.definition().fields.iter().map(folded).collect()
}
