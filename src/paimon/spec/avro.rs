//! Reads and writes the Avro files of the `manifest` folder.

use boathouse_base::error::{Error, Result};
use boathouse_table::avro::{Codec, Reader, Shape, Writer, read_records, write_records};
use bytes::Bytes;

/// What one kind of Avro file holds.
pub trait Record: Sized + Send + Sync + 'static {
    /// What we write.
    const SCHEMA: &'static str;
    /// The fields that every writer's schema has.
    const REQUIRED: &'static [&'static str];

    fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self>;

    /// Writes the fields in the schema's order.
    fn encode(&self, out: &mut Writer);

    /// About how much memory the record holds.
    fn size_bytes(&self) -> usize;
}

pub fn write<'a, T: Record>(records: impl IntoIterator<Item = &'a T>) -> Result<Bytes> {
    write_records(T::SCHEMA, &[], Codec::Zstandard, records, |out, record| {
        record.encode(out);
        Ok(())
    })
}

pub fn read<T: Record>(location: &str, bytes: &[u8]) -> Result<Vec<T>> {
    let formats = [(&b"ORC"[..], "ORC"), (b"PAR1", "Parquet")];
    if let Some((_, format)) = formats.into_iter().find(|(magic, _)| bytes.starts_with(magic)) {
        return Err(Error::unsupported(format!(
            "the manifest {location} is in {format}, and Boathouse reads only those of 'manifest.format' = 'avro'"
        )));
    }
    let mut records = Vec::new();
    read_records(bytes, T::REQUIRED, |reader, shape| T::decode(reader, shape).map(|record| records.push(record)))
        .map_err(|error| error.context(format_args!("file {location} is unreadable")))?;
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::manifest::Entry;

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
