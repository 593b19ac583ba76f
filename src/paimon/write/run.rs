//! Writes one sorted run of a bucket, or its changelog, as files of about the target size.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, max, min};
use arrow::datatypes::{Int8Type, Int64Type, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_datafile::ParquetWriter;
use boathouse_storage::Uncommitted;
use boathouse_table::{KeyedFiles, NewFile};

use super::files::{FileFactory, OpenFile};
use crate::scan::merge::{is_retraction, kinds_of};
use crate::spec::manifest::Entry;
use crate::spec::row::RowWriter;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Every version, retractions included.
    Versions,
    /// Retractions are dropped, since no older row is left for them to act on.
    LiveRows,
    Changelog,
}

pub struct RunWriter {
    factory: FileFactory,
    files: Arc<Uncommitted>,
    /// Each file's entry starts as this.
    entry: Entry,
    content: Content,
    stored_schema: SchemaRef,
    open: Option<(OpenFile, ParquetWriter)>,
    done: KeyedFiles,
}

impl RunWriter {
    pub fn new(factory: &FileFactory, files: &Arc<Uncommitted>, entry: Entry, content: Content) -> Self {
        // NOT NULL is the Parquet writer's to check, and to explain.
        let fields = Vec::from_iter(factory.layout.fields.iter().map(|field| field.clone().with_nullable(true)));
        let (factory, files, stored_schema) = (factory.clone(), files.clone(), arrow_schema(&fields));
        Self { factory, files, entry, content, stored_schema, open: None, done: KeyedFiles::default() }
    }

    /// `rows` have the table's columns, the sequence number and the kind.
    pub async fn write(&mut self, mut rows: RecordBatch) -> Result<()> {
        if self.content == Content::LiveRows {
            rows = filter_record_batch(&rows, &BooleanArray::from_unary(kinds_of(&rows), |kind| !is_retraction(kind)))?;
        }
        for step in self.factory.layout.steps(rows) {
            let is_first = self.open.is_none();
            let (mut file, mut parquet) = match self.open.take() {
                Some(open) => open,
                None => self.start().await?,
            };
            parquet.write(self.stored(&step, &mut file.entry, is_first)?).await?;
            let is_full = parquet.has_filled().await?;
            self.open = Some((file, parquet));
            if is_full {
                self.end_file().await?;
            }
        }
        Ok(())
    }

    async fn start(&mut self) -> Result<(OpenFile, ParquetWriter)> {
        let prefix = if self.content == Content::Changelog { "changelog" } else { "data" };
        let (file, FileFactory { folder, layout, .. }) =
            (self.factory.start(self.entry.clone(), prefix)?, &self.factory);
        self.files.track(file.location());
        let parquet = ParquetWriter::create(&folder.storage, file.location(), layout.clone()).await?;
        Ok((file, parquet))
    }

    /// Notes `rows` in their file's entry, and puts their columns in the file's order.
    fn stored(&self, rows: &RecordBatch, Entry { file, .. }: &mut Entry, is_first: bool) -> Result<RecordBatch> {
        let schema = &self.factory.schema;
        let [values @ .., sequences, kinds] = rows.columns() else { return Err(Error::internal("rows lack a kind")) };
        let (keys, mut key) = (schema.key.of(rows), RowWriter::new(&schema.key.fields));
        let numbers = sequences.as_primitive::<Int64Type>();
        if is_first {
            (file.min_key, file.min_sequence) = (key.write(&keys, 0)?.serialized(), i64::MAX);
        }
        file.max_key = key.write(&keys, rows.num_rows() - 1)?.serialized();
        file.min_sequence = file.min_sequence.min(min(numbers).unwrap_or(i64::MAX));
        file.max_sequence = file.max_sequence.max(max(numbers).unwrap_or(0));
        let retractions = kinds.as_primitive::<Int8Type>().values().iter().filter(|kind| is_retraction(**kind));
        *file.tombstone_count.get_or_insert(0) += retractions.count() as i64;
        let columns: Vec<ArrayRef> = keys.iter().chain([sequences, kinds]).chain(values).cloned().collect();
        Ok(RecordBatch::try_new(self.stored_schema.clone(), columns)?)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |(_, parquet)| parquet.buffered_bytes())
    }

    /// Ends the row group.
    pub async fn flush(&mut self) -> Result<()> {
        match &mut self.open {
            Some((_, parquet)) => parquet.flush().await,
            None => Ok(()),
        }
    }

    /// The next rows start a file.
    pub async fn end_file(&mut self) -> Result<()> {
        let Some((file, parquet)) = self.open.take() else { return Ok(()) };
        let written = parquet.finish().await?;
        let row_group_count = written.row_group_offsets.len() as u64;
        let file = Arc::new(Box::new(file).finish(written)?);
        if self.content == Content::Changelog {
            self.done.changelog.push(file);
        } else {
            self.done.data.push(file);
            self.done.row_group_count += row_group_count;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<KeyedFiles> {
        self.end_file().await.map(|()| self.done)
    }
}
