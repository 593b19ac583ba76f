//! Partition transforms: their names, their values, and what a value says of the rows that have it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_table::Transform;
use chrono::{Datelike, NaiveDate};

use super::literal::{Literal, MICROS_PER_DAY, parse_uuid, ticks_per_micro};

const MICROS_PER_HOUR: i64 = MICROS_PER_DAY / 24;

/// `None` for a transform that we do not know.
pub fn parse(name: &str) -> Option<Transform> {
    let argument = |prefix: &str| {
        let number: i32 = name.strip_prefix(prefix)?.strip_suffix(']')?.trim().parse().ok()?;
        (number > 0).then_some(number as u32)
    };
    match name {
        "identity" => Some(Transform::Identity),
        "year" => Some(Transform::Year),
        "month" => Some(Transform::Month),
        "day" => Some(Transform::Day),
        "hour" => Some(Transform::Hour),
        "void" => Some(Transform::Void),
        _ => argument("bucket[").map(Transform::Bucket).or_else(|| argument("truncate[").map(Transform::Truncate)),
    }
}

pub fn name(transform: Transform) -> String {
    match transform {
        Transform::Identity => "identity".into(),
        Transform::Year => "year".into(),
        Transform::Month => "month".into(),
        Transform::Day => "day".into(),
        Transform::Hour => "hour".into(),
        Transform::Void => "void".into(),
        Transform::Bucket(count) => format!("bucket[{count}]"),
        Transform::Truncate(width) => format!("truncate[{width}]"),
    }
}

/// `None` if the transform does not take this type.
pub fn result_type(transform: Transform, source: &Type) -> Option<Type> {
    use Transform as F;
    use Type as T;
    match (transform, source) {
        (_, T::Variant | T::Array(_) | T::Map { .. } | T::Struct(_)) => None,
        (F::Identity | F::Void, _) => Some(source.clone()),
        (F::Bucket(_), T::Boolean | T::Float | T::Double) => None,
        (F::Bucket(_), _) => Some(T::Int),
        (F::Truncate(_), T::Int | T::BigInt | T::Decimal { .. } | T::String | T::Binary) => Some(source.clone()),
        (F::Day, T::Date | T::Timestamp(_) | T::TimestampTz(_)) => Some(T::Date),
        (F::Year | F::Month, T::Date) | (F::Year | F::Month | F::Hour, T::Timestamp(_) | T::TimestampTz(_)) => {
            Some(T::Int)
        }
        _ => None,
    }
}

/// Takes and gives arrays of `Type::to_arrow` types.
pub fn apply(transform: Transform, source: &Type, values: &ArrayRef) -> Result<ArrayRef> {
    match transform {
        Transform::Identity => Ok(values.clone()),
        Transform::Void => Ok(arrow::array::new_null_array(values.data_type(), values.len())),
        Transform::Bucket(count) => bucket(count, source, values),
        Transform::Truncate(width) => truncate(width, values),
        Transform::Year | Transform::Month | Transform::Day | Transform::Hour => {
            let ticks: Int64Array = cast(values, &DataType::Int64)?.as_primitive().clone();
            let ticks_per_day = ticks_per_day(source);
            let out_of_range = || Error::invalid(format!("a value is out of range for {}()", name(transform)));
            let periods: Int32Array =
                ticks.try_unary(|tick| period_of(transform, tick, ticks_per_day).ok_or_else(out_of_range))?;
            Ok(cast(&periods, if transform == Transform::Day { &DataType::Date32 } else { &DataType::Int32 })?)
        }
    }
}

fn ticks_per_day(source: &Type) -> i64 {
    if *source == Type::Date { 1 } else { MICROS_PER_DAY * ticks_per_micro(source) }
}

fn period_of(transform: Transform, tick: i64, ticks_per_day: i64) -> Option<i32> {
    let day = || i32::try_from(tick.div_euclid(ticks_per_day)).ok();
    let date = || NaiveDate::from_epoch_days(day()?);
    match transform {
        Transform::Year => Some(date()?.year() - 1970),
        Transform::Month => date().map(|date| (date.year() - 1970) * 12 + date.month0() as i32),
        Transform::Hour => tick.checked_div_euclid(ticks_per_day / 24)?.try_into().ok(),
        _ => day(),
    }
}

