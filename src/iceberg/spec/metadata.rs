//! The table metadata file.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::Deref;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
pub use boathouse_table::MAIN_BRANCH;
use boathouse_table::Properties;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::partition::{FIRST_PARTITION_FIELD_ID, PartitionSpec};
use super::schema::Schema;

pub const NEWEST_FORMAT_VERSION: u8 = 3;

/// Version 1 is brought into this shape when it is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u8,
    #[serde(default, deserialize_with = "or_default")]
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    #[serde(default)]
    pub current_schema_id: i32,
    #[serde(default)]
    pub schemas: Vec<Arc<Schema>>,
    #[serde(default)]
    pub default_spec_id: i32,
    #[serde(default)]
    pub partition_specs: Vec<PartitionSpec>,
    #[serde(default, deserialize_with = "or_default")]
    pub last_partition_id: i32,
    #[serde(default)]
    pub default_sort_order_id: i32,
    #[serde(default)]
    pub sort_orders: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub refs: BTreeMap<String, Reference>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub statistics: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_statistics: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshot_log: Vec<SnapshotLogEntry>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata_log: Vec<MetadataLogEntry>,
    /// What we do not use is written back as it came.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// A branch or a tag.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: ReferenceKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReferenceKind {
    Branch,
    Tag,
}

impl Reference {
    pub fn new(kind: ReferenceKind, snapshot_id: i64) -> Self {
        Self { snapshot_id, kind, min_snapshots_to_keep: None, max_snapshot_age_ms: None, max_ref_age_ms: None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub timestamp_ms: i64,
    pub snapshot_id: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub timestamp_ms: i64,
    pub metadata_file: Arc<str>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotFields {
    #[serde(default)]
    pub sequence_number: i64,
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub summary: Properties,
    /// Only the earliest version 1 tables lack one.
    pub manifest_list: Option<String>,
    pub schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
}

/// Keeps its JSON, so that a commit only copies the history that came before it.
#[derive(Clone, Debug)]
pub struct Snapshot(Arc<(SnapshotFields, Box<RawValue>)>);

impl Snapshot {
    pub fn new(fields: SnapshotFields) -> Result<Self> {
        let json = serde_json::value::to_raw_value(&fields).map_err(Error::internal)?;
        Ok(Self(Arc::new((fields, json))))
    }

    /// Keeps the fields that we do not know.
    pub fn with_manifest_list(&self, path: &str) -> Result<Self> {
        let mut json: Map<String, Value> = serde_json::from_str(self.0.1.get()).map_err(Error::internal)?;
        json.insert("manifest-list".into(), path.into());
        serde_json::from_str(&Value::Object(json).to_string()).map_err(Error::internal)
    }

    /// A number from the summary.
    pub fn total(&self, key: &str) -> Option<i64> {
        self.summary.get(key)?.parse().ok()
    }
}

impl Deref for Snapshot {
    type Target = SnapshotFields;

    fn deref(&self) -> &SnapshotFields {
        &self.0.0
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.1.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let fields = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self(Arc::new((fields, json))))
    }
}

/// Some writers put `null` where others leave the key out.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub fn unsorted_order() -> Value {
    json!({"order-id": 0, "fields": []})
}

impl Metadata {
    pub fn parse(file: &[u8]) -> Result<Self> {
        if file.starts_with(&[0x1F, 0x8B]) {
            let mut json = Vec::new();
            flate2::read::GzDecoder::new(file).read_to_end(&mut json).map_err(Error::corrupt)?;
            return Self::parse_json(&json);
        }
        Self::parse_json(file)
    }

    fn parse_json(json: &[u8]) -> Result<Self> {
        let parsed = serde_json::from_slice::<Self>(json);
        let version = match &parsed {
            Ok(metadata) => Some(metadata.format_version.into()),
            Err(_) => serde_json::from_slice::<Value>(json).ok().and_then(|json| json["format-version"].as_u64()),
        };
        if let Some(version) = version.filter(|version| !(1..=NEWEST_FORMAT_VERSION.into()).contains(version)) {
            return Err(Error::unsupported(format!("Iceberg format-version {version} is not supported")));
        }
        let malformed = |error| Error::corrupt(format!("it is not Iceberg table metadata: {error}"));
        parsed.and_then(Self::normalized).map_err(malformed)
    }

    fn normalized(mut self) -> serde_json::Result<Self> {
        if let Some(schema) = self.other.remove("schema").filter(|_| self.schemas.is_empty()) {
            let schema = Schema::deserialize(schema)?;
            self.current_schema_id = schema.schema_id;
            self.schemas.push(Arc::new(schema));
        }
        if let Some(fields) = self.other.remove("partition-spec").filter(|_| self.partition_specs.is_empty()) {
            self.partition_specs.push(PartitionSpec { spec_id: 0, fields: Deserialize::deserialize(fields)? });
        }
        self.last_partition_id = self.last_partition_id.max(FIRST_PARTITION_FIELD_ID - 1);
        for spec in &mut self.partition_specs {
            for (field, implied_id) in spec.fields.iter_mut().zip(FIRST_PARTITION_FIELD_ID..) {
                let id = *field.field_id.get_or_insert(implied_id);
                self.last_partition_id = self.last_partition_id.max(id);
            }
        }
        if self.sort_orders.is_empty() {
            self.sort_orders.push(unsorted_order());
        }
        self.location.truncate(self.location.trim_end_matches('/').len());
        self.current_snapshot_id = self.current_snapshot_id.filter(|id| *id != -1);
        if self.current_snapshot_id.is_none() && self.refs.contains_key(MAIN_BRANCH) {
            return Err(serde::de::Error::custom("it has a main branch, but no current snapshot"));
        }
        if let Some(id) = self.current_snapshot_id {
            self.refs.entry(MAIN_BRANCH.into()).or_insert(Reference::new(ReferenceKind::Branch, id));
        }
        self.snapshots.sort_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
        Ok(self)
    }

    pub fn encode(&self, gzip: bool) -> Result<Vec<u8>> {
        let mut json = Vec::with_capacity(4096 + 768 * self.snapshots.len());
        serde_json::to_writer(&mut json, self).map_err(Error::internal)?;
        if !gzip {
            return Ok(json);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&json)?;
        Ok(encoder.finish()?)
    }

    pub fn schema(&self, id: i32) -> Result<&Arc<Schema>> {
        let schema = self.schemas.iter().find(|schema| schema.schema_id == id);
        schema.ok_or_else(|| Error::corrupt(format!("the table's metadata lacks schema {id}")))
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rev().find(|snapshot| snapshot.snapshot_id == id)
    }

    /// The snapshot of a branch. A tag has none.
    pub fn head(&self, branch: &str) -> Option<i64> {
        self.refs.get(branch).filter(|it| it.kind == ReferenceKind::Branch).map(|it| it.snapshot_id)
    }

    /// A snapshot counts as its own ancestor.
    pub fn is_ancestor(&self, ancestor: i64, of: Option<i64>) -> bool {
        self.ancestors(of).any(|snapshot| snapshot.snapshot_id == ancestor)
    }

    /// The snapshot and those before it that have not expired, newest first.
    pub fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &Snapshot> {
        // A parent always sorts before its child, so one pass finds them all.
        let mut wanted = id;
        self.snapshots.iter().rev().filter(move |snapshot| {
            let is_next = wanted == Some(snapshot.snapshot_id);
            if is_next {
                wanted = snapshot.parent_snapshot_id;
            }
            is_next
        })
    }
}
