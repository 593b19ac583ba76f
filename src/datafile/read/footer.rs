//! A Parquet file's bytes and its footer, which is cached because data files never change.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Storage;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::OnceCell;

const CACHE_BYTES: u64 = 128 << 20;
/// Most footers fit, and so take one request.
const TAIL_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    location: Arc<str>,
    size_bytes: u64,
    has_page_index: bool,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Key, Arc<ParquetMetaData>> for ByMemory {
    fn weight(&self, key: &Key, footer: &Arc<ParquetMetaData>) -> u64 {
        (key.location.len() + footer.memory_size()) as u64
    }
}

static FOOTERS: LazyLock<Cache<Key, Arc<ParquetMetaData>, ByMemory>> =
    LazyLock::new(|| Cache::with_weighter(4096, CACHE_BYTES, ByMemory));

/// Where a Parquet file lies, and how long its manifest says that it is.
#[derive(Clone)]
pub struct FileRef {
    storage: Storage,
    location: Arc<str>,
    size_bytes: u64,
    /// A file no longer than [`TAIL_BYTES`] is fetched once, for its footer and its rows.
    whole: Option<Arc<OnceCell<Bytes>>>,
    meter: Option<Arc<dyn Fn(usize) + Send + Sync>>,
}

impl FileRef {
    pub fn new(storage: &Storage, location: &str, size_bytes: u64) -> Result<Self> {
        let whole = (size_bytes <= TAIL_BYTES as u64).then(Arc::default);
        let location = storage.actual_location(location)?.into();
        Ok(Self { storage: storage.clone(), location, size_bytes, whole, meter: None })
    }

    /// Tells `meter` how many bytes each read asks for.
    pub fn metered(self, meter: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { meter: Some(Arc::new(meter)), ..self }
    }

    pub(super) fn identity(&self) -> (Arc<str>, u64) {
        (self.location.clone(), self.size_bytes)
    }

    pub(crate) async fn footer(&self, has_page_index: bool) -> Result<Arc<ParquetMetaData>> {
        let key = Key { location: self.location.clone(), size_bytes: self.size_bytes, has_page_index };
        let load = async {
            let reader = ParquetMetaDataReader::new()
                .with_prefetch_hint(Some(TAIL_BYTES))
                .with_page_index_policy(if has_page_index { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip });
            Ok(Arc::new(reader.load_and_finish(&mut self.clone(), self.size_bytes).await?))
        };
        FOOTERS.get_or_insert_async(&key, self.guard(load)).await
    }

    /// Whether each of its top-level columns has one.
    pub async fn has_field_ids(&self) -> Result<bool> {
        let footer = self.footer(false).await?;
        let columns = footer.file_metadata().schema_descr().root_schema().get_fields();
        Ok(columns.iter().all(|column| column.get_basic_info().has_id()))
    }

    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(&[range]).await?.pop().unwrap_or_default())
    }

    async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(meter) = &self.meter {
            ranges.iter().for_each(|range| meter(range.end.saturating_sub(range.start).min(self.size_bytes) as usize));
        }
        let are_inside = ranges.iter().all(|range| range.start <= range.end && range.end <= self.size_bytes);
        let Some(whole) = self.whole.as_ref().filter(|_| are_inside) else {
            return self.storage.read_ranges(&self.location, ranges).await;
        };
        let whole = whole.get_or_try_init(|| self.storage.read_range(&self.location, 0..self.size_bytes)).await?;
        Ok(ranges.iter().map(|range| whole.slice(range.start as usize..range.end as usize)).collect())
    }

    /// Names this file in whatever goes wrong. The Parquet library panics on some damaged files.
    pub(super) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        outcome.unwrap_or_else(|_| Err(Error::corrupt("its bytes are not valid Parquet"))).map_err(|e| self.blame(e))
    }

    pub fn blame(&self, error: Error) -> Error {
        if error.to_string().contains(&*self.location) {
            return error;
        }
        let kind = if error.kind() == ErrorKind::Invalid { ErrorKind::Corrupt } else { error.kind() };
        error.context(format_args!("cannot read file {}", self.location)).with_kind(kind)
    }
}

pub(super) fn external(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for FileRef {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.read(range).map_err(external).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.read_ranges(&ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.footer(false).map_err(external).boxed()
    }
}
