//! Encodes Avro values.

/// Takes values in the order of their schema.
#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    /// Writes a `long` or an `int`, which have the same encoding.
    #[inline]
    pub fn long(&mut self, value: impl Into<i64>) {
        let value = value.into();
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.0.push(value.into());
    }

    /// Writes a `fixed`, or values that are encoded already.
    #[inline]
    pub fn fixed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Writes a `bytes` or a `string`.
    #[inline]
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.long(bytes.as_ref().len() as i64);
        self.fixed(bytes.as_ref());
    }

    /// A union of `null` and one other type.
    #[inline]
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    #[inline]
    pub fn array<'a, T>(&mut self, items: &'a [T], mut write: impl FnMut(&mut Self, &'a T)) {
        if !items.is_empty() {
            self.long(items.len() as i64);
            items.iter().for_each(|item| write(self, item));
        }
        self.long(0);
    }

    /// An optional array, which is null when empty.
    pub fn optional_array<T>(&mut self, items: &[T], write: impl FnMut(&mut Self, &T)) {
        self.optional((!items.is_empty()).then_some(items), |writer, items| writer.array(items, write));
    }

    pub fn strings(&mut self, items: &[String]) {
        self.array(items, Self::bytes);
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}
