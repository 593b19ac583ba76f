//! The first commit of a staged table, which creates it or replaces the table of that name.

use boathouse_base::error::{Error, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::{Attempt, Change, TableRef};
use futures::future::try_join_all;

use super::publish::{Draft, publish};
use crate::catalog::folder::READ_CONCURRENCY;
use crate::catalog::latest::Installed;
use crate::catalog::state::TableState;
use crate::spec::schema::{Schema, SchemaFile};
use crate::spec::snapshot::OVERWRITE;
use crate::table::{PaimonTable, already_exists};

impl PaimonTable {
    /// One attempt to create or replace the table, on whatever state the old one has now.
    pub async fn commit_staged(&self, base: &TableRef, change: &Change, replaces: bool) -> Result<Attempt> {
        Ok(match self.folder.latest().await? {
            Some(found) if found.identity == self.state.identity => Attempt::Committed,
            Some(_) if !replaces => return Err(already_exists(&self.name)),
            None if change.is_empty() => match self.folder.install_schema(&self.state.schema.file).await {
                Ok(Installed::Now | Installed::Before) => Attempt::Committed,
                Ok(Installed::NameTaken) => Attempt::Lost,
                Err(cause) => Attempt::Unknown(cause),
            },
            old => self.start_table(base, change, old.as_deref()).await?,
        })
    }

    /// Dropping a table takes its whole folder, with the files that its successor has written so far.
    async fn check_files_remain(&self, change: &Change) -> Result<()> {
        for files in change.added.chunks(READ_CONCURRENCY) {
            if try_join_all(files.iter().map(|file| self.folder.exists(&file.location))).await?.contains(&false) {
                return Err(Error::conflict(format!(
                    "table {} was dropped meanwhile. Nothing was written.",
                    self.name
                )));
            }
        }
        Ok(())
    }

    /// Continues the ids of the `old` table's schemas and snapshots, so that one new snapshot swaps the two.
    async fn start_table(&self, base: &TableRef, change: &Change, old: Option<&TableState>) -> Result<Attempt> {
        self.check_files_remain(change).await?;
        let files = Uncommitted::new(self.folder.storage.clone());
        let schema_id = old.map_or(0, |old| old.schema.id() + 1);
        let schema = Schema::new(SchemaFile { id: schema_id, ..self.state.schema.file.clone() })?;
        let empty = TableState::new(self.state.identity.clone(), schema.clone(), None);
        let writers = self.folder.advance_writers(old.unwrap_or(&empty), &change.tokens).await?;
        let draft = super::draft(&self.folder, &empty, base, change, &files).await?;
        let commit_kind = if old.is_some() { OVERWRITE } else { draft.commit_kind };
        let draft =
            Draft { commit_kind, writers: Some(writers).filter(|all| !all.is_empty()), starts_table: true, ..draft };
        let state = TableState::new(self.state.identity.clone(), schema, old.and_then(|old| old.snapshot.clone()));
        publish(&self.folder, &state, draft, &files).await
    }
}
