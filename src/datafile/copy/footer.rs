//! Reads the footer of a file that may be copied, and checks what a copy takes on trust.

use std::ops::Range;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use parquet::DecodeResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataPushDecoder,
};

use super::SourceFile;
use crate::assembler::{MAGIC, chunk_start};

/// Most footers fit, and so take one request.
const FIRST_READ_BYTES: u64 = 64 << 10;

const ENCRYPTED_MAGIC: &[u8] = b"PARE";

pub async fn read_footer(file: &SourceFile, page_index: bool) -> Result<ParquetMetaData> {
    let tail = file.size_bytes.saturating_sub(FIRST_READ_BYTES)..file.size_bytes;
    let tail_bytes = file.read(tail.clone()).await?;
    if tail_bytes.ends_with(ENCRYPTED_MAGIC) {
        return Err(Error::unsupported(format!("cannot compact {}: it uses Parquet encryption", file.location)));
    }
    let damaged = |cause| file.damaged(cause);
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    let mut decoder = ParquetMetaDataPushDecoder::try_new(file.size_bytes)
        .map_err(damaged)?
        .with_metadata_options(Some(Arc::new(options)))
        .with_page_index_policy(if page_index { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip });
    decoder.push_range(tail, tail_bytes).map_err(damaged)?;
    loop {
        match decoder.try_decode().map_err(damaged)? {
            DecodeResult::NeedsData(ranges) => {
                for range in ranges {
                    decoder.push_range(range.clone(), file.read(range).await?).map_err(damaged)?;
                }
            }
            DecodeResult::Data(footer) => return check(file, &footer).map(|()| footer),
            DecodeResult::Finished => return Err(file.damaged("it has no footer")),
        }
    }
}

fn check(file: &SourceFile, footer: &ParquetMetaData) -> Result<()> {
    let mut counts = footer.row_groups().iter().map(|row_group| u64::try_from(row_group.num_rows()).ok());
    let row_count = counts.try_fold(0, |sum: u64, count| sum.checked_add(count?));
    if row_count != Some(file.row_count) {
        let found = row_count.map_or("an impossible number of".into(), |count| count.to_string());
        return Err(file.damaged(format!("its footer counts {found} rows, and the table {}", file.row_count)));
    }
    let is_inside = |chunk: &ColumnChunkMetaData| {
        let range = chunk_range(chunk);
        let (start, length) = (chunk_start(chunk), chunk.compressed_size());
        chunk.file_path().is_none() && start >= MAGIC.len() as i64 && length > 0 && range.end <= file.size_bytes
    };
    let filled = footer.row_groups().iter().filter(|row_group| row_group.num_rows() > 0);
    match filled.flat_map(|row_group| row_group.columns()).find(|chunk| !is_inside(chunk)) {
        Some(chunk) => Err(file.damaged(format!("column {} lies outside it", chunk.column_path()))),
        None => Ok(()),
    }
}

pub fn chunk_range(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = chunk_start(chunk).unsigned_abs();
    start..start.saturating_add(chunk.compressed_size().unsigned_abs())
}
