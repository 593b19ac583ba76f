//! An Avro schema, reduced to what decoding needs.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use serde_json::Value;

/// Limits a schema's size, and with that how deep its references can nest.
const MAX_NAMED_TYPES: usize = 256;

#[derive(Clone, Debug)]
pub enum Shape {
    Null,
    Boolean,
    /// `int`, `long` and `enum`, which are encoded alike.
    Integer,
    Float,
    Double,
    /// `bytes` and `string`.
    Bytes,
    Fixed(usize),
    Decimal(Arc<Shape>),
    Array(Arc<Shape>),
    Map(Arc<Shape>),
    Union(Arc<[Shape]>),
    Record(Arc<[RecordField]>),
}

/// Iceberg knows a field by its id, and Paimon by its name.
#[derive(Debug)]
pub struct RecordField {
    /// -1 if it has none.
    pub id: i32,
    pub name: Box<str>,
    pub shape: Shape,
}

impl Shape {
    pub fn parse(json: &[u8], required: &[&str]) -> Result<Self> {
        let schema: Value = serde_json::from_slice(json).map_err(|_| malformed())?;
        let mut named = HashMap::new();
        let shape = parse(&schema, &mut named)?;
        let has_field = |record: &Self, name: &str| matches!(record, Self::Record(fields) if fields.iter().any(|field| *field.name == *name));
        match required.iter().find(|name| !named.values().any(|record| has_field(record, name))) {
            Some(name) => Err(Error::corrupt(format!("its Avro schema lacks the field {name}"))),
            None => Ok(shape),
        }
    }
}

fn parse<'a>(schema: &'a Value, named: &mut HashMap<&'a str, Shape>) -> Result<Shape> {
    let object = match schema {
        Value::String(name) => return by_name(name, named),
        Value::Array(branches) => {
            return Ok(Shape::Union(branches.iter().map(|branch| parse(branch, named)).collect::<Result<_>>()?));
        }
        object => object,
    };
    let mut shape = match object["type"].as_str() {
        Some("record") => {
            let field = |field: &'a Value| {
                let id = field["field-id"].as_i64().and_then(|id| i32::try_from(id).ok());
                let name = field["name"].as_str().ok_or_else(malformed)?.into();
                Ok(RecordField { id: id.unwrap_or(-1), name, shape: parse(&field["type"], named)? })
            };
            Shape::Record(object["fields"].as_array().ok_or_else(malformed)?.iter().map(field).collect::<Result<_>>()?)
        }
        Some("array") => Shape::Array(Arc::new(parse(&object["items"], named)?)),
        Some("map") => Shape::Map(Arc::new(parse(&object["values"], named)?)),
        Some("fixed") => Shape::Fixed(object["size"].as_u64().ok_or_else(malformed)? as usize),
        Some("enum") => Shape::Integer,
        _ => parse(object.get("type").ok_or_else(malformed)?, named)?,
    };
    if object["logicalType"] == "decimal" {
        shape = Shape::Decimal(Arc::new(shape));
    }
    if let Some(name) = object["name"].as_str() {
        named.insert(without_namespace(name), shape.clone());
    }
    if named.len() > MAX_NAMED_TYPES {
        return Err(malformed());
    }
    Ok(shape)
}

fn by_name(name: &str, named: &HashMap<&str, Shape>) -> Result<Shape> {
    Ok(match name {
        "null" => Shape::Null,
        "boolean" => Shape::Boolean,
        "int" | "long" => Shape::Integer,
        "float" => Shape::Float,
        "double" => Shape::Double,
        "bytes" | "string" => Shape::Bytes,
        _ => named.get(without_namespace(name)).ok_or_else(malformed)?.clone(),
    })
}

fn without_namespace(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn malformed() -> Error {
    Error::corrupt("its Avro schema is malformed")
}
