//! Fields, types and defaults, as a schema file spells them.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use datafusion_common::ScalarValue;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NOT_NULL: &str = " NOT NULL";
const UNBOUNDED_LENGTH: u32 = i32::MAX as u32;

/// Elements, keys and values have no id in a schema. Java derives one from the enclosing field's id and the depth.
const DERIVED_ID_BASE: i32 = i32::MAX / 4;
const DERIVED_IDS_PER_FIELD: i32 = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredField {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_value: Option<String>,
}

impl StoredField {
    /// Fields with no id yet take the ones after `highest_id`.
    pub fn new(field: &Field, highest_id: &mut i32) -> Result<Self> {
        *highest_id += i32::from(field.id == Field::NEW);
        let id = if field.id == Field::NEW { *highest_id } else { field.id };
        let in_column = |error: Error| error.context(format!("column '{}'", field.name));
        let default = field.write_default.as_ref().map(|value| default_text(value, &field.data_type));
        Ok(Self {
            id,
            name: field.name.clone(),
            data_type: type_json(field, highest_id).map_err(in_column)?,
            description: field.comment.clone(),
            default_value: default.transpose().map_err(in_column)?,
        })
    }

    /// A default that is not a constant is left out: see [`Self::has_default`].
    pub fn to_field(&self) -> Result<Field> {
        let field = parse_type(&self.name, self.id, &self.data_type, self.id, 1)
            .map_err(|error| error.context(format!("column '{}'", self.name)))?;
        let default = self.default_value.as_deref().filter(|_| self.has_default());
        let write_default = default.and_then(|text| parse_default(text, &field.data_type));
        Ok(Field { comment: self.description.clone(), write_default, ..field })
    }

    pub fn has_default(&self) -> bool {
        self.default_value.as_ref().is_some_and(|text| !text.eq_ignore_ascii_case("null"))
    }
}

fn parse_type(name: &str, id: i32, json: &Value, owner_id: i32, depth: i32) -> Result<Field> {
    let text = json.as_str().or(json["type"].as_str()).unwrap_or_default().trim().to_uppercase();
    let nullable = !text.ends_with(NOT_NULL) && json["nullable"] != false;
    let text = text.trim_end_matches(NOT_NULL).trim_end_matches(" NULL");
    let child = |name: &str, json: &Value, sign: i32| {
        let offset = owner_id.wrapping_mul(DERIVED_IDS_PER_FIELD).wrapping_add(depth).wrapping_mul(sign);
        parse_type(name, DERIVED_ID_BASE.wrapping_add(offset), json, owner_id, depth + 1)
    };
    let map = |key: &Value, value: &Value| -> Result<Type> {
        let key = Box::new(child("key", key, -1)?.with_nullable(false));
        Ok(Type::Map { key, value: Box::new(child("value", value, 1)?) })
    };
    let data_type = match text.split('<').next().unwrap_or_default() {
        "ARRAY" => Type::Array(Box::new(child("element", &json["element"], 1)?)),
        "MAP" => map(&json["key"], &json["value"])?,
        "MULTISET" => map(&json["element"], &json!("INT NOT NULL"))?,
        "ROW" => {
            let fields = Vec::<StoredField>::deserialize(&json["fields"]).map_err(Error::corrupt)?;
            Type::Struct(fields.iter().map(StoredField::to_field).collect::<Result<_>>()?)
        }
        _ => parse_atomic(text).ok_or_else(|| Error::unsupported(format!("the type {text} is not supported")))?,
    };
    Ok(Field::new(name, data_type).with_id(id).with_nullable(nullable))
}

