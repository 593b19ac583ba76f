//! The functions that a write adds to its query: the cast of a value to its column, constants, and a key check.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray, new_empty_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::DataType;
use boathouse_base::error::Error;
use boathouse_base::schema::{Field, Type};
use datafusion::common::{Result as DfResult, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use super::assignment_cast::AssignmentCast;

/// A value on its way into a table's column.
pub struct Assignment<'a> {
    pub column: &'a str,
    pub value: &'a Expr,
    pub data_type: &'a Type,
    pub is_from_client: bool,
}

/// Recognises the call that every write wraps around each value that it stores.
pub fn as_assignment(expr: &Expr) -> Option<Assignment<'_>> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let Behavior::Assign(AssignmentCast { column, from_client, .. }) = behavior_of(&call.func)? else {
        return None;
    };
    Some(Assignment {
        column: &column.name,
        value: call.args.first()?,
        data_type: &column.data_type,
        is_from_client: *from_client,
    })
}

pub(super) fn assign(name: String, cast: AssignmentCast) -> Arc<ScalarUDF> {
    function(name, Behavior::Assign(cast))
}

/// Carries a value of any type into a syntax tree.
pub(super) fn constant(name: String, value: ScalarValue) -> Arc<ScalarUDF> {
    function(name, Behavior::Constant(value))
}

/// Takes a stored key and the one that `UPDATE SET *` would write. Returns the stored one, if they are the same key.
pub(super) fn keep_key(column: &Field) -> Arc<ScalarUDF> {
    function(format!("$keep_key<{}>", column.name), Behavior::KeepKey(column.clone()))
}

pub(super) fn behavior_of(function: &ScalarUDF) -> Option<&Behavior> {
    function.inner().downcast_ref::<WriteFunction>().map(|function| &function.behavior)
}

pub(super) fn function(name: String, behavior: Behavior) -> Arc<ScalarUDF> {
    let signature = match behavior {
        Behavior::Constant(_) => Signature::nullary(Volatility::Immutable),
        Behavior::Assign(_) => Signature::any(1, Volatility::Immutable),
        Behavior::KeepKey(_) => Signature::any(2, Volatility::Immutable),
    };
    Arc::new(ScalarUDF::from(WriteFunction { name, signature, behavior }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WriteFunction {
    name: String,
    signature: Signature,
    behavior: Behavior,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Behavior {
    Assign(AssignmentCast),
    /// The optimizer has made it a literal before a plan travels.
    #[serde(skip)]
    Constant(ScalarValue),
    KeepKey(Field),
}

impl ScalarUDFImpl for WriteFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(match &self.behavior {
            Behavior::Assign(AssignmentCast { column, .. }) | Behavior::KeepKey(column) => column.data_type.to_arrow(),
            Behavior::Constant(value) => value.data_type(),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Ok(match (&self.behavior, call.args.as_slice()) {
            (Behavior::Constant(value), _) => ColumnarValue::Scalar(value.clone()),
            (Behavior::Assign(cast), [_]) if call.number_rows == 0 => {
                ColumnarValue::Array(new_empty_array(&cast.column.data_type.to_arrow()))
            }
            (Behavior::Assign(cast), [ColumnarValue::Scalar(value)]) => ColumnarValue::Scalar(cast.scalar(value)?),
            (Behavior::Assign(cast), [ColumnarValue::Array(values)]) => ColumnarValue::Array(cast.array(values, None)?),
            (Behavior::KeepKey(column), [stored, new]) => {
                let (stored, new) = (stored.to_array(call.number_rows)?, new.to_array(call.number_rows)?);
                if distinct(&comparable(&stored, column), &comparable(&new, column))?.true_count() > 0 {
                    return Err(key_updated(column).into());
                }
                ColumnarValue::Array(stored)
            }
            _ => return internal_err!("{} got the wrong arguments", self.name),
        })
    }
}

fn comparable(keys: &ArrayRef, column: &Field) -> ArrayRef {
    match (&column.data_type, keys.as_string_view_opt()) {
        (Type::Char(_), Some(keys)) => {
            Arc::new(keys.iter().map(|key| key.map(|key| key.trim_end_matches(' '))).collect::<StringViewArray>())
        }
        _ => keys.clone(),
    }
}

pub(super) fn key_updated(column: &Field) -> Error {
    Error::invalid(format!(
        "column '{}' is in the primary key, and cannot be updated. Delete the row and insert it again.",
        column.name
    ))
}
