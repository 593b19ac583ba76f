//! Builds pages and column chunks by hand, for the columns whose shape we know better than the library does.

use std::sync::{Arc, mpsc};

use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Repetition, Type as PhysicalType};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::FixedLenByteArrayType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, Type as ParquetType};

use super::EncodedChunk;
use super::checksums::{MAX_CHECKSUM_BYTES, put_checksummed};
use crate::assembler::{ChunkInfo, MAGIC};
use crate::parquet_schema::message;

/// A page with its header.
#[derive(Clone)]
pub struct FinishedPage {
    bytes: Bytes,
    uncompressed_bytes: usize,
    value_count: u32,
    row_count: u32,
    page_type: PageType,
    encoding: Encoding,
}

impl FinishedPage {
    /// For a page inside arrays, which has more values than rows.
    pub fn of_rows(self, row_count: usize) -> Self {
        Self { row_count: row_count as u32, ..self }
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }
}

pub struct PageMaker {
    codec: Compression,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl PageMaker {
    pub fn new(codec: Compression) -> Result<Self> {
        let zstd = match codec {
            Compression::ZSTD(level) => Some(zstd::bulk::Compressor::new(level.compression_level())?),
            _ => None,
        };
        Ok(Self { codec, zstd })
    }

    /// `body` holds the levels, if the column has any, and then the values.
    pub fn data_page(&mut self, body: &[u8], value_count: usize, encoding: Encoding) -> Result<FinishedPage> {
        let page = Page::DataPage {
            buf: self.compress(body)?,
            num_values: value_count.try_into().map_err(Error::internal)?,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        with_header(page, body.len())
    }

    pub fn dictionary_page(&mut self, body: &[u8], entry_count: usize) -> Result<FinishedPage> {
        let num_values = entry_count.try_into().map_err(Error::internal)?;
        let buf = self.compress(body)?;
        with_header(Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false }, body.len())
    }

    fn compress(&mut self, body: &[u8]) -> Result<Bytes> {
        match &mut self.zstd {
            Some(zstd) => Ok(zstd.compress(body)?.into()),
            None => compress_with_library(self.codec, body),
        }
    }
}

/// The library keeps its codecs private. But the page of a single fixed-length value is just that value, compressed.
fn compress_with_library(codec: Compression, body: &[u8]) -> Result<Bytes> {
    struct Capture(mpsc::Sender<Bytes>);

    impl PageWriter for Capture {
        fn write_page(&mut self, page: CompressedPage) -> Result<PageWriteSpec, ParquetError> {
            self.0.send(page.compressed_page().buffer().clone()).ok();
            Ok(PageWriteSpec::new())
        }

        fn close(&mut self) -> Result<(), ParquetError> {
            Ok(())
        }
    }

    let column = ParquetType::primitive_type_builder("page", PhysicalType::FIXED_LEN_BYTE_ARRAY)
        .with_repetition(Repetition::REQUIRED)
        .with_length(body.len().try_into().map_err(Error::internal)?);
    let column = message(vec![Arc::new(column.build()?)])?.column(0);
    let properties = WriterProperties::builder().set_compression(codec).set_statistics_enabled(EnabledStatistics::None);
    let (sender, pages) = mpsc::channel();
    let mut writer =
        ColumnWriterImpl::<FixedLenByteArrayType>::new(column, Arc::new(properties.build()), Box::new(Capture(sender)));
    writer.write_batch(&[body.to_vec().into()], None, None)?;
    writer.close()?;
    pages.try_recv().map_err(Error::internal)
}

fn with_header(page: Page, body_bytes: usize) -> Result<FinishedPage> {
    const MAX_HEADER_BYTES: usize = 64;
    let (value_count, page_type, encoding) = (page.num_values(), page.page_type(), page.encoding());
    let mut buffer = TrackedWrite::new(Vec::with_capacity(MAX_HEADER_BYTES + page.buffer().len()));
    let written = SerializedPageWriter::new(&mut buffer).write_page(CompressedPage::new(page, body_bytes))?;
    let plain = buffer.into_inner()?;
    let mut bytes = Vec::with_capacity(plain.len() + MAX_CHECKSUM_BYTES);
    put_checksummed(&mut bytes, &plain)?;
    let uncompressed_bytes = written.uncompressed_size + bytes.len() - plain.len();
    Ok(FinishedPage {
        bytes: bytes.into(),
        uncompressed_bytes,
        value_count,
        row_count: value_count,
        page_type,
        encoding,
    })
}

/// A dictionary page, if there is one, comes first.
pub fn chunk(
    column: ColumnDescPtr,
    codec: Compression,
    pages: Vec<FinishedPage>,
    stats: Option<Statistics>,
) -> Result<EncodedChunk> {
    let start = MAGIC.len() as i64;
    let (mut offset, mut dictionary_bytes, mut value_count) = (start, None, 0);
    let mut offset_index = OffsetIndexBuilder::new();
    let mut encoding_stats: Vec<PageEncodingStats> = Vec::new();
    for &FinishedPage { ref bytes, value_count: values, row_count, page_type, encoding, .. } in &pages {
        if page_type == PageType::DICTIONARY_PAGE {
            dictionary_bytes = Some(bytes.len() as i64);
        } else {
            offset_index.append_offset_and_size(offset, bytes.len().try_into().map_err(Error::internal)?);
            offset_index.append_row_count(row_count.into());
            value_count += i64::from(values);
        }
        offset += bytes.len() as i64;
        match encoding_stats.last_mut() {
            Some(last) if (last.page_type, last.encoding) == (page_type, encoding) => last.count += 1,
            _ => encoding_stats.push(PageEncodingStats { page_type, encoding, count: 1 }),
        }
    }
    let mut metadata = ColumnChunkMetaData::builder(column)
        .set_compression(codec)
        .set_encodings(encoding_stats.iter().map(|stats| stats.encoding).chain([Encoding::RLE]).collect())
        .set_page_encoding_stats(encoding_stats)
        .set_num_values(value_count)
        .set_total_compressed_size(offset - start)
        .set_total_uncompressed_size(pages.iter().map(|page| page.uncompressed_bytes as i64).sum())
        .set_dictionary_page_offset(dictionary_bytes.map(|_| start))
        .set_data_page_offset(start + dictionary_bytes.unwrap_or(0));
    if let Some(stats) = stats {
        metadata = metadata.set_statistics(stats);
    }
    let info = ChunkInfo {
        metadata: metadata.build()?,
        column_index: ColumnIndexMetaData::NONE,
        offset_index: Some(offset_index.build()),
        bloom_filter: None,
    };
    Ok(EncodedChunk { info, pieces: pages.into_iter().map(|page| page.bytes).collect(), nan_count: 0 })
}
