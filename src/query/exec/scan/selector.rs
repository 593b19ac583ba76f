//! Picks the rows of a batch that are live and meet the scan's conditions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use boathouse_base::error::Result;
use boathouse_datafile::read::Packed;

use super::SplitReader;
use super::conditions::Condition;
use super::deletes::DeleteFilter;

/// A join's or a sort's condition is worth testing if it keeps at most one row in this many.
const MIN_OPTIONAL_GAIN: usize = 3;
/// Such a condition is judged once it has been tested on this many rows.
const TRIAL_ROWS: usize = 4096;

/// Consecutive rows of a split, or some of them.
pub(super) struct Rows {
    pub positions: Range<u64>,
    /// Which of `positions` are still there. `None` if all are.
    pub kept: Option<BooleanBuffer>,
    /// For each column that is read from a file, its values in the kept rows if it has been read yet.
    pub columns: Vec<Option<Packed>>,
}

impl Rows {
    pub fn new(positions: Range<u64>, columns: impl IntoIterator<Item = Option<ArrayRef>>) -> Self {
        Self { positions, kept: None, columns: columns.into_iter().map(|values| values.map(Packed::Plain)).collect() }
    }

    /// The number of rows, with those that were dropped.
    pub fn span(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }

    pub fn count(&self) -> usize {
        self.kept.as_ref().map_or(self.span(), BooleanBuffer::count_set_bits)
    }

    pub fn kept_positions(&self) -> Vec<i64> {
        let start = self.positions.start as i64;
        match &self.kept {
            Some(kept) => kept.set_indices().map(|index| start + index as i64).collect(),
            None => (start..self.positions.end as i64).collect(),
        }
    }

    /// Takes the kept rows of columns that have all.
    pub fn add_unfiltered(&mut self, columns: Vec<(usize, Packed)>) -> Result<()> {
        let filter = self.kept.clone().map(|kept| FilterBuilder::new(&BooleanArray::new(kept, None)));
        let filter = filter.map(|filter| if columns.len() > 1 { filter.optimize() } else { filter }.build());
        for (column, values) in columns {
            self.columns[column] = Some(match &filter {
                Some(filter) => values.filter(filter)?,
                None => values,
            });
        }
        Ok(())
    }
}

pub(super) struct Selector {
    reader: Arc<SplitReader>,
    deletes: Arc<DeleteFilter>,
    trials: Vec<Trial>,
}

struct Trial {
    condition: Condition,
    tested_rows: usize,
    passed_rows: usize,
}

impl Selector {
    pub fn new(reader: &Arc<SplitReader>, deletes: &Arc<DeleteFilter>) -> Self {
        let trial = |condition: &Condition| Trial { condition: condition.clone(), tested_rows: 0, passed_rows: 0 };
        Self { reader: reader.clone(), deletes: deletes.clone(), trials: reader.conditions.iter().map(trial).collect() }
    }

    /// The columns that it looks at. Some may come twice.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.trials.iter().flat_map(|trial| trial.condition.columns.iter().copied()).chain(self.deletes.columns())
    }

    pub fn has_conditions(&self) -> bool {
        !self.trials.is_empty()
    }

    /// Also drops the columns that only it needs.
    pub fn select(&mut self, mut rows: Rows) -> Result<Rows> {
        let mut kept = self.deletes.live(&rows.columns, &rows.positions)?;
        let mut count = kept.count_set_bits();
        for trial in &mut self.trials {
            if count == 0 {
                break;
            }
            match trial.condition.narrow(&mut rows.columns, &kept) {
                Ok(passed) => kept = passed,
                // A join's key may fail for a row that is dropped before it reaches the join.
                Err(_) if trial.condition.is_optional => {}
                Err(error) => return Err(error),
            }
            trial.tested_rows += count;
            count = kept.count_set_bits();
            trial.passed_rows += count;
        }
        self.trials.retain(|trial| {
            let is_judged = trial.condition.is_optional && trial.tested_rows >= TRIAL_ROWS;
            !is_judged || trial.passed_rows * MIN_OPTIONAL_GAIN <= trial.tested_rows
        });
        self.reader.counters.rows_filtered.add(rows.span() - count);
        rows.kept = (count < rows.span()).then_some(kept);
        let columns = rows.columns.iter_mut().enumerate().filter_map(|(column, values)| Some((column, values.take()?)));
        let wanted = columns.filter(|(column, _)| count > 0 && self.reader.is_output(*column)).collect();
        rows.add_unfiltered(wanted)?;
        Ok(rows)
    }
}
