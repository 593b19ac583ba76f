//! Runs a correlated subquery of any shape for all outer rows at once.
//!
//! The distinct values of the outer columns, the domain, are joined in at the bottom of the subquery and carried up
//! through it as extra keys of each grouping, window and limit (Neumann and Kemper, "Unnesting Arbitrary Queries").

use boathouse_base::error::{Error, Result};
use datafusion::common::Column;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, FetchType, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, Operator, SkipType,
    SortExpr, binary_expr, lit, when,
};

use super::correlation::{is_correlated, outer_references, reference_into};
use super::joins::join_plans;
use super::set_operations::union;
use super::sharing::may_vary;
use super::subquery_joins::plain_filter;
use crate::binder::context::{Binder, Typed, project, substitute};
use crate::binder::expr::balanced;
use crate::exec::functions::COUNTS;

struct Domain<'a> {
    outer: &'a LogicalPlan,
    /// The outer columns that the subquery names.
    columns: Vec<Column>,
    /// The part of `outer` that their values come from.
    source: &'a LogicalPlan,
}

/// A plan that has been run for each value of the domain, and the columns that hold that value.
struct Spread {
    plan: LogicalPlan,
    keys: Vec<Column>,
}

impl Spread {
    fn key_exprs(&self) -> impl Iterator<Item = Expr> {
        self.keys.iter().cloned().map(Expr::Column)
    }

    /// `exprs` with the keys in place of the outer columns.
    fn localize(&self, exprs: &[Expr], domain: &Domain<'_>, binder: &Binder<'_>) -> Result<Vec<Expr>> {
        let key = |part: &Expr| {
            let column = reference_into(part, domain.outer)?;
            let key = self.key_exprs().nth(domain.columns.iter().position(|named| named == column)?)?;
            let data_type = domain.outer.schema().qualified_field_from_column(column).ok()?.1.data_type();
            Some(binder.restored(Typed::of(key, self.plan.schema()).ok()?, data_type).expr)
        };
        let mut exprs = exprs.to_vec();
        exprs.iter_mut().try_for_each(|expr| substitute(expr, |part| Ok(key(part))))?;
        Ok(exprs)
    }
}

/// `plan` over another first input.
pub fn with_input(plan: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let inputs = [input].into_iter().chain(plan.inputs().into_iter().skip(1).cloned()).collect();
    let exprs = if matches!(plan, LogicalPlan::Unnest(_)) { Vec::new() } else { plan.expressions() };
    Ok(plan.with_new_exprs(exprs, inputs)?)
}

/// An aggregate's result after a left join, where NULL may stand for no rows, over which a count is 0.
pub fn on_no_rows(call: &Expr, result: Expr) -> Result<Expr> {
    match call {
        Expr::Alias(alias) => on_no_rows(&alias.expr, result),
        Expr::AggregateFunction(call) if COUNTS.contains(&call.func.name()) => {
            let zero = if call.func.name() == "count" { lit(0_i64) } else { lit(0_u64) };
            Ok(when(result.clone().is_null(), zero).otherwise(result)?)
        }
        _ => Ok(result),
    }
}

