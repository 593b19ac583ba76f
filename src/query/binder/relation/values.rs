//! VALUES, as a table of its constants under one projection.
//!
//! DataFusion would optimize and evaluate every cell on its own. But the cells of a column mostly differ only in their
//! constants, as in `parse_json('...')`. So those go into arrays, and each shape of cell is planned once.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::{Field, Schema};
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_sql::check_token_count;
use boathouse_sql::packed::unpack_row;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use sqlparser::ast;

use super::from::single_row;
use super::grouping::refuse_aggregates;
use crate::arrays::{ScalarColumn, batch_of, concat_arrays};
use crate::binder::context::{Binder, Typed, project};
use crate::binder::growth::check_size;
use crate::binder::kernel::Kernel;
use crate::binder::scope::{Outer, Relation, Scope};
use crate::binder::types::{CoercionContext, common_type};
use crate::plan::RowAssignment;
use crate::plan::assign::as_assignment;

/// With more shapes in a column, choosing among them for each row would cost more than it saves.
const MAX_SHAPES: usize = 256;
/// A shape takes as much of a plan as this many tokens.
const TOKENS_PER_SHAPE: usize = 2;

/// The cells of a column that differ only in their constants and unbound parameters.
struct Shape {
    /// With a typed NULL for each constant.
    value: Typed,
    rows: Vec<u32>,
    /// For each constant, its value in each of the rows.
    constants: Vec<ScalarColumn>,
    /// For each placeholder, its names in all the rows. One placeholder stands for them, as they have one type.
    placeholders: Vec<String>,
}

impl Binder<'_> {
    pub(super) fn values(&mut self, values: ast::Values, outer: Outer<'_>) -> Result<Relation> {
        let scope = Scope::new(&[], outer);
        let (mut columns, mut row_count) = (Vec::<Vec<Shape>>::new(), 0);
        for written in values.rows {
            for row in self.unpacked(written.content)? {
                if row_count == 0 {
                    columns.resize_with(row.len(), Vec::new);
                }
                let (number, count, width) = (row_count + 1, row.len(), columns.len());
                if count != width {
                    return Err(Error::invalid(format!(
                        "row {number} of VALUES has {count} values, but row 1 has {width}"
                    )));
                }
                for (cell, shapes) in row.into_iter().zip(&mut columns) {
                    let mut value = self.expr(cell, &scope)?;
                    let mut placeholders = Vec::new();
                    if self.parameter_count > 0 {
                        for_each_placeholder(&mut value.expr, |name| placeholders.push(std::mem::take(name)))?;
                    }
                    add_cell(shapes, value, &placeholders, row_count)?;
                }
                row_count += 1;
            }
            check_token_count(columns.iter().map(Vec::len).sum::<usize>() * TOKENS_PER_SHAPE)?;
        }
        if columns.is_empty() {
            return Err(Error::invalid("a row of VALUES needs at least one value"));
        }

        let spellings: Vec<_> = (1..=columns.len()).map(|number| format!("column{number}")).collect();
        let name = self.fresh_relation("values");
        let mut table = Constants { row_count: row_count as usize, columns: Vec::new(), size_bytes: 0, name };
        let mut exprs = Vec::new();
        for (shapes, spelling) in columns.into_iter().zip(&spellings) {
            let types = shapes.iter().map(|shape| &shape.value.data_type);
            let data_type = common_type(types, CoercionContext::Column, &format!("{spelling} of VALUES"))?;
            let expr = table.choose(shapes, |value| Ok(self.coerce(value, &data_type)?.expr))?;
            refuse_aggregates(&expr, "VALUES")?;
            exprs.push(self.name_expr(expr, spelling).0);
        }
        let plan = self.join_subqueries(table.into_plan()?, &mut exprs)?;
        Ok(Relation::new(project(plan, exprs)?, spellings))
    }

    fn unpacked(&self, written: Vec<ast::Expr>) -> Result<Vec<Vec<ast::Expr>>> {
        let Some(rows) = unpack_row(&written)? else { return Ok(vec![written]) };
        match self.planner.row_assignment.as_ref().filter(|_| RowAssignment::is_marked(&written)) {
            Some(assignment) => rows.into_iter().map(|row| assignment.assign(row)).collect(),
            None => Ok(rows),
        }
    }
}

fn add_cell(shapes: &mut Vec<Shape>, mut value: Typed, placeholders: &[String], row: u32) -> Result<()> {
    let mut constants = Vec::new();
    for_each_constant(&mut value.expr, &mut |constant| {
        let Expr::Literal(constant, _) = constant else { return Ok(()) };
        let null = ScalarValue::try_from(constant.data_type())?;
        constants.push(std::mem::replace(constant, null));
        Ok(())
    })?;
    let known = shapes.iter().take(MAX_SHAPES).position(|shape| shape.value.expr == value.expr);
    let index = known.unwrap_or_else(|| {
        let constants = vec![ScalarColumn::default(); constants.len()];
        shapes.push(Shape {
            value,
            rows: Vec::new(),
            constants,
            placeholders: vec![String::new(); placeholders.len()],
        });
        shapes.len() - 1
    });
    shapes[index].rows.push(row);
    shapes[index].placeholders.iter_mut().zip(placeholders).for_each(|(all, name)| all.push_str(name));
    shapes[index].constants.iter_mut().zip(constants).try_for_each(|(all, constant)| all.push(constant))
}

