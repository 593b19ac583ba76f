//! Joins: ON, USING, NATURAL and LATERAL.

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::schema::fold;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::explode::Generator;
use super::from::is_lateral;
use super::grouping::refuse_aggregates;
use super::subquery_joins::has_subquery;
use super::unqualified;
use crate::binder::context::Binder;
use crate::binder::expr::balanced;
use crate::binder::growth::check_join;
use crate::binder::scope::{Named, Outer, Relation, Scope, Visibility, find};

pub fn join_plans(left: LogicalPlan, right: LogicalPlan, kind: JoinType, on: Option<Expr>) -> Result<LogicalPlan> {
    checkpoint()?;
    let left = LogicalPlanBuilder::from(left);
    let joined = match on {
        None if kind == JoinType::Inner => left.cross_join(right)?,
        on => left.join_on(right, kind, [on.unwrap_or_else(|| lit(true))])?,
    };
    check_join(joined.plan())?;
    Ok(joined.build()?)
}

fn kind_of(operator: JoinOperator) -> Result<(JoinType, JoinConstraint)> {
    use JoinOperator as J;
    Ok(match operator {
        J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
        J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
        J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
        J::FullOuter(on) => (JoinType::Full, on),
        J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
        J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
        J::RightSemi(on) => (JoinType::RightSemi, on),
        J::RightAnti(on) => (JoinType::RightAnti, on),
        _ => {
            return Err(Error::unsupported(
                "this kind of join is not supported. Use INNER, LEFT, RIGHT, FULL, SEMI or ANTI.",
            ));
        }
    })
}

