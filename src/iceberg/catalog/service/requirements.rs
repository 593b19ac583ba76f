//! Checks the requirements of a client's commit against the table or view.

use boathouse_base::error::{Error, Result};
use serde_json::Value;

use super::body::field;
use super::stale;
use crate::spec::metadata::Metadata;

pub const CREATE: &str = "assert-create";

pub fn check(requirement: &Value, table: &Metadata) -> Result<()> {
    let kind: String = field(requirement, "type")?;
    let number = |key: &str, actual: i32| same(key, field(requirement, key)?, actual);
    match kind.as_str() {
        CREATE => Err(stale("a requirement failed: the table already exists")),
        "assert-table-uuid" => uuid(requirement, &table.table_uuid),
        "assert-ref-snapshot-id" => {
            let name: String = field(requirement, "ref")?;
            let shown = |id: Option<i64>| id.map_or("missing".into(), |id| id.to_string());
            let actual = table.refs.get(&name).map(|reference| reference.snapshot_id);
            same(&format!("the snapshot of {name}"), shown(field(requirement, "snapshot-id")?), shown(actual))
        }
        "assert-last-assigned-field-id" => number("last-assigned-field-id", table.last_column_id),
        "assert-current-schema-id" => number("current-schema-id", table.current_schema_id),
        // PyIceberg sends no number for a table that it takes for unpartitioned.
        "assert-last-assigned-partition-id" if requirement["last-assigned-partition-id"].is_null() => {
            same("the count of partition fields", 0, table.partition_specs.iter().map(|spec| spec.fields.len()).sum())
        }
        "assert-last-assigned-partition-id" => number("last-assigned-partition-id", table.last_partition_id),
        "assert-default-spec-id" => number("default-spec-id", table.default_spec_id),
        "assert-default-sort-order-id" => number("default-sort-order-id", table.default_sort_order_id),
        _ => Err(unknown(&kind)),
    }
}

pub fn check_view(requirement: &Value, view_uuid: &str) -> Result<()> {
    match field::<String>(requirement, "type")?.as_str() {
        "assert-view-uuid" => uuid(requirement, view_uuid),
        kind => Err(unknown(kind)),
    }
}

fn uuid(requirement: &Value, actual: &str) -> Result<()> {
    same("the UUID", field::<String>(requirement, "uuid")?.to_lowercase(), actual.to_lowercase())
}

fn same<T: PartialEq + std::fmt::Display>(what: &str, expected: T, actual: T) -> Result<()> {
    (expected == actual)
        .then_some(())
        .ok_or_else(|| stale(format!("a requirement failed: {what} is {actual}, not {expected}")))
}

/// The specification asks for the status 400.
fn unknown(kind: &str) -> Error {
    Error::invalid(format!("the requirement '{kind}' is unknown"))
}
