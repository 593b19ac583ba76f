//! Makes each constant path into a STRUCT or a VARIANT a column of its table's scan.
//!
//! The scan then reads only the leaves that hold it, and filters and joins prune by it as by any column.

mod origins;
mod part;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan, TableScanBuilder};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use foldhash::HashMap;

use self::origins::{Origin, comes_from_table, in_inputs, in_table, origins, table_of};
use self::part::Part;
use crate::exec::PathColumn;
use crate::wide::{self, ColumnIndex};

#[derive(Debug)]
pub struct PathsInScan;

impl OptimizerRule for PathsInScan {
    fn name(&self) -> &str {
        "paths_in_scan"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        supply(plan, Vec::new(), config)
    }
}

/// A part of a plan's column, which the plan is to give as a further column.
struct Request {
    column: usize,
    part: Part,
    /// No other column of the statement has it.
    name: String,
}

/// What a node asks of one input, each part once.
#[derive(Default)]
struct Requests {
    names: HashMap<(usize, Part), String>,
    list: Vec<Request>,
}

impl Requests {
    fn add(&mut self, column: usize, part: Part, new_name: impl FnOnce(&Part) -> String) -> String {
        let name = self.names.entry((column, part.clone())).or_insert_with(|| {
            let name = new_name(&part);
            self.list.push(Request { column, part, name: name.clone() });
            name
        });
        name.clone()
    }
}

/// `plan` with its own paths read from its tables, and with a column for each of `wanted` after those that it had.
fn supply(plan: LogicalPlan, wanted: Vec<Request>, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = plan {
        return if wanted.is_empty() { Ok(Transformed::no(LogicalPlan::TableScan(scan))) } else { read(scan, wanted) };
    }
    let mut requests: Vec<_> = plan.inputs().iter().map(|_| Requests::default()).collect();
    let (mut handed_on, mut traced) = (Vec::new(), HashMap::default());
    for request in &wanted {
        let mut name = request.name.clone();
        let origins = traced.entry(request.column).or_insert_with(|| origins(&plan, request.column));
        for Origin { input, column, part } in origins.as_ref().ok_or_else(untraced)? {
            name = requests[*input].add(*column, part.clone().then(&request.part), |_| request.name.clone());
        }
        handed_on.push(name);
    }
    let own = own_paths(&plan, &mut requests, config)?;
    let is_asked = requests.iter().any(|requests| !requests.list.is_empty());
    let before = plan.schema().clone();
    let mut requests = requests.into_iter();
    let below = plan.map_subqueries(|subquery| supply(subquery, Vec::new(), config))?.transform_data(|plan| {
        plan.map_children(|input| supply(input, requests.next().unwrap_or_default().list, config))
    })?;
    if !is_asked {
        return Ok(below);
    }

    let inputs: Vec<_> = below.data.inputs().iter().map(|input| input.schema().clone()).collect();
    let inputs: Vec<_> = inputs.iter().map(|schema| ColumnIndex::new(schema)).collect();
    let from_input =
        |name: &str| inputs.iter().find_map(|input| input.named(name)).map(Expr::Column).ok_or_else(untraced);
    let names = NamePreserver::new(&below.data);
    let replaced = below.data.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(with_columns(expr, &own, &from_input)?.update_data(|expr| name.restore(expr)))
    });
    let named = |value: Expr, name: &str| {
        if value.try_as_col().is_some_and(|own| own.name == name) { value } else { value.alias(name) }
    };
    let plan = match replaced?.data {
        LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
            for (source, request) in handed_on.iter().zip(&wanted) {
                expr.push(named(from_input(source)?, &request.name));
            }
            wide::projection(expr, input)?
        }
        other => {
            let node = other.recompute_schema()?;
            let mut columns: Vec<_> = before.columns().into_iter().map(Expr::Column).collect();
            let outputs = ColumnIndex::new(node.schema());
            for (source, request) in handed_on.iter().zip(&wanted) {
                columns.push(named(outputs.named(source).ok_or_else(untraced)?.into(), &request.name));
            }
            wide::projection(columns, Arc::new(node))?
        }
    };
    Ok(Transformed::yes(plan))
}

