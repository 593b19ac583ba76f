//! Some rows of each run, among which are all the versions of their keys, in the order of a merge.

use super::merged_row::Column;
use super::order::{Origin, Part, Role, Version, in_order};

pub struct Step<'a> {
    pub parts: &'a [Part<'a>],
    pub columns: Vec<Column<'a>>,
    pub versions: Vec<Version<'a>>,
}

impl<'a> Step<'a> {
    /// With `has_whole_rows`, a row above level 0 has all that is older merged into it, so only the newest one counts.
    pub fn new(parts: &'a [Part<'a>], has_whole_rows: bool) -> Self {
        let column = |position| Column(parts.iter().map(|(batch, _)| batch.rows.column(position).as_ref()).collect());
        let columns = (0..parts.first().map_or(0, |(batch, _)| batch.rows.num_columns())).map(column).collect();
        let mut step = Self { parts, columns, versions: in_order(parts) };
        if has_whole_rows || parts.iter().any(|(batch, _)| batch.origin.role == Role::Older) {
            let mut kept = Vec::with_capacity(step.versions.len());
            for key in step.keys().filter(|key| key.iter().any(|version| step.origin(version).role != Role::Older)) {
                let newest = key.iter().map(|version| step.origin(version).level).filter(|level| *level > 0).min();
                let counts = |level| !has_whole_rows || level == 0 || Some(level) == newest;
                kept.extend(key.iter().filter(|version| counts(step.origin(version).level)));
            }
            step.versions = kept;
        }
        step
    }

    /// The versions of each key, from the oldest to the newest.
    pub fn keys(&self) -> impl Iterator<Item = &[Version<'a>]> + Clone {
        self.versions.chunk_by(|left, right| left.key == right.key)
    }

    pub fn origin(&self, version: &Version<'_>) -> &'a Origin {
        &self.parts[version.place.0].0.origin
    }
}