fn for_each_placeholder(expr: &mut Expr, mut visit: impl FnMut(&mut String)) -> Result<()> {
    let visited = std::mem::take(expr).transform_down(|mut part| {
        if let Expr::Placeholder(placeholder) = &mut part {
            visit(&mut placeholder.id);
        }
        Ok(Transformed::yes(part))
    });
    *expr = visited?.data;
    Ok(())
}

/// Visits the constants that may become columns. Many functions insist on constants, so only known ones are entered.
fn for_each_constant(expr: &mut Expr, visit: &mut impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    let takes_columns = as_assignment(expr).is_some() || Kernel::of(expr).and_then(Kernel::routine).is_some();
    match expr {
        Expr::Literal(ScalarValue::Null, _) => Ok(()),
        Expr::Literal(..) => visit(expr),
        Expr::Cast(cast) => for_each_constant(&mut cast.expr, visit),
        Expr::BinaryExpr(binary) => {
            [&mut binary.left, &mut binary.right].into_iter().try_for_each(|side| for_each_constant(side, visit))
        }
        Expr::ScalarFunction(call) => {
            let (skipped, step, taken) = match call.name() {
                "named_struct" => (1, 2, usize::MAX),
                "make_array" | "map_of_lists" | "concat" | "join_text" | "add" | "subtract" | "multiply" | "divide" => {
                    (0, 1, usize::MAX)
                }
                _ => (0, 1, usize::from(takes_columns || call.args.len() == 1)),
            };
            call.args
                .iter_mut()
                .skip(skipped)
                .step_by(step)
                .take(taken)
                .try_for_each(|arg| for_each_constant(arg, visit))
        }
        _ => Ok(()),
    }
}

/// The table under the projection.
struct Constants {
    name: datafusion::common::TableReference,
    row_count: usize,
    columns: Vec<ArrayRef>,
    size_bytes: usize,
}

impl Constants {
    fn add(&mut self, column: ArrayRef) -> Result<Expr> {
        self.size_bytes += column.get_array_memory_size();
        check_size("VALUES", self.size_bytes as i128)?;
        self.columns.push(column);
        Ok(Expr::Column(Column::new(Some(self.name.clone()), (self.columns.len() - 1).to_string())))
    }

    /// The expression that gives each row the value of its cell.
    fn choose(&mut self, shapes: Vec<Shape>, coerce: impl Fn(Typed) -> Result<Expr>) -> Result<Expr> {
        let mut shape_of_row = vec![0; self.row_count];
        let mut branches = Vec::new();
        for (mut shape, number) in shapes.into_iter().zip(0_u32..) {
            checkpoint()?;
            let mut places = Vec::new();
            for (row, place) in shape.rows.iter().zip(0..) {
                shape_of_row[*row as usize] = number;
                if shape.rows.len() > 1 {
                    places.resize(self.row_count, None);
                    places[*row as usize] = Some(place);
                }
            }
            let (places, mut constants) = (UInt32Array::from(places), shape.constants.into_iter());
            for_each_constant(&mut shape.value.expr, &mut |constant| {
                let values = constants.next().unwrap_or_default();
                *constant = match values.only() {
                    Some(value) => lit(value.clone()),
                    None => self.add(arrow::compute::take(&concat_arrays(&values.into_blocks()?)?, &places, None)?)?,
                };
                Ok(())
            })?;
            let mut names = shape.placeholders.into_iter();
            if names.len() > 0 {
                for_each_placeholder(&mut shape.value.expr, |name| *name = names.next().unwrap_or_default())?;
            }
            branches.push((Box::new(lit(number)), Box::new(coerce(shape.value)?)));
        }
        let last = branches.pop().map(|(_, value)| value);
        if branches.is_empty() {
            return Ok(last.map(|only| *only).unwrap_or_default());
        }
        let shape = self.add(Arc::new(UInt32Array::from(shape_of_row)))?;
        Ok(Expr::Case(Case::new(Some(shape.into()), branches, last)))
    }

    fn into_plan(self) -> Result<LogicalPlan> {
        if self.row_count == 1 {
            return Ok(single_row()?.plan);
        }
        let field =
            |(index, column): (usize, &ArrayRef)| Field::new(index.to_string(), column.data_type().clone(), true);
        let schema = Arc::new(Schema::new(self.columns.iter().enumerate().map(field).collect::<Vec<_>>()));
        let batch = batch_of(&schema, self.columns, self.row_count)?;
        let source = provider_as_source(Arc::new(MemTable::try_new(schema, vec![vec![batch]])?));
        Ok(LogicalPlanBuilder::scan(self.name, source, None)?.build()?)
    }
}
