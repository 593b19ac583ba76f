//! Reads the JSON of a request, naming the key that is wrong.

use boathouse_base::error::{Error, Result};
use boathouse_table::TableName;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::call::database_of;

/// A catalog's columns for names are this wide.
pub const MAX_NAME_CHARS: usize = 255;

pub fn parse(body: &[u8]) -> Result<Value> {
    serde_json::from_slice(body).map_err(|error| Error::invalid(format!("the request's body is not JSON: {error}")))
}

/// A key that is left out reads as `null`. The value is parsed from text, since a `Snapshot` keeps its raw JSON.
pub fn field<T: DeserializeOwned>(json: &Value, key: &str) -> Result<T> {
    serde_json::from_str(&json[key].to_string()).map_err(|error| match json[key] {
        Value::Null => Error::invalid(format!("the request lacks '{key}'")),
        _ => Error::invalid(format!("the request's '{key}' is malformed: {error}")),
    })
}

pub fn optional<T: DeserializeOwned + Default>(json: &Value, key: &str) -> Result<T> {
    field::<Option<T>>(json, key).map(Option::unwrap_or_default)
}

pub fn database(json: &Value) -> Result<String> {
    database_of(field::<Vec<String>>(json, "namespace")?.iter().map(String::as_str))
}

pub fn identifier(json: &Value, key: &str) -> Result<TableName> {
    let json: Value = field::<serde_json::Map<_, _>>(json, key)?.into();
    Ok(TableName { database: database(&json)?, table: field(&json, "name")? })
}

/// `$` sets off the name of a metadata table in SQL.
pub fn check_new_name(name: &str) -> Result<()> {
    if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(|c: char| c == '$' || c.is_control()) {
        return Err(Error::invalid(format!(
            "a name needs 1 to {MAX_NAME_CHARS} characters, without $ or control characters"
        )));
    }
    Ok(())
}
