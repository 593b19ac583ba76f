//! Finds a table's latest state, trusting no hint and no remembered id.
//!
//! A table is created with rows, or replaced, by one snapshot that carries its schema. The schema's own file comes
//! second, and whoever finds it missing writes it, so a crash between the two leaves nothing half done.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::folder::{Folder, LATEST_HINT, READ_CONCURRENCY};
use super::state::TableState;
use crate::spec::schema::{Schema, SchemaFile};
use crate::spec::snapshot::{Snapshot, from_json, to_json};

/// How many times the search starts again when files come and go under it.
const MAX_TRIES: usize = 20;

/// How many steps forward are tried before the folder is listed.
const MAX_PROBES: usize = 3;

impl Folder {
    /// `None` if there is no table.
    pub async fn latest(&self) -> Result<Option<Arc<TableState>>> {
        let seen = self.caches.last_seen.get(&self.location);
        let mut missing_schema_id = 0;
        for _ in 0..MAX_TRIES {
            // In this order, a replaced table's files never meet its successor's schema.
            let schema = self.latest_schema(seen.as_ref().map(|seen| seen.schema.id())).await?;
            let mut snapshot = self.latest_snapshot(seen.as_ref().and_then(|seen| seen.snapshot_id())).await?;
            if let Some(carried) = snapshot.as_ref().and_then(Snapshot::carried_schema) {
                let carried: SchemaFile = from_json(&self.path("snapshot"), carried.as_bytes())?;
                if schema.as_ref().is_none_or(|schema| schema.table_id() != carried.table_id()) {
                    match self.install_schema(&carried).await? {
                        Installed::Now => continue,
                        Installed::Before if schema.as_ref().is_none_or(|schema| schema.id < carried.id) => continue,
                        Installed::Before => {}
                        // The writer of this snapshot is about to take it back.
                        Installed::NameTaken => snapshot = None,
                    }
                }
            }
            match (schema, snapshot) {
                (None, None) => {
                    self.caches.last_seen.remove(&self.location);
                    return Ok(None);
                }
                (Some(schema), snapshot)
                    if snapshot.as_ref().is_none_or(|snapshot| snapshot.schema_id <= schema.id) =>
                {
                    return self.state_of(schema, snapshot, seen).await.map(Some);
                }
                (_, snapshot) => missing_schema_id = snapshot.map_or(0, |snapshot| snapshot.schema_id),
            }
        }
        Err(Error::corrupt(format!("file {} is missing", self.schema_path(missing_schema_id))))
    }

    /// Whether nothing seems to have followed `state`, from one round of requests. Only [`Self::latest`] can be sure.
    pub async fn seems_latest(&self, state: &TableState) -> Result<bool> {
        let Some(snapshot) = &state.snapshot else { return Ok(false) };
        let (next_schema, next_snapshot) =
            (self.schema_path(state.schema.id() + 1), self.snapshot_path(snapshot.id + 1));
        let (schema, stored, has_next_schema, has_next_snapshot) = tokio::try_join!(
            self.schema_file(state.schema.id()),
            self.snapshot(snapshot.id),
            self.exists(&next_schema),
            self.exists(&next_snapshot)
        )?;
        let is_unchanged = schema.as_ref() == Some(&state.schema.file) && stored.as_ref() == Some(snapshot);
        Ok(is_unchanged && !has_next_schema && !has_next_snapshot)
    }

    async fn state_of(
        &self,
        file: SchemaFile,
        snapshot: Option<Snapshot>,
        seen: Option<Arc<TableState>>,
    ) -> Result<Arc<TableState>> {
        let state = match seen.filter(|seen| seen.schema.file == file) {
            Some(seen) if seen.snapshot == snapshot => return Ok(seen),
            Some(seen) => TableState::new(seen.identity.clone(), seen.schema.clone(), snapshot),
            None => TableState::new(self.identity_of(&file).await?, Schema::new(file)?, snapshot),
        };
        self.caches.last_seen.insert(self.location.clone(), state.clone());
        Ok(state)
    }

    /// Another engine's table is known by its first schema file, which holds the time of its creation.
    async fn identity_of(&self, file: &SchemaFile) -> Result<Arc<str>> {
        if let Some(id) = file.table_id() {
            return Ok(id.into());
        }
        let mut hasher = DefaultHasher::new();
        self.storage.read_if_exists(&self.schema_path(0)).await?.hash(&mut hasher);
        Ok(format!("{:016x}", hasher.finish()).into())
    }

    async fn schema_file(&self, id: i64) -> Result<Option<SchemaFile>> {
        self.read_json(&self.schema_path(id)).await
    }

