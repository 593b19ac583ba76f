//! How a routine reads its arguments.

use std::sync::Arc;

use arrow::array::{Array, ArrayAccessor, ArrayRef, AsArray, Datum, Float64Array, Int64Array, Scalar, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use datafusion::logical_expr::ColumnarValue;

/// One batch of a kernel's arguments.
pub struct Call<'a> {
    pub(super) args: &'a [ColumnarValue],
    pub row_count: usize,
    pub returns: &'a DataType,
    pub time_zone: &'a str,
}

/// An argument that is read row by row.
pub struct Argument<A> {
    values: A,
    is_constant: bool,
}

impl<A> Argument<A> {
    #[inline]
    pub fn get<'a>(&'a self, row: usize) -> Option<<&'a A as ArrayAccessor>::Item>
    where
        &'a A: ArrayAccessor,
    {
        let (values, row) = (&self.values, if self.is_constant { 0 } else { row });
        values.is_valid(row).then(|| values.value(row))
    }
}

impl Call<'_> {
    pub fn doubles(&self, index: usize) -> Result<Argument<Float64Array>> {
        let datum = self.datum(index)?;
        let values = cast(datum.get().0, &DataType::Float64)?.as_primitive().clone();
        Ok(Argument { values, is_constant: datum.get().1 })
    }

    /// Collects what `each` makes of the arguments that `get` finds for a row. It is NULL where there are none.
    pub fn map_rows<A, T, C: Array + FromIterator<Option<T>> + 'static>(
        &self,
        get: impl Fn(usize) -> Option<A>,
        mut each: impl FnMut(A) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new((0..self.row_count).map(|row| get(row).map_or(Ok(None), &mut each)).collect::<Result<C>>()?))
    }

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

    pub fn texts(&self, index: usize) -> Result<Argument<StringViewArray>> {
        let datum = self.datum(index)?;
        let values = cast(datum.get().0, &DataType::Utf8View)?.as_string_view().clone();
        Ok(Argument { values, is_constant: datum.get().1 })
    }

    pub fn integers(&self, index: usize) -> Result<Argument<Int64Array>> {
        let datum = self.datum(index)?;
        let values = cast(datum.get().0, &DataType::Int64)?.as_primitive().clone();
        Ok(Argument { values, is_constant: datum.get().1 })
    }

    /// Text that the binder has made sure is a constant.
    pub fn constant_text(&self, index: usize) -> Result<String> {
        Ok(self.texts(index)?.get(0).unwrap_or_default().to_owned())
    }
}

pub type Run = fn(&Call<'_>) -> Result<ArrayRef>;
