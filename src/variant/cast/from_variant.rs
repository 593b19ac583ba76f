//! Casts VARIANTs to Arrow arrays. A container is split into VARIANT members, which are cast in their turn.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, PrimitiveArray, StringBuilder, StringViewBuilder, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, FieldRef, Fields, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::Number;
use boathouse_scalar::floats::with_one_nan;
use boathouse_scalar::time::{NANOS_PER_DAY, from_ticks, is_instant, nanos_per_tick};

use super::scalar;
use super::{Cast, CastMode, element_of, no_such_cast};
use crate::column::{Variants, Views, append_name};
use crate::json::{print, print_unquoted};
use crate::metadata::Metadata;
use crate::types::{self, sql_name};
use crate::value::{Object, Value, text};

impl Cast<'_> {
    pub(super) fn variants(&self, variants: &Variants, to: &DataType) -> Result<ArrayRef> {
        use DataType as D;
        let rows = Rows { cast: self, variants, to };
        let array: ArrayRef = match to {
            D::Boolean => Arc::new(rows.convert::<_, BooleanArray>(|_, value| {
                Ok(scalar::boolean(value).filter(|truth| rows.keeps(value, || Number::whole(*truth))))
            })?),
            D::Int8 => rows.integers::<Int8Type>()?,
            D::Int16 => rows.integers::<Int16Type>()?,
            D::Int32 => rows.integers::<Int32Type>()?,
            D::Int64 => rows.integers::<Int64Type>()?,
            D::UInt8 => rows.integers::<UInt8Type>()?,
            D::UInt16 => rows.integers::<UInt16Type>()?,
            D::UInt32 => rows.integers::<UInt32Type>()?,
            D::UInt64 => rows.integers::<UInt64Type>()?,
            D::Float16 | D::Float32 => rows.floats::<Float32Type>(scalar::float)?,
            D::Float64 => rows.floats::<Float64Type>(scalar::double)?,
            &(D::Decimal32(precision, scale)
            | D::Decimal64(precision, scale)
            | D::Decimal128(precision, scale)
            | D::Decimal256(precision, scale)) => {
                let precision = precision.min(38);
                let decimals = rows.primitives::<Decimal128Type>(|value| {
                    let unscaled = scalar::decimal(value, precision, scale)?;
                    rows.keeps(value, || Number::Finite { unscaled, scale: scale.into() }).then_some(unscaled)
                })?;
                Arc::new(decimals.with_precision_and_scale(precision, scale)?)
            }
            D::Date32 | D::Date64 => Arc::new(rows.primitives::<Date32Type>(|value| {
                let is_midnight = |nanos: i128| nanos % NANOS_PER_DAY == 0;
                let has_no_time = || scalar::timestamp_nanos(value, false, self.zone).is_none_or(is_midnight);
                scalar::date(value, self.zone).filter(|_| self.mode != CastMode::Implicit || has_no_time())
            })?),
            D::Time32(_) | D::Time64(_) => rows.ticks(scalar::time_nanos)?,
            D::Timestamp(..) => rows.ticks(|value| scalar::timestamp_nanos(value, is_instant(to), self.zone))?,
            D::Utf8 | D::LargeUtf8 | D::Utf8View => rows.strings()?,
            D::Binary | D::LargeBinary | D::BinaryView => {
                Arc::new(rows.convert::<_, BinaryViewArray>(|_, value| Ok(scalar::binary(value)))?)
            }
            D::Dictionary(_, values) => self.variants(variants, values)?,
            D::Struct(fields) => rows.structs(fields)?,
            D::Map(entry, is_sorted) => rows.maps(entry, *is_sorted)?,
            _ => rows.lists(element_of(to).ok_or_else(|| no_such_cast(&types::data_type(), to))?)?,
        };
        Ok(arrow::compute::cast(&array, to)?)
    }
}

struct Rows<'a> {
    cast: &'a Cast<'a>,
    variants: &'a Variants,
    to: &'a DataType,
}

