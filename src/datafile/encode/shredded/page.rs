//! Encodes one page of a shredded leaf, and finds its bounds.

use std::rc::Rc;

use boathouse_base::error::Result;
use boathouse_variant::{ByteArrays, Leaf, LeafValues};
use datafusion_common::ScalarValue;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding, LogicalType, Type as PhysicalType};
use parquet::schema::types::ColumnDescriptor;

use crate::encode::encodings::{put_deltas, put_levels};
use crate::encode::pages::{FinishedPage, PageMaker};
use crate::stats::{round_down, round_up};

/// In code points or bytes, as for other columns.
const BOUND_LENGTH: usize = 64;

/// Strings go into a dictionary if the first `PROBED_STRINGS` suggest at most `FEW_STRINGS` distinct values.
const PROBED_STRINGS: usize = 1024;
const FEW_STRINGS: usize = 4096;
/// A reader copies a string for each row that has it, so long ones must count toward the size of their pages.
const MAX_INDEXED_STRING_BYTES: usize = 1024;

pub struct LeafPage {
    pub body: Body,
    pub summary: Summary,
}

pub enum Body {
    Finished(FinishedPage),
    Indexed(IndexedStrings),
}

/// Strings that repeat, as indexes into the page's own list of them.
pub struct IndexedStrings {
    pub levels: Vec<u8>,
    pub slot_count: usize,
    pub row_count: usize,
    pub indexes: Vec<u32>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl IndexedStrings {
    pub fn distinct(&self) -> Vec<&[u8]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end])).collect()
    }
}

pub struct Summary {
    pub value_count: usize,
    pub null_count: usize,
    /// Of byte arrays, without their lengths.
    pub content_bytes: usize,
    /// Integers of any width are `Int64`, and floats `Float64`. `None` if there are no values, or no bounds for them.
    pub bounds: Option<(ScalarValue, ScalarValue)>,
}

pub struct PageEncoder {
    maker: PageMaker,
    body: Vec<u8>,
    row_count: usize,
    /// The pages of these rows that have no values, by their levels. Most `value` leaves of an object share one.
    empty_pages: Vec<(Rc<[u8]>, i16, FinishedPage)>,
}

impl PageEncoder {
    pub fn new(codec: Compression) -> Result<Self> {
        Ok(Self { maker: PageMaker::new(codec)?, body: Vec::new(), row_count: 0, empty_pages: Vec::new() })
    }

    pub fn start_rows(&mut self, row_count: usize) {
        self.row_count = row_count;
        self.empty_pages.clear();
    }

    pub fn encode(&mut self, column: &ColumnDescriptor, leaf: Leaf<'_>) -> Result<LeafPage> {
        let (slot_count, value_count) = (leaf.definitions.len(), leaf.value_count);
        let content_bytes = match leaf.values {
            LeafValues::Variants(values) | LeafValues::Bytes(values) => values.plain().len() - 4 * value_count,
            _ => 0,
        };
        let page = |body, bounds| {
            let summary = Summary { value_count, null_count: slot_count - value_count, content_bytes, bounds };
            Ok(LeafPage { body, summary })
        };
        let is_shared = value_count == 0 && !matches!(leaf.values, LeafValues::Bytes(_));
        let is_same = |(levels, max, _): &&(Rc<[u8]>, i16, _)| {
            Rc::ptr_eq(levels, leaf.definitions) && *max == column.max_def_level()
        };
        if is_shared && let Some((.., known)) = self.empty_pages.iter().find(is_same) {
            return page(Body::Finished(known.clone()), None);
        }

        let body = &mut self.body;
        body.clear();
        put_levels(body, leaf.repetitions, column.max_rep_level());
        put_levels(body, leaf.definitions, column.max_def_level());
        let mut encoding = Encoding::PLAIN;
        let bounds = match leaf.values {
            LeafValues::Variants(values) => {
                body.extend_from_slice(values.plain());
                // By these bounds Java Iceberg knows a column that holds nothing but JSON nulls.
                let json_null = || ScalarValue::Binary(Some(vec![0]));
                (value_count > 0 && values.iter().all(|value| value == [0])).then(|| (json_null(), json_null()))
            }
            LeafValues::Bytes(values) => {
                if let Some((distinct, indexes)) = index_repeats(values, value_count) {
                    let ends = distinct.iter().scan(0, |end, value| {
                        *end += value.len();
                        Some(*end)
                    });
                    let (levels, bytes, row_count) = (body.clone(), distinct.concat(), self.row_count);
                    let strings =
                        IndexedStrings { levels, slot_count, row_count, indexes, bytes, ends: ends.collect() };
                    return page(Body::Indexed(strings), bytes_bounds(distinct.into_iter(), column));
                }
                body.extend_from_slice(values.plain());
                bytes_bounds(values.iter(), column)
            }
            LeafValues::Integers(values) => {
                let range = extremes(values);
                match column.physical_type() {
                    PhysicalType::BOOLEAN => {
                        let bits = |eight: &[i64]| eight.iter().rev().fold(0, |bits, &value| bits << 1 | value as u8);
                        body.extend(values.chunks(8).map(bits));
                    }
                    PhysicalType::INT32 => body.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes())),
                    // Deltas of values that are further apart would save nothing.
                    _ if range.is_some_and(|(least, most)| most.abs_diff(least) < 1 << 55) => {
                        encoding = Encoding::DELTA_BINARY_PACKED;
                        put_deltas(body, values);
                    }
                    _ => body.extend(values.iter().flat_map(|value| value.to_le_bytes())),
                }
                range.map(|(least, most)| (least.into(), most.into()))
            }
            LeafValues::Floats(values) => {
                match column.physical_type() {
                    PhysicalType::FLOAT => body.extend(values.iter().flat_map(|&value| (value as f32).to_le_bytes())),
                    _ => body.extend(values.iter().flat_map(|value| value.to_le_bytes())),
                }
                // Readers would prune NaN rows by bounds that leave NaN out. Parquet wants zeros at their widest.
                let range = extremes(values).filter(|_| !values.iter().any(|value| value.is_nan()));
                let or_zero = |bound: f64, zero: f64| ScalarValue::from(if bound == 0.0 { zero } else { bound });
                range.map(|(least, most)| (or_zero(least, -0.0), or_zero(most, 0.0)))
            }
            LeafValues::WideDecimals(values) => {
                let unused_bytes = size_of::<i128>() - column.type_length() as usize;
                values.iter().for_each(|value| body.extend_from_slice(&value.to_be_bytes()[unused_bytes..]));
                let bound = |digits| ScalarValue::Decimal128(Some(digits), 38, 0);
                extremes(values).map(|(least, most)| (bound(least), bound(most)))
            }
        };
        let finished = self.maker.data_page(body, slot_count, encoding)?.of_rows(self.row_count);
        if is_shared {
            self.empty_pages.push((leaf.definitions.clone(), column.max_def_level(), finished.clone()));
        }
        page(Body::Finished(finished), bounds)
    }
}

