//! The options that name columns. Java cannot use a table if one of those columns is missing.

use boathouse_base::error::{Error, Result};
use boathouse_table::Properties;

use crate::spec::schema::Schema;

const FIELDS: &str = "fields.";
const BLOOM_FILTER: &str = "parquet.bloom.filter.enabled#";
/// Their values list columns.
const LISTS: [&str; 7] = [
    "blob-field",
    "changelog-producer.row-deduplicate-ignore-fields",
    "clustering.columns",
    "record-level.time-field",
    "partial-update.remove-record-on-sequence-group",
    "rowkind.field",
    "sequence.field",
];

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
    ((LISTS.contains(&key) && !value.is_empty()) || (key.starts_with("file-index.") && key.ends_with(".columns")))
        .then_some((value, None))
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
    Ok(())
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
