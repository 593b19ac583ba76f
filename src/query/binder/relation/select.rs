//! One SELECT, clause by clause, and ORDER BY.

use std::collections::HashSet;

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::schema::fold;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr};
use sqlparser::ast::{self, Distinct, NamedWindowExpr, OrderByKind, WindowSpec, WindowType};

use super::explode::Generator;
use super::grouping::{Grouping, refuse_aggregates, refuse_windows};
use super::refuse_clauses;
use super::select_list::output;
use crate::binder::context::{Binder, Typed, project};
use crate::binder::functions::window_spec;
use crate::binder::growth::{check_clause, check_sort_keys};
use crate::binder::scope::{Outer, Output, Relation, Scope, by_name};
use crate::binder::types::refuse_variant;

/// What a SELECT computes for each row that it returns.
struct Row {
    outputs: Vec<Output>,
    /// The keys of ORDER BY and DISTINCT ON that are not among the outputs.
    extras: Vec<Typed>,
    order: Vec<SortKey>,
}

struct SortKey {
    /// Among the outputs and then the extras.
    index: usize,
    is_ascending: bool,
    nulls_first: bool,
}

impl Row {
    fn values(&self) -> impl Iterator<Item = &Typed> {
        self.outputs.iter().map(|output| &output.value).chain(&self.extras)
    }

    fn exprs(&mut self) -> Vec<&mut Expr> {
        let values = self.outputs.iter_mut().map(|output| &mut output.value).chain(&mut self.extras);
        values.map(|value| &mut value.expr).collect()
    }
}

/// Which rows count as the same.
enum Distinctness {
    None,
    WholeRow,
    /// Indexes into the [`Row`].
    On(Vec<usize>),
}

