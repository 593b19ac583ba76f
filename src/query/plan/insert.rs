//! Lowers INSERT to rows that have the table's columns.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_sql::packed::{packed_bytes, unpack_row};
use boathouse_sql::synthesize;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, lit};
use sqlparser::ast::{self, SelectItem, SetExpr, SetOperator, SetQuantifier};

use super::lowered::parameter_index;
use super::{Lowered, RowAssignment, Target, literals};
use crate::arrays::concat_arrays;
use crate::binder::Purpose;

/// What a lowered query calls a batch of parameters, whose columns are `$1`, `$2` and so on.
pub const PARAMETER_TABLE: &str = "$parameters";

/// Ties the columns of an INSERT's source to the table's.
pub struct InsertPlanner<'a> {
    target: Target<'a>,
    /// The table column of each source column.
    given: Vec<usize>,
    /// For each table column that the source lacks, its default or its static partition value.
    constants: Vec<(usize, ScalarValue)>,
}

impl<'a> InsertPlanner<'a> {
    /// No `columns` means all but those of the static `partition`.
    pub fn new(target: Target<'a>, columns: &[String], partition: &[(usize, ScalarValue)]) -> Result<Self> {
        let is_static = |column: &usize| partition.iter().any(|(fixed, _)| fixed == column);
        let all = || (0..target.fields().len()).filter(|column| !is_static(column));
        let given =
            if columns.is_empty() { all().collect() } else { target.positions(columns.iter().map(String::as_str))? };
        if let Some(&column) = given.iter().find(|column| is_static(column)) {
            let name = &target.fields()[column].name;
            return Err(Error::invalid(format!("column '{name}' already has a value in PARTITION")));
        }
        let mut constants = partition.to_vec();
        for column in all().filter(|column| !given.contains(column)) {
            constants.push((column, target.inserted(column).default_value()?));
        }
        Ok(Self { target, given, constants })
    }

    /// The rows of a `source` that needs no plan, once for each row of `parameters`.
    pub fn literal_rows(&self, source: &ast::Query, parameters: Option<&RecordBatch>) -> Result<Option<RecordBatch>> {
        let repeats = parameters.map_or(1, RecordBatch::num_rows);
        let Some(rows) = values_of(source).filter(|rows| rows.len() == 1 || repeats == 1) else { return Ok(None) };
        let (mut blocks, mut row_count) = (vec![Vec::new(); self.given.len()], 0);
        for written in rows.chunk_by(|left, right| packed_bytes(left) + packed_bytes(right) == 0) {
            let unpacked = unpack_row(written[0])?;
            let rows =
                unpacked.as_ref().map_or_else(|| written.to_vec(), |rows| rows.iter().map(Vec::as_slice).collect());
            rows.iter().try_for_each(|row| check_width(row.len(), self.given.len()))?;
            for (index, &column) in self.given.iter().enumerate() {
                let cells = rows.iter().map(|row| &row[index]);
                let Some(values) = literals::column(cells, row_count, &self.target.inserted(column), parameters)?
                else {
                    return Ok(None);
                };
                blocks[index].push(values);
            }
            row_count += rows.len() * repeats;
        }
        let mut columns: Vec<(usize, ArrayRef)> = Vec::new();
        for (&column, blocks) in self.given.iter().zip(blocks) {
            columns.push((column, concat_arrays(&blocks)?));
        }
        for (column, value) in &self.constants {
            columns.push((*column, self.target.inserted(*column).scalar(value)?.to_array_of_size(row_count)?));
        }
        columns.sort_by_key(|(column, _)| *column);
        let columns = columns.into_iter().map(|(_, values)| values).collect();
        Ok(Some(RecordBatch::try_new(arrow_schema(self.target.fields()), columns)?))
    }

    pub fn lower(mut self, source: &ast::Query) -> Result<Lowered> {
        if let Some(rows) = values_of(source) {
            let (values, assignment) = self.assigned_values(&rows)?;
            return Ok(Lowered { row_assignment: Some(assignment), ..self.finish(synthesize::query(values), None)? });
        }
        let parameters = match source.body.as_ref() {
            SetExpr::Select(select) => select.projection.iter().map_while(is_parameter).collect(),
            _ => Vec::new(),
        };
        self.finish(source.clone(), Some(parameters))
    }

    /// Lowers one row of VALUES to a query over [`PARAMETER_TABLE`], so that a batch of parameters needs one plan.
    pub fn lower_for_batch(mut self, source: &ast::Query) -> Result<Option<Lowered>> {
        let rows = values_of(source).unwrap_or_default();
        let [row] = rows.as_slice() else { return Ok(None) };
        if row.iter().any(has_subquery) {
            return Ok(None);
        }
        let mut cells = RowAssignment::new(&mut self.target, &self.given).assign(row.to_vec())?;
        let _: ControlFlow<()> = ast::visit_expressions_mut(&mut cells, |expr| {
            if let Some(index) = parameter_index(expr) {
                *expr = synthesize::column(PARAMETER_TABLE, &format!("${}", index + 1));
            }
            ControlFlow::Continue(())
        });
        let from = vec![synthesize::unjoined(synthesize::table(PARAMETER_TABLE, Some(PARAMETER_TABLE)))];
        self.finish(synthesize::query(synthesize::select(synthesize::numbered(cells), from, None)), None).map(Some)
    }

