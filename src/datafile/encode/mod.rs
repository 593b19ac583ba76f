//! Encodes and compresses rows into row groups, on all cores.
//!
//! Rows are cut into slabs of a few megabytes. The columns are dealt out to lanes, and each lane takes the slabs in
//! order, so lanes run in parallel. The values of a VARIANT column need no state from earlier slabs, so there the slabs
//! run in parallel too. Memory holds a slab for each core and one compressed row group.

mod checksums;
mod column;
mod conform;
mod dictionary;
pub(super) mod encodings;
pub(super) mod pages;
mod shredded;
mod variant;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::future::try_join_all;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::column::Column;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{compacted, used_bytes};

use self::column::ColumnEncoder;
use crate::assembler::ChunkInfo;
use crate::parquet_schema::file_schema;
use crate::{FileLayout, Shredded};

const SLAB_BYTES: usize = 4 << 20;
const MAX_SLABS_IN_FLIGHT: usize = 16;
const MAX_PART_ROWS: usize = 1 << 16;
const MAX_ROW_GROUP_ROWS: usize = 1 << 20;
/// What a batch costs for each column, however few its rows.
pub(super) const COLUMN_OVERHEAD_BYTES: usize = 256;

/// Below this, handing columns to several threads costs more than it saves.
const SINGLE_JOB_BYTES: usize = 256 << 10;

/// A row group ends at this size plus an allowance for each leaf, even if the table allows more. That bounds memory,
/// and gives scans enough row groups to share out.
const BASE_ROW_GROUP_BYTES: usize = 16 << 20;
const ROW_GROUP_BYTES_PER_LEAF: usize = 2 << 20;

/// About what the compression context of an open leaf takes.
const OPEN_LEAF_BYTES: usize = 512 << 10;

pub(super) struct EncodedChunk {
    /// With offsets as if the chunk were a file's first.
    pub info: ChunkInfo,
    pub pieces: Vec<Bytes>,
    pub nan_count: u64,
}

pub(super) struct EncodedRowGroup {
    pub chunks: Vec<EncodedChunk>,
    pub row_count: u64,
}

/// The encoders of some columns, each with its column's index.
type Lane = Vec<(usize, ColumnEncoder)>;

/// Rows, and their size in memory.
#[derive(Default)]
struct Slab {
    batches: Vec<RecordBatch>,
    size_bytes: usize,
}

/// How far the open row group has got.
#[derive(Default)]
struct Progress {
    row_count: usize,
    input_bytes: usize,
    /// The input whose encoding is known to be done, and an upper estimate of what it became.
    done_input_bytes: usize,
    encoded_bytes: isize,
}

pub(super) struct RowGroupEncoder {
    columns: Arc<[Column]>,
    leaf_count: usize,
    limit_bytes: usize,
    next_slab: Slab,
    /// Each yields its lane once every slab sent so far has passed through it. Empty until a slab is sent.
    lanes: Vec<oneshot::Receiver<Lane>>,
    /// The size of each slab, and by how much it made the row group grow.
    in_flight: VecDeque<(usize, AbortOnDropHandle<Result<isize>>)>,
    open: Progress,
    /// Output bytes for each input byte, in the last row group.
    ratio: Option<f64>,
}

impl RowGroupEncoder {
    pub fn new(layout: &Arc<FileLayout>) -> Result<Self> {
        // Shredding spreads the same bytes over more leaves, and those keep no compression context.
        let leaf_count = file_schema(&layout.fields, layout.physical, &Shredded::new())?.num_columns();
        // Only a finished row group tells its true size, so one must finish well before the file does.
        let table_limit = layout.row_group_size_bytes.min(layout.target_file_size_bytes / 2);
        let own_limit = BASE_ROW_GROUP_BYTES + leaf_count * ROW_GROUP_BYTES_PER_LEAF;
        Ok(Self {
            columns: (0..layout.fields.len()).map(|index| Column::new(layout.clone(), index)).collect::<Result<_>>()?,
            leaf_count,
            limit_bytes: own_limit.min(table_limit.try_into().unwrap_or(usize::MAX)).max(1),
            next_slab: Slab::default(),
            lanes: Vec::new(),
            in_flight: VecDeque::new(),
            open: Progress::default(),
            ratio: None,
        })
    }

