//! Refuses short SQL that would grow without bound: a plan that doubles at each level, or one huge value.
//!
//! COALESCE, NULLIF, BETWEEN and `CASE x` repeat an operand, and each use of a CTE repeats its plan.

use std::cell::Cell;

use arrow::array::{AsArray, Int64Array};
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::Interrupt;
use bytesize::ByteSize;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::call::{Argument, Call};

/// Planning takes many seconds well before this.
const MAX_PARTS: usize = 250_000;
/// Some steps of planning cannot be stopped, and look each column up again at every level of a plan. Past these limits
/// one takes seconds.
const MAX_UNCHECKED_JOINS: usize = 128;
const MAX_JOINS_TIMES_COLUMNS: usize = 250_000;
const MAX_WINDOW_ORDERS: usize = 512;
const MAX_SORT_KEYS: usize = 1_000;
const MAX_CLAUSE_ITEMS: usize = 12_000;
const MAX_ITEMS_TIMES_COLUMNS: usize = 32_000_000;
const MAX_COMPARED_TIMES_COLUMNS: usize = 16_000_000;
const MAX_WINDOW_ORDERS_TIMES_COLUMNS: usize = 1_000_000;

pub(super) fn check_join(join: &LogicalPlan) -> Result<()> {
    let chain = std::iter::successors(Some(join), |node| node.inputs().first().copied());
    let (join_count, column_count) =
        (chain.filter(|node| matches!(node, LogicalPlan::Join(_))).count(), join.schema().fields().len());
    if join_count > MAX_UNCHECKED_JOINS && join_count * column_count > MAX_JOINS_TIMES_COLUMNS {
        return Err(Error::exhausted(format!(
            "a chain of {join_count} joins with {column_count} columns is too large. Store a part of it in a temporary \
             table."
        )));
    }
    match join {
        LogicalPlan::Join(Join { filter: Some(on), .. }) => check_condition(on, join),
        _ => Ok(()),
    }
}

pub(super) fn check_window_orders(count: usize, input: &LogicalPlan) -> Result<()> {
    if count > MAX_WINDOW_ORDERS {
        return Err(Error::exhausted(format!(
            "a SELECT has windows with more than {MAX_WINDOW_ORDERS} different PARTITION BY and ORDER BY clauses. \
             Store some of their results in a temporary table."
        )));
    }
    check_product("a SELECT", (count, "window orders"), input, MAX_WINDOW_ORDERS_TIMES_COLUMNS)
}

pub(super) fn check_sort_keys(count: usize) -> Result<()> {
    if count > MAX_SORT_KEYS {
        return Err(Error::exhausted(format!("an ORDER BY has more than {MAX_SORT_KEYS} keys. Sort by fewer.")));
    }
    Ok(())
}

pub(super) fn check_condition(condition: &Expr, input: &LogicalPlan) -> Result<()> {
    check_compared("a condition", condition.column_refs().len(), input)
}

pub(super) fn check_compared(clause: &str, column_count: usize, input: &LogicalPlan) -> Result<()> {
    check_product(clause, (column_count, "items"), input, MAX_COMPARED_TIMES_COLUMNS)
}

pub(super) fn check_clause(clause: &str, item_count: usize, input: &LogicalPlan) -> Result<()> {
    check_product(clause, (item_count, "items"), input, MAX_ITEMS_TIMES_COLUMNS)
}

/// DataFusion searches the columns of `input` for each item of a clause.
fn check_product(clause: &str, (count, items): (usize, &str), input: &LogicalPlan, limit: usize) -> Result<()> {
    let column_count = input.schema().fields().len();
    if count > MAX_CLAUSE_ITEMS || count * column_count > limit {
        return Err(Error::exhausted(format!(
            "{clause} is too large, with {count} {items} over {column_count} columns. Split the statement, or select \
             fewer columns in a subquery."
        )));
    }
    Ok(())
}

pub(super) fn check_expression(expr: &Expr) -> Result<()> {
    let (mut count, mut left) = (0_usize, vec![expr]);
    while let Some(part) = left.pop() {
        let before = left.len();
        part.apply_children(|child| {
            left.push(child);
            Ok(TreeNodeRecursion::Continue)
        })?;
        // Long lists of plain values are fine.
        count += usize::from(left.len() > before);
        if count > MAX_PARTS {
            return Err(Error::exhausted(
                "an expression is too large, since each COALESCE, NULLIF, BETWEEN or CASE in it repeats its first \
                 operand. Compute the inner part in a subquery.",
            ));
        }
    }
    Ok(())
}

