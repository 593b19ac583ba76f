//! The options that Java Paimon refuses only beside another, or on some tables. It cannot open a table that has them.

use boathouse_base::error::{Error, Result};

use crate::spec::options::{MIN_RETAINED_SNAPSHOTS, Options};
use crate::spec::schema::Schema;
use crate::spec::types::parse_default;

/// Each value of `scan.mode` that needs one of some other options. Java takes `scan.version` for that only in a hint.
const SCAN_STARTS: [(&str, &[&str]); 6] = [
    ("from-timestamp", &["scan.timestamp-millis", "scan.timestamp"]),
    ("from-snapshot", &["scan.snapshot-id", "scan.tag-name", "scan.watermark"]),
    ("from-snapshot-full", &["scan.snapshot-id"]),
    ("from-file-creation-time", &["scan.file-creation-time-millis"]),
    ("from-creation-timestamp", &["scan.creation-time-millis"]),
    ("incremental", &["incremental-between", "incremental-between-timestamp", "incremental-to-auto-tag"]),
];

pub fn check(schema: &Schema) -> Result<()> {
    let options = &schema.options;
    if options.is_on("streaming-read-overwrite") && !schema.has_key() {
        return Err(Error::invalid("the property 'streaming-read-overwrite' needs a primary key"));
    }
    if options.get("partition.expiration-time").is_some() && schema.file.partition_keys.is_empty() {
        return Err(Error::invalid("the property 'partition.expiration-time' needs a partitioned table"));
    }
    for field in schema.fields() {
        let (key, data_type) = (format!("fields.{}.default-value", field.name), &field.data_type);
        if let Some(text) = options.get(&key).filter(|text| parse_default(text, data_type).is_none()) {
            return Err(Error::invalid(format!("the property '{key}' is '{text}', and must fit {data_type}")));
        }
    }
    check_changelog_counts(options)?;
    check_scan_start(options)
}

/// Each count that is not set is that of the snapshots.
fn check_changelog_counts(options: &Options) -> Result<()> {
    let count = |end: &str| -> Result<Option<usize>> {
        let of_snapshots = options.positive(&format!("snapshot.num-retained.{end}"))?;
        Ok(options.positive(&format!("changelog.num-retained.{end}"))?.or(of_snapshots))
    };
    match (count("min")?.unwrap_or(MIN_RETAINED_SNAPSHOTS), count("max")?) {
        (least, Some(most)) if most < least => Err(Error::invalid(format!(
            "'changelog.num-retained.max' comes to {most}, and must not be under 'changelog.num-retained.min', which \
             comes to {least}. One that is not set is the same as for snapshots."
        ))),
        _ => Ok(()),
    }
}

fn check_scan_start(options: &Options) -> Result<()> {
    let mode = options.word("scan.mode", "default");
    let needed = SCAN_STARTS.iter().find(|(known, _)| *known == mode).map_or(&[][..], |(_, keys)| keys);
    let is_set = |key: &&&str| options.get(key).is_some();
    if let Some(key) = needed.first().filter(|_| !needed.iter().any(|key| is_set(&key))) {
        return Err(Error::invalid(format!("'scan.mode' = '{mode}' needs a property such as '{key}'")));
    }
    // Without a mode, Java takes the one that fits.
    let mut others = SCAN_STARTS.iter().flat_map(|(_, keys)| *keys).filter(|key| !needed.contains(key));
    match others.find(is_set).filter(|_| mode != "default") {
        Some(key) => Err(Error::invalid(format!("a Paimon table cannot have both 'scan.mode' = '{mode}' and '{key}'"))),
        None => Ok(()),
    }
}
