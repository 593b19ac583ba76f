//! The aggregate functions of text, arrays and maps. Where Java leaves the order to a hash table, ours is that of arrival.

use boathouse_base::error::Result;
use boathouse_base::schema::Type;
use foldhash::{HashMap, HashSet};

use super::super::value::Value;
use crate::spec::options::Options;
use crate::spec::types::is_text;

/// A map that remembers the order in which its keys came.
#[derive(Default)]
pub struct OrderedMap {
    positions: HashMap<Value, usize>,
    values: Vec<Option<Value>>,
}

impl OrderedMap {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn get_mut(&mut self, key: &Value) -> Option<&mut Value> {
        self.values[*self.positions.get(key)?].as_mut()
    }

    pub fn insert(&mut self, key: Value, value: Value) {
        let position = *self.positions.entry(key).or_insert(self.values.len());
        match self.values.get_mut(position) {
            Some(slot) => *slot = Some(value),
            None => self.values.push(Some(value)),
        }
    }

    pub fn remove(&mut self, key: &Value) {
        if let Some(position) = self.positions.remove(key) {
            self.values[position] = None;
        }
    }

    pub fn into_values(self) -> Value {
        Value::List(self.values.into_iter().flatten().collect())
    }
}

/// Blank text counts as NULL.
pub fn list_agg(older: Value, newer: Value, delimiter: &str, is_distinct: bool) -> Value {
    fn text(value: &Value) -> Option<&str> {
        str::from_utf8(value.bytes()?).ok().filter(|text| !text.trim().is_empty())
    }
    let Some(added) = text(&newer) else { return older };
    let Some(so_far) = text(&older) else { return newer };
    let mut parts = vec![so_far];
    if is_distinct {
        // Java splits at white space if there is no delimiter.
        let separator = if delimiter.is_empty() { " " } else { delimiter };
        let mut seen: HashSet<_> = so_far.split(separator).collect();
        parts.extend(added.split(separator).filter(|part| !part.trim().is_empty() && seen.insert(part)));
    } else {
        parts.push(added);
    }
    Value::Bytes(parts.join(delimiter).into())
}

pub fn collect(older: Value, newer: Value, is_distinct: bool) -> Value {
    let mut elements = older.into_items();
    elements.extend(newer.into_items());
    if is_distinct {
        let mut seen = HashSet::default();
        let mut are_new = elements.iter().map(|element| seen.insert(element)).collect::<Vec<_>>().into_iter();
        elements.retain(|_| are_new.next() == Some(true));
    }
    Value::List(elements)
}

/// Each retracted element takes out one that equals it.
pub fn without_elements(so_far: Value, retracted: &Value) -> Value {
    let mut counts: HashMap<&Value, usize> = HashMap::default();
    retracted.items().iter().for_each(|element| *counts.entry(element).or_default() += 1);
    let mut elements = so_far.into_items();
    elements.retain(|element| counts.get_mut(element).filter(|count| **count > 0).map(|count| *count -= 1).is_none());
    Value::List(elements)
}

/// Where the values of a map keep their time, by default last. `None` unless they are structs, with text there.
pub fn time_position(map: &Type, options: &Options, key: &str) -> Result<Option<usize>> {
    let Type::Map { value, .. } = map else { return Ok(None) };
    let Type::Struct(fields) = &value.data_type else { return Ok(None) };
    let time = options.columns(fields, key)?.first().copied().or(fields.last());
    let time = time.filter(|time| is_text(&time.data_type));
    Ok(fields.iter().position(|field| Some(field) == time))
}

/// With a `time_position`, a key's value gives way only to one with a later time, and a NULL value removes the key.
pub fn merge_maps(older: Value, newer: Value, time_position: Option<usize>) -> Value {
    let mut entries = OrderedMap::default();
    older.into_items().into_iter().for_each(|entry| entries.insert(entry.field(0).clone(), entry));
    for entry in newer.into_items() {
        let (key, value) = (entry.field(0), entry.field(1));
        if let Some(time) = time_position {
            if value.is_null() {
                entries.remove(key);
            }
            if value.field(time) <= entries.get_mut(key).map_or(&Value::Null, |old| old.field(1).field(time)) {
                continue;
            }
        }
        entries.insert(key.clone(), entry);
    }
    entries.into_values()
}

pub fn without_keys(so_far: Value, retracted: &Value) -> Value {
    let keys: HashSet<_> = retracted.items().iter().map(|entry| entry.field(0)).collect();
    let mut entries = so_far.into_items();
    entries.retain(|entry| !keys.contains(entry.field(0)));
    Value::List(entries)
}
