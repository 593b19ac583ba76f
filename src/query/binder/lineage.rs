//! The lineage rule: no value that went through an implicit cast of a VARIANT may reach a column that stores one.
//!
//! Each node's columns are traced from those of its inputs, so every path is followed once. Conditions are never read.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use boathouse_base::error::Error;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, RecursiveQuery, TableScan};

use super::kernel::implicit_target;
use super::types::type_name;
use crate::plan::assign::as_assignment;

/// `new_columns` are the outputs that become a new table's columns, with their names. Assignments are guarded in any case.
pub fn check<'a>(plan: &LogicalPlan, mut new_columns: impl Iterator<Item = (&'a Column, &'a str)>) -> Result<()> {
    let mut tracer = Tracer::default();
    tracer.plan(plan)?;
    new_columns.try_for_each(|(column, name)| guard(name, &tracer.column(column)))
}

pub fn unsafe_write(column: &str, target: &DataType) -> Error {
    Error::invalid(format!(
        "VARIANT write cannot safely convert input column '{column}': source expression implicitly casts VARIANT to {}. \
         Write an explicit CAST to keep that conversion, or cast the other operand to VARIANT.",
        type_name(target)
    ))
}

fn guard(column: &str, losses: &[Loss]) -> Result<()> {
    losses.first().map_or(Ok(()), |loss| Err(unsafe_write(column, &loss.target).into()))
}

/// An implicit cast that a value, or one field of it, has gone through.
#[derive(Clone, Debug, PartialEq)]
struct Loss {
    /// The struct fields that lead to it, the innermost first. None for the whole value.
    fields: Vec<String>,
    target: DataType,
}

fn merge(into: &mut Vec<Loss>, more: impl IntoIterator<Item = Loss>) {
    for loss in more {
        if !into.contains(&loss) {
            into.push(loss);
        }
    }
}

/// The planner gives no two columns of a statement one name, so one map serves all nodes and outer references too.
#[derive(Default)]
struct Tracer {
    losses: HashMap<Column, Vec<Loss>>,
    /// What each recursive CTE has yielded so far, by position.
    work_tables: HashMap<String, Vec<Vec<Loss>>>,
}

impl Tracer {
    fn column(&self, column: &Column) -> Vec<Loss> {
        self.losses.get(column).cloned().unwrap_or_default()
    }

    /// Traces `plan`, and returns the losses of its columns by position.
    fn plan(&mut self, plan: &LogicalPlan) -> Result<Vec<Vec<Loss>>> {
        let width = plan.schema().fields().len();
        let inputs = match plan {
            LogicalPlan::RecursiveQuery(query) => vec![self.recursive(query)?],
            LogicalPlan::Subquery(lateral) => vec![self.plan(&lateral.subquery)?],
            _ => plan.inputs().into_iter().map(|input| self.plan(input)).collect::<Result<_>>()?,
        };
        let outputs = match plan {
            LogicalPlan::Projection(projection) => self.each(&projection.expr)?,
            LogicalPlan::Values(values) => {
                let rows = values.values.iter().map(|row| self.each(row)).collect::<Result<_>>()?;
                by_position(rows, width)
            }
            LogicalPlan::Aggregate(aggregate) => self.ending_with(plan, &aggregate.aggr_expr)?,
            LogicalPlan::Window(window) => self.ending_with(plan, &window.window_expr)?,
            LogicalPlan::TableScan(TableScan { table_name, .. }) => {
                self.work_tables.get(table_name.table()).cloned().unwrap_or_else(|| vec![Vec::new(); width])
            }
            LogicalPlan::Union(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::RecursiveQuery(_)
            | LogicalPlan::Unnest(_) => by_position(inputs, width),
            // Filters, joins, sorts and the like hand their inputs' columns on under the same names.
            _ => self.ending_with(plan, &[])?,
        };
        for (column, losses) in plan.schema().columns().into_iter().zip(&outputs) {
            if !losses.is_empty() {
                merge(self.losses.entry(column).or_default(), losses.iter().cloned());
            }
        }
        Ok(outputs)
    }

    /// The columns of a node that hands on some of its input's, and then adds `computed`.
    fn ending_with(&mut self, plan: &LogicalPlan, computed: &[Expr]) -> Result<Vec<Vec<Loss>>> {
        let mut columns = plan.schema().columns();
        columns.truncate(columns.len().saturating_sub(computed.len()));
        let mut outputs: Vec<_> = columns.iter().map(|column| self.column(column)).collect();
        outputs.extend(self.each(computed)?);
        Ok(outputs)
    }

    /// A round may move a loss to another column, so rounds are traced until one adds nothing.
    fn recursive(&mut self, query: &RecursiveQuery) -> Result<Vec<Vec<Loss>>> {
        let mut so_far = self.plan(&query.static_term)?;
        loop {
            self.work_tables.insert(query.name.clone(), so_far.clone());
            let mut round = self.plan(&query.recursive_term)?;
            round.iter_mut().flatten().for_each(|loss| loss.fields.clear());
            let next = by_position(vec![so_far.clone(), round], so_far.len());
            if next == so_far {
                return Ok(next);
            }
            so_far = next;
        }
    }

    fn each(&mut self, exprs: &[Expr]) -> Result<Vec<Vec<Loss>>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    /// The losses of a value that is made from `parts` in a way that we do not look into.
    fn mixed<'a>(&mut self, parts: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Loss>> {
        let mut losses = Vec::new();
        for part in parts {
            merge(&mut losses, self.expr(part)?.into_iter().map(|loss| Loss { fields: Vec::new(), ..loss }));
        }
        Ok(losses)
    }