    async fn latest_schema(&self, seen_id: Option<i64>) -> Result<Option<SchemaFile>> {
        if let Some(id) = seen_id {
            let next = self.schema_path(id + 1);
            if let (Some(file), false) = tokio::try_join!(self.schema_file(id), self.exists(&next))? {
                return Ok(Some(file));
            }
        }
        match self.list_ids("schema").await?.last() {
            Some(&id) => self.schema_file(id).await,
            None => Ok(None),
        }
    }

    async fn latest_snapshot(&self, seen_id: Option<i64>) -> Result<Option<Snapshot>> {
        let mut guess = match seen_id {
            Some(id) => Some(id),
            None => self.hinted_id().await?,
        };
        for _ in 0..MAX_PROBES {
            // With no cached state, list the folder: probing from a stale hint would stop at a missing snapshot.
            let Some(id) = seen_id.and(guess) else { break };
            if self.exists(&self.snapshot_path(id + 1)).await? {
                guess = self.hinted_id().await?.max(Some(id + 1));
                continue;
            }
            // Expiry goes oldest first. So if this one is still there, its successor was not missing for that reason.
            match self.snapshot(id).await? {
                Some(snapshot) => return Ok(Some(snapshot)),
                None => break,
            }
        }
        for _ in 0..MAX_TRIES {
            match self.list_ids("snapshot").await?.last() {
                Some(&id) => match self.snapshot(id).await? {
                    Some(snapshot) if Some(id) < guess => return self.check_none_lost().await.map(|()| Some(snapshot)),
                    Some(snapshot) => return Ok(Some(snapshot)),
                    None => guess = Some(id),
                },
                // A listing can miss both a snapshot that expires meanwhile and the one that follows it.
                None if guess.take().is_some() => self.check_none_lost().await?,
                None => return Ok(None),
            }
        }
        Err(Error::unavailable(format!("the snapshots in {} expire faster than they can be read", self.location)))
    }

    /// Refuses a table whose newest snapshot file is gone. A commit moves the hint after it has made that file, and a
    /// rollback before it deletes one. A hint can also just be wrong, so the lost commit's manifest lists must be there.
    async fn check_none_lost(&self) -> Result<()> {
        let Some(hinted) = self.hinted_id().await? else { return Ok(()) };
        let ids = self.list_ids("snapshot").await?;
        if ids.last() >= Some(&hinted) {
            return Ok(());
        }
        let (mut snapshots, mut named) =
            (stream::iter(ids).map(|id| self.snapshot(id)).buffered(READ_CONCURRENCY), HashSet::new());
        while let Some(found) = snapshots.try_next().await? {
            let lists =
                found.map(|it| [Some(it.base_manifest_list), Some(it.delta_manifest_list), it.changelog_manifest_list]);
            named.extend(lists.into_iter().flatten().flatten());
        }
        let files = self.storage.list(&self.path("manifest")).await?;
        let mut names = files.iter().filter_map(|file| file.location.rsplit('/').next());
        if names.any(|name| name.starts_with("manifest-list-") && !named.contains(name))
            && self.hinted_id().await? == Some(hinted)
        {
            return Err(Error::corrupt(format!(
                "file {} is missing. Restore it, or delete {LATEST_HINT} to go on from the snapshot before it.",
                self.snapshot_path(hinted)
            )));
        }
        Ok(())
    }

    async fn hinted_id(&self) -> Result<Option<i64>> {
        let hint = self.storage.read_if_exists(&self.path(LATEST_HINT)).await?;
        Ok(hint.and_then(|bytes| str::from_utf8(&bytes).ok()?.trim().parse().ok()).filter(|id| *id < i64::MAX))
    }

    /// Writes the file of a schema that creates a table, or that the snapshot which replaced one carries.
    pub async fn install_schema(&self, schema: &SchemaFile) -> Result<Installed> {
        let (location, bytes) = (self.schema_path(schema.id), to_json(schema)?);
        if self.storage.create(&location, bytes.clone()).await? {
            return Ok(Installed::Now);
        }
        let is_foreign = |file: Option<SchemaFile>| file.is_some_and(|file| file.table_id() != schema.table_id());
        if !is_foreign(self.schema_file(schema.id).await?) {
            return Ok(Installed::Before);
        }
        if schema.id == 0 {
            return Ok(Installed::NameTaken);
        }
        // The old table was altered just as it was replaced, and those changes go with it.
        for id in self.list_ids("schema").await?.into_iter().rev().take_while(|id| *id > schema.id) {
            if is_foreign(self.schema_file(id).await?) {
                self.storage.delete(&self.schema_path(id)).await?;
            }
        }
        self.storage.write(&location, bytes).await?;
        Ok(Installed::Now)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Installed {
    Now,
    Before,
    /// Someone else created a table of this name first.
    NameTaken,
}