impl Binder<'_> {
    /// Returns the subquery's rows for all outer rows, and the conditions that match the two.
    pub(super) fn for_each_outer_value(
        &mut self,
        outer: &mut LogicalPlan,
        subquery: &LogicalPlan,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut columns: Vec<Column> = Vec::new();
        for reference in outer_references(subquery) {
            columns.extend(reference_into(&reference, outer).filter(|column| !columns.contains(column)).cloned());
        }
        // The domain comes from a second run of the outer plan, and must not lack a value of the first.
        if may_vary(source_of(outer, &columns)) {
            *outer = self.shared(std::mem::take(outer));
        }
        let domain = Domain { outer, source: source_of(outer, &columns), columns };
        let spread = self.spread(subquery, &domain)?;
        let own_keys = self.outer_keys(&domain)?;
        Ok((spread.plan, same_keys(own_keys, &spread.keys)))
    }

    fn outer_keys(&self, domain: &Domain<'_>) -> Result<Vec<Expr>> {
        let key = |column: &Column| {
            Ok(self.identity_key(Typed::of(Expr::Column(column.clone()), domain.outer.schema())?).expr)
        };
        domain.columns.iter().map(key).collect()
    }

    fn domain_rows(&mut self, domain: &Domain<'_>) -> Result<Spread> {
        let (exprs, keys) = self.outer_keys(domain)?.into_iter().map(|key| self.name_expr(key, "outer")).unzip();
        Ok(Spread { plan: LogicalPlanBuilder::from(project(domain.source.clone(), exprs)?).distinct()?.build()?, keys })
    }

    fn spread(&mut self, plan: &LogicalPlan, domain: &Domain<'_>) -> Result<Spread> {
        // A volatile call is computed for each outer value, even in a part that names no outer column.
        let is_volatile =
            matches!(plan, LogicalPlan::Projection(projection) if projection.expr.iter().any(Expr::is_volatile));
        if !is_correlated(plan, domain.outer) && !is_volatile {
            let rows = self.domain_rows(domain)?;
            return Ok(Spread { plan: join_plans(rows.plan, plan.clone(), JoinType::Inner, None)?, keys: rows.keys });
        }
        let unsupported =
            || Error::unsupported("this use of an outer column in a subquery is not supported. Write it as a join.");
        let input = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Join(join), _) => return self.spread_join(join, domain),
            (LogicalPlan::Union(_), arms) => return self.spread_union(arms, domain),
            (LogicalPlan::Limit(limit), _) => return self.spread_limit(limit, domain),
            (_, [input]) => self.spread(input, domain)?,
            _ => return Err(unsupported()),
        };
        let (exprs, keys) = (input.localize(&plan.expressions(), domain, self)?, input.keys.clone());
        let plan = match plan {
            LogicalPlan::Filter(_) => plain_filter(input.plan, exprs)?,
            LogicalPlan::Projection(_) => {
                let exprs = exprs.into_iter().chain(input.key_exprs()).collect();
                project(input.plan, exprs)?
            }
            LogicalPlan::Sort(_) => input.plan,
            LogicalPlan::Distinct(Distinct::All(_)) | LogicalPlan::Unnest(_) => with_input(plan, input.plan)?,
            LogicalPlan::SubqueryAlias(alias) => {
                let own = alias.input.schema().columns().into_iter().zip(alias.schema.columns());
                let own = own.map(|(inner, shown)| Expr::Column(inner).alias_qualified(shown.relation, shown.name));
                let exprs = own.chain(input.key_exprs()).collect();
                project(input.plan, exprs)?
            }
            LogicalPlan::Window(_) => {
                let calls: Vec<_> = exprs.into_iter().map(|call| partitioned(call, &keys)).collect();
                LogicalPlanBuilder::from(input.plan).window(calls)?.build()?
            }
            LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
                return self.spread_aggregate(aggregate, input, domain);
            }
            _ => return Err(unsupported()),
        };
        Ok(Spread { plan, keys })
    }

    fn spread_aggregate(&mut self, aggregate: &Aggregate, input: Spread, domain: &Domain<'_>) -> Result<Spread> {
        let group_by = aggregate.group_expr.iter().cloned().chain(input.key_exprs()).collect();
        let calls = input.localize(&aggregate.aggr_expr, domain, self)?;
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(input.plan.into(), group_by, calls)?);
        if !aggregate.group_expr.is_empty() {
            return Ok(Spread { plan: grouped, keys: input.keys });
        }
        // Without GROUP BY there is one row even for a value that matches nothing.
        let all = self.domain_rows(domain)?;
        let on = balanced(same_keys(all.key_exprs(), &input.keys), Operator::And);
        let mut exprs = Vec::new();
        for (call, column) in aggregate.aggr_expr.iter().zip(aggregate.schema.columns()) {
            exprs.push(on_no_rows(call, Expr::Column(column.clone()))?.alias(column.name));
        }
        exprs.extend(all.key_exprs());
        Ok(Spread { plan: project(join_plans(all.plan, grouped, JoinType::Left, Some(on))?, exprs)?, keys: all.keys })
    }

    fn spread_limit(&mut self, limit: &Limit, domain: &Domain<'_>) -> Result<Spread> {
        let (SkipType::Literal(skip), FetchType::Literal(count)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(Error::unsupported("LIMIT and OFFSET in a correlated subquery must be plain numbers"));
        };
        // Sort keys that are not in the result are dropped by a projection between the sort and the limit.
        let (source, order): (&LogicalPlan, Vec<SortExpr>) = match &*limit.input {
            LogicalPlan::Sort(sort) => (&sort.input, sort.expr.clone()),
            LogicalPlan::Projection(projection) => match &*projection.input {
                LogicalPlan::Sort(sort) if projection.expr.iter().all(|expr| expr.try_as_col().is_some()) => {
                    (&sort.input, sort.expr.clone())
                }
                _ => (&limit.input, Vec::new()),
            },
            other => (other, Vec::new()),
        };
        let input = self.spread(source, domain)?;
        let exprs = limit.input.schema().columns().into_iter().map(Expr::Column).chain(input.key_exprs()).collect();
        let partition_by = input.key_exprs().collect();
        let (plan, number) = self.number_rows(input.plan, partition_by, order)?;
        let last = count.map(|count| Expr::Column(number.clone()).lt_eq(lit(skip.saturating_add(count) as u64)));
        let kept = [Expr::Column(number).gt(lit(skip as u64))].into_iter().chain(last).collect();
        Ok(Spread { plan: project(plain_filter(plan, kept)?, exprs)?, keys: input.keys })
    }

    fn spread_union(&mut self, arms: &[&LogicalPlan], domain: &Domain<'_>) -> Result<Spread> {
        let keys: Vec<_> = domain.columns.iter().map(|_| Column::new_unqualified(self.fresh_name("outer"))).collect();
        let mut plans = Vec::new();
        for arm in arms {
            let spread = self.spread(arm, domain)?;
            let renamed = spread.key_exprs().zip(&keys).map(|(key, shared)| key.alias(&shared.name));
            let exprs = arm.schema().columns().into_iter().map(Expr::Column).chain(renamed).collect();
            plans.push(project(spread.plan, exprs)?);
        }
        Ok(Spread { plan: union(plans)?, keys })
    }

    fn spread_join(&mut self, join: &Join, domain: &Domain<'_>) -> Result<Spread> {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
        if !matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark) {
            return Err(Error::unsupported("a RIGHT or FULL join in a subquery cannot name outer columns"));
        }
        let left = self.spread(&join.left, domain)?;
        let mut on = left.localize(join.filter.as_slice(), domain, self)?;
        let mut right = (*join.right).clone();
        if is_correlated(&right, domain.outer) {
            let spread = self.spread(&right, domain)?;
            let mut keys = spread.keys;
            right = spread.plan;
            // The mark is named after the one qualifier of the right side.
            if let (LeftMark, LogicalPlan::SubqueryAlias(alias)) = (join.join_type, &*join.right) {
                right = LogicalPlanBuilder::from(right).alias(alias.alias.clone())?.build()?;
                keys.iter_mut().for_each(|key| key.relation = Some(alias.alias.clone()));
            }
            on.extend(same_keys(left.key_exprs(), &keys));
        }
        let on = (!on.is_empty()).then(|| balanced(on, Operator::And));
        Ok(Spread { plan: join_plans(left.plan, right, join.join_type, on)?, keys: left.keys })
    }
}

