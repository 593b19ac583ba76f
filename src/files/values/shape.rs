//! The narrowest type that holds a column's values without changing any.

use arrow::datatypes::{DataType, Field, TimeUnit};
use boathouse_base::schema::UTC;
use chrono::Timelike;

use super::moment::Moment;
use super::number::Number;

const MAX_DECIMAL_DIGITS: usize = 38;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    kind: Kind,
    /// Whether a JSON number or boolean is among the values. Beside another kind, only VARIANT keeps it what it is.
    has_json_types: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Empty,
    Boolean,
    Number(Numbers),
    Date,
    Timestamp,
    TimestampTz,
    Text,
    Variant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Numbers {
    whole_digits: usize,
    scale: usize,
    fit_bigint: bool,
    fit_double: bool,
    are_integers: bool,
    has_finite: bool,
}

impl Shape {
    pub const BOOLEAN: Self = Self::of(Kind::Boolean);
    pub const TEXT: Self = Self::of(Kind::Text);
    pub const VARIANT: Self = Self::of(Kind::Variant);
    /// NaN or an infinity, which no decimal holds. Without a number beside it, it is only a word.
    pub const NOT_FINITE: Self = Self::of(Kind::Number(Numbers {
        whole_digits: MAX_DECIMAL_DIGITS + 1,
        scale: 0,
        fit_bigint: false,
        fit_double: true,
        are_integers: false,
        has_finite: false,
    }));

    const fn of(kind: Kind) -> Self {
        Self { kind, has_json_types: false }
    }

    pub fn of_number(number: &Number<'_>) -> Self {
        let (whole_digits, scale) = number.digits();
        Self::of(Kind::Number(Numbers {
            whole_digits,
            scale,
            fit_bigint: number.fits_bigint(),
            fit_double: number.fits_double(),
            are_integers: number.is_written_as_integer(),
            has_finite: true,
        }))
    }

    pub fn of_moment(moment: Moment) -> Self {
        Self::of(match moment {
            // Tables keep microseconds.
            _ if !moment.time.nanosecond().is_multiple_of(1000) => Kind::Text,
            Moment { has_offset: true, .. } => Kind::TimestampTz,
            Moment { has_time: true, .. } => Kind::Timestamp,
            _ => Kind::Date,
        })
    }

    pub fn in_json(self) -> Self {
        Self { has_json_types: true, ..self }
    }

    /// Whether it is a boolean, a number or a time.
    pub fn is_typed(self) -> bool {
        self.data_type().is_some_and(|data_type| data_type != DataType::Utf8)
    }

    /// Makes room for `other` too.
    pub fn widen(&mut self, other: Self) {
        self.has_json_types |= other.has_json_types;
        self.kind = match (self.kind, other.kind) {
            (Kind::Empty, kind) | (kind, Kind::Empty) => kind,
            (Kind::Number(one), Kind::Number(other)) => Kind::Number(Numbers {
                whole_digits: one.whole_digits.max(other.whole_digits),
                scale: one.scale.max(other.scale),
                fit_bigint: one.fit_bigint && other.fit_bigint,
                fit_double: one.fit_double && other.fit_double,
                are_integers: one.are_integers && other.are_integers,
                has_finite: one.has_finite || other.has_finite,
            }),
            (one, other) if one == other => one,
            (Kind::Date, Kind::Timestamp) | (Kind::Timestamp, Kind::Date) => Kind::Timestamp,
            (Kind::Variant, _) | (_, Kind::Variant) => Kind::Variant,
            _ if self.has_json_types => Kind::Variant,
            _ => Kind::Text,
        };
    }

    pub fn to_field(self, name: &str) -> Field {
        match self.data_type() {
            Some(data_type) => Field::new(name, data_type, true),
            None => json_field(name),
        }
    }

    /// `None` is VARIANT.
    fn data_type(self) -> Option<DataType> {
        Some(match self.kind {
            Kind::Empty | Kind::Text => DataType::Utf8,
            Kind::Boolean => DataType::Boolean,
            Kind::Number(numbers) => return numbers.data_type().or((!self.has_json_types).then_some(DataType::Utf8)),
            Kind::Date => DataType::Date32,
            Kind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Kind::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Kind::Variant => return None,
        })
    }
}

impl Numbers {
    fn data_type(self) -> Option<DataType> {
        let fit_decimal = self.whole_digits + self.scale <= MAX_DECIMAL_DIGITS;
        match self {
            Self { has_finite: false, .. } => None,
            Self { fit_bigint: true, .. } => Some(DataType::Int64),
            Self { fit_double: true, are_integers: false, .. } => Some(DataType::Float64),
            _ => fit_decimal.then_some(DataType::Decimal128(MAX_DECIMAL_DIGITS as u8, self.scale as i8)),
        }
    }
}

/// Text that an ingest parses into a VARIANT.
pub fn json_field(name: &str) -> Field {
    let extension = [("ARROW:extension:name", "arrow.json"), ("ARROW:extension:metadata", "")];
    Field::new(name, DataType::Utf8, true)
        .with_metadata(extension.map(|(key, value)| (key.into(), value.into())).into())
}
