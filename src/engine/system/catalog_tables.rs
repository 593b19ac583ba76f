//! `information_schema` and `sys.tables`, which describe one catalog. They are filled when a query is about to read them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::schema::{Field, Type, arrow_schema, fold};
use boathouse_sql::{Name, synthesize};
use boathouse_table::{ScanRequest, Split, TableDefinition, TableRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{MemTable, TableType};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::show_create::literal;
use super::text::{Row, text_rows, text_schema};
use crate::catalogs::OpenCatalog;
use crate::names::Address;
use crate::planning::Planner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listing {
    Databases,
    Tables,
    Views,
    Columns,
    Sizes,
}

/// The columns after a `#` hold numbers.
const LISTINGS: [(&str, Listing, &str); 5] = [
    ("information_schema.schemata", Listing::Databases, "catalog_name schema_name"),
    ("information_schema.tables", Listing::Tables, "table_catalog table_schema table_name table_type"),
    ("information_schema.views", Listing::Views, "table_catalog table_schema table_name view_definition"),
    (
        "information_schema.columns",
        Listing::Columns,
        "table_catalog table_schema table_name column_name #ordinal_position column_default is_nullable data_type \
         #character_maximum_length #numeric_precision #numeric_scale comment",
    ),
    (
        "sys.tables",
        Listing::Sizes,
        "table_catalog table_schema table_name format #snapshot_id #row_count #file_count #size_bytes",
    ),
];

/// `None` unless `address` names one of them.
fn find(address: &Address) -> Option<(Listing, Vec<Field>)> {
    let (_, listing, columns) = LISTINGS.into_iter().find(|(name, ..)| *name == fold(&address.name.to_string()))?;
    let field = |name: &str| match name.strip_prefix('#') {
        Some(name) => Field::new(name, Type::BigInt),
        None => Field::new(name, Type::String),
    };
    Some((listing, columns.split(' ').map(field).collect()))
}

pub(crate) fn is_listing(address: &Address) -> bool {
    find(address).is_some()
}

pub(super) fn definition(address: &Address) -> Option<TableDefinition> {
    Some(TableDefinition { fields: find(address)?.1, ..Default::default() })
}

pub(crate) fn provider(planner: &Planner, address: &Address) -> Option<Arc<dyn TableProvider>> {
    let (listing, fields) = find(address)?;
    Some(Arc::new(CatalogTable {
        listing,
        schema: arrow_schema(&fields),
        catalog: address.catalog.clone(),
        planner: Mutex::new(planner.fresh()),
    }))
}

struct CatalogTable {
    listing: Listing,
    schema: SchemaRef,
    catalog: Arc<OpenCatalog>,
    planner: Mutex<Planner>,
}

impl std::fmt::Debug for CatalogTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.listing.fmt(f)
    }
}

/// Whether no filter of the form `column = 'text'` rules the name out.
fn may_match(filters: &[Expr], column: &str, name: &str) -> bool {
    filters.iter().all(|filter| match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
            if left.try_as_col().is_some_and(|it| it.name == column) =>
        {
            right.as_literal().and_then(|it| it.try_as_str().flatten()).is_none_or(|wanted| wanted == name)
        }
        _ => true,
    })
}

impl CatalogTable {
    async fn rows(&self, filters: &[Expr], counts_rows: bool) -> Result<Vec<Row>> {
        let (mut rows, engine) = (Vec::new(), self.planner.lock().engine.clone());
        let session = self.planner.lock().session.clone();
        for database in engine.database_names(&session, &self.catalog.name).await? {
            let start = vec![Some(self.catalog.name.clone()), Some(database.clone())];
            if self.listing == Listing::Databases {
                rows.push(start);
                continue;
            }
            if !may_match(filters, "table_schema", &database) {
                continue;
            }
            let tables = match self.catalog.tables.tables(&database).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                tables => tables?.into_iter().map(|name| (name, false)),
            };
            let views = self.catalog.tables.views(&database).await?.into_iter().map(|name| (name, true));
            let names: Vec<_> =
                tables.chain(views).filter(|(name, _)| may_match(filters, "table_name", name)).collect();
            for (name, is_view) in names {
                let address = Address::new(&engine, self.catalog.clone(), &database, &name);
                let details = match self.details(&address, is_view, counts_rows).await {
                    // It was dropped meanwhile.
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    details => details?,
                };
                rows.extend(details.into_iter().map(|rest| [start.clone(), vec![Some(name.clone())], rest].concat()));
            }
        }
        Ok(rows)
    }

    /// The rows for one table or view, from their fourth column on.
    async fn details(&self, address: &Address, is_view: bool, counts_rows: bool) -> Result<Vec<Row>> {
        Ok(match (self.listing, is_view) {
            (Listing::Tables, _) => vec![vec![Some(if is_view { "VIEW" } else { "BASE TABLE" }.into())]],
            (Listing::Views, true) => {
                vec![vec![address.view().await?.queries.into_iter().next().map(|query| query.sql)]]
            }
            (Listing::Columns, _) => address.definition().await?.fields.into_iter().zip(1..).map(column_row).collect(),
            (Listing::Sizes, false) => {
                let (mut planner, name) = (
                    self.planner.lock().fresh(),
                    Name(vec![self.catalog.name.clone(), address.name.database.clone(), address.name.table.clone()]),
                );
                let table = planner.open(&name).await?.table;
                let [file_count, size_bytes] = sizes(&table).await?.map(|sum| Some(sum.to_string()));
                // Files do not tell how many of their rows were deleted by value, or replaced by key.
                let row_count = if counts_rows {
                    Some(planner.constant(&synthesize::row_count(&name)).await?.to_string())
                } else {
                    None
                };
                vec![vec![
                    Some(self.catalog.tables.format().into()),
                    table.snapshot_id().map(|id| id.to_string()),
                    row_count,
                    file_count,
                    size_bytes,
                ]]
            }
            _ => Vec::new(),
        })
    }
}

fn column_row((field, position): (Field, usize)) -> Row {
    let (length, digits) = match field.data_type {
        Type::Char(length) | Type::Varchar(length) => (Some(length), None),
        Type::Decimal { precision, scale } => (None, Some((precision, scale))),
        _ => (None, None),
    };
    vec![
        Some(field.name),
        Some(position.to_string()),
        field.write_default.as_ref().map(literal),
        Some(if field.nullable { "YES" } else { "NO" }.into()),
        Some(field.data_type.to_string()),
        length.map(|length| length.to_string()),
        digits.map(|(precision, _)| precision.to_string()),
        digits.map(|(_, scale)| scale.to_string()),
        field.comment,
    ]
}

/// The number of data files, and their bytes.
async fn sizes(table: &TableRef) -> Result<[u64; 2]> {
    let add = async |sums: [u64; 2], splits: Vec<Split>| {
        Ok(splits.iter().flat_map(Split::files).fold(sums, |[count, bytes], file| [count + 1, bytes + file.size_bytes]))
    };
    table.plan(&ScanRequest::default()).await?.splits.try_fold([0; 2], add).await
}

#[async_trait]
impl TableProvider for CatalogTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let names: Vec<_> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let counts_rows = projection.is_none_or(|columns| columns.iter().any(|column| names[*column] == "row_count"));
        let texts = text_rows(text_schema(&names), self.rows(filters, counts_rows).await?)?;
        MemTable::try_new(self.schema(), vec![vec![crate::query::conform(&texts, &self.schema)?]])?
            .scan(state, projection, &[], None)
            .await
    }
}
