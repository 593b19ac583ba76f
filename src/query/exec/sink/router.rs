//! Finds each row's group, and sends it either straight to that group's file or through the sorter.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{SortOptions, cast, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use boathouse_base::error::{Error, Result};
use boathouse_table::{FileGroup, Provenance, Routes, TableWriter};
use datafusion::common::ScalarValue;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::SortKey;

/// Groups are numbered as they are first seen.
pub(super) type GroupId = u32;

/// A sort key is the group's id, then the sorted columns, and last these bytes, which put equals in their input order.
const TIE_BREAK_BYTES: usize = 8;
const ROW_NUMBER_BITS: u32 = 44;
const PARTITION_BITS: u32 = 18;

/// The table's columns and the writer's extra ones.
#[derive(Default)]
pub(super) struct Input {
    pub columns: Vec<ArrayRef>,
    /// From 0 to 3. Among the rows of one key, a higher rank wins whatever the order.
    pub ranks: Option<Vec<u8>>,
    /// Where the rows were in the input, if they have been shuffled since.
    pub places: Option<UInt64Array>,
    /// Which rows are of [`Provenance::Stored`], if any is.
    pub are_stored: Option<BooleanArray>,
}

impl Input {
    pub fn new(batch: RecordBatch) -> Self {
        Self { columns: batch.into_parts().1, ..Self::default() }
    }
}

/// The rows that may share a file.
pub(super) type Group = (FileGroup, Provenance);

#[derive(Default)]
pub(super) struct Routed {
    pub direct: Vec<(GroupId, RecordBatch)>,
    /// With the sort key as a last column.
    pub to_sort: Option<RecordBatch>,
}

/// Where an input stream has got to.
pub(super) struct Cursor(u64);

impl Cursor {
    pub fn new(partition: usize) -> Self {
        Self((partition as u64) << ROW_NUMBER_BITS)
    }

    /// The next row's place.
    pub fn advance(&mut self) -> u64 {
        self.0 += 1;
        self.0 - 1
    }
}

/// The sort keys of rows that have been given them.
pub(super) fn keys(batch: &RecordBatch) -> &LargeBinaryArray {
    batch.column(batch.num_columns() - 1).as_binary()
}

pub(super) fn group_of(key: &[u8]) -> GroupId {
    key.first_chunk().map_or(0, |id| GroupId::from_be_bytes(*id))
}

pub(super) fn without_tie_break(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(TIE_BREAK_BYTES)]
}

pub(super) fn rank_of(key: &[u8]) -> u8 {
    let tie_break = key.last_chunk::<TIE_BREAK_BYTES>().map_or(0, |bytes| u64::from_be_bytes(*bytes));
    (tie_break >> (PARTITION_BITS + ROW_NUMBER_BITS)) as u8
}

#[derive(Default)]
struct Groups {
    ids: HashMap<Box<[u8]>, GroupId>,
    all: Vec<Group>,
}

/// Shared by the tasks of one sink.
pub(super) struct Router {
    writer: Arc<dyn TableWriter>,
    pub schema: SchemaRef,
    pub keyed_schema: SchemaRef,
    /// Of the rows in a group's files. With no keys it is the table's sort order, or else the input's.
    order: Vec<SortKey>,
    pub follows_sort_order: bool,
    /// The groups with a lower id skip the sorter.
    direct_groups: GroupId,
    is_fixed: bool,
    groups: Mutex<Groups>,
}

impl Router {
    /// With a `fixed` group, every row goes there.
    pub fn new(
        writer: Arc<dyn TableWriter>,
        schema: SchemaRef,
        order: Vec<SortKey>,
        fixed: Option<Group>,
        max_open_files: usize,
    ) -> Self {
        let key = Arc::new(Field::new("$key", DataType::LargeBinary, false));
        let follows_sort_order = order.is_empty() && writer.has_sort_order();
        Self {
            writer,
            follows_sort_order,
            keyed_schema: Arc::new(Schema::new([&schema.fields()[..], &[key]].concat())),
            schema,
            direct_groups: if order.is_empty() && !follows_sort_order { max_open_files as GroupId } else { 0 },
            order,
            is_fixed: fixed.is_some(),
            groups: Mutex::new(Groups { ids: HashMap::default(), all: fixed.into_iter().collect() }),
        }
    }

    pub fn group(&self, id: GroupId) -> Result<Group> {
        self.groups.lock().all.get(id as usize).cloned().ok_or_else(|| Error::internal("a row is in no known group"))
    }

