//! The options that guard a table's data in ways that we do not honour, and the changes that each refuses.
//!
//! Unlike those in [`super::features`], they do not change how stored rows are read, so ALTER may unset them.

use boathouse_base::error::{Error, Result};
use boathouse_table::Operation;

use super::options::Options;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Write(Operation),
    Rollback,
    Replace,
    Expire,
    Tag,
}

/// Why `key` refuses the action, as what we do not do.
fn refusal(options: &Options, key: &str, action: Action) -> Option<&'static str> {
    use Operation::{Compact, Delete};
    let commits = matches!(action, Action::Write(_) | Action::Rollback | Action::Replace);
    let adds_rows = matches!(action, Action::Write(operation) if !matches!(operation, Delete | Compact));
    let (is_on, value) = (options.is_on(key), options.word(key, ""));
    let (applies, cause) = match key {
        _ if value.is_empty() => return None,
        // A job may choose its own strategy, so only the table's `none` switches the paths off.
        "data-file.external-paths" => {
            (commits && options.word("data-file.external-paths.strategy", "") != "none", "put files where it says")
        }
        "query-auth.enabled" => (commits && is_on, "ask a catalog for permission"),
        "pk-clustering-override" => (commits && is_on, "sort files by other columns than the key"),
        "commit.callbacks" => (commits, "run callbacks"),
        "tag.callbacks" => (action == Action::Tag, "run callbacks"),
        "delete.force-produce-changelog" => (action == Action::Write(Delete) && is_on, "write a changelog"),
        "upsert-key" => (adds_rows, "replace the rows that have the same key"),
        "partition.timestamp-format.strict" => (adds_rows && is_on, "check the format of partition values"),
        "tag.automatic-creation" => (action == Action::Expire && value != "none", "tag snapshots before they expire"),
        _ if key.starts_with("commit.strict-mode.") => (commits, "check commits in that mode"),
        _ if is_encryption(key) => {
            (commits && !matches!(value.as_str(), "plaintext" | "none" | "false"), "encrypt files")
        }
        _ => return None,
    };
    applies.then_some(cause)
}

fn is_encryption(key: &str) -> bool {
    key == "encryption"
        || ["encryption.", "parquet.encryption.", "parquet.crypto."].iter().any(|prefix| key.starts_with(prefix))
}

pub fn check(options: &Options, action: Action) -> Result<()> {
    check_keys(options, options.0.keys(), action)
}

/// Refuses a CREATE or an ALTER that would keep us from inserting rows. Guards that the table had before may stay.
pub fn check_none_added(old: Option<&Options>, new: &Options) -> Result<()> {
    let insert = Action::Write(Operation::Append);
    let is_new = |key: &&String| old.is_none_or(|old| refusal(old, key, insert).is_none());
    check_keys(new, new.0.keys().filter(is_new), insert)
}

fn check_keys<'a>(options: &Options, mut keys: impl Iterator<Item = &'a String>, action: Action) -> Result<()> {
    match keys.find_map(|key| Some((key, refusal(options, key, action)?))) {
        Some((key, cause)) => Err(Error::unsupported(format!(
            "the property '{key}' is set, and Boathouse does not {cause}. Use another engine, or unset it."
        ))),
        None => Ok(()),
    }
}
