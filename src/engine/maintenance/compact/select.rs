//! Chooses the files to compact, from table metadata alone.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_table::{DataFile, FileGroup, Split, SplitFilter};

use super::options::Options;

/// Splits whose rows go into the same outputs.
pub struct Run {
    pub kind: RunKind,
    pub splits: Vec<Split>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    /// Files of one partition, in any order.
    Partition,
    /// Neighbours in a bucket whose rows keep their order.
    Ordered,
    /// A whole bucket of a primary-key table.
    Keyed,
    /// Files of earlier partition specs, whose rows must be partitioned anew.
    OlderSpec,
}

impl Run {
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.splits.iter().flat_map(Split::files)
    }
}

pub struct Selector<'a> {
    pub options: Options,
    pub filter: Option<&'a SplitFilter>,
    pub has_primary_key: bool,
    pub spec_id: i32,
}

impl Selector<'_> {
    pub fn runs(&self, splits: &[Split]) -> Vec<Run> {
        let mut runs = Vec::new();
        for (kind, group) in self.groups(splits) {
            let run = |splits: &[&Split]| Run { kind, splits: splits.iter().map(|&split| split.clone()).collect() };
            match kind {
                RunKind::Keyed if group.iter().any(|split| self.is_wanted(split)) => runs.push(run(&group)),
                RunKind::Keyed => {}
                RunKind::Ordered => runs.extend(group.split(|split| !self.is_candidate(split)).map(run)),
                RunKind::Partition | RunKind::OlderSpec => {
                    runs.push(run(&group.into_iter().filter(|split| self.is_candidate(split)).collect::<Vec<_>>()));
                }
            }
        }
        runs.retain(|run| self.is_worthwhile(run));
        runs
    }

    /// In the order of their first splits.
    fn groups<'s>(&self, splits: &'s [Split]) -> Vec<(RunKind, Vec<&'s Split>)> {
        let mut groups = Vec::new();
        let mut positions: HashMap<Option<&FileGroup>, usize> = HashMap::new();
        for split in splits {
            let Some(group) = split.files().first().map(|file| &file.group) else { continue };
            let kind = match group.bucket {
                _ if self.has_primary_key => RunKind::Keyed,
                _ if group.spec_id != self.spec_id => RunKind::OlderSpec,
                Some(_) => RunKind::Ordered,
                None => RunKind::Partition,
            };
            let position = *positions.entry((kind != RunKind::OlderSpec).then_some(group)).or_insert_with(|| {
                groups.push((kind, Vec::new()));
                groups.len() - 1
            });
            groups[position].1.push(split);
        }
        groups
    }

    fn is_wanted(&self, split: &Split) -> bool {
        self.filter.is_none_or(|filter| filter(split))
    }

    fn is_candidate(&self, split: &Split) -> bool {
        let qualifies = |file: &Arc<DataFile>| self.options.is_small(file.size_bytes) || !file.delete_keys.is_empty();
        (self.options.rewrite_all || split.files().iter().any(qualifies)) && self.is_wanted(split)
    }

    fn is_worthwhile(&self, run: &Run) -> bool {
        let mut mergeable_count = 0;
        for split in &run.splits {
            let files = split.files();
            let is_merged = run.kind == RunKind::Keyed && matches!(split, Split::Merged(_));
            // A file that needs merging on its own holds tombstones.
            let has_deletes = files.iter().any(|file| !file.delete_keys.is_empty()) || (is_merged && files.len() == 1);
            if has_deletes || self.options.rewrite_all {
                return true;
            }
            mergeable_count += files.iter().filter(|file| is_merged || self.options.is_small(file.size_bytes)).count();
        }
        mergeable_count >= self.options.min_input_files.max(2)
    }
}
