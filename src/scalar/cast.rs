//! Casts between scalar types.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal256Array, Int64Array, PrimitiveArray, StringViewArray,
    new_null_array,
};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Float32Type, Float64Type, Int64Type,
    IntervalMonthDayNanoType, TimeUnit, i256,
};
use arrow::util::display::array_value_to_string;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::type_name;

use crate::floats::with_one_nan;
use crate::interval::{self, INTERVAL, is_interval};
use crate::time::{self, NANOS_PER_DAY, Zone, from_ticks, is_instant, nanos_per_tick, ticks_of, to_tick};
use crate::{Number, decimal, numbers_of, text};

fn is_moment(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType as D;
    let is_number = |data_type: &D| data_type.is_numeric() || *data_type == D::Boolean;
    match (from, to) {
        _ if from == to || from.is_null() => true,
        _ if to.is_string() => can_cast_types(from, to),
        _ if to.is_binary() && from.is_string() => can_cast_types(from, to),
        _ if from.is_string() => !to.is_nested() && !matches!(to, D::Duration(_) | D::Null),
        (D::Timestamp(..), other) | (other, D::Timestamp(..)) if other.is_numeric() => true,
        (D::Date32, other) | (other, D::Date32) if other.is_integer() => true,
        (D::Timestamp(..), _) if is_time(to) => true,
        _ if *to == INTERVAL => is_interval(from),
        (D::Duration(_), D::Duration(_)) => true,
        _ => [is_number, is_moment, is_time, D::is_binary].iter().any(|is_kind| is_kind(from) && is_kind(to)),
    }
}

/// Whether Arrow's own cast cannot fail, keeps values apart and keeps their order. Only then may an optimizer reason
/// through it.
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType as D;
    match (from, to) {
        _ if from == to || from.is_null() || (from.is_string() && to.is_string()) => true,
        (D::Binary, D::BinaryView) | (D::BinaryView, D::Binary) | (D::Float32, D::Float64) => true,
        (D::Int8 | D::Int16, D::Float32) | (D::Int8 | D::Int16 | D::Int32, D::Float64) => true,
        (D::Timestamp(from, Some(_)), D::Timestamp(to, Some(_))) => from == to,
        _ if from.is_integer() && to.is_signed_integer() => from.primitive_width() < to.primitive_width(),
        _ if to.is_decimal() => decimal::shape_of(from).zip(decimal::shape_of(to)).is_some_and(|(from, to)| {
            from.scale >= 0 && from.scale <= to.scale && from.whole_digits <= to.whole_digits
        }),
        _ => false,
    }
}

/// A value that does not convert is an error. `zone` applies where an instant meets a date, a time or text.
pub fn cast(array: &ArrayRef, to: &DataType, zone: &str) -> Result<ArrayRef> {
    let converted = try_cast(array, to, zone)?;
    if converted.logical_null_count() == array.logical_null_count() {
        return Ok(converted);
    }
    let row = (0..array.len()).find(|row| array.is_valid(*row) && converted.is_null(*row)).unwrap_or(0);
    let shown: String = array_value_to_string(array, row)?.chars().take(60).collect();
    let (from, to) = (type_name(array.data_type()), type_name(to));
    Err(Error::invalid(format!("cannot cast the {from} '{shown}' to {to}. TRY_CAST gives NULL instead.")))
}

