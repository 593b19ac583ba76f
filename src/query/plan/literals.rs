//! The short way for an INSERT of plain literals and parameters: straight to a batch, with no plan.

use arrow::array::{Array, ArrayRef, RecordBatch};
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use datafusion::common::ScalarValue;
use sqlparser::ast::{Expr, UnaryOperator, Value};

use super::assignment_cast::AssignmentCast;
use super::defaults::is_default;
use super::lowered::parameter_index;
use crate::arrays::concat_arrays;

/// Stores one column of some rows of VALUES. `None` if a cell needs the planner.
///
/// With more than one row of `parameters` there must be one cell, which is repeated for each.
pub(super) fn column<'a>(
    cells: impl Iterator<Item = &'a Expr>,
    rows_before: usize,
    cast: &AssignmentCast,
    parameters: Option<&RecordBatch>,
) -> Result<Option<ArrayRef>> {
    let repeats = parameters.map_or(1, RecordBatch::num_rows);
    let mut pieces = Pieces { arrays: Vec::new(), row_count: rows_before as u64 };
    // Neighbours of one type are cast together.
    let mut run: Vec<ScalarValue> = Vec::new();
    for cell in cells {
        if let Some(bound) = parameter_index(cell).and_then(|index| parameters?.columns().get(index)) {
            pieces.push_run(&mut run, cast)?;
            pieces.push(bound, &cast.clone().for_client_data(true))?;
            continue;
        }
        let value = if is_default(cell) { Some(cast.default_value()?) } else { literal(cell) };
        let Some(value) = value else { return Ok(None) };
        if run.last().is_some_and(|last| last.data_type() != value.data_type()) {
            pieces.push_run(&mut run, cast)?;
        }
        run.extend(std::iter::repeat_n(value, repeats));
    }
    pieces.push_run(&mut run, cast)?;
    concat_arrays(&pieces.arrays).map(Some)
}

struct Pieces {
    arrays: Vec<ArrayRef>,
    row_count: u64,
}

impl Pieces {
    fn push(&mut self, values: &ArrayRef, cast: &AssignmentCast) -> Result<()> {
        checkpoint()?;
        self.arrays.push(cast.array(values, Some(self.row_count + 1))?);
        self.row_count += values.len() as u64;
        Ok(())
    }

    fn push_run(&mut self, run: &mut Vec<ScalarValue>, cast: &AssignmentCast) -> Result<()> {
        if run.is_empty() { Ok(()) } else { self.push(&ScalarValue::iter_to_array(run.drain(..))?, cast) }
    }
}

fn literal(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Null => Some(ScalarValue::Null),
            Value::Boolean(value) => Some((*value).into()),
            Value::SingleQuotedString(text) => Some(text.as_str().into()),
            Value::Number(digits, false) => number(digits, 1),
            _ => None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match expr.as_ref() {
            Expr::Value(literal) => match &literal.value {
                Value::Number(digits, false) => number(digits, -1),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    }
}

/// An integer or a decimal. Exponents and very long numbers are left to the planner.
fn number(digits: &str, sign: i128) -> Option<ScalarValue> {
    let Some((whole, fraction)) = digits.split_once('.') else {
        return Some(i64::try_from(sign * digits.parse::<i128>().ok()?).ok()?.into());
    };
    let unscaled = sign * format!("{whole}{fraction}").parse::<i128>().ok()?;
    let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
    (precision <= 38).then_some(ScalarValue::Decimal128(Some(unscaled), precision as u8, fraction.len() as i8))
}
