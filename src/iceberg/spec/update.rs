//! Changes to table metadata. A REST catalog is sent them; for a SQL catalog we apply them ourselves.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_table::Properties;
use serde::Serialize;
use serde_json::Value;

use super::metadata::{MAIN_BRANCH, Metadata, Reference, ReferenceKind, Snapshot, SnapshotLogEntry};
use super::partition::PartitionSpec;
use super::schema::Schema;
use super::sort_order;

/// In place of an id: the one that the update before this added. A REST catalog may number it differently.
pub const LAST_ADDED: i32 = -1;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Update {
    AssignUuid {
        uuid: String,
    },
    UpgradeFormatVersion {
        format_version: u8,
    },
    SetLocation {
        location: String,
    },
    AddSchema {
        schema: Arc<Schema>,
        last_column_id: i32,
    },
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSpec {
        spec: PartitionSpec,
    },
    SetDefaultSpec {
        spec_id: i32,
    },
    AddSortOrder {
        sort_order: Value,
    },
    SetDefaultSortOrder {
        sort_order_id: i32,
    },
    SetProperties {
        updates: Properties,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    RemoveSnapshots {
        snapshot_ids: HashSet<i64>,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshotRef {
        ref_name: String,
    },
    RemoveSchemas {
        schema_ids: HashSet<i32>,
    },
    RemovePartitionSpecs {
        spec_ids: HashSet<i32>,
    },
    SetStatistics {
        statistics: Value,
    },
    RemoveStatistics {
        snapshot_id: i64,
    },
    SetPartitionStatistics {
        partition_statistics: Value,
    },
    RemovePartitionStatistics {
        snapshot_id: i64,
    },
}

impl Metadata {
    /// The branch keeps its retention settings.
    pub fn move_branch(&self, branch: &str, snapshot_id: i64) -> Update {
        let old = self.refs.get(branch).cloned().unwrap_or(Reference::new(ReferenceKind::Branch, snapshot_id));
        Update::SetSnapshotRef { ref_name: branch.into(), reference: Reference { snapshot_id, ..old } }
    }

    /// The time of the next change. It is later than the last, whatever the writers' clocks say.
    pub fn next_timestamp_ms(&self) -> i64 {
        chrono::Utc::now().timestamp_millis().max(self.last_updated_ms.saturating_add(1))
    }

    pub fn updated(&self, updates: &[Update]) -> Self {
        let added_at = updates.iter().rev().find_map(|update| match update {
            Update::AddSnapshot { snapshot } => Some(snapshot.timestamp_ms.max(self.last_updated_ms)),
            _ => None,
        });
        let mut next = Self { last_updated_ms: added_at.unwrap_or_else(|| self.next_timestamp_ms()), ..self.clone() };
        updates.iter().cloned().for_each(|update| next.apply(update));
        next
    }

    pub fn apply(&mut self, update: Update) {
        let chosen = |id: i32, last: Option<i32>| last.filter(|_| id == LAST_ADDED).unwrap_or(id);
        match update {
            Update::AssignUuid { uuid } => self.table_uuid = uuid,
            Update::UpgradeFormatVersion { format_version } => {
                self.format_version = format_version;
                self.next_row_id = (format_version >= 3).then(|| self.next_row_id.unwrap_or(0));
                if self.table_uuid.is_empty() {
                    self.table_uuid = uuid::Uuid::new_v4().to_string();
                }
            }
            Update::SetLocation { location } => self.location = location,
            Update::AddSchema { schema, last_column_id } => {
                self.schemas.push(schema);
                self.last_column_id = last_column_id;
            }
            Update::SetCurrentSchema { schema_id } => {
                self.current_schema_id = chosen(schema_id, self.schemas.last().map(|schema| schema.schema_id));
            }
            Update::AddSpec { spec } => {
                let ids = spec.fields.iter().filter_map(|field| field.field_id);
                self.last_partition_id = ids.fold(self.last_partition_id, i32::max);
                self.partition_specs.push(spec);
            }
            Update::SetDefaultSpec { spec_id } => {
                self.default_spec_id = chosen(spec_id, self.partition_specs.last().map(|spec| spec.spec_id));
            }
            Update::AddSortOrder { sort_order } => self.sort_orders.push(sort_order),
            Update::SetDefaultSortOrder { sort_order_id } => {
                self.default_sort_order_id = chosen(sort_order_id, self.sort_orders.last().and_then(sort_order::id_of));
            }
            Update::SetProperties { updates } => self.properties.extend(updates),
            Update::RemoveProperties { removals } => self.properties.retain(|key, _| !removals.contains(key)),
            Update::AddSnapshot { snapshot } => {
                self.last_sequence_number = snapshot.sequence_number;
                if let (Some(first), Some(count)) = (snapshot.first_row_id, snapshot.added_rows) {
                    self.next_row_id = Some(first + count);
                }
                self.snapshots.push(snapshot);
            }
            Update::RemoveSnapshots { snapshot_ids } => self.remove_snapshots(&snapshot_ids),
            Update::SetSnapshotRef { ref_name, reference } => {
                if ref_name == MAIN_BRANCH {
                    let snapshot_id = reference.snapshot_id;
                    self.current_snapshot_id = Some(snapshot_id);
                    self.snapshot_log.push(SnapshotLogEntry { timestamp_ms: self.last_updated_ms, snapshot_id });
                }
                self.refs.insert(ref_name, reference);
            }
            Update::RemoveSnapshotRef { ref_name } => {
                if ref_name == MAIN_BRANCH {
                    self.current_snapshot_id = None;
                }
                self.refs.remove(&ref_name);
            }
            Update::RemoveSchemas { schema_ids } => self.schemas.retain(|it| !schema_ids.contains(&it.schema_id)),
            Update::RemovePartitionSpecs { spec_ids } => {
                self.partition_specs.retain(|it| !spec_ids.contains(&it.spec_id))
            }
            Update::SetStatistics { statistics } => set_file(&mut self.statistics, statistics),
            Update::RemoveStatistics { snapshot_id } => self.statistics.retain(|it| it["snapshot-id"] != snapshot_id),
            Update::SetPartitionStatistics { partition_statistics } => {
                set_file(&mut self.partition_statistics, partition_statistics)
            }
            Update::RemovePartitionStatistics { snapshot_id } => {
                self.partition_statistics.retain(|it| it["snapshot-id"] != snapshot_id)
            }
        }
    }

    fn remove_snapshots(&mut self, ids: &HashSet<i64>) {
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        let stays = |file: &Value| !file["snapshot-id"].as_i64().is_some_and(|id| ids.contains(&id));
        self.statistics.retain(stays);
        self.partition_statistics.retain(stays);
        // A log with a hole in it would answer a time in the hole with the wrong snapshot.
        if let Some(last_gone) = self.snapshot_log.iter().rposition(|entry| ids.contains(&entry.snapshot_id)) {
            self.snapshot_log.drain(..=last_gone);
        }
    }
}

/// A snapshot has at most one statistics file of each kind.
fn set_file(files: &mut Vec<Value>, file: Value) {
    files.retain(|old| old["snapshot-id"] != file["snapshot-id"]);
    files.push(file);
}
