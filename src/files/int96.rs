//! Chooses the unit in which a Parquet file's INT96 timestamps are read. No unit holds all that they can.

use std::fs::File;
use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use parquet::basic::Type as PhysicalType;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::plan::BATCH_ROWS;

/// Microseconds reach every year, so they are taken unless a value has nanoseconds.
pub fn unit_of(file: &File, metadata: &ParquetMetaData) -> Result<TimeUnit> {
    // Spark has no nanoseconds, which spares most such files this pass.
    let mut entries = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    if entries.any(|entry| entry.key.starts_with("org.apache.spark.")) {
        return Ok(TimeUnit::Microsecond);
    }
    let (file, mut has_nanoseconds, mut has_far_year) = (Arc::new(file.try_clone()?), false, false);
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for group in metadata.row_groups() {
        for chunk in group.columns().iter().filter(|chunk| chunk.column_type() == PhysicalType::INT96) {
            let pages = SerializedPageReader::new(file.clone(), chunk, group.num_rows().try_into().unwrap_or(0), None)?;
            let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
            while reader.read_records(BATCH_ROWS, Some(&mut definitions), Some(&mut repetitions), &mut values)?.0 > 0 {
                checkpoint()?;
                for value in values.drain(..) {
                    let nanos_of_day = u64::from(value.data()[1]) << 32 | u64::from(value.data()[0]);
                    has_nanoseconds |= nanos_of_day % 1000 != 0;
                    has_far_year |= value.to_seconds().unsigned_abs() >= i64::MAX.unsigned_abs() / 1_000_000_000;
                }
                definitions.clear();
                repetitions.clear();
            }
        }
    }
    match (has_nanoseconds, has_far_year) {
        (false, _) => Ok(TimeUnit::Microsecond),
        (true, false) => Ok(TimeUnit::Nanosecond),
        (true, true) => Err(Error::invalid(
            "its INT96 timestamps have both nanoseconds and years outside 1678 to 2261, and no TIMESTAMP holds both. \
             Write the file again with microseconds.",
        )),
    }
}
