//! The options that name columns. Java cannot use a table if one of those columns is missing.

use boathouse_base::error::{Error, Result};
use boathouse_table::Properties;

use crate::spec::schema::Schema;

const FIELDS: &str = "fields.";
const BLOOM_FILTER: &str = "parquet.bloom.filter.enabled#";
/// Their values list columns.
const LISTS: &[&str] = &[
    "blob-descriptor-field",
    "blob-field",
    "blob-view-field",
    "changelog-producer.row-deduplicate-ignore-fields",
    "clustering.columns",
    "record-level.time-field",
    "partial-update.remove-record-on-sequence-group",
    "rowkind.field",
    "sequence.field",
    "sink.clustering.by-columns",
    "vector-field",
];
const PARTITION_LISTS: [&str; 2] = ["chain-table.chain-partition-keys", "manifest-sort.partition-field"];
const TIME_PATTERN: &str = "partition.timestamp-pattern";

/// The part of an option that lists columns, and where that starts in the key, unless it is the value.
fn column_list<'a>(key: &'a str, value: &'a str) -> Option<(&'a str, Option<usize>)> {
    if let Some(rest) = key.strip_prefix(FIELDS).filter(|rest| *rest != "default-aggregate-function") {
        // Java ends the name at the first dot.
        return Some((rest.split('.').next()?, Some(FIELDS.len())));
    }
    if let Some(column) = key.strip_prefix(BLOOM_FILTER) {
        return Some((column, Some(BLOOM_FILTER.len())));
    }
    if let ["file-index", kind, column, _] = key.split('.').collect::<Vec<_>>()[..] {
        return Some((column, Some("file-index.".len() + kind.len() + 1)));
    }
    let is_index = (key.starts_with("file-index.") || key.starts_with("pk-")) && key.ends_with(".columns");
    (is_index || (LISTS.contains(&key) && !value.is_empty())).then_some((value, None))
}

/// A file index may name one key of a map, as in `tags[site]`.
fn column_of(entry: &str) -> &str {
    entry.split_once('[').map_or(entry, |(column, _)| column).trim()
}

pub fn check_columns_exist(schema: &Schema) -> Result<()> {
    for (key, value) in &schema.options.0 {
        let Some((list, _)) = column_list(key, value) else { continue };
        let is_missing = |name: &&str| schema.fields().iter().all(|field| field.name != *name);
        let missing =
            if key.starts_with(BLOOM_FILTER) { Some(list) } else { list.split(',').map(column_of).find(is_missing) };
        let members =
            value.split(',').map(column_of).filter(|_| key.ends_with(".sequence-group") && is_missing(&value.as_str()));
        if let Some(name) = missing.filter(|_| is_missing(&list)).or_else(|| members.clone().find(is_missing)) {
            return Err(Error::invalid(format!(
                "the property '{key}' names the column '{name}', which the table would not have. Correct or unset it."
            )));
        }
    }
    check_partition_columns(schema)
}

/// A partition column is never renamed or dropped.
fn check_partition_columns(schema: &Schema) -> Result<()> {
    let (options, columns) = (&schema.options, &schema.file.partition_keys);
    let listed = PARTITION_LISTS.iter().flat_map(|key| options.names(key).into_iter().map(move |name| (*key, name)));
    // A name ends where Java finds a column, so `$month01` is the month and a day.
    let variables = options
        .get(TIME_PATTERN)
        .into_iter()
        .flat_map(|pattern| pattern.match_indices('$').map(|(at, _)| &pattern[at + 1..]));
    let unknown = variables.filter(|rest| !columns.iter().any(|column| rest.starts_with(column.as_str())));
    let unknown =
        unknown.map(|rest| (TIME_PATTERN, rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()));
    match listed.filter(|(_, name)| !columns.contains(name)).chain(unknown).next() {
        Some((key, name)) => Err(Error::invalid(format!(
            "the property '{key}' names '{name}', which is not a partition column. Correct or unset it."
        ))),
        None => Ok(()),
    }
}

pub fn rename_column(options: Properties, from: &str, to: &str) -> Properties {
    let rename = |entry: &str| if column_of(entry) == from { entry.replacen(from, to, 1) } else { entry.into() };
    let renamed = |key: &str, list: &str| match list {
        _ if list == from => to.into(),
        // This option takes one name, whatever characters are in it.
        _ if key.starts_with(BLOOM_FILTER) => list.into(),
        _ => list.split(',').map(rename).collect::<Vec<_>>().join(","),
    };
    let options = options.into_iter().map(|(key, value)| match column_list(&key, &value) {
        Some((list, Some(start))) => {
            let value = if key.ends_with(".sequence-group") { renamed(&key, &value) } else { value.clone() };
            (format!("{}{}{}", &key[..start], renamed(&key, list), &key[start + list.len()..]), value)
        }
        Some((list, None)) => (key.clone(), renamed(&key, list)),
        None => (key, value),
    });
    options.collect()
}
