//! Turns a `Change` into one snapshot, and offers it to the catalog.

mod manifests;
mod merging;
mod removals;
mod row_deletes;
mod summary;

use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::{Attempt, Change, CommitToken, Operation, Rebased, Table, TableRef};
use uuid::Uuid;

use self::manifests::NewManifests;
pub use self::removals::Removals;
pub use self::row_deletes::position_delete_layout;
use crate::catalog::{Outcome, Proposal};
use crate::properties::{REPLACEMENT_ID, WRITER_SEQUENCE};
use crate::scan::FileRecord;
use crate::spec::manifest::ContentFile;
use crate::spec::manifest_list;
use crate::spec::metadata::{MAIN_BRANCH, Metadata, Snapshot, SnapshotFields};
use crate::spec::update::Update;
use crate::state::{StateKind, TableState, Version};
use crate::table::IcebergTable;

/// The snapshot that an attempt is making.
#[derive(Clone, Copy)]
struct NewSnapshot {
    id: i64,
    sequence_number: i64,
    /// For a compaction that other commits have passed: the sequence number of the snapshot that it read. Its outputs
    /// take that one, as Java's do, so that later equality deletes apply to them.
    compacted_at: Option<i64>,
    is_preview: bool,
}

impl NewSnapshot {
    fn new(table: &IcebergTable, base: &TableRef, change: &Change) -> Result<Self> {
        let read = IcebergTable::of(base)?.state.snapshot.as_ref();
        let was_passed = change.operation == Operation::Compact && base.snapshot_id() != table.snapshot_id();
        Ok(Self {
            id: rand::random_range(1..=i64::MAX),
            sequence_number: table.state.metadata().last_sequence_number + 1,
            compacted_at: read.filter(|_| was_passed).map(|read| read.sequence_number),
            is_preview: false,
        })
    }
}

/// `base` is the state that the change was made against.
pub async fn try_commit(table: &IcebergTable, base: &TableRef, change: &Change) -> Result<Attempt> {
    match &table.state.kind {
        StateKind::New { replaces } => create(table, base, change).await.map_err(|error| match error.kind() {
            // The new files' field ids were not chosen to fit in with that table's.
            ErrorKind::AlreadyExists if *replaces => {
                Error::conflict(format!("table {} was created meanwhile. Nothing was written.", table.name))
            }
            _ => error,
        }),
        StateKind::Replacement { old, updates } => replace(table, base, old, updates, change).await,
        _ if change.is_empty() => Ok(Attempt::Committed),
        _ => attempt(table, base, next_proposal(table, base)?, change).await,
    }
}

fn next_proposal(table: &IcebergTable, base: &TableRef) -> Result<Proposal> {
    let version = &table.state.version;
    if base.snapshot_id().is_some_and(|since| was_replaced_since(&version.metadata, table.snapshot_id(), since)) {
        return Err(replaced(table));
    }
    Ok(Proposal::new(version, Vec::new()))
}

