//! Avro data files, which `arrow-avro` decodes a block at a time.
//!
//! Each block gets a reader of its own, whose batch size is the block's row count. Given more, the library loops forever
//! on a block that has bytes left after its last row.

use std::io::Read;

use arrow::array::{RecordBatch, StructArray};
use arrow::compute::concat_batches;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::errors::AvroError;
use arrow_avro::reader::{HeaderInfo, ReaderBuilder, read_header_info};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, used_bytes};
use boathouse_datafile::read::BatchStream;
use boathouse_table::DataFile;
use boathouse_table::avro::Writer;
use bytes::{Buf, BytesMut};
use serde_json::{Value as Json, json};

use super::conform::Conformer;
use super::sequential::{self, Decoder, is_full};
use super::{FileReader, damaged};
use crate::spec::binary::take_zigzag;

const SYNC_BYTES: usize = 16;

pub fn read(reader: FileReader, file: &DataFile, conformer: Conformer) -> BatchStream {
    let decoder = Avro { conformer, header: None, rows_left: file.row_count };
    sequential::read(reader, &file.location, file.size_bytes, decoder)
}

struct Avro {
    conformer: Conformer,
    /// As the library is to see it. It ends with the sync marker, as every block does.
    header: Option<Vec<u8>>,
    rows_left: u64,
}

impl Decoder for Avro {
    fn decode(&mut self, bytes: &mut BytesMut, has_ended: bool, batch_size: BatchSize) -> Result<Option<RecordBatch>> {
        let header = match &mut self.header {
            Some(header) => header,
            none => match read_header_info(&bytes[..]) {
                Ok(header) => {
                    bytes.advance(header.header_len() as usize);
                    none.insert(with_record_schema(&header)?)
                }
                Err(AvroError::EOF(_)) if !has_ended => return Ok(None),
                Err(error) => return Err(Error::corrupt(error)),
            },
        };
        let (mut batches, mut row_count, mut size_bytes) = (Vec::new(), 0, 0);
        while let Some((count, length)) = whole_block(bytes).filter(|_| !is_full(row_count, size_bytes, batch_size)) {
            let block = bytes.split_to(length);
            self.rows_left = self.rows_left.checked_sub(count).ok_or_else(damaged)?;
            if block.last_chunk::<SYNC_BYTES>() != header.last_chunk() {
                return Err(damaged());
            }
            if count > 0 {
                let reader =
                    ReaderBuilder::new().with_batch_size(count as usize).build(Read::chain(&header[..], &block[..]));
                let batch = reader.map_err(Error::corrupt)?.next().ok_or_else(damaged)?.map_err(Error::corrupt)?;
                (row_count, size_bytes) = (row_count + batch.num_rows(), size_bytes + used_bytes(&batch));
                batches.push(batch);
            }
        }
        let Some(first) = batches.first() else { return Ok(None) };
        let rows = StructArray::from(concat_batches(first.schema_ref(), &batches)?);
        self.conformer.batch(&rows, &|array, _| Ok(array.clone())).map(Some)
    }
}

/// The rows and the bytes of the first block, if it is all there.
fn whole_block(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut rest = bytes;
    let (count, size_bytes) = (take_zigzag(&mut rest)?, usize::try_from(take_zigzag(&mut rest)?).ok()?);
    rest.split_off(..size_bytes.checked_add(SYNC_BYTES)?)?;
    Some((count.try_into().ok()?, bytes.len() - rest.len()))
}

/// Java wraps each row in a union with null, and the library takes only records. The bytes of such a row are also those
/// of a record whose first field is the number of the union's branch.
fn with_record_schema(header: &HeaderInfo) -> Result<Vec<u8>> {
    let schema = header.writer_schema().map_err(Error::corrupt)?;
    let mut schema: Json = serde_json::from_str(&schema.json_string).map_err(Error::corrupt)?;
    if let Some(branches) = schema.as_array() {
        schema = branches.iter().find(|branch| branch.is_object()).ok_or_else(damaged)?.clone();
        let fields = schema.get_mut("fields").and_then(Json::as_array_mut).ok_or_else(damaged)?;
        fields.insert(0, json!({"name": "_UNION_BRANCH", "type": "long"}));
    }
    let codec = match header.compression().map_err(Error::corrupt)? {
        None => "null",
        Some(CompressionCodec::Deflate) => "deflate",
        Some(CompressionCodec::Snappy) => "snappy",
        Some(CompressionCodec::ZStandard) => "zstandard",
        Some(other) => {
            return Err(Error::unsupported(format!(
                "Boathouse cannot read the Avro codec {other:?}. Have Java Paimon rewrite the table with zstd."
            )));
        }
    };
    let mut out = Writer::default();
    out.fixed(b"Obj\x01");
    out.array(&[("avro.schema", schema.to_string().as_str()), ("avro.codec", codec)], |out, (key, value)| {
        out.bytes(key);
        out.bytes(value);
    });
    out.fixed(&header.sync());
    Ok(out.into_bytes())
}
