//! Feeds a file, a piece at a time, to a decoder that reads it from front to back.

use std::ops::Range;

use arrow::array::RecordBatch;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, CACHED_BATCH_BYTES};
use boathouse_datafile::read::BatchStream;
use bytes::BytesMut;
use datafusion_execution::memory_pool::MemoryReservation;
use futures::{StreamExt, stream};

use super::{FileReader, decode};

const MIN_PIECE_BYTES: usize = 64 << 10;
const MAX_PIECE_BYTES: usize = 4 << 20;

pub trait Decoder: Send + 'static {
    /// Takes about a batch off the front of `bytes`. `None` asks for more of them, or ends the file if it `has_ended`.
    fn decode(&mut self, bytes: &mut BytesMut, has_ended: bool, batch_size: BatchSize) -> Result<Option<RecordBatch>>;
}

/// Whether a decoder has taken enough for a batch.
pub fn is_full(row_count: usize, size_bytes: usize, batch_size: BatchSize) -> bool {
    row_count >= batch_size.batch_rows || size_bytes >= batch_size.batch_bytes.min(CACHED_BATCH_BYTES)
}

/// Decodes the file's first `size_bytes`.
pub fn read(reader: FileReader, location: &str, size_bytes: u64, decoder: impl Decoder) -> BatchStream {
    let (location, reservation) = (location.into(), reader.reservation());
    let feed = Feed { reader, location, left: 0..size_bytes, bytes: BytesMut::new(), reservation, decoder };
    stream::try_unfold(feed, Feed::next).boxed()
}

struct Feed<D> {
    reader: FileReader,
    location: String,
    /// What is not fetched yet.
    left: Range<u64>,
    bytes: BytesMut,
    reservation: MemoryReservation,
    decoder: D,
}

impl<D: Decoder> Feed<D> {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if self.bytes.is_empty() {
            self.fetch().await?;
        }
        loop {
            let batch;
            (batch, self) = decode(move || {
                Ok((self.decoder.decode(&mut self.bytes, self.left.is_empty(), self.reader.batch_size)?, self))
            })
            .await?;
            if batch.is_some() || self.left.is_empty() {
                return Ok(batch.map(|batch| (batch, self)));
            }
            self.fetch().await?;
        }
    }

    async fn fetch(&mut self) -> Result<()> {
        let piece_bytes = self.reader.batch_size.fetch_bytes.clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES);
        let piece = self.left.start..self.left.end.min(self.left.start + piece_bytes as u64);
        if !piece.is_empty() {
            self.reservation.try_resize(self.bytes.len() + (piece.end - piece.start) as usize)?;
            self.left.start = piece.end;
            self.bytes.extend_from_slice(&self.reader.storage.read_range(&self.location, piece).await?);
        }
        Ok(())
    }
}
