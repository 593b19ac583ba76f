//! GROUP BY, and the plan node that computes aggregate functions.

use std::collections::BTreeSet;

use boathouse_base::error::{Error, Result};
use datafusion::common::Column;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use foldhash::{HashMap, HashSet};
use sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};

use super::computed::{Computed, find_parts, replace_parts};
use super::select::position;
use super::subquery_joins::columns_read;
use crate::binder::context::{Binder, Typed, contains};
use crate::binder::growth::check_clause;
use crate::binder::scope::{Named, Scope};

const MAX_GROUPING_SETS: usize = 4096;

pub struct Grouping {
    keys: Vec<Typed>,
    indexes: HashMap<Expr, usize>,
    /// Indexes into `keys`. Just one set, unless there is ROLLUP, CUBE or GROUPING SETS.
    sets: Vec<Vec<usize>>,
    /// There is a GROUP BY, if only of `()`.
    is_written: bool,
}

impl Grouping {
    pub fn has_key(&self, expr: &Expr) -> bool {
        self.indexes.contains_key(expr)
    }

    /// Whether `expr` holds a key that calls a volatile function.
    pub fn has_volatile_key(&self, expr: &Expr) -> bool {
        contains(expr, |part| part.is_volatile() && self.has_key(part))
    }

    fn add_key(&mut self, key: Typed) -> usize {
        *self.indexes.entry(key.expr.clone()).or_insert_with(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }

    /// Crosses the sets so far with `more`.
    fn cross(&mut self, more: &[Vec<usize>]) -> Result<()> {
        if self.sets.len() * more.len() > MAX_GROUPING_SETS {
            return Err(Error::invalid(format!("GROUP BY may have at most {MAX_GROUPING_SETS} grouping sets")));
        }
        if let [only] = more {
            self.sets.iter_mut().for_each(|set| set.extend(only));
            return Ok(());
        }
        let crossed = self.sets.iter().flat_map(|set| more.iter().map(move |other| [&set[..], other].concat()));
        self.sets = crossed.collect();
        Ok(())
    }
}

fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(_))
}

pub fn refuse_windows(expr: &Expr, place: &str) -> Result<()> {
    if contains(expr, |part| matches!(part, Expr::WindowFunction(_) | Expr::Unnest(_))) {
        return Err(Error::invalid(format!(
            "{place} cannot hold a window function or explode. Compute it in a subquery."
        )));
    }
    Ok(())
}