    /// Takes up to a slab of `rows`, and returns the rest. The open row group must not be full.
    pub async fn fill(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        if rows.num_columns() != self.columns.len() {
            return Err(Error::internal("the rows given to a Parquet writer do not match its layout"));
        }
        let slab_bytes = SLAB_BYTES.min(self.limit_bytes.div_ceil(2));
        // Only the first rows are measured, or a huge batch would be walked again for each slab.
        let sample = rows.slice(0, rows.num_rows().min(MAX_ROW_GROUP_ROWS - self.open.row_count).min(MAX_PART_ROWS));
        let (mut part, mut size_bytes) = (sample.clone(), used_bytes(&sample));
        if size_bytes > slab_bytes {
            let part_count = size_bytes.div_ceil(slab_bytes);
            part = sample.slice(0, sample.num_rows().div_ceil(part_count));
            size_bytes = used_bytes(&part);
        }
        let rest = rows.slice(part.num_rows(), rows.num_rows() - part.num_rows());
        self.open.row_count += part.num_rows();
        self.open.input_bytes += size_bytes;
        self.next_slab.size_bytes += size_bytes + COLUMN_OVERHEAD_BYTES * part.num_columns();
        if self.next_slab.size_bytes < slab_bytes / 2 {
            self.next_slab.batches.push(compacted(part)?);
        } else {
            self.next_slab.batches.push(part);
            self.send_slab().await?;
        }
        Ok(rest)
    }

    pub fn is_full(&self) -> bool {
        self.open.row_count >= MAX_ROW_GROUP_ROWS || self.open.encoded_bytes >= self.limit_bytes.cast_signed()
    }

    /// About how large the open row group will be.
    pub fn size_bytes(&self) -> u64 {
        let Progress { input_bytes, done_input_bytes, encoded_bytes, .. } = self.open;
        let so_far = || if done_input_bytes == 0 { 1.0 } else { encoded_bytes as f64 / done_input_bytes as f64 };
        (input_bytes as f64 * self.ratio.unwrap_or_else(so_far)) as u64
    }

    pub fn buffered_bytes(&self) -> usize {
        let encoders = if self.lanes.is_empty() { 0 } else { self.leaf_count * OPEN_LEAF_BYTES };
        let waiting = self.open.input_bytes - self.open.done_input_bytes;
        waiting.max(self.next_slab.size_bytes) + self.open.encoded_bytes.unsigned_abs() + encoders
    }

    async fn send_slab(&mut self) -> Result<()> {
        let batches: Arc<[RecordBatch]> = std::mem::take(&mut self.next_slab).batches.into();
        let sent_bytes = self.open.done_input_bytes + self.in_flight.iter().map(|(size, _)| size).sum::<usize>();
        if self.lanes.is_empty() {
            let empty_lane = |_| {
                let (sender, receiver) = oneshot::channel();
                sender.send(Lane::new()).ok();
                receiver
            };
            self.lanes = (0..self.columns.len().min(4 * cpu::cores())).map(empty_lane).collect();
        }
        let lane_count = self.lanes.len();
        let steps = self.lanes.iter_mut().enumerate().map(|(first, lane)| {
            let (done, next) = oneshot::channel();
            let columns = self.columns.iter().skip(first).step_by(lane_count).cloned().collect();
            advance(columns, batches.clone(), std::mem::replace(lane, next), done)
        });
        let steps = try_join_all(steps.collect::<Vec<_>>());
        let task = tokio::spawn(async move { Ok(steps.await?.into_iter().sum()) });
        self.in_flight.push_back((self.open.input_bytes - sent_bytes, AbortOnDropHandle::new(task)));

        // Slabs are awaited by count, never by whether they happen to be done, so the same rows give the same file.
        let window = (cpu::cores() + 1).min(MAX_SLABS_IN_FLIGHT).min(self.limit_bytes / SLAB_BYTES);
        self.wait_until_in_flight(window).await
    }

