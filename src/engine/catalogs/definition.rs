//! A catalog's TOML file: its keys, and the variables in their values.

use boathouse_base::error::{Error, Result};
use boathouse_storage::S3Options;
use boathouse_table::Properties;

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
    "s3.endpoint",
    "s3.region",
    "s3.access_key",
    "s3.secret_key",
    "s3.path.style.access",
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

pub(super) fn check(keys: &Properties) -> Result<()> {
    let is_known = |key: &str| KEYS.contains(&key) || key.starts_with(TABLE_DEFAULT) || key.starts_with(TABLE_OVERRIDE);
    if let Some(key) = keys.keys().find(|key| !is_known(key)) {
        return Err(Error::invalid(format!(
            "unknown catalog key '{key}'. The keys are {}, {TABLE_DEFAULT}* and {TABLE_OVERRIDE}*.",
            KEYS.join(", ")
        )));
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

pub(super) fn s3_options(keys: &Properties) -> Result<S3Options> {
    let path_style = match keys.get("s3.path.style.access").map(|value| value.to_ascii_lowercase().parse()) {
        Some(Ok(path_style)) => path_style,
        Some(Err(_)) => return Err(Error::invalid("'s3.path.style.access' must be true or false")),
        // Few stores but Amazon's serve a host name for each bucket.
        None => keys.contains_key("s3.endpoint"),
    };
    Ok(S3Options {
        endpoint: keys.get("s3.endpoint").cloned(),
        region: keys.get("s3.region").cloned(),
        access_key: keys.get("s3.access_key").cloned(),
        secret_key: keys.get("s3.secret_key").cloned(),
        path_style,
    })
}
