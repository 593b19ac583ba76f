//! The columns that a data file holds, by its schema and its manifest entry.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};

use crate::scan::files::Stored;
use crate::spec::schema::{KEY_PREFIX, row_kind_field, sequence_field};

/// A file's columns in their stored order, under the names and types that they had when it was written.
pub fn stored_fields(file: &Stored) -> Result<Vec<Field>> {
    let schema = &file.schema;
    let mut fields = Vec::new();
    if schema.has_key() {
        let key_copy = |key: &Field| Field::new(format!("{KEY_PREFIX}{}", key.name), key.data_type.clone());
        fields.extend(schema.key.fields.iter().filter(|_| !schema.options.is_on("data-file.thin-mode")).map(key_copy));
        fields.extend([sequence_field(), row_kind_field()]);
    }
    let Some(paths) = &file.entry.file.written_columns else { return Ok([&fields, schema.fields()].concat()) };
    for path in paths {
        if let Some(field) = schema.fields().iter().find(|field| field.name == *path) {
            fields.push(field.clone());
        } else if matches!(path.as_str(), "_ROW_ID" | "_SEQUENCE_NUMBER") {
            fields.push(Field::new(path, Type::BigInt));
        } else {
            add_struct_field(&mut fields, schema.fields(), path).ok_or_else(|| {
                Error::unsupported(format!(
                    "file {} holds '{path}', which is neither a column nor a field directly inside one",
                    file.entry.file.name
                ))
            })?;
        }
    }
    Ok(fields)
}

fn add_struct_field(stored: &mut Vec<Field>, columns: &[Field], path: &str) -> Option<()> {
    let (parent, name) = path.split_once('.')?;
    let parent = columns.iter().find(|column| column.name == parent)?;
    let Type::Struct(children) = &parent.data_type else { return None };
    let child = children.iter().find(|child| child.name == name)?.clone();
    match stored.iter_mut().find(|field| field.id == parent.id) {
        Some(Field { data_type: Type::Struct(children), .. }) => children.push(child),
        _ => stored.push(Field { data_type: Type::Struct(vec![child]), ..parent.clone() }),
    }
    Some(())
}
