//! A snapshot's summary: its operation, and the counts that other engines show and plan with.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_table::{Change, Operation, Properties};

use crate::spec::manifest::{Content, ContentFile};
use crate::spec::metadata::Snapshot;

/// Holds [`Change::id`].
pub const COMMIT_ID: &str = "boathouse.commit-id";

type Measure = fn(&ContentFile) -> u64;

/// What is counted, under which keys for the added and the removed files, and whether there is a running total.
const COUNTERS: [(&str, &str, bool, Measure); 9] = [
    ("data-files", "deleted", true, |file| (file.content == Content::Data).into()),
    ("records", "deleted", true, |file| rows_of(file, Content::Data)),
    ("files-size", "removed", true, |file| file.content_size_bytes.unwrap_or(file.size_bytes)),
    ("delete-files", "removed", true, |file| (file.content != Content::Data).into()),
    ("position-deletes", "removed", true, |file| rows_of(file, Content::PositionDeletes)),
    ("equality-deletes", "removed", true, |file| rows_of(file, Content::EqualityDeletes)),
    ("dvs", "removed", false, |file| file.is_vector().into()),
    ("position-delete-files", "removed", false, |file| {
        (file.content == Content::PositionDeletes && !file.is_vector()).into()
    }),
    ("equality-delete-files", "removed", false, |file| (file.content == Content::EqualityDeletes).into()),
];

fn rows_of(file: &ContentFile, content: Content) -> u64 {
    if file.content == content { file.record_count } else { 0 }
}

pub fn summarize(
    change: &Change,
    added: &[Arc<ContentFile>],
    removed: &[Arc<ContentFile>],
    parent: Option<&Snapshot>,
) -> Properties {
    let partitions: HashSet<_> = added.iter().chain(removed).map(|file| (file.spec_id, &file.partition)).collect();
    let mut summary = Properties::from([
        ("operation".into(), operation(change).into()),
        ("changed-partition-count".into(), partitions.len().to_string()),
        (COMMIT_ID.into(), change.id.to_string()),
    ]);
    for (name, removed_prefix, has_total, measure) in COUNTERS {
        let [more, less] =
            [added, removed].map(|files| files.iter().map(|file| measure(file)).fold(0, u64::saturating_add));
        for (prefix, count) in [("added", more), (removed_prefix, less)] {
            if count > 0 {
                summary.insert(format!("{prefix}-{name}"), count.to_string());
            }
        }
        // A total that the parent lacks stays unknown.
        let key = format!("total-{name}");
        let before = parent.map_or(Some(0), |parent| u64::try_from(parent.total(&key)?).ok());
        if let Some(total) = before.filter(|_| has_total).and_then(|total| total.checked_add(more)?.checked_sub(less)) {
            summary.insert(key, total.to_string());
        }
    }
    summary
}

/// Other writers' conflict checks skip snapshots by this word, so it follows what the snapshot holds.
fn operation(change: &Change) -> &'static str {
    match change.operation {
        Operation::Compact => "replace",
        _ if change.added.is_empty() => "delete",
        Operation::Overwrite => "overwrite",
        _ if change.removed.is_empty() && change.deleted.is_empty() => "append",
        _ => "overwrite",
    }
}
