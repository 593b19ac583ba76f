//! What the rows of a batch share while they are encoded: field names, their order, and dictionaries.
//!
//! Documents mostly repeat a few shapes. So a name is usually the one that followed its predecessor last time, each
//! distinct list of fields is sorted once, and each distinct dictionary is written once.

use std::rc::Rc;

use boathouse_base::error::{Error, Result};
use foldhash::HashMap;

use crate::json::JsonKey;
use crate::metadata;
use crate::wire::check_size;

/// Where names are data, as in a map keyed by user, remembering them all only slows lookups down.
const MAX_REMEMBERED: usize = 1 << 15;

/// A name's number within the batch.
pub type NameId = u32;

/// Stands before a row's first name. Its text is no UTF-8, so no field has it.
const ROW_START: NameId = 0;

struct Name {
    text: Rc<[u8]>,
    key: JsonKey,
    /// The name that came next the last time.
    successor: NameId,
    /// The last row that used this name, and the id that it has in that row's dictionary.
    row: usize,
    field_id: u32,
    /// In [`Names::shapes`], the latest object that ended with this name.
    shape: usize,
}

/// An object's fields as they were written, and their positions in sorted order.
#[derive(Default)]
struct Shape {
    fields: Box<[NameId]>,
    order: Box<[u32]>,
}

impl Name {
    fn new(text: Rc<[u8]>) -> Self {
        Self { key: JsonKey::of(&text), text, successor: ROW_START, row: 0, field_id: 0, shape: 0 }
    }
}

pub struct Names {
    names: Vec<Name>,
    by_text: HashMap<Rc<[u8]>, NameId>,
    previous: NameId,
    row: usize,
    /// The current row's names, by field id.
    row_names: Vec<NameId>,
    /// The first is the empty object's.
    shapes: Vec<Shape>,
    by_fields: HashMap<Box<[NameId]>, usize>,
    /// For the names of a row, the view of their dictionary.
    dictionaries: HashMap<Box<[NameId]>, u128>,
    scratch: Vec<u8>,
}

impl Names {
    pub fn new() -> Self {
        Self {
            names: vec![Name::new(Rc::from([0xFF]))],
            by_text: HashMap::default(),
            previous: ROW_START,
            row: 0,
            row_names: Vec::new(),
            shapes: vec![Shape::default()],
            by_fields: HashMap::default(),
            dictionaries: HashMap::default(),
            scratch: Vec::new(),
        }
    }

    pub fn start_row(&mut self) {
        if self.names.len().max(self.shapes.len()).max(self.dictionaries.len()) > MAX_REMEMBERED {
            *self = Self::new();
        }
        self.row += 1;
        self.previous = ROW_START;
        self.row_names.clear();
    }

    /// Adds `text` to the current row's dictionary, unless it is there.
    #[inline]
    pub fn intern(&mut self, text: &[u8]) -> NameId {
        let expected = self.names[self.previous as usize].successor;
        let id = if *self.names[expected as usize].text == *text { expected } else { self.look_up(text) };
        self.add_to_row(id)
    }

    /// Interns the likely next name, if `json` starts with it as a key. Returns the key's length too.
    #[inline(always)]
    pub fn intern_expected(&mut self, json: &[u8]) -> Option<(NameId, usize)> {
        let expected = self.names[self.previous as usize].successor;
        let length = self.names[expected as usize].key.length_in(json)?;
        Some((self.add_to_row(expected), length))
    }

    #[inline(always)]
    fn add_to_row(&mut self, id: NameId) -> NameId {
        self.previous = id;
        let name = &mut self.names[id as usize];
        if name.row != self.row {
            name.row = self.row;
            name.field_id = self.row_names.len() as u32;
            self.row_names.push(id);
        }
        id
    }

    fn look_up(&mut self, text: &[u8]) -> NameId {
        let id = self.by_text.get(text).copied().unwrap_or_else(|| {
            let (id, text) = (self.names.len() as NameId, Rc::<[u8]>::from(text));
            self.by_text.insert(Rc::clone(&text), id);
            self.names.push(Name::new(text));
            id
        });
        self.names[self.previous as usize].successor = id;
        id
    }

    pub fn largest_field_id(&self) -> usize {
        self.row_names.len().saturating_sub(1)
    }

    /// For each of an object's `fields` in the order of their names, its field id and its position among them.
    #[inline]
    pub fn sorted(&mut self, fields: &[NameId]) -> Result<impl Iterator<Item = (usize, usize)> + Clone> {
        let last = fields.last().map_or(ROW_START, |last| *last) as usize;
        let mut shape = self.names[last].shape;
        if !self.shapes[shape].fields.iter().eq(fields) {
            shape = self.look_up_shape(fields)?;
            self.names[last].shape = shape;
        }
        let (Shape { fields, order }, names) = (&self.shapes[shape], &self.names);
        Ok(order.iter().map(move |&at| (names[fields[at as usize] as usize].field_id as usize, at as usize)))
    }

    fn look_up_shape(&mut self, fields: &[NameId]) -> Result<usize> {
        if let Some(&shape) = self.by_fields.get(fields) {
            return Ok(shape);
        }
        let text = |position: u32| &*self.names[fields[position as usize] as usize].text;
        let mut order: Vec<u32> = (0..fields.len() as u32).collect();
        order.sort_unstable_by_key(|&position| text(position));
        if let Some(pair) = order.windows(2).find(|pair| fields[pair[0] as usize] == fields[pair[1] as usize]) {
            return Err(duplicate_key(text(pair[0])));
        }
        self.by_fields.insert(fields.into(), self.shapes.len());
        self.shapes.push(Shape { fields: fields.into(), order: order.into() });
        Ok(self.shapes.len() - 1)
    }

    /// The view of the current row's dictionary. `store` keeps one that is new.
    pub fn dictionary(&mut self, store: impl FnOnce(&[u8]) -> u128) -> Result<u128> {
        if let Some(&view) = self.dictionaries.get(self.row_names.as_slice()) {
            return Ok(view);
        }
        self.scratch.clear();
        metadata::write(self.row_names.iter().map(|&id| &*self.names[id as usize].text), &mut self.scratch);
        check_size(self.scratch.len())?;
        let view = store(&self.scratch);
        self.dictionaries.insert(self.row_names.as_slice().into(), view);
        Ok(view)
    }
}

#[cold]
pub fn duplicate_key(name: &[u8]) -> Error {
    let name: String = String::from_utf8_lossy(name).chars().take(100).collect();
    Error::invalid(format!("duplicate key {name:?} in an object"))
}
