//! Every file that belongs to a table, through its snapshots, changelogs, tags and branches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_storage::normalize;
use boathouse_table::FileVisitor;
use futures::{StreamExt, TryStreamExt, stream};

use crate::catalog::folder::{EARLIEST_HINT, Folder, LATEST_HINT, READ_CONCURRENCY, number_of};
use crate::spec::manifest::ManifestMeta;
use crate::spec::schema::Schema;
use crate::spec::snapshot::{REWRITES_PROPERTY, Snapshot};

/// Other engines keep state in these, which no snapshot names.
const KEPT_FOLDERS: [&str; 5] = ["tag", "consumer", "changelog", "service", "branch"];

pub async fn visit_files(table: &Folder, visit: &mut FileVisitor<'_>) -> Result<()> {
    let mut walk = Walk { table, visit, index_manifests: HashSet::new(), schemas: HashMap::new() };
    walk.found([EARLIEST_HINT, LATEST_HINT].map(|hint| table.path(hint)))?;
    // Tags come second: one that is made during the walk is of a snapshot that the walk has seen.
    walk.snapshots(table).await?;
    walk.found(table.list_ids("schema").await?.into_iter().map(|id| table.schema_path(id)))?;
    for name in KEPT_FOLDERS {
        let files = table.storage.list(&table.path(name)).await?;
        for location in files.into_iter().map(|file| file.location) {
            walk.copied_snapshot(&location).await?;
            walk.found([location])?;
        }
    }
    for name in table.storage.list_folders(&table.path("branch")).await? {
        walk.snapshots(&Folder { location: table.path(&format!("branch/{name}")), ..table.clone() }).await?;
    }
    Ok(())
}

pub fn is_foreign_metadata(table: &Folder, location: &str) -> bool {
    let is_numbered =
        |kind| number_of(location, kind).is_some() && !location.starts_with(&table.path(&format!("{kind}/")));
    let is_in_branch = location.starts_with(&table.path("branch/"));
    (!is_in_branch && (is_numbered("schema") || is_numbered("snapshot"))) || location.ends_with(".metadata.json")
}

struct Walk<'a, 'v> {
    table: &'a Folder,
    visit: &'a mut FileVisitor<'v>,
    /// Those that have been read. Many snapshots share one.
    index_manifests: HashSet<String>,
    /// By location.
    schemas: HashMap<String, Arc<Schema>>,
}

impl Walk<'_, '_> {
    fn found(&mut self, locations: impl IntoIterator<Item = String>) -> Result<()> {
        locations.into_iter().try_for_each(|location| normalize(&location).map(&mut *self.visit))
    }

    /// A branch has its own snapshots and schemas, and shares the table's other files.
    async fn snapshots(&mut self, branch: &Folder) -> Result<()> {
        let ids = branch.list_ids("snapshot").await?;
        let mut snapshots =
            stream::iter(ids.clone()).map(|id| self::read_ahead(self.table, branch, id)).buffered(READ_CONCURRENCY);
        let mut previous_id = None;
        while let Some(found) = snapshots.try_next().await? {
            let Some(snapshot) = found else { continue };
            self.found([branch.snapshot_path(snapshot.id)])?;
            // The latest is read whole, so that its files are kept even if an earlier list has lost some.
            let follows = previous_id == Some(snapshot.id - 1) && Some(&snapshot.id) != ids.last();
            self.snapshot(branch, &snapshot, follows).await?;
            previous_id = Some(snapshot.id);
        }
        // Others may expire during the walk, as long as all later states build on one that it has seen.
        if previous_id != ids.last().copied() {
            return Err(Error::conflict(format!("the snapshots of {} changed while they were read", branch.location)));
        }
        Ok(())
    }

    /// Follows `location` if it is a tag or a changelog, of the table or of a branch.
    async fn copied_snapshot(&mut self, location: &str) -> Result<()> {
        let mut parts = location.rsplitn(3, '/');
        let (Some(name), Some(kind @ ("tag" | "changelog")), Some(branch)) = (parts.next(), parts.next(), parts.next())
        else {
            return Ok(());
        };
        let found = if name.starts_with(&format!("{kind}-")) {
            self.table.read_json::<Snapshot>(location).await?
        } else {
            None
        };
        let branch = Folder { location: branch.to_owned(), ..self.table.clone() };
        match found {
            Some(snapshot) if kind == "tag" => self.snapshot(&branch, &snapshot, false).await,
            // What a long-lived changelog needs is its delta: expiry may have deleted the rest.
            Some(snapshot) if snapshot.changelog_manifest_list.is_none() => {
                self.additions(&branch, &snapshot.delta_manifest_list, snapshot.delta_manifest_list_size).await
            }
            Some(snapshot) => self.changelog(&branch, &snapshot).await,
            None => Ok(()),
        }
    }

