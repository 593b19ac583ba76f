//! Rebuilds decoded columns as today's fields. A field id leads to the name and type that the file has it under.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow::datatypes::{DataType, Fields, SchemaRef, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, arrow_schema};
use boathouse_datafile::read::cast_stored;
use boathouse_variant as variant;

use super::super::value::cast;

/// Turns a format's own form of a column with no children into an Arrow type that means the same as the written type.
pub type Leaves<'a> = &'a dyn Fn(&ArrayRef, &Type) -> Result<ArrayRef>;

pub struct Conformer {
    /// All the columns of the file.
    pub stored: Vec<Field>,
    wanted: Arc<[Field]>,
    output: SchemaRef,
}

impl Conformer {
    pub fn new(stored: Vec<Field>, wanted: Arc<[Field]>) -> Self {
        Self { stored, output: arrow_schema(&wanted), wanted }
    }

    pub fn needed_names(&self) -> Vec<&str> {
        let needed = self.stored.iter().filter(|stored| self.wanted.iter().any(|wanted| wanted.id == stored.id));
        needed.map(|stored| stored.name.as_str()).collect()
    }

    pub fn batch(&self, rows: &StructArray, leaves: Leaves<'_>) -> Result<RecordBatch> {
        let columns = children(rows, &self.stored, &self.wanted, self.output.fields(), leaves)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(self.output.clone(), columns, &options)?)
    }
}

fn children(
    rows: &StructArray,
    stored: &[Field],
    wanted: &[Field],
    to: &Fields,
    leaves: Leaves<'_>,
) -> Result<Vec<ArrayRef>> {
    let child = |wanted: &Field, to: &DataType| {
        let stored = stored.iter().find(|stored| stored.id == wanted.id);
        match stored.and_then(|stored| Some((rows.column_by_name(&stored.name)?, &stored.data_type))) {
            Some((array, stored)) => column(array, stored, &wanted.data_type, to, leaves),
            None => Ok(new_null_array(to, rows.len())),
        }
        .map_err(|error| error.context(format!("column '{}'", wanted.name)))
    };
    wanted.iter().zip(to).map(|(wanted, to)| child(wanted, to.data_type())).collect()
}

fn column(array: &ArrayRef, stored: &Type, wanted: &Type, to: &DataType, leaves: Leaves<'_>) -> Result<ArrayRef> {
    let mismatch = || Error::corrupt(format!("it is {wanted}, but is stored as {}", array.data_type()));
    let nulls = array.nulls().cloned();
    Ok(match (stored, wanted, to) {
        (Type::Variant, Type::Variant, _) => variant::from_file(array)?,
        (Type::Struct(stored), Type::Struct(wanted), DataType::Struct(to)) => {
            let children = children(array.as_struct_opt().ok_or_else(mismatch)?, stored, wanted, to, leaves)?;
            Arc::new(StructArray::try_new_with_length(to.clone(), children, nulls, array.len())?)
        }
        (Type::Array(stored), Type::Array(wanted), DataType::List(to)) => {
            let list = array.as_list_opt::<i32>().ok_or_else(mismatch)?;
            let values = column(list.values(), &stored.data_type, &wanted.data_type, to.data_type(), leaves)?;
            Arc::new(ListArray::try_new(to.clone(), list.offsets().clone(), values, nulls)?)
        }
        (Type::Map { .. }, ..) if array.as_struct_opt().is_some() => {
            return Err(Error::unsupported(
                "Boathouse reads the map layout 'shared-shredding' only in Parquet files. \
                 Have Java Paimon rewrite the table with 'file.format' = 'parquet'.",
            ));
        }
        (Type::Map { .. }, Type::Map { .. }, DataType::Map(entry, is_sorted)) => {
            // Avro has an array of pairs where the keys are not text.
            let list =
                array.as_list_opt::<i32>().and_then(|list| Some((list.offsets(), list.values().as_struct_opt()?)));
            let (offsets, pairs) =
                array.as_map_opt().map(|map| (map.offsets(), map.entries())).or(list).ok_or_else(mismatch)?;
            let DataType::Struct(pair) = entry.data_type() else { return Err(mismatch()) };
            let types = stored.children().into_iter().zip(wanted.children()).zip(pair);
            let halves = pairs.columns().iter().zip(types).map(|(half, ((stored, wanted), to))| {
                column(half, &stored.data_type, &wanted.data_type, to.data_type(), leaves)
            });
            let pairs = StructArray::try_new(pair.clone(), halves.collect::<Result<_>>()?, None)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets.clone(), pairs, nulls, *is_sorted)?)
        }
        _ if array.data_type().is_nested() || to.is_nested() => return Err(mismatch()),
        // The unit decides how many digits the text has.
        (Type::Timestamp(..=3), _, DataType::Utf8 | DataType::Utf8View) => {
            cast_stored(&cast(&leaves(array, stored)?, &DataType::Timestamp(TimeUnit::Millisecond, None))?, wanted, to)?
        }
        _ => cast_stored(&leaves(array, stored)?, wanted, to)?,
    })
}
