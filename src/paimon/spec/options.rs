//! Table options, with Java's spellings and defaults.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::{FileLayout, Physical, StatsMode};
use boathouse_table::{Properties, Retention};
use parquet::basic::{Compression, GzipLevel, ZstdLevel};

pub const MIN_RETAINED_SNAPSHOTS: usize = 10;
const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Options(pub Properties);

impl Options {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The value in lower case, or `default`.
    pub fn word(&self, key: &str, default: &str) -> String {
        self.get(key).unwrap_or(default).trim().to_lowercase()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// A list of column names.
    pub fn names(&self, key: &str) -> Vec<String> {
        let names = self.get(key).unwrap_or_default().split(',').map(str::trim);
        names.filter(|name| !name.is_empty()).map(String::from).collect()
    }

    /// Those of `fields` that the option lists.
    pub fn columns<'a>(&self, fields: &'a [Field], key: &str) -> Result<Vec<&'a Field>> {
        columns_named(fields, key, self.get(key).unwrap_or_default())
    }

    pub fn parsed<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |value| Error::invalid(format!("the property '{key}' is '{value}', and must be {expected}"));
        self.get(key).map(|value| parse(&value.trim().to_lowercase()).ok_or_else(|| invalid(value))).transpose()
    }

    pub fn positive<T: FromStr + Default + PartialOrd>(&self, key: &str) -> Result<Option<T>> {
        self.parsed(key, "a whole number above 0", |text| text.parse().ok().filter(|number| *number > T::default()))
    }

    fn size_bytes(&self, key: &str) -> Result<Option<u64>> {
        self.parsed(key, "a size such as '128 mb'", |text| parse_size_bytes(text).filter(|size| *size > 0))
    }

    fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parsed(key, "a duration such as '1 h'", parse_duration)
    }

    pub fn merge_engine(&self) -> String {
        self.word("merge-engine", "deduplicate")
    }

    pub fn aggregate_function(&self, field: &Field) -> Option<&str> {
        let own = self.get(&format!("fields.{}.aggregate-function", field.name));
        own.or_else(|| self.get("fields.default-aggregate-function")).map(str::trim)
    }

    pub fn bucket_function(&self) -> String {
        self.word("bucket-function.type", "default")
    }

    pub fn ignores_deletes(&self) -> bool {
        // Java takes any of the older spellings, whatever the engine.
        let keys =
            ["ignore-delete", "first-row.ignore-delete", "deduplicate.ignore-delete", "partial-update.ignore-delete"];
        keys.iter().find(|key| self.get(key).is_some()).is_some_and(|key| self.is_on(key))
    }

    pub fn target_file_size_bytes(&self, has_key: bool) -> Result<u64> {
        Ok(self.size_bytes("target-file-size")?.unwrap_or(if has_key { 128 * MIB } else { 256 * MIB }))
    }

    /// Where a fully compacted bucket's files go.
    pub fn top_level(&self) -> Result<i32> {
        let trigger = self.positive("num-sorted-run.compaction-trigger")?.unwrap_or(5);
        Ok(self.positive::<i32>("num-levels")?.map_or(trigger, |levels| levels - 1).max(1))
    }

    pub fn manifest_merge_count(&self) -> Result<usize> {
        Ok(self.positive("manifest.merge-min-count")?.unwrap_or(30))
    }

    pub fn keys_per_dynamic_bucket(&self) -> Result<u64> {
        Ok(self.positive("dynamic-bucket.target-row-num")?.unwrap_or(2_000_000))
    }

    pub fn max_dynamic_buckets(&self) -> Result<usize> {
        let parse = |text: &str| text.parse::<i16>().ok().filter(|count| *count > 0 || *count == -1);
        let count = self.parsed("dynamic-bucket.max-buckets", "-1, or from 1 to 32767", parse)?;
        Ok(count.filter(|count| *count > 0).unwrap_or(i16::MAX) as usize)
    }

    pub fn retention(&self) -> Result<Retention> {
        let max_count = self.positive::<usize>("snapshot.num-retained.max")?;
        let min_count = self.positive::<usize>("snapshot.num-retained.min")?.unwrap_or(MIN_RETAINED_SNAPSHOTS);
        if let Some(max_count) = max_count.filter(|max_count| *max_count < min_count) {
            return Err(Error::invalid(format!(
                "the property 'snapshot.num-retained.max' is {max_count}, and must not be under \
                 'snapshot.num-retained.min', which is {min_count}"
            )));
        }
        let max_age = self.duration("snapshot.time-retained")?.unwrap_or(Duration::from_secs(3600));
        // Java moves what the changelog still needs out of an expired snapshot. We keep the snapshot for as long.
        let changelog_max = self.positive::<usize>("changelog.num-retained.max")?;
        Ok(Retention {
            max_age: max_age.max(self.duration("changelog.time-retained")?.unwrap_or_default()),
            min_count: min_count.max(self.positive("changelog.num-retained.min")?.unwrap_or_default()),
            max_count: max_count.map(|count| count.max(changelog_max.unwrap_or_default())),
        })
    }

    /// How to write files of these columns.
    pub fn layout(&self, fields: &[Field], has_key: bool) -> Result<FileLayout> {
        let counted =
            self.parsed("metadata.stats-keep-first-n-columns", "a number", |text| text.parse::<i64>().ok())?;
        let counted = counted.and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX);
        let mut stats_modes = HashMap::new();
        for (position, field) in fields.iter().enumerate() {
            let own = self.stats_mode(&format!("fields.{}.stats-mode", field.name))?;
            stats_modes.extend(own.or((position >= counted).then_some(StatsMode::None)).map(|mode| (field.id, mode)));
        }
        let has_bloom_filter = |field: &&Field| {
            let own = format!("parquet.bloom.filter.enabled#{}", field.name);
            self.is_on(if self.get(&own).is_some() { &own } else { "parquet.bloom.filter.enabled" })
        };
        let row_group_size_bytes = self.size_bytes("file.block-size")?.or(self.size_bytes("parquet.block.size")?);
        Ok(FileLayout {
            fields: fields.to_vec(),
            physical: Physical {
                annotate_variant: false,
                short_times_in_millis: true,
                time_only_in_millis: true,
                nanos_as_int96: true,
            },
            compression: self.compression()?,
            row_group_size_bytes: row_group_size_bytes.unwrap_or(128 * MIB),
            page_size_bytes: self.size_bytes("parquet.page.size")?.map(|size| size as usize),
            target_file_size_bytes: self.target_file_size_bytes(has_key)?,
            bloom_filters: fields.iter().filter(has_bloom_filter).map(|field| field.id).collect(),
            default_stats_mode: self.stats_mode("metadata.stats-mode")?.unwrap_or(StatsMode::Truncate(16)),
            stats_modes,
            shredding_mode: Default::default(),
            shredded: Default::default(),
        })
    }

    fn stats_mode(&self, key: &str) -> Result<Option<StatsMode>> {
        self.parsed(key, StatsMode::SPELLINGS, StatsMode::parse)
    }

    fn compression(&self) -> Result<Compression> {
        let parse_level = |text: &str| ZstdLevel::try_new(text.parse().ok()?).ok();
        let level = self.parsed("file.compression.zstd-level", "from 1 to 22", parse_level)?;
        let zstd = Compression::ZSTD(level.unwrap_or(ZstdLevel::try_new(1)?));
        let key = if self.get("parquet.compression").is_some() { "parquet.compression" } else { "file.compression" };
        let codec = self.parsed(key, "zstd, snappy, gzip, lz4 or none", |text| match text {
            "zstd" => Some(zstd),
            "snappy" => Some(Compression::SNAPPY),
            "gzip" => Some(Compression::GZIP(GzipLevel::default())),
            "lz4" => Some(Compression::LZ4),
            "none" | "uncompressed" => Some(Compression::UNCOMPRESSED),
            _ => None,
        })?;
        Ok(codec.unwrap_or(zstd))
    }
}

/// The columns that the option `key` lists in `names`.
pub fn columns_named<'a>(fields: &'a [Field], key: &str, names: &str) -> Result<Vec<&'a Field>> {
    let find = |name| {
        let missing = || Error::invalid(format!("the property '{key}' names '{name}', and there is no such column"));
        fields.iter().find(|field| field.name == name).ok_or_else(missing)
    };
    names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(find).collect()
}

pub fn parse_size_bytes(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let shift = match unit {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    number.checked_mul(1 << shift)
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = number_and_unit(text)?;
    let unit_ms = match unit {
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => return Some(Duration::from_nanos(number)),
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => return Some(Duration::from_micros(number)),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "minute" | "minutes" => 60_000,
        "h" | "hour" | "hours" => 3_600_000,
        "d" | "day" | "days" => 86_400_000,
        _ => return None,
    };
    number.checked_mul(unit_ms).map(Duration::from_millis)
}

fn number_and_unit(text: &str) -> Option<(u64, &str)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim()))
}
