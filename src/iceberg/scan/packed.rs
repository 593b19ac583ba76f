//! Splits as bytes: the parts of their manifest entries that reading, deleting from and removing a file need.
//!
//! Only processes of one version exchange them, and none is stored.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_table::avro::{Reader, Writer};
use boathouse_table::{Split, StatsRequest};
use bytes::Bytes;

use super::describe::{Describer, with_deletes};
use super::{DeleteFile, FileRecord};
use crate::spec::literal::Literal;
use crate::spec::manifest::{Content, ContentFile, CountMap, Entry, Metrics};
use crate::spec::schema::columns;
use crate::state::TableState;

/// A delete file is written where it is first met, and known by its number from then on.
pub fn encode_splits(splits: &[Split]) -> Result<Vec<u8>> {
    let (mut out, mut numbers) = (Writer::default(), HashMap::new());
    for file in splits.iter().flat_map(Split::files) {
        let record = FileRecord::of(file)?;
        encode_entry(&mut out, &record.entry);
        out.array(&record.deletes, |out, delete| {
            let next = numbers.len();
            let is_new = !numbers.contains_key(&delete.key);
            out.long(*numbers.entry(&delete.key).or_insert(next) as i64);
            if is_new {
                encode_entry(out, &delete.entry);
            }
        });
    }
    Ok(out.into_bytes())
}

pub fn decode_splits(state: &TableState, encoded: &[u8]) -> Result<Vec<Split>> {
    let fields = columns(&state.definition.fields).into_iter().map(|(_, field)| field);
    let floats = fields.filter(|field| matches!(field.data_type, Type::Float | Type::Double));
    let (describer, stats) = (Describer::new(state), StatsRequest::Only(floats.map(|field| field.id).collect()));
    let (mut reader, mut splits, mut known) = (Reader::new(encoded), Vec::new(), Vec::new());
    while !reader.is_empty() {
        let (file, mut deletes) = (describer.describe(decode_entry(&mut reader)?, &stats)?, Vec::new());
        reader.blocks(|reader| {
            let number = reader.varint()? as usize;
            if number == known.len() {
                known.push(DeleteFile::new(decode_entry(reader)?));
            }
            deletes.push(known.get(number).cloned().ok_or_else(malformed)?);
            Ok(())
        })?;
        splits.push(Split::File(Arc::new(with_deletes(file, deletes)?)));
    }
    Ok(splits)
}

fn encode_entry(out: &mut Writer, entry: &Entry) {
    let file = &entry.file;
    out.long(entry.snapshot_id);
    out.long(entry.sequence_number);
    out.optional(entry.file_sequence_number, Writer::long);
    out.optional(entry.first_row_id, Writer::long);
    out.long(file.content as i64);
    out.bytes(&file.path);
    out.bytes(&file.format);
    out.long(file.spec_id);
    out.array(&file.partition, encode_literal);
    out.long(file.record_count as i64);
    out.long(file.size_bytes as i64);
    let mut nans = Vec::new();
    file.metrics.nans.for_each(|id, count| nans.push((id, count)));
    out.array(&nans, |out, &(id, count)| {
        out.long(id);
        out.long(count);
    });
    out.optional(file.key_metadata.as_ref(), Writer::bytes);
    out.array(&file.equality_ids, |out, &id| out.long(id));
    out.optional(file.only_target(), Writer::bytes);
    out.optional(file.content_offset, |out, offset| out.long(offset as i64));
    out.optional(file.content_size_bytes, |out, size| out.long(size as i64));
}

fn decode_entry(reader: &mut Reader<'_>) -> Result<Entry> {
    let int = |reader: &mut Reader<'_>| Ok(reader.varint()? as i32);
    let count = |reader: &mut Reader<'_>| Ok(reader.varint()? as u64);
    // Fields are read in the order in which they stand here.
    Ok(Entry {
        snapshot_id: reader.varint()?,
        sequence_number: reader.varint()?,
        file_sequence_number: reader.optional(Reader::varint)?,
        first_row_id: reader.optional(Reader::varint)?,
        file: Arc::new(ContentFile {
            content: *[Content::Data, Content::PositionDeletes, Content::EqualityDeletes]
                .get(reader.varint()? as usize)
                .ok_or_else(malformed)?,
            path: reader.text()?,
            format: reader.text()?,
            spec_id: int(reader)?,
            partition: reader.items(decode_literal)?,
            record_count: count(reader)?,
            size_bytes: count(reader)?,
            metrics: Metrics {
                nans: CountMap::new(&reader.items(|reader| Ok((int(reader)?, reader.varint()?)))?),
                ..Metrics::default()
            },
            key_metadata: reader.optional(Reader::sized)?.map(Bytes::copy_from_slice),
            equality_ids: reader.items(int)?,
            referenced_data_file: reader.optional(Reader::text)?,
            content_offset: reader.optional(count)?,
            content_size_bytes: reader.optional(count)?,
            ..ContentFile::default()
        }),
    })
}

fn encode_literal(out: &mut Writer, value: &Literal) {
    let (kind, number, bytes): (i64, i64, &[u8]) = match value {
        Literal::Null => (0, 0, &[]),
        &Literal::Boolean(value) => (1, value.into(), &[]),
        &Literal::Integer(value) => (2, value, &[]),
        &Literal::Float(bits) => (3, bits as i64, &[]),
        Literal::Decimal(unscaled) => (4, 0, &unscaled.to_be_bytes()),
        Literal::Bytes(bytes) => (5, 0, bytes),
    };
    out.long(kind);
    out.long(number);
    out.bytes(bytes);
}

fn decode_literal(reader: &mut Reader<'_>) -> Result<Literal> {
    Ok(match (reader.varint()?, reader.varint()?, reader.sized()?) {
        (0, ..) => Literal::Null,
        (1, number, _) => Literal::Boolean(number != 0),
        (2, number, _) => Literal::Integer(number),
        (3, bits, _) => Literal::Float(bits as u64),
        (4, _, bytes) => Literal::decimal(bytes).ok_or_else(malformed)?,
        (5, _, bytes) => Literal::Bytes(Bytes::copy_from_slice(bytes)),
        _ => return Err(malformed()),
    })
}

fn malformed() -> Error {
    Error::internal("packed splits are malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_comes_back_with_every_kind_of_partition_value() {
        let file = ContentFile {
            content: Content::PositionDeletes,
            path: "a/é.puffin".into(),
            format: "PUFFIN".into(),
            spec_id: 1,
            partition: vec![
                Literal::Null,
                Literal::Boolean(true),
                Literal::Integer(i64::MIN),
                Literal::float(-0.5),
                Literal::Decimal(-(1 << 100)),
                Literal::Bytes("b".into()),
            ],
            record_count: 2,
            size_bytes: 3,
            metrics: Metrics { nans: CountMap::new(&[(4, 5)]), ..Metrics::default() },
            key_metadata: Some("key".into()),
            equality_ids: vec![6, 7],
            referenced_data_file: Some("a/b.parquet".into()),
            content_offset: Some(8),
            content_size_bytes: Some(9),
            ..ContentFile::default()
        };
        let entry =
            Entry { first_row_id: Some(10), file_sequence_number: Some(13), ..Entry::added(file.into(), 11, 12) };
        let mut out = Writer::default();
        encode_entry(&mut out, &entry);
        let decoded = decode_entry(&mut Reader::new(&out.into_bytes())).unwrap();
        assert_eq!(format!("{decoded:?}"), format!("{entry:?}"));
    }
}