impl Binder<'_> {
    pub(super) fn join(
        &mut self,
        left: Relation,
        right: TableFactor,
        operator: JoinOperator,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        let (kind, constraint) = kind_of(operator)?;
        if let Some(generator) = Generator::of(&right)? {
            return self.join_generator(left, generator, kind, constraint, outer);
        }
        let left_scope = Scope::new(&left.columns, outer);
        let right_outer = if is_lateral(&right) { Some(&left_scope) } else { outer };
        let right = self.table_factor(right, right_outer)?;

        let mut columns: Vec<Named> = left.columns.iter().chain(&right.columns).cloned().collect();
        let mut shared = Vec::new();
        let on = match constraint {
            JoinConstraint::None => None,
            JoinConstraint::On(on) => Some(self.condition(on, &Scope::new(&columns, outer), "ON")?),
            JoinConstraint::Natural => {
                let visible = |column: &&Named| column.visibility == Visibility::Visible;
                let names = left.columns.iter().filter(visible).map(|column| column.name.clone());
                let names =
                    names.filter(|name| right.columns.iter().filter(visible).any(|column| column.name == *name));
                shared = using_pairs(names, &left, &right)?;
                self.using_condition(&shared)?
            }
            JoinConstraint::Using(names) => {
                let names = names.iter().map(|name| Ok(fold(&unqualified(name, "USING")?.value)));
                shared = using_pairs(names.collect::<Result<Vec<_>>>()?.into_iter(), &left, &right)?;
                self.using_condition(&shared)?
            }
        };
        on.iter().try_for_each(|on| refuse_aggregates(on, "ON"))?;
        let plan = self.join_on(left.plan, right.plan, kind, on)?;
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => Ok(Relation { plan, columns: left.columns }),
            JoinType::RightSemi | JoinType::RightAnti => Ok(Relation { plan, columns: right.columns }),
            _ => {
                let (plan, merged) = self.merge_shared(plan, &shared, kind)?;
                let is_shared = |column: &Named| shared.iter().flatten().any(|side| side.column == column.column);
                columns
                    .iter_mut()
                    .filter(|column| is_shared(column))
                    .for_each(|c| c.visibility = Visibility::Qualified);
                columns.retain(|column| column.visibility != Visibility::Qualified || !column.qualifier.is_empty());
                Ok(Relation { plan, columns: merged.into_iter().chain(columns).collect() })
            }
        }
    }

    fn join_on(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        kind: JoinType,
        mut on: Option<Expr>,
    ) -> Result<LogicalPlan> {
        if let Some(matching) = self.lateral(&mut left, &mut right)? {
            if !matches!(kind, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti) {
                return Err(Error::invalid("LATERAL can follow only an INNER, CROSS, LEFT, SEMI or ANTI join"));
            }
            on = Some(balanced([matching].into_iter().chain(on).collect(), Operator::And));
        }
        on.iter_mut().try_for_each(|on| self.mark_volatile_calls(on))?;
        match on {
            Some(on) if has_subquery(&on) && kind == JoinType::Inner => {
                self.filter(join_plans(left, right, kind, None)?, on)
            }
            Some(mut on) if has_subquery(&on) => {
                (left, right) = self.join_subqueries_by_side(left, right, &mut on)?;
                join_plans(left, right, kind, Some(on))
            }
            on => join_plans(left, right, kind, on),
        }
    }

    fn join_generator(
        &mut self,
        left: Relation,
        generator: Generator,
        kind: JoinType,
        constraint: JoinConstraint,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        let on = match constraint {
            JoinConstraint::None => None,
            JoinConstraint::On(ast::Expr::Value(value)) if value.value == ast::Value::Boolean(true) => None,
            JoinConstraint::On(on) if kind == JoinType::Inner => Some(on),
            _ => return Err(Error::unsupported("an outer join with explode or UNNEST takes only ON true")),
        };
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            return Err(Error::invalid("explode and UNNEST can follow only an INNER, CROSS or LEFT join"));
        }
        let mut joined = self.explode(
            left,
            Generator { keeps_empty: generator.keeps_empty || kind == JoinType::Left, ..generator },
            outer,
        )?;
        if let Some(on) = on {
            let on = self.condition(on, &Scope::new(&joined.columns, outer), "ON")?;
            joined.plan = self.filter(joined.plan, on)?;
        }
        Ok(joined)
    }

    fn using_condition(&self, shared: &[[Named; 2]]) -> Result<Option<Expr>> {
        let tests = shared.iter().map(|[left, right]| self.compare(left.value(), Operator::Eq, right.value()));
        let tests: Vec<_> = tests.collect::<Result<_>>()?;
        Ok((!tests.is_empty()).then(|| balanced(tests, Operator::And)))
    }

    /// The one column that stands for both sides of each USING pair.
    fn merge_shared(
        &mut self,
        plan: LogicalPlan,
        shared: &[[Named; 2]],
        kind: JoinType,
    ) -> Result<(LogicalPlan, Vec<Named>)> {
        let value = |[left, right]: &[Named; 2]| match kind {
            JoinType::Full => Ok(self.coalesce(vec![left.value(), right.value()])?.expr),
            JoinType::Right => Ok(right.value().expr),
            _ => Ok(left.value().expr),
        };
        let values = shared.iter().map(value).collect::<Result<_>>()?;
        let (plan, columns) = self.extend(plan, values, "using")?;
        let named =
            columns.into_iter().zip(shared).map(|(column, [left, _])| Named::of(left.spelling.clone(), column, &plan));
        let named = named.collect::<Result<_>>()?;
        Ok((plan, named))
    }
}

fn using_pairs(names: impl Iterator<Item = String>, left: &Relation, right: &Relation) -> Result<Vec<[Named; 2]>> {
    let pair = |name: String| {
        let side = |relation: &Relation, side: &str| {
            let found = find(&relation.columns, std::slice::from_ref(&name))?.map(|(column, _)| column.clone());
            found.ok_or_else(|| {
                Error::invalid(format!("USING names '{name}', which the join's {side} side does not have"))
            })
        };
        Ok([side(left, "left")?, side(right, "right")?])
    };
    names.map(pair).collect()
}
