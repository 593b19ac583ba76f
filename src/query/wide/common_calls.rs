//! Computes a call that several columns of a wide projection share once, in a projection below it.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::cse::{CSE, CSEController, FoundCommonNodes};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::hidden::hide_node;
use super::projection;

pub(super) fn eliminate(wide: Projection, aliases: &AliasGenerator) -> Result<LogicalPlan> {
    let Projection { expr, input, schema, .. } = wide;
    let (exprs, input) = match CSE::new(Calls(aliases)).extract_common_nodes(vec![expr])? {
        FoundCommonNodes::No { original_nodes_list } => (original_nodes_list.into_iter().flatten().collect(), input),
        FoundCommonNodes::Yes { common_nodes, new_nodes_list, original_nodes_list } => {
            let names = NamePreserver::new_for_projection();
            let pairs = original_nodes_list.iter().flatten().zip(new_nodes_list.into_iter().flatten());
            let exprs = pairs.map(|(old, new)| names.save(old).restore(new)).collect();
            let shared = common_nodes.into_iter().map(|(call, name)| call.alias(name));
            let below = shared.chain(input.schema().columns().into_iter().map(Expr::Column)).collect();
            (exprs, Arc::new(hide_node(projection(below, input)?)?))
        }
    };
    Projection::try_new_with_schema(exprs, input, schema).map(LogicalPlan::Projection)
}

struct Calls<'a>(&'a AliasGenerator);

impl CSEController for Calls<'_> {
    type Node = Expr;

    /// A call that only some rows reach could fail on the others.
    fn conditional_children(expr: &Expr) -> Option<(Vec<&Expr>, Vec<&Expr>)> {
        expr.short_circuits().then(|| {
            let mut parts = Vec::new();
            let _ = expr.apply_children(|part| {
                parts.push(part);
                Ok(TreeNodeRecursion::Continue)
            });
            // The first part of CASE, AND, OR and COALESCE is computed for every row.
            let conditional = parts.split_off(parts.len().min(1));
            (parts, conditional)
        })
    }

    fn is_valid(expr: &Expr) -> bool {
        !expr.is_volatile_node()
    }

    fn is_ignored(&self, expr: &Expr) -> bool {
        !matches!(expr, Expr::ScalarFunction(_))
    }

    fn generate_alias(&self) -> String {
        self.0.next("__common_expr")
    }

    fn rewrite(&mut self, _: &Expr, name: &str) -> Expr {
        Expr::Column(Column::new_unqualified(name))
    }
}
