//! Where a table keeps the last sequence number of each commit token's writer.
//!
//! A snapshot has one `commitUser`, so they lie among its properties, and our next snapshot copies them. Other engines'
//! do not. So they are also copied to a file, which counts once the last snapshot with them has expired.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::{CommitToken, WriterSequences};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::catalog::folder::{Folder, READ_CONCURRENCY};
use crate::catalog::state::TableState;
use crate::spec::snapshot::{from_json, to_json};

/// Orphan removal skips names that start with an underscore.
const WRITERS_FILE: &str = "_boathouse_writers";

#[derive(Serialize, Deserialize)]
struct WritersFile {
    /// A commit that races with DROP can leave the file for the next table of that name.
    table: Arc<str>,
    writers: Arc<WriterSequences>,
}

impl Folder {
    pub async fn writer_sequences(&self, state: &TableState) -> Result<Arc<WriterSequences>> {
        state.writer_sequences.get_or_try_init(|| self.find_writers(state)).await.cloned()
    }

    /// Those of `state`, once `tokens` have committed.
    pub async fn advance_writers(&self, state: &TableState, tokens: &[CommitToken]) -> Result<WriterSequences> {
        let mut writers = Arc::unwrap_or_clone(self.writer_sequences(state).await?);
        writers.extend(CommitToken::advance(tokens, &writers)?);
        Ok(writers)
    }

    async fn find_writers(&self, state: &TableState) -> Result<Arc<WriterSequences>> {
        let Some(latest) = &state.snapshot else { return Ok(Arc::default()) };
        let earlier = stream::iter((1..latest.id).rev()).map(|id| self.snapshot(id)).buffered(READ_CONCURRENCY);
        let mut snapshots = stream::iter([Ok(Some(latest.clone()))]).chain(earlier).boxed();
        while let Some(Some(snapshot)) = snapshots.try_next().await? {
            match snapshot.carried_writers() {
                Some(json) => return from_json(&self.snapshot_path(snapshot.id), json.as_bytes()),
                // A table's first snapshot would carry the writers of the table that it replaced.
                None if snapshot.starts_table() => return Ok(Arc::default()),
                None => {}
            }
        }
        let file: Option<WritersFile> = self.read_json(&self.path(WRITERS_FILE)).await?;
        Ok(file.filter(|file| file.table == state.identity).map(|file| file.writers).unwrap_or_default())
    }

    /// Call this before expiring snapshots, since one of them may be the last that carries the writers.
    pub async fn save_writers(&self, state: &TableState) -> Result<()> {
        match self.writers_file(state).await? {
            Some(bytes) => self.storage.write(&self.path(WRITERS_FILE), bytes).await,
            None => Ok(()),
        }
    }

    /// After a commit, in case another engine expires its snapshot. The commit stands whatever happens here.
    pub async fn try_save_writers(&self, state: &TableState) {
        let write = async {
            let bytes =
                self.writers_file(state).await?.ok_or_else(|| Error::internal("a snapshot lost its writers"))?;
            self.storage.write_hint(&self.path(WRITERS_FILE), bytes).await
        };
        if let Err(error) = write.await {
            tracing::warn!(error = boathouse_base::status::loggable(&error), "could not write {WRITERS_FILE}");
        }
    }

    async fn writers_file(&self, state: &TableState) -> Result<Option<Bytes>> {
        let writers = self.writer_sequences(state).await?;
        (!writers.is_empty()).then(|| to_json(&WritersFile { table: state.identity.clone(), writers })).transpose()
    }
}
