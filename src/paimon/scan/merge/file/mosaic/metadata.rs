//! The end of a Mosaic file: its schema, its index of row groups and its footer.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};

use super::super::damaged;
use super::column::take_encoded;
use crate::spec::binary::{take, take_bytes, take_count};

pub const FOOTER_BYTES: u64 = 32;
const VERSION: u8 = 1;
const MAX_SCHEMA_BYTES: usize = 64 << 20;
const MAX_NAME_BYTES: usize = 64 << 10;
const MAX_TYPE_DEPTH: usize = 64;

pub struct Footer {
    pub schema_start: u64,
    index_start: u64,
    row_group_count: u32,
    is_compressed: bool,
}

impl Footer {
    pub fn parse(mut bytes: &[u8]) -> Result<Self> {
        let bytes = &mut bytes;
        let mut parts =
            || Some((take(bytes)?, take(bytes)?, take::<4>(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?));
        match parts() {
            Some((index, schema, _, row_groups, [codec @ 0..=1, VERSION, _, _], [b'M', b'O', b'S', b'A'])) => {
                Ok(Self {
                    schema_start: u64::from_be_bytes(schema),
                    index_start: u64::from_be_bytes(index),
                    row_group_count: u32::from_be_bytes(row_groups),
                    is_compressed: codec == 1,
                })
            }
            Some((.., [codec, version, _, _], [b'M', b'O', b'S', b'A'])) => Err(Error::unsupported(format!(
                "Boathouse cannot read version {version} of the file format 'mosaic' with the codec {codec}"
            ))),
            _ => Err(damaged()),
        }
    }
}

pub struct Metadata {
    /// Sorted by name.
    fields: Vec<Field>,
    bucket_count: usize,
    pub row_groups: Vec<RowGroup>,
    pub is_compressed: bool,
}

pub struct RowGroup {
    pub row_count: usize,
    /// Those that hold anything.
    pub buckets: Vec<Bucket>,
}

pub struct Bucket {
    pub id: usize,
    pub start: u64,
    pub size_bytes: usize,
    /// 0 if each column is compressed on its own.
    pub plain_bytes: usize,
}

impl Metadata {
    /// `bytes` reach from the schema to the footer.
    pub fn parse(footer: &Footer, bytes: &[u8]) -> Option<Self> {
        let schema_bytes = footer.index_start.checked_sub(footer.schema_start)?.try_into().ok()?;
        let (mut schema, mut index) = bytes.split_at_checked(schema_bytes)?;
        let plain_bytes = (u32::from_be_bytes(take(&mut schema)?) as usize).min(MAX_SCHEMA_BYTES);
        let schema =
            if footer.is_compressed { zstd::bulk::decompress(schema, plain_bytes).ok()? } else { schema.into() };
        let (fields, bucket_count) = parse_schema(&mut &schema[..])?;
        let row_groups = (0..footer.row_group_count).map(|_| parse_row_group(&mut index, &fields));
        let row_groups = row_groups.collect::<Option<_>>()?;
        index.is_empty().then_some(Self { fields, bucket_count, row_groups, is_compressed: footer.is_compressed })
    }

    /// The column at position `p` of `n` lies in the bucket `p * buckets / n`.
    pub fn fields_of(&self, bucket: usize) -> &[Field] {
        let first = |bucket: usize| bucket.saturating_mul(self.fields.len()).div_ceil(self.bucket_count);
        self.fields.get(first(bucket)..first(bucket.saturating_add(1))).unwrap_or_default()
    }
}

/// A name repeats the start of the one before. Its bytes from 0x80 on may each stand for a pair of earlier ones.
fn parse_schema(bytes: &mut &[u8]) -> Option<(Vec<Field>, usize)> {
    let (column_count, bucket_count) = (take_count(bytes)?, take_count(bytes).filter(|count| *count > 0)?);
    let mut tokens: Vec<Vec<u8>> = (0..=u8::MAX).map(|byte| vec![byte]).collect();
    if take(bytes)? == [1] {
        tokens.truncate(0x80);
        for _ in 0..take_count(bytes)? {
            let [left, right] = take::<2>(bytes)?.map(|token| tokens.get(usize::from(token)).map(Vec::as_slice));
            tokens.push(Some([left?, right?].concat()).filter(|text| text.len() <= MAX_NAME_BYTES)?);
        }
    }
    let (mut fields, mut encoded) = (Vec::new(), Vec::<u8>::new());
    for _ in 0..column_count {
        encoded.truncate(take_count(bytes)?);
        encoded.extend(take_bytes(bytes)?);
        let name = encoded.iter().map(|token| tokens.get(usize::from(*token)).map(Vec::as_slice));
        let name = String::from_utf8(name.collect::<Option<Vec<_>>>()?.concat()).ok()?;
        fields.push(Field::new(name, parse_type(bytes, 0)?));
    }
    Some((fields, bucket_count))
}

fn parse_type(bytes: &mut &[u8], depth: usize) -> Option<Type> {
    let [tag, _is_nullable] = take(bytes).filter(|_| depth < MAX_TYPE_DEPTH)?;
    let digits = |bytes: &mut &[u8]| u8::try_from(take_count(bytes)?).ok();
    let named_child = |bytes: &mut &[u8]| take_bytes(bytes).and_then(|_| parse_type(bytes, depth + 1));
    Some(match tag {
        0 => Type::Boolean,
        1 => Type::TinyInt,
        2 => Type::SmallInt,
        3 => Type::Int,
        4 => Type::BigInt,
        5 => Type::Float,
        6 => Type::Double,
        7 => Type::Date,
        8 | 9 => take_count(bytes).and(Some(Type::String))?,
        10 => Type::String,
        11 | 12 => take_count(bytes).and(Some(Type::Binary))?,
        13 => Type::Binary,
        14 => Type::Decimal { precision: digits(bytes)?, scale: digits(bytes)?.try_into().ok()? },
        15 => Type::Time(digits(bytes)?.min(3)),
        16 => Type::Timestamp(digits(bytes)?),
        17 => Type::TimestampTz(digits(bytes).zip(take_bytes(bytes))?.0),
        18 => Type::array(named_child(bytes)?),
        19 => take_bytes(bytes).and_then(|_| Some(Type::map(named_child(bytes)?, named_child(bytes)?)))?,
        _ => return None,
    })
}

fn parse_row_group(bytes: &mut &[u8], fields: &[Field]) -> Option<RowGroup> {
    let row_count = take_count(bytes)?;
    let buckets = (0..take_count(bytes)?).map(|_| {
        let (id, start) = (take_count(bytes)?, u64::from_be_bytes(take(bytes)?));
        Some(Bucket { id, start, size_bytes: take_count(bytes)?, plain_bytes: take_count(bytes)? })
    });
    let buckets: Vec<_> = buckets.collect::<Option<_>>()?;
    // Some columns' bounds follow, which are not used.
    for _ in 0..take_count(bytes)? {
        let data_type = &fields.get(take_count(bytes)?)?.data_type;
        if take_count(bytes)? < row_count {
            take_encoded(bytes, data_type).and(take_encoded(bytes, data_type))?;
        }
    }
    Some(RowGroup { row_count, buckets: buckets.into_iter().filter(|bucket| bucket.size_bytes > 0).collect() })
}
