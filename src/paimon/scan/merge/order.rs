//! The order of a merge: by key, and then from a key's oldest version to its newest.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int8Array, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::row::{Row, RowConverter, Rows, SortField};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::Footprint;
use boathouse_base::schema::Field;

use super::function::Inputs;
use super::is_retraction;
use super::merged_row::Place;
use crate::spec::schema::{Schema, row_kind_field, sequence_field};

pub struct MergeOrder {
    key: SortKey,
    /// The columns of `sequence.field`, which count before the sequence number.
    user_sequence: Option<SortKey>,
    sequence_position: usize,
    kind_position: usize,
}

impl MergeOrder {
    pub fn new(schema: &Schema, inputs: &mut Inputs) -> Result<Self> {
        let options = &schema.options;
        let order = |text: &str| ["ascending", "descending"].iter().position(|order| *order == text);
        let descending = options.parsed("sequence.field.sort-order", "ascending or descending", order)? == Some(1);
        let user_sequence = match &options.columns(schema.fields(), "sequence.field")?[..] {
            [] => None,
            fields => Some(SortKey::new(fields, descending, inputs)?),
        };
        Ok(Self {
            // Rows repeat their keys among their values, and some writers store no `_KEY_` columns.
            key: SortKey::new(&schema.key.fields.iter().collect::<Vec<_>>(), false, inputs)?,
            user_sequence,
            sequence_position: inputs.position_of(&sequence_field()),
            kind_position: inputs.position_of(&row_kind_field()),
        })
    }

    pub fn has_user_sequence(&self) -> bool {
        self.user_sequence.is_some()
    }

    pub fn prepare(&self, rows: RecordBatch, origin: Origin) -> Result<SortedBatch> {
        let location = &origin.location;
        let mut needed = self.key.positions.iter().chain([&self.sequence_position, &self.kind_position]);
        if needed.any(|&position| rows.column(position).null_count() > 0) {
            return Err(Error::corrupt(format!("file {location}: a row has no key, sequence number or kind")));
        }
        let keys = self.key.of(&rows)?;
        let has_distinct_keys = keys.iter().is_sorted_by(|left, right| left < right);
        if !has_distinct_keys && !keys.iter().is_sorted() {
            return Err(unsorted(location));
        }
        let user_sequences = self.user_sequence.as_ref().map(|key| key.of(&rows)).transpose()?;
        let kinds: Int8Array = rows.column(self.kind_position).as_primitive().clone();
        Ok(SortedBatch {
            is_merged: has_distinct_keys && !kinds.values().iter().any(|kind| is_retraction(*kind)),
            positions: None,
            size_bytes: Footprint::of(&rows) + keys.size() + user_sequences.as_ref().map_or(0, Rows::size),
            sequences: rows.column(self.sequence_position).as_primitive().clone(),
            kinds,
            rows,
            keys,
            user_sequences,
            origin,
        })
    }
}

struct SortKey {
    positions: Vec<usize>,
    converter: RowConverter,
}

impl SortKey {
    fn new(fields: &[&Field], descending: bool, inputs: &mut Inputs) -> Result<Self> {
        let options = SortOptions { descending, nulls_first: true };
        let sort_fields = fields.iter().map(|field| SortField::new_with_options(field.data_type.to_arrow(), options));
        let positions = fields.iter().map(|field| inputs.position_of(field)).collect();
        Ok(Self { positions, converter: RowConverter::new(sort_fields.collect())? })
    }

    fn of(&self, rows: &RecordBatch) -> Result<Rows> {
        let columns: Vec<_> = self.positions.iter().map(|&position| rows.column(position).clone()).collect();
        Ok(self.converter.convert_columns(&columns)?)
    }
}

/// Rows in key order, ready to be compared.
pub struct SortedBatch {
    pub rows: RecordBatch,
    pub size_bytes: usize,
    keys: Rows,
    user_sequences: Option<Rows>,
    sequences: Int64Array,
    kinds: Int8Array,
    pub origin: Origin,
    /// Whether each key comes once, and as no retraction.
    is_merged: bool,
    positions: Option<UInt64Array>,
}

