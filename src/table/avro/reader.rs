//! Decodes Avro values.

use boathouse_base::error::Result;

use super::{RecordField, Shape, damaged};

/// The bytes not yet decoded. Each method takes the shape that the file's schema gives the next value.
#[derive(Clone)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Calls `each` for every field that is not null. It must consume the value, if only by `skip`.
    #[inline]
    pub fn record(
        &mut self,
        shape: &Shape,
        mut each: impl FnMut(&mut Self, &RecordField, &Shape) -> Result<()>,
    ) -> Result<()> {
        let Shape::Record(fields) = shape else { return Err(damaged()) };
        fields.iter().try_for_each(|field| match self.branch(&field.shape)? {
            Shape::Null => Ok(()),
            shape => each(self, field, shape),
        })
    }

    /// An item that is null has the shape [`Shape::Null`].
    #[inline]
    pub fn array<T>(&mut self, shape: &Shape, mut item: impl FnMut(&mut Self, &Shape) -> Result<T>) -> Result<Vec<T>> {
        let Shape::Array(items) = shape else { return Err(damaged()) };
        self.items(|reader| reader.branch(items).and_then(|shape| item(reader, shape)))
    }

    #[inline]
    pub fn long(&mut self, shape: &Shape) -> Result<i64> {
        if matches!(shape, Shape::Integer) { self.varint() } else { Err(damaged()) }
    }

    #[inline]
    pub fn int(&mut self, shape: &Shape) -> Result<i32> {
        i32::try_from(self.long(shape)?).map_err(|_| damaged())
    }

    #[inline]
    pub fn count(&mut self, shape: &Shape) -> Result<u64> {
        u64::try_from(self.long(shape)?).map_err(|_| damaged())
    }

    pub fn boolean(&mut self, shape: &Shape) -> Result<bool> {
        match (shape, self.take(1)?) {
            (Shape::Boolean, &[byte @ 0..=1]) => Ok(byte == 1),
            _ => Err(damaged()),
        }
    }

    /// A `float` or a `double`.
    pub fn double(&mut self, shape: &Shape) -> Result<f64> {
        match shape {
            Shape::Float => self.take(4)?.try_into().map(|bytes| f32::from_le_bytes(bytes).into()),
            Shape::Double => self.take(8)?.try_into().map(f64::from_le_bytes),
            _ => return Err(damaged()),
        }
        .map_err(|_| damaged())
    }

    #[inline]
    pub fn bytes(&mut self, shape: &Shape) -> Result<&'a [u8]> {
        match shape {
            Shape::Bytes => self.sized(),
            Shape::Fixed(length) => self.take(*length),
            _ => Err(damaged()),
        }
    }

    #[inline]
    pub fn string(&mut self, shape: &Shape) -> Result<String> {
        str::from_utf8(self.bytes(shape)?).map(str::to_owned).map_err(|_| damaged())
    }

    pub fn skip(&mut self, shape: &Shape) -> Result<()> {
        match self.branch(shape)? {
            Shape::Null => Ok(()),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Integer => self.varint().map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::Bytes => self.sized().map(drop),
            Shape::Fixed(length) => self.take(*length).map(drop),
            Shape::Decimal(stored) => self.bytes(stored).map(drop),
            Shape::Array(items) => self.blocks(|reader| reader.skip(items)),
            Shape::Map(values) => self.blocks(|reader| reader.sized().and_then(|_| reader.skip(values))),
            Shape::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.shape)),
            Shape::Union(_) => Err(damaged()),
        }
    }

    /// The bytes that `consume` reads.
    #[inline]
    pub fn span(&mut self, consume: impl FnOnce(&mut Self) -> Result<()>) -> Result<&'a [u8]> {
        let start = self.0;
        consume(self)?;
        Ok(&start[..start.len() - self.0.len()])
    }

    /// The shape of the next value: if `shape` is a union, the branch that the value takes.
    #[inline]
    pub fn branch<'s>(&mut self, shape: &'s Shape) -> Result<&'s Shape> {
        match shape {
            Shape::Union(branches) => branches.get(self.length()?).ok_or_else(damaged),
            other => Ok(other),
        }
    }

    /// Arrays and maps come in blocks, each led by its count. A negative count is followed by a size.
    #[inline]
    pub fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.varint()?;
            match count {
                0 => return Ok(()),
                ..0 => drop(self.varint()?),
                _ => {}
            }
            if count.unsigned_abs() > self.0.len() as u64 {
                return Err(damaged());
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// An `int` or a `long`, for a caller that knows the shape.
    #[inline]
    pub fn varint(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for (index, &byte) in self.0.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(damaged())
    }

    /// A `bytes` or a `string`, for a caller that knows the shape.
    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    /// A `string`, for a caller that knows the shape.
    pub fn text(&mut self) -> Result<String> {
        self.string(&Shape::Bytes)
    }

    /// What [`super::Writer::optional`] wrote.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (self.varint()? != 0).then(|| read(self)).transpose()
    }

    /// What [`super::Writer::array`] wrote.
    #[inline]
    pub fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.blocks(|reader| item(reader).map(|item| items.push(item)))?;
        Ok(items)
    }

    #[inline]
    pub(super) fn length(&mut self) -> Result<usize> {
        usize::try_from(self.varint()?).map_err(|_| damaged())
    }

    #[inline]
    pub(super) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(damaged)
    }
}
