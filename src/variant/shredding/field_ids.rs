//! The ids that the names of shredded fields have in each row's metadata.
//!
//! A rebuilt row keeps its metadata, so the bytes in its `value` columns stay as they are. Parquet wants every name there,
//! but some writers leave out the shredded ones. Those are added at the end.

use arrow::array::{Array, BinaryViewArray, BinaryViewBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use foldhash::HashMap;

use super::dictionaries::Dictionaries;
use crate::cast::element_of;
use crate::metadata::{self, Metadata};
use crate::wire::{EMPTY_METADATA, width_of};

const ABSENT: u32 = u32::MAX;

pub struct FieldIds<'a> {
    /// The names of the shredded fields at any depth, and the number of each.
    names: Vec<&'a [u8]>,
    numbers: HashMap<&'a [u8], usize>,
    /// The distinct metadata values, and which of them each row has.
    dictionaries: Vec<Metadata<'a>>,
    choices: Vec<u32>,
    /// By metadata, and then by name number.
    ids: Vec<u32>,
    /// By metadata, the numbers of the names that it lacked.
    added: Vec<Vec<usize>>,
    width: usize,
}

impl<'a> FieldIds<'a> {
    /// `group` is the type of a `value` and `typed_value` pair.
    pub fn new(
        metadata: &'a BinaryViewArray,
        rows: &BooleanBuffer,
        group: &'a DataType,
        locate: &dyn Fn(usize, Error) -> Error,
    ) -> Result<Self> {
        let mut names = Vec::new();
        field_names(group, &mut names);
        names.sort_unstable();
        names.dedup();
        let numbers: HashMap<_, _> = names.iter().copied().zip(0..).collect();

        let (mut dictionaries, mut choices, mut ids) = (Dictionaries::default(), vec![0; metadata.len()], Vec::new());
        for row in rows.set_indices() {
            let mut choose = || {
                let known_count = dictionaries.parsed.len();
                choices[row] = dictionaries.intern(if metadata.is_valid(row) { metadata.value(row) } else { &[] })?;
                if let Some(new) = dictionaries.parsed.get(known_count) {
                    ids.resize((known_count + 1) * names.len(), ABSENT);
                    for id in 0..new.len {
                        if let Some(number) = numbers.get(new.name(id)?) {
                            ids[known_count * names.len() + number] = id as u32;
                        }
                    }
                }
                Ok(())
            };
            choose().map_err(|error| locate(row, error))?;
        }
        let added = vec![Vec::new(); dictionaries.parsed.len()];
        let width = width_of(dictionaries.parsed.iter().map(|it| it.len).max().unwrap_or(0) + names.len());
        Ok(Self { names, numbers, dictionaries: dictionaries.parsed, choices, ids, added, width })
    }

    /// The number of a shredded field's name.
    pub fn number(&self, name: &[u8]) -> usize {
        self.numbers[name]
    }

    #[inline]
    pub fn metadata(&self, row: usize) -> &Metadata<'a> {
        &self.dictionaries[self.choices[row] as usize]
    }

    /// Enough bytes for any id, even if all the names are added.
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline]
    pub fn id(&mut self, row: usize, number: usize) -> usize {
        let choice = self.choices[row] as usize;
        let id = &mut self.ids[choice * self.names.len() + number];
        if *id == ABSENT {
            *id = (self.dictionaries[choice].len + self.added[choice].len()) as u32;
            self.added[choice].push(number);
        }
        *id as usize
    }

    /// The metadata of `rows`, if any had names added.
    pub fn extended(&self, rows: &BooleanBuffer) -> Result<Option<BinaryViewArray>> {
        if self.added.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        let (mut distinct, mut bytes) = (BinaryViewBuilder::new(), Vec::new());
        for (old, added) in self.dictionaries.iter().zip(&self.added) {
            let mut names = (0..old.len).map(|id| old.name(id)).collect::<Result<Vec<_>>>()?;
            names.extend(added.iter().map(|&number| self.names[number]));
            bytes.clear();
            metadata::write(names.into_iter(), &mut bytes);
            distinct.append_value(&bytes);
        }
        distinct.append_value(EMPTY_METADATA);
        let distinct = distinct.finish();
        let choices = rows.iter().zip(&self.choices);
        let views = choices
            .map(|(has_one, &choice)| distinct.views()[if has_one { choice as usize } else { self.added.len() }]);
        Ok(Some(BinaryViewArray::try_new(views.collect(), distinct.data_buffers().to_vec(), None)?))
    }
}

fn field_names<'a>(pair: &'a DataType, names: &mut Vec<&'a [u8]>) {
    let DataType::Struct(children) = pair else { return };
    let Some((_, typed)) = children.find("typed_value") else { return };
    if let DataType::Struct(fields) = typed.data_type() {
        for field in fields {
            names.push(field.name().as_bytes());
            field_names(field.data_type(), names);
        }
    } else if let Some(element) = element_of(typed.data_type()) {
        field_names(element.data_type(), names);
    }
}
