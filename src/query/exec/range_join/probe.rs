//! Joins one partition of the right input with the left rows, a batch of pairs at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::SchemaRef;
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{Footprint, compacted};
use datafusion::common::{JoinSide, JoinType};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use futures::TryStreamExt;

use super::conditions::Conditions;
use super::index::{Index, Search};
use crate::arrays::batch_of;
use crate::exec::bounded::evaluate_in_pieces;

/// The left input, which all partitions share.
pub(super) struct BuildSide {
    rows: RecordBatch,
    index: Index,
    are_matched: Vec<AtomicBool>,
    /// The last partition to end yields the left rows that are yielded alone.
    open_partitions: AtomicUsize,
    _reservation: MemoryReservation,
}

impl BuildSide {
    pub async fn of(
        mut input: SendableRecordBatchStream,
        conditions: &Conditions,
        partition_count: usize,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let mut batches = Vec::new();
        while let Some(rows) = input.try_next().await? {
            let rows = compacted(rows)?;
            // With the copy that joins them.
            reservation.try_grow(2 * Footprint::of(&rows))?;
            batches.push(rows);
        }
        let rows = concat_batches(&input.schema(), &batches)?;
        drop(batches);
        reservation.try_resize(Footprint::of(&rows) + rows.num_rows())?;
        Ok(Self {
            index: Index::new(&conditions.indexed, &rows, &reservation)?,
            are_matched: (0..rows.num_rows()).map(|_| AtomicBool::new(false)).collect(),
            open_partitions: AtomicUsize::new(partition_count),
            rows,
            _reservation: reservation,
        })
    }
}

/// What a join yields.
#[derive(Debug)]
pub(super) struct JoinSpec {
    pub join_type: JoinType,
    pub conditions: Conditions,
    pub schema: SchemaRef,
    pub columns: Vec<ColumnIndex>,
}

impl JoinSpec {
    /// The side that a semi, anti or mark join yields. One match decides each of its rows.
    fn only_side(&self) -> Option<JoinSide> {
        use JoinType as J;
        match self.join_type {
            J::LeftSemi | J::LeftAnti | J::LeftMark => Some(JoinSide::Left),
            J::RightSemi | J::RightAnti | J::RightMark => Some(JoinSide::Right),
            J::Inner | J::Left | J::Right | J::Full => None,
        }
    }

    /// Whether a row is yielded without a row of the other side.
    fn yields_alone(&self, side: JoinSide, is_matched: bool) -> bool {
        use JoinType as J;
        match (self.join_type, side) {
            (J::Full, _) | (J::Left | J::LeftAnti, JoinSide::Left) | (J::Right | J::RightAnti, JoinSide::Right) => {
                !is_matched
            }
            (J::LeftSemi, JoinSide::Left) | (J::RightSemi, JoinSide::Right) => is_matched,
            (J::LeftMark, JoinSide::Left) | (J::RightMark, JoinSide::Right) => true,
            _ => false,
        }
    }

    /// `are_matched` has a flag for each of `rows`.
    fn alone(&self, side: JoinSide, rows: &RecordBatch, are_matched: &[bool]) -> Result<RecordBatch> {
        let yielded =
            (0..).zip(are_matched.iter().copied()).filter(|(_, is_matched)| self.yields_alone(side, *is_matched));
        let (indexes, marks): (Vec<u32>, Vec<bool>) = yielded.unzip();
        let (indexes, marks) = (UInt32Array::from(indexes), Arc::new(BooleanArray::from(marks)));
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(column, field)| match column.side {
            JoinSide::None => Ok(marks.clone() as ArrayRef),
            own if own == side => Ok(take(rows.column(column.index), &indexes, None)?),
            _ => Ok(new_null_array(field.data_type(), indexes.len())),
        });
        batch_of(&self.schema, columns.collect::<Result<_>>()?, indexes.len())
    }
}

/// A batch of right rows that is being joined.
struct Right {
    rows: RecordBatch,
    are_matched: Vec<bool>,
    /// A row, its search, and how many pairs it may add before the next row has its turn.
    open: VecDeque<(u32, Search, usize)>,
}

pub(super) struct Probe {
    spec: Arc<JoinSpec>,
    left: Arc<BuildSide>,
    batch_rows: usize,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    right: Option<Right>,
    /// The first left row that this partition has yet to yield alone.
    next_left_row: usize,
}

