//! The SQL functions on VARIANT.

use std::sync::Arc;

use arrow::array::{
    Array as _, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, StringArray, StringBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use boathouse_base::error::{Error, Result};
use datafusion_common::{Result as PlanResult, ScalarValue};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit};

use crate::cast::{CastMode, cast};
use crate::column::{Variants, Views, append_name, is_binary};
use crate::describe::{Shape, type_name};
use crate::json::{LongNumbers, from_json, to_json};
use crate::path::{Step, format_path, get, get_each, parse_path};
use crate::types::{self, is_text, is_variant, sql_name};
use crate::value::Value;
use crate::wire;

/// Every function that SQL can call by name. `variant_get` and `try_variant_get` take two arguments here: the planner
/// turns a third into a cast. `variant_explode` gives a list of `struct<pos, key, value>`, to unnest.
pub fn functions() -> Vec<Arc<ScalarUDF>> {
    use Function::*;
    let parse = ParseJson.udf().with_aliases(["parse_to_variant"]);
    let try_parse = TryParseJson.udf().with_aliases(["try_parse_to_variant"]);
    let others = [ToJson, Get, TryGet, IsNull, TypeOf, SchemaOf, Explode].map(Function::udf);
    [parse, try_parse].into_iter().chain(others).map(Arc::new).collect()
}

/// `v[key]`: a function of a VARIANT and a string or an integer, constant or not.
pub fn subscript_function() -> Arc<ScalarUDF> {
    Arc::new(Function::Subscript.udf())
}

/// The VARIANT and the steps of a call that follows a valid, constant path, in any spelling.
pub fn constant_path(expr: &Expr) -> Option<(&Expr, Vec<Step>)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<Udf>()?.function.constant_path(&call.args).ok()?
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Function {
    ParseJson,
    TryParseJson,
    ToJson,
    Get,
    TryGet,
    Subscript,
    IsNull,
    TypeOf,
    SchemaOf,
    Explode,
}

