//! Reads a manifest of any format version.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::avro::{Reader, Shape, read_records};
use bytes::Bytes;

use super::{BoundMap, Content, ContentFile, CountMap, Entry, Status};
use crate::spec::literal::Literal;
use crate::spec::manifest_list::ManifestFile;
use crate::spec::partition::BoundSpec;

/// The live entries of `manifest`, whose bytes are `file`.
pub fn decode(file: &[u8], manifest: &ManifestFile, spec: &BoundSpec) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut next_row_id = manifest.first_row_id;
    read_records(file, &[], |reader, shape| {
        let (mut status, mut snapshot_id, mut sequence_number, mut file_sequence_number) = (-1, None, None, None);
        let (mut file, mut first_row_id) = (ContentFile::default(), None);
        reader.record(shape, |reader, field, shape| {
            match field.id {
                0 => status = reader.int(shape)?,
                1 => snapshot_id = Some(reader.long(shape)?),
                2 => (file, first_row_id) = decode_file(reader, shape, spec)?,
                3 => sequence_number = Some(reader.long(shape)?),
                4 => file_sequence_number = Some(reader.long(shape)?),
                _ => reader.skip(shape)?,
            }
            Ok(())
        })?;
        if !(0..=2).contains(&status) || file.path.is_empty() {
            return Err(Error::corrupt("it is not a manifest"));
        }
        if status == Status::Deleted as i32 {
            return Ok(());
        }
        if file.content == Content::Data && first_row_id.is_none() {
            first_row_id = next_row_id;
            next_row_id = next_row_id.map(|id| id.saturating_add_unsigned(file.record_count));
        }
        // Version 1 has no sequence numbers, which makes them all 0.
        let inherited =
            (status == Status::Added as i32 || manifest.sequence_number == 0).then_some(manifest.sequence_number);
        entries.push(Entry {
            snapshot_id: snapshot_id.unwrap_or(manifest.added_snapshot_id),
            sequence_number: sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence_number: file_sequence_number.or(inherited),
            first_row_id,
            file: Arc::new(file),
        });
        Ok(())
    })?;
    // A file that was cut between two blocks is still valid Avro.
    if manifest.counts.is_some_and(|counts| (entries.len() as u64) < counts.live_files()) {
        return Err(Error::corrupt("it holds fewer files than the manifest list says"));
    }
    Ok(entries)
}

/// The file, and its `first_row_id` if that is not inherited.
fn decode_file(reader: &mut Reader, shape: &Shape, spec: &BoundSpec) -> Result<(ContentFile, Option<i64>)> {
    let mut file = ContentFile { spec_id: spec.stored.spec_id, ..ContentFile::default() };
    let mut first_row_id = None;
    reader.record(shape, |reader, field, shape| {
        match field.id {
            100 => file.path = reader.string(shape)?,
            101 => file.format = reader.string(shape)?.to_ascii_uppercase(),
            102 => file.partition = decode_partition(reader, shape, spec)?,
            103 => file.record_count = reader.count(shape)?,
            104 => file.size_bytes = reader.count(shape)?,
            108 => file.metrics.sizes = CountMap::decode(reader, shape)?,
            109 => file.metrics.values = CountMap::decode(reader, shape)?,
            110 => file.metrics.nulls = CountMap::decode(reader, shape)?,
            137 => file.metrics.nans = CountMap::decode(reader, shape)?,
            125 => file.metrics.lower = BoundMap::decode(reader, shape)?,
            128 => file.metrics.upper = BoundMap::decode(reader, shape)?,
            131 => file.key_metadata = Some(Bytes::copy_from_slice(reader.bytes(shape)?)),
            132 => file.split_offsets = reader.array(shape, Reader::long)?,
            134 => {
                file.content = match reader.int(shape)? {
                    0 => Content::Data,
                    1 => Content::PositionDeletes,
                    2 => Content::EqualityDeletes,
                    other => {
                        return Err(Error::unsupported(format!("files of content type {other} are not supported")));
                    }
                };
            }
            135 => file.equality_ids = reader.array(shape, Reader::int)?,
            140 => file.sort_order_id = Some(reader.int(shape)?),
            142 => first_row_id = Some(reader.long(shape)?),
            143 => file.referenced_data_file = Some(reader.string(shape)?),
            144 => file.content_offset = Some(reader.count(shape)?),
            145 => file.content_size_bytes = Some(reader.count(shape)?),
            _ => reader.skip(shape)?,
        }
        Ok(())
    })?;
    if file.partition.len() != spec.fields.len() {
        return Err(Error::corrupt("an entry has no partition"));
    }
    Ok((file, first_row_id))
}

fn decode_partition(reader: &mut Reader, shape: &Shape, spec: &BoundSpec) -> Result<Vec<Literal>> {
    // Taking an absent field for NULL would hide the file from filters.
    if let Shape::Record(stored) = shape
        && let Some(absent) = spec.fields.iter().find(|field| stored.iter().all(|stored| stored.id != field.id))
    {
        return Err(Error::corrupt(format!("it lacks the partition field '{}'", absent.name)));
    }
    let mut values = vec![Literal::Null; spec.fields.len()];
    reader.record(shape, |reader, stored, shape| match spec.fields.iter().position(|field| field.id == stored.id) {
        Some(index) => decode_literal(reader, shape).map(|value| values[index] = value),
        None => reader.skip(shape),
    })?;
    Ok(values)
}

fn decode_literal(reader: &mut Reader, shape: &Shape) -> Result<Literal> {
    Ok(match shape {
        Shape::Boolean => Literal::Boolean(reader.boolean(shape)?),
        Shape::Integer => Literal::Integer(reader.long(shape)?),
        Shape::Float | Shape::Double => Literal::float(reader.double(shape)?),
        Shape::Decimal(stored) => {
            Literal::decimal(reader.bytes(stored)?).ok_or_else(|| Error::corrupt("a partition's decimal is damaged"))?
        }
        _ => Literal::Bytes(Bytes::copy_from_slice(reader.bytes(shape)?)),
    })
}
