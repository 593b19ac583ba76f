//! A view's metadata, as the Iceberg view spec lays it out.

use boathouse_base::definition::Properties;
use boathouse_base::error::{Error, Result};
use boathouse_table::{View, ViewQuery};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::schema::Schema;

const COMMENT: &str = "comment";
const HISTORY_SIZE: &str = "version.history.num-entries";
const DEFAULT_HISTORY_SIZE: usize = 10;
/// Without it, Java refuses to replace a view by one that lacks our dialect.
const MAY_DROP_DIALECT: &str = "replace.drop-dialect.allowed";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewMetadata {
    pub view_uuid: String,
    format_version: u8,
    pub location: String,
    pub schemas: Vec<Schema>,
    pub current_version_id: i32,
    pub versions: Vec<ViewVersion>,
    version_log: Vec<Value>,
    #[serde(default)]
    pub properties: Properties,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewVersion {
    pub version_id: i32,
    pub schema_id: i32,
    timestamp_ms: i64,
    #[serde(default)]
    summary: Properties,
    representations: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_catalog: Option<String>,
    default_namespace: Vec<String>,
}

impl ViewMetadata {
    /// It has no version yet.
    pub fn new(location: String) -> Self {
        let (schemas, versions, version_log, properties) = Default::default();
        Self {
            view_uuid: Uuid::new_v4().to_string(),
            format_version: 1,
            location,
            schemas,
            current_version_id: 0,
            versions,
            version_log,
            properties,
        }
    }

    /// Adds `view` as the current version, which is then the last of the versions, with the last of the schemas.
    pub fn replace(&mut self, mut view: View) -> Result<()> {
        crate::define::store_fields(view.fields.iter_mut().collect(), &mut 0)?;
        let schema_id = self.next_schema_id();
        self.schemas.push(Schema::new(schema_id, &view.fields, Vec::new())?);
        let version_id = self.add_version(ViewVersion {
            version_id: 0,
            schema_id,
            timestamp_ms: chrono::Utc::now().timestamp_millis(),
            summary: Properties::from([("engine-name".into(), "boathouse".into())]),
            representations: view
                .queries
                .iter()
                .map(|query| json!({"type": "sql", "sql": query.sql, "dialect": query.dialect}))
                .collect(),
            default_catalog: view.default_catalog,
            default_namespace: view.default_database.split('.').map(String::from).collect(),
        })?;
        self.make_current(version_id)?;
        self.properties = view.properties;
        self.properties.extend(view.comment.map(|comment| (COMMENT.into(), comment)));
        self.properties.entry(MAY_DROP_DIALECT.into()).or_insert_with(|| "true".into());
        self.trim_history();
        Ok(())
    }

    pub fn next_schema_id(&self) -> i32 {
        self.schemas.iter().map(|schema| schema.schema_id.saturating_add(1)).max().unwrap_or(0)
    }

    /// Returns the id that it is given.
    pub fn add_version(&mut self, version: ViewVersion) -> Result<i32> {
        let is_whole = |it: &Value| it["type"] == "sql" && it["sql"].is_string() && it["dialect"].is_string();
        if version.representations.is_empty() || !version.representations.iter().all(is_whole) {
            return Err(Error::invalid(
                "a view needs representations of the type sql, each with its 'sql' and 'dialect'",
            ));
        } else if self.schemas.iter().all(|schema| schema.schema_id != version.schema_id) {
            return Err(Error::invalid(format!("the view has no schema {}", version.schema_id)));
        }
        let version_id = self.versions.iter().map(|version| version.version_id.saturating_add(1)).max().unwrap_or(1);
        self.versions.push(ViewVersion { version_id, ..version });
        Ok(version_id)
    }

    pub fn make_current(&mut self, version_id: i32) -> Result<()> {
        if self.versions.iter().all(|version| version.version_id != version_id) {
            return Err(Error::invalid(format!("the view has no version {version_id}")));
        }
        self.current_version_id = version_id;
        self.version_log.push(json!({"timestamp-ms": chrono::Utc::now().timestamp_millis(), "version-id": version_id}));
        Ok(())
    }

    pub fn trim_history(&mut self) {
        let kept =
            self.properties.get(HISTORY_SIZE).and_then(|count| count.parse().ok()).unwrap_or(DEFAULT_HISTORY_SIZE);
        let oldest_kept = self.versions.iter().rev().take(kept.max(1)).map(|version| version.version_id).min();
        self.versions.retain(|it| Some(it.version_id) >= oldest_kept || it.version_id == self.current_version_id);
        self.version_log.retain(|entry| self.versions.iter().any(|version| entry["version-id"] == version.version_id));
        self.schemas.retain(|schema| self.versions.iter().any(|version| version.schema_id == schema.schema_id));
    }

    /// `database` is the view's own, which stands in for a default that was left empty.
    pub fn into_view(mut self, database: &str) -> Result<View> {
        if self.format_version != 1 {
            return Err(Error::unsupported(format!(
                "views of format-version {} are not supported",
                self.format_version
            )));
        }
        let version = self.versions.into_iter().find(|version| version.version_id == self.current_version_id);
        let version = version.ok_or_else(|| Error::corrupt("the view's current version is missing"))?;
        let schema = self.schemas.iter().find(|schema| schema.schema_id == version.schema_id);
        let query = |it: &Value| {
            Some(ViewQuery { dialect: it["dialect"].as_str()?.to_lowercase(), sql: it["sql"].as_str()?.into() })
        };
        self.properties.remove(MAY_DROP_DIALECT);
        Ok(View {
            fields: schema.ok_or_else(|| Error::corrupt("the view's schema is missing"))?.fields()?,
            queries: version.representations.iter().filter(|it| it["type"] == "sql").filter_map(query).collect(),
            default_catalog: version.default_catalog,
            default_database: if version.default_namespace.is_empty() {
                database.into()
            } else {
                version.default_namespace.join(".")
            },
            comment: self.properties.remove(COMMENT),
            properties: self.properties,
        })
    }
}
