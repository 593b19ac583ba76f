//! Views in a REST catalog, if it lists their endpoints.

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_table::{TableName, View, no_view, view_exists};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::json;

use super::RestBackend;
use super::requests::identifier;
use crate::catalog::backend::{ViewBackend, no_database};
use crate::spec::view::ViewMetadata;

#[derive(Deserialize)]
struct LoadedView {
    metadata: ViewMetadata,
}

impl RestBackend {
    async fn view_url(&self, name: &TableName) -> Result<Url> {
        self.client.in_database(&name.database, &["views", &name.table]).await
    }
}

#[async_trait]
impl ViewBackend for RestBackend {
    async fn views(&self, database: &str) -> Result<Vec<String>> {
        if !self.client.config().await?.has_views()? {
            return Ok(Vec::new());
        }
        let views = self.list(self.client.in_database(database, &["views"]).await?, "identifiers").await?;
        Ok(views.iter().flatten().filter_map(|view| view["name"].as_str().map(Into::into)).collect())
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<ViewMetadata>> {
        if self.client.config().await?.lists(&Method::GET, "namespaces/{namespace}/views/{view}") == Some(false) {
            return Ok(None);
        }
        let reply = self.client.get(self.view_url(name).await?).await?;
        if reply.status == StatusCode::NOT_FOUND { Ok(None) } else { Ok(Some(reply.json::<LoadedView>()?.metadata)) }
    }

    async fn create_view(&self, name: &TableName, view: View, replace: bool) -> Result<()> {
        if !self.client.config().await?.has_views()? {
            return Err(Error::unsupported("this REST catalog does not list the endpoints of views"));
        }
        let old = if replace { self.load_view(name).await? } else { None };
        let old_keys = old.as_ref().map(|old| old.properties.keys().cloned().collect::<Vec<_>>());
        let mut metadata = old.unwrap_or_else(|| ViewMetadata::new(String::new()));
        metadata.replace(view)?;
        let (schema, properties) = (metadata.schemas.last(), &metadata.properties);
        let (url, body) = match old_keys {
            None => (
                self.client.in_database(&name.database, &["views"]).await?,
                json!({"name": name.table, "schema": schema, "view-version": metadata.versions.last(), "properties": properties}),
            ),
            Some(mut removals) => {
                removals.retain(|key| !properties.contains_key(key));
                // The service numbers schemas and versions itself, and -1 is the one just added.
                metadata.versions.iter_mut().for_each(|version| version.schema_id = -1);
                let updates = json!([
                    {"action": "set-properties", "updates": properties},
                    {"action": "remove-properties", "removals": removals},
                    {"action": "add-schema", "schema": schema},
                    {"action": "add-view-version", "view-version": metadata.versions.last()},
                    {"action": "set-current-view-version", "view-version-id": -1},
                ]);
                let requirements = json!([{"type": "assert-view-uuid", "uuid": metadata.view_uuid}]);
                (self.view_url(name).await?, json!({"requirements": requirements, "updates": updates}))
            }
        };
        let reply = self.change(Method::POST, url, Some(body)).await?;
        match reply.status {
            StatusCode::NOT_FOUND => Err(no_database(&name.database)),
            StatusCode::CONFLICT if !replace => Err(view_exists(name)),
            _ => reply.check(),
        }
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        let reply = self.change(Method::DELETE, self.view_url(name).await?, None).await?;
        if reply.status == StatusCode::NOT_FOUND { Err(no_view(name)) } else { reply.check() }
    }

    async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.view_url(to).await?;
        let body = json!({"source": identifier(from), "destination": identifier(to)});
        let reply = self.change(Method::POST, self.client.url(&["views", "rename"]).await?, Some(body)).await?;
        if reply.status == StatusCode::CONFLICT { Err(view_exists(to)) } else { reply.check() }
    }
}