/// A value that does not convert is NULL.
pub fn try_cast(array: &ArrayRef, to: &DataType, zone: &str) -> Result<ArrayRef> {
    use DataType as D;
    let from = array.data_type();
    if !can_cast(from, to) {
        return Err(Error::invalid(format!("cannot cast {} to {}", type_name(from), type_name(to))));
    }
    match (from, to) {
        (D::Null, _) => Ok(new_null_array(to, array.len())),
        _ if is_widening(from, to) || from.is_binary() || to.is_binary() => by_arrow(array, to),
        _ if to.is_string() => to_text(array, to, zone),
        _ if from.is_string() => from_text(array, to, zone.parse()?),
        (D::Date32, _) if to.is_integer() => by_arrow(&ticks_of(array)?, to),
        (_, D::Date32) if from.is_integer() => {
            let days = by_arrow(array, &D::Int64)?;
            let day =
                |days: i64| to_tick(time::from_epoch_seconds(Number::whole(i128::from(days) * 86_400))?, NANOS_PER_DAY);
            from_ticks(days.as_primitive::<Int64Type>().unary_opt(day), to)
        }
        // Numbers are seconds since 1970, as in Spark.
        (_, D::Timestamp(..)) if from.is_numeric() => {
            let (zone, step): (Zone, _) = (zone.parse()?, nanos_per_tick(to));
            let tick = |seconds| to_tick(zone.convert(time::from_epoch_seconds(seconds)?, true, is_instant(to))?, step);
            from_ticks(numbers_of(array)?.into_iter().map(|seconds| tick(seconds?)).collect(), to)
        }
        (D::Timestamp(..), _) if to.is_numeric() => {
            let (in_zone, step): (Zone, _) = (zone.parse()?, nanos_per_tick(from));
            let nanos = |tick: i64| in_zone.convert(i128::from(tick) * step, is_instant(from), true);
            let seconds = ticks_of(array)?.unary_opt::<_, Decimal128Type>(nanos).with_precision_and_scale(38, 9)?;
            between_numbers(&(Arc::new(seconds) as ArrayRef), to)
        }
        (D::Duration(_), D::Interval(_)) => {
            let step = nanos_per_tick(from);
            let days_and_rest = |tick: i64| interval::from_nanos(i128::from(tick) * step);
            Ok(Arc::new(ticks_of(array)?.unary_opt::<_, IntervalMonthDayNanoType>(days_and_rest)))
        }
        (D::Interval(_), _) => by_arrow(array, to),
        _ if from.is_temporal() => between_times(array, to, zone.parse()?),
        _ => between_numbers(array, to),
    }
}

fn by_arrow(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(arrow::compute::cast(array, to)?)
}

fn collect<T: ArrowPrimitiveType>(values: impl Iterator<Item = Option<T::Native>>) -> ArrayRef {
    Arc::new(values.collect::<PrimitiveArray<T>>())
}

fn to_text(array: &ArrayRef, to: &DataType, zone: &str) -> Result<ArrayRef> {
    let shown = match array.data_type() {
        instant if is_instant(instant) => {
            let (zone, step): (Zone, _) = (zone.parse()?, nanos_per_tick(instant));
            let text = |tick: i64| zone.text(i128::from(tick) * step).ok_or_else(time::out_of_range);
            Arc::new(
                ticks_of(array)?.iter().map(|tick| tick.map(text).transpose()).collect::<Result<StringViewArray>>()?,
            )
        }
        DataType::Duration(_) => try_cast(array, &INTERVAL, zone)?,
        _ => array.clone(),
    };
    // Otherwise Arrow's complaint about a date out of range would become the text.
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&shown, to, &strict).map_err(|_| time::out_of_range())
}

fn from_text(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    let views = by_arrow(array, &DataType::Utf8View)?;
    let texts = views.as_string_view().iter();
    let step = nanos_per_tick(to);
    let ticks = |read: &dyn Fn(&str) -> Option<i128>| {
        from_ticks(views.as_string_view().iter().map(|text| to_tick(read(text?)?, step)).collect(), to)
    };
    match to {
        DataType::Boolean => Ok(Arc::new(texts.map(|text| text::boolean(text?)).collect::<BooleanArray>())),
        DataType::Float64 => with_one_nan(&collect::<Float64Type>(texts.map(|text| text::float(text?)))),
        DataType::Float16 | DataType::Float32 => {
            by_arrow(&with_one_nan(&collect::<Float32Type>(texts.map(|text| text::float(text?))))?, to)
        }
        DataType::Date32 | DataType::Date64 => ticks(&|text| Some(i128::from(text::date(text)?) * NANOS_PER_DAY)),
        DataType::Time32(_) | DataType::Time64(_) => ticks(&text::time),
        DataType::Timestamp(_, label) => ticks(&|text| text::timestamp(text, label.is_some(), zone)),
        DataType::Interval(_) => {
            by_arrow(&collect::<IntervalMonthDayNanoType>(texts.map(|text| text::interval(text?))), to)
        }
        _ if to.is_integer() => integers(texts.map(|text| text::integer(text?)), to),
        // Comparisons read text in this type, so it must not round.
        &DataType::Decimal256(precision, scale) => {
            let digits = |text: &str| match Number::parse_with_rest(text::trimmed(text))? {
                (number, Ordering::Equal) => {
                    let (unscaled, own_scale) = number.shortest_decimal()?;
                    let shift = u32::try_from(i32::from(scale) - i32::from(own_scale)).ok()?;
                    let digits = i256::from_i128(unscaled).checked_mul(i256::from_i128(10).checked_pow(shift)?)?;
                    Decimal256Type::is_valid_decimal_precision(digits, precision).then_some(digits)
                }
                _ => None,
            };
            Ok(Arc::new(texts.map(|text| digits(text?)).collect::<Decimal256Array>().with_data_type(to.clone())))
        }
        _ => decimals(texts.map(|text| Number::parse(text::trimmed(text?))), to),
    }
}

