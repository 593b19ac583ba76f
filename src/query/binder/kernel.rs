//! The functions that a plan calls, each with the return type that the binder worked out.
//!
//! DataFusion's own functions run inside a [`Kernel`] too. So the optimizer sees none of their hooks, and they keep to
//! our rules for NULL and NaN.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_empty_array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{array_bytes, is_copied};
use boathouse_base::schema::{UTC, type_name};
use boathouse_scalar::floats::with_one_nan;
use boathouse_scalar::time::is_instant;
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::call::Call;
use super::closure::Closure;
use super::constant_set::ConstantSet;
use super::context::{Binder, Typed};
use super::functions::{Builtin, Nulls};
use super::growth::{check_size, check_value_sizes};
use super::routines::Routine;
use crate::arrays::concat_arrays;

#[derive(Clone, Debug)]
enum Body {
    Routine(Routine),
    Builtin(Builtin),
    /// Whether its argument is in the set.
    InSet(Arc<ConstantSet>),
    /// NULL for each row on which the inner one fails.
    OrNull(Box<Body>),
}

const MAX_COPIED_BYTES: usize = 32 << 20;
/// Ends the name of a kernel whose body is [`Body::OrNull`].
const OR_NULL: &str = "?";
/// Starts the name of one whose body is [`Body::InSet`].
const IN_SET: &str = "in_set";

#[derive(Debug)]
pub struct Kernel {
    /// The body's, perhaps with a type in angle brackets.
    name: String,
    returns: DataType,
    body: Body,
    time_zone: String,
    signature: Signature,
    /// Set on an implicit cast, to the type that a VARIANT becomes. This is the marker that the lineage rule looks for.
    pub implicit_target: Option<DataType>,
}

