//! Schemas, between their JSON and the engine's fields.

use std::collections::HashSet;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::{Field, Type};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::defaults::DefaultKind;

/// The fields stay JSON until they are needed, so that a type that we lack hinders only the schemas that have it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    #[serde(default, deserialize_with = "super::metadata::or_default", skip_serializing_if = "Vec::is_empty")]
    pub identifier_field_ids: Vec<i32>,
    fields: Vec<Value>,
}

impl Schema {
    pub fn new(schema_id: i32, fields: &[Field], identifier_field_ids: Vec<i32>) -> Result<Self> {
        // The metadata, its schemas, this one, its fields, and one of them.
        boathouse_base::schema::check_json_depth(fields, 5)?;
        Ok(Self { schema_id, identifier_field_ids, fields: fields.iter().map(field_to_json).collect::<Result<_>>()? })
    }

    pub fn fields(&self) -> Result<Vec<Field>> {
        self.fields.iter().map(field_from_json).collect()
    }

    /// The same but for its id.
    pub fn is_like(&self, other: &Self) -> bool {
        self.fields == other.fields && self.identifier_field_ids == other.identifier_field_ids
    }

    /// The ids of all its fields, for a schema that comes from a client.
    pub fn checked_ids(&self) -> Result<HashSet<i32>> {
        let is_malformed =
            |error: Error| if error.kind() == ErrorKind::Corrupt { error.with_kind(ErrorKind::Invalid) } else { error };
        let fields = self.fields().map_err(is_malformed)?;
        let (mut ids, mut levels) = (HashSet::new(), vec![Vec::from_iter(&fields)]);
        while let Some(siblings) = levels.pop() {
            let mut names = HashSet::new();
            for field in siblings {
                if field.id < 0 || !ids.insert(field.id) || !names.insert(&field.name) {
                    return Err(Error::invalid(format!("column '{}' needs an id and a name of its own", field.name)));
                }
                levels.push(field.data_type.children());
            }
        }
        match self.identifier_field_ids.iter().find(|id| !ids.contains(id)) {
            Some(id) => Err(Error::invalid(format!("the schema lacks its identifier field, {id}"))),
            None => Ok(ids),
        }
    }

    /// Adds 1 to every field's id.
    pub fn shift_ids(&mut self) {
        self.identifier_field_ids.iter_mut().for_each(|id| *id = id.saturating_add(1));
        let mut pending = Vec::from_iter(&mut self.fields);
        while let Some(json) = pending.pop() {
            for (key, value) in json.as_object_mut().into_iter().flatten() {
                match key.as_str() {
                    "id" | "element-id" | "key-id" | "value-id" => *value = value.as_i64().map(|id| id + 1).into(),
                    "type" | "element" | "key" | "value" => pending.push(value),
                    "fields" => pending.extend(value.as_array_mut().into_iter().flatten()),
                    _ => {}
                }
            }
        }
    }
}

/// Every field that has one value in each row: the top-level ones and those inside structs, with their dotted names.
pub fn columns(fields: &[Field]) -> Vec<(String, &Field)> {
    let mut all = Vec::new();
    for field in fields {
        all.push((field.name.clone(), field));
        if let Type::Struct(children) = &field.data_type {
            all.extend(columns(children).into_iter().map(|(name, child)| (format!("{}.{name}", field.name), child)));
        }
    }
    all
}

/// The positions that lead through structs to the field with this id.
pub fn path_to(fields: &[Field], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| match &field.data_type {
        _ if field.id == id => Some(vec![index]),
        Type::Struct(children) => Some([vec![index], path_to(children, id)?].concat()),
        _ => None,
    })
}

fn field_to_json(field: &Field) -> Result<Value> {
    let mut json = json!({
        "id": field.id,
        "name": field.name,
        "required": !field.nullable,
        "type": type_to_json(&field.data_type)?,
    });
    if let Some(comment) = &field.comment {
        json["doc"] = comment.as_str().into();
    }
    for kind in [DefaultKind::Initial, DefaultKind::Write] {
        if let Some(value) = kind.of(field) {
            let refused = || Error::unsupported(format!("column '{}': Iceberg cannot store this default", field.name));
            json[kind.key()] = kind.to_json(value, &field.data_type).ok_or_else(refused)?;
        }
    }
    Ok(json)
}

