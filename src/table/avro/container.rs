//! Avro's object container file: a header with the schema, then blocks of records.

use std::borrow::Cow;
use std::io::{Read, Write};

use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::{Reader, Shape, Writer, damaged};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
const BLOCK_BYTES: usize = 256 << 10;
/// A smaller file is not compressed: setting up the deflate compressor would cost more than writing it.
const MIN_DEFLATED_BYTES: usize = 16 << 10;
const ZSTD_LEVEL: i32 = 1;
/// The Python and Rust Avro libraries end a block at this size, and Java's at four times as much.
const MIN_FULL_BLOCK_BYTES: usize = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::Zstandard => "zstandard",
        }
    }

    fn named(name: &[u8]) -> Result<Self> {
        let known = [Self::Null, Self::Deflate, Self::Snappy, Self::Zstandard];
        known.into_iter().find(|codec| codec.name().as_bytes() == name).ok_or_else(|| {
            Error::unsupported(format!("the Avro codec '{}' is not supported", String::from_utf8_lossy(name)))
        })
    }

    fn compress(self, block: &[u8]) -> Result<Cow<'_, [u8]>> {
        Ok(match self {
            Self::Null => block.into(),
            Self::Deflate => {
                let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(block)?;
                encoder.finish()?.into()
            }
            Self::Snappy => {
                let compressed = snap::raw::Encoder::new().compress_vec(block).map_err(Error::internal)?;
                [&compressed[..], &crc32fast::hash(block).to_be_bytes()].concat().into()
            }
            Self::Zstandard => zstd::bulk::compress(block, ZSTD_LEVEL)?.into(),
        })
    }

    /// `buffer` is reused from block to block.
    fn decompress<'a>(self, block: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        buffer.clear();
        match self {
            Self::Null => return Some(block),
            Self::Deflate => drop(DeflateDecoder::new(block).read_to_end(buffer).ok()?),
            Self::Zstandard => drop(zstd::Decoder::with_buffer(block).ok()?.read_to_end(buffer).ok()?),
            Self::Snappy => {
                let (compressed, checksum) = block.split_last_chunk()?;
                *buffer = snap::raw::Decoder::new().decompress_vec(compressed).ok()?;
                (crc32fast::hash(buffer) == u32::from_be_bytes(*checksum)).then_some(())?;
            }
        }
        Some(buffer)
    }
}

/// Calls `each` at the start of every record in the file, which must consume that record.
///
/// The file's schema must have a field of each name in `required`, at any depth.
pub fn read_records(
    file: &[u8],
    required: &[&str],
    mut each: impl FnMut(&mut Reader<'_>, &Shape) -> Result<()>,
) -> Result<()> {
    read_blocks(file, required, |count, block, shape| {
        let mut block = Reader::new(block);
        for _ in 0..count {
            // Java Paimon's records are a union with null.
            let shape = block.branch(shape)?;
            each(&mut block, shape)?;
        }
        if block.is_empty() { Ok(()) } else { Err(damaged()) }
    })
}

/// Whether the file is sure to be whole. One that was cut between two blocks is still valid Avro, but a writer leaves
/// only its last block short.
pub fn ends_in_short_block(file: &[u8]) -> Result<bool> {
    let (mut short_below, mut is_short) = (MIN_FULL_BLOCK_BYTES, false);
    read_blocks(file, &[], |_, block, _| {
        is_short = block.len() < short_below;
        // Full blocks differ by less than a record.
        short_below = block.len() - block.len() / 8;
        Ok(())
    })?;
    Ok(is_short)
}

/// Calls `each` with every block's number of records and its bytes, decompressed.
fn read_blocks(file: &[u8], required: &[&str], mut each: impl FnMut(usize, &[u8], &Shape) -> Result<()>) -> Result<()> {
    let mut file = at_header(file)?;
    let (mut schema, mut codec) = (&[][..], Codec::Null);
    file.blocks(|file| {
        match (file.sized()?, file.sized()?) {
            (b"avro.schema", value) => schema = value,
            (b"avro.codec", value) => codec = Codec::named(value)?,
            _ => {}
        }
        Ok(())
    })?;
    let shape = Shape::parse(schema, required)?;
    let sync = file.take(SYNC_BYTES)?;
    let mut buffer = Vec::new();
    while !file.is_empty() {
        let count = file.length()?;
        let block = codec.decompress(file.sized()?, &mut buffer).ok_or_else(damaged)?;
        if file.take(SYNC_BYTES)? != sync || count > block.len() {
            return Err(damaged());
        }
        each(count, block, &shape)?;
    }
    Ok(())
}

fn at_header(file: &[u8]) -> Result<Reader<'_>> {
    file.strip_prefix(MAGIC).map(Reader::new).ok_or_else(|| Error::corrupt("it is not an Avro file"))
}

/// A file with the schema and the metadata of `file`, in which `each` has read and written every record.
pub fn rewrite_records(
    file: &[u8],
    mut each: impl FnMut(&mut Reader<'_>, &Shape, &mut Writer) -> Result<()>,
) -> Result<Bytes> {
    let header = at_header(file)?.items(|pair| Ok((pair.text()?, pair.text()?)))?;
    let pairs = || header.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let (_, schema) = pairs().find(|(key, _)| *key == "avro.schema").ok_or_else(damaged)?;
    let metadata: Vec<_> = pairs().filter(|(key, _)| !key.starts_with("avro.")).collect();
    let mut records = Vec::new();
    read_records(file, &[], |reader, shape| each(reader, shape, records.push_mut(Writer::default())))?;
    write_records(schema, &metadata, Codec::Deflate, records, |out, record| {
        out.fixed(&record.into_bytes());
        Ok(())
    })
}

/// The file that holds `records`, each written by `encode` in the order of `schema`.
pub fn write_records<T>(
    schema: &str,
    metadata: &[(&str, &str)],
    codec: Codec,
    records: impl IntoIterator<Item = T>,
    mut encode: impl FnMut(&mut Writer, T) -> Result<()>,
) -> Result<Bytes> {
    let mut records = records.into_iter().fuse();
    let mut next_block = || -> Result<(i64, Vec<u8>)> {
        let (mut count, mut block) = (0, Writer::default());
        while block.len() < BLOCK_BYTES
            && let Some(record) = records.next()
        {
            encode(&mut block, record)?;
            count += 1;
        }
        Ok((count, block.into_bytes()))
    };
    let (mut count, mut block) = next_block()?;
    let codec = if codec == Codec::Deflate && block.len() < MIN_DEFLATED_BYTES { Codec::Null } else { codec };

    let sync: [u8; SYNC_BYTES] = rand::random();
    let mut file = Writer::default();
    file.fixed(MAGIC);
    file.array(&[&[("avro.schema", schema), ("avro.codec", codec.name())], metadata].concat(), |file, (key, value)| {
        file.bytes(key);
        file.bytes(value);
    });
    file.fixed(&sync);
    while count > 0 {
        file.long(count);
        file.bytes(codec.compress(&block)?);
        file.fixed(&sync);
        (count, block) = next_block()?;
    }
    Ok(file.into_bytes().into())
}
