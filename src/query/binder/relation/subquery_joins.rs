//! Turns subqueries into joins, wherever they stand.
//!
//! DataFusion does this only in filters and for some shapes, and takes an unknown IN for false. Only a scalar subquery
//! that names no outer column is left to it, since it runs that just once.

use std::collections::HashSet;

use boathouse_base::error::{Error, Result};
use boathouse_variant::is_variant;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::expr_fn::array_agg;
use datafusion::logical_expr::expr::SetComparison;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, when,
};

use super::correlation::{Decorrelated, Use, is_single_row, outer_references};
use super::joins::join_plans;
use super::subquery::subquery_of;
use crate::binder::context::{Binder, Typed, contains, project, substitute};
use crate::binder::expr::balanced;
use crate::binder::growth::check_condition;
use crate::binder::routines::Routine;
use crate::binder::volatile::{as_marked_call, materialize};

fn subquery_in(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        Expr::SetComparison(any) => Some(&any.subquery),
        _ => None,
    }
}

/// A marked volatile call counts too, since it also becomes a column.
pub fn has_subquery(expr: &Expr) -> bool {
    contains(expr, |part| subquery_in(part).is_some() || as_marked_call(part).is_some())
}

fn needs_join(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        other => subquery_in(other).is_some() || as_marked_call(other).is_some(),
    }
}

