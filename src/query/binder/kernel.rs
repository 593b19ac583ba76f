//! The functions that the planner itself inserts: an Arrow kernel, with the return type that the planner worked out.

use std::hash::{Hash, Hasher};

use arrow::array::{ArrayRef, Datum, Scalar};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::context::{Binder, Typed};
use super::expr::Routine;
use super::types::type_name;

/// One batch of a kernel's arguments.
pub struct Call<'a> {
    args: &'a [ColumnarValue],
    pub row_count: usize,
    pub returns: &'a DataType,
    pub time_zone: &'a str,
}

impl Call<'_> {
    fn argument(&self, index: usize) -> Result<&ColumnarValue> {
        self.args.get(index).ok_or_else(|| Error::internal("a kernel lacks an argument"))
    }

    pub fn argument_count(&self) -> usize {
        self.args.len()
    }

    /// An argument with a value for each row.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        Ok(self.argument(index)?.to_array(self.row_count)?)
    }

    /// An argument that stays one value if it is a constant.
    pub fn datum(&self, index: usize) -> Result<Box<dyn Datum>> {
        Ok(match self.argument(index)? {
            ColumnarValue::Array(array) => Box::new(array.clone()),
            ColumnarValue::Scalar(value) => Box::new(Scalar::new(value.to_array()?)),
        })
    }
}

pub type Run = fn(&Call<'_>) -> Result<ArrayRef>;

#[derive(Debug)]
pub struct Kernel {
    /// The routine's, perhaps with a type in angle brackets.
    name: String,
    returns: DataType,
    run: Run,
    time_zone: String,
    signature: Signature,
    /// Set on an implicit cast, to the type that a VARIANT becomes. This is the marker that the lineage rule looks for.
    pub implicit_target: Option<DataType>,
}

impl Kernel {
    fn new(routine: Routine, returns: DataType, time_zone: &str) -> Self {
        Self {
            name: routine.name(),
            returns,
            run: routine.run,
            time_zone: time_zone.into(),
            signature: Signature::variadic_any(Volatility::Immutable),
            implicit_target: None,
        }
    }

    /// For a physical plan, in which each call has its return type already.
    pub fn named(name: &str, time_zone: &str) -> Option<Self> {
        let routine = Routine::named(name.split('<').next()?)?;
        Some(Self { name: name.into(), ..Self::new(routine, DataType::Null, time_zone) })
    }

    /// DataFusion tells some expressions apart by their text alone.
    pub fn named_with_type(self) -> Self {
        Self { name: format!("{}<{}>", self.name, type_name(&self.returns)), ..self }
    }

    pub fn of(expr: &Expr) -> Option<&Self> {
        match expr {
            Expr::ScalarFunction(call) => call.func.inner().downcast_ref(),
            _ => None,
        }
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
        Kernel::new(routine, returns, self.time_zone())
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns && self.time_zone == other.time_zone
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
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
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let is_constant = input.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let row_count = if is_constant { 1 } else { input.number_rows };
        let call = Call { args: &input.args, row_count, returns: input.return_type(), time_zone: &self.time_zone };
        let result = (self.run)(&call)?;
        Ok(if is_constant {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}
