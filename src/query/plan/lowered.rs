//! A statement lowered to a query, and what every lowering needs of its target table.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, find_field};
use boathouse_base::settings::Settings;
use boathouse_sql::synthesize;
use boathouse_table::TableDefinition;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use sqlparser::ast;

use super::assign;
use super::assignment_cast::AssignmentCast;
use super::row_assignment::RowAssignment;
use crate::binder::{Purpose, placeholder_index};

/// What a lowered query calls the table whose rows it changes.
pub const TARGET_TABLE: &str = "$target";

pub type Functions = HashMap<String, Arc<ScalarUDF>>;

/// The arguments of `QueryPlanner::plan`.
pub struct Lowered {
    pub query: ast::Query,
    pub functions: Functions,
    pub row_assignment: Option<RowAssignment>,
    pub purpose: Purpose,
    pub finish: Box<dyn FnOnce(LogicalPlan) -> Result<LogicalPlan> + Send>,
}

impl Lowered {
    pub fn plain(query: ast::Query, purpose: Purpose) -> Self {
        Self { query, functions: Functions::new(), row_assignment: None, purpose, finish: Box::new(Ok) }
    }
}

/// The table that a statement writes, and the functions made for it so far.
pub struct Target<'a> {
    pub definition: &'a TableDefinition,
    pub settings: &'a Settings,
    pub(super) functions: Functions,
    assignments: HashMap<AssignmentCast, Arc<ScalarUDF>>,
    /// By the exact name, which most statements use.
    positions: HashMap<&'a str, usize>,
}

impl<'a> Target<'a> {
    pub fn new(definition: &'a TableDefinition, settings: &'a Settings) -> Self {
        let positions = definition.fields.iter().enumerate().map(|(at, field)| (field.name.as_str(), at)).collect();
        Self { definition, settings, functions: Functions::new(), assignments: HashMap::new(), positions }
    }

    pub fn fields(&self) -> &'a [Field] {
        &self.definition.fields
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let position = self.positions.get(name).copied().or_else(|| find_field(self.fields(), name));
        position.ok_or_else(|| no_such_column(self.fields(), name))
    }

    /// Refuses a column that comes twice.
    pub fn positions<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for name in names {
            let position = self.position(name)?;
            if positions.contains(&position) {
                return Err(Error::invalid(format!("column '{name}' is given twice")));
            }
            positions.push(position);
        }
        Ok(positions)
    }

    pub fn inserted(&self, column: usize) -> AssignmentCast {
        AssignmentCast::inserted(&self.fields()[column], self.settings)
    }

    /// Registers the assignment of values by `cast`. Each cast gets its own name, since DataFusion tells expressions apart
    /// by their text.
    pub(super) fn assignment(&mut self, cast: AssignmentCast) -> Arc<ScalarUDF> {
        if let Some(known) = self.assignments.get(&cast) {
            return known.clone();
        }
        let function = self.register(|number| assign::assign(format!("$assign_{number}"), cast.clone()));
        self.assignments.insert(cast, function.clone());
        function
    }

    pub(super) fn constant(&mut self, value: ScalarValue) -> ast::Expr {
        let function = self.register(|number| assign::constant(format!("$constant_{number}"), value));
        synthesize::call(function.name(), Vec::new())
    }

    fn register(&mut self, make: impl FnOnce(usize) -> Arc<ScalarUDF>) -> Arc<ScalarUDF> {
        let function = make(self.functions.len());
        self.functions.insert(function.name().into(), function.clone());
        function
    }
}

pub(super) fn no_such_column(fields: &[Field], name: &str) -> Error {
    let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    Error::invalid(format!("the table has no column '{name}'. Its columns are {}.", names.join(", ")))
}

/// The index of the parameter that `expr` is, if it is nothing else.
pub(super) fn parameter_index(expr: &ast::Expr) -> Option<usize> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else { return None };
    placeholder_index(name)
}
