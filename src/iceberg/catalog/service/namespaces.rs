//! Namespaces and their properties. One that only holds others exists as long as they do.

use std::collections::BTreeSet;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_table::Properties;
use serde_json::{Value, json};

use super::body::{self, MAX_NAME_CHARS};
use super::call::{LEVEL_SEPARATOR, SET_AND_REMOVED, database_of};
use super::{Reply, RestService, reply, stale};
use crate::catalog::backend::{Backend, database_exists, levels, no_database};
use crate::catalog::sql::EXISTS_PROPERTY;

const MAX_VALUE_CHARS: usize = 1_000;

impl RestService<'_> {
    async fn databases_under(&self, parent: &str) -> Result<Vec<String>> {
        let prefix = format!("{parent}.");
        Ok(self.sql.databases().await?.into_iter().filter(|name| name.starts_with(&prefix)).collect())
    }

    async fn readable_under(&self, parent: &str) -> Result<bool> {
        Ok(self.databases_under(parent).await?.iter().any(|name| self.host.require_reader(name).is_ok()))
    }

    pub(super) async fn require_namespace(&self, database: &str) -> Result<()> {
        let exists = self.sql.rows().await?.has_database(database).await? || self.readable_under(database).await?;
        exists.then_some(()).ok_or_else(|| no_database(database))
    }

    pub(super) async fn list_namespaces(&self, parent: Option<&str>) -> Result<Reply> {
        // Some releases of Java encode the separator twice.
        let parent = parent
            .map(|text| database_of(text.split(LEVEL_SEPARATOR).flat_map(|part| part.split("%1F"))))
            .transpose()?;
        let (mut names, depth) = match &parent {
            Some(parent) => (self.databases_under(parent).await?, levels(parent).len() + 1),
            None => (self.sql.databases().await?, 1),
        };
        names.retain(|name| self.host.require_reader(name).is_ok());
        if let Some(parent) = parent.filter(|_| names.is_empty()) {
            self.host.require_reader(&parent)?;
            self.require_namespace(&parent).await?;
        }
        let children = names.iter().map(|name| Vec::from_iter(name.split('.').take(depth)));
        reply(&json!({"namespaces": BTreeSet::from_iter(children)}))
    }

    pub(super) async fn load_namespace(&self, database: &str) -> Result<Reply> {
        self.require_namespace(database).await?;
        let properties = self.sql.rows().await?.database_properties(database).await?;
        reply(&json!({"namespace": levels(database), "properties": properties}))
    }

    pub(super) async fn create_namespace(&self, request: &Value) -> Result<Reply> {
        let database = body::database(request)?;
        self.host.require_writer(&database)?;
        body::check_new_name(&database)?;
        let (rows, properties) = (self.sql.rows().await?, properties(request, "properties")?);
        if rows.has_database(&database).await? || !rows.insert_database(&database, &properties).await? {
            return Err(database_exists(&database));
        }
        reply(&json!({"namespace": levels(&database), "properties": properties}))
    }

    pub(super) async fn update_namespace(&self, database: &str, request: &Value) -> Result<Reply> {
        let (updates, removals) =
            (properties(request, "updates")?, body::optional::<BTreeSet<String>>(request, "removals")?);
        if let Some(key) = removals.iter().find(|key| updates.contains_key(*key)) {
            return Err(Error::invalid(format!("{SET_AND_REMOVED}: '{key}'")));
        }
        let rows = self.sql.rows().await?;
        let old = rows.database_properties(database).await?;
        let (removed, missing): (Vec<_>, Vec<_>) = removals.into_iter().partition(|key| old.contains_key(key));
        if !rows.change_database_properties(database, &updates, &removed).await? {
            return Err(no_database(database));
        }
        reply(&json!({"updated": Vec::from_iter(updates.keys()), "removed": removed, "missing": missing}))
    }

    pub(super) async fn drop_namespace(&self, database: &str) -> Result<Reply> {
        let not_empty = || stale(format!("namespace {database} is not empty"));
        if !self.databases_under(database).await?.is_empty() {
            return Err(not_empty());
        }
        match self.sql.drop_database(database).await {
            Err(error) if error.kind() == ErrorKind::Invalid => Err(not_empty()),
            dropped => dropped.and(Ok(None)),
        }
    }
}

fn properties(request: &Value, key: &str) -> Result<Properties> {
    let properties: Properties = body::optional(request, key)?;
    for (key, value) in &properties {
        let fits = |text: &str, max_chars: usize| text.chars().count() <= max_chars && !text.contains('\0');
        if key == "location" || key == EXISTS_PROPERTY {
            return Err(Error::unsupported(format!("the namespace property '{key}' is not supported")));
        } else if !fits(key, MAX_NAME_CHARS) || !fits(value, MAX_VALUE_CHARS) {
            return Err(Error::invalid(format!(
                "the namespace property '{key}' must be text of at most {MAX_VALUE_CHARS} characters, and its name of {MAX_NAME_CHARS}"
            )));
        }
    }
    Ok(properties)
}
