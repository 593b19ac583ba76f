//! Reads VARIANT columns from Parquet and from clients, putting back together those that are shredded.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray, make_view};
use arrow::buffer::{BooleanBuffer, Buffer};
use boathouse_base::error::{Error, ErrorKind, Result};

use super::assemble::{Batch, Output, Pair, Slots, binary_child, check_children, valid};
use super::field_ids::FieldIds;
use crate::builder::{Builder, MAX_BLOCK_BYTES};
use crate::column::{Variants, Views};
use crate::wire::{NULL_VALUE, malformed};

/// How much output is written at a time.
const RANGE_BYTES: usize = 256 << 10;

/// A VARIANT group as the Parquet reader returns it, shredded or not, with its children in any order.
///
/// Plain values are neither copied nor checked here: whatever reads them later checks the bytes that it touches.
pub fn from_file(array: &ArrayRef) -> Result<ArrayRef> {
    let read = || {
        let group = array.as_struct_opt().ok_or_else(|| malformed("the column is not a group"))?;
        let typed = group.column_by_name("typed_value").filter(|typed| typed.null_count() < typed.len());
        if let (Some(metadata), Some(values), None) =
            (binary_child(group, "metadata")?, binary_child(group, "value")?, typed)
        {
            let is_complete = |child: &BinaryViewArray| {
                child.null_count() == 0 || child.nulls().zip(group.nulls()).is_some_and(|(own, all)| all.contains(own))
            };
            if is_complete(&metadata) && is_complete(&values) {
                return Variants { metadata, values, nulls: group.nulls().cloned() }.into_array();
            }
        }
        unshred_column(group, &|_, error| error)?.into_array()
    };
    read().map_err(|error| error.with_kind(ErrorKind::Corrupt))
}

/// Encodes each row of a shredded group whole, and checks all of it. `locate` adds the row to an error.
pub fn from_shredded_client(group: &StructArray, locate: impl Fn(usize, Error) -> Error) -> Result<ArrayRef> {
    let variants = unshred_column(group, &locate)?;
    let mut builder = Builder::new(group.len(), 0);
    for row in 0..group.len() {
        let Some(value) = variants.value(row) else {
            builder.null_row();
            continue;
        };
        builder.row(|builder| builder.copy(&variants.metadata(row)?, value)).map_err(|error| locate(row, error))?;
    }
    builder.finish()
}

/// A row that has neither a `value` nor a `typed_value` is JSON null.
fn unshred_column(group: &StructArray, locate: &dyn Fn(usize, Error) -> Error) -> Result<Variants> {
    let metadata = &binary_child(group, "metadata")?.ok_or_else(|| malformed("there is no 'metadata' field"))?;
    check_children(group, &["metadata"])?;
    let reached = valid(group, &BooleanBuffer::new_set(group.len()));
    let mut batch = Batch { ids: FieldIds::new(metadata, &reached, group.data_type(), locate)?, locate };
    let (rows, mut sizes): (Vec<u32>, _) = ((0..group.len() as u32).collect(), vec![0; group.len()]);
    let mut root = Pair::measure(group, Slots { reached: &reached, rows: &rows }, &mut sizes, &mut batch)?;

    // Numbers may come back wider than they were written, so a row may exceed the limit on new values.
    if let Some(row) = sizes.iter().position(|&size| size >= MAX_BLOCK_BYTES) {
        return Err(locate(row, malformed("a shredded value is over 1 GiB")));
    }
    let total_bytes = sizes.iter().sum();
    let (mut bytes, mut cursors, mut range) = (Vec::with_capacity(total_bytes), vec![0; sizes.len()], 0..0);
    while range.end < sizes.len() {
        let (start, mut range_bytes) = (bytes.len(), 0);
        range.start = range.end;
        while range.end < sizes.len() && range_bytes < RANGE_BYTES {
            cursors[range.end] = range_bytes;
            range_bytes += sizes[range.end];
            range.end += 1;
        }
        bytes.resize(start + range_bytes, 0_u8);
        root.write(&range, &rows, &mut Output { bytes: &mut bytes[start..], cursors: &mut cursors }, &mut batch.ids);
    }

    let extended = batch.ids.extended(&reached)?;
    let (metadata, bytes) = (extended.as_ref().unwrap_or(metadata), Buffer::from(bytes));
    let mut views = Views::with_capacity(sizes.len());
    let mut end = 0;
    for (row, size) in sizes.into_iter().enumerate() {
        let start = end;
        end += size;
        let (block, offset) = (start / MAX_BLOCK_BYTES, start % MAX_BLOCK_BYTES);
        match size {
            0 if !reached.value(row) => views.push_null(),
            0 => views.push(metadata.views()[row], make_view(NULL_VALUE, 0, 0)),
            _ => views.push(metadata.views()[row], make_view(&bytes[start..end], block as u32, offset as u32)),
        }
    }
    let blocks: Vec<_> = (0..total_bytes).step_by(MAX_BLOCK_BYTES).map(|start| bytes.slice(start)).collect();
    views.finish(metadata.data_buffers(), &blocks)
}