fn parse_atomic(text: &str) -> Option<Type> {
    let arguments = match text.split_once('(') {
        Some((_, rest)) => rest.split_once(')')?.0.split(',').map(|n| n.trim().parse().ok()).collect::<Option<_>>()?,
        None => Vec::new(),
    };
    let argument = |index: usize, default: u32| arguments.get(index).copied().unwrap_or(default);
    let digits = |default: u32| Some(argument(0, default)).filter(|digits| *digits <= 9).map(|digits| digits as u8);
    Some(match text.split(['(', ' ']).next()? {
        "BOOLEAN" => Type::Boolean,
        "TINYINT" => Type::TinyInt,
        "SMALLINT" => Type::SmallInt,
        "INT" | "INTEGER" => Type::Int,
        "BIGINT" => Type::BigInt,
        "FLOAT" => Type::Float,
        "DOUBLE" => Type::Double,
        "DECIMAL" | "DEC" | "NUMERIC" => match (argument(0, 10), argument(1, 0)) {
            (precision @ 1..=38, scale @ 0..=38) => Type::Decimal { precision: precision as u8, scale: scale as i8 },
            _ => return None,
        },
        "DATE" => Type::Date,
        "TIME" => Type::Time(digits(0)?),
        "TIMESTAMP" if !text.ends_with("WITH LOCAL TIME ZONE") => Type::Timestamp(digits(6)?),
        "TIMESTAMP" | "TIMESTAMP_LTZ" => Type::TimestampTz(digits(6)?),
        "VARCHAR" if argument(0, 1) < UNBOUNDED_LENGTH => Type::Varchar(argument(0, 1)),
        "STRING" | "VARCHAR" => Type::String,
        "CHAR" => Type::Char(argument(0, 1)),
        "BYTES" | "BINARY" | "VARBINARY" => Type::Binary,
        "VARIANT" => Type::Variant,
        _ => return None,
    })
}

fn type_json(field: &Field, highest_id: &mut i32) -> Result<Value> {
    let suffix = if field.nullable { "" } else { NOT_NULL };
    let named = |name: &str| format!("{name}{suffix}");
    Ok(match &field.data_type {
        Type::Array(element) => json!({"type": named("ARRAY"), "element": type_json(element, highest_id)?}),
        Type::Map { key, value } => {
            json!({"type": named("MAP"), "key": type_json(key, highest_id)?, "value": type_json(value, highest_id)?})
        }
        Type::Struct(fields) => {
            let fields = fields.iter().map(|field| StoredField::new(field, highest_id)).collect::<Result<Vec<_>>>()?;
            json!({"type": named("ROW"), "fields": fields})
        }
        // Paimon keeps a time of day in milliseconds, whatever its type says.
        Type::Time(digits) => named(&format!("TIME({})", digits.min(&3))).into(),
        Type::Timestamp(digits) => named(&format!("TIMESTAMP({digits})")).into(),
        Type::TimestampTz(digits) => named(&format!("TIMESTAMP({digits}) WITH LOCAL TIME ZONE")).into(),
        Type::Binary | Type::Fixed(_) => named("BYTES").into(),
        Type::Uuid | Type::Varchar(UNBOUNDED_LENGTH..) => named("STRING").into(),
        same_in_sql => named(&same_in_sql.to_string()).into(),
    })
}

/// Java drops one pair of quotes, with no unescaping, and casts the rest.
pub fn parse_default(text: &str, data_type: &Type) -> Option<ScalarValue> {
    let quoted = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    ScalarValue::try_from_string(quoted.unwrap_or(text).to_owned(), &data_type.to_arrow()).ok()
}

fn default_text(value: &ScalarValue, data_type: &Type) -> Result<String> {
    let text = match (value.cast_to(&DataType::Utf8), data_type) {
        (Ok(ScalarValue::Utf8(Some(text))), Type::Timestamp(_) | Type::TimestampTz(_)) => {
            Some(format!("'{}'", text.replace('T', " ").trim_end_matches('Z')))
        }
        (Ok(ScalarValue::Utf8(Some(text))), _) if value.data_type().is_numeric() || *data_type == Type::Boolean => {
            Some(text)
        }
        (Ok(ScalarValue::Utf8(Some(text))), _) => Some(format!("'{text}'")),
        _ => None,
    };
    text.filter(|text| parse_default(text, data_type).as_ref() == Some(value))
        .ok_or_else(|| Error::unsupported(format!("a Paimon table cannot keep this default for a {data_type}")))
}

pub fn is_text(data_type: &Type) -> bool {
    matches!(data_type, Type::String | Type::Varchar(_) | Type::Char(_))
}
