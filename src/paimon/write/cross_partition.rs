//! Places the rows of a table whose primary key lacks a partition column, so that each key lives in one bucket.
//!
//! Java builds an index of all keys when a writer starts. We look up only those of the write, a few thousand at a time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_table::{FileGroup, ScanRequest, Split};
use datafusion_common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::keyed::{KeyedTable, Purpose, RowBuffer};
use crate::scan::merge::keys::{first_key_field, lookup_of};
use crate::scan::merge::{FileReader, TOMBSTONE, is_retraction, kinds_of, merge_by_key};
use crate::scan::plan::plan;
use crate::spec::buckets;
use crate::spec::row::{self, RowWriter};
use crate::spec::schema::{Bucketing, Columns};

const PARALLEL_LOOKUPS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// An index into [`CrossPartitionRouter::partitions`].
    partition: usize,
    bucket: i32,
}

#[derive(Clone, Copy)]
struct Home {
    place: Place,
    /// False once the write has deleted the key.
    is_live: bool,
}

struct Partition {
    values: Vec<ScalarValue>,
    /// At most how many keys each bucket has.
    key_counts: BTreeMap<i32, u64>,
}

pub struct CrossPartitionRouter {
    table: Arc<KeyedTable>,
    reader: FileReader,
    /// The whole primary key, which the rows are sorted by.
    key: Columns,
    converter: RowConverter,
    keys_per_bucket: u64,
    waiting: RowBuffer,
    partitions: Vec<Partition>,
    partition_ids: HashMap<Vec<ScalarValue>, usize>,
    /// The last key so far, of which more rows may follow.
    last: Option<(OwnedRow, Option<Home>)>,
}

impl CrossPartitionRouter {
    pub fn new(table: &Arc<KeyedTable>, reader: &FileReader) -> Result<Self> {
        let schema = &table.state.schema;
        let key = Columns::named(schema.fields(), &schema.file.primary_keys)?;
        let converter =
            RowConverter::new(key.fields.iter().map(|field| SortField::new(field.data_type.to_arrow())).collect())?;
        let (waiting, partitions, partition_ids) = Default::default();
        let (table, reader, keys_per_bucket) =
            (table.clone(), reader.clone(), schema.options.keys_per_dynamic_bucket()?);
        Ok(Self { table, reader, key, converter, keys_per_bucket, waiting, partitions, partition_ids, last: None })
    }

    /// Says whether it is time to [`Self::place`] the rows.
    pub fn push(&mut self, rows: RecordBatch) -> bool {
        self.waiting.push(rows)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.waiting.size_bytes
    }

    /// Divides the waiting rows among their buckets, with a delete in the old one for each key that moves.
    pub async fn place(&mut self) -> Result<Vec<(FileGroup, RecordBatch)>> {
        let rows = concat_batches(&self.table.function.output(), &self.waiting.take())?;
        if rows.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let (table, keys) = (self.table.clone(), self.converter.convert_columns(&self.key.of(&rows))?);
        let schema = &table.state.schema;
        let stored =
            if table.purpose == Purpose::Overwrite { Default::default() } else { self.find(&rows, &keys).await? };
        let fixed = match schema.bucketing {
            Bucketing::Fixed(count) => {
                Some(buckets::assign(schema, &schema.bucket_key.of(&rows), rows.num_rows(), count)?)
            }
            _ => None,
        };
        let kinds = kinds_of(&rows).values();
        let (moves_rows, is_first_row) = (schema.options.merge_engine() == "deduplicate", schema.is_first_row());
        let mut placed = BTreeMap::<Place, Vec<(u32, i8)>>::new();
        let mut home = None;
        for (row, partition) in self.partitions_of(&rows)?.into_iter().enumerate() {
            let (key, kind) = (keys.row(row), kinds[row]);
            if row == 0 || key != keys.row(row - 1) {
                let continued = self.last.take().filter(|(last, _)| last.row() == key);
                let found = || stored.get(key.data()).map(|&place| Home { place, is_live: true });
                home = continued.map_or_else(found, |(_, home)| home);
            }
            let place = match home {
                Some(Home { place, .. }) if place.partition == partition || is_retraction(kind) => place,
                Some(Home { is_live: true, .. }) if !moves_rows && table.purpose == Purpose::Change => {
                    return Err(Error::unsupported(format!(
                        "the merge engine {} keeps a row in its partition, so its partition columns cannot be updated. \
                         Nothing was written.",
                        schema.options.merge_engine()
                    )));
                }
                Some(Home { is_live: true, .. }) if moves_rows && schema.options.ignores_deletes() => {
                    return Err(Error::unsupported(
                        "a row cannot move to another partition in a table with 'ignore-delete', which would keep the old one too. Nothing was written.",
                    ));
                }
                Some(Home { is_live: true, .. }) if is_first_row => continue,
                Some(Home { place, is_live: true }) if !moves_rows => place,
                _ => {
                    if let Some(old) = home.filter(|home| home.is_live) {
                        placed.entry(old.place).or_default().push((row as u32, TOMBSTONE));
                    }
                    let bucket = fixed.as_ref().map_or_else(|| self.open_bucket(partition), |fixed| fixed.value(row));
                    Place { partition, bucket }
                }
            };
            placed.entry(place).or_default().push((row as u32, kind));
            let is_removed = if moves_rows {
                is_retraction(kind)
            } else {
                kind == TOMBSTONE && table.function.deletes_remove_rows()
            };
            home = Some(Home { place, is_live: !is_removed });
        }
        self.last = keys.iter().next_back().map(|key| (key.owned(), home));
        placed.into_iter().map(|(place, picks)| self.rows_for(place, &rows, picks)).collect()
    }