/// The name of the column that takes the place of each path.
type Replacements = HashMap<(Column, Part), String>;

/// The parts that take the place of `expr`.
fn parts_of(expr: &Expr) -> Option<(&Column, Vec<Part>)> {
    match Part::of_strict_cast(expr) {
        Some((column, parts, _)) => Some((column, parts.into())),
        None if matches!(expr, Expr::ScalarFunction(_)) => {
            Part::of(expr).filter(|(_, part)| !part.is_whole()).map(|(column, part)| (column, vec![part]))
        }
        None => None,
    }
}

/// Asks the inputs for the paths in the node's own expressions.
fn own_paths(node: &LogicalPlan, requests: &mut [Requests], config: &dyn OptimizerConfig) -> Result<Replacements> {
    use LogicalPlan as P;
    let (mut own, mut traced) = (Replacements::default(), HashMap::default());
    let has_grouping_sets =
        matches!(node, P::Aggregate(grouping) if matches!(grouping.group_expr[..], [Expr::GroupingSet(_)]));
    let computes =
        matches!(node, P::Projection(_) | P::Filter(_) | P::Join(_) | P::Sort(_) | P::Aggregate(_) | P::Window(_));
    if !computes || has_grouping_sets {
        return Ok(own);
    }
    let inputs = node.inputs();
    node.apply_expressions(|expr| {
        expr.apply(|expr| {
            let Some((column, parts)) = parts_of(expr) else { return Ok(TreeNodeRecursion::Continue) };
            let source = *traced.entry(column.clone()).or_insert_with(|| {
                in_inputs(node, column).filter(|&(input, index)| comes_from_table(inputs[input], index))
            });
            let Some((input, index)) = source else { return Ok(TreeNodeRecursion::Jump) };
            for part in parts {
                // The names of tables' columns are folded, so none has this capital.
                let new_name =
                    |part: &Part| format!("{}{} {}", column.name, part.label(), config.alias_generator().next("P"));
                own.insert((column.clone(), part.clone()), requests[input].add(index, part, new_name));
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(own)
}

fn with_columns(
    expr: Expr,
    own: &Replacements,
    from_input: &dyn Fn(&str) -> Result<Expr>,
) -> Result<Transformed<Expr>> {
    expr.transform_down(|expr| {
        let names = parts_of(&expr).and_then(|(column, parts)| {
            parts.into_iter().map(|part| own.get(&(column.clone(), part))).collect::<Option<Vec<_>>>()
        });
        let Some(names) = names else { return Ok(Transformed::no(expr)) };
        let mut columns = names.into_iter().map(|name| from_input(name)).collect::<Result<Vec<_>>>()?;
        let value = match Part::of_strict_cast(&expr) {
            Some((.., check)) => check.call(columns),
            None => columns.pop().ok_or_else(untraced)?,
        };
        Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
    })
}

fn read(scan: TableScan, wanted: Vec<Request>) -> Result<Transformed<LogicalPlan>> {
    let (table, width) = (table_of(&scan).ok_or_else(untraced)?, scan.source.schema().fields().len());
    let projection = scan.projection.clone().map(|own| own.into_iter().chain(width..width + wanted.len()).collect());
    let path = |Request { column, part, name }| -> Result<_> {
        Ok(PathColumn { name, path: part.within(table.path_of(in_table(&scan, column)).ok_or_else(untraced)?)? })
    };
    let table = table.with_paths(wanted.into_iter().map(path).collect::<Result<_>>()?);
    let builder = TableScanBuilder::new(scan.table_name, provider_as_source(table)).with_projection(projection);
    Ok(Transformed::yes(LogicalPlan::TableScan(builder.with_filters(scan.filters).with_fetch(scan.fetch).build()?)))
}

fn untraced() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("a path was asked of a column that comes from no table")
}
