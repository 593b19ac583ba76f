//! The table properties that we honour, with their defaults.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::{
    FileLayout, Inference, InferenceLimits, NewestFile, Physical, Shredded, ShreddingMode, StatsMode,
};
use boathouse_table::{Operation, Properties, Retention, RowChanges};
use parquet::basic::{Compression, GzipLevel, ZstdLevel};

use crate::guards;
use crate::spec::name_mapping;
use crate::spec::schema::columns;

/// Not stored among the properties, though users set and see it as one.
pub const FORMAT_VERSION: &str = "format-version";
pub const COMMENT: &str = "comment";
/// New at each CREATE OR REPLACE, which keeps the table's UUID.
pub const REPLACEMENT_ID: &str = "boathouse.replacement-id";
/// Followed by the name of a commit token's writer. Properties outlive every engine's expiry, and commit with the snapshot.
pub const WRITER_SEQUENCE: &str = "boathouse.writer.";
pub const NAME_MAPPING: &str = "schema.name-mapping.default";
pub const CODEC: &str = "write.parquet.compression-codec";
pub const DELETE_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
pub const DATA_PATH: &str = "write.data.path";
/// Java's older names for [`DATA_PATH`].
pub const FOLDER_STORAGE_PATH: &str = "write.folder-storage.path";
pub const OBJECT_STORAGE_PATH: &str = "write.object-storage.path";
pub const METADATA_PATH: &str = "write.metadata.path";
/// The properties whose value is a folder.
pub const FOLDER_PROPERTIES: [&str; 4] = [DATA_PATH, METADATA_PATH, FOLDER_STORAGE_PATH, OBJECT_STORAGE_PATH];
pub const DELETE_MODE: &str = "write.delete.mode";
pub const UPDATE_MODE: &str = "write.update.mode";
pub const MERGE_MODE: &str = "write.merge.mode";
/// Each is followed by a column's name.
pub const COLUMN_METRICS: &str = "write.metadata.metrics.column.";
pub const COLUMN_BLOOM_FILTER: &str = "write.parquet.bloom-filter-enabled.column.";

pub const DEFAULT_TARGET_FILE_SIZE_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy)]
pub struct Options<'a>(pub &'a Properties);

pub struct MergePolicy {
    pub enabled: bool,
    pub min_count: usize,
    pub target_size_bytes: u64,
}

