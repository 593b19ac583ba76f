//! A shredded VARIANT as a Parquet group, and back.

use std::sync::Arc;

use boathouse_base::schema::{Field, Type};
use boathouse_variant::Shredding;
use parquet::basic::{LogicalType, TimeUnit, Type as PhysicalType};
use parquet::schema::types::Type as ParquetType;

use super::Shredded;
use crate::Physical;
use crate::parquet_schema::{child, field_id};

/// The children of the column's group. Every pair has its `value`, which some readers need.
pub fn group_fields(shredding: &Shredding, physical: Physical) -> Vec<Field> {
    let has_ids = !physical.annotate_variant;
    let metadata = Field::new("metadata", Type::Binary).with_nullable(false);
    numbered([metadata].into_iter().chain(pair(shredding, has_ids)), has_ids)
}

fn pair(shredding: &Shredding, has_ids: bool) -> impl Iterator<Item = Field> {
    let group = |name: &str, inner| {
        Field::new(name, Type::Struct(numbered(pair(inner, has_ids), has_ids))).with_nullable(false)
    };
    let typed = match shredding {
        Shredding::Whole => None,
        Shredding::Scalar(data_type) => Some(data_type.clone()),
        Shredding::Array(element) => {
            numbered([group("element", element)], has_ids).pop().map(|it| Type::Array(it.into()))
        }
        Shredding::Object(fields) => {
            Some(Type::Struct(numbered(fields.iter().map(|(name, field)| group(name, field)), has_ids)))
        }
    };
    [Field::new("value", Type::Binary)].into_iter().chain(typed.map(|typed| Field::new("typed_value", typed)))
}

/// Java Paimon numbers the children of each group from zero, and fails on one without an id. Iceberg allows none.
fn numbered(fields: impl IntoIterator<Item = Field>, has_ids: bool) -> Vec<Field> {
    fields.into_iter().zip(0..).map(|(field, id)| if has_ids { field.with_id(id) } else { field }).collect()
}

/// How a file's `columns` shred the VARIANTs among `fields`, as far as we could write the same.
pub fn shredded_columns(columns: &[Arc<ParquetType>], fields: &[Field]) -> Shredded {
    let shredded = |field: &Field| {
        let shredding = shredding_of(columns.iter().find(|column| field_id(column) == Some(field.id))?);
        (shredding != Shredding::Whole).then(|| (field.id, Arc::new(shredding)))
    };
    fields.iter().filter(|field| field.data_type == Type::Variant).filter_map(shredded).collect()
}

fn shredding_of(pair: &ParquetType) -> Shredding {
    let typed = || match child(pair, "typed_value")? {
        leaf if leaf.is_primitive() => Shredding::scalar(scalar_type(leaf)?),
        list if list.get_basic_info().logical_type_ref() == Some(&LogicalType::List) => {
            Some(Shredding::Array(shredding_of(child(child(list, "list")?, "element")?).into()))
        }
        object => {
            let mut fields: Vec<_> =
                object.get_fields().iter().map(|it| (it.name().to_owned(), shredding_of(it))).collect();
            fields.sort_by(|left, right| left.0.cmp(&right.0));
            let mut names = foldhash::HashSet::default();
            fields.retain(|(name, _)| !name.is_empty() && names.insert(name.to_lowercase()));
            (!fields.is_empty()).then_some(Shredding::Object(fields))
        }
    };
    typed().unwrap_or(Shredding::Whole)
}

/// The type of a `typed_value` leaf, with integers of any width as BIGINT.
pub fn scalar_type(leaf: &ParquetType) -> Option<Type> {
    use LogicalType as L;
    use PhysicalType as P;
    Some(match (leaf.get_physical_type(), leaf.get_basic_info().logical_type_ref()) {
        (P::BOOLEAN, None) => Type::Boolean,
        (P::INT32 | P::INT64, None) => Type::BigInt,
        (P::INT32 | P::INT64, Some(L::Integer(integer))) if integer.is_signed => Type::BigInt,
        (P::FLOAT, None) => Type::Float,
        (P::DOUBLE, None) => Type::Double,
        (P::BYTE_ARRAY, Some(L::String)) => Type::String,
        (P::INT32, Some(L::Date)) => Type::Date,
        (_, Some(L::Decimal(_))) if leaf.get_precision() <= 38 => {
            Type::Decimal { precision: leaf.get_precision().try_into().ok()?, scale: leaf.get_scale().try_into().ok()? }
        }
        (P::INT64, Some(L::Timestamp(time))) if time.unit == TimeUnit::MICROS => {
            if time.is_adjusted_to_u_t_c {
                Type::TimestampTz(6)
            } else {
                Type::Timestamp(6)
            }
        }
        _ => return None,
    })
}