    /// Where those of `keys` live that the table has.
    async fn find(&mut self, rows: &RecordBatch, keys: &Rows) -> Result<foldhash::HashMap<Box<[u8]>, Place>> {
        let table = self.table.clone();
        let (schema, is_first_look) = (&table.state.schema, self.partitions.is_empty());
        let lookup = first_key_field(schema).map_or(Ok(None), |field| lookup_of(field, &schema.key.of(rows)[..1]))?;
        let (reader, wanted): (_, foldhash::HashSet<_>) =
            (self.reader.narrowed(lookup), keys.iter().map(|key| key.data()).collect());
        let (mut found, fields): (foldhash::HashMap<_, _>, Vec<Field>) = (Default::default(), self.key.fields.clone());
        let mut batches = plan(&table.factory.folder, &table.state, &ScanRequest::default()).await?.splits;
        while let Some(splits) = batches.try_next().await? {
            let mut lookups = Vec::new();
            for files in splits.iter().map(Split::files) {
                let Some(FileGroup { partition, bucket: Some(bucket), .. }) = files.first().map(|file| &file.group)
                else {
                    continue;
                };
                let place = Place { partition: self.partition_id(partition), bucket: *bucket };
                if is_first_look {
                    let row_count: u64 = files.iter().map(|file| file.row_count).sum();
                    *self.partitions[place.partition].key_counts.entry(*bucket).or_default() += row_count;
                }
                lookups.push(merge_by_key(&reader, schema, files, &fields)?.map_ok(move |rows| (place, rows)).boxed());
            }
            let mut live = stream::iter(lookups).flatten_unordered(PARALLEL_LOOKUPS).boxed();
            while let Some((place, rows)) = live.try_next().await? {
                let keys = self.converter.convert_columns(rows.columns())?;
                found.extend(
                    keys.iter().map(|key| key.data()).filter(|key| wanted.contains(key)).map(|key| (key.into(), place)),
                );
            }
        }
        Ok(found)
    }

    fn partitions_of(&mut self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let schema = self.table.state.schema.clone();
        let (columns, mut writer) = (schema.partition.of(rows), RowWriter::new(&schema.partition.fields));
        let (mut known, mut ids) = (foldhash::HashMap::default(), Vec::with_capacity(rows.num_rows()));
        for row in 0..rows.num_rows() {
            let bytes = writer.write(&columns, row)?.serialized();
            ids.push(match known.get(&bytes) {
                Some(&id) => id,
                None => {
                    let id = self.partition_id(&row::decode(&schema.partition.fields, &bytes)?);
                    *known.entry(bytes).or_insert(id)
                }
            });
        }
        Ok(ids)
    }

    fn partition_id(&mut self, values: &[ScalarValue]) -> usize {
        *self.partition_ids.entry(values.to_vec()).or_insert_with(|| {
            self.partitions.push(Partition { values: values.to_vec(), key_counts: BTreeMap::new() });
            self.partitions.len() - 1
        })
    }

    /// The bucket for a new key.
    fn open_bucket(&mut self, partition: usize) -> i32 {
        let counts = &mut self.partitions[partition].key_counts;
        let with_room = counts.iter().rfind(|(_, count)| **count < self.keys_per_bucket).map(|(bucket, _)| *bucket);
        let bucket = with_room.unwrap_or_else(|| counts.last_key_value().map_or(0, |(last, _)| last + 1));
        *counts.entry(bucket).or_default() += 1;
        bucket
    }

    /// `picks` are rows, each with the kind that it has in this place.
    fn rows_for(&self, place: Place, rows: &RecordBatch, picks: Vec<(u32, i8)>) -> Result<(FileGroup, RecordBatch)> {
        let (picks, kinds): (Vec<_>, Vec<_>) = picks.into_iter().unzip();
        let (schema, mut columns, row_count) = take_record_batch(rows, &UInt32Array::from(picks))?.into_parts();
        let partition = self.partitions[place.partition].values.clone();
        for (&position, value) in self.table.state.schema.partition.positions.iter().zip(&partition) {
            columns[position] = value.to_array_of_size(row_count)?;
        }
        columns[rows.num_columns() - 1] = Arc::new(Int8Array::from(kinds)) as ArrayRef;
        Ok((FileGroup { spec_id: 0, partition, bucket: Some(place.bucket) }, RecordBatch::try_new(schema, columns)?))
    }
}