fn extremes<T: Copy + PartialOrd>(values: &[T]) -> Option<(T, T)> {
    let widen = |(least, most): (T, T), &value: &T| {
        (if value < least { value } else { least }, if value > most { value } else { most })
    };
    Some(values.iter().fold((*values.first()?, values[0]), widen))
}

fn bytes_bounds<'a>(
    mut values: impl Iterator<Item = &'a [u8]>,
    column: &ColumnDescriptor,
) -> Option<(ScalarValue, ScalarValue)> {
    let bound = |bytes: &[u8]| match column.logical_type_ref() {
        Some(LogicalType::String) => {
            // This cut may split a code point, but only one that lies beyond the bound's length.
            let start = &bytes[..bytes.len().min(4 * (BOUND_LENGTH + 2))];
            ScalarValue::Utf8View(Some(String::from_utf8_lossy(start).into()))
        }
        _ => ScalarValue::Binary(Some(bytes[..bytes.len().min(BOUND_LENGTH + 1)].into())),
    };
    let first = values.next()?;
    let (mut least, mut most) = (first, first);
    for value in values {
        if is_less(value, least) {
            least = value;
        } else if is_less(most, value) {
            most = value;
        }
    }
    Some((round_down(bound(least), BOUND_LENGTH), round_up(bound(most), BOUND_LENGTH)?))
}

/// Most strings differ in their first words, which spares the call that compares whole ones.
#[inline(always)]
fn is_less(mut left: &[u8], mut right: &[u8]) -> bool {
    while let Some(((first, left_rest), (second, right_rest))) = left.split_first_chunk().zip(right.split_first_chunk())
    {
        if first != second {
            return u64::from_be_bytes(*first) < u64::from_be_bytes(*second);
        }
        (left, right) = (left_rest, right_rest);
    }
    left < right
}

/// The distinct values and each value's index among them, unless the first ones prove distinct.
fn index_repeats(values: &ByteArrays, count: usize) -> Option<(Vec<&[u8]>, Vec<u32>)> {
    let probed_count = count.min(PROBED_STRINGS);
    let mut known = HashMap::with_capacity_and_hasher(probed_count, Default::default());
    let (mut distinct, mut indexes) = (Vec::new(), Vec::with_capacity(count));
    for value in values.iter() {
        let index = *known.entry(value).or_insert(distinct.len() as u32);
        if index as usize == distinct.len() {
            if value.len() > MAX_INDEXED_STRING_BYTES {
                return None;
            }
            distinct.push(value);
        }
        indexes.push(index);
        // Repeats grow with the square of a sample's size.
        if indexes.len() == probed_count && probed_count - distinct.len() < probed_count.pow(2) / (2 * FEW_STRINGS) {
            return None;
        }
    }
    Some((distinct, indexes))
}