/// The first tick of a year, month, day or hour.
fn start_of(transform: Transform, period: i64, ticks_per_day: i64) -> Option<i64> {
    let first_day = |month: i64| {
        let year = i32::try_from(1970 + month.div_euclid(12)).ok()?;
        Some(i64::from(NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1)?.to_epoch_days()))
    };
    match transform {
        Transform::Year => first_day(period.checked_mul(12)?)?.checked_mul(ticks_per_day),
        Transform::Month => first_day(period)?.checked_mul(ticks_per_day),
        Transform::Hour => period.checked_mul(ticks_per_day / 24),
        _ => period.checked_mul(ticks_per_day),
    }
}

/// Hashes the bytes that the specification's appendix B gives for each type.
fn bucket(count: u32, source: &Type, values: &ArrayRef) -> Result<ArrayRef> {
    let of = |mut bytes: &[u8]| -> Result<i32> {
        Ok(((murmur3::murmur3_32(&mut bytes, 0)? & i32::MAX as u32) % count) as i32)
    };
    let buckets: Result<Int32Array> = match values.data_type() {
        DataType::Utf8View => {
            let of_text = |text: &str| match source {
                Type::Uuid => of(parse_uuid(text)?.as_bytes()),
                _ => of(text.as_bytes()),
            };
            values.as_string_view().iter().map(|text| text.map(of_text).transpose()).collect()
        }
        DataType::Binary => values.as_binary::<i32>().iter().map(|bytes| bytes.map(of).transpose()).collect(),
        DataType::Decimal128(..) => {
            values.as_primitive::<Decimal128Type>().try_unary(|value| of(&Literal::Decimal(value).to_bound(source)))
        }
        // Dates and both sizes of integer hash as 8 bytes, and timestamps as microseconds.
        _ => cast(values, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .try_unary(|ticks| of(&ticks.div_euclid(ticks_per_micro(source)).to_le_bytes())),
    };
    Ok(Arc::new(buckets?))
}

/// The lowest integers wrap around, as they do in Java, whose filters must find the partition.
fn truncate(width: u32, values: &ArrayRef) -> Result<ArrayRef> {
    let length = width as usize;
    Ok(match values.data_type() {
        DataType::Int32 => {
            let floor = |value: i32| value.wrapping_sub(value.rem_euclid(width as i32));
            Arc::new(values.as_primitive::<Int32Type>().unary::<_, Int32Type>(floor))
        }
        DataType::Int64 => {
            let floor = |value: i64| value.wrapping_sub(value.rem_euclid(width.into()));
            Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(floor))
        }
        decimal @ DataType::Decimal128(..) => {
            let floor = |value: i128| value.wrapping_sub(value.rem_euclid(width.into()));
            let floors = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(floor);
            Arc::new(floors.with_data_type(decimal.clone()))
        }
        DataType::Utf8View => {
            let end = |text: &str| text.char_indices().nth(length).map_or(text.len(), |(at, _)| at);
            let prefixes = values.as_string_view().iter().map(|text| text.map(|text| &text[..end(text)]));
            Arc::new(prefixes.collect::<StringViewArray>())
        }
        DataType::Binary => {
            let prefixes = values.as_binary::<i32>().iter().map(|bytes| bytes.map(|b| &b[..length.min(b.len())]));
            Arc::new(prefixes.collect::<BinaryArray>())
        }
        other => return Err(Error::internal(format!("truncate() was given {other}"))),
    })
}

/// Bounds on the source values of the partition `value`, which is not NULL.
pub fn source_bounds(transform: Transform, source: &Type, value: &Literal) -> (Option<Literal>, Option<Literal>) {
    match (transform, value) {
        (Transform::Identity, _) if !value.is_nan() => (Some(value.clone()), Some(value.clone())),
        (Transform::Year | Transform::Month | Transform::Day | Transform::Hour, &Literal::Integer(period)) => {
            let start = |period: Option<i64>| start_of(transform, period?, ticks_per_day(source));
            // Java before 0.11 put times from before 1970 into the period after their own.
            let lower = start(period.checked_sub((period <= 0).into()));
            let upper = start(period.checked_add(1)).and_then(|next| next.checked_sub(1));
            (lower.map(Literal::Integer), upper.map(Literal::Integer))
        }
        (Transform::Truncate(width), &Literal::Integer(floor)) => match floor.rem_euclid(width.into()) {
            0 => (Some(value.clone()), floor.checked_add(i64::from(width) - 1).map(Literal::Integer)),
            // No multiple of the width, so it wrapped around.
            _ => (None, None),
        },
        (Transform::Truncate(width), &Literal::Decimal(floor)) => {
            (Some(value.clone()), floor.checked_add(i128::from(width) - 1).map(Literal::Decimal))
        }
        (Transform::Truncate(_), Literal::Bytes(_)) => (Some(value.clone()), None),
        _ => (None, None),
    }
}

