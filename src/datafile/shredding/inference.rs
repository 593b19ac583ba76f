//! Holds back a file's first rows until they tell how to shred it.
//!
//! Row groups can be copied only between files of one layout. So a file starts from the layout of the statement's last
//! file, and the first one from that of the table's newest large file.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_base::memory::{compacted, used_bytes};
use boathouse_base::schema::{Field, Type};
use boathouse_variant::{InferenceLimits, infer_shredding};
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::schema::shredded_columns;
use super::{Shredded, ShreddingMode};
use crate::FileLayout;
use crate::encode::COLUMN_OVERHEAD_BYTES;
use crate::read::FileRef;

/// In a smaller file, the footer's entries for all the leaves cost more than shredding gains.
const LARGE_FILE_ROWS: usize = 1000;
const LARGE_FILE_BYTES: usize = 1 << 20;
const MAX_SAMPLE_BYTES: usize = 8 << 20;

/// A [`NewestFile`] gives up after this many manifests, or once it has looked at this many entries.
pub const NEWEST_MANIFESTS: usize = 40;
pub const NEWEST_ENTRIES: usize = 10_000;

/// Finds the newest data file of a table for which [`is_large_file`] holds.
pub type NewestFile = Box<dyn Fn() -> BoxFuture<'static, Result<Option<FileRef>>> + Send + Sync>;

/// Whether a file has had enough rows to pass its layout on.
pub fn is_large_file(row_count: u64, size_bytes: u64) -> bool {
    row_count >= LARGE_FILE_ROWS as u64 || size_bytes >= LARGE_FILE_BYTES as u64
}

/// What the files of one write share.
pub struct Inference {
    limits: InferenceLimits,
    /// `None` if each file is to stand alone.
    newest_file: Option<NewestFile>,
    latest: Mutex<Option<Shredded>>,
}

impl std::fmt::Debug for Inference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.limits.fmt(f)
    }
}

impl Inference {
    pub fn mode(limits: InferenceLimits, newest_file: Option<NewestFile>) -> ShreddingMode {
        let inference = Arc::new(Self { limits, newest_file, latest: Mutex::default() });
        ShreddingMode::Inferred { inference, always: false }
    }

    /// The layout that the next file will have, unless its rows have drifted.
    pub async fn latest(&self, fields: &[Field]) -> Result<Shredded> {
        Ok(self.load(&mut *self.latest.lock().await, fields).await?.clone())
    }

    async fn load<'a>(&self, latest: &'a mut Option<Shredded>, fields: &[Field]) -> Result<&'a mut Shredded> {
        if latest.is_none()
            && fields.iter().any(|field| field.data_type == Type::Variant)
            && let Some(newest_file) = &self.newest_file
            && let Some(file) = newest_file().await?
            // A file that is lost or damaged is no reason to refuse new rows.
            && let Ok(footer) = file.footer(false).await
        {
            *latest = Some(shredded_columns(footer.file_metadata().schema().get_fields(), fields));
        }
        Ok(latest.get_or_insert_default())
    }

    async fn infer(&self, fields: &[Field], batches: &[RecordBatch], is_large: bool) -> Result<Shredded> {
        let mut latest = self.latest.lock().await;
        let latest = self.load(&mut latest, fields).await?;
        let mut shredded = Shredded::new();
        for (index, field) in fields.iter().enumerate().filter(|(_, field)| field.data_type == Type::Variant) {
            let arrays: Vec<_> = batches.iter().filter_map(|rows| rows.columns().get(index).cloned()).collect();
            let (earlier, limits) = (latest.get(&field.id).cloned(), self.limits);
            let shredding = cpu::run(move || infer_shredding(&arrays, earlier.as_deref(), limits)).await;
            let shredding = shredding.map_err(|error| error.context(format_args!("column '{}'", field.name)))?;
            shredded.insert(field.id, Arc::new(shredding));
        }
        if is_large && self.newest_file.is_some() {
            latest.clone_from(&shredded);
        }
        Ok(shredded)
    }
}

/// The first rows of a file.
pub struct Sample {
    layout: Arc<FileLayout>,
    inference: Arc<Inference>,
    always: bool,
    batches: Vec<RecordBatch>,
    row_count: usize,
    size_bytes: usize,
}

impl Sample {
    /// `None` if the layout leaves nothing to infer.
    pub fn new(layout: &Arc<FileLayout>) -> Option<Self> {
        let ShreddingMode::Inferred { inference, always } = layout.shredding_mode.clone() else { return None };
        let has_variant = layout.fields.iter().any(|field| field.data_type == Type::Variant);
        has_variant.then(|| Self {
            layout: layout.clone(),
            inference,
            always,
            batches: Vec::new(),
            row_count: 0,
            size_bytes: 0,
        })
    }

    pub fn push(&mut self, rows: RecordBatch) -> Result<()> {
        self.row_count += rows.num_rows();
        self.size_bytes += used_bytes(&rows);
        self.batches.push(rows);
        if !self.is_complete()
            && let Some(last) = self.batches.pop()
        {
            self.batches.push(compacted(last)?);
        }
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.row_count >= self.inference.limits.sample_rows || self.memory_bytes() >= MAX_SAMPLE_BYTES
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn memory_bytes(&self) -> usize {
        self.size_bytes + self.batches.len() * self.layout.fields.len() * COLUMN_OVERHEAD_BYTES
    }

    /// The file's layout, and the rows that were held back. With `is_whole_file`, no more will follow.
    pub async fn finish(self, is_whole_file: bool) -> Result<(Arc<FileLayout>, Vec<RecordBatch>)> {
        let is_large = self.is_complete() || is_large_file(self.row_count as u64, self.size_bytes as u64);
        let shredded = match is_large || self.always || !is_whole_file {
            true => self.inference.infer(&self.layout.fields, &self.batches, is_large).await?,
            false => Shredded::new(),
        };
        let layout = FileLayout { shredding_mode: ShreddingMode::Fixed, shredded, ..FileLayout::clone(&self.layout) };
        Ok((Arc::new(layout), self.batches))
    }
}
