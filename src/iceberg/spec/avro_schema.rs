//! Builds the Avro schemas of manifests, whose fields carry Iceberg's ids.

use serde_json::{Value, json};

pub fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn field(id: i32, name: &str, schema: impl Into<Value>) -> Value {
    json!({"name": name, "type": schema.into(), "field-id": id})
}

pub fn optional(id: i32, name: &str, schema: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", schema.into()], "default": null, "field-id": id})
}

pub fn list_of(element_id: i32, items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into(), "element-id": element_id})
}
