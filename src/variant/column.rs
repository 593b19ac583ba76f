//! Reads and assembles VARIANT arrays without copying their bytes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN, NullBufferBuilder, StringBuilder,
    StructArray, make_view,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use boathouse_base::error::{Error, Result};

use crate::metadata::Metadata;
use crate::types;
use crate::wire::{EMPTY_METADATA, NULL_VALUE};

/// A VARIANT array, taken apart.
#[derive(Clone)]
pub struct Variants {
    pub metadata: BinaryViewArray,
    pub values: BinaryViewArray,
    pub nulls: Option<NullBuffer>,
}

impl Variants {
    pub fn new(array: &dyn Array) -> Result<Self> {
        let parts = || {
            let array = array.as_struct_opt().filter(|array| types::is_variant(array.data_type()))?;
            let child = |index| array.column(index).as_binary_view_opt().cloned();
            Some(Self { metadata: child(0)?, values: child(1)?, nulls: array.nulls().cloned() })
        };
        parts().ok_or_else(|| Error::internal(format!("expected a VARIANT, found {}", array.data_type())))
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// `None` for SQL NULL.
    #[inline]
    pub fn value(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.values.value(row))
    }

    #[inline]
    pub fn metadata(&self, row: usize) -> Result<Metadata<'_>> {
        Metadata::parse(self.metadata.value(row))
    }

    /// Maps each row that is not NULL.
    pub fn map<'a, T, C: FromIterator<Option<T>>>(
        &'a self,
        mut convert: impl FnMut(usize, &'a [u8]) -> Result<Option<T>>,
    ) -> Result<C> {
        (0..self.len()).map(|row| self.value(row).map_or(Ok(None), |value| convert(row, value))).collect()
    }

    pub fn into_array(self) -> Result<ArrayRef> {
        let children: Vec<ArrayRef> = vec![Arc::new(self.metadata), Arc::new(self.values)];
        Ok(Arc::new(StructArray::try_new(types::fields(), children, self.nulls)?))
    }
}

/// The views of an array under construction.
pub struct Views {
    metadata: Vec<u128>,
    values: Vec<u128>,
    nulls: NullBufferBuilder,
}

impl Views {
    pub fn with_capacity(rows: usize) -> Self {
        Self {
            metadata: Vec::with_capacity(rows),
            values: Vec::with_capacity(rows),
            nulls: NullBufferBuilder::new(rows),
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn push(&mut self, metadata: u128, value: u128) {
        self.metadata.push(metadata);
        self.values.push(value);
        self.nulls.append_non_null();
    }

    /// Even a NULL row holds a valid value, for kernels that look at the children alone.
    pub fn push_null(&mut self) {
        self.metadata.push(make_view(EMPTY_METADATA, 0, 0));
        self.values.push(make_view(NULL_VALUE, 0, 0));
        self.nulls.append_null();
    }

    /// Adds `part`, which lies inside the value of `parent`'s `row`, as a view of the same bytes.
    #[inline]
    pub fn push_part(&mut self, parent: &Variants, row: usize, part: Option<&[u8]>) {
        let Some(part) = part else { return self.push_null() };
        let view = if part.len() <= MAX_INLINE_VIEW_LEN as usize {
            make_view(part, 0, 0)
        } else {
            let whole = ByteView::from(parent.values.views()[row]);
            let skipped = part.as_ptr().addr() - parent.values.value(row).as_ptr().addr();
            make_view(part, whole.buffer_index, whole.offset + skipped as u32)
        };
        self.push(parent.metadata.views()[row], view);
    }

    pub fn finish(mut self, metadata_buffers: &[Buffer], value_buffers: &[Buffer]) -> Result<Variants> {
        let child = |views: Vec<u128>, buffers: &[Buffer]| {
            // Small results, such as numbers, should not keep whole documents in memory.
            let is_inline = views.iter().all(|&view| view as u32 <= MAX_INLINE_VIEW_LEN);
            BinaryViewArray::try_new(views.into(), if is_inline { &[] } else { buffers }, None)
        };
        Ok(Variants {
            metadata: child(self.metadata, metadata_buffers)?,
            values: child(self.values, value_buffers)?,
            nulls: self.nulls.finish(),
        })
    }

    /// Finishes views that point into `parent`.
    pub fn finish_parts(self, parent: &Variants) -> Result<ArrayRef> {
        self.finish(parent.metadata.data_buffers(), parent.values.data_buffers())?.into_array()
    }
}

/// Turns SQL NULL into JSON null.
pub fn fill_nulls(array: &ArrayRef) -> Result<ArrayRef> {
    if array.null_count() == 0 {
        return Ok(Arc::clone(array));
    }
    let variants = Variants::new(array)?;
    let mut views = Views::with_capacity(variants.len());
    for row in 0..variants.len() {
        match variants.value(row) {
            Some(value) => views.push_part(&variants, row, Some(value)),
            None => views.push(make_view(EMPTY_METADATA, 0, 0), make_view(NULL_VALUE, 0, 0)),
        }
    }
    views.finish_parts(&variants)
}

/// `struct<metadata: binary not null, value: binary not null>`, for `arrow.parquet.variant` results.
pub fn to_native(array: &ArrayRef) -> Result<ArrayRef> {
    // Some clients check a NOT NULL child without regard to its parent's nulls.
    let filled = Variants::new(&fill_nulls(array)?)?;
    let child = |name, views: &BinaryViewArray| {
        if views.total_bytes_len() > i32::MAX as usize {
            return Err(Error::exhausted("a batch of VARIANT values is larger than 2 GiB"));
        }
        Ok((Field::new(name, DataType::Binary, false), cast(views, &DataType::Binary)?))
    };
    let (fields, children): (Vec<_>, _) =
        [child("metadata", &filled.metadata)?, child("value", &filled.values)?].into_iter().unzip();
    Ok(Arc::new(StructArray::try_new(fields.into(), children, array.nulls().cloned())?))
}

pub fn is_binary(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_binary(values),
        other => matches!(other, DataType::Binary | DataType::LargeBinary | DataType::BinaryView),
    }
}

/// Views of the bytes of any binary array.
pub fn binary_views(array: &dyn Array) -> Result<BinaryViewArray> {
    Ok(cast(array, &DataType::BinaryView)?.as_binary_view().clone())
}

/// Rows can repeat a long field name until its copies overflow the offsets, at which the builder would panic.
pub fn append_name(names: &mut StringBuilder, name: &str) -> Result<()> {
    if names.values_slice().len() + name.len() > i32::MAX as usize {
        return Err(Error::exhausted("the keys in a batch of VARIANT values are larger than 2 GiB"));
    }
    names.append_value(name);
    Ok(())
}
