//! What one write adds to one bucket of a primary-key table.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_base::memory::used_bytes;
use boathouse_storage::Uncommitted;
use boathouse_table::{DataFile, FileGroup, ScanRequest, Split};
use futures::{StreamExt, TryStreamExt, stream};

use super::keyed::{KeyedTable, Purpose, RowBuffer};
use super::run::{Content, RunWriter};
use crate::scan::merge::changes::Comparison;
use crate::scan::merge::keys::{first_key_field, lookup_of};
use crate::scan::merge::layers::{Layer, Layers};
use crate::scan::merge::sources::{self, Source};
use crate::scan::merge::{FileReader, Origin, Role};
use crate::scan::plan::plan;
use crate::spec::manifest::Entry;
use crate::spec::merging::ChangelogProducer;

pub struct BucketWriter {
    table: Arc<KeyedTable>,
    group: FileGroup,
    reader: FileReader,
    files: Arc<Uncommitted>,
    entry: Entry,
    /// The bucket's next sequence number. The rows of a layer share a number, since it has each key once.
    sequence: i64,
    row_count: i64,
    /// `None` while a batch is being merged.
    layers: Option<Layers>,
    runs: Vec<RunWriter>,
    changelog: Option<RunWriter>,
    /// Present if the rows must be compared with the stored ones.
    uncompared: Option<RowBuffer>,
    stored: Option<Vec<Arc<DataFile>>>,
}

impl BucketWriter {
    pub fn new(
        table: &Arc<KeyedTable>,
        group: &FileGroup,
        reader: &FileReader,
        files: &Arc<Uncommitted>,
    ) -> Result<Self> {
        let (schema, is_overwrite) = (&table.state.schema, table.purpose == Purpose::Overwrite);
        let mut entry = table.factory.entry(group)?;
        if is_overwrite && schema.needs_lookup() {
            // There is nothing to look up, and other engines must not find the partition empty for a moment.
            entry.file.level = schema.options.top_level()?;
        }
        let logs = schema.changelog_producer() == ChangelogProducer::Input && !is_overwrite;
        let compares = match table.purpose {
            Purpose::Change => logs || !schema.last_write_wins(),
            Purpose::Insert | Purpose::Overwrite => table.function.can_fail(schema),
        };
        Ok(Self {
            sequence: table.next_sequences.0.get(group).copied().unwrap_or(0),
            row_count: 0,
            layers: Some(Layers::new(table.function.clone(), !is_overwrite)),
            runs: Vec::new(),
            changelog: logs.then(|| RunWriter::new(&table.factory, files, entry.clone(), Content::Changelog)),
            uncompared: compares.then(RowBuffer::default),
            stored: None,
            table: table.clone(),
            group: group.clone(),
            reader: reader.clone(),
            files: files.clone(),
            entry,
        })
    }

