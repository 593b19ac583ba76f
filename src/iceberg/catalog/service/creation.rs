//! Creates a table at once, or in two steps: a staged draft, and a commit that spells the whole table out.

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_table::{Properties, TableName, view_exists};
use serde_json::{Value, json};

use super::body::{field, optional};
use super::updates::translate;
use super::{Reply, RestService, loaded, new_name, requirements, stale};
use crate::catalog::backend::{Backend, Outcome, Proposal, ViewBackend, table_exists};
use crate::define::{add_default_properties, needs_version_3};
use crate::properties::FORMAT_VERSION;
use crate::spec::metadata::{Metadata, unsorted_order};
use crate::spec::partition::{FIRST_PARTITION_FIELD_ID, PartitionSpec};
use crate::spec::schema::Schema;
use crate::spec::update::{LAST_ADDED, Update};
use crate::state::Version;

impl RestService<'_> {
    pub(super) async fn create_table(&self, database: &str, request: &Value) -> Result<Reply> {
        let name = new_name(database, request)?;
        let properties = self.host.new_table_properties(&optional(request, "properties")?);
        let (draft, updates) = self.draft(&name, &as_updates(request, properties)?).await?;
        self.prepare_folders(&draft).await;
        if optional(request, "stage-create")? {
            return loaded("", &*draft.metadata);
        }
        self.publish(&name, draft, &updates).await
    }

    pub(super) async fn commit_staged_table(
        &self,
        name: &TableName,
        required: &[Value],
        requested: &[Value],
    ) -> Result<Reply> {
        super::body::check_new_name(&name.table)?;
        // A table that does not exist has no branch.
        let holds = |it: &&Value| {
            it["type"] == requirements::CREATE || it["type"] == "assert-ref-snapshot-id" && it["snapshot-id"].is_null()
        };
        if let Some(other) = required.iter().find(|it| !holds(it)) {
            return Err(Error::invalid(format!("the requirement {} cannot hold for a new table", other["type"])));
        }
        let create = async {
            let (draft, updates) = self.draft(name, requested).await?;
            self.publish(name, draft, &updates).await
        };
        create.await.map_err(|error| if error.kind() == ErrorKind::AlreadyExists { stale(error) } else { error })
    }

    async fn draft(&self, name: &TableName, requested: &[Value]) -> Result<(Version, Vec<Update>)> {
        if self.sql.rows().await?.pointer(name).await?.is_some() {
            return Err(table_exists(name));
        } else if self.sql.views(&name.database).await?.contains(&name.table) {
            return Err(view_exists(name));
        }
        let has = |action: &str| requested.iter().any(|update| update["action"] == action);
        let empty = Metadata {
            format_version: if has("upgrade-format-version") { 0 } else { 2 },
            current_schema_id: LAST_ADDED,
            last_partition_id: FIRST_PARTITION_FIELD_ID - 1,
            partition_specs: Vec::from_iter(
                (!has("add-spec")).then(|| PartitionSpec { spec_id: 0, fields: Vec::new() }),
            ),
            sort_orders: vec![unsorted_order()],
            ..Metadata::default()
        };
        let updates = translate(&empty, requested)?.updates;
        let mut metadata = empty.updated(&updates);
        if metadata.table_uuid.is_empty() {
            metadata.table_uuid = uuid::Uuid::new_v4().to_string();
        }
        if !metadata.location.is_empty() {
            self.check_new_location(name, &metadata.location).await?;
        }
        let draft = self.shared.draft_in_free_folder(name, metadata).await?;
        self.boundary(&draft, true).check_properties(&updates).await?;
        Ok((draft, updates))
    }

    async fn publish(&self, name: &TableName, draft: Version, updates: &[Update]) -> Result<Reply> {
        self.boundary(&draft, true).check_files(&self.open(name, draft.clone())?, updates).await?;
        match self.sql.commit(name, Proposal { creates: true, ..Proposal::new(&draft, Vec::new()) }).await? {
            Outcome::Committed(Some(version)) => loaded(&version.file, &*version.metadata),
            Outcome::Committed(None) => self.load_table(name).await,
            Outcome::Lost => Err(table_exists(name)),
            Outcome::Unknown(cause) => Err(cause),
        }
    }
}

/// The updates that a client would send for the table that `request` describes.
fn as_updates(request: &Value, mut properties: Properties) -> Result<Vec<Value>> {
    let mut schema: Schema = field(request, "schema")?;
    let mut spec = optional::<Option<Value>>(request, "partition-spec")?.unwrap_or(json!({"fields": []}));
    let mut order = optional::<Option<Value>>(request, "write-order")?.unwrap_or(unsorted_order());
    // Spark counts a new table's fields from 0, and leaves it to the catalog to number them properly.
    if schema.checked_ids()?.contains(&0) {
        schema.shift_ids();
        let fields =
            [&mut spec, &mut order].into_iter().filter_map(|it| it.get_mut("fields")?.as_array_mut()).flatten();
        for source in fields.filter_map(|it| it.get_mut("source-id")) {
            *source = source.as_i64().map(|id| id.saturating_add(1)).into();
        }
    }
    // Clients expect version 2, and some cannot write version 3.
    let format_version: u8 = match properties.remove(FORMAT_VERSION) {
        Some(text) => text.parse().map_err(|_| Error::invalid(format!("'{FORMAT_VERSION}' must be 2 or 3")))?,
        None if needs_version_3(&schema.fields()?) => 3,
        None => 2,
    };
    add_default_properties(&mut properties);
    Ok(vec![
        json!({"action": "upgrade-format-version", "format-version": format_version}),
        json!({"action": "set-location", "location": optional::<String>(request, "location")?}),
        json!({"action": "add-schema", "schema": schema}),
        json!({"action": "set-current-schema", "schema-id": LAST_ADDED}),
        json!({"action": "add-spec", "spec": spec}),
        json!({"action": "set-default-spec", "spec-id": LAST_ADDED}),
        json!({"action": "add-sort-order", "sort-order": order}),
        json!({"action": "set-default-sort-order", "sort-order-id": LAST_ADDED}),
        json!({"action": "set-properties", "updates": properties}),
    ])
}