impl Options<'_> {
    /// Refuses a value that would fail a later statement.
    pub fn validate(self, fields: &[Field]) -> Result<()> {
        for operation in [Operation::Delete, Operation::Update, Operation::Merge] {
            self.row_changes(operation)?;
        }
        self.0.get(NAME_MAPPING).map(|json| name_mapping::parse(json)).transpose()?;
        self.layout(fields.to_vec())?;
        self.file_format()?;
        self.shredding_mode(None)?;
        guards::FLAGS.iter().try_for_each(|key| self.flag(key, false).map(drop))?;
        self.may_delete_files()?;
        self.deletes_old_metadata()?;
        self.kept_metadata_files()?;
        self.gzips_metadata()?;
        self.merge_policy()?;
        self.max_ref_age_ms()?;
        self.retention().map(drop)
    }

    pub fn layout(self, fields: Vec<Field>) -> Result<FileLayout> {
        const DEFAULT_METRICS: &str = "write.metadata.metrics.default";
        let max_inferred = self.number("write.metadata.metrics.max-inferred-column-defaults", 0)?.unwrap_or(100);
        let default_mode = self.stats_mode(DEFAULT_METRICS)?;
        let (mut stats_modes, mut bloom_filters) = (HashMap::new(), Vec::new());
        let leaves = columns(&fields).into_iter().filter(|(_, field)| field.data_type.children().is_empty());
        for (index, (name, field)) in leaves.enumerate() {
            let past_limit = (default_mode.is_none() && index >= max_inferred).then_some(StatsMode::None);
            if let Some(mode) = self.stats_mode(&format!("{COLUMN_METRICS}{name}"))?.or(past_limit) {
                stats_modes.insert(field.id, mode);
            }
            if self.flag(&format!("{COLUMN_BLOOM_FILTER}{name}"), false)? {
                bloom_filters.push(field.id);
            }
        }
        Ok(FileLayout {
            fields,
            physical: Physical {
                annotate_variant: true,
                short_times_in_millis: false,
                time_only_in_millis: false,
                nanos_as_int96: false,
            },
            compression: self.compression()?,
            row_group_size_bytes: self.number("write.parquet.row-group-size-bytes", 1)?.unwrap_or(128 << 20),
            page_size_bytes: self.number("write.parquet.page-size-bytes", 1)?,
            target_file_size_bytes: self.target_file_size_bytes()?,
            bloom_filters,
            default_stats_mode: default_mode.unwrap_or(StatsMode::Truncate(16)),
            stats_modes,
            shredding_mode: ShreddingMode::Unstated,
            shredded: Shredded::new(),
        })
    }

    pub fn target_file_size_bytes(self) -> Result<u64> {
        Ok(self.number("write.target-file-size-bytes", 1)?.unwrap_or(DEFAULT_TARGET_FILE_SIZE_BYTES))
    }

    fn compression(self) -> Result<Compression> {
        const LEVEL: &str = "write.parquet.compression-level";
        let bad_level = |_| self.refusal(LEVEL, "a level that the codec has");
        Ok(match self.word(CODEC, &["zstd", "snappy", "gzip", "lz4", "lz4_raw", "brotli", "uncompressed", "none"])? {
            "zstd" => Compression::ZSTD(ZstdLevel::try_new(self.number(LEVEL, 1)?.unwrap_or(1)).map_err(bad_level)?),
            "gzip" => Compression::GZIP(GzipLevel::try_new(self.number(LEVEL, 0)?.unwrap_or(6)).map_err(bad_level)?),
            "snappy" => Compression::SNAPPY,
            "lz4" | "lz4_raw" => Compression::LZ4_RAW,
            "brotli" => Compression::BROTLI(Default::default()),
            _ => Compression::UNCOMPRESSED,
        })
    }

    fn stats_mode(self, key: &str) -> Result<Option<StatsMode>> {
        self.parsed(key, StatsMode::SPELLINGS, StatsMode::parse)
    }

    /// The format of new data files in lower case, and the property that decides it.
    pub fn file_format(self) -> Result<(&'static str, &'static str)> {
        let key = if self.0.contains_key("write-format") { "write-format" } else { "write.format.default" };
        Ok((self.word(key, &["parquet", "orc", "avro"])?, key))
    }

    /// For the layout of data files.
    pub fn shredding_mode(self, newest_file: Option<NewestFile>) -> Result<ShreddingMode> {
        let mut limits = InferenceLimits::default();
        limits.sample_rows =
            self.number("write.parquet.variant-inference-buffer-size", 1)?.unwrap_or(limits.sample_rows);
        Ok(match self.parsed("write.parquet.shred-variants", "true or false", |text| text.parse().ok())? {
            Some(true) => Inference::mode(limits, newest_file),
            Some(false) => ShreddingMode::Fixed,
            None => ShreddingMode::Unstated,
        })
    }

    pub fn row_changes(self, operation: Operation) -> Result<RowChanges> {
        let key = match operation {
            Operation::Update => UPDATE_MODE,
            Operation::Merge => MERGE_MODE,
            _ => DELETE_MODE,
        };
        let mode = self.word(key, &["copy-on-write", "merge-on-read"])?;
        Ok(if mode == "copy-on-write" { RowChanges::Rewrite } else { RowChanges::Positions })
    }

    pub fn may_delete_files(self) -> Result<bool> {
        self.flag("gc.enabled", true)
    }

    pub fn deletes_old_metadata(self) -> Result<bool> {
        self.flag(DELETE_OLD_METADATA, false)
    }

    pub fn kept_metadata_files(self) -> Result<usize> {
        Ok(self.number("write.metadata.previous-versions-max", 0)?.unwrap_or(100).max(1))
    }

    pub fn gzips_metadata(self) -> Result<bool> {
        Ok(self.word("write.metadata.compression-codec", &["none", "gzip"])? == "gzip")
    }

    pub fn merge_policy(self) -> Result<MergePolicy> {
        Ok(MergePolicy {
            enabled: self.flag("commit.manifest-merge.enabled", true)?,
            min_count: self.number("commit.manifest.min-count-to-merge", 0)?.unwrap_or(32),
            target_size_bytes: self.number("commit.manifest.target-size-bytes", 1)?.unwrap_or(8 << 20),
        })
    }

    pub fn max_ref_age_ms(self) -> Result<Option<i64>> {
        self.number("history.expire.max-ref-age-ms", 1)
    }

    pub fn retention(self) -> Result<Retention> {
        let max_age_ms = self.number("history.expire.max-snapshot-age-ms", 0)?;
        Ok(Retention {
            max_age: max_age_ms.map_or(Duration::from_hours(5 * 24), Duration::from_millis),
            min_count: self.number("history.expire.min-snapshots-to-keep", 1)?.unwrap_or(1),
            max_count: None,
        })
    }

    /// Where new files of one kind go: the folder that `key` names, or else `default` in the table's.
    pub fn folder(self, key: &str, location: &str, default: &str) -> String {
        self.0.get(key).map_or_else(|| format!("{location}/{default}"), |path| path.trim_end_matches('/').into())
    }

    pub fn flag(self, key: &str, default: bool) -> Result<bool> {
        Ok(self.parsed(key, "true or false", |text| text.parse().ok())?.unwrap_or(default))
    }

    fn number<T: FromStr + PartialOrd + From<u8>>(self, key: &str, least: u8) -> Result<Option<T>> {
        let expected = format!("a whole number from {least} up");
        self.parsed(key, &expected, |text| text.parse().ok().filter(|number| *number >= least.into()))
    }

    /// The first choice is the default.
    fn word(self, key: &str, choices: &[&'static str]) -> Result<&'static str> {
        let expected = format!("one of {}", choices.join(", "));
        let chosen = self.parsed(key, &expected, |text| choices.iter().copied().find(|choice| *choice == text))?;
        Ok(chosen.unwrap_or(choices[0]))
    }

    fn parsed<T>(self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let parse = |text: &String| parse(&text.trim().to_lowercase()).ok_or_else(|| self.refusal(key, expected));
        self.0.get(key).map(parse).transpose()
    }

    fn refusal(self, key: &str, expected: &str) -> Error {
        let value = self.0.get(key).map_or("", String::as_str);
        Error::invalid(format!("the table property '{key}' is '{value}', but must be {expected}"))
    }
}
