//! Follows a path through a shredded group, of which only the columns on that path need have been read.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, StructArray, make_view, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::Field;
use boathouse_base::error::Result;

use crate::path::{Step, get_path};
use crate::reading::Reading;
use crate::shredding::from_file;
use crate::wire::{EMPTY_METADATA, malformed};

/// The values at the end of a path.
pub struct Found(Values);

enum Values {
    Variants(ArrayRef),
    Shredded(Node),
}

/// A field's `value` and `typed_value`. One that was not read, or is all NULL, is left out.
#[derive(Clone)]
struct Node {
    row_count: usize,
    metadata: Option<ArrayRef>,
    untyped: Option<ArrayRef>,
    typed: Option<ArrayRef>,
}

impl Found {
    /// `steps` is not empty.
    pub fn in_group(root: &ArrayRef, mut steps: &[Step]) -> Result<Self> {
        let mut group = as_group(root)?;
        let (metadata, mut nulls) = (group.column_by_name("metadata").cloned(), group.nulls().cloned());
        while let [Step::Key(key), rest @ ..] = steps
            && let Some(object) = group.column_by_name("typed_value").and_then(|typed| typed.as_struct_opt())
            && let Some(field) = object.column_by_name(key)
        {
            (group, steps) = (as_group(field)?, rest);
            nulls = NullBuffer::union(NullBuffer::union(nulls.as_ref(), object.nulls()).as_ref(), group.nulls());
        }
        let child = |name| group.column_by_name(name).map(|child| masked(child, nulls.as_ref())).transpose();
        let has_values = |child: &ArrayRef| child.logical_null_count() < child.len();
        let (untyped, typed) = (child("value")?.filter(has_values), child("typed_value")?.filter(has_values));
        let mut node = Node { row_count: root.len(), metadata, untyped, typed };
        let Some(next) = steps.first() else { return Ok(Self(Values::Shredded(node))) };
        node.typed.take_if(|typed| !(matches!(next, Step::Index(_)) && typed.data_type().is_list()));
        if node.is_empty() {
            return Ok(Self(Values::Shredded(node)));
        }
        Ok(Self(Values::Variants(get_path(&node.variants()?, steps)?)))
    }

    pub fn read(&self, reading: &Reading) -> Result<ArrayRef> {
        let node = match &self.0 {
            Values::Variants(values) => return reading.of_variants(values),
            Values::Shredded(node) if node.is_empty() => {
                return Ok(new_null_array(&reading.data_type(), node.row_count));
            }
            Values::Shredded(node) => node,
        };
        let Some(converted) = node.typed.as_ref().map(|typed| reading.of_typed(typed)).transpose()?.flatten() else {
            return reading.of_variants(&node.variants()?);
        };
        if node.untyped.is_none() {
            return Ok(converted);
        }
        let others = reading.of_variants(&Node { typed: None, ..node.clone() }.variants()?)?;
        if others.null_count() == others.len() {
            return Ok(converted);
        }
        Ok(zip(&is_not_null(&others)?, &others, &converted)?)
    }
}

impl Node {
    fn is_empty(&self) -> bool {
        self.untyped.is_none() && self.typed.is_none()
    }

    /// SQL NULL where the field is missing.
    fn variants(&self) -> Result<ArrayRef> {
        let metadata = match (&self.metadata, &self.untyped) {
            (Some(metadata), _) => metadata.clone(),
            (None, Some(_)) => return Err(malformed("there is no 'metadata' field")),
            (None, None) => {
                let views = vec![make_view(EMPTY_METADATA, 0, 0); self.row_count];
                Arc::new(BinaryViewArray::try_new(views.into(), Vec::new(), None)?)
            }
        };
        let mut is_present = BooleanBuffer::new_unset(self.row_count);
        let (mut fields, mut children) =
            (vec![Field::new("metadata", metadata.data_type().clone(), true)], vec![metadata]);
        for (name, child) in [("value", &self.untyped), ("typed_value", &self.typed)] {
            let Some(child) = child else { continue };
            is_present = &is_present | is_not_null(child)?.values();
            fields.push(Field::new(name, child.data_type().clone(), true));
            children.push(child.clone());
        }
        from_file(&(Arc::new(StructArray::try_new(fields.into(), children, Some(is_present.into()))?) as ArrayRef))
    }
}

fn as_group(array: &ArrayRef) -> Result<&StructArray> {
    array.as_struct_opt().ok_or_else(|| malformed("a shredded field is not a group"))
}

/// Makes `child` NULL where its parents are. A required column holds values even there.
fn masked(child: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    match nulls.filter(|nulls| nulls.null_count() > 0 && child.nulls().is_none_or(|own| !own.contains(nulls))) {
        Some(nulls) if !child.data_type().is_null() => Ok(nullif(child, &BooleanArray::new(!nulls.inner(), None))?),
        _ => Ok(child.clone()),
    }
}
