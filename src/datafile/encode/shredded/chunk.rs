//! Gathers the pages of a shredded leaf into a column chunk, with its dictionary, its statistics and its page index.

use boathouse_base::error::{Error, Result};
use datafusion_common::ScalarValue;
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::ColumnIndexBuilder;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;

use super::page::{Body, IndexedStrings, LeafPage, Summary};
use crate::encode::EncodedChunk;
use crate::encode::dictionary::Dictionary;
use crate::encode::encodings::{put_indexes, put_with_length};
use crate::encode::pages::{self, FinishedPage, PageMaker};

/// Reading a single row means reading the whole dictionary.
const MAX_DICTIONARY_BYTES: usize = 1 << 20;

pub struct LeafEncoder {
    column: ColumnDescPtr,
    pages: Vec<FinishedPage>,
    summaries: Vec<Summary>,
    dictionary: Option<Dictionary>,
    /// Once a page is plain, all later ones must be: readers expect no dictionary indexes after it.
    is_plain: bool,
    pages_bytes: usize,
}

impl LeafEncoder {
    pub fn new(column: ColumnDescPtr) -> Self {
        Self { column, pages: Vec::new(), summaries: Vec::new(), dictionary: None, is_plain: false, pages_bytes: 0 }
    }

    pub fn size_bytes(&self) -> usize {
        self.pages_bytes + self.dictionary.as_ref().map_or(0, Dictionary::size_bytes)
    }

    pub fn append(&mut self, page: LeafPage, maker: &mut PageMaker) -> Result<()> {
        let finished = match page.body {
            Body::Indexed(strings) => self.finish(strings, maker)?,
            Body::Finished(finished) => {
                self.is_plain = true;
                finished
            }
        };
        self.pages_bytes += finished.size_bytes();
        self.pages.push(finished);
        self.summaries.push(page.summary);
        Ok(())
    }

    fn finish(&mut self, mut strings: IndexedStrings, maker: &mut PageMaker) -> Result<FinishedPage> {
        let (mut body, mut indexes) = (std::mem::take(&mut strings.levels), std::mem::take(&mut strings.indexes));
        let distinct = strings.distinct();
        let encoding = if self.is_plain {
            indexes.iter().for_each(|&index| put_with_length(&mut body, distinct[index as usize]));
            Encoding::PLAIN
        } else {
            let dictionary = self.dictionary.get_or_insert_default();
            let in_chunk: Vec<u32> = distinct.iter().map(|value| dictionary.intern(value)).collect();
            indexes.iter_mut().for_each(|index| *index = in_chunk[*index as usize]);
            put_indexes(&mut body, &indexes);
            self.is_plain = dictionary.size_bytes() > MAX_DICTIONARY_BYTES;
            Encoding::RLE_DICTIONARY
        };
        Ok(maker.data_page(&body, strings.slot_count, encoding)?.of_rows(strings.row_count))
    }

    pub fn close(mut self, codec: Compression, maker: &mut PageMaker) -> Result<EncodedChunk> {
        if let Some(dictionary) = &self.dictionary {
            self.pages.insert(0, dictionary.page(maker)?);
        }
        let filled = self.summaries.iter().filter(|page| page.value_count > 0);
        let bounds: Option<Vec<_>> = filled.map(|page| page.bounds.as_ref()).collect();
        let column_index = if bounds.is_some() { self.column_index()? } else { ColumnIndexMetaData::NONE };
        let bounds = bounds.into_iter().flatten().map(|(lower, upper)| (lower, upper)).reduce(|all, page| {
            (if page.0 < all.0 { page.0 } else { all.0 }, if page.1 > all.1 { page.1 } else { all.1 })
        });
        let stats = self.statistics(bounds)?;

        let mut chunk = pages::chunk(self.column.clone(), codec, self.pages, Some(stats))?;
        let content_bytes = self.summaries.iter().map(|page| page.content_bytes as i64).sum();
        let content_bytes = (self.column.physical_type() == PhysicalType::BYTE_ARRAY).then_some(content_bytes);
        chunk.info.metadata =
            chunk.info.metadata.into_builder().set_unencoded_byte_array_data_bytes(content_bytes).build()?;
        chunk.info.column_index = column_index;
        Ok(chunk)
    }

    fn column_index(&self) -> Result<ColumnIndexMetaData> {
        let mut index = ColumnIndexBuilder::new(self.column.physical_type());
        for page in &self.summaries {
            let (lower, upper) = match &page.bounds {
                Some((lower, upper)) => (self.plain(lower)?, self.plain(upper)?),
                None => Default::default(),
            };
            index.append(page.value_count == 0, lower, upper, page.null_count as i64);
        }
        Ok(index.build()?)
    }

    fn statistics(&self, bounds: Option<(&ScalarValue, &ScalarValue)>) -> Result<Statistics> {
        fn of<T>(
            bounds: Option<[Vec<u8>; 2]>,
            nulls: u64,
            convert: impl Fn(Vec<u8>) -> Option<T>,
        ) -> ValueStatistics<T> {
            let [lower, upper] = bounds.map_or([None, None], |bounds| bounds.map(convert));
            ValueStatistics::new(lower, upper, None, Some(nulls), false)
        }
        let nulls = self.summaries.iter().map(|page| page.null_count as u64).sum();
        let bounds = match bounds {
            Some((lower, upper)) => Some([self.plain(lower)?, self.plain(upper)?]),
            None => None,
        };
        Ok(match self.column.physical_type() {
            PhysicalType::BOOLEAN => of(bounds, nulls, |bytes| Some(bytes == [1])).into(),
            PhysicalType::INT32 => of(bounds, nulls, |bytes| bytes.try_into().ok().map(i32::from_le_bytes)).into(),
            PhysicalType::INT64 => of(bounds, nulls, |bytes| bytes.try_into().ok().map(i64::from_le_bytes)).into(),
            PhysicalType::FLOAT => of(bounds, nulls, |bytes| bytes.try_into().ok().map(f32::from_le_bytes)).into(),
            PhysicalType::DOUBLE => of(bounds, nulls, |bytes| bytes.try_into().ok().map(f64::from_le_bytes)).into(),
            PhysicalType::BYTE_ARRAY => {
                // Long values were cut.
                let stats = of(bounds, nulls, |bytes| Some(ByteArray::from(bytes)));
                stats.with_min_is_exact(false).with_max_is_exact(false).into()
            }
            _ => of(bounds, nulls, |bytes| Some(FixedLenByteArray::from(bytes))).into(),
        })
    }

    /// A bound in the PLAIN encoding.
    fn plain(&self, bound: &ScalarValue) -> Result<Vec<u8>> {
        use PhysicalType as P;
        use ScalarValue as V;
        Ok(match (bound, self.column.physical_type()) {
            (&V::Int64(Some(value)), P::BOOLEAN) => vec![value as u8],
            (&V::Int64(Some(value)), P::INT32) => (value as i32).to_le_bytes().into(),
            (&V::Int64(Some(value)), _) => value.to_le_bytes().into(),
            (&V::Float64(Some(value)), P::FLOAT) => (value as f32).to_le_bytes().into(),
            (&V::Float64(Some(value)), _) => value.to_le_bytes().into(),
            (&V::Decimal128(Some(digits), ..), _) => {
                digits.to_be_bytes()[size_of::<i128>() - self.column.type_length() as usize..].into()
            }
            (V::Utf8View(Some(text)), _) => text.as_bytes().into(),
            (V::Binary(Some(bytes)), _) => bytes.clone(),
            _ => return Err(Error::internal("a shredded leaf has a bound of another type")),
        })
    }
}