impl Function {
    fn name(self) -> &'static str {
        match self {
            Self::ParseJson => "parse_json",
            Self::TryParseJson => "try_parse_json",
            Self::ToJson => "to_json",
            Self::Get => "variant_get",
            Self::TryGet => "try_variant_get",
            Self::Subscript => "variant_subscript",
            Self::IsNull => "is_variant_null",
            Self::TypeOf => "variant_typeof",
            Self::SchemaOf => "schema_of_variant",
            Self::Explode => "variant_explode",
        }
    }

    /// The arguments are checked by `result_type`, whose errors say more than a signature's would.
    fn udf(self) -> ScalarUDF {
        ScalarUDF::new_from_impl(Udf { function: self, signature: Signature::variadic_any(Volatility::Immutable) })
    }

    fn result_type(self, arguments: &[DataType]) -> Result<DataType> {
        let text = |argument: &DataType| argument.is_null() || is_text(argument);
        let variant = |argument: &DataType| argument.is_null() || is_variant(argument);
        let expected = match (self, arguments) {
            (Self::ParseJson | Self::TryParseJson, [json]) if text(json) || is_binary(json) => {
                return Ok(types::data_type());
            }
            (Self::ParseJson | Self::TryParseJson, _) => "a STRING. CAST converts other types",
            (Self::ToJson, [value]) if variant(value) || value.is_nested() => return Ok(DataType::Utf8),
            (Self::Get | Self::TryGet, [value, path]) if variant(value) && text(path) => return Ok(types::data_type()),
            (Self::Get | Self::TryGet, _) => "a VARIANT and a path such as '$.a[0]'",
            (Self::Subscript, [value, key]) if variant(value) && (text(key) || key.is_integer()) => {
                return Ok(types::data_type());
            }
            (Self::Subscript, [_, key]) => {
                let key = sql_name(key);
                return Err(Error::invalid(format!(
                    "a VARIANT's subscript must be a STRING or an integer, not {key}. Use CAST."
                )));
            }
            (Self::IsNull, [value]) if variant(value) => return Ok(DataType::Boolean),
            (Self::TypeOf | Self::SchemaOf, [value]) if variant(value) => return Ok(DataType::Utf8),
            (Self::Explode, [value]) if variant(value) => {
                return Ok(DataType::new_list(DataType::Struct(member_fields()), true));
            }
            _ => "a VARIANT. parse_json or CAST makes one",
        };
        let given = arguments.iter().map(sql_name).collect::<Vec<_>>().join(", ");
        Err(Error::invalid(format!("{}({given}) is not valid: the function takes {expected}.", self.name())))
    }

    /// `second` has the length of `first`, or 1.
    fn apply(self, first: &ArrayRef, second: Option<&ArrayRef>) -> Result<ArrayRef> {
        let as_variant = || cast(first, &types::data_type(), CastMode::Strict, "UTC");
        let variants = || Variants::new(&as_variant()?);
        Ok(match (self, second) {
            (Self::ParseJson, _) => from_json(first, LongNumbers::Refused, |_, error| Err(error))?,
            (Self::TryParseJson, _) => from_json(first, LongNumbers::Refused, |_, _| Ok(()))?,
            (Self::ToJson, _) => Arc::new(to_json(&as_variant()?)?),
            (Self::Get | Self::TryGet | Self::Subscript, Some(selectors)) => {
                let path_at = self.paths(selectors)?;
                match if selectors.len() == 1 { path_at(0)? } else { None } {
                    Some(steps) => get(&variants()?, &steps)?,
                    None => get_each(&variants()?, |row| path_at(row.min(selectors.len() - 1)))?,
                }
            }
            (Self::IsNull, _) => {
                let variants = variants()?;
                let is_null = |row| variants.value(row).is_some_and(|value| value.starts_with(wire::NULL_VALUE));
                Arc::new(BooleanArray::from((0..variants.len()).map(is_null).collect::<Vec<_>>()))
            }
            (Self::TypeOf, _) => {
                Arc::new(variants()?.map::<_, StringArray>(|_, value| Ok(Some(type_name(Value::decode(value)?))))?)
            }
            (Self::SchemaOf, _) => schemas(&variants()?)?,
            (Self::Explode, _) => explode(&variants()?)?,
            (Self::Get | Self::TryGet | Self::Subscript, None) => return Err(Error::internal("a path is missing")),
        })
    }

    /// Reads a row's path or subscript. `None` selects nothing.
    fn paths(self, selectors: &ArrayRef) -> Result<impl Fn(usize) -> Result<Option<Vec<Step>>>> {
        let to = if selectors.data_type().is_integer() { DataType::Int64 } else { DataType::Utf8View };
        let selectors = arrow::compute::cast(selectors, &to)?;
        Ok(move |row| match selectors.as_string_view_opt() {
            _ if selectors.is_null(row) => Ok(None),
            Some(keys) if self == Self::Subscript => Ok(Some(vec![Step::Key(keys.value(row).to_owned())])),
            Some(paths) => parse_path(paths.value(row)).map(Some),
            None => Ok(match selectors.as_primitive::<Int64Type>().value(row) {
                0 => None,
                from_end @ ..0 => Some(vec![Step::Index(from_end)]),
                from_one => Some(vec![Step::Index(from_one - 1)]),
            }),
        })
    }

    /// The VARIANT and the steps of a call whose path is a constant.
    fn constant_path(self, arguments: &[Expr]) -> Result<Option<(&Expr, Vec<Step>)>> {
        match (self, arguments) {
            (Self::Get | Self::TryGet | Self::Subscript, [value, Expr::Literal(selector, _)]) => {
                Ok(self.paths(&selector.to_array()?)?(0)?.map(|steps| (value, steps)))
            }
            _ => Ok(None),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udf {
    function: Function,
    signature: Signature,
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> PlanResult<DataType> {
        Ok(self.function.result_type(arguments)?)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let mut arguments = call.args.into_iter();
        let first = arguments.next().ok_or_else(|| Error::internal("an argument is missing"))?;
        let first = first.into_array(if is_constant { 1 } else { call.number_rows })?;
        let second = arguments.next().map(|second| second.into_array(1)).transpose()?;
        let result = self.function.apply(&first, second.as_ref())?;
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }

    /// Joins a chain such as `v['a']['b'][1]` into one path, which is followed in one pass.
    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> PlanResult<ExprSimplifyResult> {
        if let Some((inner, last_steps)) = self.function.constant_path(&arguments)?
            && let Some((value, first_steps)) = constant_path(inner)
        {
            let path = format_path(&[first_steps, last_steps].concat());
            return Ok(ExprSimplifyResult::Simplified(Function::Get.udf().call(vec![value.clone(), lit(path)])));
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }
}

fn schemas(variants: &Variants) -> Result<ArrayRef> {
    let mut schemas = StringBuilder::new();
    for row in 0..variants.len() {
        match variants.value(row) {
            Some(value) => append_name(&mut schemas, &Shape::of(&variants.metadata(row)?, value, 0)?.to_string())?,
            None => schemas.append_null(),
        }
    }
    Ok(Arc::new(schemas.finish()))
}

fn member_fields() -> Fields {
    let fields = [("pos", DataType::Int32), ("key", DataType::Utf8), ("value", types::data_type())];
    fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// The fields of each object and the elements of each array. Other values have no members.
fn explode(variants: &Variants) -> Result<ArrayRef> {
    let (mut keys, mut values, mut lengths) = (StringBuilder::new(), Views::with_capacity(0), Vec::new());
    for row in 0..variants.len() {
        let before = values.len();
        match variants.value(row).map(Value::decode).transpose()? {
            Some(Value::Object(object)) => {
                for (name, value) in object.fields(&variants.metadata(row)?)? {
                    append_name(&mut keys, name)?;
                    values.push_part(variants, row, Some(value));
                }
            }
            Some(Value::Array(array)) => {
                for element in array.elements() {
                    keys.append_null();
                    values.push_part(variants, row, Some(element?));
                }
            }
            _ => {}
        }
        lengths.push(values.len() - before);
    }
    let positions = Int32Array::from_iter_values(lengths.iter().flat_map(|&length| 0..length as i32));
    let columns = vec![Arc::new(positions), Arc::new(keys.finish()) as ArrayRef, values.finish_parts(variants)?];
    let members = StructArray::try_new(member_fields(), columns, None)?;
    let member = Arc::new(Field::new_list_field(members.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(member, OffsetBuffer::from_lengths(lengths), Arc::new(members), None)?))
}
