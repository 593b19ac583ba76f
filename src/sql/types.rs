//! SQL type names.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, find_field};
use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, StructField, TimezoneInfo};

/// Every value of a CHAR column takes its full length, so a slip of the finger could fill the memory.
const MAX_CHAR_LENGTH: u64 = 65_535;

/// Our type for a type in a CAST or a column definition.
pub fn to_type(data_type: &DataType) -> Result<Type> {
    use DataType as D;
    let out_of_range = |what: &str| Error::invalid(format!("{data_type}: {what}"));
    let digits = |given: &Option<u64>| match given.unwrap_or(6) {
        digits @ 0..=9 => Ok(digits as u8),
        _ => Err(out_of_range("the precision must be 0 to 9")),
    };
    let length = |given: &CharacterLength, max: u64| match given {
        CharacterLength::IntegerLength { length, .. } if (1..=max).contains(length) => Ok(*length as u32),
        _ => Err(out_of_range(&format!("the length must be 1 to {max}"))),
    };
    Ok(match data_type {
        D::Boolean | D::Bool => Type::Boolean,
        D::TinyInt(_) => Type::TinyInt,
        D::SmallInt(_) | D::Int2(_) => Type::SmallInt,
        D::Int(_) | D::Integer(_) | D::Int4(_) => Type::Int,
        D::BigInt(_) | D::Int8(_) => Type::BigInt,
        D::Float(ExactNumberInfo::Precision(25..)) => Type::Double,
        D::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(_)) | D::Real | D::Float4 => Type::Float,
        D::Double(ExactNumberInfo::None) | D::DoublePrecision | D::Float8 => Type::Double,
        D::Decimal(size) | D::Dec(size) | D::Numeric(size) => {
            let (precision, scale) = match *size {
                ExactNumberInfo::None => (38, 10),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
            };
            if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
                return Err(out_of_range("the precision must be 1 to 38, and the scale 0 to the precision"));
            }
            Type::Decimal { precision: precision as u8, scale: scale as i8 }
        }
        D::Date => Type::Date,
        D::Time(precision, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => match digits(precision)? {
            7.. => return Err(out_of_range("the precision must be 0 to 6")),
            digits => Type::Time(digits),
        },
        D::Timestamp(precision, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => Type::TimestampTz(digits(precision)?),
        D::Timestamp(precision, _) | D::Datetime(precision) | D::TimestampNtz(precision) => {
            Type::Timestamp(digits(precision)?)
        }
        D::String(None) | D::Text => Type::String,
        D::Varchar(given) | D::CharacterVarying(given) | D::CharVarying(given) | D::Nvarchar(given) => match given {
            None | Some(CharacterLength::Max) => Type::String,
            Some(given) => Type::Varchar(length(given, i32::MAX as u64)?),
        },
        D::Char(None) | D::Character(None) => Type::Char(1),
        D::Char(Some(given)) | D::Character(Some(given)) => Type::Char(length(given, MAX_CHAR_LENGTH)?),
        D::Binary(_) | D::Varbinary(_) | D::Bytes(_) | D::Bytea | D::Blob(_) => Type::Binary,
        D::Array(ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::SquareBracket(element, None)) => {
            Type::array(to_type(element)?)
        }
        D::Map(key, value) => Type::map(to_type(key)?, to_type(value)?),
        D::Struct(fields, _) if !fields.is_empty() => Type::Struct(struct_fields(fields)?),
        D::Custom(name, modifiers) if modifiers.is_empty() => match name.to_string().to_ascii_uppercase().as_str() {
            "VARIANT" => Type::Variant,
            "LONG" => Type::BigInt,
            "TIMESTAMP_LTZ" => Type::TimestampTz(6),
            _ => return Err(Error::invalid(format!("unknown type {data_type}"))),
        },
        D::JSON | D::JSONB => return Err(Error::unsupported(format!("there is no type {data_type}. Use VARIANT."))),
        _ => return Err(Error::unsupported(format!("the type {data_type} is not supported"))),
    })
}

fn struct_fields(given: &[StructField]) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for field in given {
        let name = field.field_name.as_ref().ok_or_else(|| Error::invalid("each field of a STRUCT needs a name"))?;
        if find_field(&fields, &name.value).is_some() {
            return Err(Error::invalid(format!("a STRUCT has two fields called '{}'", name.value)));
        }
        fields.push(Field::new(&name.value, to_type(&field.field_type)?));
    }
    Ok(fields)
}
