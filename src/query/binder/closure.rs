//! Runs a lambda over the elements of arrays.
//!
//! The body is hidden from the optimizer. It reads the columns `$0` and `$1`, which are the lambda's own, and then one for
//! each value that it has captured. Those are the call's last arguments.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, UInt32Array, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{array_bytes, is_copied};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::PhysicalExpr;

use super::constants::compile;
use super::growth::check_size;
use crate::arrays::concat_arrays;

/// A captured value is repeated for each element, so only this many are computed at once.
const ELEMENTS_AT_ONCE: usize = 1024;
/// Beside a larger one the elements are computed one by one, which needs no copy of it.
const MAX_REPEATED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Maps an element and its index to a new element.
    Transform,
    /// Tells from an element and its index whether the element stays.
    Filter,
    /// Maps the value so far and an element to the next value. The call's second argument is the start value.
    Fold,
    /// Compares two elements, and gives a number below 0 if the first comes first.
    Sort,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Closure {
    name: String,
    kind: Kind,
    body: Expr,
    columns: SchemaRef,
    returns: DataType,
    signature: Signature,
    /// The type that the body implicitly casts a VARIANT to, for the lineage rule.
    pub(super) implicit_target: Option<DataType>,
}

impl Closure {
    pub(super) fn new(kind: Kind, body: Expr, column_types: Vec<DataType>, returns: DataType) -> Self {
        let fields = column_types
            .into_iter()
            .enumerate()
            .map(|(index, data_type)| Field::new(format!("${index}"), data_type, true));
        let mut implicit_target = None;
        _ = body.apply(|part| {
            implicit_target = implicit_target.take().or(super::kernel::implicit_target(part).cloned());
            Ok(TreeNodeRecursion::Continue)
        });
        Self {
            name: format!("{kind:?}<{body}>"),
            kind,
            body,
            columns: Arc::new(Schema::new(fields.collect::<Fields>())),
            returns,
            signature: Signature::variadic_any(Volatility::Immutable),
            implicit_target: implicit_target.filter(|_| matches!(kind, Kind::Transform | Kind::Fold)),
        }
    }

    pub fn of(expr: &Expr) -> Option<&Self> {
        match expr {
            Expr::ScalarFunction(call) => call.func.inner().downcast_ref(),
            _ => None,
        }
    }

    /// Whether the body calls a function of one of these names, at any depth.
    pub fn calls_any(&self, names: &[&str]) -> bool {
        let calls = |part: &Expr| {
            let is_named = matches!(part, Expr::ScalarFunction(call) if names.contains(&call.name()));
            Ok(is_named || Self::of(part).is_some_and(|inner| inner.calls_any(names)))
        };
        self.body.exists(calls).unwrap_or(false)
    }

    fn run(&self, args: &[ArrayRef]) -> Result<ArrayRef> {
        let schema = DFSchema::try_from(self.columns.clone())?;
        let coerced = self
            .body
            .clone()
            .rewrite(&mut datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter::new(&schema))?;
        let captured = args
            .get(1 + usize::from(self.kind == Kind::Fold)..)
            .ok_or_else(|| Error::internal("a lambda lacks an argument"))?;
        let (body, lists) = (
            Body { expr: compile(&coerced.data, &schema)?, columns: &self.columns, captured },
            args[0].as_list::<i32>(),
        );
        let (lengths, values) = match self.kind {
            Kind::Fold => return body.fold(lists, &args[1]),
            Kind::Sort => (lengths_of(lists), body.sort(lists)?),
            Kind::Transform | Kind::Filter => body.each(lists, self.kind == Kind::Filter)?,
        };
        let DataType::List(element) = &self.returns else { return Err(Error::internal("a lambda must make an array")) };
        let values = values.unwrap_or_else(|| new_empty_array(element.data_type()));
        let values = arrow::compute::cast(&values, element.data_type())?;
        Ok(Arc::new(ListArray::try_new(
            element.clone(),
            OffsetBuffer::from_lengths(lengths),
            values,
            lists.nulls().cloned(),
        )?))
    }
}

/// A NULL list may still cover elements, which are no part of it.
pub fn elements_of(lists: &ListArray, row: usize) -> Range<u32> {
    if lists.is_null(row) { 0..0 } else { lists.offsets()[row].unsigned_abs()..lists.offsets()[row + 1].unsigned_abs() }
}

fn lengths_of(lists: &ListArray) -> Vec<usize> {
    (0..lists.len()).map(|row| elements_of(lists, row).len()).collect()
}

fn pick(values: &dyn Array, places: impl IntoIterator<Item = u32>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::from_iter_values(places), None)?)
}

fn joined(parts: &[ArrayRef]) -> Result<Option<ArrayRef>> {
    (!parts.is_empty()).then(|| concat_arrays(parts)).transpose()
}

struct Body<'a> {
    expr: Arc<dyn PhysicalExpr>,
    columns: &'a SchemaRef,
    captured: &'a [ArrayRef],
}