/// The columns that `expr` names, in its subqueries too.
pub fn columns_read(expr: &Expr) -> HashSet<Column> {
    let mut columns: HashSet<Column> = expr.column_refs().into_iter().cloned().collect();
    let _ = expr.apply(|part| {
        let references = subquery_in(part).into_iter().flat_map(|subquery| &subquery.outer_ref_columns);
        columns.extend(references.filter_map(|reference| match reference {
            Expr::OuterReferenceColumn(_, column) => Some(column.clone()),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

fn replace_columns(expr: &mut Expr, old: &[Column], new: &[Column]) -> Result<()> {
    substitute(expr, |part| {
        let index = part.try_as_col().and_then(|column| old.iter().position(|name| name == column));
        Ok(index.map(|index| Expr::Column(new[index].clone())))
    })
}

pub fn plain_filter(plan: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    if terms.is_empty() {
        return Ok(plan);
    }
    let condition = balanced(terms, Operator::And);
    check_condition(&condition, &plan)?;
    Ok(LogicalPlan::Filter(Filter::try_new(condition, plan.into())?))
}

impl Binder<'_> {
    pub(super) fn filter(&mut self, plan: LogicalPlan, mut condition: Expr) -> Result<LogicalPlan> {
        // As a column above the joins, a random value cannot be moved to one of their sides.
        self.mark_volatile_calls(&mut condition)?;
        if !contains(&condition, needs_join) {
            return plain_filter(plan, vec![condition]);
        }
        let (joined, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition).into_iter().partition(|term| contains(term, needs_join));
        // The plain terms go first: they are what turns the product of a FROM list into joins.
        let (mut plan, mut rest) = (plain_filter(plan, plain)?, Vec::new());
        for term in joined {
            plan = match term {
                Expr::Exists(exists) if !exists.subquery.outer_ref_columns.is_empty() => {
                    let kind = if exists.negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
                    self.matching(plan, &exists.subquery.subquery, None, kind)?
                }
                Expr::SetComparison(mut any) => {
                    let plan = self.join_subqueries(plan, [&mut *any.expr])?;
                    let test = self.any_test(&any, &plan)?;
                    self.matching(plan, &any.subquery.subquery, Some(test), JoinType::LeftSemi)?
                }
                other => {
                    rest.push(other);
                    plan
                }
            };
        }
        let plan = self.join_subqueries(plan, &mut rest)?;
        plain_filter(plan, rest)
    }

    /// Replaces the subqueries in `exprs` by columns that it joins to `plan`, which keeps its rows.
    pub(super) fn join_subqueries<'e>(
        &mut self,
        mut plan: LogicalPlan,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Result<LogicalPlan> {
        let mut joined_before: Vec<(Expr, Expr)> = Vec::new();
        for expr in exprs.into_iter().filter(|expr| contains(expr, needs_join)) {
            let joined = std::mem::take(expr).transform_up(|part| {
                if !needs_join(&part) {
                    return Ok(Transformed::no(part));
                }
                if let Some((_, value)) = joined_before.iter().find(|(known, _)| *known == part) {
                    return Ok(Transformed::yes(value.clone()));
                }
                let value = self.join_subquery(&mut plan, part.clone())?;
                joined_before.push((part, value.clone()));
                Ok(Transformed::yes(value))
            });
            *expr = joined?.data;
        }
        Ok(plan)
    }

    /// For the condition of an outer join: each subquery is joined to the side whose columns it names.
    pub(super) fn join_subqueries_by_side(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        on: &mut Expr,
    ) -> Result<(LogicalPlan, LogicalPlan)> {
        substitute(on, |part| {
            if !needs_join(part) {
                return Ok(None);
            }
            let read = columns_read(part);
            let uses = |side: &LogicalPlan| read.iter().any(|column| side.schema().has_column(column));
            let side = match (uses(&left), uses(&right)) {
                (true, true) => {
                    return Err(Error::unsupported(
                        "a subquery in the ON of an outer join or a MERGE may name columns of only one side",
                    ));
                }
                (true, false) => &mut left,
                (false, _) => &mut right,
            };
            let mut replacement = part.clone();
            *side = self.join_subqueries(std::mem::take(side), [&mut replacement])?;
            Ok(Some(replacement))
        })?;
        Ok((left, right))
    }

    fn join_subquery(&mut self, plan: &mut LogicalPlan, subquery: Expr) -> Result<Expr> {
        if let Some((call, column)) = as_marked_call(&subquery) {
            return materialize(plan, call, column);
        }
        match subquery {
            Expr::ScalarSubquery(scalar) => self.join_scalar(plan, &scalar.subquery),
            Expr::Exists(exists) => {
                let is_found = self.mark(plan, &exists.subquery.subquery, None)?;
                Ok(if exists.negated { !is_found } else { is_found })
            }
            Expr::SetComparison(any) => self.join_any(plan, &any),
            other => Ok(other),
        }
    }

    fn matching(
        &mut self,
        mut plan: LogicalPlan,
        subquery: &LogicalPlan,
        test: Option<Expr>,
        kind: JoinType,
    ) -> Result<LogicalPlan> {
        let Decorrelated { plan: rows, matching, .. } = self.decorrelate(&mut plan, subquery, Use::Rows)?;
        let mut on = balanced(test.into_iter().chain(matching).collect(), Operator::And);
        // A CTE may be on both sides, and the mark of a mark join takes its name from here.
        let names = rows.schema().columns();
        let rows = LogicalPlanBuilder::from(rows).alias(self.fresh_relation("subquery"))?.build()?;
        replace_columns(&mut on, &names, &rows.schema().columns())?;
        join_plans(plan, rows, kind, Some(on))
    }

    /// Whether the subquery has a row that passes `test`.
    fn mark(&mut self, plan: &mut LogicalPlan, subquery: &LogicalPlan, test: Option<Expr>) -> Result<Expr> {
        let is_own =
            |test: &Expr| !test.contains_outer() && test.column_refs().iter().all(|c| subquery.schema().has_column(c));
        if outer_references(subquery).is_empty() && test.iter().all(is_own) {
            let first = LogicalPlanBuilder::from(plain_filter(subquery.clone(), test.into_iter().collect())?)
                .limit(0, Some(1))?;
            let count =
                first.aggregate(Vec::<Expr>::new(), [self.name_expr(count_all().unalias(), "count").0])?.build()?;
            return Ok(Expr::ScalarSubquery(subquery_of(count)).gt(lit(0_i64)));
        }
        *plan = self.matching(std::mem::take(plan), subquery, test, JoinType::LeftMark)?;
        plan.schema().columns().pop().map(Expr::Column).ok_or_else(|| Error::internal("a mark join has no mark"))
    }

    /// The comparison of the left side of ANY with one row of its subquery.
    fn any_test(&self, any: &SetComparison, plan: &LogicalPlan) -> Result<Expr> {
        let rows = any.subquery.subquery.schema();
        let left = match &*any.expr {
            Expr::ScalarFunction(row) if rows.fields().len() > 1 => &row.args[..],
            single => std::slice::from_ref(single),
        };
        let tests = left.iter().zip(rows.columns()).map(|(left, right)| {
            self.compare(Typed::of(left.clone(), plan.schema())?, any.op, Typed::of(Expr::Column(right), rows)?)
        });
        Ok(balanced(tests.collect::<Result<_>>()?, Operator::And))
    }

    /// True if the test is true for some row, else NULL if it is NULL for some row, else false.
    fn join_any(&mut self, plan: &mut LogicalPlan, any: &SetComparison) -> Result<Expr> {
        let (rows, test) = (&*any.subquery.subquery, self.any_test(any, plan)?);
        let is_found = self.mark(plan, rows, Some(test.clone()))?;
        let is_unknown = match self.null_tests(any, plan)? {
            // Asking each side for its NULLs spares a join that cannot be hashed.
            Some((own_is_null, other_is_null)) => {
                let has_null = other_is_null.map(|test| self.mark(plan, rows, Some(test))).transpose()?;
                let is_null_beside_rows = own_is_null.and(self.mark(plan, rows, None)?);
                balanced(has_null.into_iter().chain([is_null_beside_rows]).collect(), Operator::Or)
            }
            None => self.mark(plan, rows, Some(test.is_null()))?,
        };
        Ok(when(is_found, lit(true)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))?)
    }

    /// Whether the left side of ANY is NULL, and whether a row is, if one can be. `None` unless only these make the
    /// comparison unknown.
    fn null_tests(&self, any: &SetComparison, plan: &LogicalPlan) -> Result<Option<(Expr, Option<Expr>)>> {
        let rows = any.subquery.subquery.schema();
        if rows.fields().len() > 1 {
            return Ok(None);
        }
        let own = Typed::of((*any.expr).clone(), plan.schema())?;
        let other = Typed::of(Expr::from(rows.qualified_field(0)), rows)?;
        let is_mixed = is_variant(&own.data_type) != is_variant(&other.data_type);
        if is_mixed && !matches!(any.op, Operator::Eq | Operator::NotEq) {
            return Ok(None);
        }
        let is_null = |value: &Typed| match is_mixed && is_variant(&value.data_type) {
            true => self.reads_as_null(value),
            false => Ok(value.expr.clone().is_null()),
        };
        let may_be_null = is_mixed || rows.field(0).is_nullable();
        Ok(Some((is_null(&own)?, may_be_null.then(|| is_null(&other)).transpose()?)))
    }

    fn join_scalar(&mut self, plan: &mut LogicalPlan, subquery: &LogicalPlan) -> Result<Expr> {
        let value = Expr::from(subquery.schema().qualified_field(0));
        if !is_single_row(subquery) {
            // Too many rows are an error only for an outer row that uses them, so they are gathered first.
            let (gather, _) = self.name_expr(array_agg(value), "values");
            let gathered =
                LogicalPlan::Aggregate(Aggregate::try_new(subquery.clone().into(), Vec::new(), vec![gather])?);
            let list = self.join_scalar(plan, &gathered)?;
            let (list, returns) = (Typed::of(list, plan.schema())?, subquery.schema().field(0).data_type().clone());
            return Ok(self.kernel(Routine::ONLY_VALUE, returns).call([list]).expr);
        }
        let Decorrelated { plan: rows, matching, value } = self.decorrelate(plan, subquery, Use::Value(value))?;
        // Under names of their own, since the same subquery may be joined twice.
        let names = rows.schema().columns();
        let (exprs, new_names): (Vec<_>, Vec<_>) =
            names.iter().map(|name| self.name_expr(Expr::Column(name.clone()), "subquery")).unzip();
        let (mut on, mut value) = (balanced(matching, Operator::And), value.unwrap_or_default());
        replace_columns(&mut on, &names, &new_names)?;
        replace_columns(&mut value, &names, &new_names)?;
        *plan = join_plans(std::mem::take(plan), project(rows, exprs)?, JoinType::Left, Some(on))?;
        Ok(value)
    }
}