impl<'a> Rows<'a> {
    /// Applies the cast's mode around `convert`, which gives `None` for a value that it cannot convert.
    #[inline]
    fn one<T>(&self, row: usize, convert: impl FnOnce(Value<'a>) -> Result<Option<T>>) -> Result<Option<T>> {
        let Some(bytes) = self.variants.value(row) else { return Ok(None) };
        let value = Value::decode(bytes)?;
        if matches!(value, Value::Null) {
            return Ok(None);
        }
        match convert(value)? {
            None if self.cast.mode != CastMode::Try => {
                Err(cannot_convert(&excerpt(&self.variants.metadata(row)?, bytes)?, self.to, self.cast.mode))
            }
            converted => Ok(converted),
        }
    }

    /// False if the mode needs an exact result, and `converted` differs from `value`.
    #[inline]
    fn keeps(&self, value: Value<'_>, converted: impl FnOnce() -> Number) -> bool {
        let is_exact = match self.cast.mode {
            CastMode::Assignment => self.to.is_integer() || *self.to == DataType::Boolean,
            mode => mode == CastMode::Implicit,
        };
        !is_exact
            || (self.to.is_floating() && matches!(value, Value::Float(_) | Value::Double(_)))
            || scalar::compare(value, converted()).is_none_or(|order| order.is_eq())
    }

    fn convert<T, C: FromIterator<Option<T>>>(
        &self,
        mut convert: impl FnMut(usize, Value<'a>) -> Result<Option<T>>,
    ) -> Result<C> {
        (0..self.variants.len()).map(|row| self.one(row, |value| convert(row, value))).collect()
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        convert: impl Fn(Value<'_>) -> Option<T::Native>,
    ) -> Result<PrimitiveArray<T>> {
        let mut array = PrimitiveArray::<T>::builder(self.variants.len());
        for row in 0..self.variants.len() {
            array.append_option(self.one(row, |value| Ok(convert(value)))?);
        }
        Ok(array.finish())
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(&self) -> Result<ArrayRef> {
        let integer =
            |value: Value<'_>| scalar::integer(value).filter(|whole| self.keeps(value, || Number::whole(*whole)));
        Ok(Arc::new(self.primitives::<T>(|value| integer(value)?.try_into().ok())?))
    }

    fn floats<T: ArrowPrimitiveType<Native: ryu::Float + Into<f64>>>(
        &self,
        convert: impl Fn(Value<'_>) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        let float = |value: Value<'_>| {
            let float = convert(value).filter(|float| self.keeps(value, || Number::of_float(*float)))?;
            let is_stored_as_zero = self.cast.mode == CastMode::Assignment && float.into() == 0.0;
            (!is_stored_as_zero || scalar::is_zero(value)).then_some(float)
        };
        with_one_nan(&(Arc::new(self.primitives::<T>(float)?) as ArrayRef))
    }

    fn ticks(&self, nanos_of: impl Fn(Value<'_>) -> Option<i128>) -> Result<ArrayRef> {
        let step = nanos_per_tick(self.to);
        let ticks = self.primitives::<Int64Type>(|value| {
            let nanos = nanos_of(value).filter(|nanos| self.cast.mode != CastMode::Implicit || nanos % step == 0)?;
            nanos.div_euclid(step).try_into().ok()
        })?;
        from_ticks(ticks, self.to)
    }

    fn strings(&self) -> Result<ArrayRef> {
        let mut strings = StringViewBuilder::with_capacity(self.variants.len());
        let mut printed = Vec::new();
        for row in 0..self.variants.len() {
            printed.clear();
            let string = self.one(row, |value| {
                match value {
                    Value::String(text) => return Ok(Some(text)),
                    Value::Binary(bytes) => return Ok(text(bytes).ok()),
                    Value::Object(_) | Value::Array(_) => {
                        print(&self.variants.metadata(row)?, self.variants.values.value(row), 0, &mut printed)?;
                    }
                    other => print_unquoted(other, &mut printed),
                }
                text(&printed).map(Some)
            })?;
            strings.append_option(string);
        }
        Ok(Arc::new(strings.finish()))
    }

    fn objects(&self) -> Result<Vec<Option<Object<'a>>>> {
        self.convert(|_, value| Ok(if let Value::Object(object) = value { Some(object) } else { None }))
    }

    fn structs(&self, fields: &Fields) -> Result<ArrayRef> {
        let objects = self.objects()?;
        let column = |field: &FieldRef| {
            let mut views = Views::with_capacity(objects.len());
            for (row, object) in objects.iter().enumerate() {
                let find = |object| field_named(object, &self.variants.metadata(row)?, field.name());
                views.push_part(self.variants, row, object.map_or(Ok(None), find)?);
            }
            self.cast.array(&views.finish_parts(self.variants)?, field.data_type())
        };
        let columns = fields.iter().map(column).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls_of(&objects), objects.len())?))
    }

    fn maps(&self, entry: &FieldRef, is_sorted: bool) -> Result<ArrayRef> {
        let objects = self.objects()?;
        let (mut keys, mut views, mut lengths) = (StringBuilder::new(), Views::with_capacity(0), Vec::new());
        for (row, object) in objects.iter().enumerate() {
            let fields = object.map_or(Ok(Vec::new()), |object| object.fields(&self.variants.metadata(row)?))?;
            lengths.push(fields.len());
            for (name, value) in fields {
                append_name(&mut keys, name)?;
                views.push_part(self.variants, row, Some(value));
            }
        }
        let keys: ArrayRef = Arc::new(keys.finish());
        let values = views.finish_parts(self.variants)?;
        self.cast.map(entry, is_sorted, OffsetBuffer::from_lengths(lengths), [&keys, &values], nulls_of(&objects))
    }

    fn lists(&self, element: &FieldRef) -> Result<ArrayRef> {
        let mut views = Views::with_capacity(0);
        let lengths: Vec<Option<usize>> = self.convert(|row, value| {
            let Value::Array(array) = value else { return Ok(None) };
            let before = views.len();
            for element in array.elements() {
                views.push_part(self.variants, row, Some(element?));
            }
            Ok(Some(views.len() - before))
        })?;
        let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
        self.cast.list(self.to, element, offsets, &views.finish_parts(self.variants)?, nulls_of(&lengths))
    }
}

/// The start of a value's JSON, for an error to show.
#[cold]
pub fn excerpt(metadata: &Metadata<'_>, value: &[u8]) -> Result<String> {
    const SHOWN_CHARACTERS: usize = 60;
    let mut json = Vec::new();
    print(metadata, value, 0, &mut json)?;
    let json = text(&json)?;
    Ok(match json.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}…", &json[..end]),
        None => json.to_owned(),
    })
}

