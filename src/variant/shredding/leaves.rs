//! The leaf columns that shredding yields, and their Parquet levels.

use std::rc::Rc;

use boathouse_base::error::Result;

/// One leaf column of some rows.
pub struct Leaf<'a> {
    /// There are no repetition levels outside arrays.
    pub repetitions: &'a [u8],
    /// Leaves that have no values share these with their siblings.
    pub definitions: &'a Rc<[u8]>,
    /// Those that are not NULL, and how many they are.
    pub values: LeafValues<'a>,
    pub value_count: usize,
}

#[derive(Clone, Copy)]
pub enum LeafValues<'a> {
    /// Of a `value` leaf.
    Variants(&'a ByteArrays),
    /// Strings, which are valid UTF-8, or binaries.
    Bytes(&'a ByteArrays),
    /// Also booleans, dates, timestamps, and the digits of decimals that have up to 18.
    Integers(&'a [i64]),
    Floats(&'a [f64]),
    WideDecimals(&'a [i128]),
}

pub type Emit<'a> = dyn FnMut(Leaf<'_>) -> Result<()> + 'a;

/// Byte arrays in Parquet's PLAIN encoding: each after its length.
#[derive(Default)]
pub struct ByteArrays(pub(super) Vec<u8>);

impl ByteArrays {
    pub fn plain(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let value;
            (value, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(value)
        })
    }

    #[inline]
    pub(super) fn push(&mut self, value: &[u8]) {
        self.0.extend_from_slice(&(value.len() as u32).to_le_bytes());
        self.0.extend_from_slice(value);
    }
}

/// The levels of a group, which are also those of a child that is always NULL.
///
/// A slot is a row, or inside arrays the number of an element among all those of its column.
pub(super) struct Levels {
    /// Outside arrays, `repetitions` is empty and `places` is `None`. `places` has the index of each slot's levels.
    repetitions: Rc<[u8]>,
    places: Option<Rc<[u32]>>,
    definitions: Rc<[u8]>,
    /// The definition level where the group is not NULL.
    present: u8,
    array_depth: u8,
}

impl Levels {
    pub fn of_column(definitions: Vec<u8>, nullable: bool) -> Self {
        let definitions = definitions.into();
        Self { repetitions: Rc::default(), places: None, definitions, present: nullable.into(), array_depth: 0 }
    }

    fn place(&self, slot: u32) -> usize {
        self.places.as_ref().map_or(slot, |places| places[slot as usize]) as usize
    }

    /// Those of an optional child that is set in these slots.
    pub fn child(&self, slots: &[u32]) -> Self {
        let (mut definitions, present) = (self.definitions.clone(), self.present + 1);
        if !slots.is_empty() {
            let definitions = Rc::make_mut(&mut definitions);
            slots.iter().for_each(|&slot| definitions[self.place(slot)] = present);
        }
        Self { repetitions: self.repetitions.clone(), places: self.places.clone(), definitions, present, ..*self }
    }

    /// Those of the elements of an optional list, which has these `lengths` in these slots.
    pub fn elements(&self, slots: &[u32], lengths: &[u32]) -> Self {
        let (present, array_depth) = (self.present + 2, self.array_depth + 1);
        let (mut repetitions, mut definitions, mut places) = (Vec::new(), Vec::new(), Vec::new());
        let copy = |range: std::ops::Range<usize>, repetitions: &mut Vec<u8>, definitions: &mut Vec<u8>| {
            definitions.extend_from_slice(&self.definitions[range.clone()]);
            match self.repetitions.get(range) {
                Some(outer) => repetitions.extend_from_slice(outer),
                None => repetitions.resize(definitions.len(), 0),
            }
        };
        let mut copied_count = 0;
        for (&slot, &length) in slots.iter().zip(lengths) {
            copy(copied_count..self.place(slot) + 1, &mut repetitions, &mut definitions);
            copied_count = self.place(slot) + 1;
            // A list's first element, or its lack of one, takes the list's own place.
            let first = definitions.len() - 1;
            definitions[first] = present - u8::from(length == 0);
            definitions.resize(first + length.max(1) as usize, present);
            repetitions.resize(definitions.len(), array_depth);
            places.extend(first as u32..first as u32 + length);
        }
        copy(copied_count..self.definitions.len(), &mut repetitions, &mut definitions);
        Self {
            repetitions: repetitions.into(),
            places: Some(places.into()),
            definitions: definitions.into(),
            present,
            array_depth,
        }
    }

    /// Emits an optional child that has these values in these slots.
    pub fn emit(&self, slots: &[u32], values: LeafValues<'_>, emit: &mut Emit<'_>) -> Result<()> {
        let definitions = &self.child(slots).definitions;
        emit(Leaf { repetitions: &self.repetitions, definitions, values, value_count: slots.len() })
    }
}
