//! Paimon's part in writing data files: buckets, the merging of a key's rows, changelogs, and manifest entries.

mod bucket;
mod cross_partition;
pub mod files;
mod keyed;
mod row_kinds;
pub mod run;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use async_trait::async_trait;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_datafile::FileLayout;
use boathouse_storage::Uncommitted;
use boathouse_table::{DataFile, FileGroup, KeyedWriter, Native, NewFile, Provenance, Routes, TableWriter};
use bytes::Bytes;
use datafusion_execution::TaskContext;

use self::files::FileFactory;
pub use self::keyed::Purpose;
use self::keyed::{KeyedTable, KeyedWrite};
use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::commit::hash_index::BucketAssigner;
use crate::scan::files::Stored;
use crate::spec::manifest::REWRITTEN;
use crate::spec::schema::Bucketing;
use crate::spec::{avro, buckets};

pub struct Writer {
    factory: FileFactory,
    keyed: Option<Arc<KeyedTable>>,
    assigner: Option<Arc<BucketAssigner>>,
}

impl Writer {
    pub async fn new(folder: &Folder, state: &Arc<TableState>, purpose: Purpose) -> Result<Self> {
        let (schema, factory) = (&state.schema, FileFactory::new(folder, state)?);
        let keyed = if schema.has_key() { Some(KeyedTable::new(&factory, state, purpose).await?) } else { None };
        let assigner = match schema.bucketing == Bucketing::Dynamic && !schema.crosses_partitions() {
            true => Some(BucketAssigner::new(folder, state, purpose == Purpose::Overwrite).await?),
            false => None,
        };
        Ok(Self { factory, keyed, assigner })
    }
}

#[async_trait]
impl TableWriter for Writer {
    fn layout(&self) -> &Arc<FileLayout> {
        &self.factory.layout
    }

    async fn route(&self, rows: &RecordBatch) -> Result<Routes> {
        let (schema, row_count) = (&self.factory.schema, rows.num_rows());
        let buckets = match (&self.assigner, schema.bucketing) {
            // All the rows of a key must meet before their places are known.
            _ if schema.crosses_partitions() => return Ok(Routes { spec_id: 0, partition: Vec::new(), buckets: None }),
            (Some(assigner), _) => Some(assigner.assign(rows).await?),
            (None, Bucketing::Unaware) => None,
            (None, Bucketing::Fixed(1)) => Some(vec![0; row_count].into()),
            (None, Bucketing::Fixed(count)) => {
                let (schema, keys) = (schema.clone(), schema.bucket_key.of(rows));
                Some(cpu::run(move || buckets::assign(&schema, &keys, row_count, count)).await?)
            }
            (None, _) => return Err(Error::internal("nothing gives these rows a bucket")),
        };
        Ok(Routes { spec_id: 0, partition: schema.partition.of(rows), buckets })
    }

    fn accepted(&self, rows: &RecordBatch) -> Result<Option<BooleanArray>> {
        row_kinds::accepted(&self.factory.schema, rows)
    }

    fn separates_inserts(&self) -> bool {
        self.keyed.is_none()
    }

    fn new_file(&self, group: &FileGroup, provenance: Provenance) -> Result<Box<dyn NewFile>> {
        let mut entry = self.factory.entry(group)?;
        if provenance == Provenance::Stored {
            entry.file.source = Some(REWRITTEN);
        }
        Ok(Box::new(self.factory.start(entry, "data")?))
    }

    fn keyed(&self, context: &TaskContext, files: &Arc<Uncommitted>) -> Result<Option<Box<dyn KeyedWriter>>> {
        self.keyed.as_ref().map(|table| Ok(Box::new(KeyedWrite::new(table, context, files)?) as _)).transpose()
    }

    fn encode_files(&self, files: &[Arc<DataFile>]) -> Result<Bytes> {
        avro::write(files.iter().map(|file| Ok(&*Stored::of(file)?.entry)).collect::<Result<Vec<_>>>()?)
    }

    fn decode_files(&self, manifest: Bytes) -> Result<Vec<Arc<DataFile>>> {
        let entries = avro::read("a worker's manifest", &manifest)?;
        entries.into_iter().map(|entry| self.factory.describe(entry).map(Arc::new)).collect()
    }

    fn finish(&self) -> Option<Native> {
        self.assigner.clone().map(|assigner| assigner as Native)
    }
}
