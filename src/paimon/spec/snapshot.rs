//! The JSON of a snapshot, which is also that of a tag.

use std::collections::BTreeMap;

use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The property under which the snapshot that creates or replaces a table carries its schema.
pub const SCHEMA_PROPERTY: &str = "boathouse.schema";

/// The last sequence number of each commit token's writer, as JSON.
pub const WRITERS_PROPERTY: &str = "boathouse.writers";

/// Set on each snapshot of ours, if Java's readers leave the table's level 0 out. We read it, so our writes show at once.
pub const LEVEL_0_PROPERTY: &str = "boathouse.shows-level-0";

/// Set if the snapshot's base list adds files too: rewritten rows, which streaming readers must not take for new ones.
pub const REWRITES_PROPERTY: &str = "boathouse.rewrites-in-base";

pub const APPEND: &str = "APPEND";
pub const COMPACT: &str = "COMPACT";
pub const OVERWRITE: &str = "OVERWRITE";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub version: Option<i32>,
    pub id: i64,
    pub schema_id: i64,
    pub base_manifest_list: String,
    pub base_manifest_list_size: Option<i64>,
    pub delta_manifest_list: String,
    pub delta_manifest_list_size: Option<i64>,
    pub changelog_manifest_list: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_manifest: Option<String>,
    /// Ours is the id of the change.
    pub commit_user: String,
    pub commit_identifier: i64,
    pub commit_kind: String,
    pub time_millis: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_offsets: Option<Value>,
    pub total_record_count: Option<i64>,
    pub delta_record_count: Option<i64>,
    pub changelog_record_count: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistics: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
}

impl Snapshot {
    pub fn carried_schema(&self) -> Option<&str> {
        self.properties.as_ref()?.get(SCHEMA_PROPERTY).map(String::as_str)
    }

    /// Whether it created or replaced its table, and so builds on no earlier snapshot.
    pub fn starts_table(&self) -> bool {
        self.id == 1 || self.carried_schema().is_some()
    }

    pub fn has_property(&self, name: &str) -> bool {
        self.properties.as_ref().is_some_and(|properties| properties.contains_key(name))
    }

    pub fn carried_writers(&self) -> Option<&str> {
        self.properties.as_ref()?.get(WRITERS_PROPERTY).map(String::as_str)
    }
}

pub fn from_json<T: serde::de::DeserializeOwned>(location: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| Error::corrupt(format!("file {location} is unreadable: {cause}")))
}

pub fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec_pretty(value).map(Bytes::from).map_err(Error::internal)
}

pub fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