impl Kernel {
    fn new(name: String, body: Body, returns: DataType, time_zone: &str) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { name, returns, body, time_zone: time_zone.into(), signature, implicit_target: None }
    }

    /// For a physical plan, in which each call has its return type already.
    pub fn named(name: &str, time_zone: &str) -> Option<Self> {
        if let Some(inner) = name.strip_suffix(OR_NULL) {
            return Some(Self::named(inner, time_zone)?.or_null());
        }
        let bare = name.split('<').next()?;
        let body = Routine::named(bare).map(Body::Routine).or_else(|| Builtin::named(bare).map(Body::Builtin))?;
        Some(Self::new(name.into(), body, DataType::Null, time_zone))
    }

    /// Adds the return type to the name, since DataFusion tells some expressions apart by their text alone.
    pub fn named_with_type(self) -> Self {
        Self { name: format!("{}<{}>", self.name, type_name(&self.returns)), ..self }
    }

    pub fn of(expr: &Expr) -> Option<&Self> {
        match expr {
            Expr::ScalarFunction(call) => call.func.inner().downcast_ref(),
            _ => None,
        }
    }

    /// Whether `expr` is a call of one of `routines`.
    pub fn calls(expr: &Expr, routines: &[Routine]) -> bool {
        Self::of(expr).is_some_and(|kernel| kernel.is_any(routines))
    }

    pub fn routine(&self) -> Option<Routine> {
        match self.body {
            Body::Routine(routine) => Some(routine),
            Body::Builtin(_) | Body::InSet(_) | Body::OrNull(_) => None,
        }
    }

    /// The same, with NULL in place of an error about a value.
    pub fn or_null(&self) -> Self {
        Self::new(
            format!("{}{OR_NULL}", self.name),
            Body::OrNull(self.body.clone().into()),
            self.returns.clone(),
            &self.time_zone,
        )
    }

    fn run_halves(&self, body: &Body, input: &ScalarFunctionArgs) -> Result<ArrayRef> {
        let part = |start: usize, number_rows: usize| {
            let slice = |arg: &ColumnarValue| match arg {
                ColumnarValue::Array(values) => ColumnarValue::Array(values.slice(start, number_rows)),
                constant => constant.clone(),
            };
            let args = input.args.iter().map(slice).collect();
            self.run(body, ScalarFunctionArgs { args, number_rows, ..input.clone() })
        };
        let half = input.number_rows / 2;
        let parts = [part(0, half)?, part(half, input.number_rows - half)?];
        check_size(&self.name, parts.iter().map(|part| array_bytes(part) as i128).sum())?;
        concat_arrays(&parts)
    }

    fn run(&self, body: &Body, input: ScalarFunctionArgs) -> Result<ArrayRef> {
        checkpoint()?;
        let row_count = input.number_rows;
        // Most functions copy a constant array for each row, and a window's argument comes for a whole partition.
        let is_too_large = |arg: &ColumnarValue| {
            matches!(arg, ColumnarValue::Scalar(value)
                if value.data_type().is_nested() && is_copied(&value.data_type()) && value.size() * row_count > MAX_COPIED_BYTES)
        };
        if row_count > 1 && input.args.iter().any(is_too_large) {
            return self.run_halves(body, &input);
        }
        match body {
            Body::Routine(routine) => routine.run()(&Call {
                args: &input.args,
                row_count,
                returns: input.return_type(),
                time_zone: &self.time_zone,
            }),
            Body::Builtin(builtin) => run_builtin(builtin, input),
            Body::InSet(set) => {
                set.contains(&Call { args: &input.args, row_count, returns: &self.returns, time_zone: UTC }.array(0)?)
            }
            Body::OrNull(inner) => match self.run(inner, input.clone()) {
                Err(error) if error.kind() == ErrorKind::Invalid && row_count == 1 => {
                    Ok(new_null_array(input.return_type(), 1))
                }
                // Halving finds the rows that fail, at little cost if they are few.
                Err(error) if error.kind() == ErrorKind::Invalid => self.run_halves(body, &input),
                outcome => outcome,
            },
        }
    }

    /// Another routine, in the same time zone.
    pub fn with_routine(&self, routine: Routine, returns: DataType) -> Self {
        Self::new(routine.name(), Body::Routine(routine), returns, &self.time_zone)
    }

    pub fn returns(&self) -> &DataType {
        &self.returns
    }

    pub fn time_zone(&self) -> &str {
        &self.time_zone
    }

    pub fn is_any(&self, routines: &[Routine]) -> bool {
        self.routine().is_some_and(|own| routines.contains(&own))
    }

    /// Whether the result never falls as a first argument of type `from` rises, and is NULL only where that is.
    pub fn keeps_order(&self, from: &DataType, to: &DataType) -> bool {
        let is_moment = |data_type: &DataType| matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
        // Where the clocks go back, a later instant shows an earlier time.
        let has_even_clock = self.time_zone == UTC || !(is_instant(from) || is_instant(to));
        match self.routine() {
            Some(Routine::CAST) if from.is_numeric() => to.is_numeric(),
            Some(Routine::CAST) => is_moment(from) && is_moment(to) && has_even_clock,
            // A VARIANT has bounds only where it is a number.
            Some(Routine::IMPLICIT_COMPARE) => true,
            Some(Routine::FROM_EPOCH) => true,
            Some(Routine::YEAR | Routine::TRUNCATE_TIME) => is_moment(from) && has_even_clock,
            _ => false,
        }
    }

    /// Whether everyday values make it fail, so that users guard it with another condition.
    pub fn needs_guard(&self) -> bool {
        use Routine as R;
        self.is_any(&[R::CAST, R::CHECKED_CAST, R::IMPLICIT_CAST, R::FROM_EPOCH])
            || self.is_any(&[R::DIVIDE, R::MODULO, R::LOGARITHM, R::PARSE_TIME, R::ONLY_VALUE])
            || self.is_any(&[R::RAISE_ERROR, R::MAKE_TIMESTAMP, R::LOG_ONE_PLUS, R::JSON_DOCUMENT])
    }

    /// The same values in another of Arrow's layouts.
    pub fn in_layout(value: Expr, to: DataType) -> Expr {
        let cast = Self::new(Routine::ARROW_TYPE.name(), Body::Routine(Routine::ARROW_TYPE), to, UTC);
        ScalarUDF::from(cast.named_with_type()).call(vec![value])
    }

    pub fn marked_implicit(self, target: DataType) -> Self {
        Self { implicit_target: Some(target), ..self }
    }

    pub fn call(self, args: impl IntoIterator<Item = Typed>) -> Typed {
        let data_type = self.returns.clone();
        Typed::new(ScalarUDF::new_from_impl(self).call(args.into_iter().map(|arg| arg.expr).collect()), data_type)
    }
}

