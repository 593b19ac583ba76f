//! Writes shredded columns back into Variant bytes, a column at a time.
//!
//! A first pass measures every value, so the second writes each byte once, where it belongs. A slot is a place in a
//! column: a row, or an element of an array. Slots that a column lacks cost it no work. The second pass takes a range
//! of slots at a time, so that the bytes which all columns write to stay in the processor's cache.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ListArray, StructArray};
use arrow::buffer::BooleanBuffer;
use arrow::util::bit_iterator::BitIndexIterator;
use boathouse_base::error::{Error, Result};

use super::field_ids::FieldIds;
use super::scalars::{Scalars, Sink};
use crate::cast::as_list;
use crate::column::{binary_views, is_binary};
use crate::value::{Object, leading_value};
use crate::wire::{Header, NULL_VALUE, malformed, put_integer, width_of};

/// What the columns of one batch share.
pub struct Batch<'a> {
    pub ids: FieldIds<'a>,
    /// Adds a row's number to an error.
    pub locate: &'a dyn Fn(usize, Error) -> Error,
}

/// The slots of a column.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    /// Those whose parents are not NULL.
    pub reached: &'a BooleanBuffer,
    /// The row of each.
    pub rows: &'a [u32],
}

/// A `value` and a `typed_value`, either of which may be left out.
pub struct Pair {
    /// The slots that have either.
    pub present: BooleanBuffer,
    /// Each with the slots that it alone fills.
    untyped: Option<(BinaryViewArray, BooleanBuffer)>,
    typed: Option<(Typed, BooleanBuffer)>,
}

enum Typed {
    Scalars(Scalars),
    Arrays(Box<Arrays>),
    Objects(Objects),
}

/// Adds each value's size to its slot's.
struct Measure<'a>(&'a mut [usize]);

impl Sink for Measure<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, slot: usize, _: [u8; N], body: &[u8]) {
        self.0[slot] += N + body.len();
    }
}

/// Writes each value at its slot's cursor, and moves that on.
pub struct Output<'a> {
    pub bytes: &'a mut [u8],
    pub cursors: &'a mut [usize],
}

impl Sink for Output<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, slot: usize, head: [u8; N], body: &[u8]) {
        let start = self.cursors[slot];
        self.cursors[slot] = start + N + body.len();
        let (first, second) = self.bytes[start..start + N + body.len()].split_at_mut(N);
        first.copy_from_slice(&head);
        second.copy_from_slice(body);
    }
}

pub fn binary_child(group: &StructArray, name: &str) -> Result<Option<BinaryViewArray>> {
    match group.column_by_name(name) {
        Some(child) if is_binary(child.data_type()) => binary_views(child).map(Some),
        Some(child) => Err(malformed(format_args!("'{name}' is {}, not binary", child.data_type()))),
        None => Ok(None),
    }
}

/// Those of `slots` where `array` is not NULL.
pub fn valid(array: &dyn Array, slots: &BooleanBuffer) -> BooleanBuffer {
    array.logical_nulls().map_or_else(|| slots.clone(), |nulls| nulls.inner() & slots)
}

#[inline]
fn set_within(slots: &BooleanBuffer, range: &Range<usize>) -> impl Iterator<Item = usize> {
    BitIndexIterator::new(slots.values(), slots.offset() + range.start, range.len()).map(|index| range.start + index)
}

