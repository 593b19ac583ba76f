//! Reads VARIANT columns from Parquet, putting back together those that another engine has shredded.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, ErrorKind, Result};

use crate::builder::Builder;
use crate::cast::{Encoder, as_list, encoder};
use crate::column::{Variants, binary_views, is_binary};
use crate::metadata::Metadata;
use crate::value::Object;
use crate::wire::{malformed, type_id};

/// A VARIANT group as the Parquet reader returns it, shredded or not, with its children in any order.
///
/// Plain values are neither copied nor checked here: whatever reads them later checks the bytes that it touches.
pub fn from_file(array: &ArrayRef) -> Result<ArrayRef> {
    let read = || {
        let group = array.as_struct_opt().ok_or_else(|| malformed("the column is not a group"))?;
        if let (Some(metadata), Some(values), None) =
            (binary_child(group, "metadata")?, binary_child(group, "value")?, group.column_by_name("typed_value"))
        {
            let is_complete = |child: &BinaryViewArray| {
                child.null_count() == 0 || child.nulls().zip(group.nulls()).is_some_and(|(own, all)| all.contains(own))
            };
            if is_complete(&metadata) && is_complete(&values) {
                return Variants { metadata, values, nulls: group.nulls().cloned() }.into_array();
            }
        }
        unshred(group, |_, error| error)
    };
    read().map_err(|error| error.with_kind(ErrorKind::Corrupt))
}

/// Encodes each row of a shredded group whole. `locate` adds the row to an error.
pub fn unshred(group: &StructArray, locate: impl Fn(usize, Error) -> Error) -> Result<ArrayRef> {
    let dictionaries = binary_child(group, "metadata")?.ok_or_else(|| malformed("there is no 'metadata' field"))?;
    let root = Node::new(group, &["metadata"])?;
    let mut builder = Builder::new(group.len(), 0);
    for row in 0..group.len() {
        if group.is_null(row) {
            builder.null_row();
            continue;
        }
        let metadata = if dictionaries.is_valid(row) { dictionaries.value(row) } else { &[] };
        let written = builder.row(|builder| root.write(builder, &Metadata::parse(metadata)?, row));
        written.map_err(|error| locate(row, error))?;
    }
    builder.finish()
}

fn binary_child(group: &StructArray, name: &str) -> Result<Option<BinaryViewArray>> {
    match group.column_by_name(name) {
        Some(child) if is_binary(child.data_type()) => binary_views(child).map(Some),
        Some(child) => Err(malformed(format_args!("'{name}' is {}, not binary", child.data_type()))),
        None => Ok(None),
    }
}

/// A `value` and a `typed_value`, either of which may be left out.
struct Node {
    group: StructArray,
    untyped: Option<BinaryViewArray>,
    typed: Option<(ArrayRef, Typed)>,
}

enum Typed {
    Primitive(Encoder),
    Array {
        offsets: arrow::buffer::OffsetBuffer<i32>,
        elements: Box<Node>,
    },
    /// Sorted by name.
    Object(Vec<(String, Node)>),
}

impl Node {
    fn new(group: &StructArray, other_fields: &[&str]) -> Result<Self> {
        let is_known = |name: &&str| matches!(*name, "value" | "typed_value") || other_fields.contains(name);
        if let Some(name) = group.column_names().into_iter().find(|name| !is_known(name)) {
            return Err(malformed(format_args!("unknown field '{name}' in a shredded value")));
        }
        let typed = group.column_by_name("typed_value").map(|typed| Typed::new(typed).map(|how| (typed.clone(), how)));
        Ok(Self { group: group.clone(), untyped: binary_child(group, "value")?, typed: typed.transpose()? })
    }

    fn nested(array: &ArrayRef) -> Result<Self> {
        Self::new(array.as_struct_opt().ok_or_else(|| malformed("a shredded field is not a group"))?, &[])
    }

    fn parts(&self, row: usize) -> (Option<&[u8]>, Option<&Typed>) {
        if self.group.is_null(row) {
            return (None, None);
        }
        let untyped = self.untyped.as_ref().filter(|values| values.is_valid(row)).map(|values| values.value(row));
        (untyped, self.typed.as_ref().filter(|(array, _)| array.is_valid(row)).map(|(_, typed)| typed))
    }

    fn write(&self, builder: &mut Builder, metadata: &Metadata<'_>, row: usize) -> Result<()> {
        match self.parts(row) {
            (None, None) => {
                builder.null();
                Ok(())
            }
            (Some(value), None) => builder.copy(metadata, value),
            (rest, Some(Typed::Object(fields))) => write_object(builder, metadata, fields, rest, row),
            (Some(_), Some(_)) => Err(malformed("both 'value' and 'typed_value' are set")),
            (None, Some(Typed::Primitive(encode))) => encode(builder, row),
            (None, Some(Typed::Array { offsets, elements })) => {
                let open = builder.open()?;
                for element in offsets[row]..offsets[row + 1] {
                    builder.element();
                    elements.write(builder, metadata, element as usize)?;
                }
                builder.close_array(open)
            }
        }
    }
}

/// Joins the shredded `fields` that the row has with the `rest` of its object.
fn write_object(
    builder: &mut Builder,
    metadata: &Metadata<'_>,
    fields: &[(String, Node)],
    rest: Option<&[u8]>,
    row: usize,
) -> Result<()> {
    let open = builder.open()?;
    for (name, node) in fields.iter().filter(|(_, node)| !matches!(node.parts(row), (None, None))) {
        builder.field(name.as_bytes());
        node.write(builder, metadata, row)?;
    }
    if let Some(rest) = rest {
        let object = Object::of(rest)?.ok_or_else(|| malformed("a value with shredded fields is not an object"))?;
        for (name, value) in object.fields(metadata)? {
            if fields.binary_search_by_key(&name, |(name, _)| name).is_ok() {
                return Err(malformed(format_args!("the field {name:?} is both shredded and not")));
            }
            builder.field(name.as_bytes());
            builder.copy(metadata, value)?;
        }
    }
    builder.close_object(open)
}

impl Typed {
    fn new(array: &ArrayRef) -> Result<Self> {
        if let Some(list) = as_list(array)? {
            return Ok(Self::Array { offsets: list.offsets().clone(), elements: Node::nested(list.values())?.into() });
        }
        Ok(match array.data_type() {
            DataType::Struct(fields) => {
                let nodes = fields.iter().zip(array.as_struct().columns());
                let nodes = nodes.map(|(field, column)| Ok((field.name().clone(), Node::nested(column)?)));
                let mut fields = nodes.collect::<Result<Vec<_>>>()?;
                fields.sort_by(|left, right| left.0.cmp(&right.0));
                Self::Object(fields)
            }
            DataType::FixedSizeBinary(16) => {
                let uuids = array.as_fixed_size_binary().clone();
                Self::Primitive(Box::new(move |builder, row| {
                    builder.primitive(type_id::UUID, []);
                    builder.bytes().extend_from_slice(uuids.value(row));
                    Ok(())
                }))
            }
            other
                if other.is_unsigned_integer()
                    || other.is_nested()
                    || matches!(other, DataType::FixedSizeBinary(_)) =>
            {
                return Err(malformed(format_args!("a value cannot be shredded as {other}")));
            }
            _ => Self::Primitive(encoder(array)?),
        })
    }
}
