//! The bodies that create a table and commit to it.

use boathouse_base::error::Result;
use boathouse_table::TableName;
use serde::Serialize;
use serde_json::{Value, json};

use crate::catalog::backend::{Proposal, levels};
use crate::properties::FORMAT_VERSION;
use crate::spec::metadata::{MAIN_BRANCH, Metadata};
use crate::spec::update::{LAST_ADDED, Update};

pub fn identifier(name: &TableName) -> Value {
    json!({"namespace": levels(&name.database), "name": name.table})
}

pub fn staged_create(name: &TableName, metadata: &Metadata) -> Result<Value> {
    let mut request = json!({
        "name": name.table,
        "schema": metadata.schema(metadata.current_schema_id)?,
        "partition-spec": metadata.partition_specs.first(),
        "properties": metadata.properties,
        "stage-create": true,
    });
    request["properties"][FORMAT_VERSION] = metadata.format_version.to_string().into();
    if !metadata.location.is_empty() {
        request["location"] = metadata.location.as_str().into();
    }
    Ok(request)
}

#[derive(Serialize)]
pub struct Commit {
    identifier: Value,
    requirements: Vec<Value>,
    updates: Vec<Update>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Transaction {
    pub table_changes: Vec<Commit>,
}

impl Commit {
    pub fn new(name: &TableName, proposal: &Proposal) -> Result<Self> {
        let base = &proposal.base.metadata;
        let (requirements, mut updates) = if proposal.creates && proposal.base.placeholder.is_none() {
            (vec![json!({"type": "assert-create"})], creation(base)?)
        } else {
            (requirements(base, &proposal.updates), Vec::new())
        };
        updates.extend(proposal.updates.iter().cloned());
        Ok(Self { identifier: identifier(name), requirements, updates })
    }
}

/// The service forgets a staged table, so its first commit spells all of it out.
fn creation(draft: &Metadata) -> Result<Vec<Update>> {
    let mut updates = vec![
        Update::AssignUuid { uuid: draft.table_uuid.clone() },
        Update::UpgradeFormatVersion { format_version: draft.format_version },
        Update::AddSchema {
            schema: draft.schema(draft.current_schema_id)?.clone(),
            last_column_id: draft.last_column_id,
        },
        Update::SetCurrentSchema { schema_id: LAST_ADDED },
    ];
    for spec in draft.partition_specs.iter().filter(|spec| spec.spec_id == draft.default_spec_id) {
        updates.extend([Update::AddSpec { spec: spec.clone() }, Update::SetDefaultSpec { spec_id: LAST_ADDED }]);
    }
    for order in draft.sort_orders.iter().filter(|order| order["order-id"] == draft.default_sort_order_id) {
        updates.push(Update::AddSortOrder { sort_order: order.clone() });
        updates.push(Update::SetDefaultSortOrder { sort_order_id: LAST_ADDED });
    }
    updates.push(Update::SetLocation { location: draft.location.clone() });
    updates.push(Update::SetProperties { updates: draft.properties.clone() });
    Ok(updates)
}

/// What must be as in `base` for the updates to mean what they did.
fn requirements(base: &Metadata, updates: &[Update]) -> Vec<Value> {
    let number = |key: &str, value: i32| json!({"type": format!("assert-{key}"), key: value});
    let reference = |name: &str| {
        let snapshot_id = base.refs.get(name).map(|reference| reference.snapshot_id);
        json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": snapshot_id})
    };
    let mut all = vec![number("current-schema-id", base.current_schema_id)];
    all.extend((!base.table_uuid.is_empty()).then(|| json!({"type": "assert-table-uuid", "uuid": base.table_uuid})));
    for update in updates {
        let needed = match update {
            Update::AddSchema { .. } => vec![number("last-assigned-field-id", base.last_column_id)],
            Update::AddSpec { .. } => vec![number("last-assigned-partition-id", base.last_partition_id)],
            // A replace sets the spec, and it must not leave in place rows that came meanwhile.
            Update::SetDefaultSpec { .. } => {
                vec![number("default-spec-id", base.default_spec_id), reference(MAIN_BRANCH)]
            }
            Update::SetSnapshotRef { ref_name, .. } | Update::RemoveSnapshotRef { ref_name } => {
                vec![reference(ref_name)]
            }
            Update::SetDefaultSortOrder { .. } => vec![number("default-sort-order-id", base.default_sort_order_id)],
            // Sequence numbers, row ids and commit tokens are the table's, so a commit to any branch uses them up.
            Update::AddSnapshot { .. } => {
                let branches = base.refs.keys().map(String::as_str).filter(|name| base.head(name).is_some());
                branches.chain([MAIN_BRANCH]).map(reference).collect()
            }
            Update::RemoveSnapshots { .. } => base.refs.keys().map(|name| reference(name)).collect(),
            _ => Vec::new(),
        };
        for requirement in needed {
            if !all.contains(&requirement) {
                all.push(requirement);
            }
        }
    }
    all
}