impl Pair {
    /// Adds the size of each slot's value to `sizes`.
    pub fn measure(group: &StructArray, slots: Slots<'_>, sizes: &mut [usize], batch: &mut Batch<'_>) -> Result<Self> {
        let reached = valid(group, slots.reached);
        let mut untyped = binary_child(group, "value")?.and_then(|values| {
            let filled = valid(&values, &reached);
            (filled.count_set_bits() > 0).then_some((values, filled))
        });
        let locate = |slot: usize, error| (batch.locate)(slots.rows[slot] as usize, error);

        let mut typed = None;
        if let Some(column) = group.column_by_name("typed_value") {
            let filled = valid(column, &reached);
            let slots = Slots { reached: &filled, ..slots };
            let both = untyped.as_ref().map(|(values, slots)| (values, slots & &filled));
            let how = if let Some(fields) = column.as_struct_opt() {
                let objects = Objects::measure(fields, both, slots, sizes, batch)?;
                untyped.iter_mut().for_each(|(_, slots)| *slots = &*slots & &!&filled);
                Typed::Objects(objects)
            } else if let Some(slot) = both.and_then(|(_, both)| both.set_indices().next()) {
                return Err(locate(slot, malformed("both 'value' and 'typed_value' are set")));
            } else if let Some(list) = as_list(column)? {
                Typed::Arrays(Arrays::measure(list, slots, sizes, batch)?.into())
            } else {
                let scalars = Scalars::new(column, locate)?;
                scalars.put_each(filled.set_indices(), &mut Measure(sizes));
                Typed::Scalars(scalars)
            };
            typed = Some((how, filled));
        }
        if let Some((values, filled)) = &untyped {
            for slot in filled.set_indices() {
                // A value that is cut short would run on into its neighbour.
                let value = values.value(slot);
                leading_value(value).map_err(|error| (batch.locate)(slots.rows[slot] as usize, error))?;
                sizes[slot] += value.len();
            }
        }
        let present = match (&untyped, &typed) {
            (Some((_, untyped)), Some((_, typed))) => untyped | typed,
            (Some((_, filled)), None) | (None, Some((_, filled))) => filled.clone(),
            (None, None) => BooleanBuffer::new_unset(group.len()),
        };
        Ok(Self { present, untyped, typed })
    }

    fn measure_nested(array: &ArrayRef, slots: Slots<'_>, sizes: &mut [usize], batch: &mut Batch<'_>) -> Result<Self> {
        let group = array.as_struct_opt().ok_or_else(|| malformed("a shredded field is not a group"))?;
        check_children(group, &[])?;
        Self::measure(group, slots, sizes, batch)
    }

    /// `rows` has the row of each slot.
    pub fn write(&mut self, range: &Range<usize>, rows: &[u32], out: &mut Output<'_>, ids: &mut FieldIds<'_>) {
        if let Some((values, filled)) = &self.untyped {
            set_within(filled, range).for_each(|slot| out.put(slot, [], values.value(slot)));
        }
        match &mut self.typed {
            Some((Typed::Scalars(scalars), filled)) => scalars.put_each(set_within(filled, range), out),
            Some((Typed::Arrays(arrays), filled)) => arrays.write(range, filled, out, ids),
            Some((Typed::Objects(objects), filled)) => objects.write(range, Slots { reached: filled, rows }, out, ids),
            None => {}
        }
    }
}

pub fn check_children(group: &StructArray, others: &[&str]) -> Result<()> {
    let is_known = |name: &&str| matches!(*name, "value" | "typed_value") || others.contains(name);
    match group.fields().iter().map(|field| field.name().as_str()).find(|name| !is_known(name)) {
        Some(name) => Err(malformed(format_args!("unknown field '{name}' in a shredded value"))),
        None => Ok(()),
    }
}

struct Arrays {
    list: ListArray,
    elements: Pair,
    /// These three have an item for each element.
    rows: Vec<u32>,
    sizes: Vec<usize>,
    cursors: Vec<usize>,
}

