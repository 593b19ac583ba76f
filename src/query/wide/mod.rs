//! Projections of very many columns.
//!
//! DataFusion finds a column by searching its schema, so each of its passes over a projection takes time in the square
//! of the width. Here each expression is given a schema of only the columns that it reads.

mod node;

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Filter, LogicalPlan, Projection};
use foldhash::{HashMap, HashSet};

pub use self::node::WidePlanner;
use self::node::WideProjection;
use crate::optimizer::reads_path;

/// Up to this width, the searches take a few milliseconds in all.
const MAX_NARROW_COLUMNS: usize = 256;

pub fn is_wide(column_count: usize) -> bool {
    column_count > MAX_NARROW_COLUMNS
}

/// A schema's columns by name.
struct ColumnIndex<'a> {
    schema: &'a DFSchema,
    positions: HashMap<&'a str, Vec<usize>>,
}

impl<'a> ColumnIndex<'a> {
    fn new(schema: &'a DFSchema) -> Self {
        let mut positions = HashMap::<_, Vec<_>>::default();
        for (position, field) in schema.fields().iter().enumerate() {
            positions.entry(field.name().as_str()).or_default().push(position);
        }
        Self { schema, positions }
    }

    /// The columns that have a name which `expr` reads, and their positions in the whole schema.
    fn narrowed(&self, expr: &Expr) -> Result<(DFSchema, Vec<usize>)> {
        let named = expr.column_refs().into_iter().filter_map(|column| self.positions.get(column.name.as_str()));
        let mut positions = Vec::from_iter(named.flatten().copied());
        positions.sort_unstable();
        positions.dedup();
        let fields = positions.iter().map(|position| self.schema.qualified_field(*position));
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
        Ok((DFSchema::new_with_metadata(fields, Default::default())?, positions))
    }
}

/// DataFusion's projection. A wide one knows no functional dependencies.
pub fn projection(exprs: Vec<Expr>, input: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    if !is_wide(exprs.len()) {
        return Projection::try_new(exprs, input).map(LogicalPlan::Projection);
    }
    let columns = ColumnIndex::new(input.schema());
    let fields = exprs.iter().map(|expr| expr.to_field(&columns.narrowed(expr)?.0)).collect::<Result<_>>()?;
    let schema = DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?;
    Projection::try_new_with_schema(exprs, input, Arc::new(schema)).map(LogicalPlan::Projection)
}

/// Hides the wide projections at the top of a plan from DataFusion's passes, and has `analyze` see to the rest. No filter
/// or choice of columns comes from above them, so the optimizer would gain little there. With `needed`, a projection keeps
/// only the columns of those names.
pub fn hide_from_optimizer(
    plan: LogicalPlan,
    needed: Option<HashSet<String>>,
    analyze: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    match (plan, needed) {
        (LogicalPlan::Projection(Projection { expr, input, schema, .. }), needed)
            if is_wide(expr.len()) && needs_no_rewrite(&expr)? =>
        {
            let mut outputs = Vec::from_iter(expr.into_iter().zip(schema.columns()));
            outputs.retain(|(_, column)| needed.as_ref().is_none_or(|needed| needed.contains(&column.name)));
            let read = outputs.iter().flat_map(|(expr, _)| expr.column_refs()).map(|column| column.name.clone());
            let read: HashSet<_> = read.collect();
            let input = hide_from_optimizer(Arc::unwrap_or_clone(input), Some(read.clone()), analyze)?;
            WideProjection::over(input, outputs, read)
        }
        // A MERGE has this between its two projections, for the rows that no clause applies to.
        (LogicalPlan::Filter(Filter { predicate, input, .. }), Some(mut needed)) if matches!(&predicate, Expr::IsNotNull(tested) if tested.try_as_col().is_some()) =>
        {
            needed.extend(predicate.column_refs().into_iter().map(|column| column.name.clone()));
            let input = hide_from_optimizer(Arc::unwrap_or_clone(input), Some(needed), analyze)?;
            Filter::try_new(predicate, input.into()).map(LogicalPlan::Filter)
        }
        (plan, _) => analyze(plan),
    }
}

/// False for a subquery, for a path that a scan could read, and for a call that two columns could share.
fn needs_no_rewrite(exprs: &[Expr]) -> Result<bool> {
    let mut callers = HashMap::<&Expr, usize>::default();
    for (index, expr) in exprs.iter().enumerate() {
        let mut needs_one = false;
        expr.apply(|part| {
            needs_one |= match part {
                Expr::ScalarFunction(_) if part.any_column_refs() => {
                    reads_path(part) || *callers.entry(part).or_insert(index) != index
                }
                Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) => true,
                _ => false,
            };
            Ok(if needs_one { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if needs_one {
            return Ok(false);
        }
    }
    Ok(true)
}
