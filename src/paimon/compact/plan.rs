//! Decides what a compaction does with each file of a bucket: merge it, move it up a level, or look keys up in it.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_table::{DataFile, MergeOptions, Strategy};

use super::runs::{pick, runs_of};
use crate::scan::splits::{Member, members, sections};
use crate::spec::merging::ChangelogProducer;
use crate::spec::schema::Schema;

pub struct Plan<'a> {
    /// In key order.
    pub tasks: Vec<Task<'a>>,
    /// The runs that stay.
    pub older: Vec<Member<'a>>,
    pub level: i32,
    pub drops_retractions: bool,
    /// The changelog is to get the rows of the levels below this one. 0 for no changelog.
    pub unlogged_below: i32,
}

pub enum Task<'a> {
    /// Sections that follow each other, and become one stretch of new files.
    Merge(Vec<Vec<Member<'a>>>),
    Move(Member<'a>),
}

impl<'a> Plan<'a> {
    /// `None` if there is nothing to do.
    pub fn new(schema: &Schema, bucket: &'a [Arc<DataFile>], options: &MergeOptions) -> Result<Option<Self>> {
        let is_full = options.rewrite_all && options.strategy == Strategy::Auto;
        let mut runs = runs_of(members(bucket)?);
        let older = runs.split_off(pick(schema, &runs, if is_full { Strategy::Full } else { options.strategy })?);
        let Some(highest) = runs.last().map(|run| run.level) else { return Ok(None) };
        let top_level = schema.options.top_level()?.max(highest);
        let level = older.first().map_or(top_level, |next| (next.level - 1).max(0));
        let (producer, needs_lookup) = (schema.changelog_producer(), schema.needs_lookup());
        // A tombstone also keeps late rows out, so it goes only when the user asks, or where the format has no place for it.
        let guards_key = options.strategy != Strategy::Full
            && schema.has_sequence_field()
            && producer != ChangelogProducer::FullCompaction
            && !needs_lookup;
        let mut plan = Self {
            tasks: Vec::new(),
            drops_retractions: schema.has_vectors() || (older.is_empty() && !guards_key),
            unlogged_below: match producer {
                ChangelogProducer::Lookup => 1,
                ChangelogProducer::FullCompaction if older.is_empty() => level,
                _ => 0,
            },
            older: older.into_iter().flat_map(|run| run.files).collect(),
            level,
        };
        let can_stay = |(_, file): &Member<'_>| {
            let has_deletes = file.may_hold_tombstones() || (file.vector.is_some() && plan.older.is_empty());
            let is_looked_up =
                needs_lookup && file.level() == 0 && plan.older.iter().any(|(_, old)| old.overlaps(file));
            !(options.rewrite_all || (has_deletes && plan.drops_retractions) || is_looked_up)
        };
        let inputs: Vec<_> = runs.into_iter().flat_map(|run| run.files).collect();
        let is_optional = options.strategy == Strategy::Auto && !needs_lookup && plan.unlogged_below == 0;
        if is_optional && options.min_input_files > inputs.len().max(2) && inputs.iter().all(can_stay) {
            return Ok(None);
        }
        let ratio =
            schema.options.parsed("compaction.small-file-ratio", "a number", |text| text.parse::<f64>().ok())?;
        let small_bytes = (options.target_file_size_bytes as f64 * ratio.unwrap_or(0.7)) as u64;
        let is_large =
            |section: &[Member<'_>]| matches!(section, [it] if can_stay(it) && it.0.size_bytes >= small_bytes);
        // A level's files must not overlap, so nothing is merged across a file that stays.
        let sections = sections(inputs);
        let stretches = sections.chunk_by(|left, right| !is_large(left) && !is_large(right));
        let tasks = stretches.filter_map(|stretch| match stretch {
            [section]
                if let [only] = &section[..]
                    && can_stay(only) =>
            {
                (only.1.level() != level).then_some(Task::Move(*only))
            }
            _ => Some(Task::Merge(stretch.to_vec())),
        });
        let tasks: Vec<_> = tasks.collect();
        plan.tasks = tasks;
        Ok(Some(plan).filter(|plan| !plan.tasks.is_empty()))
    }

    pub fn rewritten(&self) -> impl Iterator<Item = &'a Arc<DataFile>> {
        let merged =
            self.tasks.iter().filter_map(|task| if let Task::Merge(sections) = task { Some(sections) } else { None });
        merged.flatten().flatten().map(|(file, _)| *file)
    }
}
