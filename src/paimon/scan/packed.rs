//! Splits as bytes: their manifest entries without statistics, and their deletion vectors.
//!
//! Only processes of one version exchange them, and none is stored.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_datafile::FileStats;
use boathouse_table::avro::{Reader, Shape, Writer};
use boathouse_table::{MergedSplit, Split, StatsRequest};

use super::describe::{Describer, with_vector};
use super::files::Stored;
use super::vectors::Vector;
use crate::spec::avro::Record;
use crate::spec::manifest::{Entry, VectorRange};

type PackedFile = (Arc<Entry>, Option<Vector>);

pub fn encode_splits(splits: &[Split]) -> Result<Vec<u8>> {
    let mut out = Writer::default();
    for split in splits {
        let base_count = if let Split::Merged(merged) = split { Some(merged.base_count as i64) } else { None };
        out.optional(base_count, Writer::long);
        let files = split.files().iter().map(|file| Stored::of(file)).collect::<Result<Vec<_>>>()?;
        out.array(&files, |out, Stored { entry, vector, .. }| {
            Entry { file: entry.file.without_stats(), partition: entry.partition.clone(), ..**entry }.encode(out);
            out.optional(vector.as_ref(), |out, Vector { location, file_size_bytes, range }| {
                out.bytes(location);
                out.long(*file_size_bytes as i64);
                out.long(range.offset);
                out.long(range.size_bytes);
                out.optional(range.cardinality, Writer::long);
            });
        });
    }
    Ok(out.into_bytes())
}

pub async fn decode_splits(mut describer: Describer, encoded: Vec<u8>) -> Result<Vec<Split>> {
    let size_bytes = encoded.len();
    let decode = move || {
        let (mut reader, mut splits) = (Reader::new(&encoded), Vec::new());
        let shape = Shape::parse(Entry::SCHEMA.as_bytes(), &[])?;
        while !reader.is_empty() {
            splits.push((reader.optional(Reader::varint)?, reader.items(|reader| decode_file(reader, &shape))?));
        }
        Ok(splits)
    };
    let splits = cpu::run_if_large(size_bytes, decode).await?;
    let entries: Vec<_> = splits.iter().flat_map(|(_, files)| files).map(|(entry, _)| entry.clone()).collect();
    describer.load_schemas(&entries).await?;

    let split = move |(base_count, files): (Option<i64>, Vec<PackedFile>)| {
        let describe = |(entry, vector): (_, Option<_>)| {
            with_vector(describer.describe(&entry, &StatsRequest::default())?, vector.as_ref()).map(Arc::new)
        };
        let mut files = files.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        if let Some(base_count) = base_count.map(|count| files.len().min(count as usize)) {
            let merged = MergedSplit { files, stats: FileStats::new(), keys: Vec::new(), base_count };
            return Ok(Split::Merged(Arc::new(merged)));
        }
        files.pop().map(Split::File).ok_or_else(|| Error::internal("a packed split has no file"))
    };
    cpu::run_if_large(size_bytes, move || splits.into_iter().map(split).collect()).await
}

fn decode_file(reader: &mut Reader<'_>, shape: &Shape) -> Result<PackedFile> {
    let entry = Entry::decode(reader, shape)?;
    // Fields are read in the order in which they stand here.
    let vector = |reader: &mut Reader<'_>| {
        Ok(Vector {
            location: reader.text()?,
            file_size_bytes: reader.varint()? as u64,
            range: VectorRange {
                data_file: entry.file.name.clone(),
                offset: reader.varint()? as i32,
                size_bytes: reader.varint()? as i32,
                cardinality: reader.optional(Reader::varint)?,
            },
        })
    };
    let vector = reader.optional(vector)?;
    Ok((Arc::new(entry), vector))
}
