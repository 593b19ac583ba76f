//! ORC data files, which `orc-rust` decodes from the compressed columns of one stripe at a time.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Fields, Int64Type, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::used_bytes;
use boathouse_base::schema::Type;
use boathouse_datafile::read::BatchStream;
use boathouse_table::DataFile;
use bytes::Bytes;
use chrono::{DateTime, Offset, TimeZone};
use datafusion_execution::memory_pool::MemoryReservation;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};
use orc_rust::error::OrcError;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata_async};
use orc_rust::schema::RootDataType;
use orc_rust::stripe::Stripe;

use super::super::value::cast;
use super::conform::Conformer;
use super::{FileReader, damaged, decode};
use crate::spec::options::Options;

/// A file or a stripe up to this size is fetched whole, since the library asks for each of its streams in turn.
const SMALL_BYTES: u64 = 1 << 20;
/// The first batch is this short, since nothing tells how wide the rows are.
const FIRST_BATCH_ROWS: usize = 32;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// 1582-10-15. Java counts earlier days in the Julian calendar, and other writers do not.
const GREGORIAN_START_SECONDS: i128 = -12_219_292_800;

pub async fn read(
    reader: FileReader,
    file: Arc<DataFile>,
    conformer: Conformer,
    options: &Options,
) -> Result<BatchStream> {
    let mut source =
        Source { reservation: reader.reservation(), reader, file, start: 0, held: Bytes::new(), failure: None };
    source.hold_if_small(0, source.file.size_bytes).await?;
    let metadata = read_metadata_async(&mut source).await.map_err(|error| source.explain(error))?;
    let all = metadata.root_data_type();
    let columns = all.project(&ProjectionMask::named_roots(all, &conformer.needed_names()));
    let fields = columns.create_arrow_schema(&Default::default()).fields().iter().map(with_wide_timestamps).collect();
    let orc = Orc {
        has_legacy_instants: options.word("orc.timestamp-ltz.legacy.type", "true") == "true",
        source,
        metadata,
        columns,
        fields,
        conformer,
        next_stripe: 0,
        stripe: None,
        batch_rows: FIRST_BATCH_ROWS,
    };
    Ok(stream::try_unfold(orc, Orc::next).boxed())
}