    /// A snapshot that `follows` one already walked has no files but that one's and those that it adds.
    async fn snapshot(&mut self, branch: &Folder, snapshot: &Snapshot, follows: bool) -> Result<()> {
        let table = self.table;
        self.found([table.manifest_path(&snapshot.base_manifest_list)])?;
        self.manifests(&table.base_manifests(snapshot).await?)?;
        self.additions(branch, &snapshot.delta_manifest_list, snapshot.delta_manifest_list_size).await?;
        if !follows || snapshot.has_property(REWRITES_PROPERTY) {
            self.entries(branch, &table.manifests(Some(snapshot)).await?).await?;
        }
        self.found(snapshot.statistics.iter().map(|name| table.path(&format!("statistics/{name}"))))?;
        if let Some(name) = &snapshot.index_manifest
            && self.index_manifests.insert(name.clone())
        {
            self.found([table.manifest_path(name)])?;
            let schema = self.schema(branch, snapshot.schema_id).await?;
            for entry in table.index_entries(Some(snapshot)).await? {
                self.found([
                    table.find_index_file(&schema, &entry).await?,
                    table.path(&format!("index/{}", entry.name)),
                ])?;
            }
        }
        self.changelog(branch, snapshot).await
    }

    async fn changelog(&mut self, branch: &Folder, snapshot: &Snapshot) -> Result<()> {
        match &snapshot.changelog_manifest_list {
            Some(list) => self.additions(branch, list, None).await,
            None => Ok(()),
        }
    }

    /// A manifest list, its manifests, and the files that they add.
    async fn additions(&mut self, branch: &Folder, list: &str, size_bytes: Option<i64>) -> Result<()> {
        self.found([self.table.manifest_path(list)])?;
        let manifests = self.table.records(list, size_bytes).await?;
        self.manifests(&manifests)?;
        self.entries(branch, &manifests).await
    }

    fn manifests(&mut self, manifests: &[Arc<ManifestMeta>]) -> Result<()> {
        let names = manifests.iter().flat_map(|manifest| manifest.extra_files.iter().flatten().chain([&manifest.name]));
        let table = self.table;
        self.found(names.map(|name| table.manifest_path(name)))
    }

    /// The files that `manifests` leave live.
    async fn entries(&mut self, branch: &Folder, manifests: &[Arc<ManifestMeta>]) -> Result<()> {
        let batches = self.table.live_entries(manifests).await?;
        let mut entries = batches.map_ok(|batch| stream::iter(batch).map(Ok::<_, Error>)).try_flatten().boxed();
        while let Some(entry) = entries.try_next().await? {
            let written = self.schema(branch, entry.file.schema_id).await?;
            let location = self.table.find_data_file(&written, &entry).await?;
            let folder = location.rsplit_once('/').map_or("", |(folder, _)| folder);
            self.found(entry.file.extra_files.iter().map(|name| format!("{folder}/{name}")))?;
            self.found([location])?;
        }
        Ok(())
    }

    async fn schema(&mut self, branch: &Folder, id: i64) -> Result<Arc<Schema>> {
        if let Some(schema) = self.schemas.get(&branch.schema_path(id)) {
            return Ok(schema.clone());
        }
        let schema = branch.read_schema(id).await?;
        self.schemas.insert(branch.schema_path(id), schema.clone());
        Ok(schema)
    }
}

/// Reads a snapshot, and brings its manifest lists into the cache.
async fn read_ahead(table: &Folder, branch: &Folder, id: i64) -> Result<Option<Snapshot>> {
    let snapshot = branch.snapshot(id).await?;
    match table.manifests(snapshot.as_ref()).await {
        Err(_) if !branch.exists(&branch.snapshot_path(id)).await? => Ok(None),
        outcome => outcome.map(|_| snapshot),
    }
}
