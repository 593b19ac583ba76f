//! Finds the rows that a MERGE inserts under a primary key that the table already has.
//!
//! The write would replace the stored row without a word. So the inserted keys are joined to the stored ones, unless
//! the MERGE's own join has done that already, and the sink refuses a match whose row is not also deleted.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, lit, when};
use sqlparser::ast::{self, BinaryOperator};

use super::branches::Output;
use crate::exec::Action;

/// The pairs of columns that `on` compares, if it is only such equalities joined by AND.
pub(super) fn equalities(on: &ast::Expr) -> Option<Vec<[ast::Expr; 2]>> {
    let is_column = |expr: &ast::Expr| matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_));
    let (mut pairs, mut pending) = (Vec::new(), vec![on]);
    while let Some(expr) = pending.pop() {
        match expr {
            ast::Expr::Nested(inner) => pending.push(inner),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**left, &**right]),
            ast::Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::Spaceship, right }
            | ast::Expr::IsNotDistinctFrom(left, right)
                if is_column(left) && is_column(right) =>
            {
                pairs.push([(**left).clone(), (**right).clone()]);
            }
            _ => return None,
        }
    }
    Some(pairs)
}

pub(super) struct KeyCheck {
    /// The primary key's columns, each with its position in the table.
    pub key: Vec<(usize, Field)>,
    /// The [`equalities`] of ON, as indexes in the select list.
    pub equalities: Option<Vec<[usize; 2]>>,
    pub cuts_strings: bool,
}

impl KeyCheck {
    /// Whether ON matches every stored row that has an inserted row's key.
    pub fn is_implied(&self, output: &Output, selected: &[Expr], schema: &DFSchema) -> bool {
        let compares_inserted_key = |stored: usize, given: usize| {
            self.key.iter().any(|(column, field)| {
                let mut inserts = output.branches.iter().filter(|branch| branch.action == Action::Insert);
                selected[stored] == selected[output.columns[*column].selected]
                    && selected[given]
                        .get_type(schema)
                        .is_ok_and(|given| is_stored_as_is(&given, &field.data_type, self.cuts_strings))
                    && inserts.all(|branch| {
                        branch.values.iter().any(|it| it.column == *column && selected[it.selected] == selected[given])
                    })
            })
        };
        let holds =
            |&[left, right]: &[usize; 2]| compares_inserted_key(left, right) || compares_inserted_key(right, left);
        self.equalities.as_ref().is_some_and(|pairs| pairs.iter().all(holds))
    }

    /// Turns the action of such rows into [`Action::Reinsert`]. `changes` starts with the action, and has the table's
    /// columns from `first_value` on. `stored` are the key's columns in the target, which is among `joined`'s inputs.
    pub fn mark(
        &self,
        changes: LogicalPlan,
        first_value: usize,
        joined: &LogicalPlan,
        stored: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let name = |index: usize| Column::new_unqualified(format!("$stored{index}"));
        let target = LogicalPlanBuilder::from(relation_of(joined, &stored)?);
        let keys = target.project(stored.into_iter().enumerate().map(|(index, key)| key.alias(name(index).name)))?;

        let columns = changes.schema().columns();
        let mut outputs: Vec<Expr> = columns.iter().cloned().map(Expr::from).collect();
        let action = outputs[0].clone();
        let is_insert = action.clone().eq(lit(Action::Insert as i8));
        let mut on = Vec::new();
        for (index, (column, _)) in self.key.iter().enumerate() {
            on.push(when(is_insert.clone(), outputs[first_value + column].clone()).end()?.eq(name(index).into()));
        }
        let marked = when(Expr::from(name(0)).is_not_null(), lit(Action::Reinsert as i8)).otherwise(action)?;
        outputs[0] = marked.alias("$action");
        let joined = LogicalPlanBuilder::from(changes).join_on(keys.build()?, JoinType::Left, on)?.build()?;
        Ok(crate::wide::projection(outputs, joined.into())?)
    }
}

/// Whether a value that fits the column is neither rounded, cut nor padded.
fn is_stored_as_is(given: &DataType, column: &Type, cuts_strings: bool) -> bool {
    match column {
        Type::Char(_) => false,
        Type::Varchar(_) => !cuts_strings && given.is_string(),
        Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) if !matches!(digits, 6 | 9) => false,
        Type::String => given.is_string(),
        _ => *given == column.to_arrow() || (given.is_integer() && column.to_arrow().is_integer()),
    }
}

/// The side of the MERGE's join that has `columns`.
fn relation_of(joined: &LogicalPlan, columns: &[Expr]) -> Result<LogicalPlan> {
    let mut found = None;
    joined.apply(|plan| {
        let LogicalPlan::Join(join) = plan else { return Ok(TreeNodeRecursion::Continue) };
        let mut wanted = columns.iter().flat_map(Expr::column_refs);
        if wanted.all(|column| join.right.schema().has_column(column)) {
            found = Some((*join.right).clone());
            return Ok(TreeNodeRecursion::Stop);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    found.ok_or_else(|| Error::internal("the plan of a MERGE lacks its target"))
}
