//! Hive's partition folders, such as `day=2024-03-01/`. Their values are seldom in the files below them.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, Scalar, StringArray};
use arrow::compute::is_null;
use arrow::compute::kernels::cmp::neq;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Schema};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::cast;
use percent_encoding::percent_decode;

use crate::Hints;
use crate::columns::{find_column, is_same_name};
use crate::records::{Cell, CellKind, Record, Records, Syntax};
use crate::values::{self, ColumnBuilder, TextColumn, is_missing_word};

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
pub const OPT_OUT: &str = "To ignore the folders' names, add --no-hive-partitions.";

/// The values that a file's folders give to all its rows. They are typed and converted like one row of a CSV.
#[derive(Default)]
pub struct Partition {
    pub columns: Vec<TextColumn>,
    values: Record,
    /// The name and the folder's value of each column that the file has too.
    repeated: Vec<(String, String)>,
}

impl Partition {
    /// `own_names` are the columns that the file has itself.
    pub fn of(path: &Path, own_names: &[&str], table: Option<&Schema>, hints: &Hints) -> Result<Self> {
        let (mut row, mut repeated) = (OneRow::default(), Vec::new());
        for (key, value) in folder_pairs(path)? {
            let name = table.map_or(Some(&key), |table| find_column(table, &key).map(|field| field.name()));
            let name = name.or(hints.adds_columns.then_some(&key)).ok_or_else(|| {
                Error::invalid(format!(
                    "the table has no column '{key}' for the folder {key}={value}. Add it with ALTER TABLE. {OPT_OUT}"
                ))
            })?;
            if own_names.iter().any(|own| is_same_name(own, name)) {
                repeated.extend((value != NULL_VALUE).then(|| (name.clone(), value)));
                continue;
            }
            if row.names.iter().any(|earlier| is_same_name(earlier, name)) {
                return Err(Error::invalid(format!("two of its folders give a value for '{key}'. {OPT_OUT}")));
            }
            let cell = (value != NULL_VALUE).then_some(Cell { kind: CellKind::Field, text: &value });
            row.values.set(row.names.len(), cell);
            row.names.push(name.clone());
        }
        let hints = Hints {
            keep_all_rows: true,
            adds_columns: hints.adds_columns,
            date_order: hints.date_order,
            ..Hints::default()
        };
        let columns = values::survey(&mut row, table, &hints, &[]).map_err(in_folder)?.columns;
        Ok(Self { columns, values: row.values, repeated })
    }

    /// Call it once the columns have their types.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.columns.iter().filter_map(|column| {
            let word = self.values.cell(column.index)?.text;
            let is_null = is_missing_word(word) && !column.target.as_ref()?.data_type().is_string();
            is_null.then(|| format!("the folder {}={word} is loaded as NULL.", column.name))
        })
    }

    /// The columns in which two folders spell one number differently, as `v=1.1` and `v=1.10` do. Those are codes.
    pub fn code_columns<'a>(partitions: impl Iterator<Item = &'a Self>) -> HashSet<String> {
        let values = partitions.flat_map(|partition| {
            partition.columns.iter().filter_map(|column| Some((column, partition.values.cell(column.index)?.text)))
        });
        let mut spellings = HashMap::new();
        let respelled = values.filter(|(_, text)| text.parse::<f64>().is_ok()).filter_map(|(column, text)| {
            let digits = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
            let name = column.name.to_lowercase();
            (*spellings.entry((name.clone(), digits)).or_insert(text) != text).then_some(name)
        });
        respelled.collect()
    }

    /// An array of one value for each column.
    pub fn to_arrays(&self) -> Result<Vec<ArrayRef>> {
        let build = |mut builder: ColumnBuilder<'_>| {
            builder.append(&self.values)?;
            builder.finish(&[self.values.line])
        };
        self.columns.iter().filter_map(ColumnBuilder::new).map(build).collect::<Result<_>>().map_err(in_folder)
    }

    /// In a column that the file has too, a row takes the folder's value for a NULL, and must not have another.
    pub fn reconcile(&self, batch: RecordBatch, time_zone: &str) -> Result<RecordBatch> {
        let (schema, mut columns, _) = batch.into_parts();
        for (name, text) in &self.repeated {
            let position = schema.fields().iter().position(|field| is_same_name(field.name(), name));
            let column = position.map(|position| &mut columns[position]);
            let Some(column) = column.filter(|column| has_plain_text(column.data_type())) else { continue };
            let disagrees =
                || Error::invalid(format!("column '{name}' has other values than its folder's '{text}'. {OPT_OUT}"));
            let text: ArrayRef = Arc::new(StringArray::from(vec![text.as_str()]));
            let value = Scalar::new(cast(&text, column.data_type(), time_zone).map_err(|_| disagrees())?);
            if neq(column, &value)?.true_count() > 0 {
                return Err(disagrees());
            }
            *column = zip(&is_null(column)?, &value, column)?;
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// Each writer has its own spelling of bytes, UUIDs and nested values, and no SQL type of ours holds every UInt64.
fn has_plain_text(data_type: &DataType) -> bool {
    let is_number = data_type.is_numeric() && *data_type != DataType::UInt64;
    is_number
        || data_type.is_string()
        || data_type.is_temporal()
        || matches!(data_type, DataType::Boolean | DataType::Null)
}

fn in_folder(error: Error) -> Error {
    Error::new(error.kind(), error.to_string().replacen("line 0", "in a folder's name", 1))
}

/// The `key=value` folders in `path`, from the outermost. Those that the working directory ends with count too, if the
/// path goes straight on from them.
fn folder_pairs(path: &Path) -> Result<Vec<(String, String)>> {
    let absolute = std::path::absolute(path)?;
    let written = folders_of(path).len();
    let (mut pairs, mut is_unbroken) = (Vec::new(), true);
    for (depth, folder) in folders_of(&absolute).into_iter().rev().enumerate() {
        if depth >= written && !is_unbroken {
            break;
        }
        match folder.iter().position(|&byte| byte == b'=').filter(|&at| at > 0) {
            Some(at) => pairs.push((unescape(&folder[..at])?, unescape(&folder[at + 1..])?)),
            None => is_unbroken = false,
        }
    }
    pairs.reverse();
    pairs.dedup();
    Ok(pairs)
}

fn folders_of(file: &Path) -> Vec<&[u8]> {
    let mut folders = Vec::new();
    for component in file.parent().into_iter().flat_map(Path::components) {
        match component {
            Component::Normal(name) => folders.push(name.as_encoded_bytes()),
            Component::ParentDir => _ = folders.pop(),
            _ => {}
        }
    }
    folders
}

fn unescape(escaped: &[u8]) -> Result<String> {
    let text = percent_decode(escaped).decode_utf8().map_err(|_| {
        Error::invalid(format!("'{}' in a folder's name is not UTF-8. {OPT_OUT}", String::from_utf8_lossy(escaped)))
    })?;
    Ok(text.into_owned())
}

#[derive(Default)]
struct OneRow {
    names: Vec<String>,
    values: Record,
    is_read: bool,
}

impl Records for OneRow {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        record.clone_from(&self.values);
        Ok(!std::mem::replace(&mut self.is_read, true))
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn syntax(&self) -> Syntax {
        Syntax::Csv { delimiter: b',' }
    }
}