/// A partition value for people.
pub fn label(transform: Transform, result: &Type, value: &Literal) -> String {
    match (transform, value) {
        (Transform::Year, &Literal::Integer(year)) => format!("{:04}", year.saturating_add(1970)),
        (Transform::Month, &Literal::Integer(month)) => {
            format!("{:04}-{:02}", 1970 + month.div_euclid(12), month.rem_euclid(12) + 1)
        }
        (Transform::Hour, &Literal::Integer(hour))
            if let Some(time) = hour.checked_mul(MICROS_PER_HOUR).and_then(chrono::DateTime::from_timestamp_micros) =>
        {
            time.format("%F-%H").to_string()
        }
        _ => value.to_text(result),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn transformed(transform: Transform, source: &Type, value: Literal) -> Literal {
        let result = apply(transform, source, &value.to_scalar(source).unwrap().to_array().unwrap()).unwrap();
        let result_type = result_type(transform, source).unwrap();
        assert_eq!(*result.data_type(), result_type.to_arrow());
        let result = datafusion_common::ScalarValue::try_from_array(&result, 0).unwrap();
        Literal::from_scalar(&result, &result_type).unwrap()
    }

    #[test]
    fn times_before_1970_round_down() {
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            let period = transformed(transform, &Type::TimestampTz(6), Literal::Integer(-500_000));
            assert_eq!(period, Literal::Integer(-1));
        }
        let day = |micros| transformed(Transform::Day, &Type::Timestamp(6), Literal::Integer(micros));
        assert_eq!(day(-MICROS_PER_DAY), Literal::Integer(-1));
        assert_eq!(day(-MICROS_PER_DAY - 1), Literal::Integer(-2));
    }

    /// The hashes are those of the format specification's appendix.
    #[test]
    fn buckets_use_the_specified_hash() {
        let uuid = parse_uuid("f79c3e09-677c-4bbd-a479-3f349cb785e7").unwrap();
        let cases = [
            (Type::Int, Literal::Integer(34), 2017239379),
            (Type::BigInt, Literal::Integer(34), 2017239379),
            (Type::Date, Literal::Integer(17_486), -653330422),
            (Type::Time(6), Literal::Integer(81_068_000_000), -662762989),
            (Type::TimestampTz(6), Literal::Integer(1_510_871_468_000_001), -1207196810),
            (Type::Timestamp(9), Literal::Integer(1_510_871_468_000_001_001), -1207196810),
            (Type::Binary, Literal::Bytes(vec![0, 1, 2, 3].into()), -188683207),
            (Type::Decimal { precision: 4, scale: 2 }, Literal::Decimal(1420), -500754589),
            (Type::String, Literal::Bytes("iceberg".into()), 1210000089),
            (Type::Uuid, Literal::Bytes(uuid.as_bytes().to_vec().into()), 1488055340),
        ];
        for (source, value, hash) in cases {
            let expected = Literal::Integer(((hash & i32::MAX) % 1_000_003).into());
            assert_eq!(transformed(Transform::Bucket(1_000_003), &source, value), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_value_lies_within_its_partitions_bounds(
            micros in -62_135_596_800_000_000_i64..253_402_300_800_000_000,
            int in prop_oneof![any::<i32>(), i32::MIN..i32::MIN + 100],
            width in 1_u32..100,
        ) {
            let mut cases = vec![(Transform::Truncate(width), Type::Int, i64::from(int))];
            for transform in [Transform::Year, Transform::Month, Transform::Day] {
                cases.push((transform, Type::Date, micros / MICROS_PER_DAY));
                cases.push((transform, Type::Timestamp(6), micros));
            }
            cases.push((Transform::Hour, Type::TimestampTz(9), micros));
            for (transform, source, value) in cases {
                let value = Literal::Integer(value);
                let (lower, upper) = source_bounds(transform, &source, &transformed(transform, &source, value.clone()));
                prop_assert!(lower.is_none_or(|lower| lower.compare(&value).is_le()));
                prop_assert!(upper.is_none_or(|upper| upper.compare(&value).is_ge()));
            }
        }
    }
}