fn integers(values: impl Iterator<Item = Option<i128>>, to: &DataType) -> Result<ArrayRef> {
    by_arrow(&values.map(|value| i64::try_from(value?).ok()).collect::<Int64Array>(), to)
}

fn decimals(numbers: impl Iterator<Item = Option<Number>>, to: &DataType) -> Result<ArrayRef> {
    let shape = decimal::shape_of(to).ok_or_else(|| Error::internal(format!("{} is no decimal", type_name(to))))?;
    let (precision, scale) = (shape.precision().min(38) as u8, shape.scale as i8);
    let digits: PrimitiveArray<Decimal128Type> = numbers.map(|number| number?.to_decimal(precision, scale)).collect();
    by_arrow(&digits.with_precision_and_scale(precision, scale)?, to)
}

fn between_numbers(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as D;
    let from = array.data_type();
    let numbers = || numbers_of(array).map(Vec::into_iter);
    match (from, to) {
        (D::Boolean, _) if to.is_decimal() => between_numbers(&by_arrow(array, &D::Int8)?, to),
        _ if to.is_decimal() => decimals(numbers()?, to),
        (D::Float64, D::Float32) => {
            let narrow = |wide: f64| Some(wide as f32).filter(|narrow| narrow.is_finite() || !wide.is_finite());
            Ok(Arc::new(array.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrow)))
        }
        (&D::Decimal128(_, scale), D::Float64) => {
            let nearest = |unscaled| Number::Finite { unscaled, scale: scale.into() }.to_double();
            Ok(Arc::new(array.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(nearest)))
        }
        _ if !from.is_decimal() => by_arrow(array, to),
        _ if to.is_floating() => from_text(&by_arrow(array, &D::Utf8View)?, to, Zone::UTC),
        (_, D::Boolean) => {
            let is_true = |number: Number| number.compare(Number::whole(0)).is_ne();
            Ok(Arc::new(numbers()?.map(|number| number.map(is_true)).collect::<BooleanArray>()))
        }
        _ => integers(numbers()?.map(|number| number?.truncated(0)), to),
    }
}

/// What the target is too coarse for is cut off, so a time before 1970 moves back too.
fn between_times(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    let from = array.data_type();
    let (from_step, to_step) = (nanos_per_tick(from), nanos_per_tick(to));
    let needs_zone = is_instant(from) != is_instant(to) && !zone.is_utc();
    let ticks = ticks_of(array)?;
    let converted = match to {
        DataType::Timestamp(..) if !needs_zone && from_step == to_step => ticks,
        // Spares the commonest cast a division in 128 bits.
        DataType::Date32 if !needs_zone && matches!(from, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            ticks.unary(|micros| micros.div_euclid(86_400_000_000))
        }
        _ => ticks.unary_opt(|tick| {
            let nanos = zone.convert(i128::from(tick) * from_step, is_instant(from), is_instant(to))?;
            to_tick(if is_time(to) { nanos.rem_euclid(NANOS_PER_DAY) } else { nanos }, to_step)
        }),
    };
    from_ticks(converted, to)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Float64Array, StringArray};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn convert(array: impl Array + 'static, to: &DataType) -> ArrayRef {
        cast(&(Arc::new(array) as ArrayRef), to, "UTC").unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_decimal_becomes_the_nearest_double(digits in any::<i128>(), cut in 0_u32..38, scale in 0_i8..=38) {
            let digits = digits % 10_i128.pow(38 - cut);
            let decimals = Decimal128Array::from(vec![digits]).with_precision_and_scale(38, scale).unwrap();
            let double = convert(decimals, &DataType::Float64).as_primitive::<Float64Type>().value(0);
            prop_assert_eq!(double, format!("{digits}e-{scale}").parse::<f64>().unwrap());
        }

        #[test]
        fn a_double_becomes_the_decimal_that_it_prints_as(digits in -999_999_999_999_999_i128..999_999_999_999_999, scale in 0_u32..=18) {
            let (text, to) = (format!("{digits}e-{scale}"), DataType::Decimal128(38, 18));
            let expected = digits * 10_i128.pow(18 - scale);
            let of_double = convert(Float64Array::from(vec![text.parse::<f64>().unwrap()]), &to);
            prop_assert_eq!(of_double.as_primitive::<Decimal128Type>().value(0), expected);
            let of_text = convert(StringArray::from(vec![text]), &to);
            prop_assert_eq!(of_text.as_primitive::<Decimal128Type>().value(0), expected);
        }
    }
}
