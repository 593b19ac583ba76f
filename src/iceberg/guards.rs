//! The properties that guard a table's data in ways that we do not honour, and the changes that each refuses.

use boathouse_base::error::{Error, Result};
use boathouse_table::{MAIN_BRANCH, Operation, Properties, TableName};

use crate::properties::{DATA_PATH, FOLDER_STORAGE_PATH, OBJECT_STORAGE_PATH};
use crate::state::TableState;

const AUDIT: &str = "write.wap.enabled";
const UPSERT: &str = "write.upsert.enabled";
const UNIQUE: &str = "identifier-fields.rely";
pub const FLAGS: [&str; 3] = [AUDIT, UPSERT, UNIQUE];

const LOCATION_PROVIDER: &str = "write.location-provider.impl";
pub const PATH_PROPERTIES: [&str; 3] = [LOCATION_PROVIDER, FOLDER_STORAGE_PATH, OBJECT_STORAGE_PATH];

pub fn is_encryption(key: &str) -> bool {
    ["encryption.", "parquet.encryption.", "parquet.crypto."].iter().any(|prefix| key.starts_with(prefix))
}

/// Encryption covers manifests too, so it refuses every change.
pub fn check_unencrypted(name: &TableName, properties: &Properties) -> Result<()> {
    match properties.keys().find(|key| is_encryption(key)) {
        Some(key) => Err(Error::unsupported(format!("table {name} uses encryption ('{key}'), which is not supported"))),
        None => Ok(()),
    }
}

pub fn check(name: &TableName, state: &TableState, operation: Operation) -> Result<()> {
    let (options, properties) = (state.options(), &state.metadata().properties);
    let refuse = |key: &str, cause: &str| {
        Err(Error::unsupported(format!(
            "table {name} has the property '{key}', and Boathouse does not {cause}. Use another engine, or unset it."
        )))
    };
    // The older paths count only where the present one is not set.
    let decides = |key: &&str| *key == LOCATION_PROVIDER || !properties.contains_key(DATA_PATH);
    if let Some(key) = PATH_PROPERTIES.into_iter().filter(decides).find(|key| properties.contains_key(*key)) {
        return refuse(key, "put files where it says");
    }
    if operation == Operation::Compact {
        return Ok(());
    }
    // A write to a branch is staged already.
    if options.flag(AUDIT, false)? && state.branch() == MAIN_BRANCH {
        return refuse(AUDIT, "stage changes for an audit");
    }
    if operation == Operation::Delete {
        return Ok(());
    }
    if options.flag(UPSERT, false)? {
        return refuse(UPSERT, "replace the rows that have the same key");
    }
    if options.flag(UNIQUE, false)? && !state.schema.identifier_field_ids.is_empty() {
        return refuse(UNIQUE, "keep the identifier fields unique");
    }
    Ok(())
}