impl Probe {
    pub fn new(spec: Arc<JoinSpec>, left: Arc<BuildSide>, input: SendableRecordBatchStream, batch_rows: usize) -> Self {
        Self { next_left_row: left.rows.num_rows(), spec, left, batch_rows, input: Some(input), right: None }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            checkpoint()?;
            let rows = if let Some(mut right) = self.right.take() {
                if right.open.is_empty() {
                    self.spec.alone(JoinSide::Right, &right.rows, &right.are_matched)?
                } else {
                    let pairs = self.match_some(&mut right)?;
                    self.right = Some(right);
                    pairs
                }
            } else if let Some(input) = &mut self.input {
                match input.try_next().await? {
                    Some(rows) => self.begin(rows)?,
                    None => self.end(),
                }
                continue;
            } else if self.next_left_row < self.left.rows.num_rows() {
                let (start, count) =
                    (self.next_left_row, self.batch_rows.min(self.left.rows.num_rows() - self.next_left_row));
                self.next_left_row += count;
                let flags = self.left.are_matched[start..start + count].iter().map(|flag| flag.load(Ordering::Relaxed));
                self.spec.alone(JoinSide::Left, &self.left.rows.slice(start, count), &flags.collect::<Vec<_>>())?
            } else {
                return Ok(None);
            };
            if rows.num_rows() > 0 {
                return Ok(Some(rows));
            }
        }
    }

    fn begin(&mut self, rows: RecordBatch) -> Result<()> {
        let quota = if self.spec.only_side() == Some(JoinSide::Right) { 1 } else { usize::MAX };
        let open = (0..).zip(self.left.index.searches(&rows)?).map(|(row, search)| (row, search, quota)).collect();
        self.right = Some(Right { are_matched: vec![false; rows.num_rows()], rows, open });
        Ok(())
    }

    fn end(&mut self) {
        self.input = None;
        if self.left.open_partitions.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.next_left_row = 0;
        }
    }

    /// Up to a batch of the pairs that pass the inequalities, each as a place in the index and a right row.
    fn candidates(&self, right: &mut Right) -> Vec<(u32, u32)> {
        let (mut pairs, needs_one) = (Vec::new(), self.spec.only_side() == Some(JoinSide::Right));
        for _ in 0..right.open.len() {
            let room = self.batch_rows - pairs.len();
            let Some((row, mut search, quota)) = right.open.pop_front_if(|_| room > 0) else { break };
            if needs_one && right.are_matched[row as usize] {
                continue;
            }
            let (before, wanted) = (pairs.len(), quota.min(room));
            pairs.extend(
                std::iter::from_fn(|| self.left.index.advance(&mut search)).take(wanted).map(|place| (place, row)),
            );
            if pairs.len() - before == wanted {
                right.open.push_back((row, search, quota.saturating_mul(2)));
            }
        }
        pairs
    }

    /// Takes note of some matches, and gives those that are yielded as pairs.
    fn match_some(&self, right: &mut Right) -> Result<RecordBatch> {
        let (mut pairs, only_side) = (self.candidates(right), self.spec.only_side());
        if let Some(rest) = self.spec.conditions.rest.as_ref().filter(|_| !pairs.is_empty()) {
            let tested = self.joined(&pairs, &right.rows, rest.schema(), rest.column_indices())?;
            let outcomes = evaluate_in_pieces(rest.expression().as_ref(), &tested)?;
            let mut outcomes = outcomes.as_boolean_opt().into_iter().flatten();
            pairs.retain(|_| outcomes.next() == Some(Some(true)));
        }
        let needs_left_flags = [true, false].into_iter().any(|flag| self.spec.yields_alone(JoinSide::Left, flag));
        for &(place, row) in &pairs {
            right.are_matched[row as usize] = true;
            if needs_left_flags {
                self.left.are_matched[self.left.index.row_at(place) as usize].store(true, Ordering::Relaxed);
            }
            if only_side == Some(JoinSide::Left) {
                self.left.index.remove(place);
            }
        }
        match only_side {
            None => self.joined(&pairs, &right.rows, &self.spec.schema, &self.spec.columns),
            Some(_) => Ok(RecordBatch::new_empty(self.spec.schema.clone())),
        }
    }

    fn joined(
        &self,
        pairs: &[(u32, u32)],
        right: &RecordBatch,
        schema: &SchemaRef,
        columns: &[ColumnIndex],
    ) -> Result<RecordBatch> {
        let left_rows = UInt32Array::from_iter_values(pairs.iter().map(|pair| self.left.index.row_at(pair.0)));
        let right_rows = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1));
        let columns = columns.iter().map(|column| match column.side {
            JoinSide::Left => Ok(take(self.left.rows.column(column.index), &left_rows, None)?),
            _ => Ok(take(right.column(column.index), &right_rows, None)?),
        });
        batch_of(schema, columns.collect::<Result<_>>()?, pairs.len())
    }
}