    async fn wait_until_in_flight(&mut self, slab_count: usize) -> Result<()> {
        while self.in_flight.len() > slab_count
            && let Some((input_bytes, task)) = self.in_flight.pop_front()
        {
            self.open.encoded_bytes += task.await??;
            self.open.done_input_bytes += input_bytes;
        }
        Ok(())
    }

    /// Ends the open row group, if it has rows.
    pub async fn close(&mut self) -> Result<Option<EncodedRowGroup>> {
        if self.open.row_count == 0 {
            return Ok(None);
        }
        let chunks = if self.lanes.is_empty() && self.next_slab.size_bytes < SINGLE_JOB_BYTES {
            let (columns, batches) = (self.columns.clone(), std::mem::take(&mut self.next_slab).batches);
            cpu::run(move || columns.iter().map(|column| column.encode(&batches)).collect()).await?
        } else {
            self.close_lanes().await?
        };
        let chunks: Vec<EncodedChunk> = chunks.into_iter().flatten().collect();
        let closed = std::mem::take(&mut self.open);
        let size_bytes: i64 = chunks.iter().map(|chunk| chunk.info.metadata.compressed_size()).sum();
        self.ratio = Some(size_bytes as f64 / closed.input_bytes as f64);
        Ok(Some(EncodedRowGroup { chunks, row_count: closed.row_count as u64 }))
    }

    /// The chunks of each column.
    async fn close_lanes(&mut self) -> Result<Vec<Vec<EncodedChunk>>> {
        if !self.next_slab.batches.is_empty() {
            self.send_slab().await?;
        }
        self.wait_until_in_flight(0).await?;
        let close = |lane: oneshot::Receiver<Lane>| async move {
            let encoders = lane.await.map_err(Error::internal)?.into_iter();
            cpu::run(|| encoders.map(|(index, encoder)| Ok((index, encoder.close()?))).collect::<Result<Vec<_>>>())
                .await
        };
        let lanes = try_join_all(std::mem::take(&mut self.lanes).into_iter().map(close)).await?;
        let mut columns: Vec<_> = lanes.into_iter().flatten().collect();
        columns.sort_by_key(|(index, _)| *index);
        Ok(columns.into_iter().map(|(_, chunks)| chunks).collect())
    }
}

/// Passes one slab through one lane, and returns by how much the lane grew.
async fn advance(
    columns: Vec<Column>,
    batches: Arc<[RecordBatch]>,
    earlier: oneshot::Receiver<Lane>,
    done: oneshot::Sender<Lane>,
) -> Result<isize> {
    let prepare = move |column: Column| Ok((column.prepare(&batches)?, column));
    let prepared: Vec<_> = cpu::run(move || columns.into_iter().map(prepare).collect()).await?;
    // If an earlier slab failed, its own error is the one that gets reported.
    let mut lane = earlier.await.map_err(Error::internal)?;
    cpu::run(move || {
        let size_bytes =
            |lane: &Lane| lane.iter().map(|(_, encoder)| encoder.size_bytes().cast_signed()).sum::<isize>();
        let before = size_bytes(&lane);
        for (position, (rows, column)) in prepared.into_iter().enumerate() {
            if position == lane.len() {
                lane.push((column.index(), column.encoder(&rows)?));
            }
            lane[position].1.append(rows)?;
        }
        let growth = size_bytes(&lane) - before;
        done.send(lane).ok();
        Ok(growth)
    })
    .await
}
