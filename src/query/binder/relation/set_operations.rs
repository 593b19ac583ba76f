//! UNION, INTERSECT and EXCEPT.
//!
//! INTERSECT and EXCEPT are a union that is then grouped, counting each side's rows. Unlike a join, that can spill, and
//! it treats NULLs as equal.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use boathouse_base::error::{Error, Result};
use datafusion::common::Column;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{Aggregate, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Union, lit};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use crate::binder::context::{Binder, Typed, project};
use crate::binder::growth::{check_clause, check_compared};
use crate::binder::scope::{Outer, Relation};
use crate::binder::types::{CoercionContext, common_type};

impl Binder<'_> {
    pub(super) fn set_operation(
        &mut self,
        mut left: SetExpr,
        op: SetOperator,
        quantifier: SetQuantifier,
        right: SetExpr,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        // A run of one kind of UNION is one node, however long.
        let mut bodies = vec![right];
        loop {
            match left {
                SetExpr::SetOperation { left: earlier, op: SetOperator::Union, set_quantifier, right }
                    if op == SetOperator::Union && set_quantifier == quantifier =>
                {
                    bodies.push(*right);
                    left = *earlier;
                }
                first => break bodies.push(first),
            }
        }
        let arms: Vec<Relation> =
            bodies.into_iter().rev().map(|body| self.set_expr(body, outer)).collect::<Result<_>>()?;

        let check = if op == SetOperator::Union { check_clause } else { check_compared };
        arms.iter().try_for_each(|arm| check(&format!("a query of {op}"), arm.columns.len(), &arm.plan))?;
        let keeps_duplicates = matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName);
        let by_name = !matches!(quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None);
        let (spellings, values) = if by_name { align_by_name(&arms, op)? } else { align_by_position(&arms, op)? };
        let by_value = op != SetOperator::Union || !keeps_duplicates;
        let plans = arms.into_iter().map(|arm| arm.plan).zip(values).collect();
        let plans = self.in_common_types(plans, &spellings, op, by_value)?;
        let plan = match op {
            SetOperator::Union if keeps_duplicates => union(plans)?,
            SetOperator::Union => LogicalPlanBuilder::from(union(plans)?).distinct()?.build()?,
            _ => self.compare_sides(plans, op == SetOperator::Intersect, keeps_duplicates)?,
        };
        Ok(Relation::new(plan, spellings))
    }

    /// Projects each arm's values to the same names and types.
    fn in_common_types(
        &mut self,
        arms: Vec<(LogicalPlan, Vec<Typed>)>,
        spellings: &[String],
        op: SetOperator,
        by_value: bool,
    ) -> Result<Vec<LogicalPlan>> {
        let mut columns = Vec::new();
        for (index, spelling) in spellings.iter().enumerate() {
            let types = arms.iter().filter_map(|(_, values)| values.get(index)).map(|value| &value.data_type);
            let data_type = common_type(types, CoercionContext::Column, &format!("column '{spelling}' of {op}"))?;
            columns.push((self.fresh_name(spelling), data_type));
        }
        let usage = format!("compared by {op}");
        let arm = |(plan, values): (LogicalPlan, Vec<Typed>)| {
            let exprs = values.into_iter().zip(&columns).map(|(value, (name, data_type))| {
                let value = self.coerce(value, data_type)?;
                Ok(if by_value { self.canonical(value, &usage)? } else { value }.expr.alias(name))
            });
            project(plan, exprs.collect::<Result<_>>()?)
        };
        arms.into_iter().map(arm).collect()
    }

    fn compare_sides(
        &mut self,
        sides: Vec<LogicalPlan>,
        is_intersect: bool,
        keeps_duplicates: bool,
    ) -> Result<LogicalPlan> {
        let columns: Vec<Expr> =
            sides.iter().take(1).flat_map(|side| side.schema().columns()).map(Expr::Column).collect();
        let (side_name, copy_name) = (self.fresh_name("side"), self.fresh_name("copy"));
        let mut tagged = Vec::new();
        for (mut plan, side) in sides.into_iter().zip(0_i8..) {
            let mut exprs = [&columns[..], &[lit(side).alias(&side_name)]].concat();
            if keeps_duplicates {
                // Numbered, the copies of a row are distinct rows, which pair off with those of the other side.
                let key = |(column, field): (&Expr, &FieldRef)| {
                    self.positive_zeros(Typed::new(column.clone(), field.data_type().clone())).expr
                };
                let keys = columns.iter().zip(plan.schema().fields()).map(key).collect();
                let number;
                (plan, number) = self.number_rows(plan, keys, Vec::new())?;
                exprs.push(Expr::Column(number).alias(&copy_name));
            }
            tagged.push(project(plan, exprs)?);
        }
        let column = |name: &str| Expr::Column(Column::new_unqualified(name));
        let keys = columns.iter().cloned().chain(keeps_duplicates.then(|| column(&copy_name)));
        let (first, first_side) = self.name_expr(min(column(&side_name)), "first_side");
        let (last, last_side) = self.name_expr(max(column(&side_name)), "last_side");
        let is_kept =
            Expr::Column(first_side).eq(lit(0_i8)).and(Expr::Column(last_side).eq(lit(i8::from(is_intersect))));
        let grouped = Aggregate::try_new(union(tagged)?.into(), keys.collect(), vec![first, last])?;
        project(LogicalPlan::Filter(Filter::try_new(is_kept, LogicalPlan::Aggregate(grouped).into())?), columns)
    }
}

pub fn union(arms: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Union(Union::try_new(arms.into_iter().map(Arc::new).collect())?))
}

/// The result's column names, and each arm's value for each.
type Aligned = (Vec<String>, Vec<Vec<Typed>>);

fn align_by_position(arms: &[Relation], op: SetOperator) -> Result<Aligned> {
    let spellings = arms.first().map(Relation::spellings).unwrap_or_default();
    if let Some(other) = arms.iter().find(|arm| arm.columns.len() != spellings.len()) {
        let (first, other) = (spellings.len(), other.columns.len());
        return Err(Error::invalid(format!(
            "the queries of {op} must have as many columns each, not {first} and {other}"
        )));
    }
    Ok((spellings, arms.iter().map(Relation::values).collect()))
}

fn align_by_name(arms: &[Relation], op: SetOperator) -> Result<Aligned> {
    for arm in arms {
        let mut seen = HashSet::new();
        if let Some(twice) = arm.columns.iter().find(|column| !seen.insert(&column.name)) {
            let name = &twice.spelling;
            return Err(Error::invalid(format!(
                "a query of {op} BY NAME has two columns '{name}'. Give one an alias."
            )));
        }
    }
    let mut all = Vec::new();
    for column in arms.iter().flat_map(|arm| &arm.columns) {
        if all.iter().all(|(name, _)| *name != &column.name) {
            all.push((&column.name, column.spelling.clone()));
        }
    }
    let values = |arm: &Relation| {
        let value = |name: &String| arm.columns.iter().find(|column| column.name == *name).map(|column| column.value());
        all.iter().map(|(name, _)| value(name).unwrap_or_else(Typed::null)).collect()
    };
    let values = arms.iter().map(values).collect();
    Ok((all.into_iter().map(|(_, spelling)| spelling).collect(), values))
}
