//! Lookups by the column that a bucket is sorted by first, which keep a merge from reading what it does not need.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_datafile::read::Lookup;
use boathouse_table::DataFile;
use datafusion_common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::FileReader;
use crate::catalog::folder::READ_CONCURRENCY;
use crate::scan::files::Stored;
use crate::scan::splits::Member;
use crate::spec::schema::Schema;

/// More keys than this reach most pages anyway.
pub const MAX_LOOKED_UP_KEYS: u64 = 1 << 20;

/// `None` if it cannot be looked up.
pub fn first_key_field(schema: &Schema) -> Option<&Field> {
    schema.key.fields.first().filter(|field| !field.data_type.to_arrow().is_floating())
}

/// For the values of `field`, which is the [`first_key_field`], in some `columns`. `None` if there is no column.
pub fn lookup_of(field: &Field, columns: &[ArrayRef]) -> Result<Option<Lookup>> {
    let columns: Vec<&dyn Array> = columns.iter().map(AsRef::as_ref).collect();
    (!columns.is_empty()).then(|| Lookup::points(field.id, &concat(&columns)?, true)).transpose()
}

/// For the keys that `file` may have.
pub fn range_of(schema: &Schema, file: &Stored) -> Result<Option<Lookup>> {
    let (Some(field), Some(least), Some(greatest)) =
        (first_key_field(schema), file.min_key.first(), file.max_key.first())
    else {
        return Ok(None);
    };
    Ok(Some(Lookup::between(field.id, least.to_array()?, greatest.to_array()?, true)))
}

impl FileReader {
    /// For the wanted keys of `files`. `None` if they have too many, or none.
    pub async fn keys_in(&self, schema: &Schema, files: &[Arc<DataFile>]) -> Result<Option<Lookup>> {
        let is_few = files.iter().map(|file| file.row_count).sum::<u64>() <= MAX_LOOKED_UP_KEYS;
        let Some(field) = first_key_field(schema).filter(|_| is_few).cloned() else { return Ok(None) };
        let (reader, fields) = (Self { carried: Arc::default(), ..self.clone() }, schema.key.fields.clone());
        let fields: Arc<[Field]> = fields.into();
        let reads = Vec::from_iter(files.iter().map(|file| reader.clone().live_rows(file.clone(), fields.clone())));
        let batches = stream::iter(reads).buffered(READ_CONCURRENCY).try_flatten().boxed();
        let columns: Vec<ArrayRef> = batches.map_ok(|(rows, _)| rows.column(0).clone()).try_collect().await?;
        let size_bytes = columns.iter().map(|column| 8 * column.len()).sum();
        cpu::run_if_large(size_bytes, move || lookup_of(&field, &columns)).await
    }

    /// Drops the files whose range of keys has none that is wanted.
    pub fn prune(&self, files: &mut Vec<Member<'_>>) -> Result<()> {
        for keys in self.keys.iter().filter(|keys| keys.is_sorted) {
            if files.is_empty() {
                break;
            }
            let firsts = |key: fn(&Stored) -> &[ScalarValue]| {
                ScalarValue::iter_to_array(files.iter().filter_map(|(_, file)| key(file).first().cloned()))
            };
            let mut verdicts = keys.within(&firsts(|file| &file.min_key)?, &firsts(|file| &file.max_key)?)?.into_iter();
            files.retain(|_| verdicts.next().unwrap_or(true));
        }
        Ok(())
    }
}
