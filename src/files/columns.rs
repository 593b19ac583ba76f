//! Matches a file's column names to a table's.

use arrow::datatypes::{FieldRef, Schema};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;

/// The column that a file's `name` means: the same in any case, or else the only one that differs just in what stands
/// between its words, as `Order ID` does from `order_id`.
pub fn find_column<'a>(table: &'a Schema, name: &str) -> Option<&'a FieldRef> {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || matches!(c, '_' | '-'), "");
    table.fields().iter().find(|field| is_same_name(field.name(), name)).or_else(|| {
        let mut alike = table.fields().iter().filter(|field| letters(field.name()) == letters(name));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// `None` for a column that is to be created: with a new table, or because the load `adds_columns`.
pub fn target_column<'a>(table: Option<&'a Schema>, name: &str, adds_columns: bool) -> Result<Option<&'a FieldRef>> {
    let Some(table) = table else { return Ok(None) };
    let found = find_column(table, name);
    if found.is_none() && !adds_columns {
        let columns: Vec<_> = table.fields().iter().map(|field| field.name().as_str()).collect();
        return Err(Error::invalid(format!(
            "the table has no column '{name}', only {}. Rename or remove it in the file, or add it with ALTER TABLE.",
            columns.join(", ")
        )));
    }
    Ok(found)
}

/// `name TYPE, …`, for people.
pub fn describe_columns(schema: &Schema) -> String {
    let columns =
        schema.fields().iter().filter_map(|field| Some(format!("{} {}", field.name(), Type::from_arrow(field).ok()?)));
    columns.collect::<Vec<_>>().join(", ")
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}