    fn expr(&mut self, expr: &Expr) -> Result<Vec<Loss>> {
        if let Some(assignment) = as_assignment(expr) {
            let losses = self.expr(assignment.value)?;
            if assignment.data_type.contains_variant() {
                guard(assignment.column, &losses)?;
            }
            return Ok(losses);
        }
        if let Some(target) = implicit_target(expr).cloned() {
            return Ok(vec![Loss { fields: Vec::new(), target }]);
        }
        match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Ok(self.column(column)),
            Expr::Alias(alias) => self.expr(&alias.expr),
            Expr::Case(case) => {
                let mut losses = Vec::new();
                for result in case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr) {
                    merge(&mut losses, self.expr(result)?);
                }
                Ok(losses)
            }
            Expr::ScalarSubquery(subquery) => Ok(self.plan(&subquery.subquery)?.into_iter().next().unwrap_or_default()),
            Expr::AggregateFunction(call) => self.mixed(&call.params.args),
            Expr::WindowFunction(call) => self.mixed(&call.params.args),
            Expr::ScalarFunction(call) if call.name() == "named_struct" => self.named_struct(&call.args),
            Expr::ScalarFunction(call) if call.name() == "get_field" => self.get_field(&call.args),
            _ => {
                let mut parts = Vec::new();
                expr.apply_children(|part| {
                    parts.push(part);
                    Ok(TreeNodeRecursion::Continue)
                })?;
                self.mixed(parts)
            }
        }
    }

    fn named_struct(&mut self, args: &[Expr]) -> Result<Vec<Loss>> {
        let mut losses = Vec::new();
        for [name, value] in args.as_chunks().0 {
            let mut inner = self.expr(value)?;
            inner.iter_mut().for_each(|loss| loss.fields.push(field_name(name).into()));
            losses.extend(inner);
        }
        Ok(losses)
    }

    fn get_field(&mut self, args: &[Expr]) -> Result<Vec<Loss>> {
        let Some((parent, names)) = args.split_first() else { return Ok(Vec::new()) };
        let mut losses = self.expr(parent)?;
        for name in names {
            losses.retain_mut(|loss| loss.fields.pop().is_none_or(|field| field == field_name(name)));
        }
        Ok(losses)
    }
}

fn field_name(literal: &Expr) -> &str {
    literal.as_literal().and_then(|name| name.try_as_str().flatten()).unwrap_or_default()
}

/// Lays rows, or the arms of a union, over each other.
fn by_position(arms: Vec<Vec<Vec<Loss>>>, width: usize) -> Vec<Vec<Loss>> {
    let mut columns = vec![Vec::new(); width];
    for arm in arms {
        columns.iter_mut().zip(arm).for_each(|(column, losses)| merge(column, losses));
    }
    columns
}