/// `name` says what it is: "the CTE x".
pub(super) fn check_repeats(name: &str, plan: &LogicalPlan) -> Result<()> {
    let mut count = 0;
    plan.apply_with_subqueries(|_| {
        count += 1;
        Ok(if count > MAX_PARTS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if count > MAX_PARTS {
        return Err(Error::exhausted(format!(
            "{name} is too large, since each use of an earlier one repeats it. Store one in a temporary table."
        )));
    }
    Ok(())
}

/// These functions make a batch's values in one allocation, and one that fails ends the process.
pub(super) fn check_value_sizes(function: &str, call: &Call<'_>) -> Result<()> {
    let count = |numbers: &Argument<Int64Array>, row| i128::from(numbers.get(row).unwrap_or(0).max(0));
    let rows = 0..call.row_count;
    let size_bytes = match function {
        "range" | "generate_series" if call.datum(0)?.get().0.data_type().is_integer() => {
            let bounds = (0..call.argument_count()).map(|index| call.integers(index)).collect::<Result<Vec<_>>>()?;
            let length = |row| {
                let number = |bound: &Argument<Int64Array>| bound.get(row).map(i128::from);
                match &bounds[..] {
                    [end] => number(end),
                    [start, end] => Some(number(end)? - number(start)?),
                    [start, end, step, ..] => (number(end)? - number(start)?).checked_div(number(step)?),
                    [] => None,
                }
            };
            rows.map(|row| 8 * length(row).unwrap_or(0).max(0)).sum()
        }
        "array_repeat" | "array_resize" => {
            let (items, counts) = (
                call.datum(if function == "array_repeat" { 0 } else { call.argument_count() - 1 })?,
                call.integers(1)?,
            );
            let item_bytes = items.get().0.to_data().get_slice_memory_size()? / items.get().0.len().max(1);
            rows.map(|row| item_bytes.max(1) as i128 * count(&counts, row)).sum()
        }
        "repeat" => {
            let (texts, counts) = (call.texts(0)?, call.integers(1)?);
            rows.map(|row| texts.get(row).map_or(0, str::len) as i128 * count(&counts, row)).sum()
        }
        "array_to_string" => {
            let (lists, separators) = (call.datum(0)?, call.texts(1)?);
            let (lists, is_constant) = lists.get();
            let item_count = lists.as_list_opt::<i32>().map_or(0, |lists| lists.offsets().lengths().sum::<usize>());
            let longest = rows.map(|row| separators.get(row).map_or(0, str::len)).max().unwrap_or(0);
            item_count as i128 * longest as i128 * if is_constant { call.row_count as i128 } else { 1 }
        }
        // Any number in the format may be a width.
        "format_string" => {
            let formats = call.texts(0)?;
            let widths = |format: &str| {
                format
                    .split(|c: char| !c.is_ascii_digit())
                    .filter_map(|digits| digits.parse::<u32>().ok())
                    .map(i128::from)
                    .sum::<i128>()
            };
            rows.map(|row| formats.get(row).map_or(0, widths)).sum()
        }
        "lpad" | "rpad" => call.integers(1).map(|lengths| rows.map(|row| count(&lengths, row)).sum())?,
        _ => return Ok(()),
    };
    check_size(function, size_bytes)
}

thread_local! {
    /// What one call may make inside [`within_size`], or else the larger size that one has asked for.
    static ALLOWED_BYTES: Cell<Result<usize, usize>> = const { Cell::new(Ok(usize::MAX)) };
}

/// Stops `evaluate` before a function makes more than `most_bytes` at once, and then gives the size that it asked for.
pub fn within_size<T>(most_bytes: usize, evaluate: impl FnOnce() -> T) -> Result<T, usize> {
    struct Restore(Result<usize, usize>);

    impl Drop for Restore {
        fn drop(&mut self) {
            ALLOWED_BYTES.set(self.0);
        }
    }

    let _outer = Restore(ALLOWED_BYTES.replace(Ok(most_bytes)));
    let outcome = evaluate();
    ALLOWED_BYTES.get().map(|_| outcome)
}

pub fn check_size(function: &str, size_bytes: i128) -> Result<()> {
    let asked_bytes = usize::try_from(size_bytes.max(0)).unwrap_or(usize::MAX);
    ALLOWED_BYTES
        .set(ALLOWED_BYTES.get().and_then(|most| if asked_bytes > most { Err(asked_bytes) } else { Ok(most) }));
    if ALLOWED_BYTES.get().is_err() {
        return Err(Error::exhausted(format!("{function} needs fewer rows at a time")));
    }
    let Some(statement) = Interrupt::current() else { return Ok(()) };
    if size_bytes <= statement.memory_limit_bytes() as i128 {
        return statement.wait_for_room(asked_bytes);
    }
    let size = ByteSize(u64::try_from(size_bytes).unwrap_or(u64::MAX));
    Err(Error::exhausted(format!("{function} would make {size} at once, which is more than --memory-limit")))
}
