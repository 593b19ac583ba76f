//! The state of planning one query, and the unique names that keep DataFusion from ever having to resolve one.

use std::cell::Cell;
use std::collections::HashSet;

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue, TableReference};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::scope::{Relation, Scope};
use super::{Purpose, QueryPlanner};

/// An expression with its final type.
#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { data_type: value.data_type(), expr: Expr::Literal(value, None) }
    }

    pub fn null() -> Self {
        Self::literal(ScalarValue::Null)
    }

    pub fn of(expr: Expr, schema: &DFSchema) -> Result<Self> {
        Ok(Self { data_type: expr.get_type(schema)?, expr })
    }

    /// The text of a string literal.
    pub fn as_text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    /// The same, or `stand_in` for a parameter that is not bound yet, so that its statement can be described.
    pub fn as_text_or(&self, stand_in: &'static str) -> Option<&str> {
        let is_unbound = || contains(&self.expr, |part| matches!(part, Expr::Placeholder(_)));
        self.as_text().or_else(|| is_unbound().then_some(stand_in))
    }
}

pub struct Binder<'a> {
    pub planner: &'a QueryPlanner<'a>,
    pub purpose: Purpose,
    /// The statement's, or those of the view that is being planned.
    pub sources: &'a super::Sources,
    /// The lambdas whose bodies are being planned, the innermost last.
    pub lambdas: Vec<super::functions::lambdas::Frame>,
    /// The CTEs in reach by their folded names, the innermost last.
    pub ctes: Vec<(String, Relation)>,
    /// The highest number of an unbound placeholder.
    pub parameter_count: usize,
    /// Why the query is refused, unless the lineage rule finds a reason that names the target column.
    pub late_refusal: Option<Error>,
    relation_names: HashSet<String>,
    names_given: Cell<usize>,
}

impl<'a> Binder<'a> {
    pub fn new(planner: &'a QueryPlanner<'a>, purpose: Purpose) -> Self {
        Self {
            planner,
            purpose,
            sources: planner.tables,
            lambdas: Vec::new(),
            ctes: Vec::new(),
            parameter_count: 0,
            late_refusal: None,
            relation_names: HashSet::new(),
            names_given: Cell::new(0),
        }
    }

    /// Plans an expression of our own, in which `a`, `b` and so on stand for `args`.
    pub fn expand(&self, template: &str, args: Vec<Typed>) -> Result<Typed> {
        let named = |(name, value): (char, Typed)| {
            Ok(super::scope::Output { value: self.copyable(value)?, spelling: name.into() })
        };
        let outputs = ('a'..='z').zip(args).map(named).collect::<Result<Vec<_>>>()?;
        let mut inner = Self { names_given: self.names_given.clone(), ..Self::new(self.planner, self.purpose) };
        let value = inner
            .expr(boathouse_sql::parse_expression(template)?, &Scope { outputs: &outputs, ..Scope::new(&[], None) });
        self.names_given.set(inner.names_given.get());
        value
    }

    pub fn time_zone(&self) -> &'a str {
        &self.planner.settings.time_zone
    }

    /// A column name that nothing else in the statement has. The hint is for readers of EXPLAIN.
    pub fn fresh_name(&self, hint: &str) -> String {
        let is_word = hint.len() <= 64 && hint.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '$');
        format!("{}#{}", if is_word { fold(hint) } else { "expr".into() }, self.fresh_number())
    }

    /// A qualifier that nothing else in the statement has.
    pub fn fresh_relation(&mut self, hint: &str) -> TableReference {
        if !hint.contains('#') && self.relation_names.insert(hint.to_owned()) {
            return TableReference::bare(hint);
        }
        TableReference::bare(format!("{hint}#{}", self.fresh_number()))
    }

    pub fn fresh_number(&self) -> usize {
        self.names_given.set(self.names_given.get() + 1);
        self.names_given.get()
    }

    /// Gives `expr` a fresh name, and returns it with the column that will hold it.
    pub fn name_expr(&self, expr: Expr, hint: &str) -> (Expr, Column) {
        let name = self.fresh_name(hint);
        (expr.alias(&name), Column::new_unqualified(name))
    }

    /// Adds a column for each of `exprs` that is not one already, and returns the columns that hold them.
    pub fn extend(&mut self, plan: LogicalPlan, exprs: Vec<Expr>, hint: &str) -> Result<(LogicalPlan, Vec<Column>)> {
        let mut added = Vec::new();
        let mut columns = Vec::new();
        for expr in exprs {
            columns.push(match expr {
                Expr::Column(column) => column,
                computed => {
                    let (named, column) = self.name_expr(computed, hint);
                    added.push(named);
                    column
                }
            });
        }
        if added.is_empty() {
            return Ok((plan, columns));
        }
        let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain(added).collect();
        Ok((project(plan, exprs)?, columns))
    }
}

/// A name in a plan, without the number that made it unique.
pub fn as_written(name: &str) -> &str {
    name.rsplit_once('#').map_or(name, |(written, _)| written)
}

pub fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(crate::wide::projection(exprs, plan.into())?)
}

/// Replaces the outermost parts of `expr` for which `replacement` has something.
pub fn substitute(expr: &mut Expr, mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<()> {
    let replaced = std::mem::take(expr).transform_down(|part| {
        Ok(match replacement(&part)? {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    *expr = replaced?.data;
    Ok(())
}

/// Whether `test` holds for `expr` or a part of it, subqueries aside.
pub fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}