impl Arrays {
    fn measure(list: ListArray, slots: Slots<'_>, sizes: &mut [usize], batch: &mut Batch<'_>) -> Result<Self> {
        const UNREACHED: u32 = u32::MAX;
        let mut rows = vec![UNREACHED; list.values().len()];
        slots.reached.set_indices().for_each(|slot| rows[elements_of(&list, slot)].fill(slots.rows[slot]));
        let reached = BooleanBuffer::collect_bool(rows.len(), |element| rows[element] != UNREACHED);
        let mut element_sizes = vec![0; rows.len()];
        let elements =
            Pair::measure_nested(list.values(), Slots { reached: &reached, rows: &rows }, &mut element_sizes, batch)?;
        // An element cannot be missing, so one that is reads as JSON null, whose one byte is zero.
        element_sizes.iter_mut().for_each(|size| *size = NULL_VALUE.len().max(*size));
        for slot in slots.reached.set_indices() {
            let own = &element_sizes[elements_of(&list, slot)];
            let data_bytes = own.iter().sum();
            sizes[slot] += Header::of_array(own.len(), data_bytes).size_bytes() + data_bytes;
        }
        Ok(Self { list, elements, cursors: vec![0; rows.len()], rows, sizes: element_sizes })
    }

    fn write(&mut self, range: &Range<usize>, filled: &BooleanBuffer, out: &mut Output<'_>, ids: &mut FieldIds<'_>) {
        for slot in set_within(filled, range) {
            let elements = elements_of(&self.list, slot);
            let header = Header::of_array(elements.len(), self.sizes[elements.clone()].iter().sum());
            let (start, width) = (out.cursors[slot], header.offset_width());
            let (_, offsets) = header.put(&mut out.bytes[start..]);
            let (data_start, mut offset) = (start + header.size_bytes(), 0);
            for (index, element) in elements.enumerate() {
                put_integer(&mut offsets[index * width..], width, offset);
                self.cursors[element] = data_start + offset;
                offset += self.sizes[element];
            }
            out.cursors[slot] = data_start + offset;
        }
        let elements = self.list.offsets()[range.start] as usize..self.list.offsets()[range.end] as usize;
        self.elements.write(&elements, &self.rows, &mut Output { bytes: out.bytes, cursors: &mut self.cursors }, ids);
    }
}

fn elements_of(list: &ListArray, slot: usize) -> Range<usize> {
    list.offsets()[slot] as usize..list.offsets()[slot + 1] as usize
}

struct Objects {
    /// Sorted by name, each with its name's number.
    fields: Vec<(usize, Pair)>,
    /// The objects in `value`, and for each of `fields` and then the end, the fields of theirs that come just before.
    rest: Option<BinaryViewArray>,
    rest_before: Vec<VecDeque<RestField>>,
    /// These two have an item for each slot.
    field_counts: Vec<u32>,
    data_sizes: Vec<usize>,
    /// All the objects take the widths of the largest, which avoids a mispredicted branch at each field.
    widths: Widths,
}

#[derive(Clone, Copy)]
struct Widths {
    id: usize,
    offset: usize,
}

#[derive(Clone)]
struct RestField {
    slot: u32,
    id: u32,
    /// Within its slot's `value`.
    bytes: Range<u32>,
}

/// Where an object's next id and offset go, and where its values start.
#[derive(Clone, Copy, Default)]
struct Tables {
    id_at: u32,
    offset_at: u32,
    data_start: u32,
}

impl Tables {
    #[inline(always)]
    fn add(&mut self, id: usize, cursor: usize, widths: Widths, bytes: &mut [u8]) {
        put_integer(&mut bytes[self.id_at as usize..], widths.id, id);
        put_integer(&mut bytes[self.offset_at as usize..], widths.offset, cursor - self.data_start as usize);
        self.id_at += widths.id as u32;
        self.offset_at += widths.offset as u32;
    }
}

