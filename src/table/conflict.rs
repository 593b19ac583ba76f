//! Decides whether a change still holds after the commits that came before it.

use std::collections::HashMap;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;

use crate::{Change, DataFile, Split, TableRef};

/// Compares the two states' files, so it needs nothing of a format's history.
pub(super) async fn check_still_applies(base: &TableRef, latest: &TableRef, change: &Change) -> Result<()> {
    let conflict = |cause: String| Err(Error::conflict(format!("{cause} in {}. Nothing was written.", base.name())));
    if !change.added.is_empty()
        && let Some(field) = newly_required(&base.definition().fields, &latest.definition().fields)
    {
        return conflict(format!("column '{}' became NOT NULL", field.name));
    }
    let is_blind = change.removed.is_empty() && change.deleted.is_empty() && change.reads.is_none();
    if is_blind {
        return Ok(());
    }
    // Filters and rewrites were worked out for the old columns.
    if latest.definition().fields != base.definition().fields {
        return conflict("another statement changed the columns".into());
    }

    let (before, after) = (base.splits().await?, latest.splits().await?);
    let (files_before, files_after) = (by_location(&before), by_location(&after));
    let mut touched = change.removed.iter().chain(change.deleted.iter().map(|(file, _)| file));
    if let Some(file) = touched.find(|file| !is_unchanged_in(&files_after, file)) {
        return conflict(format!("another commit changed the file {}", file.location));
    }
    let Some(was_read) = &change.reads else { return Ok(()) };
    let differs = |splits: &[Split], other: &Files<'_>| {
        splits.iter().any(|split| !split.files().iter().all(|file| is_unchanged_in(other, file)) && was_read(split))
    };
    if differs(&before, &files_after) || differs(&after, &files_before) {
        return conflict("another commit changed rows that this statement may have read".into());
    }
    Ok(())
}

type Files<'a> = HashMap<&'a str, &'a DataFile>;

fn by_location(splits: &[Split]) -> Files<'_> {
    splits.iter().flat_map(Split::files).map(|file| (file.location.as_str(), file.as_ref())).collect()
}

fn is_unchanged_in(files: &Files<'_>, file: &DataFile) -> bool {
    files.get(file.location.as_str()).is_some_and(|other| other.delete_keys == file.delete_keys)
}

/// A field that rows written as `written` may leave NULL, and that `latest` requires.
fn newly_required<'a>(
    written: impl IntoIterator<Item = &'a Field> + Clone,
    latest: impl IntoIterator<Item = &'a Field>,
) -> Option<&'a Field> {
    latest.into_iter().find_map(|field| match written.clone().into_iter().find(|old| old.id == field.id) {
        None => (!field.nullable && field.initial_default.is_none()).then_some(field),
        Some(old) if old.nullable && !field.nullable => Some(field),
        Some(old) => newly_required(old.data_type.children(), field.data_type.children()),
    })
}
