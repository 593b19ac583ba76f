//! Finds the rows of a batch that position and equality deletes have removed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::row::{RowConverter, SortField};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::read::{ColumnPath, Lookup, Packed};
use boathouse_table::{Deletes, EqualityDeletes};
use foldhash::HashSet;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use roaring::RoaringTreemap;

const CACHED_KEYS: u64 = 4 << 20;

/// The rows of one equality delete file, ready to be looked up.
struct KeySet {
    /// Keeps the address that the cache goes by from being used again.
    _source: Arc<EqualityDeletes>,
    converter: RowConverter,
    keys: HashSet<Box<[u8]>>,
}

impl KeySet {
    fn new(source: Arc<EqualityDeletes>, fields: &[Field]) -> Result<Self> {
        let types: Vec<_> = fields.iter().map(|field| field.data_type.to_arrow()).collect();
        let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
        let mut keys = HashSet::default();
        for batch in &source.rows {
            let widened = batch.columns().iter().zip(&types).map(|(column, to)| cast(column, to));
            let rows = converter.convert_columns(&widened.collect::<Result<Vec<_>, _>>()?)?;
            keys.extend(rows.iter().map(|row| Box::from(row.data())));
        }
        Ok(Self { _source: source, converter, keys })
    }
}

#[derive(Clone)]
struct ByKeys;

impl Weighter<usize, Arc<KeySet>> for ByKeys {
    fn weight(&self, _: &usize, set: &Arc<KeySet>) -> u64 {
        set.keys.len() as u64 + 16
    }
}

/// One delete file applies to many data files, so a scan keeps its keys.
pub(super) struct KeySets(Cache<usize, Arc<KeySet>, ByKeys>);

impl Default for KeySets {
    fn default() -> Self {
        Self(Cache::with_weighter(16, CACHED_KEYS, ByKeys))
    }
}

/// All that is deleted from one file.
#[derive(Default)]
pub(super) struct DeleteFilter {
    positions: RoaringTreemap,
    /// With the indexes of the columns that each compares.
    equalities: Vec<(Vec<usize>, Arc<KeySet>)>,
    /// The deletes are known only for the keys that these match, each in its column.
    keys: Vec<(usize, Lookup)>,
}

impl DeleteFilter {
    /// Adds the columns that the deletes compare to `paths`, which are the ones to be read.
    pub async fn new(deletes: Deletes, paths: &mut Vec<ColumnPath>, sets: &KeySets) -> Result<Self> {
        let mut equalities = Vec::new();
        for source in deletes.equalities {
            let mut index_of = |compared: &Field| {
                let is_whole = |path: &ColumnPath| path.is_whole() && path.column().id == compared.id;
                paths.iter().position(is_whole).unwrap_or_else(|| {
                    paths.push(ColumnPath::whole(compared.clone().with_nullable(true).into()));
                    paths.len() - 1
                })
            };
            let columns: Vec<_> = source.fields.iter().map(&mut index_of).collect();
            let compared: Vec<_> = columns.iter().map(|&index| paths[index].field().clone()).collect();
            if compared.is_empty() {
                return Err(Error::corrupt("an equality delete file names no column"));
            }
            let address = Arc::as_ptr(&source) as usize;
            let build = boathouse_base::cpu::run(move || KeySet::new(source, &compared).map(Arc::new));
            equalities.push((columns, sets.0.get_or_insert_async(&address, build).await?));
        }
        Ok(Self { positions: deletes.positions, equalities, keys: Vec::new() })
    }

    /// Also drops the rows of other keys. Their columns are among `paths`.
    pub fn keeping(self, keys: &[Lookup], paths: &[ColumnPath]) -> Result<Self> {
        let placed = |lookup: &Lookup| {
            let column = paths.iter().position(|path| path.is_whole() && path.column().id == lookup.field_id);
            Ok((column.ok_or_else(|| Error::internal("a filter's column is not read"))?, lookup.clone()))
        };
        Ok(Self { keys: keys.iter().map(placed).collect::<Result<_>>()?, ..self })
    }

    /// The columns that it compares.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.equalities
            .iter()
            .flat_map(|(columns, _)| columns.iter().copied())
            .chain(self.keys.iter().map(|(column, _)| *column))
    }

    /// Which rows are live.
    pub fn live(&self, stored: &[Option<Packed>], range: &Range<u64>) -> Result<BooleanBuffer> {
        let mut live = BooleanBufferBuilder::new((range.end - range.start) as usize);
        live.append_n((range.end - range.start) as usize, true);
        for (high, bitmap) in self.positions.bitmaps().filter(|_| !range.is_empty()) {
            let base = u64::from(high) << 32;
            let low = |position: u64| u32::try_from(position.checked_sub(base)?).ok();
            if range.end > base && range.start <= base + u64::from(u32::MAX) {
                for deleted in bitmap.range(low(range.start).unwrap_or(0)..=low(range.end - 1).unwrap_or(u32::MAX)) {
                    live.set_bit((base + u64::from(deleted) - range.start) as usize, false);
                }
            }
        }
        for (columns, set) in &self.equalities {
            let compared: Option<Vec<_>> =
                columns.iter().map(|&index| stored[index].as_ref().map(Packed::unpack)).collect();
            let compared = compared.ok_or_else(|| Error::internal("a column that a delete compares was not read"))?;
            for (index, row) in
                set.converter.convert_columns(&compared.into_iter().collect::<Result<Vec<_>>>()?)?.iter().enumerate()
            {
                if set.keys.contains(row.data()) {
                    live.set_bit(index, false);
                }
            }
        }
        self.keys.iter().try_fold(live.finish(), |live, (column, lookup)| {
            let keys = stored[*column].as_ref().ok_or_else(|| Error::internal("a key column was not read"))?;
            Ok(&live & &lookup.matches(&keys.unpack()?)?)
        })
    }
}
