//! Plans queries: our dialect, names, functions and VARIANT rules on top of DataFusion.
//!
//! A [`context::Binder`] walks the syntax tree bottom-up. It resolves every name and settles every type on the way, since
//! DataFusion settles the types of CASE and UNION only after it has planned what stands on them, which is too late for
//! VARIANT. Casts, operators and functions become [`Kernel`]s, which mean what SQL says and hide from the optimizer.

mod call;
mod casts;
mod closure;
mod constant_set;
mod constants;
mod context;
mod expr;
mod functions;
mod growth;
mod kernel;
mod lineage;
mod parameter_types;
mod parameters;
mod relation;
mod routines;
mod scope;
mod tables;
mod types;
mod volatile;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use boathouse_base::error::Result;
use boathouse_base::settings::Settings;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::optimizer::Analyzer;
use sqlparser::ast;

pub(crate) use self::closure::Closure;
pub(crate) use self::closure::elements_of;
pub(crate) use self::constants::value_of;
use self::context::Binder;
pub(crate) use self::context::as_written;
pub(crate) use self::expr::balanced;
pub(crate) use self::functions::unit_argument;
pub use self::functions::{FunctionInfo, list_functions};
pub(crate) use self::growth::{check_size, within_size};
pub(crate) use self::kernel::Kernel;
pub use self::kernel::holds_state;
pub use self::parameter_types::{ParameterType, ParameterUse};
pub(crate) use self::parameters::{is_cast_as_written, placeholder_index, placeholder_indexes};
pub(crate) use self::routines::Routine;
pub use self::tables::table_references;
use crate::plan::RowAssignment;

/// The function to which `SET s.a.b = x` is lowered. It takes `s`, `x`, and the path.
pub(crate) const WITH_FIELD: &str = "$with_field";

/// A table as a query names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableReference {
    /// One to three folded parts. The last may end in `$snapshots` or the like.
    pub parts: Vec<String>,
    /// `FOR VERSION AS OF` or `FOR TIME AS OF`, as written.
    pub version: Option<ast::TableVersion>,
    /// For `table_changes`: the snapshot after which they start, and the one with which they end.
    pub changes: Option<(ast::Expr, Option<ast::Expr>)>,
    /// For `read_csv` and its kin, whose name is the only part.
    pub file_arguments: Option<Vec<ast::FunctionArg>>,
}

impl TableReference {
    fn named(parts: Vec<String>, version: Option<ast::TableVersion>) -> Self {
        Self { parts, version, changes: None, file_arguments: None }
    }

    /// The name, if a CTE could be meant.
    fn bare_name(&self) -> Option<&str> {
        match &self.parts[..] {
            [name] if self.changes.is_none() && self.file_arguments.is_none() => Some(name),
            _ => None,
        }
    }
}

/// What each name in a query's FROM clauses stands for.
pub type Sources = HashMap<TableReference, Source>;

pub enum Source {
    Table(BoundTable),
    View(Arc<BoundView>),
    /// As a view sees it: with the columns that it had when the view was made, in that order.
    Pinned(Box<Source>, Vec<String>),
}

impl Source {
    pub fn column_names(&self) -> &[String] {
        match self {
            Self::Table(table) => &table.spellings,
            Self::View(view) => &view.columns,
            Self::Pinned(_, names) => names,
        }
    }
}

pub struct BoundView {
    /// Its catalog, database and name, folded.
    pub full_name: Vec<String>,
    pub query: ast::Query,
    pub sources: Sources,
    pub columns: Vec<String>,
    /// What the query called those columns when the view was made, if that is known.
    pub query_columns: Option<Vec<String>>,
}

/// For `current_user` and the like.
#[derive(Clone, Default)]
pub struct SessionNames {
    pub user: String,
    pub catalog: String,
    pub database: String,
}

pub struct BoundTable {
    /// With folded column names.
    pub provider: Arc<dyn TableProvider>,
    /// How the table spells its columns. The provider's columns after these are hidden: `*` leaves them out.
    pub spellings: Vec<String>,
    /// Its catalog, database and name, folded, by which its columns may be qualified.
    pub full_name: Option<Vec<String>>,
}

/// What `?` and `$n` stand for. The parser has numbered every `?` as `$n`.
#[derive(Clone, Copy)]
pub enum Parameters<'a> {
    /// Placeholders stay in the plan, which is only described.
    Unbound,
    Bound(&'a [ScalarValue]),
}

/// Plans the queries of one statement.
pub struct QueryPlanner<'a> {
    pub state: &'a SessionState,
    pub settings: &'a Settings,
    pub now: chrono::DateTime<chrono::Utc>,
    pub session: &'a SessionNames,
    pub tables: &'a Sources,
    pub parameters: Parameters<'a>,
    /// Functions of this statement alone, by name: the assignments of a write.
    pub functions: HashMap<String, Arc<ScalarUDF>>,
    /// For the packed rows of an INSERT.
    pub row_assignment: Option<RowAssignment>,
}

/// What the lineage rule guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// The assignments to columns that hold a VARIANT.
    Write,
    /// Every output column, since its type becomes the new table's.
    CreateTable,
}

pub struct PlannedQuery {
    /// Analyzed, and not yet optimized.
    pub plan: LogicalPlan,
    /// The plan's columns, spelled as the user expects them. Names may repeat.
    pub schema: SchemaRef,
    /// One for each placeholder.
    pub parameter_types: Vec<ParameterType>,
}

impl QueryPlanner<'_> {
    /// `finish` may add to the plan before it is analyzed: an INSERT puts its assignments on top.
    pub fn plan(
        &self,
        query: ast::Query,
        purpose: Purpose,
        finish: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<PlannedQuery> {
        let mut binder = Binder::new(self, purpose);
        let mut relation = binder.query(query, None)?;
        if purpose == Purpose::Read {
            relation = binder.show_in_session_zone(relation)?;
        }

        relation.plan = relation::finish_sharing(relation.plan)?;
        relation::refuse_endless_recursion(&relation.plan)?;

        let plan = finish(relation.plan)?;
        if purpose != Purpose::Read {
            let targets = relation.columns.iter().filter(|_| purpose == Purpose::CreateTable);
            lineage::check(&plan, targets.map(|output| (&output.column, output.spelling.as_str())))?;
        }
        let analyze = |plan| Analyzer::new().execute_and_check(plan, self.state.config_options(), |_, _| {});
        let plan = if self.settings.optimize { crate::wide::analyze(plan, analyze)? } else { analyze(plan)? };
        if let Some(refusal) = binder.late_refusal {
            return Err(refusal);
        }

        let spell = |(index, field): (usize, &Arc<Field>)| {
            let unfinished = relation.columns.get(index).filter(|output| output.column.name == *field.name());
            let name = unfinished.map(|output| &output.spelling);
            // The optimizer may change its mind about nullability, and clients insist on the schema first announced.
            Field::new(name.unwrap_or(field.name()), field.data_type().clone(), true)
        };
        let schema = Arc::new(Schema::new(plan.schema().fields().iter().enumerate().map(spell).collect::<Fields>()));
        let parameter_types = parameter_types::infer(&plan, binder.parameter_count)?;
        Ok(PlannedQuery { plan, schema, parameter_types })
    }
}
