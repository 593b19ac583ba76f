//! Fetches a large row group a piece at a time, for a decoder that runs on a blocking thread.

use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use boathouse_base::error::{Error, Result};
use bytes::{Buf, Bytes};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::footer::external;
use super::{BatchStream, FileRef};

const MIN_PIECE_BYTES: u64 = 64 << 10;

/// Holds a piece of each column chunk, and fetches the next ones meanwhile.
#[derive(Clone)]
pub(super) struct Piecemeal {
    file: FileRef,
    runtime: Handle,
    /// In the order of the file.
    chunks: Arc<Mutex<Vec<Chunk>>>,
    /// The first storage error. The decoder keeps only its text, so an outage would look like a damaged file.
    failure: Arc<OnceLock<Error>>,
}

struct Chunk {
    whole: Range<u64>,
    piece_bytes: u64,
    start: u64,
    piece: Bytes,
    /// The piece that follows.
    ahead: Option<AbortOnDropHandle<Result<Bytes>>>,
}

impl Piecemeal {
    /// The chunks share `fetch_bytes` by their size, so they all need their next piece at about the same row.
    pub fn new(file: FileRef, mut chunks: Vec<Range<u64>>, fetch_bytes: u64) -> Self {
        chunks.sort_by_key(|chunk| chunk.start);
        let total_bytes: u64 = chunks.iter().map(|chunk| chunk.end - chunk.start).sum();
        let piece_count = 2 * total_bytes.div_ceil(fetch_bytes.max(1));
        let chunks = chunks.into_iter().map(|whole| Chunk {
            piece_bytes: (whole.end - whole.start).div_ceil(piece_count.max(1)).max(MIN_PIECE_BYTES),
            start: whole.start,
            piece: Bytes::new(),
            ahead: None,
            whole,
        });
        Self {
            file,
            runtime: Handle::current(),
            chunks: Arc::new(Mutex::new(chunks.collect())),
            failure: Arc::default(),
        }
    }

    /// Drives a decoder that reads from a clone of this.
    pub fn decode(self, decoder: ParquetRecordBatchReader) -> BatchStream {
        let step = |(pieces, mut decoder): (Self, ParquetRecordBatchReader)| async move {
            let (batch, decoder) = match spawn_blocking(move || (decoder.next().transpose(), decoder)).await {
                // The caller's guard names a damaged file, on which the library may panic.
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                outcome => outcome?,
            };
            let batch = batch.map_err(|error| pieces.failure.get().cloned().unwrap_or_else(|| error.into()))?;
            Ok(batch.map(|batch| (batch, (pieces, decoder))))
        };
        stream::try_unfold((self, decoder), step).boxed()
    }

    /// One byte or more, from `position` on. It blocks.
    fn bytes_at(&self, position: u64) -> Result<Bytes> {
        let mut chunks = self.chunks.lock();
        let index = chunks.partition_point(|chunk| chunk.whole.end <= position);
        let chunk = chunks.get_mut(index).filter(|chunk| chunk.whole.contains(&position));
        let chunk = chunk.ok_or_else(|| Error::corrupt("a page lies outside its column"))?;
        let held_end = chunk.start + chunk.piece.len() as u64;
        if !(chunk.start..held_end).contains(&position) {
            let ahead = chunk.ahead.take().filter(|_| (held_end..held_end + chunk.piece_bytes).contains(&position));
            let (start, fetching) =
                ahead.map_or_else(|| (position, self.fetch(chunk, position)), |task| (held_end, task));
            chunk.piece = Bytes::new();
            chunk.piece = self.runtime.block_on(fetching)?.inspect_err(|error| _ = self.failure.set(error.clone()))?;
            chunk.start = start;
            let end = start + chunk.piece.len() as u64;
            chunk.ahead = (end < chunk.whole.end).then(|| self.fetch(chunk, end));
        }
        Ok(chunk.piece.slice((position - chunk.start) as usize..))
    }

    fn fetch(&self, chunk: &Chunk, start: u64) -> AbortOnDropHandle<Result<Bytes>> {
        let (file, range) = (self.file.clone(), start..chunk.whole.end.min(start + chunk.piece_bytes));
        AbortOnDropHandle::new(self.runtime.spawn(async move { file.read(range).await }))
    }

    fn page(&self, start: u64, length: usize) -> Result<Bytes> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let first = self.bytes_at(start)?;
        if first.len() >= length {
            return Ok(first.slice(..length));
        }
        // The length comes from the file, so the buffer grows only with bytes that are there.
        let mut page = Vec::from(first);
        while page.len() < length {
            let next = self.bytes_at(start + page.len() as u64)?;
            page.extend_from_slice(&next[..next.len().min(length - page.len())]);
        }
        page.shrink_to_fit();
        Ok(page.into())
    }
}

impl Length for Piecemeal {
    fn len(&self) -> u64 {
        self.chunks.lock().last().map_or(0, |chunk| chunk.whole.end)
    }
}

impl ChunkReader for Piecemeal {
    type T = Cursor;

    fn get_read(&self, start: u64) -> ParquetResult<Cursor> {
        Ok(Cursor { source: self.clone(), end: start, left: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.page(start, length).map_err(external)
    }
}

/// For a page's header, whose length is not known before it is read.
pub(super) struct Cursor {
    source: Piecemeal,
    /// Where `left` ends.
    end: u64,
    left: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        if self.left.is_empty() && !out.is_empty() {
            self.left = self.source.bytes_at(self.end).map_err(std::io::Error::other)?;
            self.end += self.left.len() as u64;
        }
        let count = out.len().min(self.left.len());
        self.left.copy_to_slice(&mut out[..count]);
        Ok(count)
    }
}