impl Binder<'_> {
    pub fn kernel(&self, routine: Routine, returns: DataType) -> Kernel {
        Kernel::new(routine.name(), Body::Routine(routine), returns, self.time_zone())
    }

    /// `digest` stands for the constants, since calls with one name are taken for the same.
    pub(super) fn set_kernel(&self, set: ConstantSet, digest: u64) -> Kernel {
        Kernel::new(format!("{IN_SET}<{digest:x}>"), Body::InSet(Arc::new(set)), DataType::Boolean, self.time_zone())
    }

    pub(super) fn builtin_kernel(&self, builtin: Builtin, returns: DataType) -> Kernel {
        Kernel::new(builtin.function.name().into(), Body::Builtin(builtin), returns, self.time_zone())
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns && self.time_zone == other.time_zone
    }
}

impl Eq for Kernel {}

/// DataFusion takes calls for one if their names and hashes match, so the hash holds all that tells kernels apart.
impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.returns, &self.time_zone).hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        // DataFusion types every expression again in each of its passes, which have no other place to stop.
        checkpoint()?;
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        // A constant that would fail must not, as long as no row asks for it.
        if input.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(input.return_type())));
        }
        // To see whether a filter rejects NULLs, DataFusion calls it on a column of this name that has lost its type.
        if input.arg_fields.iter().any(|field| field.name() == "?" && field.data_type().is_null()) {
            return Err(Error::internal("a kernel was called without its argument's type").into());
        }
        let is_constant = input.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let row_count = if is_constant { 1 } else { input.number_rows };
        let result = with_one_nan(&self.run(&self.body, ScalarFunctionArgs { number_rows: row_count, ..input })?)?;
        Ok(if is_constant {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}

fn run_builtin(builtin: &Builtin, input: ScalarFunctionArgs) -> Result<ArrayRef> {
    let (row_count, returns) = (input.number_rows, Arc::clone(&input.return_field));
    let mut nulls = None;
    let decisive_count = match builtin.nulls {
        Nulls::FromAny => input.args.len(),
        Nulls::FromFirst => 1,
        Nulls::Own => 0,
    };
    for arg in input.args.iter().take(decisive_count) {
        match arg {
            ColumnarValue::Scalar(value) if value.is_null() => {
                return Ok(new_null_array(returns.data_type(), row_count));
            }
            ColumnarValue::Scalar(_) => {}
            ColumnarValue::Array(values) => nulls = NullBuffer::union(nulls.as_ref(), values.logical_nulls().as_ref()),
        }
    }
    check_value_sizes(
        builtin.function.name(),
        &Call { args: &input.args, row_count, returns: returns.data_type(), time_zone: UTC },
    )?;
    let types: Vec<_> = input.args.iter().map(ColumnarValue::data_type).collect();
    let failed = |error| builtin.explain(Error::from(error), &types);
    let result = builtin.function.inner().invoke_with_args(input).map_err(failed)?.into_array(row_count)?;
    let result = if result.data_type() == returns.data_type() { result } else { cast(&result, returns.data_type())? };
    match nulls.filter(|nulls| nulls.null_count() > 0 && result.nulls() != Some(nulls) && !result.data_type().is_null())
    {
        Some(nulls) => Ok(nullif(&result, &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(result),
    }
}

/// Whether this very call holds a lambda or a set, and so cannot be made again from its name.
pub fn holds_state(expr: &Expr) -> bool {
    Closure::of(expr).is_some() || Kernel::of(expr).is_some_and(|kernel| kernel.name.starts_with(IN_SET))
}

/// The type that a VARIANT implicitly becomes in this very call.
pub fn implicit_target(expr: &Expr) -> Option<&DataType> {
    Kernel::of(expr)
        .map(|kernel| &kernel.implicit_target)
        .or(Closure::of(expr).map(|closure| &closure.implicit_target))?
        .as_ref()
}