/// The tables are those of one catalog, which `first` is among.
pub async fn try_commit_all(first: &IcebergTable, changes: &[Rebased<'_>]) -> Result<Attempt> {
    let mut drafts = Vec::new();
    let offer = async {
        let mut proposals = Vec::new();
        for Rebased { current, base, change } in changes {
            let table = IcebergTable::of(current)?;
            table.check_takes(change)?;
            let draft = drafts.push_mut(Draft::new(table, base, change)?);
            proposals.push((table.name.clone(), draft.write(next_proposal(table, base)?).await?));
        }
        drafts.iter().for_each(|draft| draft.files.put_in_doubt());
        first.catalog.backend.commit_all(proposals).await
    };
    let outcome = offer.await;
    for draft in drafts {
        draft.settle(&outcome).await;
    }
    outcome.map(Attempt::from)
}

pub async fn preview(table: &IcebergTable, change: &Change, files: &Uncommitted) -> Result<IcebergTable> {
    let (base, version): (TableRef, _) = (Arc::new(table.clone()), &table.state.version);
    let snapshot = NewSnapshot { is_preview: true, ..NewSnapshot::new(table, &base, change)? };
    let mut proposal = Proposal::new(version, Vec::new());
    add_snapshot(table, &base, change, snapshot, &mut proposal, files).await?;
    proposal.updates.push(version.metadata.move_branch(table.state.branch(), snapshot.id));
    proposal.files.iter().for_each(|(location, _)| files.track(location));
    proposal.write_files().await?;
    let version = Version { metadata: Arc::new(version.metadata.updated(&proposal.updates)), ..version.clone() };
    table.with_state(TableState::new(version, StateKind::Current)?).at_head(table.state.branch())
}

/// Gives a table that has no current snapshot an empty one, for the branch that `set_ref` points to it.
pub async fn try_commit_empty(table: &IcebergTable, set_ref: impl FnOnce(i64) -> Update) -> Result<Attempt> {
    let (base, change): (TableRef, _) = (Arc::new(table.clone()), Change::new(Operation::Append));
    table.check_takes(&change)?;
    let draft = Draft::new(table, &base, &change)?;
    let mut proposal = Proposal::new(&table.state.version, Vec::new());
    add_snapshot(table, &base, &change, draft.snapshot, &mut proposal, &draft.files).await?;
    proposal.updates.push(set_ref(draft.snapshot.id));
    proposal.files.iter().for_each(|(location, _)| draft.files.track(location));
    draft.files.put_in_doubt();
    let outcome = table.catalog.backend.commit(&table.name, proposal).await;
    draft.settle(&outcome).await;
    outcome.map(Attempt::from)
}

async fn create(table: &IcebergTable, base: &TableRef, change: &Change) -> Result<Attempt> {
    let version = &table.state.version;
    table.catalog.check_folder_still_free(&table.name, version, change).await?;
    attempt(table, base, Proposal { creates: true, ..Proposal::new(version, Vec::new()) }, change).await
}

/// Another engine's REPLACE TABLE keeps the UUID, and shows only in that the history starts afresh.
fn was_replaced_since(metadata: &Metadata, head: Option<i64>, since: i64) -> bool {
    let Some(base) = metadata.snapshot(since) else { return head.is_none() };
    let mut ancestors = metadata.ancestors(head);
    head.is_none()
        || ancestors
            .find(|snapshot| snapshot.sequence_number <= base.sequence_number || snapshot.parent_snapshot_id.is_none())
            .is_some_and(|snapshot| snapshot.sequence_number > base.sequence_number)
}

fn replaced(table: &IcebergTable) -> Error {
    Error::conflict(format!("table {} was dropped or replaced meanwhile. Nothing was written.", table.name))
}

/// One attempt on whatever state the old table has now.
async fn replace(
    table: &IcebergTable,
    base: &TableRef,
    old: &Metadata,
    updates: &[Update],
    change: &Change,
) -> Result<Attempt> {
    let numbering = |metadata: &Metadata| {
        let ids = (metadata.last_column_id, metadata.last_partition_id, metadata.format_version);
        (metadata.table_uuid.clone(), ids, metadata.schemas.len(), metadata.partition_specs.len())
    };
    let latest = table.catalog.backend.load(&table.name, None).await?.ok_or_else(|| replaced(table))?;
    // An earlier attempt of unknown outcome may have landed late.
    if latest.metadata.properties.get(REPLACEMENT_ID) == table.state.metadata().properties.get(REPLACEMENT_ID) {
        return Ok(Attempt::Committed);
    }
    // The new files carry ids that were free when the replace began.
    if numbering(&latest.metadata) != numbering(old) {
        let name = &table.name;
        return Err(Error::conflict(format!("table {name} was altered or replaced meanwhile. Nothing was written.")));
    }
    let emptying =
        latest.metadata.current_snapshot_id.map(|_| Update::RemoveSnapshotRef { ref_name: MAIN_BRANCH.into() });
    let updates: Vec<_> = emptying.into_iter().chain(updates.iter().cloned()).collect();
    let emptied = Version { metadata: Arc::new(latest.metadata.updated(&updates)), ..latest.clone() };
    let emptied = table.with_state(TableState::new(emptied, StateKind::Current)?);
    attempt(&emptied, base, Proposal::new(&latest, updates), change).await
}

async fn attempt(table: &IcebergTable, base: &TableRef, proposal: Proposal, change: &Change) -> Result<Attempt> {
    let mut draft = Draft::new(table, base, change)?;
    let offer = async {
        let proposal = draft.write(proposal).await?;
        draft.files.put_in_doubt();
        table.catalog.backend.commit(&table.name, proposal).await
    };
    let outcome = offer.await;
    draft.settle(&outcome).await;
    outcome.map(Attempt::from)
}

/// One table's part in an attempt.
struct Draft<'a> {
    table: &'a IcebergTable,
    base: &'a TableRef,
    change: &'a Change,
    snapshot: NewSnapshot,
    files: Uncommitted,
    manifests: Option<NewManifests>,
}

impl<'a> Draft<'a> {
    fn new(table: &'a IcebergTable, base: &'a TableRef, change: &'a Change) -> Result<Self> {
        let (snapshot, files) = (NewSnapshot::new(table, base, change)?, Uncommitted::new(table.storage().clone()));
        Ok(Self { table, base, change, snapshot, files, manifests: None })
    }

    async fn write(&mut self, mut proposal: Proposal) -> Result<Proposal> {
        let Self { table, base, change, snapshot, .. } = *self;
        let sequences = CommitToken::advance(&change.tokens, &table.state.writer_sequences)?;
        if !change.is_empty() {
            self.manifests = Some(add_snapshot(table, base, change, snapshot, &mut proposal, &self.files).await?);
            proposal.updates.push(table.state.metadata().move_branch(table.state.branch(), snapshot.id));
        }
        if !sequences.is_empty() {
            let property =
                |(writer, sequence): (String, i64)| (format!("{WRITER_SEQUENCE}{writer}"), sequence.to_string());
            proposal.updates.push(Update::SetProperties { updates: sequences.into_iter().map(property).collect() });
        }
        proposal.files.iter().for_each(|(location, _)| self.files.track(location));
        Ok(proposal)
    }

