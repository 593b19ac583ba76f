//! `DEFAULT` and `DEFAULT(c)` in the values of a write.

use std::ops::ControlFlow;

use boathouse_base::error::Result;
use boathouse_base::schema::{Field, find_field};
use datafusion::common::ScalarValue;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::lowered::{Target, no_such_column};

pub(super) struct Defaults {
    fields: Vec<Field>,
    /// An error for a NOT NULL column that has none.
    values: Vec<Result<ast::Expr>>,
}

impl Defaults {
    pub fn new(target: &mut Target<'_>) -> Self {
        let fields = target.fields().to_vec();
        let value = |column| {
            Ok(match target.inserted(column).default_value()? {
                ScalarValue::Null => ast::Expr::value(ast::Value::Null),
                value => target.constant(value),
            })
        };
        Self { values: (0..fields.len()).map(value).collect(), fields }
    }

    pub fn of(&self, column: usize) -> Result<ast::Expr> {
        self.values[column].clone()
    }

    /// Puts the defaults into a value for `column`.
    pub fn fill(&self, mut value: ast::Expr, column: usize) -> Result<ast::Expr> {
        if is_default(&value) {
            return self.of(column);
        }
        let flow = ast::visit_expressions_mut(&mut value, |expr| {
            let Some(name) = default_argument(expr) else { return ControlFlow::Continue(()) };
            let column = find_field(&self.fields, name).ok_or_else(|| no_such_column(&self.fields, name));
            match column.and_then(|column| self.of(column)) {
                Ok(default) => *expr = default,
                Err(error) => return ControlFlow::Break(error),
            }
            ControlFlow::Continue(())
        });
        flow.break_value().map_or(Ok(value), Err)
    }
}

pub(super) fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// The `c` of `DEFAULT(c)`.
fn default_argument(expr: &ast::Expr) -> Option<&str> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    let ([part], [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))]) = (&name.0[..], &list.args[..]) else {
        return None;
    };
    let column = match argument {
        ast::Expr::Identifier(column) => column,
        ast::Expr::CompoundIdentifier(parts) => parts.last()?,
        _ => return None,
    };
    part.as_ident()?.value.eq_ignore_ascii_case("default").then_some(&column.value)
}
