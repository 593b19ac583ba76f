//! A decoded column in less memory: strings of a few values as a dictionary, and numbers as offsets from their least.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewArray, UInt8Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterPredicate, max, min, take};
use arrow::datatypes::{
    ArrowNativeType, ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int32Type, Int64Type,
    TimeUnit, TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type,
};
use boathouse_base::error::{Error, Result};
use foldhash::HashMap;

#[derive(Clone)]
pub enum Packed {
    Plain(ArrayRef),
    /// NULL is one of the entries.
    Dictionary {
        keys: UInt8Array,
        entries: ArrayRef,
    },
    /// `least` has one row. The offsets are unsigned integers.
    Offsets {
        least: ArrayRef,
        offsets: ArrayRef,
    },
}

/// Calls a function that is generic over the types of the numbers that are packed.
macro_rules! for_numbers {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match $data_type {
            DataType::Int32 => $function::<Int32Type>($($argument),*),
            DataType::Int64 => $function::<Int64Type>($($argument),*),
            DataType::Date32 => $function::<Date32Type>($($argument),*),
            DataType::Decimal128(..) => $function::<Decimal128Type>($($argument),*),
            DataType::Timestamp(TimeUnit::Microsecond, _) => $function::<TimestampMicrosecondType>($($argument),*),
            _ => None,
        }
    };
}

impl Packed {
    pub fn new(values: ArrayRef) -> Self {
        let packed = match values.as_string_view_opt() {
            Some(strings) => dictionary(strings),
            None => for_numbers!(values.data_type(), offsets(&values)),
        };
        packed.unwrap_or(Self::Plain(values))
    }

    pub fn unpack(&self) -> Result<ArrayRef> {
        match self {
            Self::Plain(values) => Ok(values.clone()),
            Self::Dictionary { keys, entries } => Ok(take(entries, keys, None)?),
            Self::Offsets { least, offsets } => for_numbers!(least.data_type(), numbers(least, offsets))
                .ok_or_else(|| Error::internal("packed numbers have no such type")),
        }
    }

    /// The array that has a value for each row.
    pub fn rows(&self) -> &dyn Array {
        match self {
            Self::Plain(values) | Self::Offsets { offsets: values, .. } => values,
            Self::Dictionary { keys, .. } => keys,
        }
    }

    /// Every array that it keeps alive.
    pub fn arrays(&self) -> impl Iterator<Item = &dyn Array> {
        let shared = match self {
            Self::Plain(_) => None,
            Self::Dictionary { entries: shared, .. } | Self::Offsets { least: shared, .. } => Some(shared.as_ref()),
        };
        [self.rows()].into_iter().chain(shared)
    }

    pub fn is_all_null(&self) -> bool {
        self.rows().null_count() == self.rows().len()
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        self.with_rows(self.rows().slice(offset, length))
    }

    pub fn filter(&self, filter: &FilterPredicate) -> Result<Self> {
        Ok(if self.is_all_null() { self.slice(0, filter.count()) } else { self.with_rows(filter.filter(self.rows())?) })
    }

    /// The rows of a dictionary whose entries are `wanted`.
    pub fn keys_among(keys: &UInt8Array, wanted: &BooleanBuffer) -> BooleanBuffer {
        let mut is_wanted = [false; 256];
        is_wanted.iter_mut().zip(wanted).for_each(|(slot, bit)| *slot = bit);
        let keys = keys.values();
        BooleanBuffer::collect_bool(keys.len(), |row| is_wanted[usize::from(keys[row])])
    }

    fn with_rows(&self, rows: ArrayRef) -> Self {
        match self {
            Self::Plain(_) => Self::Plain(rows),
            Self::Dictionary { entries, .. } => {
                Self::Dictionary { keys: rows.as_primitive().clone(), entries: entries.clone() }
            }
            Self::Offsets { least, .. } => Self::Offsets { least: least.clone(), offsets: rows },
        }
    }
}

