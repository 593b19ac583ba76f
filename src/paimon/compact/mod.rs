//! The LSM tree of a primary-key table: compacts a bucket, and writes the changelog and the deletes that come of it.

mod plan;
mod runs;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, Budget};
use boathouse_datafile::FileLayout;
use boathouse_storage::Uncommitted;
use boathouse_table::{BucketCompaction, DataFile, MergeOptions, MergeTree, MergedSplit};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryPool;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::plan::{Plan, Task};
use crate::scan::files::Stored;
use crate::scan::merge::changes::{Changes, Comparison};
use crate::scan::merge::sources::{self, Source};
use crate::scan::merge::{self, FileReader, MergeFunction, Role};
use crate::scan::splits::Member;
use crate::spec::manifest::{Entry, REWRITTEN};
use crate::spec::schema::Schema;
use crate::table::PaimonTable;
use crate::write::files::FileFactory;
use crate::write::run::{Content, RunWriter};

#[async_trait]
impl MergeTree for PaimonTable {
    async fn changed_positions(
        &self,
        split: &MergedSplit,
        file: &Arc<DataFile>,
        batch_size: BatchSize,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Arc<RoaringTreemap>> {
        let reader = FileReader::new(&self.folder, batch_size, pool);
        let positions = merge::base::changed_positions(&reader, &self.state.schema, split, file).await;
        positions.map_err(|error| self.in_table(error))
    }

    fn compacts_after_writes(&self) -> bool {
        self.state.schema.needs_lookup() && !self.state.schema.options.is_on("write-only")
    }

    fn can_replay_inserts(&self) -> bool {
        self.state.schema.options.get("rowkind.field").is_none() && !self.state.schema.crosses_partitions()
    }

    fn due_bytes(&self, bucket: &[Arc<DataFile>], options: &MergeOptions) -> Result<Option<u64>> {
        let plan = Plan::new(&self.state.schema, bucket, options)?;
        Ok(plan.map(|plan| plan.rewritten().map(|file| file.size_bytes).sum()))
    }

    async fn compact(
        &self,
        bucket: &[Arc<DataFile>],
        options: &MergeOptions,
        budget: &Budget,
        context: &TaskContext,
        files: &Arc<Uncommitted>,
    ) -> Result<BucketCompaction> {
        let schema = &self.state.schema;
        let Some((plan, first)) = Plan::new(schema, bucket, options)?.zip(bucket.first()) else {
            return Ok(BucketCompaction::default());
        };
        plan.rewritten().try_for_each(|file| file.check_rewritable(&self.name))?;
        let mut factory = FileFactory::new(&self.folder, &self.state)?;
        factory.layout = Arc::new(FileLayout {
            target_file_size_bytes: options.target_file_size_bytes,
            shredding_mode: factory.layout.shredding_mode.clone().for_compaction(),
            ..FileLayout::clone(&factory.layout)
        });
        // The rows stay under the number of buckets that they were hashed for.
        let mut entry = Entry { total_buckets: Stored::of(first)?.entry.total_buckets, ..factory.entry(&first.group)? };
        (entry.file.level, entry.file.source) = (plan.level, Some(REWRITTEN));
        let content = if plan.drops_retractions { Content::LiveRows } else { Content::Versions };
        let job = Job {
            schema,
            plan: &plan,
            function: Arc::new(MergeFunction::for_storage(schema)?),
            reader: FileReader::new(&self.folder, BatchSize::of(context), context.memory_pool()),
            budget,
            data: RunWriter::new(&factory, files, entry.clone(), content),
            changelog: RunWriter::new(&factory, files, entry, Content::Changelog),
            superseded: HashMap::new(),
        };
        job.run().await.map_err(|error| self.in_table(error))
    }
}

struct Job<'a> {
    schema: &'a Arc<Schema>,
    plan: &'a Plan<'a>,
    function: Arc<MergeFunction>,
    reader: FileReader,
    budget: &'a Budget,
    data: RunWriter,
    changelog: RunWriter,
    /// By the location of a file that stays.
    superseded: HashMap<Arc<str>, RoaringTreemap>,
}