    /// `rows` are for storage, but have no sequence numbers yet.
    pub async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        let start = self.sequence + self.row_count;
        self.row_count += rows.num_rows() as i64;
        let rows = numbered(rows, Int64Array::from_iter_values(start..self.sequence + self.row_count))?;
        let (table, mut layers) = (self.table.clone(), self.layers.take());
        let logs_input = self.changelog.is_some() && table.purpose != Purpose::Change;
        let merge = cpu::run_if_large(used_bytes(&rows), move || {
            let KeyedTable { function, state, purpose, .. } = table.as_ref();
            let logged = logs_input.then(|| function.in_merge_order(rows.clone())).transpose()?;
            let rows = function.admit_retractions(&state.schema, rows, *purpose == Purpose::Change)?;
            let merged = layers.as_mut().map(|layers| layers.push(rows.clone())).transpose()?;
            Ok((layers, rows, logged, merged.unwrap_or_default()))
        });
        let (layers, rows, logged, merged) = merge.await?;
        self.layers = layers;
        self.store(merged).await?;
        if let Some((changelog, logged)) = self.changelog.as_mut().zip(logged) {
            changelog.write(numbered(logged, Int64Array::from_value(self.sequence, rows.num_rows()))?).await?;
        }
        if self.uncompared.as_mut().is_some_and(|waiting| waiting.push(rows)) { self.compare().await } else { Ok(()) }
    }

    async fn store(&mut self, layers: Vec<Layer>) -> Result<()> {
        let content = if self.table.purpose == Purpose::Overwrite { Content::LiveRows } else { Content::Versions };
        for (layer, rows) in layers {
            while self.runs.len() <= layer {
                self.runs.push(RunWriter::new(&self.table.factory, &self.files, self.entry.clone(), content));
            }
            let sequences = Int64Array::from_value(self.sequence + layer as i64, rows.num_rows());
            self.runs[layer].write(numbered(rows, sequences)?).await?;
        }
        Ok(())
    }

    /// Merges the buffered rows with their keys' stored ones, to check that the merge does not fail. For a row-level
    /// statement, it also checks that the new rows win, and logs the rows that they replace.
    async fn compare(&mut self) -> Result<()> {
        let Some(batches) = self.uncompared.as_mut().map(RowBuffer::take).filter(|all| !all.is_empty()) else {
            return Ok(());
        };
        let (schema, function) = (self.table.state.schema.clone(), self.table.function.clone());
        let firsts = Vec::from_iter(batches.iter().filter_map(|rows| schema.key.of(rows).into_iter().next()));
        let reader =
            self.reader.narrowed(first_key_field(&schema).map_or(Ok(None), |field| lookup_of(field, &firsts))?);
        let mut runs =
            sources::open(&function, &[Source { files: self.stored().await?, role: Role::Older, reader: &reader }])?;
        let preparing = function.clone();
        runs.push(stream::iter(batches).map(move |rows| preparing.prepare(rows, Origin::of_write())).boxed());
        let is_statement = self.table.purpose == Purpose::Change;
        let (logs, verifies) = (is_statement && self.changelog.is_some(), is_statement && !schema.last_write_wins());
        let mut steps = Comparison { function, schema, logs, verifies }.run(runs, &reader);
        while let Some(changes) = steps.try_next().await? {
            for rows in changes.changelog {
                if let Some(changelog) = &mut self.changelog {
                    changelog.write(rows).await?;
                }
            }
        }
        Ok(())
    }

    async fn stored(&mut self) -> Result<&[Arc<DataFile>]> {
        if self.stored.is_none() && self.table.purpose != Purpose::Overwrite {
            let request = ScanRequest::of_partitions([&self.group].into_iter().collect());
            let (mut batches, mut found) =
                (plan(&self.table.factory.folder, &self.table.state, &request).await?.splits, Vec::new());
            while let Some(splits) = batches.try_next().await? {
                found.extend(splits.iter().flat_map(Split::files).filter(|file| file.group == self.group).cloned());
            }
            self.stored = Some(found);
        }
        Ok(self.stored.as_deref().unwrap_or_default())
    }

    pub fn buffered_bytes(&self) -> usize {
        let waiting_bytes = self.uncompared.as_ref().map_or(0, |waiting| waiting.size_bytes);
        waiting_bytes + self.runs.iter().chain(&self.changelog).map(RunWriter::buffered_bytes).sum::<usize>()
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.compare().await?;
        for run in self.runs.iter_mut().chain(&mut self.changelog) {
            run.flush().await?;
        }
        Ok(())
    }

    /// Returns the writers, which only have to finish.
    pub async fn end(mut self) -> Result<Vec<RunWriter>> {
        let last_key = self.layers.as_mut().map(Layers::finish).unwrap_or_default();
        self.store(last_key).await?;
        self.compare().await?;
        Ok(self.runs.into_iter().chain(self.changelog).collect())
    }
}

fn numbered(rows: RecordBatch, sequences: Int64Array) -> Result<RecordBatch> {
    let (schema, mut columns, _) = rows.into_parts();
    columns[schema.fields().len() - 2] = Arc::new(sequences);
    Ok(RecordBatch::try_new(schema, columns)?)
}