impl Body<'_> {
    /// `rows` says whose captured values go with each pair of parameters.
    fn apply(&self, parameters: [ArrayRef; 2], rows: &[u32]) -> Result<ArrayRef> {
        checkpoint()?;
        let captured = self.captured.iter().map(|values| match rows {
            [only] => Ok(values.slice(*only as usize, 1)),
            _ => pick(values, rows.iter().copied()),
        });
        let columns = parameters.into_iter().map(Ok).chain(captured).zip(self.columns.fields());
        let columns = columns.map(|(values, field)| Ok(arrow::compute::cast(&values?, field.data_type())?));
        let batch = RecordBatch::try_new(self.columns.clone(), columns.collect::<Result<_>>()?)?;
        Ok(self.expr.evaluate(&batch)?.into_array(rows.len())?)
    }

    fn captures_large_value(&self, row: usize) -> bool {
        let mut copied = self.captured.iter().filter(|values| is_copied(values.data_type()));
        copied.any(|values| array_bytes(&values.slice(row, 1)) > MAX_REPEATED_BYTES)
    }

    fn each(&self, lists: &ListArray, filters: bool) -> Result<(Vec<usize>, Option<ArrayRef>)> {
        let (mut lengths, mut parts, mut size_bytes) = (lengths_of(lists), Vec::new(), 0);
        let mut places = (0..lists.len())
            .flat_map(|row| elements_of(lists, row).zip(0_i64..).map(move |(at, index)| (row as u32, (at, index))))
            .peekable();
        let is_large = Vec::from_iter((0..lists.len()).map(|row| self.captures_large_value(row)));
        while let Some(first) = places.next() {
            let is_small = |row: u32| !is_large[row as usize];
            let others = iter::from_fn(|| places.next_if(|(row, _)| is_small(first.0) && is_small(*row)));
            let (rows, (ats, indexes)): (Vec<_>, (Vec<_>, Vec<_>)) =
                iter::once(first).chain(others).take(ELEMENTS_AT_ONCE).unzip();
            let elements = pick(lists.values(), ats)?;
            let mut results = self.apply([elements.clone(), Arc::new(Int64Array::from(indexes))], &rows)?;
            if filters {
                let dropped = rows.iter().zip(results.as_boolean()).filter(|(_, stays)| *stays != Some(true));
                dropped.for_each(|(row, _)| lengths[*row as usize] -= 1);
                results = filter(&elements, results.as_boolean())?;
            }
            size_bytes += array_bytes(&results);
            check_size("a lambda", size_bytes as i128)?;
            parts.push(results);
        }
        Ok((lengths, joined(&parts)?))
    }

    /// All rows take their first element together, then their second, and so on.
    fn fold(&self, lists: &ListArray, start: &ArrayRef) -> Result<ArrayRef> {
        let mut rows: Vec<u32> = (0..lists.len() as u32).filter(|row| lists.is_valid(*row as usize)).collect();
        let mut so_far = pick(start, rows.iter().copied())?;
        let (mut finished, mut places, mut finished_count) = (Vec::new(), vec![None; lists.len()], 0);
        for index in 0.. {
            let next = |row: &u32| elements_of(lists, *row as usize).nth(index);
            let goes_on: BooleanArray = rows.iter().map(|row| Some(next(row).is_some())).collect();
            if goes_on.false_count() > 0 {
                finished.push(filter(&so_far, &arrow::compute::not(&goes_on)?)?);
                for row in rows.extract_if(.., |row| next(row).is_none()) {
                    places[row as usize] = Some(finished_count);
                    finished_count += 1;
                }
                so_far = filter(&so_far, &goes_on)?;
            }
            if rows.is_empty() {
                break;
            }
            let results = self.apply([so_far, pick(lists.values(), rows.iter().filter_map(next))?], &rows)?;
            check_size("a lambda", array_bytes(&results) as i128)?;
            so_far = arrow::compute::cast(&results, start.data_type())?;
        }
        Ok(take(&joined(&finished)?.unwrap_or(so_far), &UInt32Array::from(places), None)?)
    }

    /// By insertion, since the standard sort may panic if the lambda contradicts itself.
    fn sort(&self, lists: &ListArray) -> Result<Option<ArrayRef>> {
        let mut sorted = Vec::new();
        for row in 0..lists.len() {
            let start = sorted.len();
            for at in elements_of(lists, row) {
                let (mut low, mut high) = (start, sorted.len());
                while low < high {
                    let middle = low + (high - low) / 2;
                    let order =
                        self.apply([at, sorted[middle]].map(|at| lists.values().slice(at as usize, 1)), &[row as u32])?;
                    match order.as_primitive::<Int64Type>().iter().next().flatten() {
                        Some(..0) => high = middle,
                        Some(_) => low = middle + 1,
                        None => {
                            return Err(Error::invalid("the lambda of array_sort gave NULL. It must give -1, 0 or 1."));
                        }
                    }
                }
                sorted.insert(low, at);
            }
        }
        pick(lists.values(), sorted).map(Some)
    }
}

impl ScalarUDFImpl for Closure {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let args = input.args.iter().map(|arg| arg.to_array(input.number_rows)).collect::<Result<Vec<_>, _>>()?;
        // The optimizer may probe it with a NULL that has no type.
        if !args.first().is_some_and(|lists| matches!(lists.data_type(), DataType::List(_))) {
            return Err(Error::internal("a lambda was called without its array's type").into());
        }
        Ok(ColumnarValue::Array(self.run(&args)?))
    }
}
