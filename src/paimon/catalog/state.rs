//! One state of a table: a schema and a snapshot.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::{WriterSequences, is_credential};
use tokio::sync::OnceCell;

use crate::commit::bucket_summary::NextSequences;
use crate::spec::schema::Schema;
use crate::spec::snapshot::{LEVEL_0_PROPERTY, Snapshot};

/// A schema and a snapshot, with what has been worked out from them so far.
pub struct TableState {
    pub identity: Arc<str>,
    pub schema: Arc<Schema>,
    pub snapshot: Option<Snapshot>,
    pub next_sequences: OnceCell<Arc<NextSequences>>,
    pub writer_sequences: OnceCell<Arc<WriterSequences>>,
    /// In a preview of an append table: the split ids of the files of rows that its transaction has inserted.
    pub pending_inserts: HashSet<i64>,
}

impl TableState {
    pub fn new(identity: Arc<str>, schema: Arc<Schema>, snapshot: Option<Snapshot>) -> Arc<Self> {
        Self::preview(identity, schema, snapshot, HashSet::new())
    }

    pub fn preview(
        identity: Arc<str>,
        schema: Arc<Schema>,
        snapshot: Option<Snapshot>,
        pending_inserts: HashSet<i64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pending_inserts,
            identity,
            schema,
            snapshot,
            next_sequences: OnceCell::new(),
            writer_sequences: OnceCell::new(),
        })
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot.as_ref().map(|snapshot| snapshot.id)
    }

    /// For [`Self::import`] on a worker.
    pub fn export(&self) -> Result<Vec<u8>> {
        let mut schema = self.schema.file.clone();
        schema.options.retain(|key, _| !is_credential(key));
        // A snapshot's properties may carry the schema, with its credentials.
        let snapshot = self.snapshot.clone().map(|snapshot| Snapshot { properties: None, ..snapshot });
        serde_json::to_vec(&(&self.identity, schema, snapshot, &self.pending_inserts)).map_err(Error::internal)
    }

    pub fn import(bytes: &[u8]) -> Result<Arc<Self>> {
        let (identity, schema, snapshot, pending_inserts) = serde_json::from_slice(bytes).map_err(Error::internal)?;
        Ok(Self::preview(identity, Schema::new(schema)?, snapshot, pending_inserts))
    }

    /// Whether its rows are those above level 0 alone.
    pub fn hides_level_0(&self) -> bool {
        self.schema.hides_level_0() && !self.snapshot.as_ref().is_some_and(|it| it.has_property(LEVEL_0_PROPERTY))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.identity, &self.snapshot, &self.schema.file) == (&other.identity, &other.snapshot, &other.schema.file)
    }
}