impl Binder<'_> {
    pub(super) fn select(
        &mut self,
        select: ast::Select,
        order_by: Option<ast::OrderBy>,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        refuse_clauses(&[
            (select.top.is_some(), "TOP"),
            (select.select_modifiers.is_some(), "a modifier after SELECT"),
            (select.into.is_some(), "SELECT INTO"),
            (select.exclude.is_some(), "EXCLUDE after the SELECT list"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!select.cluster_by.is_empty(), "CLUSTER BY"),
            (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!select.sort_by.is_empty(), "SORT BY"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or AS VALUE"),
        ])?;
        let mut source = self.from(select.from, outer)?;
        for view in select.lateral_views {
            source = self.explode(source, Generator::of_view(view)?, outer)?;
        }
        let windows = named_windows(select.named_window)?;
        if let Some(condition) = select.selection {
            let condition =
                self.condition(condition, &Scope { windows: &windows, ..Scope::new(&source.columns, outer) }, "WHERE")?;
            refuse_aggregates(&condition, "WHERE")?;
            source.plan = self.filter(source.plan, condition)?;
        }
        let (Relation { mut plan, columns }, items) = self.lift_generators(source, select.projection, outer)?;
        let by_name = by_name(&columns);
        let scope = Scope { windows: &windows, by_name: Some(&by_name), ..Scope::new(&columns, outer) };

        let mut outputs = self.select_list(items, &scope)?;
        let grouping = self.grouping(select.group_by, &Scope { outputs: &outputs, ..scope })?;
        // Later clauses copy an output that they name. One that is a key becomes a column before them.
        for output in outputs.iter_mut().filter(|output| !grouping.has_volatile_key(&output.value.expr)) {
            self.mark_volatile_calls(&mut output.value.expr)?;
        }
        let with_outputs = Scope { outputs: &outputs, ..scope };
        let mut having = select.having.map(|having| self.having(having, &grouping, &with_outputs)).transpose()?;
        let mut qualify = select.qualify.map(|test| self.condition(test, &with_outputs, "QUALIFY")).transpose()?;
        let mut row = self.ordered_row(order_by, &with_outputs)?;
        let distinctness = match select.distinct {
            None | Some(Distinct::All) => Distinctness::None,
            Some(Distinct::Distinct) => Distinctness::WholeRow,
            Some(Distinct::On(keys)) => {
                let keys = keys.into_iter().map(|key| self.row_index(key, &mut row, &with_outputs, "DISTINCT ON"));
                Distinctness::On(keys.collect::<Result<_>>()?)
            }
        };

        let is_grouped = having.is_some();
        let mut exprs: Vec<_> = row.exprs().into_iter().chain(&mut having).chain(&mut qualify).collect();
        plan = self.aggregate(plan, grouping, is_grouped, &mut exprs, &columns)?;
        if let Some(having) = having {
            refuse_windows(&having, "HAVING")?;
            plan = self.filter(plan, having)?;
        }
        plan = self.windows(plan, &mut row.exprs().into_iter().chain(&mut qualify).collect::<Vec<_>>())?;
        if let Some(qualify) = qualify {
            plan = self.filter(plan, qualify)?;
        }
        self.finish_rows(plan, row, distinctness)
    }

    /// ORDER BY after a set operation or VALUES.
    pub(super) fn sort_result(
        &mut self,
        result: Relation,
        order_by: Option<ast::OrderBy>,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        if order_by.is_none() {
            return Ok(result);
        }
        let outputs: Vec<_> = result.columns.iter().map(output).collect();
        let row = self.ordered_row(order_by, &Scope { outputs: &outputs, ..Scope::new(&result.columns, outer) })?;
        row.extras.iter().try_for_each(|key| refuse_aggregates(&key.expr, "ORDER BY after a set operation"))?;
        self.finish_rows(result.plan, row, Distinctness::None)
    }

    fn having(&mut self, condition: ast::Expr, grouping: &Grouping, scope: &Scope<'_>) -> Result<Expr> {
        // An alias hides the table's column of its name, unless that column is a grouping key.
        let is_key = |name: &str| {
            scope.columns.iter().any(|column| column.name == name && grouping.has_key(&column.value().expr))
        };
        let aliases: Vec<_> = scope.outputs.iter().filter(|output| !is_key(&fold(&output.spelling))).cloned().collect();
        self.condition(condition, &Scope { outputs: &aliases, outputs_first: true, ..*scope }, "HAVING")
    }

    fn ordered_row(&mut self, order_by: Option<ast::OrderBy>, scope: &Scope<'_>) -> Result<Row> {
        let mut row = Row { outputs: scope.outputs.to_vec(), extras: Vec::new(), order: Vec::new() };
        let Some(order_by) = order_by else { return Ok(row) };
        refuse_clauses(&[(order_by.interpolate.is_some(), "INTERPOLATE")])?;
        let mut keys = Vec::new();
        match order_by.kind {
            OrderByKind::All(options) => {
                check_sort_keys(row.outputs.len())?;
                keys.extend((0..row.outputs.len()).map(|index| (index, options)));
            }
            OrderByKind::Expressions(written) => {
                check_sort_keys(written.len())?;
                for key in written {
                    refuse_clauses(&[(key.with_fill.is_some(), "WITH FILL")])?;
                    keys.push((self.row_index(key.expr, &mut row, scope, "ORDER BY")?, key.options));
                }
            }
        }
        for (index, options) in keys {
            row.values().nth(index).map_or(Ok(()), |value| refuse_variant(value, "ordered"))?;
            let is_ascending = options.asc.unwrap_or(true);
            row.order.push(SortKey { index, is_ascending, nulls_first: options.nulls_first.unwrap_or(!is_ascending) });
        }
        Ok(row)
    }

    /// Where in `row` a key is, which may be a position or an alias. Adds it if need be.
    fn row_index(&mut self, key: ast::Expr, row: &mut Row, scope: &Scope<'_>, clause: &str) -> Result<usize> {
        checkpoint()?;
        if let Some(index) = position(&key, row.outputs.len(), clause)? {
            return Ok(index);
        }
        if let ast::Expr::Identifier(name) = &key {
            let mut named =
                row.outputs.iter().enumerate().filter(|(_, output)| fold(&output.spelling) == fold(&name.value));
            if let Some((index, first)) = named.next() {
                if named.any(|(_, other)| other.value.expr != first.value.expr) {
                    return Err(Error::invalid(format!(
                        "{clause} {name} is ambiguous: the result has two such columns"
                    )));
                }
                return Ok(index);
            }
        }
        let value = self.expr(key, &Scope { outputs_first: true, ..*scope })?;
        let known = row.values().position(|known| known.expr == value.expr);
        Ok(known.unwrap_or_else(|| {
            row.extras.push(value);
            row.outputs.len() + row.extras.len() - 1
        }))
    }

    /// Projects, removes duplicates and sorts.
    fn finish_rows(&mut self, plan: LogicalPlan, mut row: Row, distinctness: Distinctness) -> Result<Relation> {
        let plan = self.join_subqueries(plan, row.exprs())?;
        let plan = self.explode_in_place(plan, &mut row.exprs())?;
        let is_distinct = matches!(distinctness, Distinctness::WholeRow);
        if is_distinct && !row.extras.is_empty() {
            return Err(Error::invalid("with SELECT DISTINCT, each key of ORDER BY must be in the SELECT list"));
        }
        let (has_extras, width) =
            (!row.extras.is_empty() || matches!(distinctness, Distinctness::On(_)), row.outputs.len());
        let (mut values, spellings): (Vec<_>, Vec<_>) = row.outputs.into_iter().map(|o| (o.value, o.spelling)).unzip();
        values.extend(row.extras);

        let (mut exprs, mut columns, mut passed_on) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, value) in values.into_iter().enumerate() {
            let value = if is_distinct { self.canonical(value, "made DISTINCT")? } else { value };
            let (expr, column) = match value.expr {
                Expr::Column(column) if passed_on.insert(column.clone()) => (Expr::Column(column.clone()), column),
                computed => self.name_expr(computed, spellings.get(index).map_or("key", String::as_str)),
            };
            exprs.push(expr);
            columns.push(column);
        }
        let mut plan = project(plan, exprs)?;
        let mut order: Vec<SortExpr> = Vec::new();
        for (place, key) in row.order.iter().enumerate() {
            let value = Typed::of(Expr::Column(columns[key.index].clone()), plan.schema())?;
            // The order of the two zeros in the last key does not show, and a bare column can prune for a LIMIT.
            let is_bare = place + 1 == row.order.len() && value.data_type.is_floating();
            let value = if is_bare { value } else { self.sort_key(value) };
            if !row.order[..place].iter().any(|earlier| earlier.index == key.index) {
                order.push(value.expr.sort(key.is_ascending, key.nulls_first));
            }
        }
        plan = match distinctness {
            Distinctness::None => plan,
            Distinctness::WholeRow => {
                check_clause("a DISTINCT", width, &plan)?;
                LogicalPlanBuilder::from(plan).distinct()?.build()?
            }
            Distinctness::On(keys) => {
                self.first_of_each(plan, keys.iter().map(|index| &columns[*index]), order.clone())?
            }
        };
        if !order.is_empty() {
            check_clause("an ORDER BY", order.len(), &plan)?;
            plan = LogicalPlan::Sort(Sort { expr: order, input: plan.into(), fetch: None });
        }
        if has_extras {
            plan = project(plan, columns.into_iter().take(width).map(Expr::Column).collect())?;
        }
        Ok(Relation::new(plan, spellings))
    }

    fn first_of_each<'c>(
        &mut self,
        plan: LogicalPlan,
        keys: impl Iterator<Item = &'c Column>,
        order: Vec<SortExpr>,
    ) -> Result<LogicalPlan> {
        let key = |key: &Column| {
            Ok(self.equality_key(Typed::of(Expr::Column(key.clone()), plan.schema())?, "made DISTINCT")?.expr)
        };
        let keys = keys.map(key).collect::<Result<_>>()?;
        let (plan, number) = self.number_rows(plan, keys, order)?;
        self.filter(plan, Expr::Column(number).eq(datafusion::logical_expr::lit(1_u64)))
    }
}

/// The index that a key such as the 2 in `ORDER BY 2` stands for.
pub fn position(key: &ast::Expr, output_count: usize, clause: &str) -> Result<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = key else {
        return Ok(None);
    };
    let index =
        digits.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).filter(|index| *index < output_count);
    let out_of_range =
        || Error::invalid(format!("{clause} {digits} is no position in a SELECT list of {output_count}"));
    index.map(Some).ok_or_else(out_of_range)
}

fn named_windows(definitions: Vec<ast::NamedWindowDefinition>) -> Result<Vec<(String, WindowSpec)>> {
    let mut windows: Vec<(String, WindowSpec)> = Vec::new();
    for ast::NamedWindowDefinition(name, definition) in definitions {
        if windows.iter().any(|(defined, _)| *defined == fold(&name.value)) {
            return Err(Error::invalid(format!("window {name} is defined twice")));
        }
        let window = match definition {
            NamedWindowExpr::NamedWindow(other) => WindowType::NamedWindow(other),
            NamedWindowExpr::WindowSpec(spec) => WindowType::WindowSpec(spec),
        };
        windows.push((fold(&name.value), window_spec(window, &windows)?));
    }
    Ok(windows)
}