    async fn settle(self, outcome: &Result<Outcome>) {
        match outcome {
            Ok(Outcome::Committed(version)) => {
                self.files.keep();
                if let Some(version) = version {
                    remember(self.table, version.clone(), self.snapshot, self.manifests);
                }
            }
            Ok(Outcome::Unknown(_)) => {
                self.files.keep();
                self.table.catalog.caches.doubtful_commits.insert(self.change.id, self.snapshot.sequence_number, 1);
            }
            Ok(Outcome::Lost) | Err(_) => self.files.discard().await,
        }
    }
}

/// Spares the next statement from reading back what this one wrote.
fn remember(table: &IcebergTable, version: Version, snapshot: NewSnapshot, manifests: Option<NewManifests>) {
    let Ok(state) = TableState::new(version, StateKind::Current) else { return };
    if let Some(manifests) = manifests.filter(|_| state.metadata().current_snapshot_id == Some(snapshot.id)) {
        manifests.replaced.iter().for_each(|old| table.forget_manifest(old));
        for (listed, entries) in manifests.contents {
            table.remember_manifest(&listed, entries);
        }
        state.manifests.set(manifests.listed.into()).ok();
    }
    table.catalog.caches.states.insert(table.name.clone(), Arc::new(state), 1);
}

/// Writes the snapshot's delete files, and adds the rest of it to `proposal`. It moves no branch.
async fn add_snapshot(
    table: &IcebergTable,
    base: &TableRef,
    change: &Change,
    snapshot: NewSnapshot,
    proposal: &mut Proposal,
    files: &Uncommitted,
) -> Result<NewManifests> {
    let metadata = table.state.metadata();
    let (added, removals) = file_changes(table, base, change, snapshot, files).await?;
    let mut manifests = manifests::rewrite(table, added, &removals, snapshot, files).await?;
    let folder = table.state.version.metadata_folder();
    let list_path = format!("{folder}/snap-{}-1-{}.avro", snapshot.id, change.id);
    let fields = SnapshotFields {
        sequence_number: snapshot.sequence_number,
        snapshot_id: snapshot.id,
        parent_snapshot_id: table.snapshot_id(),
        timestamp_ms: proposal.base.metadata.next_timestamp_ms(),
        summary: summary::summarize(change, &manifests.added, &manifests.removed, table.state.snapshot.as_ref()),
        manifest_list: Some(list_path.clone()),
        schema_id: Some(metadata.current_schema_id),
        first_row_id: manifests.row_ids.as_ref().map(|ids| ids.start),
        added_rows: manifests.row_ids.as_ref().map(|ids| ids.end - ids.start),
    };
    proposal.files.append(&mut manifests.files);
    proposal.files.push((list_path, manifest_list::encode(&manifests.listed, &fields, metadata.format_version)?));
    proposal.updates.push(Update::AddSnapshot { snapshot: Snapshot::new(fields)? });
    Ok(manifests)
}

/// The files that the snapshot adds and removes. The conflict check has found the change's files as they were in `base`.
async fn file_changes(
    table: &IcebergTable,
    base: &TableRef,
    change: &Change,
    snapshot: NewSnapshot,
    files: &Uncommitted,
) -> Result<(Vec<Arc<ContentFile>>, Removals)> {
    let (mut positions, mut targets) = (Vec::new(), Vec::new());
    for (file, deleted) in change.deleted.iter().filter(|(_, deleted)| !deleted.is_empty()) {
        positions.push((FileRecord::of(file)?, deleted));
        targets.push((FileRecord::of(file)?, &file.group));
    }
    let added = change.added.iter().map(|file| Ok(FileRecord::of(file)?.entry.file.clone()));
    let mut added = added.collect::<Result<Vec<_>>>()?;
    added.extend(row_deletes::write(table, &positions, files).await?.into_iter().map(Arc::new));
    Ok((added, Removals::new(table, base, &change.removed, &targets, snapshot.compacted_at).await?))
}

/// Whether a snapshot was made from the change with this id.
pub fn has_landed(table: &IcebergTable, id: Uuid) -> Result<bool> {
    let (metadata, text) = (table.state.metadata(), id.to_string());
    if metadata.snapshots.iter().rev().any(|snapshot| snapshot.summary.get(summary::COMMIT_ID) == Some(&text)) {
        return Ok(true);
    }
    let has_expired = |number: i64| {
        number <= metadata.last_sequence_number && metadata.snapshots.iter().all(|kept| kept.sequence_number != number)
    };
    match table.catalog.caches.doubtful_commits.get(&id) {
        Some(number) if has_expired(number) => Err(Error::unavailable("the snapshot that would tell has expired")),
        _ => Ok(false),
    }
}