    fn assigned_values(&mut self, rows: &[&[ast::Expr]]) -> Result<(SetExpr, RowAssignment)> {
        let assignment = RowAssignment::new(&mut self.target, &self.given);
        let needs_select = rows.iter().copied().flatten().any(has_subquery);
        let rows: Vec<_> = rows.iter().map(|row| assignment.assign(row.to_vec())).collect::<Result<_>>()?;
        // DataFusion plans no subquery in VALUES.
        Ok((if needs_select { union_all(rows) } else { values(rows) }, assignment))
    }

    /// `parameters` tells which of the leading columns are bound parameters. It is `None` if the columns are assigned.
    fn finish(mut self, query: ast::Query, parameters: Option<Vec<bool>>) -> Result<Lowered> {
        enum Source {
            Column(usize, Option<Arc<ScalarUDF>>),
            Constant(Expr),
        }
        let mut sources = Vec::new();
        for (index, &column) in self.given.iter().enumerate() {
            let assignment = parameters.as_ref().map(|parameters| {
                let cast = self.target.inserted(column).for_client_data(parameters.get(index) == Some(&true));
                self.target.assignment(cast)
            });
            sources.push((column, Source::Column(index, assignment)));
        }
        for (column, value) in &self.constants {
            sources.push((*column, Source::Constant(lit(self.target.inserted(*column).scalar(value)?))));
        }
        sources.sort_by_key(|(column, _)| *column);
        let width = self.given.len();
        let finish = move |plan: LogicalPlan| {
            let inputs = plan.schema().columns();
            check_width(inputs.len(), width)?;
            let outputs = sources.into_iter().map(|(column, source)| {
                let value = match source {
                    Source::Column(index, Some(assignment)) => assignment.call(vec![inputs[index].clone().into()]),
                    Source::Column(index, None) => inputs[index].clone().into(),
                    Source::Constant(value) => value,
                };
                value.alias(format!("$c{column}"))
            });
            Ok(crate::wide::projection(outputs.collect(), plan.into())?)
        };
        Ok(Lowered {
            query,
            functions: self.target.functions,
            row_assignment: None,
            purpose: Purpose::Write,
            finish: Box::new(finish),
        })
    }
}

/// The rows of a query that is VALUES and nothing else. Some may be [packed](boathouse_sql::packed).
pub fn values_of(query: &ast::Query) -> Option<Vec<&[ast::Expr]>> {
    // Every field is named, so that a clause that the parser gains cannot be skipped.
    let ast::Query {
        with,
        body,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    let is_bare = with.is_none()
        && order_by.is_none()
        && limit_clause.is_none()
        && fetch.is_none()
        && locks.is_empty()
        && for_clause.is_none()
        && settings.is_none()
        && format_clause.is_none()
        && pipe_operators.is_empty();
    match body.as_ref() {
        SetExpr::Values(values) if is_bare => Some(values.rows.iter().map(|row| row.as_slice()).collect()),
        SetExpr::Query(inner) if is_bare => values_of(inner),
        _ => None,
    }
}

/// Whether `source` is VALUES in which each parameter is a cell of its own.
pub fn has_only_bare_parameters(source: &ast::Query) -> Result<bool> {
    let Some(rows) = values_of(source) else { return Ok(false) };
    let stop = |expr: &ast::Expr| parameter_index(expr).map_or(ControlFlow::Continue(()), ControlFlow::Break);
    let is_bare =
        |cell: &ast::Expr| parameter_index(cell).is_some() || ast::visit_expressions(cell, stop).is_continue();
    for row in rows {
        if !unpack_row(row)?.map_or_else(|| row.iter().all(is_bare), |rows| rows.iter().flatten().all(is_bare)) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn values(rows: Vec<Vec<ast::Expr>>) -> SetExpr {
    let rows = rows.into_iter().map(ast::Parens::with_empty_span).collect();
    SetExpr::Values(ast::Values { explicit_row: false, value_keyword: false, rows })
}

/// A balanced tree, so that many rows do not make a deep one.
fn union_all(mut rows: Vec<Vec<ast::Expr>>) -> SetExpr {
    if matches!(&rows[..], [row] if packed_bytes(row) > 0) {
        return values(rows);
    }
    if rows.len() <= 1 {
        return synthesize::select(synthesize::numbered(rows.pop().unwrap_or_default()), Vec::new(), None);
    }
    let right = Box::new(union_all(rows.split_off(rows.len() / 2)));
    let left = Box::new(union_all(rows));
    SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: SetQuantifier::All, right }
}

/// `None` for a `*`, after which positions are unknown.
fn is_parameter(item: &SelectItem) -> Option<bool> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(parameter_index(expr).is_some()),
        _ => None,
    }
}

fn has_subquery(expr: &ast::Expr) -> bool {
    use ast::Expr::{Exists, InSubquery, Subquery};
    let find = |expr: &ast::Expr| match expr {
        Subquery(_) | Exists { .. } | InSubquery { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    ast::visit_expressions(expr, find).is_break()
}

pub(super) fn check_width(value_count: usize, column_count: usize) -> Result<()> {
    if value_count == column_count {
        return Ok(());
    }
    Err(Error::invalid(format!("the insert has {column_count} columns, and its source has {value_count}")))
}
