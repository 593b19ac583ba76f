//! Rebuilds the top of a row-level statement's plan, so that each row picks its branch once and evaluates only that.
//!
//! Expressions are referred to by their index in the planned select list.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Case, Expr, Filter, LogicalPlan, ScalarUDF, lit};

use super::stored_keys::KeyCheck;
use crate::binder::as_written;
use crate::exec::Action;
use crate::wide;

pub(super) struct Branch {
    pub action: Action,
    /// A column with no value keeps its old one.
    pub values: Vec<Value>,
}

pub(super) struct Value {
    pub column: usize,
    pub selected: usize,
    pub assignment: Arc<ScalarUDF>,
}

pub(super) struct OldColumn {
    pub selected: usize,
    pub as_is: Arc<ScalarUDF>,
    pub keep_key: Option<Arc<ScalarUDF>>,
}

/// When a branch applies.
pub(super) struct Guard {
    pub row_is: usize,
    pub condition: Option<usize>,
    pub absent: Option<(String, &'static str)>,
}

/// Builds the sink's input from the planned select list.
pub(super) struct Output {
    pub branches: Vec<Branch>,
    /// One for each branch of a MERGE, and none otherwise.
    pub guards: Vec<Guard>,
    pub identity: [usize; 2],
    pub columns: Vec<OldColumn>,
    pub row_id: Option<usize>,
    pub deletes_carry_rows: bool,
    /// For a MERGE that inserts into a primary-key table.
    pub key_check: Option<KeyCheck>,
}

const BRANCH_COLUMN: &str = "$branch";

impl Output {
    pub fn project(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let LogicalPlan::Projection(projection) = plan else {
            return Err(Error::internal("the query of a row-level statement must end in a projection"));
        };
        let selected: Vec<Expr> = projection.expr.into_iter().map(Expr::unalias).collect();
        let mut input = projection.input.clone();
        if !self.guards.is_empty() {
            self.check_scopes(&selected)?;
            // DataFusion looks a column up from the first one on, and every value asks for the branch.
            let branch = self.pick_branch(&selected).alias_qualified(Some(BRANCH_COLUMN), BRANCH_COLUMN);
            let columns = [branch].into_iter().chain(input.schema().columns().into_iter().map(Expr::from)).collect();
            let with_branch = Arc::new(wide::projection(columns, input)?);
            input = Arc::new(LogicalPlan::Filter(Filter::try_new(branch_column().is_not_null(), with_branch)?));
        }
        let mut outputs = vec![self.by_branch(|branch| Some(lit(branch.action as i8)))];
        outputs.extend(self.identity.map(|index| selected[index].clone()));
        let first_value = outputs.len();
        for (column, old) in self.columns.iter().enumerate() {
            outputs.push(self.by_branch(|branch| self.value(branch, column, old, &selected)));
        }
        outputs.extend(self.row_id.map(|index| selected[index].clone()));
        let named = outputs.into_iter().enumerate().map(|(index, output)| output.alias(format!("$c{index}")));
        let changes = wide::projection(named.collect(), input)?;
        match &self.key_check {
            Some(check) if !check.is_implied(&self, &selected, projection.input.schema()) => {
                let stored = check.key.iter().map(|(column, _)| selected[self.columns[*column].selected].clone());
                check.mark(changes, first_value, &projection.input, stored.collect())
            }
            _ => Ok(changes),
        }
    }

    fn value(&self, branch: &Branch, column: usize, old: &OldColumn, selected: &[Expr]) -> Option<Expr> {
        let stored = old.as_is.call(vec![selected[old.selected].clone()]);
        let Some(value) = branch.values.iter().find(|value| value.column == column) else {
            return (branch.action == Action::Update || self.deletes_carry_rows).then_some(stored);
        };
        let new = value.assignment.call(vec![selected[value.selected].clone()]);
        Some(match &old.keep_key {
            Some(keep_key) if branch.action == Action::Update => keep_key.call(vec![stored, new]),
            _ => new,
        })
    }

    /// The number of the first branch that applies, or NULL.
    fn pick_branch(&self, selected: &[Expr]) -> Expr {
        let arms = self.guards.iter().zip(0_i32..).map(|(guard, number)| {
            let row_is = selected[guard.row_is].clone();
            // Unlike AND, CASE never evaluates the condition for another kind of row.
            let applies = match guard.condition {
                Some(condition) => case([(row_is, selected[condition].clone())], Some(lit(false))),
                None => row_is,
            };
            (applies, lit(number))
        });
        case(arms, None)
    }

    fn by_branch(&self, value: impl Fn(&Branch) -> Option<Expr>) -> Expr {
        let arms = self.branches.iter().zip(0_i32..);
        let mut arms: Vec<_> =
            arms.filter_map(|(branch, number)| Some((branch_column().eq(lit(number)), value(branch)?))).collect();
        // `UPDATE SET *` beside `INSERT *` needs no CASE, of which a wide table would have thousands.
        let is_shared = arms.len() == self.branches.len() && arms.windows(2).all(|pair| pair[0].1 == pair[1].1);
        match is_shared || arms.is_empty() {
            true => arms.pop().map_or(lit(ScalarValue::Null), |(_, value)| value),
            false => case(arms, None),
        }
    }

    /// A clause that read the absent side of the join would silently see NULLs.
    fn check_scopes(&self, selected: &[Expr]) -> Result<()> {
        for (guard, branch) in self.guards.iter().zip(&self.branches) {
            let Some((table, clause)) = &guard.absent else { continue };
            let exprs = guard.condition.into_iter().chain(branch.values.iter().map(|value| value.selected));
            let mut columns = exprs.flat_map(|index| selected[index].column_refs());
            if let Some(column) =
                columns.find(|column| column.relation.as_ref().is_some_and(|r| as_written(r.table()) == fold(table)))
            {
                let column = format!("{table}.{}", as_written(&column.name));
                return Err(Error::invalid(format!("{clause} cannot read {column}, since {table} has no row there")));
            }
        }
        Ok(())
    }
}

fn branch_column() -> Expr {
    Column::new(Some(BRANCH_COLUMN), BRANCH_COLUMN).into()
}

fn case(arms: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let arms = arms.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, arms.collect(), otherwise.map(Box::new)))
}
