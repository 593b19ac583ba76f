//! Reads files for a query or into a table, with the readers of `boathouse load`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use boathouse_base::definition::Properties;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_datafile::read::BatchStream;
use boathouse_files::{Hints, JsonLines, Plan};
use boathouse_query::binder::BoundTable;
use boathouse_query::plan::Target;
use boathouse_sql::CopyInto;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::ScalarValue;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};
use tempfile::TempDir;

use crate::dml::conversion::Conversion;
use crate::dml::ingest::{IfExists, IngestRequest, definition_for, ingest};
use crate::names::{Address, OpenTable};
use crate::plain::{ResultForm, plain_schema};
use crate::planning::Planner;
use crate::planning::constants::as_text;

struct Files {
    plan: Plan,
    file_count: u64,
    _downloads: Vec<TempDir>,
}

impl Files {
    async fn survey(
        planner: &Planner,
        paths: Vec<String>,
        table: Option<Schema>,
        options: &Properties,
    ) -> Result<Arc<Self>> {
        let mut hints = Hints::from_options(options)?;
        hints.adds_columns = table.is_some() && planner.settings.evolves_schema;
        hints.time_zone = Some(planner.settings.time_zone.clone());
        let (inputs, _downloads) = super::fetch::fetch(planner, paths).await?;
        let file_count = inputs.len() as u64;
        let plan = planner.run_blocking(move || Plan::new(inputs, table, hints, &ProgressBar::hidden())).await;
        Ok(Arc::new(Self { plan: plan.map_err(Hints::in_words_of_sql)?, file_count, _downloads }))
    }

    /// Reads on a thread of its own, a little ahead, and hands each batch to `convert` there.
    fn rows(
        self: Arc<Self>,
        mut convert: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> BatchStream {
        let start = async move {
            let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
            let reader = tokio::task::spawn_blocking(move || {
                let mut send = |batch| sender.blocking_send(convert(batch)?).map_err(|_| Error::cancelled("cancelled"));
                self.plan
                    .read(JsonLines::Parsed, &ProgressBar::hidden(), None, &mut send)
                    .map_err(|error| self.plan.place_in_files(error))
            });
            // The channel also closes when the reader fails, so only its result tells that the rows are complete.
            let failure =
                stream::once(reader).filter_map(async |outcome| outcome.map_err(Error::from).flatten().err().map(Err));
            stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure)
        };
        stream::once(start).flatten().boxed()
    }
}

/// A string, or an array of them.
pub(super) async fn texts(planner: &Planner, expr: &ast::Expr) -> Result<Vec<String>> {
    if !planner.is_known(expr) {
        return Err(Error::unsupported(
            "the columns of files must be known in advance, so their path cannot be a parameter",
        ));
    }
    let values = match planner.fresh().constant(expr).await? {
        ScalarValue::List(list) => list.values().clone(),
        value => value.to_array()?,
    };
    let text = |index| {
        ScalarValue::try_from_array(&values, index)
            .ok()
            .filter(|value| !value.is_null())
            .and_then(|value| as_text(&value))
    };
    let texts = (0..values.len()).map(text).collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty());
    texts.ok_or_else(|| Error::invalid(format!("{expr} is not a string or an array of strings")))
}

/// `read_csv(path, option => value, …)` and its kin.
pub(crate) async fn bind(planner: &Planner, function: &str, arguments: &[FunctionArg]) -> Result<BoundTable> {
    let misfit = || {
        Error::invalid(format!(
            "{function} takes a path or an array of them, and then options such as encoding => 'latin1'"
        ))
    };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(paths)), named @ ..] = arguments else { return Err(misfit()) };
    let mut options = Properties::from([("format".into(), function.trim_start_matches("read_").into())]);
    for argument in named {
        let (name, value) = match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name, value),
            FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                (name, value)
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp {
                left,
                op: ast::BinaryOperator::Eq,
                right,
            })) if let ast::Expr::Identifier(name) = &**left => (name, &**right),
            _ => return Err(misfit()),
        };
        if options.insert(fold(&name.value), texts(planner, value).await?.join(",")).is_some() {
            return Err(Error::invalid(format!("the option {name} is given twice")));
        }
    }
    // A table of one VARIANT takes each document whole.
    let whole = options
        .remove("variant_column")
        .map(|name| Schema::new([Field::new(name, boathouse_variant::data_type(), true)].to_vec()));
    let whole = whole.map(|schema| Schema::clone(&plain_schema(&schema, ResultForm::default())));
    let files = Files::survey(planner, texts(planner, paths).await?, whole, &options).await?;
    let mut definition = definition_for(&files.plan.schema)?;
    if definition.fields.is_empty() {
        return Err(Error::invalid(format!("the files of {function} are empty, so they have no columns")));
    }
    let spellings = definition
        .fields
        .iter_mut()
        .map(|field| {
            let folded = fold(&field.name);
            std::mem::replace(&mut field.name, folded)
        })
        .collect();
    let conversion = Arc::new(Conversion::new(Target::new(&definition, &planner.settings), &files.plan.schema)?);
    let table = StreamingTable::try_new(conversion.schema.clone(), vec![Arc::new(FileRows { files, conversion })])?;
    Ok(BoundTable { provider: Arc::new(table), spellings, full_name: None })
}

struct FileRows {
    files: Arc<Files>,
    conversion: Arc<Conversion>,
}

impl std::fmt::Debug for FileRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("files")
    }
}

impl PartitionStream for FileRows {
    fn schema(&self) -> &SchemaRef {
        &self.conversion.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (conversion, mut row_number) = (self.conversion.clone(), 1);
        let rows = self
            .files
            .clone()
            .rows(move |batch| conversion.apply(&batch, row_number).inspect(|_| row_number += batch.num_rows() as u64));
        Box::pin(RecordBatchStreamAdapter::new(self.schema().clone(), rows.err_into()))
    }
}

pub(crate) async fn copy_into(planner: &mut Planner, copy: &CopyInto) -> Result<u64> {
    let table = planner.open_committed(&planner.address_to_write(&copy.table).await?).await?;
    let mut paths = Vec::new();
    for path in &copy.paths {
        paths.extend(texts(planner, path).await?);
    }
    load(planner, &table, paths, copy.options.clone()).await.map(|[_, row_count]| row_count)
}

/// Appends the files' rows in one commit. Returns how many files and rows that were.
pub(crate) async fn load(
    planner: &mut Planner,
    table: &OpenTable,
    paths: Vec<String>,
    options: Properties,
) -> Result<[u64; 2]> {
    let columns = plain_schema(&crate::query::table_rows_schema(table.table.definition()), ResultForm::default());
    let files = Files::survey(planner, paths, Some(Schema::clone(&columns)), &options).await?;
    if files.plan.schema.fields().is_empty() {
        return Ok([files.file_count, 0]);
    }
    let Address { catalog, name, reference, .. } = &table.address;
    let request = IngestRequest {
        catalog: Some(catalog.name.clone()),
        database: Some(name.database.clone()),
        table: name.table.clone(),
        create_if_missing: false,
        if_exists: IfExists::Append,
        temporary: catalog.is_temporary,
    };
    match ingest(planner, request, reference.clone(), files.plan.schema.clone(), files.clone().rows(Ok)).await {
        Ok(row_count) => Ok([files.file_count, row_count]),
        Err(error) => Err(tokio::task::spawn_blocking(move || files.plan.place_in_files(error)).await?),
    }
}
