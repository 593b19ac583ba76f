//! The Parquet schema of a layout, as the formats' Java writers would make it.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as PhysicalType};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type as ParquetType, TypePtr};

use crate::shredding::group_fields;
use crate::{Physical, Shredded};

pub(super) const INT96_BYTES: i32 = 12;

impl Physical {
    pub(super) fn time_unit(self, precision: u8) -> TimeUnit {
        let in_millis = self.time_only_in_millis || (self.short_times_in_millis && precision <= 3);
        if in_millis { TimeUnit::MILLIS } else { TimeUnit::MICROS }
    }

    /// `None` stands for INT96.
    pub(super) fn timestamp_unit(self, precision: u8) -> Option<TimeUnit> {
        match precision {
            0..=3 if self.short_times_in_millis => Some(TimeUnit::MILLIS),
            0..=6 => Some(TimeUnit::MICROS),
            _ => (!self.nanos_as_int96).then_some(TimeUnit::NANOS),
        }
    }

    /// The children of a VARIANT group that is not shredded, in order.
    pub(super) fn variant_leaves(self) -> [&'static str; 2] {
        if self.annotate_variant { ["metadata", "value"] } else { ["value", "metadata"] }
    }
}

pub(super) fn file_schema(fields: &[Field], physical: Physical, shredded: &Shredded) -> Result<SchemaDescPtr> {
    message(Converter { physical, shredded, int96_as_bytes: false }.fields(fields)?)
}

/// The schema that the library encodes one column by. It cannot write INT96, but twelve fixed bytes have the same pages.
pub(super) fn encoding_schema(field: &Field, physical: Physical, shredded: &Shredded) -> Result<SchemaDescPtr> {
    message(Converter { physical, shredded, int96_as_bytes: true }.fields(std::slice::from_ref(field))?)
}

pub(super) fn message(columns: Vec<TypePtr>) -> Result<SchemaDescPtr> {
    let root = ParquetType::group_type_builder("table").with_fields(columns).build()?;
    Ok(Arc::new(SchemaDescriptor::new(Arc::new(root))))
}

pub(super) fn field_id(column: &ParquetType) -> Option<i32> {
    let info = column.get_basic_info();
    info.has_id().then(|| info.id())
}

pub(super) fn child<'a>(group: &'a ParquetType, name: &str) -> Option<&'a ParquetType> {
    let children = if group.is_group() { group.get_fields() } else { &[] };
    children.iter().find(|child| child.name() == name).map(Arc::as_ref)
}

struct Converter<'a> {
    shredded: &'a Shredded,
    physical: Physical,
    int96_as_bytes: bool,
}

impl Converter<'_> {
    fn fields(&self, fields: &[Field]) -> Result<Vec<TypePtr>> {
        fields.iter().map(|field| self.field(&field.name, field, field.nullable)).collect()
    }

    fn field(&self, name: &str, field: &Field, nullable: bool) -> Result<TypePtr> {
        use LogicalType as L;
        use PhysicalType as P;
        let repetition = if nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        let id = (field.id >= 0).then_some(field.id);
        let leaf = |physical, logical| {
            ParquetType::primitive_type_builder(name, physical)
                .with_logical_type(logical)
                .with_repetition(repetition)
                .with_id(id)
        };
        let group = |logical, children| {
            let group = ParquetType::group_type_builder(name).with_logical_type(logical).with_fields(children);
            group.with_repetition(repetition).with_id(id).build()
        };
        let repeated = |name, children| -> Result<Vec<TypePtr>> {
            let group = ParquetType::group_type_builder(name).with_repetition(Repetition::REPEATED);
            Ok(vec![Arc::new(group.with_fields(children).build()?)])
        };
        let small_integer = |bit_width| leaf(P::INT32, Some(L::integer(bit_width, true))).build();
        let timestamp = |precision, is_utc| match self.physical.timestamp_unit(precision) {
            Some(unit) => leaf(P::INT64, Some(L::timestamp(is_utc, unit))).build(),
            None if self.int96_as_bytes => leaf(P::FIXED_LEN_BYTE_ARRAY, None).with_length(INT96_BYTES).build(),
            None => leaf(P::INT96, None).build(),
        };
        let converted = match &field.data_type {
            Type::Boolean => leaf(P::BOOLEAN, None).build(),
            Type::TinyInt => small_integer(8),
            Type::SmallInt => small_integer(16),
            Type::Int => leaf(P::INT32, None).build(),
            Type::BigInt => leaf(P::INT64, None).build(),
            Type::Float => leaf(P::FLOAT, None).build(),
            Type::Double => leaf(P::DOUBLE, None).build(),
            &Type::Decimal { precision, scale } => {
                let (digits, scale) = (i32::from(precision), i32::from(scale));
                let logical = Some(L::decimal(scale, digits));
                let stored = match precision {
                    0..=9 => leaf(P::INT32, logical),
                    10..=18 => leaf(P::INT64, logical),
                    _ => leaf(P::FIXED_LEN_BYTE_ARRAY, logical).with_length(decimal_bytes(precision)),
                };
                stored.with_precision(digits).with_scale(scale).build()
            }
            Type::Date => leaf(P::INT32, Some(L::Date)).build(),
            // Java Paimon declares the legacy TIME_MILLIS, which implies the adjustment.
            &Type::Time(precision) => match self.physical.time_unit(precision) {
                unit @ TimeUnit::MILLIS => leaf(P::INT32, Some(L::time(true, unit))).build(),
                unit => leaf(P::INT64, Some(L::time(false, unit))).build(),
            },
            &Type::Timestamp(precision) => timestamp(precision, false),
            &Type::TimestampTz(precision) => timestamp(precision, true),
            Type::String | Type::Varchar(_) | Type::Char(_) => leaf(P::BYTE_ARRAY, Some(L::String)).build(),
            Type::Binary => leaf(P::BYTE_ARRAY, None).build(),
            &Type::Fixed(length) => leaf(P::FIXED_LEN_BYTE_ARRAY, None).with_length(length.cast_signed()).build(),
            Type::Uuid => leaf(P::FIXED_LEN_BYTE_ARRAY, Some(L::Uuid)).with_length(16).build(),
            Type::Variant => {
                let logical = self.physical.annotate_variant.then_some(L::variant(Some(1)));
                let whole =
                    || self.physical.variant_leaves().map(|name| Field::new(name, Type::Binary).with_nullable(false));
                let shredded = self.shredded.get(&field.id).map(|shredding| group_fields(shredding, self.physical));
                group(logical, self.fields(&shredded.unwrap_or_else(|| whole().into()))?)
            }
            Type::Array(element) => {
                group(Some(L::List), repeated("list", vec![self.field("element", element, element.nullable)?])?)
            }
            Type::Map { key, value } => {
                let entry = vec![self.field("key", key, false)?, self.field("value", value, value.nullable)?];
                group(Some(L::Map), repeated("key_value", entry)?)
            }
            Type::Struct(fields) => group(None, self.fields(fields)?),
        };
        Ok(Arc::new(converted?))
    }
}

/// The fewest bytes that hold any signed number of this many digits.
fn decimal_bytes(precision: u8) -> i32 {
    let bits = u128::BITS - 10u128.saturating_pow(precision.into()).leading_zeros() + 1;
    bits.div_ceil(8).cast_signed()
}
