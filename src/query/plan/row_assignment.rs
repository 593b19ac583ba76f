//! Casts each cell of an INSERT's VALUES to its column on its own, so that the cells of a column need no common type.

use boathouse_base::error::Result;
use boathouse_sql::packed::packed_bytes;
use boathouse_sql::synthesize;
use sqlparser::ast;

use super::defaults::Defaults;
use super::insert::check_width;
use super::lowered::{Target, parameter_index};

pub struct RowAssignment {
    /// For each cell its column, the function that assigns a SQL value, and the one that assigns a parameter.
    cells: Vec<(usize, [String; 2])>,
    defaults: Defaults,
}

impl RowAssignment {
    pub(super) fn new(target: &mut Target<'_>, columns: &[usize]) -> Self {
        let cell = |&column| {
            let name = |is_bound| target.assignment(target.inserted(column).for_client_data(is_bound)).name().into();
            (column, [false, true].map(name))
        };
        Self { cells: columns.iter().map(cell).collect(), defaults: Defaults::new(target) }
    }

    /// A packed row is only marked. The binder hands in its rows as it unpacks them.
    pub(crate) fn assign(&self, mut row: Vec<ast::Expr>) -> Result<Vec<ast::Expr>> {
        if packed_bytes(&row) > 0 {
            row.push(ast::Expr::value(ast::Value::Null));
            return Ok(row);
        }
        check_width(row.len(), self.cells.len())?;
        let assign = |(cell, (column, functions)): (ast::Expr, &(usize, [String; 2]))| {
            let function = &functions[usize::from(parameter_index(&cell).is_some())];
            Ok(synthesize::call(function, vec![self.defaults.fill(cell, *column)?]))
        };
        row.into_iter().zip(&self.cells).map(assign).collect()
    }

    /// Tells a packed row of the INSERT itself from one of a subquery.
    pub(crate) fn is_marked(packed_row: &[ast::Expr]) -> bool {
        packed_row.len() > 1
    }
}