#[cold]
pub fn cannot_convert(shown: &str, to: &DataType, mode: CastMode) -> Error {
    let to = sql_name(to);
    Error::invalid(match mode {
        CastMode::Implicit => format!(
            "the VARIANT {shown} does not convert exactly to {to}, which it takes here. CAST it to the type that you \
             want, or use TRY_CAST for NULL."
        ),
        CastMode::Assignment => {
            format!("cannot cast the VARIANT {shown} to {to} as it is. Write a CAST or a TRY_CAST.")
        }
        _ => format!("cannot cast the VARIANT {shown} to {to}. TRY_CAST gives NULL instead."),
    })
}

fn nulls_of<T>(rows: &[Option<T>]) -> Option<NullBuffer> {
    Some(rows.iter().map(Option::is_some).collect())
}

/// SQL names match in any case, so a key in another case serves where the exact one is missing.
fn field_named<'a>(object: Object<'a>, metadata: &Metadata<'a>, name: &str) -> Result<Option<&'a [u8]>> {
    if let Some(index) = object.find(metadata, name.as_bytes())? {
        return object.value(index).map(Some);
    }
    let folded = || name.chars().flat_map(char::to_lowercase);
    let mut fields = object.fields(metadata)?.into_iter();
    Ok(fields.find(|(key, _)| key.chars().flat_map(char::to_lowercase).eq(folded())).map(|(_, value)| value))
}