/// Some rows of a batch.
pub type Part<'a> = (&'a SortedBatch, Range<usize>);

#[derive(Clone)]
pub struct Origin {
    /// The file to name in errors.
    pub location: Arc<str>,
    pub level: i32,
    pub role: Role,
}

impl Origin {
    pub fn of_write() -> Self {
        Self { location: "of the new rows".into(), level: 0, role: Role::New }
    }
}

/// Why a merge reads some rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// They are merged, and no changelog has them yet.
    New,
    /// They are merged, and the changelog has them.
    Logged,
    /// They are looked up: a key that has only these gives no row.
    Older,
}

impl SortedBatch {
    /// With the rows' positions in their file.
    pub fn at(self, positions: UInt64Array) -> Self {
        Self { size_bytes: self.size_bytes + 8 * positions.len(), positions: Some(positions), ..self }
    }

    pub fn position(&self, row: usize) -> u64 {
        self.positions.as_ref().map_or(row as u64, |positions| positions.value(row))
    }

    pub fn whole(&self) -> Part<'_> {
        (self, 0..self.rows.num_rows())
    }

    pub fn last_key(&self) -> Option<Row<'_>> {
        self.keys.iter().next_back()
    }

    /// How many rows have a key below `limit`. With no limit, all do.
    pub fn rows_below(&self, limit: Option<Row<'_>>) -> usize {
        let (mut low, mut high) = (0, self.keys.num_rows());
        while low < high {
            let middle = low.midpoint(high);
            if limit.is_none_or(|limit| self.keys.row(middle) < limit) { low = middle + 1 } else { high = middle }
        }
        low
    }

    pub fn check_follows(&self, previous: &Self) -> Result<()> {
        if previous.last_key() <= self.keys.iter().next() { Ok(()) } else { Err(unsorted(&self.origin.location)) }
    }
}

fn unsorted(location: &str) -> Error {
    Error::corrupt(format!("file {location}: its rows are not in key order"))
}

/// One of the stored rows of a key.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub key: Row<'a>,
    sequence: i64,
    pub kind: i8,
    pub place: Place,
}

impl Version<'_> {
    pub fn is_retraction(&self) -> bool {
        is_retraction(self.kind)
    }
}

/// The parts in key order, if their rows need no merging. None is empty.
pub fn chained<'a>(parts: &[Part<'a>]) -> Option<Vec<Part<'a>>> {
    if !parts.iter().all(|(batch, _)| batch.is_merged && batch.origin.role != Role::Older) {
        return None;
    }
    let (mut parts, first) = (parts.to_vec(), |(batch, rows): &Part<'a>| batch.keys.row(rows.start));
    parts.sort_by_key(first);
    parts.is_sorted_by(|(batch, rows), next| batch.keys.row(rows.end - 1) < first(next)).then_some(parts)
}

/// Of two with one sequence number, as the halves of an update can be, the retraction is first.
pub fn in_order<'a>(parts: &[Part<'a>]) -> Vec<Version<'a>> {
    let mut versions = Vec::with_capacity(parts.iter().map(|(_, rows)| rows.len()).sum());
    for (index, (batch, rows)) in parts.iter().enumerate() {
        versions.extend(rows.clone().map(|row| Version {
            key: batch.keys.row(row),
            sequence: batch.sequences.value(row),
            kind: batch.kinds.value(row),
            place: (index, row),
        }));
    }
    let age = |version: &Version<'_>| {
        let (index, row) = version.place;
        (parts[index].0.user_sequences.as_ref().map(|rows| rows.row(row)), version.sequence, !version.is_retraction())
    };
    // The stable sort finds the runs that are in order already, and only merges them.
    versions.sort_by(|left, right| left.key.cmp(&right.key).then_with(|| age(left).cmp(&age(right))));
    versions
}
