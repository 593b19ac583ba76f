//! `nested_update` and `nested_partial_update`, which treat an array of structs as a table with a key of its own.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use foldhash::HashSet;

use super::super::value::Value;
use super::collections::OrderedMap;
use crate::spec::options::Options;

pub struct NestedTable {
    /// Positions among the struct's fields. With no key, rows are appended.
    key: Vec<usize>,
    sequence: Vec<usize>,
    null_keys: NullKeys,
    max_rows: usize,
}

#[derive(Clone, Copy)]
enum NullKeys {
    Merge,
    Ignore,
    Error,
}

fn rows(array: Value) -> impl Iterator<Item = Value> {
    array.into_items().into_iter().filter(|row| !row.is_null())
}

impl NestedTable {
    /// `None` unless the column is an array of structs.
    pub fn new(column: &Field, options: &Options, needs_key: bool) -> Result<Option<Self>> {
        let Type::Array(element) = &column.data_type else { return Ok(None) };
        let Type::Struct(fields) = &element.data_type else { return Ok(None) };
        let option = |name: &str| format!("fields.{}.{name}", column.name);
        let positions = |key: &str| -> Result<Vec<usize>> {
            let named = options.columns(fields, key)?;
            Ok(named.into_iter().filter_map(|named| fields.iter().position(|field| field == named)).collect())
        };
        let key = positions(&option("nested-key"))?;
        if needs_key && key.is_empty() {
            return Err(Error::invalid(format!("nested_partial_update needs the property '{}'", option("nested-key"))));
        }
        let null_keys =
            options.parsed(&option("nested-key-null-strategy"), "merge, ignore or error", |text| match text {
                "merge" => Some(NullKeys::Merge),
                "ignore" => Some(NullKeys::Ignore),
                "error" => Some(NullKeys::Error),
                _ => None,
            })?;
        let max_rows = options.parsed(&option("count-limit"), "a whole number", |text| text.parse::<i32>().ok())?;
        Ok(Some(Self {
            key,
            sequence: positions(&option("nested-sequence-field"))?,
            null_keys: null_keys.unwrap_or(NullKeys::Merge),
            max_rows: max_rows.map_or(usize::MAX, |count| count.try_into().unwrap_or(0)),
        }))
    }

    /// `None` if the row is to be left out.
    fn key_of(&self, row: &Value) -> Result<Option<Value>> {
        let key: Vec<_> = self.key.iter().map(|&position| row.field(position).clone()).collect();
        match (self.null_keys, key.contains(&Value::Null)) {
            (NullKeys::Ignore, true) => Ok(None),
            (NullKeys::Error, true) => {
                Err(Error::invalid("a nested key holds NULL, and its 'nested-key-null-strategy' is 'error'"))
            }
            _ => Ok(Some(Value::List(key))),
        }
    }

    fn upsert(&self, table: &mut OrderedMap, array: Value, max_rows: usize) -> Result<()> {
        for row in rows(array) {
            let Some(key) = self.key_of(&row)? else { continue };
            let has_room = table.len() < max_rows;
            match table.get_mut(&key) {
                Some(old) if self.sequence_of(&row).ge(self.sequence_of(old)) => *old = row,
                None if has_room => table.insert(key, row),
                _ => {}
            }
        }
        Ok(())
    }

    fn sequence_of<'a>(&'a self, row: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.sequence.iter().map(|&position| row.field(position))
    }

    pub fn update(&self, older: Value, newer: Value) -> Result<Value> {
        if self.key.is_empty() {
            return Ok(match self.max_rows.saturating_sub(older.items().len()) {
                0 if !older.is_null() => older,
                room => Value::List(rows(older).chain(rows(newer).take(room)).collect()),
            });
        }
        let mut table = OrderedMap::default();
        self.upsert(&mut table, older, usize::MAX)?;
        self.upsert(&mut table, newer, self.max_rows)?;
        Ok(table.into_values())
    }

    /// Each field of a key's row keeps its newest value that is not NULL.
    pub fn update_partly(&self, older: Value, newer: Value) -> Result<Value> {
        let mut table = OrderedMap::default();
        for row in rows(older).chain(rows(newer)) {
            let Some(key) = self.key_of(&row)? else { continue };
            match table.get_mut(&key) {
                Some(Value::List(old)) => {
                    let changes = old.iter_mut().zip(row.into_items()).filter(|(_, new)| !new.is_null());
                    changes.for_each(|(old, new)| *old = new);
                }
                _ => table.insert(key, row),
            }
        }
        Ok(table.into_values())
    }

    pub fn retract(&self, so_far: Value, retracted: Value) -> Result<Value> {
        if self.key.is_empty() {
            let retracted: HashSet<_> = rows(retracted).collect();
            return Ok(Value::List(rows(so_far).filter(|row| !retracted.contains(row)).collect()));
        }
        let mut table = OrderedMap::default();
        self.upsert(&mut table, so_far, usize::MAX)?;
        for row in rows(retracted) {
            self.key_of(&row)?.inspect(|key| table.remove(key));
        }
        Ok(table.into_values())
    }
}