impl Objects {
    fn measure(
        typed: &StructArray,
        rest: Option<(&BinaryViewArray, BooleanBuffer)>,
        slots: Slots<'_>,
        sizes: &mut [usize],
        batch: &mut Batch<'_>,
    ) -> Result<Self> {
        let mut columns: Vec<_> =
            typed.fields().iter().map(|field| field.name().as_bytes()).zip(typed.columns()).collect();
        columns.sort_by_key(|(name, _)| *name);
        let (mut field_counts, mut data_sizes) = (vec![0; typed.len()], vec![0; typed.len()]);
        let mut fields = Vec::with_capacity(columns.len());
        for (name, column) in &columns {
            let field = Pair::measure_nested(column, slots, &mut data_sizes, batch)?;
            field.present.set_indices().for_each(|slot| field_counts[slot] += 1);
            fields.push((batch.ids.number(name), field));
        }

        let mut rest_before = vec![VecDeque::new(); columns.len() + 1];
        for (values, slot) in rest.iter().flat_map(|(values, both)| both.set_indices().map(move |slot| (values, slot)))
        {
            let (value, row) = (values.value(slot), slots.rows[slot] as usize);
            let mut add_fields = || {
                let object =
                    Object::of(value)?.ok_or_else(|| malformed("a value with shredded fields is not an object"))?;
                for entry in object.entries() {
                    let (id, bytes) = entry?;
                    let name = batch.ids.metadata(row).name(id)?;
                    let Err(next) = columns.binary_search_by_key(&name, |(name, _)| name) else {
                        let name = String::from_utf8_lossy(name);
                        return Err(malformed(format_args!("the field {name:?} is both shredded and not")));
                    };
                    let start = (bytes.as_ptr().addr() - value.as_ptr().addr()) as u32;
                    rest_before[next].push_back(RestField {
                        slot: slot as u32,
                        id: id as u32,
                        bytes: start..start + bytes.len() as u32,
                    });
                    field_counts[slot] += 1;
                    data_sizes[slot] += bytes.len();
                }
                Ok(())
            };
            add_fields().map_err(|error| (batch.locate)(row, error))?;
        }
        let widths = Widths { id: batch.ids.width(), offset: width_of(data_sizes.iter().copied().max().unwrap_or(0)) };
        let rest = rest.map(|(values, _)| values.clone());
        let objects = Self { fields, rest, rest_before, field_counts, data_sizes, widths };
        for slot in slots.reached.set_indices() {
            sizes[slot] += objects.header(slot).size_bytes() + objects.data_sizes[slot];
        }
        Ok(objects)
    }

    #[inline(always)]
    fn header(&self, slot: usize) -> Header {
        Header::of_object(self.field_counts[slot] as usize, self.widths.id, self.widths.offset, self.data_sizes[slot])
    }

    fn write(&mut self, range: &Range<usize>, slots: Slots<'_>, out: &mut Output<'_>, ids: &mut FieldIds<'_>) {
        let (mut tables, widths) = (vec![Tables::default(); range.len()], self.widths);
        for slot in set_within(slots.reached, range) {
            let (header, start) = (self.header(slot), out.cursors[slot]);
            header.put(&mut out.bytes[start..]);
            let (id_at, offset_at) = header.table_starts();
            let [id_at, offset_at, data_start] = [id_at, offset_at, header.size_bytes()].map(|at| (start + at) as u32);
            tables[slot - range.start] = Tables { id_at, offset_at, data_start };
            out.cursors[slot] = data_start as usize;
        }
        for (position, earlier) in self.rest_before.iter_mut().enumerate() {
            while let Some(values) = &self.rest
                && let Some(field) = earlier.pop_front_if(|field| (field.slot as usize) < range.end)
            {
                let slot = field.slot as usize;
                tables[slot - range.start].add(field.id as usize, out.cursors[slot], widths, out.bytes);
                out.put(slot, [], &values.value(slot)[field.bytes.start as usize..field.bytes.end as usize]);
            }
            if let Some((name, field)) = self.fields.get_mut(position) {
                for slot in set_within(&field.present, range) {
                    let id = ids.id(slots.rows[slot] as usize, *name);
                    tables[slot - range.start].add(id, out.cursors[slot], widths, out.bytes);
                }
                field.write(range, slots.rows, out, ids);
            }
        }
    }
}
