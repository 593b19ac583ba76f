//! Reads Parquet and Arrow IPC files, and fits batches to the ingest's schema.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_variant::element_of;
use datafusion_datasource_parquet::Int96Coercer;
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use crate::arrow_file::ArrowFile;
use crate::input::{Content, Input};
use crate::int96;
use crate::legacy_calendar::LegacyCalendar;
use crate::plan::{BATCH_BYTES, BATCH_ROWS};

pub struct Columnar {
    pub schema: SchemaRef,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>>>,
}

impl Columnar {
    pub fn open(input: &Input, progress: &ProgressBar) -> Result<Self> {
        if input.content == Content::Parquet {
            return Self::open_parquet(input, progress.clone());
        }
        let mut file = ArrowFile::open(input, progress)?;
        Ok(Self { schema: file.schema(), batches: Box::new(std::iter::from_fn(move || file.next_batch().transpose())) })
    }

    fn open_parquet(input: &Input, progress: ProgressBar) -> Result<Self> {
        let file = input.file()?;
        let metadata = with_true_row_count(ParquetMetaDataReader::new().parse_and_finish(&file)?)?;
        let calendar = LegacyCalendar::of(metadata.file_metadata());
        let unit = int96::unit_of(&file, &metadata)?;
        let mut footer = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?;
        if let Some(schema) = Int96Coercer::new(footer.parquet_schema(), footer.schema(), &unit).coerce() {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
            footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?;
        }
        let rows = footer.metadata().file_metadata().num_rows().max(1) as f64;
        let plain_bytes: f64 = footer.metadata().row_groups().iter().map(|group| group.total_byte_size() as f64).sum();
        let batch_rows = ((BATCH_BYTES as f64 * rows / plain_bytes) as usize).clamp(1, BATCH_ROWS);
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer).with_batch_size(batch_rows).build()?;

        let bytes_per_row = input.size_bytes as f64 / rows;
        let count = move |batch: &Result<RecordBatch>| {
            progress.inc(batch.as_ref().map_or(0, |batch| (batch.num_rows() as f64 * bytes_per_row) as u64));
        };
        let schema = reader.schema();
        let batches = reader.map(move |batch| match &calendar {
            Some(calendar) => calendar.to_gregorian(&batch?),
            None => Ok(batch?),
        });
        Ok(Self { schema, batches: Box::new(batches.inspect(count)) })
    }
}

/// Some writers leave the footer's count of rows at 0, and the reader would then read none.
fn with_true_row_count(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    if groups
        .iter()
        .flat_map(|group| group.columns())
        .any(|chunk| chunk.file_path().is_some_and(|path| !path.is_empty()))
    {
        return Err(Error::invalid("this only sums up other Parquet files, which hold the rows. Load those."));
    }
    let rows =
        groups.iter().try_fold(0_i64, |sum, group| sum.checked_add(group.num_rows()).filter(|next| *next >= sum));
    let rows = rows.filter(|rows| *rows >= file.num_rows()).ok_or_else(|| {
        Error::invalid(format!(
            "its footer counts {} rows, which its row groups do not hold. Is it damaged?",
            file.num_rows()
        ))
    })?;
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, metadata.into_builder().take_row_groups()))
}

/// A field as it is sent: without views or dictionaries, whose buffers would travel whole with every slice of a batch.
pub fn field_to_send(field: &Field) -> Field {
    field.clone().with_data_type(without_shared_buffers(field.data_type()))
}

fn without_shared_buffers(data_type: &DataType) -> DataType {
    let child = |field: &FieldRef| Arc::new(field_to_send(field));
    match data_type {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::Dictionary(_, values) => without_shared_buffers(values),
        DataType::List(item) => DataType::List(child(item)),
        DataType::LargeList(item) => DataType::LargeList(child(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(child(item), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    }
}

/// Puts column `i` of a file at `positions[i]` of `schema`. The columns that this file lacks are NULL.
pub fn conform(columns: &[ArrayRef], positions: &[usize], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut sources = vec![None; schema.fields().len()];
    for (column, &position) in columns.iter().zip(positions) {
        sources[position] = Some(column);
    }
    let columns = schema.fields().iter().zip(sources).map(|(field, source)| match source {
        Some(column) => {
            cast_exactly(column, field.data_type()).map_err(|error| error.context(format!("column '{}'", field.name())))
        }
        None => Ok(new_null_array(field.data_type(), rows)),
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}

fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let plain = cast_with_options(array, &typed_as(&without_shared_buffers(array.data_type()), to), &strict)?;
    let from = plain.data_type();
    let result = cast_with_options(&plain, to, &strict)?;
    if from != to && cast_with_options(&result, from, &strict)?.to_data() != plain.to_data() {
        return Err(Error::invalid(format!(
            "its {from} values do not fit the other files' {to}. Load this file apart."
        )));
    }
    Ok(result)
}

/// `own`, with the types of `other` where it has none, as for a file whose arrays are all empty.
fn typed_as(own: &DataType, other: &DataType) -> DataType {
    use DataType as D;
    let child = |own: &FieldRef, other: Option<&FieldRef>| match other {
        Some(other) => Arc::new(own.as_ref().clone().with_data_type(typed_as(own.data_type(), other.data_type()))),
        None => own.clone(),
    };
    match (own, other) {
        (D::Null, _) => other.clone(),
        (D::List(item), _) => D::List(child(item, element_of(other))),
        (D::LargeList(item), _) => D::LargeList(child(item, element_of(other))),
        (D::FixedSizeList(item, size), _) => D::FixedSizeList(child(item, element_of(other)), *size),
        (D::Map(entry, is_sorted), D::Map(other, _)) => D::Map(child(entry, Some(other)), *is_sorted),
        (D::Struct(fields), D::Struct(others)) => {
            D::Struct(fields.iter().map(|it| child(it, others.find(it.name()).map(|(_, same)| same))).collect())
        }
        _ => own.clone(),
    }
}
