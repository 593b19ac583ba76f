//! Takes large values out of a hash join's inputs, and puts them back into its output a few rows at a time.
//!
//! The join makes a whole batch of rows at once, and would copy such a value for each. So it is given a struct of the
//! small values and of handles for the others.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray, UInt32Array};
use arrow::compute::{cast, interleave, take};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, UInt32Type};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{array_bytes, wide_rows, without_views};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::PlanProperties;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::arrays::batch_of;

/// An earlier join may have repeated a value. It is looked for among this many, and then held only once.
const RECENT_VALUES: usize = 64;

pub(super) type Handle = u32;

/// One join's values, each as an array of one row, beside its size.
#[derive(Debug, Default)]
pub(super) struct Stash(Mutex<Contents>);

#[derive(Debug, Default)]
struct Contents {
    values: HashMap<Handle, (ArrayRef, usize)>,
    last_handle: Handle,
    reservation: Option<MemoryReservation>,
}

/// One input of the join.
#[derive(Clone, Debug)]
pub(super) struct Stashed {
    columns: Vec<usize>,
    /// As the join sees the input.
    pub properties: Arc<PlanProperties>,
}

impl Stashed {
    pub fn new(input: &Arc<PlanProperties>, columns: Vec<usize>) -> Self {
        if columns.is_empty() {
            return Self { columns, properties: input.clone() };
        }
        let mut fields = input.eq_properties.schema().fields().to_vec();
        for &at in &columns {
            fields[at] = Arc::new(Field::new_struct(fields[at].name(), parts_of(fields[at].data_type()), true));
        }
        // A join keeps the order of its probe side only if it is told of one.
        let orders = input.output_ordering().cloned();
        let equivalences = EquivalenceProperties::new_with_orderings(Arc::new(Schema::new(fields)), orders);
        Self { columns, properties: Arc::new(PlanProperties::clone(input).with_eq_properties(equivalences)) }
    }

    /// Gives each value of more than `most_bytes` to `put`.
    pub fn replace(
        &self,
        rows: &RecordBatch,
        most_bytes: usize,
        mut put: impl FnMut(ArrayRef) -> Result<Handle>,
    ) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        for &at in &self.columns {
            let wide = wide_rows(&rows.project(&[at])?, most_bytes);
            let mut values = columns[at].clone();
            let mut handles = UInt32Array::new_null(rows.num_rows());
            if !wide.is_empty() {
                let mut found = vec![None; rows.num_rows()];
                for (row, _) in wide {
                    found[row] = Some(put(picked(&values, [Some(row as u32)])?)?);
                }
                let small = (0..).zip(&found).map(|(row, handle)| handle.is_none().then_some(row));
                (values, handles) = (picked(&values, small)?, found.into());
            }
            let parts = vec![cast(&values, &held_type(values.data_type()))?, Arc::new(handles)];
            columns[at] = Arc::new(StructArray::try_new(parts_of(values.data_type()), parts, None)?);
        }
        batch_of(self.properties.eq_properties.schema(), columns, rows.num_rows())
    }
}

/// `take` makes room for rows of the average size, and the join would count all of that room.
fn picked(values: &ArrayRef, rows: impl IntoIterator<Item = Option<u32>>) -> Result<ArrayRef> {
    let mut picked = cast(&take(values, &UInt32Array::from_iter(rows), None)?, &held_type(values.data_type()))?;
    picked.shrink_to_fit();
    Ok(picked)
}

/// Inside a struct, the join would not copy a view's bytes, and each row would keep all of its batch alive.
fn held_type(data_type: &DataType) -> DataType {
    if data_type.is_nested() { data_type.clone() } else { without_views(data_type) }
}

fn parts_of(data_type: &DataType) -> Fields {
    vec![Field::new("value", held_type(data_type), true), Field::new("handle", DataType::UInt32, true)].into()
}

impl Stash {
    pub fn put(&self, value: ArrayRef) -> Handle {
        let (mut contents, size_bytes) = (self.0.lock(), array_bytes(&value));
        let handle = contents.last_handle.wrapping_add(1);
        contents.last_handle = handle;
        contents.values.insert(handle, (value, size_bytes));
        handle
    }

    /// The same value among the last few of `handles`.
    pub fn find(&self, value: &ArrayRef, handles: &[Handle]) -> Option<Handle> {
        let size_bytes = array_bytes(value);
        let is_same = |handle: &Handle| self.get(*handle).is_ok_and(|it| it.1 == size_bytes && *it.0 == **value);
        handles.iter().rev().take(RECENT_VALUES).copied().find(is_same)
    }

    /// Keeps memory reserved for as long as the values are here.
    pub fn hold(&self, reservation: MemoryReservation) {
        match &mut self.0.lock().reservation {
            Some(held) => held.grow(reservation.free()),
            none => *none = Some(reservation),
        }
    }

    pub fn get(&self, handle: Handle) -> Result<(ArrayRef, usize)> {
        self.0.lock().values.get(&handle).cloned().ok_or_else(|| Error::internal("a join lost a large value"))
    }

    pub fn remove(&self, handle: Handle) {
        self.0.lock().values.remove(&handle);
    }

    /// The join's `rows` with the types of `schema`, in batches that get about `batch_bytes` of values back.
    pub fn restore(
        self: Arc<Self>,
        rows: RecordBatch,
        schema: SchemaRef,
        batch_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let is_stashed = |at: &usize| rows.column(*at).data_type() != schema.field(*at).data_type();
        let stashed = Vec::from_iter((0..rows.num_columns()).filter(is_stashed));
        let mut handles = Vec::from_iter(stashed.iter().map(|at| handles_of(rows.column(*at))));
        handles.retain(|it| it.null_count() < it.len());
        let (mut starts, mut size_bytes) = (vec![0], 0);
        for row in (0..rows.num_rows()).take_while(|_| !handles.is_empty()) {
            if size_bytes >= batch_bytes {
                starts.push(row);
                size_bytes = 0;
            }
            for handles in handles.iter().filter(|it| it.is_valid(row)) {
                size_bytes += self.get(handles.value(row))?.1;
            }
        }
        let ends = Vec::from_iter(starts[1..].iter().copied().chain([rows.num_rows()]));
        Ok(starts.into_iter().zip(ends).map(move |(start, end)| {
            let mut columns = rows.slice(start, end - start).columns().to_vec();
            for &at in &stashed {
                columns[at] = cast(&self.values_of(&columns[at])?, schema.field(at).data_type())?;
            }
            batch_of(&schema, columns, end - start)
        }))
    }

    fn values_of(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let (small, handles) = (column.as_struct().column(0).clone(), handles_of(column));
        if handles.null_count() == handles.len() {
            return Ok(small);
        }
        let (mut sources, mut picks) = (vec![small], Vec::new());
        for (row, handle) in handles.iter().enumerate() {
            picks.push(if handle.is_some() { (sources.len(), 0) } else { (0, row) });
            sources.extend(handle.map(|handle| self.get(handle)).transpose()?.map(|(value, _)| value));
        }
        Ok(interleave(&Vec::from_iter(sources.iter().map(AsRef::as_ref)), &picks)?)
    }
}

/// Where an outer join makes the struct NULL, it makes both parts NULL too.
fn handles_of(column: &ArrayRef) -> UInt32Array {
    column.as_struct().column(1).as_primitive::<UInt32Type>().clone()
}