    pub async fn route(&self, input: Input, cursor: &mut Cursor) -> Result<Routed> {
        if input.columns.first().is_none_or(|column| column.is_empty()) {
            return Ok(Routed::default());
        }
        if input.columns.len() != self.schema.fields().len() {
            return Err(Error::internal("the rows given to the sink do not have the table's columns"));
        }
        let typed =
            input.columns.iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let rows = RecordBatch::try_new(self.schema.clone(), typed.collect::<Result<_, _>>()?)?;
        let ids = if self.is_fixed {
            vec![0; rows.num_rows()]
        } else {
            let are_stored = input.are_stored.as_ref().filter(|_| self.writer.separates_inserts());
            self.ids(self.writer.route(&rows).await?, are_stored, rows.num_rows())?
        };
        if self.direct_groups == 0 {
            return Ok(Routed { direct: Vec::new(), to_sort: Some(self.keyed(rows, &ids, Some(&input), cursor)?) });
        }
        if ids[0] < self.direct_groups && ids.iter().all(|id| *id == ids[0]) {
            return Ok(Routed { direct: vec![(ids[0], rows)], to_sort: None });
        }

        let mut picks = vec![Vec::new(); self.direct_groups as usize + 1];
        for (row, id) in (0u32..).zip(&ids) {
            picks[(*id).min(self.direct_groups) as usize].push(row);
        }
        let mut routed = Routed::default();
        for (id, picks) in (0..).zip(picks).filter(|(_, picks)| !picks.is_empty()) {
            let picks = UInt32Array::from(picks);
            let picked = take_record_batch(&rows, &picks)?;
            if id < self.direct_groups {
                routed.direct.push((id, picked));
            } else {
                let ids: Vec<_> = picks.values().iter().map(|&row| ids[row as usize]).collect();
                routed.to_sort = Some(self.keyed(picked, &ids, None, cursor)?);
            }
        }
        Ok(routed)
    }

    fn ids(&self, routes: Routes, are_stored: Option<&BooleanArray>, row_count: usize) -> Result<Vec<GroupId>> {
        let Some(keys) = group_keys(&routes, are_stored)? else {
            return Ok(vec![self.id(&[], &routes, None, 0)?; row_count]);
        };
        let mut known = HashMap::default();
        let mut ids = Vec::with_capacity(row_count);
        for (row, key) in keys.iter().enumerate() {
            ids.push(match known.entry(key.data()) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => *entry.insert(self.id(key.data(), &routes, are_stored, row)?),
            });
        }
        Ok(ids)
    }

    fn id(&self, key: &[u8], routes: &Routes, are_stored: Option<&BooleanArray>, row: usize) -> Result<GroupId> {
        let mut groups = self.groups.lock();
        if let Some(id) = groups.ids.get(key) {
            return Ok(*id);
        }
        let partition = routes.partition.iter().map(|values| ScalarValue::try_from_array(values, row));
        let bucket = routes.buckets.as_ref().map(|buckets| buckets.value(row));
        let id = groups.all.len() as GroupId;
        let group = FileGroup { spec_id: routes.spec_id, partition: partition.collect::<Result<_, _>>()?, bucket };
        let is_stored = are_stored.is_some_and(|are_stored| are_stored.value(row));
        groups.all.push((group, if is_stored { Provenance::Stored } else { Provenance::Inserted }));
        groups.ids.insert(key.into(), id);
        Ok(id)
    }

    fn keyed(
        &self,
        rows: RecordBatch,
        ids: &[GroupId],
        input: Option<&Input>,
        cursor: &mut Cursor,
    ) -> Result<RecordBatch> {
        let keys = self.order.iter().map(|key| Ok((key.values(&rows)?, key.options)));
        let keys = if self.follows_sort_order { self.writer.sort_values(&rows) } else { keys.collect() };
        let sorted = encode(keys?.into_iter())?;
        let value = |row: usize| sorted.as_ref().map_or(&[][..], |sorted| sorted.row(row).data());
        let offsets = OffsetBuffer::<i64>::from_lengths(
            (0..ids.len()).map(|row| size_of::<GroupId>() + value(row).len() + TIE_BREAK_BYTES),
        );
        let (ranks, places) = input.map_or((None, None), |input| (input.ranks.as_ref(), input.places.as_ref()));
        let mut bytes = Vec::with_capacity(offsets[ids.len()] as usize);
        for (row, id) in ids.iter().enumerate() {
            let rank = u64::from(ranks.map_or(0, |ranks| ranks[row])) << (PARTITION_BITS + ROW_NUMBER_BITS);
            let place = places.map_or_else(|| cursor.advance(), |places| places.value(row));
            bytes.extend_from_slice(&id.to_be_bytes());
            bytes.extend_from_slice(value(row));
            bytes.extend_from_slice(&(rank | place).to_be_bytes());
        }
        let mut columns = rows.into_parts().1;
        columns.push(Arc::new(LargeBinaryArray::try_new(offsets, Buffer::from_vec(bytes), None)?));
        Ok(RecordBatch::try_new(self.keyed_schema.clone(), columns)?)
    }
}

/// Bytes that are equal for the rows of one group. `None` if there is only one.
pub(super) fn group_keys(routes: &Routes, are_stored: Option<&BooleanArray>) -> Result<Option<Rows>> {
    let buckets = routes.buckets.clone().map(|buckets| Arc::new(buckets) as ArrayRef);
    let are_stored = are_stored.cloned().map(|are_stored| Arc::new(are_stored) as ArrayRef);
    encode(
        routes
            .partition
            .iter()
            .cloned()
            .chain(buckets)
            .chain(are_stored)
            .map(|column| (column, SortOptions::default())),
    )
}

/// Bytes that compare as the rows do. `None` for no columns.
fn encode(columns: impl Iterator<Item = (ArrayRef, SortOptions)>) -> Result<Option<Rows>> {
    let described =
        columns.map(|(column, options)| (SortField::new_with_options(column.data_type().clone(), options), column));
    let (fields, columns): (Vec<_>, Vec<_>) = described.unzip();
    if columns.is_empty() {
        return Ok(None);
    }
    Ok(Some(RowConverter::new(fields)?.convert_columns(&columns)?))
}
