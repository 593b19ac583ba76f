//! Paimon's own `row` format: blocks of rows under zstd, then an index of the blocks, then a footer.

use std::io::Read;

use arrow::array::{AsArray, RecordBatch};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::BatchStream;
use boathouse_table::DataFile;
use bytes::BytesMut;

use super::super::value::{Float, Value, to_array};
use super::conform::Conformer;
use super::sequential::{self, Decoder, is_full};
use super::{FileReader, damaged};
use crate::spec::binary::{big_endian, take, take_bytes, take_count, take_varint, take_zigzag};

const FOOTER_BYTES: u64 = 32;
const MAGIC: u32 = 0x524f_5753;
const VERSION: u8 = 1;

pub async fn read(reader: FileReader, file: &DataFile, conformer: Conformer) -> Result<BatchStream> {
    let footer_start = file.size_bytes.checked_sub(FOOTER_BYTES).ok_or_else(damaged)?;
    let footer = reader.storage.read_range(&file.location, footer_start..file.size_bytes).await?;
    let (index_start, version) =
        parse_footer(&footer).filter(|(start, _)| *start < footer_start).ok_or_else(damaged)?;
    if version != VERSION {
        return Err(Error::unsupported(format!("Boathouse cannot read version {version} of the file format 'row'")));
    }
    let index = reader.storage.read_range(&file.location, index_start..footer_start).await?;
    let mut index = &index[..];
    let (compressed, plain) = sizes(&mut index).zip(sizes(&mut index)).ok_or_else(damaged)?;
    let blocks = compressed.into_iter().zip(plain).rev().collect();
    Ok(sequential::read(reader, &file.location, index_start, RowFile { conformer, blocks }))
}

/// Where the index starts, and the version.
fn parse_footer(footer: &[u8]) -> Option<(u64, u8)> {
    let index_start = u64::from_le_bytes(*footer.get(12..)?.first_chunk()?);
    (footer.last_chunk() == Some(&MAGIC.to_le_bytes())).then_some((index_start, *footer.get(24)?))
}

/// A list of the index, in which each number is the difference from the one before.
fn sizes(index: &mut &[u8]) -> Option<Vec<usize>> {
    let (mut deltas, mut sizes) = (take_bytes(index)?, Vec::new());
    while !deltas.is_empty() {
        sizes.push(sizes.last().unwrap_or(&0_usize).checked_add_signed(take_zigzag(&mut deltas)?.try_into().ok()?)?);
    }
    Some(sizes)
}

struct RowFile {
    conformer: Conformer,
    /// The compressed and the plain size of those still to come, from the last to the next.
    blocks: Vec<(usize, usize)>,
}

impl Decoder for RowFile {
    fn decode(&mut self, bytes: &mut BytesMut, _: bool, batch_size: BatchSize) -> Result<Option<RecordBatch>> {
        let (mut rows, mut size_bytes) = (Vec::new(), 0);
        while let Some((compressed_bytes, plain_bytes)) =
            self.blocks.pop_if(|(needed, _)| *needed <= bytes.len() && !is_full(rows.len(), size_bytes, batch_size))
        {
            let (compressed, mut block) = (bytes.split_to(compressed_bytes), Vec::new());
            zstd::Decoder::with_buffer(&compressed[..])
                .and_then(|plain| plain.take(plain_bytes as u64).read_to_end(&mut block))
                .map_err(Error::corrupt)?;
            // The rows lie one after another, so their offsets, which follow, are not needed.
            let (mut rest, count) = block.split_last_chunk().ok_or_else(damaged)?;
            for _ in 0..u32::from_le_bytes(*count) {
                rows.push(take_row(&mut rest, &self.conformer.stored).ok_or_else(damaged)?);
            }
            size_bytes += block.len();
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let data_type = Type::Struct(self.conformer.stored.clone()).to_arrow();
        let rows = to_array(&rows.iter().collect::<Vec<_>>(), &data_type)?;
        self.conformer.batch(rows.as_struct(), &|array, _| Ok(array.clone())).map(Some)
    }
}

/// A bit for each value that says whether it is NULL, and then those that are not.
fn take_values<'a>(bytes: &mut &[u8], fields: impl ExactSizeIterator<Item = &'a Field>) -> Option<Vec<Value>> {
    let nulls = bytes.split_off(..fields.len().div_ceil(8))?;
    let value = |(index, field): (usize, &Field)| match nulls[index / 8] >> (index % 8) & 1 {
        0 => take_value(bytes, &field.data_type),
        _ => Some(Value::Null),
    };
    fields.enumerate().map(value).collect()
}

fn take_row(bytes: &mut &[u8], fields: &[Field]) -> Option<Value> {
    take_values(bytes, fields.iter()).map(Value::List)
}

fn take_array(bytes: &mut &[u8], element: &Field) -> Option<Vec<Value>> {
    let length = take_count(bytes)?;
    take_values(bytes, std::iter::repeat_n(element, length))
}

fn take_value(bytes: &mut &[u8], data_type: &Type) -> Option<Value> {
    Some(match data_type {
        Type::Boolean => Value::Boolean(take(bytes)? != [0]),
        Type::TinyInt => Value::Integer(i8::from_le_bytes(take(bytes)?).into()),
        Type::SmallInt => Value::Integer(i16::from_le_bytes(take(bytes)?).into()),
        Type::Int | Type::Date => Value::Integer(i32::from_le_bytes(take(bytes)?).into()),
        Type::Time(_) => Value::Integer(i64::from(i32::from_le_bytes(take(bytes)?)) * 1000),
        Type::BigInt => Value::Integer(i64::from_le_bytes(take(bytes)?)),
        Type::Float => Value::Float(Float(f32::from_le_bytes(take(bytes)?).into())),
        Type::Double => Value::Float(Float(f64::from_le_bytes(take(bytes)?))),
        Type::Decimal { precision: ..=18, .. } => Value::Decimal(i64::from_le_bytes(take(bytes)?).into()),
        Type::Decimal { .. } => Value::Decimal(big_endian(take_bytes(bytes)?)?),
        Type::Timestamp(digits) | Type::TimestampTz(digits) => {
            let millis = i128::from(i64::from_le_bytes(take(bytes)?));
            let nanos = millis * 1_000_000 + if *digits > 3 { take_varint(bytes)?.into() } else { 0 };
            Value::Integer(if *digits > 6 { nanos } else { nanos.div_euclid(1000) }.try_into().ok()?)
        }
        Type::String | Type::Varchar(_) | Type::Char(_) | Type::Uuid | Type::Binary | Type::Fixed(_) => {
            Value::Bytes(take_bytes(bytes)?.into())
        }
        Type::Variant => {
            let (value, metadata) = (take_bytes(bytes)?, take_bytes(bytes)?);
            Value::List(vec![Value::Bytes(metadata.into()), Value::Bytes(value.into())])
        }
        Type::Array(element) => Value::List(take_array(bytes, element)?),
        Type::Map { key, value } => {
            let pairs = take_array(bytes, key)?.into_iter().zip(take_array(bytes, value)?);
            Value::List(pairs.map(|(key, value)| Value::List(vec![key, value])).collect())
        }
        Type::Struct(fields) => take_row(bytes, fields)?,
    })
}