pub fn refuse_aggregates(expr: &Expr, place: &str) -> Result<()> {
    if contains(expr, is_aggregate) {
        return Err(Error::invalid(format!("{place} cannot hold an aggregate function. Use HAVING, or a subquery.")));
    }
    refuse_windows(expr, place)
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, clause: GroupByExpr, scope: &Scope<'_>) -> Result<Grouping> {
        let is_written =
            matches!(&clause, GroupByExpr::Expressions(items, modifiers) if items.len() + modifiers.len() > 0);
        let mut grouping =
            Grouping { keys: Vec::new(), indexes: HashMap::default(), sets: vec![Vec::new()], is_written };
        let items = match clause {
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let keys = scope.outputs.iter().filter(|output| !contains(&output.value.expr, is_aggregate));
                let keys = keys.filter(|output| output.value.expr.any_column_refs());
                grouping.sets = vec![keys.map(|output| grouping.add_key(output.value.clone())).collect()];
                Vec::new()
            }
            GroupByExpr::Expressions(items, modifiers) => {
                let singles = |items: Vec<ast::Expr>| items.into_iter().map(|item| vec![item]).collect();
                match &modifiers[..] {
                    [] => items,
                    [GroupByWithModifier::Rollup] => vec![ast::Expr::Rollup(singles(items))],
                    [GroupByWithModifier::Cube] => vec![ast::Expr::Cube(singles(items))],
                    [GroupByWithModifier::GroupingSets(sets)] => vec![sets.clone()],
                    _ => return Err(Error::unsupported("GROUP BY takes only WITH ROLLUP, WITH CUBE or GROUPING SETS")),
                }
            }
            other => return Err(Error::unsupported(format!("{other} is not supported"))),
        };
        for item in items {
            match item {
                ast::Expr::GroupingSets(lists) => {
                    let sets = self.key_lists(lists, &mut grouping, scope)?;
                    grouping.cross(&sets)?;
                }
                ast::Expr::Rollup(lists) => {
                    let lists = self.key_lists(lists, &mut grouping, scope)?;
                    grouping
                        .cross(&(0..=lists.len()).rev().map(|count| lists[..count].concat()).collect::<Vec<_>>())?;
                }
                ast::Expr::Cube(lists) => {
                    for list in self.key_lists(lists, &mut grouping, scope)? {
                        grouping.cross(&[list, Vec::new()])?;
                    }
                }
                plain => {
                    let list = if let ast::Expr::Tuple(list) = plain { list } else { vec![plain] };
                    let set = self.key_lists(vec![list], &mut grouping, scope)?;
                    grouping.cross(&set)?;
                }
            }
        }
        grouping.keys.iter().try_for_each(|key| refuse_aggregates(&key.expr, "GROUP BY"))?;
        Ok(grouping)
    }

    fn key_lists(
        &mut self,
        lists: Vec<Vec<ast::Expr>>,
        grouping: &mut Grouping,
        scope: &Scope<'_>,
    ) -> Result<Vec<Vec<usize>>> {
        let mut key = |key: ast::Expr| {
            let value = match position(&key, scope.outputs.len(), "GROUP BY")? {
                Some(index) => scope.outputs[index].value.clone(),
                None => self.expr(key, scope)?,
            };
            Ok(grouping.add_key(value))
        };
        lists.into_iter().map(|list| list.into_iter().map(&mut key).collect()).collect()
    }

    /// Aggregates if the query does, and turns `exprs` into expressions over the result.
    pub(super) fn aggregate(
        &mut self,
        plan: LogicalPlan,
        grouping: Grouping,
        has_having: bool,
        exprs: &mut [&mut Expr],
        input_columns: &[Named],
    ) -> Result<LogicalPlan> {
        let calls = find_parts(exprs, is_aggregate)?;
        if calls.is_empty() && grouping.keys.is_empty() && !grouping.is_written && !has_having {
            return Ok(plan);
        }
        check_clause("a list of aggregates and grouping keys", grouping.keys.len() + calls.len(), &plan)?;
        let keys = grouping.keys.iter().map(|key| Ok(self.canonical(key.clone(), "a GROUP BY key")?.expr));
        let mut keys: Vec<Expr> = keys.collect::<Result<_>>()?;
        if keys.is_empty() && grouping.sets.len() > 1 {
            return Err(Error::unsupported("GROUPING SETS needs a key in at least one set"));
        }
        let mut computed = calls.clone();
        let plan = self.join_subqueries(plan, keys.iter_mut().chain(&mut computed))?;
        let (plan, key_columns) = self.extend(plan, keys, "key")?;
        let mut results: Computed = grouping.keys.into_iter().map(|key| key.expr).zip(key_columns.clone()).collect();

        let mut aggregates = Vec::new();
        for (call, mut computed) in calls.into_iter().zip(computed) {
            let Expr::AggregateFunction(function) = &computed else { continue };
            let name = function.func.name().to_owned();
            let (named, column) = if name == "grouping" {
                // DataFusion finds this call only without an alias, and with the very keys as its arguments.
                let Expr::AggregateFunction(call) = &mut computed else { continue };
                for arg in &mut call.params.args {
                    let key = grouping.indexes.get(arg).map(|index| key_columns[*index].clone());
                    *arg = Expr::Column(key.ok_or_else(|| Error::invalid("grouping takes only keys of GROUP BY"))?);
                }
                let column = Column::new_unqualified(computed.schema_name().to_string());
                (computed, column)
            } else {
                self.name_expr(computed, &name)
            };
            aggregates.push(named);
            results.insert(call, column);
        }
        if aggregates.is_empty() && key_columns.is_empty() {
            aggregates.push(self.name_expr(datafusion::functions_aggregate::count::count_all().unalias(), "count").0);
        }
        let set = |set: &Vec<usize>| {
            BTreeSet::from_iter(set).into_iter().map(|index| Expr::Column(key_columns[*index].clone())).collect()
        };
        let group_by = match &grouping.sets[..] {
            [only] => set(only),
            sets => vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(set).collect()))],
        };
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(plan.into(), group_by, aggregates)?);

        let kept = HashSet::from_iter(plan.schema().columns());
        let gone = input_columns.iter().filter(|named| !kept.contains(&named.column));
        let gone: HashMap<_, _> =
            gone.enumerate().map(|(place, named)| (&named.column, (place, &named.spelling))).collect();
        for expr in exprs {
            // A constant key is NULL too in the sets that lack it.
            if let Some(key) = results.get(expr).filter(|_| grouping.sets.len() > 1) {
                **expr = Expr::Column(key.clone());
            }
            replace_parts(expr, &results)?;
            if let Some((_, name)) = columns_read(expr).iter().filter_map(|column| gone.get(column)).min() {
                if name.starts_with('$') {
                    return Err(Error::invalid("UPDATE and MERGE take an aggregate function only in a subquery"));
                }
                return Err(Error::invalid(format!(
                    "column '{name}' must be in GROUP BY, or inside an aggregate function"
                )));
            }
        }
        Ok(plan)
    }
}
