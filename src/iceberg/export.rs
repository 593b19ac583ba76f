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
    /// The worker must ask the catalog for keys to storage. They never travel.
    is_vended: bool,
}

pub fn export(state: &TableState) -> Result<Vec<u8>> {
    let is_vended = state.storage().is_vended();
    if is_vended && state.version.file.is_empty() {
        return Err(Error::unsupported("workers cannot get vended credentials for a table that is not created yet"));
    }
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
    serde_json::to_vec(&Exported { metadata, copied_to, is_vended }).map_err(Error::internal)
}

pub fn import(bytes: &[u8], own: &Storage, vended: impl Fn(&str) -> Option<Storage>) -> Result<TableState> {
    let Exported { metadata, copied_to, is_vended } = serde_json::from_slice(bytes).map_err(Error::internal)?;
    let metadata = Metadata::parse(metadata.as_bytes())?;
    let storage = is_vended.then(|| vended(&metadata.location)).flatten();
    let version = Version::new("", metadata, storage.as_ref().unwrap_or(own));
    let version = match copied_to {
        Some(folder) => version.copied_to(&folder)?,
        None => version,
    };
    TableState::new(version, StateKind::Current)
}