impl Job<'_> {
    async fn run(mut self) -> Result<BucketCompaction> {
        let mut done = BucketCompaction { rewritten: self.plan.rewritten().cloned().collect(), ..Default::default() };
        for task in &self.plan.tasks {
            match task {
                Task::Merge(sections) => {
                    for section in sections {
                        self.merge(section, true).await?;
                    }
                    self.data.end_file().await?;
                }
                Task::Move(member @ (file, stored)) => {
                    if stored.level() < self.plan.unlogged_below {
                        self.merge(&[*member], false).await?;
                    }
                    let mut entry = Entry::clone(&stored.entry);
                    entry.file.level = self.plan.level;
                    let native = Arc::new(Stored { entry: Arc::new(entry), ..Stored::clone(stored) });
                    done.moved.push([Arc::clone(file), Arc::new(DataFile { native, ..DataFile::clone(file) })]);
                }
            }
        }
        for (file, _) in &self.plan.older {
            done.deleted.extend(self.superseded.remove(&*file.location).map(|positions| (Arc::clone(file), positions)));
        }
        let (data, changelog) = tokio::join!(self.data.finish(), self.changelog.finish());
        done.written = data?;
        done.written.append(changelog?);
        Ok(done)
    }

    /// Without `stores_rows`, it only writes the changelog.
    async fn merge(&mut self, section: &[Member<'_>], stores_rows: bool) -> Result<()> {
        let (mut steps, has_vectors) = (read_ahead(self.changes(section).await?), self.schema.has_vectors());
        while let Some(Changes { rows, changelog, superseded }) = steps.try_next().await? {
            for rows in rows.into_iter().filter(|_| stores_rows) {
                self.data.write(rows).await?;
            }
            for rows in changelog {
                self.changelog.write(rows).await?;
            }
            for (location, position) in superseded.into_iter().filter(|_| has_vectors) {
                self.superseded.entry(location).or_default().insert(position);
            }
            if !self.budget.hold(self.data.buffered_bytes() + self.changelog.buffered_bytes()) {
                self.data.flush().await?;
                self.changelog.flush().await?;
            }
        }
        Ok(())
    }

    async fn changes(&mut self, section: &[Member<'_>]) -> Result<BoxStream<'static, Result<Changes>>> {
        let (reader, function) = (&self.reader, self.function.clone());
        let with_level = |test: &dyn Fn(i32) -> bool| -> Vec<_> {
            section.iter().filter(|(_, file)| test(file.level())).map(|(file, _)| Arc::clone(file)).collect()
        };
        let new = with_level(&|level| level < self.plan.unlogged_below);
        let logged = with_level(&|level| level >= self.plan.unlogged_below);
        let pending = with_level(&|level| level == 0 && self.schema.needs_lookup());
        let is_reached =
            |old: &Stored| !pending.is_empty() && section.iter().any(|(_, it)| it.level() == 0 && it.overlaps(old));
        let older =
            Vec::from_iter(self.plan.older.iter().filter(|(_, old)| is_reached(old)).map(|(file, _)| Arc::clone(file)));
        let lookups =
            reader.narrowed(if older.is_empty() { None } else { reader.keys_in(self.schema, &pending).await? });
        let sources = [
            Source { files: &older, role: Role::Older, reader: &lookups },
            Source { files: &logged, role: Role::Logged, reader },
            Source { files: &new, role: Role::New, reader },
        ];
        let runs = sources::open(&function, &sources)?;
        if new.is_empty() && older.is_empty() {
            let rows = merge::runs::merge(function, runs, reader.batch_size, &reader.pool);
            return Ok(rows.map_ok(|rows| Changes { rows: vec![rows], ..Changes::default() }).boxed());
        }
        Ok(Comparison { function, schema: self.schema.clone(), logs: !new.is_empty(), verifies: false }
            .run(runs, reader))
    }
}

/// Drives `items` in a task, so that decoding and merging go on while earlier rows are encoded.
fn read_ahead<T: Send + 'static>(mut items: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
    let ((sender, receiver), mut task) = (mpsc::channel(2), JoinSet::new());
    task.spawn(async move {
        while let Some(item) = items.try_next().await?
            && sender.send(item).await.is_ok()
        {}
        Ok::<_, Error>(())
    });
    let received = stream::try_unfold((receiver, task), async |(mut receiver, mut task)| match receiver.recv().await {
        Some(item) => Ok(Some((item, (receiver, task)))),
        None => task.join_next().await.transpose()?.transpose().map(|_| None),
    });
    received.boxed()
}
