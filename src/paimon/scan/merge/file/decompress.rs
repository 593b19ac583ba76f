//! The codecs of a text file, fed a little at a time so that what they expand to stays small.

use std::io::Write;

use boathouse_base::error::{Error, Result};
use bytes::{Buf, BytesMut};
use bzip2::write::BzDecoder;
use flate2::write::{MultiGzDecoder, ZlibDecoder};

use super::damaged;

const STEP_BYTES: usize = 4 << 10;
/// Hadoop's blocks are 256 KiB unless it is told otherwise.
const MAX_BLOCK_BYTES: usize = 64 << 20;

pub enum Decompressor {
    Plain,
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    Bzip2(BzDecoder<Vec<u8>>),
    Zstd(zstd::stream::write::Decoder<'static, Vec<u8>>),
    /// Hadoop's framing: a block is its plain size and then chunks, each after its compressed size.
    Hadoop {
        is_snappy: bool,
        block_bytes_left: usize,
    },
}

impl Decompressor {
    pub fn new(extension: Option<&str>) -> Result<Self> {
        Ok(match extension {
            None => Self::Plain,
            Some("gz") => Self::Gzip(MultiGzDecoder::new(Vec::new())),
            Some("deflate") => Self::Deflate(ZlibDecoder::new(Vec::new())),
            Some("bz2") => Self::Bzip2(BzDecoder::new(Vec::new())),
            Some("zst") => Self::Zstd(zstd::stream::write::Decoder::new(Vec::new())?),
            Some(codec @ ("snappy" | "lz4")) => Self::Hadoop { is_snappy: codec == "snappy", block_bytes_left: 0 },
            Some(other) => {
                return Err(Error::unsupported(format!(
                    "Boathouse cannot read text files compressed as '{other}'. \
                     Have Java Paimon rewrite the table with another 'file.compression'."
                )));
            }
        })
    }

    /// Takes some of `bytes`, and adds what they hold to `text`. Returns false if it needs more of them first.
    pub fn step(&mut self, bytes: &mut BytesMut, text: &mut BytesMut) -> Result<bool> {
        if bytes.is_empty() {
            return Ok(false);
        }
        let mut feed = |decoder: &mut dyn Write| {
            let step = bytes.split_to(bytes.len().min(STEP_BYTES));
            decoder.write_all(&step).and_then(|()| decoder.flush()).map_err(Error::corrupt)
        };
        let plain = match self {
            Self::Plain => bytes.split_to(bytes.len().min(STEP_BYTES)).to_vec(),
            Self::Gzip(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut()))?,
            Self::Deflate(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut()))?,
            Self::Bzip2(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut()))?,
            Self::Zstd(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut()))?,
            Self::Hadoop { is_snappy, block_bytes_left } => {
                let Some((size, rest)) = bytes.split_first_chunk() else { return Ok(false) };
                let size = Some(u32::from_be_bytes(*size) as usize).filter(|size| *size <= MAX_BLOCK_BYTES);
                let size = size.ok_or_else(damaged)?;
                if *block_bytes_left == 0 {
                    *block_bytes_left = size;
                    bytes.advance(4);
                    return Ok(true);
                }
                let Some(chunk) = rest.get(..size) else { return Ok(false) };
                let mut plain = vec![0; *block_bytes_left];
                let length = match is_snappy {
                    true => snap::raw::Decoder::new().decompress(chunk, &mut plain).map_err(Error::corrupt)?,
                    false => lz4_flex::block::decompress_into(chunk, &mut plain).map_err(Error::corrupt)?,
                };
                plain.truncate(length);
                *block_bytes_left -= length;
                bytes.advance(4 + size);
                plain
            }
        };
        text.extend_from_slice(&plain);
        Ok(true)
    }
}