fn same_keys(left: impl IntoIterator<Item = Expr>, right: &[Column]) -> Vec<Expr> {
    let test =
        |(own, other): (Expr, &Column)| binary_expr(own, Operator::IsNotDistinctFrom, Expr::Column(other.clone()));
    left.into_iter().zip(right).map(test).collect()
}

/// `plan` without the joins of earlier subqueries. Copying them would multiply the plan's size with each new one.
fn source_of<'p>(plan: &'p LogicalPlan, columns: &[Column]) -> &'p LogicalPlan {
    use JoinType::{Left, LeftAnti, LeftMark, LeftSemi};
    let input = match plan {
        LogicalPlan::Join(join) if matches!(join.join_type, Left | LeftMark | LeftSemi | LeftAnti) => &join.left,
        LogicalPlan::Projection(projection) => &projection.input,
        LogicalPlan::Window(window) => &window.input,
        _ => return plan,
    };
    if columns.iter().all(|column| input.schema().has_column(column)) { source_of(input, columns) } else { plan }
}

fn partitioned(call: Expr, keys: &[Column]) -> Expr {
    match call {
        Expr::Alias(alias) => partitioned(*alias.expr, keys).alias(alias.name),
        Expr::WindowFunction(mut call) => {
            call.params.partition_by.extend(keys.iter().cloned().map(Expr::Column));
            Expr::WindowFunction(call)
        }
        other => other,
    }
}
