//! Views. The catalog chooses their folders.

use boathouse_base::error::{Error, Result};
use boathouse_table::{TableName, no_view, view_exists};
use serde_json::{Value, json};

use super::body::{field, optional};
use super::{MAX_ATTEMPTS, Reply, RestService, loaded, new_name, requirements, stale};
use crate::catalog::backend::{ViewBackend, table_exists};
use crate::spec::schema::Schema;
use crate::spec::update::LAST_ADDED;
use crate::spec::view::{ViewMetadata, ViewVersion};

impl RestService<'_> {
    pub(super) async fn view_file(&self, name: &TableName) -> Result<String> {
        self.sql.view_file(name).await?.map(|(_, file)| file).ok_or_else(|| no_view(name))
    }

    /// With its file as the catalog's row spells it.
    async fn current_view(&self, name: &TableName) -> Result<(String, ViewMetadata)> {
        self.check_in_warehouse(&[&self.view_file(name).await?]).await?;
        self.sql.current_view(name).await?.ok_or_else(|| no_view(name))
    }

    pub(super) async fn load_view(&self, name: &TableName) -> Result<Reply> {
        let (file, metadata) = self.current_view(name).await?;
        loaded(&file, &metadata)
    }

    pub(super) async fn create_view(&self, database: &str, request: &Value) -> Result<Reply> {
        let name = new_name(database, request)?;
        let mut version: ViewVersion = field(request, "view-version")?;
        version.schema_id = LAST_ADDED;
        let mut updates = vec![
            json!({"action": "set-properties", "updates": optional::<serde_json::Map<_, _>>(request, "properties")?}),
            json!({"action": "add-schema", "schema": request["schema"]}),
            json!({"action": "add-view-version", "view-version": version}),
            json!({"action": "set-current-view-version", "view-version-id": LAST_ADDED}),
        ];
        updates.extend(
            optional::<Option<String>>(request, "location")?
                .map(|it| json!({"action": "set-location", "location": it})),
        );
        let mut metadata = ViewMetadata::new(self.sql.new_view_folder(&name));
        apply(&mut metadata, &updates)?;
        match self.sql.put_view(&name, None, &mut metadata).await? {
            Some(file) => loaded(&file, &metadata),
            None if self.current_file(&name).await.is_ok() => Err(table_exists(&name)),
            None => Err(view_exists(&name)),
        }
    }

    pub(super) async fn update_view(&self, name: &TableName, request: &Value) -> Result<Reply> {
        let (required, updates): (Vec<Value>, Vec<Value>) =
            (optional(request, "requirements")?, field(request, "updates")?);
        for _ in 0..MAX_ATTEMPTS {
            let (old_file, mut metadata) = self.current_view(name).await?;
            required.iter().try_for_each(|requirement| requirements::check_view(requirement, &metadata.view_uuid))?;
            apply(&mut metadata, &updates)?;
            if let Some(file) = self.sql.put_view(name, Some(&old_file), &mut metadata).await? {
                return loaded(&file, &metadata);
            }
        }
        Err(stale(format!("view {name} keeps being changed by someone else")))
    }

    pub(super) async fn drop_view(&self, name: &TableName) -> Result<Reply> {
        self.check_in_warehouse(&[&self.view_file(name).await?]).await?;
        self.sql.drop_view(name).await.and(Ok(None))
    }
}

fn apply(view: &mut ViewMetadata, updates: &[Value]) -> Result<()> {
    // The id that the client gave the last one that it added, and ours.
    let (mut last_schema, mut last_version) = (None, None);
    let ours = |id: i32, last: Option<(i32, i32)>| {
        last.filter(|(given, _)| id == LAST_ADDED || id == *given).map_or(id, |(_, id)| id)
    };
    for update in updates {
        match field::<String>(update, "action")?.as_str() {
            "add-schema" => {
                let mut schema: Schema = field(update, "schema")?;
                schema.checked_ids()?;
                let given = std::mem::replace(&mut schema.schema_id, view.next_schema_id());
                last_schema = Some((given, schema.schema_id));
                view.schemas.push(schema);
            }
            "add-view-version" => {
                let mut version: ViewVersion = field(update, "view-version")?;
                version.schema_id = ours(version.schema_id, last_schema);
                last_version = Some((version.version_id, view.add_version(version)?));
            }
            "set-current-view-version" => view.make_current(ours(field(update, "view-version-id")?, last_version))?,
            "set-properties" => view.properties.extend(field::<boathouse_table::Properties>(update, "updates")?),
            "remove-properties" => {
                field::<Vec<String>>(update, "removals")?.iter().for_each(|key| _ = view.properties.remove(key))
            }
            "assign-uuid" if update["uuid"] == view.view_uuid => {}
            "upgrade-format-version" if update["format-version"] == 1 => {}
            "set-location" if update["location"] == view.location => {}
            action @ ("assign-uuid" | "upgrade-format-version" | "set-location") => {
                return Err(Error::unsupported(format!("{action} is not supported for a view")));
            }
            action => return Err(Error::invalid(format!("the update '{action}' is unknown"))),
        }
    }
    view.trim_history();
    Ok(())
}
