//! Encodes a top-level VARIANT column.
//!
//! Values go from their arrays straight into plain pages. Metadata goes into a dictionary, and a blob that many rows
//! share is recognised by its address, so its bytes are read once a slab.

use arrow::array::{Array, AsArray, BinaryViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use foldhash::{HashMap, HashMapExt};
use parquet::basic::{Compression, Encoding};
use parquet::file::statistics::Statistics;
use parquet::schema::types::SchemaDescPtr;

use super::EncodedChunk;
use super::pages::{self, FinishedPage, PageMaker, put_levels, put_varint, put_with_length};

/// One child of some VARIANT arrays, each with the NULLs of its parent.
struct Leaf(Vec<(BinaryViewArray, Option<NullBuffer>)>);

impl Leaf {
    fn of(variants: &[&StructArray], name: &str) -> Result<Self> {
        let child = |variants: &&StructArray| {
            let child = variants.column_by_name(name).ok_or_else(|| Error::internal("a VARIANT lacks a child"))?;
            let views = arrow::compute::cast(child, &DataType::BinaryView)?;
            Ok((views.as_binary_view().clone(), variants.nulls().cloned()))
        };
        Ok(Self(variants.iter().map(child).collect::<Result<_>>()?))
    }

    fn rows(&self) -> Vec<Option<&[u8]>> {
        let mut rows = Vec::with_capacity(self.0.iter().map(|(views, _)| views.len()).sum());
        for (views, nulls) in &self.0 {
            let is_present = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            rows.extend((0..views.len()).map(|row| is_present(row).then(|| views.value(row))));
        }
        rows
    }
}

/// A slab of VARIANT values, with the `value` leaf already compressed.
pub struct VariantRows {
    metadata: Leaf,
    value_pages: Vec<FinishedPage>,
    nullable: bool,
}

impl VariantRows {
    pub fn new(variants: &[&StructArray], nullable: bool, codec: Compression, page_bytes: usize) -> Result<Self> {
        let values = Leaf::of(variants, "value")?;
        let values = values.rows();
        let (mut maker, mut value_pages, mut body) = (PageMaker::new(codec)?, Vec::new(), Vec::new());
        let mut rest = values.as_slice();
        while !rest.is_empty() {
            let (mut row_count, mut size_bytes) = (0, 0);
            while row_count < rest.len() && size_bytes < page_bytes {
                size_bytes += 4 + rest[row_count].map_or(0, <[u8]>::len);
                row_count += 1;
            }
            let rows;
            (rows, rest) = rest.split_at(row_count);
            body.clear();
            body.reserve(size_bytes + row_count / 8 + 16);
            if nullable {
                put_levels(&mut body, rows);
            }
            rows.iter().flatten().for_each(|value| put_with_length(&mut body, value));
            value_pages.push(maker.data_page(&body, row_count, Encoding::PLAIN)?);
        }
        Ok(Self { metadata: Leaf::of(variants, "metadata")?, value_pages, nullable })
    }
}

pub struct VariantEncoder {
    schema: SchemaDescPtr,
    codec: Compression,
    /// It has no limit of its own: it counts toward the row group's size, and so ends the row group.
    dictionary: HashMap<Bytes, u32>,
    metadata_pages: Vec<FinishedPage>,
    value_pages: Vec<FinishedPage>,
    null_count: u64,
    size_bytes: usize,
}

impl VariantEncoder {
    pub fn new(schema: SchemaDescPtr, codec: Compression) -> Self {
        Self {
            schema,
            codec,
            dictionary: HashMap::new(),
            metadata_pages: Vec::new(),
            value_pages: Vec::new(),
            null_count: 0,
            size_bytes: 0,
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn append(&mut self, slab: VariantRows) -> Result<()> {
        let rows = slab.metadata.rows();
        let mut by_address = HashMap::new();
        let mut index_of = |blob: &[u8]| match blob.len() {
            // A view holds so short a value inline, at an address of its own.
            ..=12 => self.intern(blob),
            length => *by_address.entry((blob.as_ptr(), length)).or_insert_with(|| self.intern(blob)),
        };
        let indexes: Vec<u32> = rows.iter().flatten().map(|blob| index_of(blob)).collect();
        self.null_count += (rows.len() - indexes.len()) as u64;

        let mut body = Vec::new();
        if slab.nullable {
            put_levels(&mut body, &rows);
        }
        put_indexes(&mut body, &indexes);
        let page = PageMaker::new(self.codec)?.data_page(&body, rows.len(), Encoding::RLE_DICTIONARY)?;
        self.size_bytes += page.size_bytes() + slab.value_pages.iter().map(FinishedPage::size_bytes).sum::<usize>();
        self.metadata_pages.push(page);
        self.value_pages.extend(slab.value_pages);
        Ok(())
    }

    fn intern(&mut self, blob: &[u8]) -> u32 {
        if let Some(&index) = self.dictionary.get(blob) {
            return index;
        }
        let index = self.dictionary.len() as u32;
        self.dictionary.insert(Bytes::copy_from_slice(blob), index);
        self.size_bytes += 4 + blob.len();
        index
    }

    pub fn close(mut self) -> Result<Vec<EncodedChunk>> {
        let mut entries: Vec<_> = self.dictionary.into_iter().collect();
        entries.sort_unstable_by_key(|(_, index)| *index);
        let mut body = Vec::new();
        entries.iter().for_each(|(blob, _)| put_with_length(&mut body, blob));
        self.metadata_pages.insert(0, PageMaker::new(self.codec)?.dictionary_page(&body, entries.len())?);

        let counts = Statistics::byte_array(None, None, None, Some(self.null_count), false);
        let chunks = self.schema.columns().iter().map(|leaf| match leaf.name() {
            "value" => pages::chunk(leaf.clone(), self.codec, std::mem::take(&mut self.value_pages), None),
            _ => pages::chunk(leaf.clone(), self.codec, std::mem::take(&mut self.metadata_pages), Some(counts.clone())),
        });
        chunks.collect()
    }
}

/// Dictionary indexes, as one run. They take whole bytes, which needs no packing and compresses better.
fn put_indexes(body: &mut Vec<u8>, indexes: &[u32]) {
    let largest = indexes.iter().copied().max().unwrap_or(0);
    let width_bytes = (u32::BITS - largest.leading_zeros()).div_ceil(8).max(1) as usize;
    body.push(8 * width_bytes as u8);
    let put = |body: &mut Vec<u8>, index: u32| body.extend_from_slice(&index.to_le_bytes()[..width_bytes]);
    if indexes.is_empty() {
        return;
    }
    if indexes.iter().all(|&index| index == largest) {
        put_varint(body, (indexes.len() as u64) << 1);
        return put(body, largest);
    }
    let group_count = indexes.len().div_ceil(8);
    put_varint(body, (group_count as u64) << 1 | 1);
    let padded = indexes.iter().copied().chain(std::iter::repeat(0)).take(8 * group_count);
    padded.for_each(|index| put(body, index));
}
