//! Gives each page the CRC-32 that Parquet allows for, and that the library does not write.
//!
//! A page's header is a Thrift struct in the compact protocol. It starts with three numbers, the last of which is the size
//! of the body, and the checksum is the fourth.

use boathouse_base::error::{Error, Result};

use super::EncodedChunk;
use super::encodings::put_zigzag;
use crate::assembler::ChunkInfo;

/// A field's first byte: how far its id is past the last field's, and its type.
const NEXT_ID: u8 = 0x10;
const NEXT_I32: u8 = NEXT_ID | 5;
/// That byte, and a 32-bit varint.
pub(super) const MAX_CHECKSUM_BYTES: usize = 6;

/// `page` is a header without a checksum, and its body.
pub(super) fn put_checksummed(out: &mut Vec<u8>, page: &[u8]) -> Result<()> {
    let malformed = || Error::internal("a Parquet page has an unexpected header");
    let (mut rest, mut zigzag) = (page, 0);
    for _ in 0..3 {
        let number = rest.strip_prefix(&[NEXT_I32]).ok_or_else(malformed)?;
        let length = number.iter().position(|byte| *byte < 0x80).ok_or_else(malformed)? + 1;
        zigzag = number[..length].iter().rev().fold(0, |high, byte| high << 7 | usize::from(byte & 0x7F));
        rest = &number[length..];
    }
    let (&next_field, after) = rest.split_first().filter(|(field, _)| **field >= 2 * NEXT_ID).ok_or_else(malformed)?;
    let body = &after[after.len().checked_sub(zigzag / 2).ok_or_else(malformed)?..];
    let checksum = crc32fast::hash(body).cast_signed();

    out.extend_from_slice(&page[..page.len() - rest.len()]);
    out.push(NEXT_I32);
    put_zigzag(out, checksum.into());
    out.push(next_field - NEXT_ID);
    out.extend_from_slice(after);
    Ok(())
}

/// For a chunk that the library has encoded. Its pages move, so its offsets change.
pub(super) fn checksummed_chunk(mut info: ChunkInfo, bytes: &[u8], nan_count: u64) -> Result<EncodedChunk> {
    let index = info.offset_index.as_mut().ok_or_else(|| Error::internal("a column chunk has no offset index"))?;
    let start = info.metadata.byte_range().0 as i64;
    let mut out = Vec::with_capacity(bytes.len() + MAX_CHECKSUM_BYTES * (index.page_locations.len() + 1));
    let (dictionary, mut rest) = bytes.split_at((info.metadata.data_page_offset() - start) as usize);
    if !dictionary.is_empty() {
        put_checksummed(&mut out, dictionary)?;
    }
    let data_start = start + out.len() as i64;
    for location in &mut index.page_locations {
        let (page, before) = (rest.split_off(..location.compressed_page_size as usize), out.len());
        put_checksummed(&mut out, page.ok_or_else(|| Error::internal("a page lies outside its chunk"))?)?;
        location.offset = start + before as i64;
        location.compressed_page_size = (out.len() - before).try_into().map_err(Error::internal)?;
    }
    if !rest.is_empty() {
        return Err(Error::internal("a column chunk has a page that its index lacks"));
    }
    let uncompressed_bytes = info.metadata.uncompressed_size() + (out.len() - bytes.len()) as i64;
    let metadata = info.metadata.into_builder().set_data_page_offset(data_start);
    let metadata = metadata.set_total_compressed_size(out.len() as i64).set_total_uncompressed_size(uncompressed_bytes);
    Ok(EncodedChunk { info: ChunkInfo { metadata: metadata.build()?, ..info }, pieces: vec![out.into()], nan_count })
}
