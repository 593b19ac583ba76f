//! Splits Variant bytes into the leaf columns of a shredded Parquet group.
//!
//! It reads each row once, and a row that lacks a field costs that field's column no work. A value is typed only if it
//! would come back the same, so nothing is cast or rescaled.

use boathouse_base::error::Result;
use boathouse_base::schema::Type;
use foldhash::HashMap;

use super::Shredding;
use super::dictionaries::Dictionaries;
use super::leaves::{ByteArrays, Emit, LeafValues, Levels};
use crate::names::duplicate_key;
use crate::validate::check_text;
use crate::value::{Array, Object, Value, leading_value};
use crate::wire::{self, malformed, pack, type_id, width_of};

/// The first 1/N of the rows tell how much room each column reserves for the rest.
const SIZING_PARTS: usize = 16;

/// A number for each name in a layout. Any other name has the next one.
type NameNumbers<'a> = HashMap<&'a [u8], u32>;

/// Gives `emit` each leaf but `metadata`, in the order of the Parquet schema, where a `value` comes before its
/// `typed_value`. A row is its metadata and its value, or `None` for SQL NULL.
pub fn shred<'a>(
    rows: impl ExactSizeIterator<Item = Option<(&'a [u8], &'a [u8])>>,
    shredding: &'a Shredding,
    nullable: bool,
    emit: &mut Emit<'_>,
) -> Result<()> {
    let mut names = NameNumbers::default();
    number_names(shredding, &mut names);
    let (mut root, mut definitions) = (Pair::new(shredding, &names), Vec::with_capacity(rows.len()));
    // For each distinct metadata, the number of each field id.
    let (mut dictionaries, mut numbers) = (Dictionaries::default(), Vec::<Vec<u32>>::new());
    let sizing_row = rows.len() / SIZING_PARTS;
    for (slot, row) in rows.enumerate() {
        if slot == sizing_row {
            root.reserve_rest();
        }
        definitions.push(u8::from(nullable && row.is_some()));
        let Some((metadata, value)) = row else { continue };
        let dictionary = dictionaries.intern(metadata)? as usize;
        if let Some(new) = dictionaries.parsed.get(numbers.len()) {
            let number = |id| Ok(names.get(new.name(id)?).copied().unwrap_or(names.len() as u32));
            numbers.push((0..new.len).map(number).collect::<Result<_>>()?);
        }
        root.add(slot as u32, leading_value(value)?, &numbers[dictionary])?;
    }
    root.emit(&Levels::of_column(definitions, nullable), emit)
}

fn number_names<'a>(shredding: &'a Shredding, names: &mut NameNumbers<'a>) {
    for (name, field) in shredding.fields() {
        let next = names.len() as u32;
        names.entry(name.as_bytes()).or_insert(next);
        number_names(field, names);
    }
    shredding.element().into_iter().for_each(|element| number_names(element, names));
}

/// A `value` and a `typed_value`, each with the slots in which it is set.
struct Pair<'a> {
    untyped: ByteArrays,
    untyped_slots: Vec<u32>,
    typed: Typed<'a>,
    typed_slots: Vec<u32>,
}