fn type_to_json(data_type: &Type) -> Result<Value> {
    Ok(match data_type {
        Type::Boolean => "boolean".into(),
        Type::TinyInt | Type::SmallInt | Type::Int => "int".into(),
        Type::BigInt => "long".into(),
        Type::Float => "float".into(),
        Type::Double => "double".into(),
        Type::Decimal { precision, scale } => format!("decimal({precision}, {scale})").into(),
        Type::Date => "date".into(),
        Type::Time(_) => "time".into(),
        Type::Timestamp(..=6) => "timestamp".into(),
        Type::Timestamp(_) => "timestamp_ns".into(),
        Type::TimestampTz(..=6) => "timestamptz".into(),
        Type::TimestampTz(_) => "timestamptz_ns".into(),
        Type::String | Type::Varchar(_) | Type::Char(_) => "string".into(),
        Type::Binary => "binary".into(),
        Type::Fixed(length) => format!("fixed[{length}]").into(),
        Type::Uuid => "uuid".into(),
        Type::Variant => "variant".into(),
        Type::Array(element) => json!({
            "type": "list",
            "element-id": element.id,
            "element": type_to_json(&element.data_type)?,
            "element-required": !element.nullable,
        }),
        Type::Map { key, value } => json!({
            "type": "map",
            "key-id": key.id,
            "key": type_to_json(&key.data_type)?,
            "value-id": value.id,
            "value": type_to_json(&value.data_type)?,
            "value-required": !value.nullable,
        }),
        Type::Struct(fields) => {
            json!({"type": "struct", "fields": fields.iter().map(field_to_json).collect::<Result<Vec<_>>>()?})
        }
    })
}

fn field_from_json(json: &Value) -> Result<Field> {
    let name = json["name"].as_str().ok_or_else(malformed)?;
    let read = || -> Result<Field> {
        let data_type = type_from_json(&json["type"])?;
        let default = |kind: DefaultKind| match &json[kind.key()] {
            Value::Null => Ok(None),
            _ if data_type == Type::Variant => Err(Error::unsupported("a VARIANT's default must be NULL")),
            value => kind
                .parse(value, &data_type)
                .map(Some)
                .ok_or_else(|| Error::unsupported(format!("the {} {value} is no value of {data_type}", kind.key()))),
        };
        Ok(Field {
            id: id_from_json(&json["id"])?,
            name: name.into(),
            nullable: json["required"] != true,
            comment: json["doc"].as_str().map(Into::into),
            initial_default: default(DefaultKind::Initial)?,
            write_default: default(DefaultKind::Write)?,
            data_type,
        })
    };
    read().map_err(|error| error.context(format_args!("column '{name}'")))
}

fn type_from_json(json: &Value) -> Result<Type> {
    if let Some(name) = json.as_str() {
        return primitive(name).ok_or_else(|| Error::unsupported(format!("the Iceberg type {name} is not supported")));
    }
    let child = |name: &str| -> Result<Box<Field>> {
        let field = Field::new(name, type_from_json(&json[name])?).with_id(id_from_json(&json[format!("{name}-id")])?);
        Ok(Box::new(field.with_nullable(name != "key" && json[format!("{name}-required")] != true)))
    };
    match (json["type"].as_str(), json["fields"].as_array()) {
        (Some("list"), _) => Ok(Type::Array(child("element")?)),
        (Some("map"), _) => Ok(Type::Map { key: child("key")?, value: child("value")? }),
        (Some("struct"), Some(fields)) => Ok(Type::Struct(fields.iter().map(field_from_json).collect::<Result<_>>()?)),
        _ => Err(malformed()),
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Boolean,
        "int" => Type::Int,
        "long" => Type::BigInt,
        "float" => Type::Float,
        "double" => Type::Double,
        "date" => Type::Date,
        "time" => Type::Time(6),
        "timestamp" => Type::Timestamp(6),
        "timestamp_ns" => Type::Timestamp(9),
        "timestamptz" => Type::TimestampTz(6),
        "timestamptz_ns" => Type::TimestampTz(9),
        "string" => Type::String,
        "uuid" => Type::Uuid,
        "binary" => Type::Binary,
        "variant" => Type::Variant,
        _ if let Some(length) = name.strip_prefix("fixed[") => {
            Type::Fixed(length.strip_suffix(']')?.trim().parse().ok()?)
        }
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let precision = precision.trim().parse().ok().filter(|digits| (1..=38).contains(digits))?;
            Type::Decimal { precision, scale: scale.trim().parse().ok()? }
        }
    })
}

fn id_from_json(json: &Value) -> Result<i32> {
    json.as_i64().and_then(|id| i32::try_from(id).ok()).ok_or_else(malformed)
}

fn malformed() -> Error {
    Error::corrupt("the table's schema is malformed")
}
