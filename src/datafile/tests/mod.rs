//! Files are written and copied here, and read back with the Parquet library alone.

mod copying;
mod statistics;
mod writing;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use boathouse_storage::{Storage, StoreOptions};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::PageIndexPolicy;
use tempfile::TempDir;

use crate::{FileLayout, ParquetWriter, Physical, StatsMode, WrittenFile};

const ANNOTATED: Physical = Physical {
    annotate_variant: true,
    short_times_in_millis: false,
    time_only_in_millis: false,
    nanos_as_int96: false,
};
const BARE: Physical =
    Physical { annotate_variant: false, short_times_in_millis: true, time_only_in_millis: true, nanos_as_int96: true };

/// Columns `c1`, `c2` and so on, with those ids.
fn layout_of(types: impl IntoIterator<Item = Type>) -> FileLayout {
    FileLayout {
        fields: (1..).zip(types).map(|(id, data_type)| Field::new(format!("c{id}"), data_type).with_id(id)).collect(),
        physical: ANNOTATED,
        compression: Compression::ZSTD(ZstdLevel::default()),
        row_group_size_bytes: 128 << 20,
        page_size_bytes: None,
        target_file_size_bytes: 512 << 20,
        bloom_filters: Vec::new(),
        default_stats_mode: StatsMode::Truncate(16),
        stats_modes: HashMap::new(),
        shredding_mode: Default::default(),
        shredded: Default::default(),
    }
}

fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_from_iter((1..).zip(columns).map(|(id, column)| (format!("c{id}"), column))).unwrap()
}

struct Folder {
    directory: TempDir,
    storage: Storage,
}

impl Folder {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), storage: Storage::new(StoreOptions::default(), None) }
    }

    fn new_location(&self) -> String {
        format!("{}/{}.parquet", self.directory.path().display(), uuid::Uuid::new_v4())
    }

    /// Ends a row group after each batch.
    async fn write(&self, layout: &FileLayout, batches: &[RecordBatch]) -> Result<WrittenFile> {
        let mut writer = ParquetWriter::create(&self.storage, &self.new_location(), Arc::new(layout.clone())).await?;
        for rows in batches {
            writer.write(rows.clone()).await?;
            writer.flush().await?;
        }
        writer.finish().await
    }
}

fn bytes_of(file: &WrittenFile) -> Bytes {
    let bytes = std::fs::read(&file.location).unwrap();
    assert_eq!(bytes.len() as u64, file.size_bytes);
    bytes.into()
}

/// With the page index, so that pages are found through it.
fn open(file: &WrittenFile) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options =
        ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional).with_encoding_stats_as_mask(false);
    ParquetRecordBatchReaderBuilder::try_new_with_options(bytes_of(file), options).unwrap()
}

fn read(file: &WrittenFile) -> RecordBatch {
    let reader = open(file);
    let schema = reader.schema().clone();
    concat_batches(&schema, &reader.build().unwrap().map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

fn texts(array: &ArrayRef) -> Vec<String> {
    let options = arrow::util::display::FormatOptions::new().with_null("NULL");
    let formatter = arrow::util::display::ArrayFormatter::try_new(array, &options).unwrap();
    (0..array.len()).map(|row| formatter.value(row).to_string()).collect()
}
