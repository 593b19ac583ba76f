//! Compares each key's row before and after its new versions.
//!
//! That gives a changelog, the stored rows that deletion vectors must hide, and proof that a statement does what it says.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DynComparator, Int8Array, RecordBatch, make_comparator};
use arrow::compute::interleave_record_batch;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BATCH_ROWS;
use futures::stream::BoxStream;

use super::function::merges_to_null;
use super::order::{Part, Version};
use super::runs::{self, SortedRun};
use super::step::Step;
use super::{FileReader, INSERT, MergeFunction, Role, TOMBSTONE, UPDATE_AFTER, UPDATE_BEFORE, is_retraction, kinds_of};
use crate::spec::schema::Schema;

pub struct Comparison {
    /// One [for storage](MergeFunction::for_storage).
    pub function: Arc<MergeFunction>,
    pub schema: Arc<Schema>,
    pub logs: bool,
    /// Fails unless each key ends up as its new version, of which it has one.
    pub verifies: bool,
}

#[derive(Default)]
pub struct Changes {
    /// What the keys have become, retractions included.
    pub rows: Vec<RecordBatch>,
    pub changelog: Vec<RecordBatch>,
    /// The files and positions of the versions of [`Role::Older`] that `rows` take the place of.
    pub superseded: Vec<(Arc<str>, u64)>,
}

impl Comparison {
    pub fn run(self, runs: Vec<SortedRun>, reader: &FileReader) -> BoxStream<'static, Result<Changes>> {
        runs::steps(runs, &reader.pool, move |parts| self.step(parts))
    }

    fn step(&self, parts: &[Part<'_>]) -> Result<Changes> {
        let (step, mut changes) = (self.function.step(parts), Changes::default());
        let is_older = |version: &&Version<'_>| step.origin(version).role == Role::Older;
        let mut keys: Vec<_> = step.keys().collect();
        if self.schema.is_first_row() && !self.verifies {
            keys.retain(|key| !key.iter().any(|version| is_older(&version)));
        }
        let place = |version: &Version<'_>| {
            (step.origin(version).location.clone(), parts[version.place.0].0.position(version.place.1))
        };
        changes.superseded = keys.iter().copied().flatten().filter(is_older).map(place).collect();
        for keys in keys.chunks(BATCH_ROWS) {
            let after = self.function.rows_of(&step, keys)?;
            if self.verifies {
                self.verify(&step, keys, &after)?;
            }
            if self.schema.combines_versions() {
                self.check_not_null(&after)?;
            }
            if self.logs {
                changes.changelog.extend(self.log(&step, keys, &after)?);
            }
            changes.rows.push(after);
        }
        Ok(changes)
    }

    fn log(&self, step: &Step<'_>, keys: &[&[Version<'_>]], after: &RecordBatch) -> Result<Option<RecordBatch>> {
        const BEFORE: usize = 0;
        const AFTER: usize = 1;
        // For each key with new versions: its row in `after`, and its row in `before` if it had one.
        let (mut changed, mut old_versions, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
        let is_old = |version: &&Version<'_>| step.origin(version).role != Role::New;
        for (row, key) in keys.iter().enumerate().filter(|(_, key)| !key.iter().all(|version| is_old(&version))) {
            let start = old_versions.len();
            old_versions.extend(key.iter().filter(is_old));
            let range = Some(start..old_versions.len()).filter(|range| !range.is_empty());
            changed.push((row, range.as_ref().map(|_| ranges.len())));
            ranges.extend(range);
        }
        let before = self.function.rows_of(step, &Vec::from_iter(ranges.into_iter().map(|it| &old_versions[it])))?;

        let options = &self.schema.options;
        let ignored = options.names("changelog-producer.row-deduplicate-ignore-fields");
        let compared = (0..self.schema.fields().len()).filter(|&it| !ignored.contains(&self.schema.fields()[it].name));
        let comparators = match options.is_on("changelog-producer.row-deduplicate") {
            true => Some(comparators(&before, after, compared)?),
            false => None,
        };
        let is_same = |old, new| comparators.as_ref().is_some_and(|all| all.iter().all(|(_, it)| it(old, new).is_eq()));
        let (is_first_row, mut log) = (self.schema.is_first_row(), Vec::new());
        for (new, old) in changed {
            match (old.filter(|&old| is_live(&before, old)), is_live(after, new)) {
                (None, true) => log.push(((AFTER, new), INSERT)),
                (Some(old), false) => log.push(((BEFORE, old), TOMBSTONE)),
                (Some(old), true) if !is_first_row && !is_same(old, new) => {
                    log.extend([((BEFORE, old), UPDATE_BEFORE), ((AFTER, new), UPDATE_AFTER)]);
                }
                _ => {}
            }
        }
        if log.is_empty() {
            return Ok(None);
        }
        let (places, kinds): (Vec<_>, Vec<_>) = log.into_iter().unzip();
        let (schema, mut columns, _) = interleave_record_batch(&[&before, after], &places)?.into_parts();
        columns.splice(columns.len() - 1.., [Arc::new(Int8Array::from(kinds)) as _]);
        Ok(Some(RecordBatch::try_new(schema, columns)?))
    }

    fn check_not_null(&self, rows: &RecordBatch) -> Result<()> {
        let has_null = |column: &ArrayRef| (0..column.len()).any(|row| column.is_null(row) && is_live(rows, row));
        let mut required = self
            .schema
            .fields()
            .iter()
            .zip(rows.columns())
            .filter(|(field, it)| !field.nullable && it.null_count() > 0);
        required.find(|(_, column)| has_null(column)).map_or(Ok(()), |(field, _)| Err(merges_to_null(&field.name)))
    }

    fn verify(&self, step: &Step<'_>, keys: &[&[Version<'_>]], after: &RecordBatch) -> Result<()> {
        let versions = keys.iter().copied().flatten().filter(|version| step.origin(version).role == Role::New);
        let said = self.function.rows_of(step, &Vec::from_iter(versions.map(std::slice::from_ref)))?;
        if said.num_rows() != keys.len() {
            return Err(Error::internal("a statement changes a key twice"));
        }
        // Where whole rows win or lose, the sequence number tells which did.
        let (fields, engine) = (self.schema.fields(), self.schema.options.merge_engine());
        let compared = if self.schema.combines_versions() { 0..fields.len() } else { fields.len()..fields.len() + 1 };
        let comparators = comparators(&said, after, compared)?;
        for row in 0..keys.len() {
            let differing = comparators.iter().find(|(_, compare)| compare(row, row).is_ne());
            let cause = match (is_live(&said, row), is_live(after, row), differing) {
                (false, false, _) | (true, true, None) => continue,
                (true, true, Some((column, _))) if *column < fields.len() => {
                    format!("the merge engine {engine} would give column '{}' another value", fields[*column].name)
                }
                _ if self.schema.has_sequence_field() => "a stored row or delete is later in 'sequence.field'".into(),
                _ => format!("the merge engine {engine} would keep the stored row"),
            };
            return Err(Error::unsupported(format!(
                "this statement cannot leave a row as it says: {cause}. INSERT hands rows to the merge engine, and \
                 INSERT OVERWRITE replaces them. Nothing was written."
            )));
        }
        Ok(())
    }
}

fn is_live(rows: &RecordBatch, row: usize) -> bool {
    !is_retraction(kinds_of(rows).value(row))
}

fn comparators(
    left: &RecordBatch,
    right: &RecordBatch,
    columns: impl Iterator<Item = usize>,
) -> Result<Vec<(usize, DynComparator)>> {
    columns.map(|it| Ok((it, make_comparator(left.column(it), right.column(it), Default::default())?))).collect()
}
