//! One state of a table: its metadata, seen through one schema and one snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_datafile::read::ColumnMatch;
use boathouse_storage::Storage;
use boathouse_table::{PartitionField, TableDefinition, WriterSequences};
use tokio::sync::OnceCell;

use crate::catalog::Placeholder;
use crate::properties::{
    COMMENT, DATA_PATH, FORMAT_VERSION, METADATA_PATH, NAME_MAPPING, Options, REPLACEMENT_ID, WRITER_SEQUENCE,
};
use crate::spec::manifest_list::ManifestFile;
use crate::spec::metadata::{MAIN_BRANCH, Metadata, Snapshot};
use crate::spec::name_mapping::{self, ReusedName};
use crate::spec::partition::BoundSpec;
use crate::spec::schema::{Schema, columns};
use crate::spec::update::Update;

/// The contents of one metadata file, and the way to the files that it names.
#[derive(Clone)]
pub struct Version {
    /// Empty for a table that is not created yet.
    pub file: Arc<str>,
    pub metadata: Arc<Metadata>,
    /// Where the table lies. That is its recorded location, unless it is a copy.
    pub folder: Arc<str>,
    pub storage: Storage,
    /// A copy is read-only: its files name each other by their old paths.
    pub is_copy: bool,
    /// For a new table that its catalog could not stage, and has created empty.
    pub placeholder: Option<Arc<Placeholder>>,
}

impl Version {
    pub fn new(file: &str, metadata: Metadata, storage: &Storage) -> Self {
        let folder = metadata.location.as_str().into();
        Self {
            file: file.into(),
            metadata: Arc::new(metadata),
            folder,
            storage: storage.clone(),
            is_copy: false,
            placeholder: None,
        }
    }

    pub fn copied_to(self, folder: &str) -> Result<Self> {
        let storage = self.storage.relocated(&self.folder, folder)?;
        Ok(Self { folder: folder.into(), storage, is_copy: true, ..self })
    }

    pub fn options(&self) -> Options<'_> {
        Options(&self.metadata.properties)
    }

    pub fn data_folder(&self) -> String {
        self.options().folder(DATA_PATH, &self.metadata.location, "data")
    }

    pub fn metadata_folder(&self) -> String {
        self.options().folder(METADATA_PATH, &self.metadata.location, "metadata")
    }

    pub fn hint_file(&self) -> String {
        format!("{}/version-hint.text", self.metadata_folder())
    }
}

/// How a state stands to what the catalog holds.
#[derive(Clone)]
pub enum StateKind {
    /// It was the latest when it was loaded.
    Current,
    /// Like `Current`, for a branch other than the main one.
    Branch(String),
    /// Reached by time travel.
    Past,
    /// Its first commit creates the table, whose name was free even if the statement `replaces`.
    New { replaces: bool },
    /// Its first commit applies `updates` to the table, which was `old` when they were worked out.
    Replacement { old: Arc<Metadata>, updates: Vec<Update> },
}

pub struct TableState {
    pub version: Version,
    pub kind: StateKind,
    pub identity: String,
    pub schema: Arc<Schema>,
    pub snapshot: Option<Snapshot>,
    pub definition: TableDefinition,
    pub writer_sequences: Arc<WriterSequences>,
    pub columns: ColumnMatch,
    /// In its place, for the files that were added after each sequence number. Oldest first.
    pub later_columns: Vec<(i64, ColumnMatch)>,
    specs: HashMap<i32, Arc<BoundSpec>>,
    pub manifests: OnceCell<Arc<[ManifestFile]>>,
}

impl TableState {
    /// With the current schema, and the current snapshot or else the head of its branch.
    pub fn new(version: Version, kind: StateKind) -> Result<Self> {
        let snapshot_id = match &kind {
            StateKind::Branch(branch) => version.metadata.head(branch),
            _ => version.metadata.current_snapshot_id,
        };
        let schema_id = version.metadata.current_schema_id;
        Self::at(version, kind, schema_id, snapshot_id)
    }

    pub fn at(version: Version, kind: StateKind, schema_id: i32, snapshot_id: Option<i64>) -> Result<Self> {
        let metadata = &version.metadata;
        let schema = metadata.schema(schema_id)?.clone();
        let fields = schema.fields()?;
        let missing = |id| Error::corrupt(format!("the table's metadata lacks snapshot {id}"));
        let snapshot = snapshot_id.map(|id| metadata.snapshot(id).cloned().ok_or_else(|| missing(id))).transpose()?;
        let bind = |spec| Arc::new(BoundSpec::new(spec, metadata, &schema, &fields));
        let specs: HashMap<_, _> = metadata.partition_specs.iter().map(|spec| (spec.spec_id, bind(spec))).collect();

        let all_columns = columns(&fields);
        let rules = specs.get(&metadata.default_spec_id).into_iter().flat_map(|spec| &spec.fields);
        let partitioning = rules.filter_map(|field| {
            let rule = field.rule.as_ref()?;
            let (column, _) = all_columns.iter().find(|(_, column)| column.id == rule.source_id)?;
            Some(PartitionField { column: column.clone(), transform: rule.transform })
        });
        let partitioning = partitioning.collect();

        let mut properties = metadata.properties.clone();
        let identity = format!("{}/{}", metadata.table_uuid, properties.remove(REPLACEMENT_ID).unwrap_or_default());
        let comment = properties.remove(COMMENT);
        let writers = properties.extract_if(.., |key, _| key.starts_with(WRITER_SEQUENCE));
        let writers =
            writers.filter_map(|(key, value)| Some((key[WRITER_SEQUENCE.len()..].into(), value.parse().ok()?)));
        let writer_sequences = Arc::new(writers.collect());
        properties.insert(FORMAT_VERSION.into(), metadata.format_version.to_string());
        let fallback = properties.get(NAME_MAPPING).map(|json| name_mapping::parse(json)).transpose()?;
        let mut later_columns = Vec::new();
        if let Some(mut json) = properties.get(NAME_MAPPING).cloned() {
            for reused in ReusedName::all(&properties) {
                json = reused.applied(&json)?;
                let fallback = Some(name_mapping::parse(&json)?);
                later_columns.push((reused.after_sequence_number, ColumnMatch::ById { fallback }));
            }
        }
        Ok(Self {
            later_columns,
            definition: TableDefinition { fields, partitioning, properties, comment, ..TableDefinition::default() },
            columns: ColumnMatch::ById { fallback },
            manifests: OnceCell::new(),
            writer_sequences,
            version,
            kind,
            identity,
            schema,
            snapshot,
            specs,
        })
    }

    /// The branch that a commit on this state moves.
    pub fn branch(&self) -> &str {
        if let StateKind::Branch(branch) = &self.kind { branch } else { MAIN_BRANCH }
    }

    pub fn metadata(&self) -> &Metadata {
        &self.version.metadata
    }

    pub fn storage(&self) -> &Storage {
        &self.version.storage
    }

    pub fn options(&self) -> Options<'_> {
        self.version.options()
    }

    pub fn has_row_lineage(&self) -> bool {
        self.metadata().format_version >= 3
    }

    pub fn spec(&self, id: i32) -> Result<&Arc<BoundSpec>> {
        self.specs.get(&id).ok_or_else(|| Error::corrupt(format!("the table's metadata lacks partition spec {id}")))
    }

    pub fn specs(&self) -> impl Iterator<Item = &Arc<BoundSpec>> {
        self.specs.values()
    }
}
