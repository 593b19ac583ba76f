//! The records of manifest lists, manifests and index manifests.

use boathouse_base::error::Result;
use boathouse_table::Fingerprint;
use boathouse_table::avro::{Reader, Shape, Writer};

use super::avro::Record;

pub const ADD: i32 = 0;
pub const DELETE: i32 = 1;

pub const HASH_INDEX: &str = "HASH";
pub const VECTORS_INDEX: &str = "DELETION_VECTORS";

/// The `_FILE_SOURCE` of a file of new rows, and that of one whose rows were stored before.
pub const WRITTEN: i32 = 0;
pub const REWRITTEN: i32 = 1;

/// What the allocator adds to the dozen parts of an entry.
const ALLOCATION_BYTES: usize = 192;

/// Bounds and null counts of some columns. The bounds are serialized rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats {
    pub min_values: Vec<u8>,
    pub max_values: Vec<u8>,
    pub null_counts: Option<Vec<Option<i64>>>,
}

impl Stats {
    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        let mut stats = Self::default();
        reader.record(shape, |reader, field, shape| {
            match &*field.name {
                "_MIN_VALUES" => stats.min_values = reader.bytes(shape)?.into(),
                "_MAX_VALUES" => stats.max_values = reader.bytes(shape)?.into(),
                "_NULL_COUNTS" => {
                    stats.null_counts =
                        Some(reader.array(shape, |reader, shape| unless_null(shape, || reader.long(shape)))?)
                }
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(stats)
    }

    fn encode(&self, out: &mut Writer) {
        out.bytes(&self.min_values);
        out.bytes(&self.max_values);
        out.optional(self.null_counts.as_deref(), |out, counts| {
            out.array(counts, |out, count| out.optional(*count, Writer::long));
        });
    }

    fn size_bytes(&self) -> usize {
        self.min_values.len() + self.max_values.len() + self.null_counts.as_deref().map_or(0, size_of_val)
    }
}

fn unless_null<T>(shape: &Shape, read: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    (!matches!(shape, Shape::Null)).then(read).transpose()
}

/// A manifest, as a manifest list describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManifestMeta {
    pub name: String,
    pub size_bytes: i64,
    pub added_count: i64,
    pub deleted_count: i64,
    pub partition_stats: Stats,
    pub schema_id: i64,
    pub extra_files: Option<Vec<String>>,
}

impl ManifestMeta {
    pub fn entry_count(&self) -> i64 {
        self.added_count.saturating_add(self.deleted_count)
    }
}

impl Record for ManifestMeta {
    const SCHEMA: &'static str = include_str!("avro_schemas/manifest_list.avsc");
    const REQUIRED: &'static [&'static str] =
        &["_FILE_NAME", "_FILE_SIZE", "_NUM_ADDED_FILES", "_NUM_DELETED_FILES", "_PARTITION_STATS", "_SCHEMA_ID"];

    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        let mut meta = Self::default();
        reader.record(shape, |reader, field, shape| {
            match &*field.name {
                "_FILE_NAME" => meta.name = reader.string(shape)?,
                "_FILE_SIZE" => meta.size_bytes = reader.long(shape)?,
                "_NUM_ADDED_FILES" => meta.added_count = reader.long(shape)?,
                "_NUM_DELETED_FILES" => meta.deleted_count = reader.long(shape)?,
                "_PARTITION_STATS" => meta.partition_stats = Stats::decode(reader, shape)?,
                "_SCHEMA_ID" => meta.schema_id = reader.long(shape)?,
                "_EXTRA_FILES" => meta.extra_files = Some(reader.array(shape, Reader::string)?),
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(meta)
    }

    fn encode(&self, out: &mut Writer) {
        out.long(2);
        out.bytes(&self.name);
        out.long(self.size_bytes);
        out.long(self.added_count);
        out.long(self.deleted_count);
        self.partition_stats.encode(out);
        out.long(self.schema_id);
        out.optional(self.extra_files.as_deref(), Writer::strings);
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.partition_stats.size_bytes()
    }
}

/// The addition or the removal of a data file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub kind: i32,
    pub partition: Vec<u8>,
    pub bucket: i32,
    pub total_buckets: i32,
    pub file: FileMeta,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileMeta {
    pub name: String,
    pub size_bytes: i64,
    pub row_count: i64,
    pub min_key: Vec<u8>,
    pub max_key: Vec<u8>,
    pub key_stats: Stats,
    pub value_stats: Stats,
    pub min_sequence: i64,
    pub max_sequence: i64,
    pub schema_id: i64,
    pub level: i32,
    pub extra_files: Vec<String>,
    pub created_at_ms: Option<i64>,
    pub tombstone_count: Option<i64>,
    pub embedded_index: Option<Vec<u8>>,
    /// [`WRITTEN`] or [`REWRITTEN`].
    pub source: Option<i32>,
    /// The columns of `value_stats`, if they are not all of the file's.
    pub stats_columns: Option<Vec<String>>,
    pub external_path: Option<String>,
    pub first_row_id: Option<i64>,
    /// The file's columns, if they are not all of its schema's.
    pub written_columns: Option<Vec<String>>,
}

impl FileMeta {
    pub fn without_stats(&self) -> Self {
        Self {
            key_stats: Stats::default(),
            value_stats: Stats::default(),
            stats_columns: Some(Vec::new()),
            ..self.clone()
        }
    }

    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        let mut file = Self::default();
        reader.record(shape, |reader, field, shape| {
            match &*field.name {
                "_FILE_NAME" => file.name = reader.string(shape)?,
                "_FILE_SIZE" => file.size_bytes = reader.long(shape)?,
                "_ROW_COUNT" => file.row_count = reader.long(shape)?,
                "_MIN_KEY" => file.min_key = reader.bytes(shape)?.into(),
                "_MAX_KEY" => file.max_key = reader.bytes(shape)?.into(),
                "_KEY_STATS" => file.key_stats = Stats::decode(reader, shape)?,
                "_VALUE_STATS" => file.value_stats = Stats::decode(reader, shape)?,
                "_MIN_SEQUENCE_NUMBER" => file.min_sequence = reader.long(shape)?,
                "_MAX_SEQUENCE_NUMBER" => file.max_sequence = reader.long(shape)?,
                "_SCHEMA_ID" => file.schema_id = reader.long(shape)?,
                "_LEVEL" => file.level = reader.int(shape)?,
                "_EXTRA_FILES" => file.extra_files = reader.array(shape, Reader::string)?,
                "_CREATION_TIME" => file.created_at_ms = Some(reader.long(shape)?),
                "_DELETE_ROW_COUNT" => file.tombstone_count = Some(reader.long(shape)?),
                "_EMBEDDED_FILE_INDEX" => file.embedded_index = Some(reader.bytes(shape)?.into()),
                "_FILE_SOURCE" => file.source = Some(reader.int(shape)?),
                "_VALUE_STATS_COLS" => file.stats_columns = Some(reader.array(shape, Reader::string)?),
                "_EXTERNAL_PATH" => file.external_path = Some(reader.string(shape)?),
                "_FIRST_ROW_ID" => file.first_row_id = Some(reader.long(shape)?),
                "_WRITE_COLS" => file.written_columns = Some(reader.array(shape, Reader::string)?),
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(file)
    }
}

impl Entry {
    /// What a removal must repeat of an addition to cancel it.
    pub fn key(&self) -> Fingerprint {
        let FileMeta { name, level, extra_files, embedded_index, external_path, .. } = &self.file;
        Fingerprint::of(&(name, level, self.bucket, &self.partition, extra_files, embedded_index, external_path))
    }

    pub fn removal(&self) -> Self {
        Self { kind: DELETE, ..self.clone() }
    }
}

impl Record for Entry {
    const SCHEMA: &'static str = include_str!("avro_schemas/manifest.avsc");
    const REQUIRED: &'static [&'static str] = &[
        "_KIND",
        "_PARTITION",
        "_BUCKET",
        "_TOTAL_BUCKETS",
        "_FILE",
        "_FILE_NAME",
        "_FILE_SIZE",
        "_ROW_COUNT",
        "_MIN_KEY",
        "_MAX_KEY",
        "_MIN_SEQUENCE_NUMBER",
        "_MAX_SEQUENCE_NUMBER",
        "_SCHEMA_ID",
        "_LEVEL",
        "_EXTRA_FILES",
    ];

    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        let mut entry = Self::default();
        reader.record(shape, |reader, field, shape| {
            match &*field.name {
                "_KIND" => entry.kind = reader.int(shape)?,
                "_PARTITION" => entry.partition = reader.bytes(shape)?.into(),
                "_BUCKET" => entry.bucket = reader.int(shape)?,
                "_TOTAL_BUCKETS" => entry.total_buckets = reader.int(shape)?,
                "_FILE" => entry.file = FileMeta::decode(reader, shape)?,
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(entry)
    }

    fn encode(&self, out: &mut Writer) {
        let file = &self.file;
        out.long(2);
        out.long(self.kind);
        out.bytes(&self.partition);
        out.long(self.bucket);
        out.long(self.total_buckets);
        out.bytes(&file.name);
        out.long(file.size_bytes);
        out.long(file.row_count);
        out.bytes(&file.min_key);
        out.bytes(&file.max_key);
        file.key_stats.encode(out);
        file.value_stats.encode(out);
        out.long(file.min_sequence);
        out.long(file.max_sequence);
        out.long(file.schema_id);
        out.long(file.level);
        out.strings(&file.extra_files);
        out.optional(file.created_at_ms, Writer::long);
        out.optional(file.tombstone_count, Writer::long);
        out.optional(file.embedded_index.as_ref(), Writer::bytes);
        out.optional(file.source, Writer::long);
        out.optional(file.stats_columns.as_deref(), Writer::strings);
        out.optional(file.external_path.as_ref(), Writer::bytes);
        out.optional(file.first_row_id, Writer::long);
        out.optional(file.written_columns.as_deref(), Writer::strings);
    }

    fn size_bytes(&self) -> usize {
        let file = &self.file;
        let keys = self.partition.len() + file.min_key.len() + file.max_key.len();
        size_of::<Self>()
            + ALLOCATION_BYTES
            + file.name.len()
            + keys
            + file.key_stats.size_bytes()
            + file.value_stats.size_bytes()
    }
}

/// One bucket's key hashes, or deletion vectors for some of its files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IndexEntry {
    pub kind: i32,
    pub partition: Vec<u8>,
    pub bucket: i32,
    pub index_type: String,
    pub name: String,
    pub size_bytes: i64,
    pub row_count: i64,
    pub vectors: Option<Vec<VectorRange>>,
    pub external_path: Option<String>,
}

/// Where a data file's deletion vector lies in an index file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VectorRange {
    pub data_file: String,
    pub offset: i32,
    pub size_bytes: i32,
    pub cardinality: Option<i64>,
}

impl VectorRange {
    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        let mut range = Self::default();
        reader.record(shape, |reader, field, shape| {
            match &*field.name {
                "f0" => range.data_file = reader.string(shape)?,
                "f1" => range.offset = reader.int(shape)?,
                "f2" => range.size_bytes = reader.int(shape)?,
                "_CARDINALITY" => range.cardinality = Some(reader.long(shape)?),
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(range)
    }
}

impl Record for IndexEntry {
    const SCHEMA: &'static str = include_str!("avro_schemas/index_manifest.avsc");
    const REQUIRED: &'static [&'static str] =
        &["_KIND", "_PARTITION", "_BUCKET", "_INDEX_TYPE", "_FILE_NAME", "_FILE_SIZE", "_ROW_COUNT"];

    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        let mut entry = Self::default();
        reader.record(shape, |reader, field, shape| {
            match &*field.name {
                "_KIND" => entry.kind = reader.int(shape)?,
                "_PARTITION" => entry.partition = reader.bytes(shape)?.into(),
                "_BUCKET" => entry.bucket = reader.int(shape)?,
                "_INDEX_TYPE" => entry.index_type = reader.string(shape)?,
                "_FILE_NAME" => entry.name = reader.string(shape)?,
                "_FILE_SIZE" => entry.size_bytes = reader.long(shape)?,
                "_ROW_COUNT" => entry.row_count = reader.long(shape)?,
                "_DELETIONS_VECTORS_RANGES" | "_DELETION_VECTORS_RANGES" => {
                    entry.vectors = Some(reader.array(shape, VectorRange::decode)?)
                }
                "_EXTERNAL_PATH" => entry.external_path = Some(reader.string(shape)?),
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(entry)
    }

    fn encode(&self, out: &mut Writer) {
        out.long(1);
        out.long(self.kind);
        out.bytes(&self.partition);
        out.long(self.bucket);
        out.bytes(&self.index_type);
        out.bytes(&self.name);
        out.long(self.size_bytes);
        out.long(self.row_count);
        out.optional(self.vectors.as_deref(), |out, ranges| {
            out.array(ranges, |out, range| {
                out.optional(Some(range), |out, range| {
                    out.bytes(&range.data_file);
                    out.long(range.offset);
                    out.long(range.size_bytes);
                    out.optional(range.cardinality, Writer::long);
                });
            });
        });
        out.optional(self.external_path.as_ref(), Writer::bytes);
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.partition.len() + self.name.len() + self.vectors.as_ref().map_or(0, Vec::len) * 128
    }
}
