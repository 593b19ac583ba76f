//! Replaces the paths in manifests and manifest lists.
//!
//! Every other field is copied as it is encoded. So deleted entries, inherited numbers and the fields that we do not
//! know all stay as their writer left them.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::avro::{Reader, Shape, Writer, rewrite_records};
use bytes::Bytes;

use super::manifest::{BoundMap, ContentFile, DELETE_PATH_ID};

/// The path and the size of each manifest's successor, by its own path.
pub type NewManifests = HashMap<Arc<str>, (String, u64)>;

/// The successor of each file of position deletes or vectors, by its own path.
pub type NewDeleteFiles = HashMap<String, ContentFile>;

pub fn replace_in_list(file: &[u8], manifests: &NewManifests) -> Result<Bytes> {
    rewrite_records(file, |reader, shape, out| {
        let successor = manifests.get(path_in(reader, shape, 500)?.as_str());
        let (path, size_bytes) = successor.ok_or_else(|| Error::corrupt("it changed while it was read"))?;
        copy_record(reader, shape, out, |id, reader, shape, out| {
            match id {
                500 => reader.bytes(shape).map(|_| out.bytes(path))?,
                501 => reader.long(shape).map(|_| out.long(*size_bytes as i64))?,
                _ => copy(reader, shape, out)?,
            }
            Ok(())
        })
    })
}

/// `moved` gives the new path of a file that has no successor.
pub fn replace_in_manifest(
    file: &[u8],
    deletes: &NewDeleteFiles,
    moved: impl Fn(&str) -> Result<String>,
) -> Result<Bytes> {
    rewrite_records(file, |reader, shape, out| {
        copy_record(reader, shape, out, |id, reader, shape, out| match id {
            2 => replace_in_file(reader, shape, out, deletes, &moved),
            _ => copy(reader, shape, out),
        })
    })
}

fn replace_in_file(
    reader: &mut Reader<'_>,
    shape: &Shape,
    out: &mut Writer,
    deletes: &NewDeleteFiles,
    moved: &impl Fn(&str) -> Result<String>,
) -> Result<()> {
    let successor = deletes.get(&path_in(reader, shape, 100)?);
    copy_record(reader, shape, out, |id, reader, shape, out| {
        match (id, successor) {
            (100, Some(new)) => reader.bytes(shape).map(|_| out.bytes(&new.path))?,
            (100 | 143, _) => out.bytes(moved(&reader.string(shape)?)?),
            (104, Some(new)) => reader.long(shape).map(|_| out.long(new.size_bytes as i64))?,
            (132, Some(new)) => {
                reader.skip(shape)?;
                out.array(&new.split_offsets, |out, &offset| out.long(offset));
            }
            (125, _) => replace_bound(reader, shape, out, successor.map(|new| &new.metrics.lower))?,
            (128, _) => replace_bound(reader, shape, out, successor.map(|new| &new.metrics.upper))?,
            _ => copy(reader, shape, out)?,
        }
        Ok(())
    })
}

/// Readers pair position deletes with data files by the bounds on their paths. With no `new` ones those are left out.
fn replace_bound(reader: &mut Reader<'_>, shape: &Shape, out: &mut Writer, new: Option<&BoundMap>) -> Result<()> {
    if BoundMap::decode(&mut reader.clone(), shape)?.get(DELETE_PATH_ID).is_none() {
        return copy(reader, shape, out);
    }
    let (old, mut bounds) = (BoundMap::decode(reader, shape)?, Vec::new());
    old.for_each(|id, bound| bounds.extend((id != DELETE_PATH_ID).then_some((id, bound))));
    bounds.extend(new.and_then(|new| new.get(DELETE_PATH_ID)).map(|bound| (DELETE_PATH_ID, bound)));
    out.array(&bounds, |out, (id, bound)| {
        out.long(*id);
        out.bytes(bound);
    });
    Ok(())
}

/// Looks ahead at one field of the next record.
fn path_in(reader: &Reader<'_>, shape: &Shape, id: i32) -> Result<String> {
    let mut path = None;
    reader.clone().record(shape, |reader, field, shape| {
        if field.id == id { reader.string(shape).map(|text| path = Some(text)) } else { reader.skip(shape) }
    })?;
    path.ok_or_else(|| Error::corrupt("an entry has no path"))
}

/// Has `each` read and write every field that is not null, which it is given by id.
fn copy_record(
    reader: &mut Reader<'_>,
    shape: &Shape,
    out: &mut Writer,
    mut each: impl FnMut(i32, &mut Reader<'_>, &Shape, &mut Writer) -> Result<()>,
) -> Result<()> {
    let Shape::Record(fields) = shape else { return Err(Error::corrupt("an entry is not a record")) };
    for field in fields.iter() {
        let mut shape = &field.shape;
        out.fixed(reader.span(|reader| reader.branch(&field.shape).map(|chosen| shape = chosen))?);
        if !matches!(shape, Shape::Null) {
            each(field.id, reader, shape, out)?;
        }
    }
    Ok(())
}

fn copy(reader: &mut Reader<'_>, shape: &Shape, out: &mut Writer) -> Result<()> {
    reader.span(|reader| reader.skip(shape)).map(|bytes| out.fixed(bytes))
}