enum Typed<'a> {
    None,
    Strings(ByteArrays),
    Binaries(ByteArrays),
    Integers(&'a Type, Vec<i64>),
    Floats(&'a Type, Vec<f64>),
    WideDecimals { precision: u8, scale: i8, digits: Vec<i128> },
    Arrays(Box<Arrays<'a>>),
    Objects(Box<Objects<'a>>),
}

struct Arrays<'a> {
    lengths: Vec<u32>,
    element_count: u32,
    elements: Pair<'a>,
}

struct Objects<'a> {
    fields: Vec<Field<'a>>,
    /// By name number, the index in `fields`, or one past them.
    positions: Vec<usize>,
    /// The ids and values of the current object's other fields.
    rest: Vec<(usize, &'a [u8])>,
}

struct Field<'a> {
    name: &'a str,
    last_slot: Option<u32>,
    pair: Pair<'a>,
}

impl<'a> Pair<'a> {
    fn new(shredding: &'a Shredding, names: &NameNumbers<'_>) -> Self {
        let typed = match shredding {
            Shredding::Whole => Typed::None,
            Shredding::Scalar(Type::String) => Typed::Strings(ByteArrays::default()),
            Shredding::Scalar(Type::Binary) => Typed::Binaries(ByteArrays::default()),
            Shredding::Scalar(data_type @ (Type::Float | Type::Double)) => Typed::Floats(data_type, Vec::new()),
            &Shredding::Scalar(Type::Decimal { precision: precision @ 19.., scale }) => {
                Typed::WideDecimals { precision, scale, digits: Vec::new() }
            }
            Shredding::Scalar(data_type) => Typed::Integers(data_type, Vec::new()),
            Shredding::Array(element) => Typed::Arrays(
                Arrays { lengths: Vec::new(), element_count: 0, elements: Self::new(element, names) }.into(),
            ),
            Shredding::Object(fields) => {
                let mut positions = vec![fields.len(); names.len() + 1];
                for (position, (name, _)) in fields.iter().enumerate() {
                    positions[names[name.as_bytes()] as usize] = position;
                }
                let fields =
                    fields.iter().map(|(name, field)| Field { name, last_slot: None, pair: Self::new(field, names) });
                Typed::Objects(Objects { fields: fields.collect(), positions, rest: Vec::new() }.into())
            }
        };
        Self { untyped: ByteArrays::default(), untyped_slots: Vec::new(), typed, typed_slots: Vec::new() }
    }

    /// `bytes` is exactly one value long. `numbers` has the name number of each of its row's field ids.
    #[inline(always)]
    fn add(&mut self, slot: u32, bytes: &'a [u8], numbers: &[u32]) -> Result<()> {
        let is_typed = match &mut self.typed {
            Typed::None => false,
            Typed::Strings(values) => string(bytes)?.map(|text| values.push(text)).is_some(),
            Typed::Integers(data_type, values) => integer(bytes, data_type)?.map(|value| values.push(value)).is_some(),
            Typed::Objects(objects) => {
                let is_object = objects.add(slot, bytes, numbers)?;
                if !objects.rest.is_empty() {
                    put_object(&mut self.untyped.0, &objects.rest);
                    self.untyped_slots.push(slot);
                    objects.rest.clear();
                }
                is_object
            }
            other => other.add_rarer(bytes, numbers)?,
        };
        if is_typed {
            self.typed_slots.push(slot);
        } else {
            self.untyped.push(bytes);
            self.untyped_slots.push(slot);
        }
        Ok(())
    }

    /// Spares the columns most of the copies that growing takes.
    fn reserve_rest(&mut self) {
        fn reserve<T>(column: &mut Vec<T>) {
            column.reserve(column.len() * (SIZING_PARTS + 2));
        }
        reserve(&mut self.untyped.0);
        reserve(&mut self.untyped_slots);
        reserve(&mut self.typed_slots);
        match &mut self.typed {
            Typed::Strings(values) | Typed::Binaries(values) => reserve(&mut values.0),
            Typed::Integers(_, values) => reserve(values),
            Typed::Arrays(arrays) => arrays.elements.reserve_rest(),
            Typed::Objects(objects) => objects.fields.iter_mut().for_each(|field| field.pair.reserve_rest()),
            Typed::None | Typed::Floats(..) | Typed::WideDecimals { .. } => {}
        }
    }

    fn emit(self, levels: &Levels, emit: &mut Emit<'_>) -> Result<()> {
        levels.emit(&self.untyped_slots, LeafValues::Variants(&self.untyped), emit)?;
        let slots = &self.typed_slots;
        match self.typed {
            Typed::None => Ok(()),
            Typed::Strings(values) | Typed::Binaries(values) => levels.emit(slots, LeafValues::Bytes(&values), emit),
            Typed::Integers(_, values) => levels.emit(slots, LeafValues::Integers(&values), emit),
            Typed::Floats(_, values) => levels.emit(slots, LeafValues::Floats(&values), emit),
            Typed::WideDecimals { digits, .. } => levels.emit(slots, LeafValues::WideDecimals(&digits), emit),
            Typed::Arrays(arrays) => arrays.elements.emit(&levels.elements(slots, &arrays.lengths), emit),
            Typed::Objects(objects) => {
                let levels = levels.child(slots);
                objects.fields.into_iter().try_for_each(|field| field.pair.emit(&levels, emit))
            }
        }
    }
}

impl<'a> Typed<'a> {
    /// Whether it took the value.
    #[inline(never)]
    fn add_rarer(&mut self, bytes: &'a [u8], numbers: &[u32]) -> Result<bool> {
        match (self, Value::decode(bytes)?) {
            (Self::Binaries(values), Value::Binary(bytes)) => values.push(bytes),
            (Self::Floats(Type::Float, values), Value::Float(value)) => values.push(value.into()),
            (Self::Floats(Type::Double, values), Value::Double(value)) => values.push(value),
            (Self::WideDecimals { precision, scale, digits: values }, value) => {
                return Ok(digits(value, *precision, *scale).map(|digits| values.push(digits)).is_some());
            }
            (Self::Arrays(arrays), Value::Array(array)) => arrays.add(array, numbers)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl<'a> Arrays<'a> {
    fn add(&mut self, array: Array<'a>, numbers: &[u32]) -> Result<()> {
        let first = self.element_count;
        for element in array.elements() {
            self.elements.add(self.element_count, element?, numbers)?;
            self.element_count += 1;
        }
        self.lengths.push(self.element_count - first);
        Ok(())
    }
}

impl<'a> Objects<'a> {
    /// Whether the value is an object.
    #[inline(never)]
    fn add(&mut self, slot: u32, bytes: &'a [u8], numbers: &[u32]) -> Result<bool> {
        let Some(object) = Object::of(bytes)? else { return Ok(false) };
        for entry in object.entries() {
            let (id, bytes) = entry?;
            let number = numbers.get(id).ok_or_else(|| malformed("a field's name is not in the metadata"))?;
            match self.fields.get_mut(self.positions[*number as usize]) {
                Some(field) if field.last_slot == Some(slot) => return Err(duplicate_key(field.name.as_bytes())),
                Some(field) => {
                    field.last_slot = Some(slot);
                    field.pair.add(slot, bytes, numbers)?;
                }
                None => self.rest.push((id, bytes)),
            }
        }
        Ok(true)
    }
}

#[inline(always)]
fn string(bytes: &[u8]) -> Result<Option<&[u8]>> {
    let content = match bytes {
        [header, content @ ..] if header & wire::BASIC_TYPE == wire::SHORT_STRING => content,
        [wire::LONG_STRING, _, _, _, _, content @ ..] => content,
        _ => return Ok(None),
    };
    check_text(content).map(|()| Some(content))
}

#[inline(always)]
fn integer(bytes: &[u8], data_type: &Type) -> Result<Option<i64>> {
    const INT8: u8 = type_id::INT8 << 2;
    const INT16: u8 = type_id::INT16 << 2;
    const INT32: u8 = type_id::INT32 << 2;
    const INT64: u8 = type_id::INT64 << 2;
    Ok(Some(match (data_type, bytes) {
        (Type::BigInt, &[INT8, a]) => a.cast_signed().into(),
        (Type::BigInt, &[INT16, a, b]) => i16::from_le_bytes([a, b]).into(),
        (Type::BigInt, &[INT32, a, b, c, d]) => i32::from_le_bytes([a, b, c, d]).into(),
        (Type::BigInt, &[INT64, a, b, c, d, e, f, g, h]) => i64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => return other_integer(bytes, data_type),
    }))
}

/// A value of another type than BIGINT that Parquet stores as an integer.
fn other_integer(bytes: &[u8], data_type: &Type) -> Result<Option<i64>> {
    let is_micros = || matches!(bytes[0] >> 2, type_id::TIMESTAMP_UTC | type_id::TIMESTAMP_LOCAL);
    Ok(match (Value::decode(bytes)?, data_type) {
        (Value::Integer(value), Type::Int) => i32::try_from(value).ok().map(i64::from),
        (Value::Integer(value), Type::SmallInt) => i16::try_from(value).ok().map(i64::from),
        (Value::Integer(value), Type::TinyInt) => i8::try_from(value).ok().map(i64::from),
        (Value::Boolean(value), Type::Boolean) => Some(value.into()),
        (Value::Date { days }, Type::Date) => Some(days.into()),
        (Value::Timestamp { nanos, is_utc: true }, Type::TimestampTz(_))
        | (Value::Timestamp { nanos, is_utc: false }, Type::Timestamp(_)) => {
            is_micros().then_some((nanos / 1000) as i64)
        }
        (value, &Type::Decimal { precision, scale }) => digits(value, precision, scale).map(|digits| digits as i64),
        _ => None,
    })
}

/// The unscaled value of a decimal that has exactly this scale, and fits the precision.
#[inline]
fn digits(value: Value<'_>, precision: u8, wanted_scale: i8) -> Option<i128> {
    let Value::Decimal { unscaled, scale } = value else { return None };
    (scale.cast_signed() == wanted_scale && unscaled.unsigned_abs() < 10_u128.pow(precision.into())).then_some(unscaled)
}

/// After its length, an object of these field ids and values, which are in the order of their names.
fn put_object(out: &mut Vec<u8>, fields: &[(usize, &[u8])]) {
    let size: usize = fields.iter().map(|(_, value)| value.len()).sum();
    let header = wire::Header::of_object(
        fields.len(),
        width_of(fields.iter().map(|(id, _)| *id).max().unwrap_or(0)),
        width_of(size),
        size,
    );
    out.extend_from_slice(&((header.size_bytes() + size) as u32).to_le_bytes());
    let start = out.len();
    out.resize(start + header.size_bytes(), 0);
    let (ids, offsets) = header.put(&mut out[start..]);
    pack(ids, header.id_width(), fields.iter().map(|(id, _)| *id));
    let starts = fields.iter().scan(0, |end, (_, value)| Some(std::mem::replace(end, *end + value.len())));
    pack(offsets, header.offset_width(), starts);
    fields.iter().for_each(|(_, value)| out.extend_from_slice(value));
}
