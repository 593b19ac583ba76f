//! A table's state as it travels to a worker.

use boathouse_base::error::{Error, Result};
use boathouse_storage::Storage;
use boathouse_table::is_credential;
use serde::{Deserialize, Serialize};

use crate::spec::metadata::Metadata;
use crate::state::{StateKind, TableState, Version};

#[derive(Serialize, Deserialize)]
struct Exported {
    /// With the state's schema and snapshot as the current ones, and no history.
    metadata: String,
    /// Where the table lies, if it is a copy.
    copied_to: Option<String>,
}

pub fn export(state: &TableState) -> Result<Vec<u8>> {
    let mut metadata = Metadata {
        current_schema_id: state.schema.schema_id,
        current_snapshot_id: state.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id),
        snapshots: state.snapshot.iter().cloned().collect(),
        refs: Default::default(),
        statistics: Vec::new(),
        partition_statistics: Vec::new(),
        snapshot_log: Vec::new(),
        metadata_log: Vec::new(),
        other: Default::default(),
        ..state.metadata().clone()
    };
    metadata.properties.retain(|key, _| !is_credential(key));
    let metadata = serde_json::to_string(&metadata).map_err(Error::internal)?;
    let copied_to = state.version.is_copy.then(|| state.version.folder.to_string());
    serde_json::to_vec(&Exported { metadata, copied_to }).map_err(Error::internal)
}

pub fn import(bytes: &[u8], storage: &Storage) -> Result<TableState> {
    let Exported { metadata, copied_to } = serde_json::from_slice(bytes).map_err(Error::internal)?;
    let version = Version::new("", Metadata::parse(metadata.as_bytes())?, storage);
    let version = match copied_to {
        Some(folder) => version.copied_to(&folder)?,
        None => version,
    };
    TableState::new(version, StateKind::Current)
}
