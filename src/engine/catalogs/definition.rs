//! A catalog's TOML file: its keys, and the variables in their values.

use boathouse_base::error::{Error, Result};
use boathouse_storage::StoreOptions;
use boathouse_table::Properties;

/// The keys of a catalog, apart from those for stores and those that only a REST catalog takes.
const KEYS: &[&str] = &[
    "type",
    "warehouse",
    "uri",
    "user",
    "password",
    "catalog-name",
    "request-timeout",
    "token",
    "credential",
    "scope",
    "prefix",
    "oauth2-server-uri",
];

pub(super) const TABLE_DEFAULT: &str = "table-default.";
pub(super) const TABLE_OVERRIDE: &str = "table-override.";

/// Reads the keys, with nested tables as dotted names. No error repeats a value, which may be a secret.
pub(super) fn parse(text: &str) -> Result<Properties> {
    let table = boathouse_base::toml_file::parse(text)?;
    let mut keys = Properties::new();
    flatten("", table, &mut keys)?;
    check(&keys)?;
    Ok(keys)
}

fn flatten(prefix: &str, table: toml::Table, keys: &mut Properties) -> Result<()> {
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        let text = match value {
            toml::Value::Table(inner) => {
                flatten(&format!("{key}."), inner, keys)?;
                continue;
            }
            toml::Value::Array(_) => return Err(Error::invalid(format!("'{key}' must be a string, not a list"))),
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        keys.insert(key, text);
    }
    Ok(())
}

pub(super) fn may_be_rest(keys: &Properties) -> bool {
    keys.get("uri").is_some_and(|uri| uri.starts_with("http") || uri.starts_with('$'))
}

pub(super) fn check(keys: &Properties) -> Result<()> {
    let is_general = |key: &str| {
        KEYS.contains(&key)
            || key.starts_with(TABLE_DEFAULT)
            || key.starts_with(TABLE_OVERRIDE)
            || StoreOptions::knows(key)
    };
    for key in keys.keys().filter(|key| !is_general(key)) {
        if !boathouse_iceberg::is_rest_key(key) {
            return Err(Error::invalid(format!(
                "unknown catalog key '{key}'. The keys are {}, {TABLE_DEFAULT}*, {TABLE_OVERRIDE}*, and those for \
                 stores and REST catalogs in docs/catalogs.md.",
                KEYS.join(", ")
            )));
        } else if !may_be_rest(keys) {
            return Err(Error::invalid(format!("'{key}' is only for a REST catalog, whose 'uri' is an HTTP URL")));
        }
    }
    if !keys.contains_key("warehouse") && !keys.contains_key("uri") {
        return Err(Error::invalid("a catalog needs a 'warehouse'"));
    }
    Ok(())
}

pub(super) fn to_text(keys: &Properties) -> Result<String> {
    toml::to_string(keys).map_err(Error::internal)
}

/// Replaces each `${NAME}` by the environment's value. `${BOATHOUSE_WAREHOUSE}` is always the server's warehouse.
pub(super) fn expand(keys: Properties, warehouse: &str) -> Result<Properties> {
    let expand_value = |key: &str, mut rest: &str| {
        let mut expanded = String::new();
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
        {
            let value = if name == "BOATHOUSE_WAREHOUSE" { Ok(warehouse.into()) } else { std::env::var(name) };
            let value =
                value.map_err(|_| Error::invalid(format!("'{key}' names the variable {name}, which is not set")))?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    };
    keys.into_iter().map(|(key, value)| expand_value(&key, &value).map(|value| (key, value))).collect()
}
