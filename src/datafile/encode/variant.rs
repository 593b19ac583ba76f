//! Encodes a top-level VARIANT column.
//!
//! Values go from their arrays straight into plain pages, or to the shredder. Metadata goes into a dictionary, and a
//! blob that many rows share is recognised by its address, so its bytes are read once a slab.

use arrow::array::{Array, AsArray, BinaryViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_variant::Shredding;
use foldhash::{HashMap, HashMapExt};
use parquet::basic::{Compression, Encoding};
use parquet::file::statistics::Statistics;
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor};

use super::EncodedChunk;
use super::dictionary::Dictionary;
use super::encodings::{put_indexes, put_levels, put_with_length};
use super::pages::{self, FinishedPage, PageMaker};
use super::shredded::{self, LeafEncoder, LeafPage};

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

/// How one column is encoded.
pub struct VariantFormat<'a> {
    pub schema: &'a SchemaDescriptor,
    pub shredding: Option<&'a Shredding>,
    pub nullable: bool,
    pub codec: Compression,
    pub page_bytes: usize,
}

/// A slab of VARIANT values, with most pages of all leaves but `metadata` already compressed.
pub struct VariantRows {
    metadata: Leaf,
    /// One of these two is empty.
    value_pages: Vec<FinishedPage>,
    shredded_pages: Vec<LeafPage>,
    nullable: bool,
}

impl VariantRows {
    pub fn new(variants: &[&StructArray], format: &VariantFormat<'_>) -> Result<Self> {
        let (metadata, values) = (Leaf::of(variants, "metadata")?, Leaf::of(variants, "value")?);
        let (value_pages, shredded_pages) = match format.shredding {
            Some(shredding) => (Vec::new(), shredded::pages(&metadata.rows(), &values.rows(), shredding, format)?),
            None => (whole_pages(&values.rows(), format)?, Vec::new()),
        };
        Ok(Self { metadata, value_pages, shredded_pages, nullable: format.nullable })
    }
}

fn whole_pages(mut rest: &[Option<&[u8]>], format: &VariantFormat<'_>) -> Result<Vec<FinishedPage>> {
    let (mut maker, mut pages, mut body) = (PageMaker::new(format.codec)?, Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (mut row_count, mut size_bytes) = (0, 0);
        while row_count < rest.len() && size_bytes < format.page_bytes {
            size_bytes += 4 + rest[row_count].map_or(0, <[u8]>::len);
            row_count += 1;
        }
        let rows;
        (rows, rest) = rest.split_at(row_count);
        body.clear();
        body.reserve(size_bytes + row_count / 8 + 16);
        put_presence(&mut body, rows, format.nullable);
        rows.iter().flatten().for_each(|value| put_with_length(&mut body, value));
        pages.push(maker.data_page(&body, row_count, Encoding::PLAIN)?);
    }
    Ok(pages)
}

/// The definition levels of a required child of the column.
fn put_presence(body: &mut Vec<u8>, rows: &[Option<&[u8]>], nullable: bool) {
    let levels: Vec<u8> = rows.iter().map(|row| row.is_some().into()).collect();
    put_levels(body, &levels, nullable.into());
}

pub struct VariantEncoder {
    schema: SchemaDescPtr,
    codec: Compression,
    /// It has no limit of its own: it counts toward the row group's size, and so ends the row group.
    dictionary: Dictionary,
    metadata_pages: Vec<FinishedPage>,
    value_pages: Vec<FinishedPage>,
    /// The leaves after `metadata`, if the column is shredded.
    shredded: Vec<LeafEncoder>,
    null_count: u64,
    pages_bytes: usize,
}

impl VariantEncoder {
    pub fn new(schema: SchemaDescPtr, codec: Compression, is_shredded: bool) -> Self {
        let shredded = schema.columns().iter().skip(1).filter(|_| is_shredded).cloned().map(LeafEncoder::new).collect();
        Self {
            schema,
            codec,
            dictionary: Dictionary::default(),
            metadata_pages: Vec::new(),
            value_pages: Vec::new(),
            shredded,
            null_count: 0,
            pages_bytes: 0,
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.pages_bytes
            + self.dictionary.size_bytes()
            + self.shredded.iter().map(LeafEncoder::size_bytes).sum::<usize>()
    }

    pub fn append(&mut self, slab: VariantRows) -> Result<()> {
        let rows = slab.metadata.rows();
        let mut by_address = HashMap::new();
        let mut index_of = |blob: &[u8]| match blob.len() {
            // Such a short value lies inline in its view, so no other row has its address.
            ..=12 => self.dictionary.intern(blob),
            length => *by_address.entry((blob.as_ptr(), length)).or_insert_with(|| self.dictionary.intern(blob)),
        };
        let indexes: Vec<u32> = rows.iter().flatten().map(|blob| index_of(blob)).collect();
        self.null_count += (rows.len() - indexes.len()) as u64;

        let (mut maker, mut body) = (PageMaker::new(self.codec)?, Vec::new());
        put_presence(&mut body, &rows, slab.nullable);
        put_indexes(&mut body, &indexes);
        let page = maker.data_page(&body, rows.len(), Encoding::RLE_DICTIONARY)?;
        self.pages_bytes += page.size_bytes() + slab.value_pages.iter().map(FinishedPage::size_bytes).sum::<usize>();
        self.metadata_pages.push(page);
        self.value_pages.extend(slab.value_pages);
        for (leaf, page) in (0..self.shredded.len()).cycle().zip(slab.shredded_pages) {
            self.shredded[leaf].append(page, &mut maker)?;
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<Vec<EncodedChunk>> {
        let mut maker = PageMaker::new(self.codec)?;
        self.metadata_pages.insert(0, self.dictionary.page(&mut maker)?);
        let counts = Statistics::byte_array(None, None, None, Some(self.null_count), false);
        let whole_count = self.schema.num_columns() - self.shredded.len();
        let whole = self.schema.columns()[..whole_count].iter().map(|leaf| match leaf.name() {
            "value" => pages::chunk(leaf.clone(), self.codec, std::mem::take(&mut self.value_pages), None),
            _ => pages::chunk(leaf.clone(), self.codec, std::mem::take(&mut self.metadata_pages), Some(counts.clone())),
        });
        whole.chain(self.shredded.into_iter().map(|leaf| leaf.close(self.codec, &mut maker))).collect()
    }
}
