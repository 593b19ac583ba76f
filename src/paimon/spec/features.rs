//! The features that keep us from reading a table, or from writing to it, each by its name.

use boathouse_base::error::{Error, Result};

use super::merging::ChangelogProducer;
use super::schema::{Bucketing, Schema};

/// Options that we honour only at this value, which is also their default. An empty one must not be set.
const NEEDED_FOR_READING: [(&str, &str); 4] =
    [("branch", "main"), ("scan.fallback-branch", ""), ("scan.primary-branch", ""), ("chain-table.enabled", "false")];

const NEEDED_WITHOUT_KEY: [(&str, &str); 4] =
    [("merge-engine", "deduplicate"), ("sequence.field", ""), ("rowkind.field", ""), ("changelog-producer", "none")];

const NEEDED_FOR_WRITING: [(&str, &str); 6] = [
    ("sequence.snapshot-ordering", "false"),
    ("row-tracking.enabled", "false"),
    ("data-evolution.enabled", "false"),
    ("file.format", "parquet"),
    ("manifest.format", "avro"),
    ("metadata.iceberg.storage", "disabled"),
];

fn setting(schema: &Schema, key: &str) -> String {
    format!("'{key}' = '{}'", schema.options.get(key).unwrap_or_default())
}

fn first_unmet(schema: &Schema, needs: &[(&str, &str)]) -> Option<String> {
    let (key, _) = needs.iter().find(|(key, value)| schema.options.word(key, value) != *value)?;
    Some(setting(schema, key))
}

fn unreadable(schema: &Schema) -> Option<String> {
    if !matches!(schema.options.word("type", "table").as_str(), "table" | "materialized-table") {
        return Some(setting(schema, "type"));
    }
    first_unmet(schema, &NEEDED_FOR_READING)
}

/// The option by which a map column is stored as something other than a Parquet map.
pub fn map_layout(schema: &Schema) -> Option<&str> {
    let is_set = |key: &&str| key.ends_with(".map.storage-layout") && schema.options.word(key, "") != "default";
    schema.options.0.keys().map(String::as_str).find(is_set)
}

fn unwritable(schema: &Schema) -> Option<String> {
    let options = &schema.options;
    if let Some(feature) = unreadable(schema).or_else(|| first_unmet(schema, &NEEDED_FOR_WRITING)) {
        return Some(feature);
    }
    if schema.bucketing == Bucketing::Postponed {
        return Some(setting(schema, "bucket"));
    }
    if !matches!(options.bucket_function().as_str(), "default" | "mod") {
        return Some(setting(schema, "bucket-function.type"));
    }
    if let Some(feature) = first_unmet(schema, &NEEDED_WITHOUT_KEY).filter(|_| !schema.has_key()) {
        return Some(format!("{feature} and no primary key"));
    }
    if !matches!(options.merge_engine().as_str(), "deduplicate" | "partial-update" | "aggregation" | "first-row") {
        return Some(setting(schema, "merge-engine"));
    }
    if ChangelogProducer::parse(&options.word("changelog-producer", "none")).is_none() {
        return Some(setting(schema, "changelog-producer"));
    }
    map_layout(schema).map(|key| setting(schema, key))
}

pub fn check_readable(schema: &Schema) -> Result<()> {
    refuse(unreadable(schema), "read")
}

pub fn check_writable(schema: &Schema) -> Result<()> {
    refuse(unwritable(schema), "write")
}

fn refuse(feature: Option<String>, verb: &str) -> Result<()> {
    let refusal = |feature| Error::unsupported(format!("Boathouse cannot {verb} a Paimon table with {feature}"));
    feature.map(refusal).map_or(Ok(()), Err)
}
