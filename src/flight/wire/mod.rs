//! From the engine's types to the plain ones that every client reads.

pub mod decode;
pub mod encode;
pub mod parameters;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use boathouse_base::schema::Type;
use boathouse_engine::plain::plain_field;

pub use boathouse_engine::plain::{ResultForm, convert};

pub fn result_schema(schema: &Schema, form: ResultForm) -> SchemaRef {
    let column = |field: &FieldRef| {
        // A result of UInt64 or Null is sent as it is, though a column would store another type.
        let is_named = !matches!(field.data_type(), DataType::UInt64 | DataType::Null);
        column(field, Type::from_arrow_type(field.data_type()).ok().filter(|_| is_named).as_ref(), form)
    };
    Arc::new(Schema::new(schema.fields().iter().map(column).collect::<Fields>()))
}

/// A top-level field, with what JDBC tells of its SQL type.
pub fn column(field: &Field, sql_type: Option<&Type>, form: ResultForm) -> Field {
    let mut field = plain_field(field, form);
    let Some(sql_type) = sql_type else { return field };
    let (precision, scale) = match *sql_type {
        Type::Decimal { precision, scale } => (Some(precision.into()), Some(scale)),
        Type::Char(length) | Type::Varchar(length) | Type::Fixed(length) => (Some(length), None),
        _ => (None, None),
    };
    let mut name = sql_type.to_string();
    if sql_type.children().is_empty() {
        name.truncate(name.find('(').unwrap_or(name.len()));
    }
    annotate(&mut field, "TYPE_NAME", Some(name));
    annotate(&mut field, "PRECISION", precision);
    annotate(&mut field, "SCALE", scale);
    field
}

/// Sets one of Flight SQL's column attributes.
pub fn annotate(field: &mut Field, attribute: &str, value: Option<impl ToString>) {
    field.metadata_mut().extend(value.map(|value| (format!("ARROW:FLIGHT:SQL:{attribute}"), value.to_string())));
}
