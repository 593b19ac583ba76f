//! What each row of a write does to its key: as the statement says, or as the column of `rowkind.field` does.

use arrow::array::{AsArray, BooleanArray, Int8Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};

use crate::scan::merge::{INSERT, TOMBSTONE, UPDATE_AFTER, UPDATE_BEFORE};
use crate::spec::schema::Schema;

/// `rows` have the table's columns, and then one that is true for a delete.
pub fn of_statement(schema: &Schema, rows: &RecordBatch) -> Result<Int8Array> {
    let deletes = rows.columns().get(schema.fields().len()).and_then(|column| column.as_boolean_opt());
    let deletes = deletes.ok_or_else(|| Error::internal("the rows lack their extra column"))?;
    if deletes.true_count() > 0 && schema.options.ignores_deletes() {
        return Err(Error::unsupported("rows cannot be deleted from a Paimon table with 'ignore-delete' = 'true'"));
    }
    Ok(Int8Array::from_iter_values(deletes.values().iter().map(|is_delete| if is_delete { TOMBSTONE } else { INSERT })))
}

pub fn of_inserted(schema: &Schema, rows: &RecordBatch) -> Result<Int8Array> {
    let Some(name) = schema.options.get("rowkind.field") else {
        return Ok(Int8Array::from_value(INSERT, rows.num_rows()));
    };
    let column = schema.fields().iter().position(|field| field.name == name);
    let missing =
        || Error::invalid(format!("the property 'rowkind.field' names '{name}', and there is no such column"));
    let texts = cast(rows.column(column.ok_or_else(missing)?), &DataType::Utf8View)?;
    // A CHAR column pads its values.
    let kind = |text: Option<&str>| match text.map(|text| text.trim_end_matches(' ').as_bytes()) {
        Some([b'+', b'I' | b'i']) => Ok(INSERT),
        Some([b'-', b'U' | b'u']) => Ok(UPDATE_BEFORE),
        Some([b'+', b'U' | b'u']) => Ok(UPDATE_AFTER),
        Some([b'-', b'D' | b'd']) => Ok(TOMBSTONE),
        _ => Err(Error::invalid(format!(
            "column '{name}' is the table's 'rowkind.field', so it must be +I, -U, +U or -D, not {}. Nothing was written.",
            text.map_or("NULL".into(), |text| format!("'{text}'"))
        ))),
    };
    Ok(texts.as_string_view().iter().map(kind).collect::<Result<Vec<_>>>()?.into())
}

/// The inserted rows whose kind the table does not ignore. `None` for all.
pub fn accepted(schema: &Schema, rows: &RecordBatch) -> Result<Option<BooleanArray>> {
    let ignores_deletes = schema.options.ignores_deletes();
    let ignores_old_rows = ignores_deletes || schema.options.is_on("ignore-update-before");
    if schema.options.get("rowkind.field").is_none() || !ignores_old_rows {
        return Ok(None);
    }
    let is_accepted = |kind| kind != UPDATE_BEFORE && !(kind == TOMBSTONE && ignores_deletes);
    Ok(Some(BooleanArray::from_unary(&of_inserted(schema, rows)?, is_accepted)))
}
