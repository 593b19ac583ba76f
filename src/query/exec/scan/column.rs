//! The columns that a scan can give.

use std::sync::Arc;

use arrow::datatypes::{Field as ArrowField, Fields, Schema, SchemaRef};
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::ColumnPath;

use super::{FILE_COLUMN, POSITION_COLUMN};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Field(Arc<Field>),
    Path(Arc<PathColumn>),
    RowId,
    LastUpdated,
    File,
    Position,
}

/// A part of a table's column, which the optimizer has made a column of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathColumn {
    pub name: String,
    pub path: ColumnPath,
}

impl Column {
    pub fn schema(columns: &[Self]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(Self::arrow_field).collect::<Fields>()))
    }

    pub(super) fn arrow_field(&self) -> ArrowField {
        let own = |field: &Field| ArrowField::new(&field.name, field.data_type.to_arrow(), field.nullable);
        let number = |name| ArrowField::new(name, Type::BigInt.to_arrow(), false);
        match self {
            Self::Field(field) => own(field),
            Self::Path(column) => ArrowField::new(&column.name, column.path.data_type(), true),
            Self::RowId => own(&Field::row_id()),
            Self::LastUpdated => own(&Field::last_updated_sequence()),
            Self::File => number(FILE_COLUMN),
            Self::Position => number(POSITION_COLUMN),
        }
    }

    /// Whether it is all or part of one of the table's own columns.
    pub(super) fn is_data(&self) -> bool {
        matches!(self, Self::Field(_) | Self::Path(_))
    }

    /// What is read from a file for it.
    pub(super) fn stored(&self) -> Option<ColumnPath> {
        match self {
            Self::Field(field) => Some(ColumnPath::whole(field.clone())),
            Self::Path(column) => Some(column.path.clone()),
            Self::RowId => Some(ColumnPath::whole(Field::row_id().into())),
            Self::LastUpdated => Some(ColumnPath::whole(Field::last_updated_sequence().into())),
            Self::File | Self::Position => None,
        }
    }

    pub(super) fn table_field(&self) -> Option<&Arc<Field>> {
        match self {
            Self::Field(field) => Some(field),
            _ => None,
        }
    }
}
