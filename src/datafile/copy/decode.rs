//! Decodes a single column chunk, for the rare facts that a copy cannot take from a footer.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{DataType, DoubleType, FloatType};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::assembler::{chunk_start, moved};

/// The value of each row of a column that lies in no array or map.
pub fn decode<T: DataType>(chunk: &ColumnChunkMetaData, bytes: Bytes, row_count: usize) -> Result<Vec<Option<T::T>>> {
    let column = chunk.column_descr_ptr();
    if column.physical_type() != T::get_physical_type() || column.max_rep_level() > 0 {
        return Err(Error::corrupt(format!("column {} has the wrong type", column.path())));
    }
    let at_start = moved(chunk, column.clone(), -chunk_start(chunk))?;
    let pages = SerializedPageReader::new(Arc::new(bytes), &at_start, row_count, None)?;
    let mut reader = ColumnReaderImpl::<T>::new(column.clone(), Box::new(pages));
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (decoded_count, ..) = reader.read_records(row_count, Some(&mut levels), None, &mut values)?;
    if decoded_count != row_count {
        return Err(Error::corrupt(format!("column {} has {decoded_count} of {row_count} rows", column.path())));
    }
    let mut values = values.into_iter();
    let is_present = |row| levels.get(row).is_none_or(|&level: &i16| level == column.max_def_level());
    Ok((0..row_count).map(|row| if is_present(row) { values.next() } else { None }).collect())
}

pub fn count_nans(chunk: &ColumnChunkMetaData, bytes: Bytes, row_count: usize) -> Result<u64> {
    let count = match chunk.column_type() {
        PhysicalType::FLOAT => {
            decode::<FloatType>(chunk, bytes, row_count)?.into_iter().flatten().filter(|x| x.is_nan()).count()
        }
        _ => decode::<DoubleType>(chunk, bytes, row_count)?.into_iter().flatten().filter(|x| x.is_nan()).count(),
    };
    Ok(count as u64)
}