/// `None` if there are more than 256 values.
fn dictionary(strings: &StringViewArray) -> Option<Packed> {
    let (mut entries, mut by_text) = (Vec::new(), HashMap::default());
    // Rows from one entry of a page's dictionary have the same view, so their text need not be looked at.
    let mut by_view = [None::<(u128, u8)>; 256];
    let mut keys = Vec::with_capacity(strings.len());
    for (row, &view) in strings.views().iter().enumerate() {
        let is_valid = strings.is_valid(row);
        let slot =
            &mut by_view[((view as u64 ^ (view >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize];
        if let Some((_, key)) = slot.filter(|(known, _)| *known == view && is_valid) {
            keys.push(key);
            continue;
        }
        let text = is_valid.then(|| strings.value(row));
        let key = u8::try_from(*by_text.entry(text).or_insert(entries.len())).ok()?;
        if usize::from(key) == entries.len() {
            entries.push(text);
        }
        if is_valid {
            *slot = Some((view, key));
        }
        keys.push(key);
    }
    Some(Packed::Dictionary { keys: keys.into(), entries: Arc::new(StringViewArray::from(entries).gc()) })
}

fn offsets<T: ArrowPrimitiveType>(values: &ArrayRef) -> Option<Packed> {
    fn narrowed<T: ArrowPrimitiveType, U: ArrowPrimitiveType>(
        values: &PrimitiveArray<T>,
        least: T::Native,
    ) -> ArrayRef {
        Arc::new(values.unary::<_, U>(|value| U::Native::usize_as(value.sub_wrapping(least).as_usize())))
    }
    let numbers = values.as_primitive::<T>();
    let least = min(numbers)?;
    let offsets = match max(numbers)?.sub_checked(least).ok()?.to_usize()? {
        0..=0xFF => narrowed::<T, UInt8Type>(numbers, least),
        0x100..=0xFFFF => narrowed::<T, UInt16Type>(numbers, least),
        0x1_0000..=0xFFFF_FFFF if size_of::<T::Native>() > 4 => narrowed::<T, UInt32Type>(numbers, least),
        _ => return None,
    };
    let least = PrimitiveArray::<T>::from_value(least, 1).with_data_type(values.data_type().clone());
    Some(Packed::Offsets { least: Arc::new(least), offsets })
}

fn numbers<T: ArrowPrimitiveType>(least: &ArrayRef, offsets: &ArrayRef) -> Option<ArrayRef> {
    fn widened<T: ArrowPrimitiveType, U: ArrowPrimitiveType>(
        offsets: &ArrayRef,
        least: T::Native,
    ) -> PrimitiveArray<T> {
        offsets.as_primitive::<U>().unary(|offset| least.add_wrapping(T::Native::usize_as(offset.as_usize())))
    }
    let base = least.as_primitive::<T>().value(0);
    let numbers = match offsets.data_type() {
        DataType::UInt8 => widened::<T, UInt8Type>(offsets, base),
        DataType::UInt16 => widened::<T, UInt16Type>(offsets, base),
        DataType::UInt32 => widened::<T, UInt32Type>(offsets, base),
        _ => return None,
    };
    Some(Arc::new(numbers.with_data_type(least.data_type().clone())))
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Decimal128Array};
    use arrow::compute::{FilterBuilder, cast, filter};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn packing_keeps_every_value() {
        let types = [DataType::Int32, DataType::Int64, DataType::Decimal128(38, 2), DataType::Utf8View];
        let mut packed_count = 0;
        for seed in 0..400 {
            let random = &mut StdRng::seed_from_u64(seed);
            let least = *[0, -7, i32::MIN.into(), i64::MIN.into(), 10_i128.pow(30)].choose(random).unwrap();
            let span =
                *[0, 254, 255, 256, 0xFFFF, 0x1_0000, 0xFFFF_FFFF, 1 << 32, u64::MAX.into()].choose(random).unwrap();
            let number = |_| {
                random
                    .random_bool(0.9)
                    .then(|| least + [0, span, random.random_range(0..=span)][random.random_range(0..3)])
            };
            let numbers = Decimal128Array::from_iter((0..3000).map(number)).with_precision_and_scale(38, 0).unwrap();
            let values = cast(&numbers, types.choose(random).unwrap()).unwrap();
            let packed = Packed::new(values.clone());
            packed_count += usize::from(!matches!(packed, Packed::Plain(_)));

            let kept = BooleanArray::from_iter((0..2000).map(|_| Some(random.random())));
            let picked = packed.slice(500, 2000).filter(&FilterBuilder::new(&kept).build()).unwrap();
            assert_eq!(&picked.unpack().unwrap(), &filter(&values.slice(500, 2000), &kept).unwrap(), "seed {seed}");
        }
        assert!(packed_count > 150, "only {packed_count} were packed");
    }
}
