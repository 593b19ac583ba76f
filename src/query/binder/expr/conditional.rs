//! CASE, and the functions that are short forms of it.

use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use datafusion::logical_expr::{Case, Expr, Operator};
use sqlparser::ast;

use crate::binder::context::{Binder, Typed, contains};
use crate::binder::kernel::Kernel;
use crate::binder::routines::Routine;
use crate::binder::scope::Scope;
use crate::binder::types::CoercionContext;

impl Binder<'_> {
    pub(super) fn case(
        &mut self,
        operand: Option<Box<ast::Expr>>,
        branches: Vec<ast::CaseWhen>,
        otherwise: Option<Box<ast::Expr>>,
        scope: &Scope<'_>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.operand_of(*operand, scope)).transpose()?;
        let mut planned = Vec::new();
        for branch in branches {
            let condition = match &operand {
                Some(operand) => {
                    let test = self.operand_of(branch.condition, scope)?;
                    self.compare_operands(operand.clone(), Operator::Eq, test)?
                }
                None => self.condition(branch.condition, scope, "WHEN")?,
            };
            planned.push((condition, self.expr(branch.result, scope)?));
        }
        let otherwise = otherwise.map(|otherwise| self.expr(*otherwise, scope)).transpose()?;
        self.choose(planned, otherwise, "CASE")
    }

    /// The result beside the first true condition, in the common type of all results.
    pub fn choose(&self, branches: Vec<(Expr, Typed)>, otherwise: Option<Typed>, place: &str) -> Result<Typed> {
        let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        results.extend(otherwise);
        let (results, data_type) = self.unify(results, CoercionContext::Choice, place)?;
        if data_type.is_null() && !self.may_hold_placeholder(&results) {
            let raises = |part: &Expr| Kernel::calls(part, &[Routine::RAISE_ERROR]);
            if !results.iter().any(|result| contains(&result.expr, raises)) {
                return Ok(Typed::null());
            }
            // The error must still be raised, and DataFusion's CASE needs a type.
            let mut results = results
                .into_iter()
                .map(|result| self.kernel(Routine::CAST, DataType::Boolean).named_with_type().call([result]));
            let branches = conditions.into_iter().zip(&mut results).collect();
            return self.choose(branches, results.next(), place);
        }
        let mut results = results.into_iter().map(|result| Box::new(result.expr));
        let branches = conditions.into_iter().map(Box::new).zip(&mut results).collect();
        Ok(Typed::new(Expr::Case(Case::new(None, branches, results.next())), data_type))
    }

    pub fn if_else(&self, [condition, then, otherwise]: [Typed; 3]) -> Result<Typed> {
        self.choose(vec![(self.as_condition(condition, "IF")?, then)], Some(otherwise), "IF")
    }

    pub fn null_if(&self, [value, other]: [Typed; 2]) -> Result<Typed> {
        let value = self.copyable(value)?;
        let is_equal = self.compare(value.clone(), Operator::Eq, other)?;
        self.choose(vec![(is_equal, Typed::null())], Some(value), "NULLIF")
    }

    pub fn coalesce(&self, values: Vec<Typed>) -> Result<Typed> {
        let values = values.into_iter().map(|value| self.copyable(value)).collect::<Result<_>>()?;
        // Cast first, so that a JSON null beside a scalar counts as NULL and the next value is taken.
        let mut values = self.unify(values, CoercionContext::Choice, "COALESCE")?.0;
        let last = values.pop();
        if values.is_empty() {
            return Ok(last.unwrap_or_else(Typed::null));
        }
        self.choose(
            values.into_iter().map(|value| (value.expr.clone().is_not_null(), value)).collect(),
            last,
            "COALESCE",
        )
    }
}
