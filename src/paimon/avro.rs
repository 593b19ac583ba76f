//! Avro files, as manifests use them.
//!
//! Reading takes any writer's schema, so it is the library's job. Writing has one fixed schema for each kind of file
//! and is on every commit's path, so records go straight to bytes, with no tree of values to build and validate.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_SIZE_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 1;

/// What one kind of Avro file holds.
pub trait Record: DeserializeOwned + Send + Sync + 'static {
    const SCHEMA: &'static str;

    /// Writes the fields in the schema's order.
    fn encode(&self, out: &mut Encoder);

    /// About how much memory the record holds.
    fn size_bytes(&self) -> usize;
}

#[derive(Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    /// Also an `int`, which has the same encoding.
    pub fn long(&mut self, value: impl Into<i64>) {
        let value = value.into();
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    /// Also a `string`.
    pub fn bytes(&mut self, value: impl AsRef<[u8]>) {
        self.long(value.as_ref().len() as i64);
        self.0.extend_from_slice(value.as_ref());
    }

    /// A union of `null` and one other type.
    pub fn optional<T>(&mut self, value: Option<T>, encode: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some());
        if let Some(value) = value {
            encode(self, value);
        }
    }

    pub fn array<'a, T>(&mut self, items: &'a [T], encode: impl Fn(&mut Self, &'a T)) {
        if !items.is_empty() {
            self.long(items.len() as i64);
            items.iter().for_each(|item| encode(self, item));
        }
        self.long(0);
    }

    pub fn strings(&mut self, items: &[String]) {
        self.array(items, Self::bytes);
    }
}

pub fn write<'a, T: Record>(records: impl IntoIterator<Item = &'a T>) -> Result<Bytes> {
    let sync_marker = uuid::Uuid::new_v4().into_bytes();
    let mut file = Encoder(MAGIC.to_vec());
    file.array(&[("avro.schema", T::SCHEMA), ("avro.codec", "zstandard")], |out, (key, value)| {
        out.bytes(key);
        out.bytes(value);
    });
    file.0.extend(sync_marker);

    let mut records = records.into_iter().peekable();
    while records.peek().is_some() {
        let (mut block, mut count) = (Encoder::default(), 0);
        while let Some(record) = records.next_if(|_| block.0.len() < BLOCK_SIZE_BYTES) {
            record.encode(&mut block);
            count += 1;
        }
        file.long(count);
        file.bytes(zstd::bulk::compress(&block.0, ZSTD_LEVEL)?);
        file.0.extend(sync_marker);
    }
    Ok(file.0.into())
}

pub fn read<T: Record>(location: &str, bytes: &[u8]) -> Result<Vec<T>> {
    if bytes.starts_with(b"ORC") || bytes.starts_with(b"PAR1") {
        return Err(Error::unsupported(format!("{location}: a 'manifest.format' other than avro is not supported")));
    }
    guarded(location, || apache_avro::Reader::new(bytes)?.map(|value| apache_avro::from_value(&value?)).collect())
}

/// Names the file in whatever goes wrong. The library panics on some damaged schemas.
pub fn guarded<T>(location: &str, read: impl FnOnce() -> apache_avro::AvroResult<T>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "its bytes are not valid Avro".into(),
    };
    Err(Error::corrupt(format!("file {location} is unreadable: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::paimon::manifest::Entry;

    #[test]
    fn damage_to_the_schema_names_the_file() {
        let whole = write::<Entry>([]).unwrap();
        let errors = (0..whole.len()).step_by(3).filter_map(|at| {
            let mut bytes = whole.to_vec();
            bytes[at] = b':';
            read::<Entry>("some/manifest", &bytes).err().map(|error| error.to_string())
        });
        let errors: Vec<_> = errors.collect();
        assert!(errors.len() > 100 && errors.iter().all(|error| error.contains("some/manifest")));
    }
}
