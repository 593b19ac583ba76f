//! Has DataFusion's SQL planner plan a single node, whose operands we have planned.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_variant::is_variant;
use datafusion::common::{DFSchema, Result as DataFusionResult, TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use sqlparser::ast::{self, VisitMut, VisitorMut};

use crate::binder::context::{Binder, Typed, substitute};
use crate::binder::scope::Scope;
use crate::binder::types::refuse_variant;

/// A node planned over stand-ins for its operands: the columns `0`, `1` and so on.
pub struct Template {
    pub expr: Expr,
    pub schema: DFSchema,
    operands: Vec<Typed>,
}

impl Template {
    /// Puts the operands in place of their stand-ins.
    pub fn fill(self, mut planned: Typed) -> Result<Typed> {
        substitute(&mut planned.expr, |part| {
            let index = part.try_as_col().and_then(|column| column.name.parse::<usize>().ok());
            Ok(index.and_then(|index| self.operands.get(index)).map(|operand| operand.expr.clone()))
        })?;
        Ok(planned)
    }
}

impl Binder<'_> {
    /// Plans any node that has no rules of ours, such as LIKE, EXTRACT, TRIM or an interval.
    pub(super) fn delegate(&mut self, mut node: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        let is_like = matches!(node, ast::Expr::Like { .. } | ast::Expr::ILike { .. });
        let written = node.to_string();
        let mut operands = Vec::new();
        for operand in self.take_operands(&mut node, scope)? {
            operands.push(if is_like && is_variant(&operand.data_type) {
                self.coerce(operand, &DataType::Utf8View)?
            } else {
                refuse_variant(&operand, &format!("used in {written}"))?;
                self.in_session_zone(operand)
            });
        }
        let template = self.template(node, operands).map_err(|error| match error.kind() {
            // DataFusion's own message would show the syntax tree.
            ErrorKind::Unsupported => Error::unsupported(format!("{written} is not supported")),
            _ => error,
        })?;
        let planned = Typed::of(template.expr.clone(), &template.schema)?;
        self.plain_result(template.fill(planned)?, false)
    }

    /// Plans the operands of `node`, and leaves stand-ins in their places.
    pub(super) fn take_operands(&mut self, node: &mut ast::Expr, scope: &Scope<'_>) -> Result<Vec<Typed>> {
        if matches!(node, ast::Expr::Interval(_)) {
            return Ok(Vec::new());
        }
        let mut taker = OperandTaker { depth: 0, taken: Vec::new() };
        if let ControlFlow::Break(error) = node.visit(&mut taker) {
            return Err(error);
        }
        self.exprs(taker.taken, scope)
    }

    pub(super) fn template(&self, node: ast::Expr, operands: Vec<Typed>) -> Result<Template> {
        let schema = stand_ins(&operands)?;
        let functions = Functions(self.planner.state);
        let mut expr = SqlToRel::new(&functions).sql_to_expr(node, &schema, &mut PlannerContext::new())?.unalias();
        // Some functions work out their type from a constant argument, which may be a bound parameter.
        substitute(&mut expr, |part| {
            let index = part.try_as_col().and_then(|column| column.name.parse::<usize>().ok());
            let operand = index.and_then(|index| operands.get(index));
            Ok(operand.filter(|operand| operand.expr.as_literal().is_some()).map(|operand| operand.expr.clone()))
        })?;
        Ok(Template { expr, schema, operands })
    }
}

/// The schema of the columns that stand in for `operands`.
pub fn stand_ins(operands: &[Typed]) -> Result<DFSchema> {
    let field = |(index, operand): (usize, &Typed)| Field::new(index.to_string(), operand.data_type.clone(), true);
    Ok(DFSchema::from_unqualified_fields(operands.iter().enumerate().map(field).collect(), Default::default())?)
}

struct OperandTaker {
    depth: usize,
    taken: Vec<ast::Expr>,
}

impl VisitorMut for OperandTaker {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        // Window frames and some other places take only literals, and DataFusion reads these as we do.
        let stays = match &*expr {
            ast::Expr::Value(literal) => match &literal.value {
                ast::Value::Number(digits, _) => digits.parse::<i64>().is_ok(),
                other => matches!(other, ast::Value::SingleQuotedString(_)),
            },
            other => matches!(other, ast::Expr::Interval(_)),
        };
        if self.depth == 1 && !stays {
            let stand_in = ast::Expr::Identifier(ast::Ident::new(self.taken.len().to_string()));
            self.taken.push(std::mem::replace(expr, stand_in));
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut ast::Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        ControlFlow::Break(Error::unsupported("a subquery as an argument needs parentheses of its own"))
    }
}

/// All that DataFusion's planner gets to see of the session. It has no tables.
struct Functions<'a>(&'a SessionState);

impl ContextProvider for Functions<'_> {
    fn get_table_source(&self, name: TableReference) -> DataFusionResult<Arc<dyn TableSource>> {
        plan_err!("table {name} cannot be used here")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.0.expr_planners()
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.0.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.0.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.0.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.0.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.0.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.0.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.0.window_functions().keys().cloned().collect()
    }
}
