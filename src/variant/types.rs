//! Arrow types, as casts and error messages need to know them.

use arrow::datatypes::DataType;

pub use boathouse_base::schema::variant_type::{contains_variant, data_type, fields, has_extension, is_variant};

pub(super) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string(),
    }
}

/// What an error message calls a type.
pub(super) fn sql_name(data_type: &DataType) -> String {
    use DataType as D;
    let name = match data_type {
        _ if is_variant(data_type) => "VARIANT",
        _ if is_text(data_type) => "STRING",
        D::Boolean => "BOOLEAN",
        D::Int8 => "TINYINT",
        D::Int16 => "SMALLINT",
        D::Int32 => "INT",
        D::Int64 => "BIGINT",
        D::Float32 => "FLOAT",
        D::Float64 => "DOUBLE",
        D::Decimal128(precision, scale) => return format!("DECIMAL({precision}, {scale})"),
        D::Date32 | D::Date64 => "DATE",
        D::Time32(_) | D::Time64(_) => "TIME",
        D::Timestamp(_, None) => "TIMESTAMP",
        D::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        D::Interval(_) | D::Duration(_) => "INTERVAL",
        D::Binary | D::LargeBinary | D::BinaryView => "BINARY",
        D::List(_) | D::LargeList(_) | D::FixedSizeList(..) => "ARRAY",
        D::Map(..) => "MAP",
        D::Struct(_) => "STRUCT",
        other => return other.to_string(),
    };
    name.to_owned()
}
