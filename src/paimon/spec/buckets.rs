//! Fixed buckets: a row's bucket, and the buckets that a query for certain keys needs.

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{DataType, Int64Type};
use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use datafusion_common::ScalarValue;

use super::manifest::Entry;
use super::row::RowWriter;
use super::schema::{Bucketing, Schema};

/// With more keys than this, nearly every bucket is needed anyway.
const MAX_POINTS: usize = 4096;

/// A key, reduced to what picks its bucket among any number of them.
#[derive(Clone, Copy)]
enum Code {
    Hash(i32),
    Number(i64),
}

impl Code {
    fn bucket(self, count: i32) -> i32 {
        match self {
            Self::Hash(hash) => (hash % count).abs(),
            Self::Number(number) => number.rem_euclid(count.into()) as i32,
        }
    }
}

/// `keys` are the bucket key's columns.
fn codes(schema: &Schema, keys: &[ArrayRef], row_count: usize) -> Result<Vec<Code>> {
    if let ("mod", [column]) = (schema.options.bucket_function().as_str(), keys) {
        let numbers = arrow::compute::cast(column, &DataType::Int64)?;
        return Ok(numbers
            .as_primitive::<Int64Type>()
            .iter()
            .map(|number| Code::Number(number.unwrap_or(0)))
            .collect());
    }
    let mut writer = RowWriter::new(&schema.bucket_key.fields);
    (0..row_count).map(|row| Ok(Code::Hash(writer.write(keys, row)?.hash()))).collect()
}

pub fn assign(schema: &Schema, keys: &[ArrayRef], row_count: usize, bucket_count: i32) -> Result<Int32Array> {
    Ok(Int32Array::from_iter_values(codes(schema, keys, row_count)?.into_iter().map(|code| code.bucket(bucket_count))))
}

/// The buckets that hold certain keys.
pub struct BucketFilter {
    key: Vec<Field>,
    codes: Vec<Code>,
    /// Among today's number of buckets.
    count: i32,
    buckets: HashSet<i32>,
}

impl BucketFilter {
    /// `points` are all the values that some fields can have. `None` if they rule out no bucket.
    pub fn new(schema: &Schema, points: &HashMap<i32, Vec<ScalarValue>>) -> Option<Self> {
        let Bucketing::Fixed(count) = schema.bucketing else { return None };
        let fields = &schema.bucket_key.fields;
        // Equal floating-point values, such as the two zeros, need not have equal hashes.
        let is_inexact = fields.iter().any(|field| matches!(field.data_type, Type::Float | Type::Double));
        if fields.is_empty() || is_inexact || !matches!(schema.options.bucket_function().as_str(), "default" | "mod") {
            return None;
        }
        let choices = fields.iter().map(|field| points.get(&field.id)).collect::<Option<Vec<_>>>()?;
        let key_count = choices.iter().try_fold(1_usize, |product, values| product.checked_mul(values.len()))?;
        if !(1..=MAX_POINTS).contains(&key_count) || choices.iter().copied().flatten().any(ScalarValue::is_null) {
            return None;
        }
        // Every combination of the fields' values, one in each row.
        let mut stride = 1;
        let column = |values: &Vec<ScalarValue>| {
            let column =
                ScalarValue::iter_to_array((0..key_count).map(|row| values[row / stride % values.len()].clone()));
            stride *= values.len();
            column.ok()
        };
        let codes = codes(schema, &choices.into_iter().map(column).collect::<Option<Vec<_>>>()?, key_count).ok()?;
        let buckets = codes.iter().map(|code| code.bucket(count)).collect();
        Some(Self { key: fields.clone(), codes, count, buckets })
    }

    pub fn may_hold(&self, entry: &Entry, written: &Schema) -> bool {
        let types = written.bucket_key.fields.iter().map(|old| &old.data_type);
        match entry.total_buckets {
            // A key that was widened since hashes differently.
            _ if !types.eq(self.key.iter().map(|new| &new.data_type)) => true,
            count if count == self.count => self.buckets.contains(&entry.bucket),
            // A partition keeps its old number of buckets until it is overwritten.
            count @ 1.. => self.codes.iter().any(|code| code.bucket(count) == entry.bucket),
            _ => true,
        }
    }
}
