//! Types and names as SQL text.

use std::fmt::{Display, Formatter, Result};

use arrow::datatypes::{DataType, FieldRef};

use super::Type;

/// A name that is safe to put into SQL.
pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string literal.
pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(6) => f.write_str("TIME"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(6) => f.write_str("TIMESTAMP"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampTz(6) => f.write_str("TIMESTAMPTZ"),
            Self::TimestampTz(precision) => write!(f, "TIMESTAMPTZ({precision})"),
            Self::String => f.write_str("STRING"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Binary => f.write_str("BINARY"),
            Self::Fixed(length) => write!(f, "BINARY({length})"),
            Self::Uuid => f.write_str("UUID"),
            Self::Variant => f.write_str("VARIANT"),
            Self::Array(element) => write!(f, "ARRAY<{}>", element.data_type),
            Self::Map { key, value } => write!(f, "MAP<{}, {}>", key.data_type, value.data_type),
            Self::Struct(fields) => {
                f.write_str("STRUCT<")?;
                for (index, field) in fields.iter().enumerate() {
                    let is_bare = field.name.starts_with(|c: char| c.is_ascii_alphabetic())
                        && field.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    let name = if is_bare { field.name.clone() } else { quote_name(&field.name) };
                    let separator = if index == 0 { "" } else { ", " };
                    write!(f, "{separator}{name}: {}", field.data_type)?;
                }
                f.write_str(">")
            }
        }
    }
}

/// An Arrow type as SQL spells it, also one that no column can have.
pub fn type_name(data_type: &DataType) -> String {
    let inner = |field: &FieldRef| type_name(field.data_type());
    match (data_type, Type::from_arrow_type(data_type)) {
        (DataType::Null, _) => "NULL".into(),
        (_, Ok(ours)) => ours.to_string(),
        (DataType::Interval(_) | DataType::Duration(_), _) => "INTERVAL".into(),
        (DataType::Decimal256(precision, scale), _) => format!("DECIMAL({precision}, {scale})"),
        (DataType::List(element), _) => format!("ARRAY<{}>", inner(element)),
        (DataType::Map(..), _) => "MAP".into(),
        (DataType::Struct(_), _) => "STRUCT".into(),
        (other, _) => other.to_string(),
    }
}