/// Has timestamps decoded as 128-bit nanoseconds, which hold any year at any precision.
fn with_wide_timestamps(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(..) => DataType::Decimal128(38, 9),
        DataType::Struct(children) => DataType::Struct(children.iter().map(with_wide_timestamps).collect()),
        DataType::List(item) => DataType::List(with_wide_timestamps(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(with_wide_timestamps(entry), *is_sorted),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

struct Orc {
    source: Source,
    metadata: FileMetadata,
    /// Those that are read, and the Arrow fields that they are decoded as.
    columns: RootDataType,
    fields: Fields,
    conformer: Conformer,
    /// Whether Java took an instant's time in UTC for a time in its own zone, as it does by default.
    has_legacy_instants: bool,
    next_stripe: usize,
    stripe: Option<OpenStripe>,
    batch_rows: usize,
}

struct OpenStripe {
    streams: Stripe,
    /// Empty before the first batch.
    decoders: Vec<Box<dyn ArrayBatchDecoder>>,
    rows_left: usize,
}

impl Orc {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let mut stripe = loop {
            if let Some(stripe) = self.stripe.take().filter(|stripe| stripe.rows_left > 0) {
                break stripe;
            }
            let Some(info) = self.metadata.stripe_metadatas().get(self.next_stripe) else { return Ok(None) };
            self.next_stripe += 1;
            self.source.hold_if_small(info.offset(), info.footer_offset().saturating_add(info.footer_length())).await?;
            let streams = Stripe::new_async(&mut self.source, &self.metadata, &self.columns, info).await;
            let streams = streams.map_err(|error| self.source.explain(error))?;
            self.stripe = Some(OpenStripe { rows_left: streams.number_of_rows(), streams, decoders: Vec::new() });
        };
        decode(move || {
            let batch = self.batch(&mut stripe)?;
            self.stripe = Some(stripe);
            Ok(Some((batch, self)))
        })
        .await
    }

    fn batch(&mut self, stripe: &mut OpenStripe) -> Result<RecordBatch> {
        if stripe.decoders.is_empty() {
            let columns = stripe.streams.columns().iter().zip(&self.fields);
            let decoders =
                columns.map(|(column, field)| array_decoder_factory(column, field.data_type(), &stripe.streams));
            stripe.decoders = decoders.collect::<Result<_, _>>().map_err(Error::corrupt)?;
        }
        let length = self.batch_rows.min(stripe.rows_left);
        stripe.rows_left -= length;
        let columns =
            stripe.decoders.iter_mut().map(|decoder| decoder.next_batch(length, None).map_err(Error::corrupt));
        let rows =
            StructArray::try_new_with_length(self.fields.clone(), columns.collect::<Result<_>>()?, None, length)?;
        let zone = stripe.streams.writer_tz().filter(|_| self.has_legacy_instants);
        let batch = self.conformer.batch(&rows, &|array, written| match written {
            Type::Time(_) => cast(array, &DataType::Time32(TimeUnit::Millisecond)),
            Type::Timestamp(_) | Type::TimestampTz(_) => {
                timestamps(array, written, zone.filter(|_| matches!(written, Type::TimestampTz(_))))
            }
            _ => Ok(array.clone()),
        })?;
        self.batch_rows = self.source.reader.batch_size.rows_of(used_bytes(&batch) / length);
        Ok(batch)
    }
}

/// From nanoseconds to the written type, moved by the offset of `zone`.
fn timestamps(array: &ArrayRef, written: &Type, zone: Option<impl TimeZone>) -> Result<ArrayRef> {
    let to = written.to_arrow();
    let unit_nanos = if matches!(to, DataType::Timestamp(TimeUnit::Nanosecond, _)) { 1 } else { 1000 };
    let count = |nanos: i128| -> Option<i64> {
        // Arrow's C++ writer gives a time before 1970 a negative fraction, which the library reads as 2^64 more.
        if nanos > i64::MAX.into() && nanos % 1000 != 0 {
            return None;
        }
        let seconds = Some(nanos.div_euclid(NANOS_PER_SECOND)).filter(|seconds| *seconds >= GREGORIAN_START_SECONDS)?;
        let offset_seconds = match &zone {
            Some(zone) => {
                let instant = DateTime::from_timestamp(seconds.try_into().ok()?, 0)?;
                zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc()
            }
            None => 0,
        };
        (nanos + i128::from(offset_seconds) * NANOS_PER_SECOND).div_euclid(unit_nanos).try_into().ok()
    };
    let out_of_range = || {
        Error::unsupported(format!(
            "an ORC timestamp is before 1582-10-15, has a negative fraction, or does not fit a {written}. \
             Have its writer rewrite the table as Parquet."
        ))
    };
    let nanos = array.as_primitive_opt::<Decimal128Type>().ok_or_else(damaged)?;
    cast(&nanos.try_unary::<_, Int64Type, _>(|nanos| count(nanos).ok_or_else(out_of_range))?, &to)
}

/// Fetches for the library, and reserves what it fetches.
struct Source {
    reader: FileReader,
    file: Arc<DataFile>,
    reservation: MemoryReservation,
    /// A part of the file, and where it starts.
    held: Bytes,
    start: u64,
    /// The last storage error. The library keeps only its text, so an outage would look like a damaged file.
    failure: Option<Error>,
}

impl Source {
    fn part(&self, start: u64, end: u64) -> Option<Bytes> {
        let range = start.checked_sub(self.start)? as usize..end.checked_sub(self.start)? as usize;
        self.held.get(range.clone()).map(|_| self.held.slice(range))
    }

    /// Starts on a new part of the file, when nothing that was fetched before is in use.
    async fn hold_if_small(&mut self, start: u64, end: u64) -> Result<()> {
        if self.part(start, end).is_none() {
            self.held = Bytes::new();
            self.reservation.free();
            if end.saturating_sub(start) <= SMALL_BYTES {
                (self.held, self.start) = (self.fetch(start, end).await?, start);
            }
        }
        Ok(())
    }

    async fn fetch(&self, start: u64, end: u64) -> Result<Bytes> {
        if start > end || end > self.file.size_bytes {
            return Err(damaged());
        }
        if let Some(part) = self.part(start, end).or((start == end).then(Bytes::new)) {
            return Ok(part);
        }
        let reserved = self.reservation.try_grow((end - start) as usize);
        reserved.map_err(|error| Error::from(error).context("the columns of an ORC stripe are read whole"))?;
        self.reader.storage.read_range(&self.file.location, start..end).await
    }

    fn explain(&mut self, error: OrcError) -> Error {
        self.failure.take().unwrap_or_else(|| Error::corrupt(error))
    }
}

impl AsyncChunkReader for Source {
    fn len(&mut self) -> BoxFuture<'_, io::Result<u64>> {
        std::future::ready(Ok(self.file.size_bytes)).boxed()
    }

    fn get_bytes(&mut self, start: u64, length: u64) -> BoxFuture<'_, io::Result<Bytes>> {
        async move {
            let bytes = self.fetch(start, start.saturating_add(length)).await;
            bytes.map_err(|error| io::Error::other(self.failure.insert(error).clone()))
        }
        .boxed()
    }
}
