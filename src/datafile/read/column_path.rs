//! What a scan reads as one column: a table's column, a field of its STRUCTs, or a path in a VARIANT among those.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, type_name};
use boathouse_variant::{Reading, VariantPath, format_path};

use super::convert::with_parent_nulls;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ColumnPath {
    column: Arc<Field>,
    /// The index of a field in each STRUCT on the way.
    children: Vec<usize>,
    pub variant: Option<VariantPath>,
}

impl ColumnPath {
    pub fn whole(column: Arc<Field>) -> Self {
        Self { column, children: Vec::new(), variant: None }
    }

    /// Goes on to a field of the STRUCT that it leads to.
    pub fn child(mut self, name: &str) -> Result<Self> {
        let index = self.field().data_type.children().iter().position(|child| child.name == name);
        self.children.push(index.ok_or_else(|| Error::internal(format!("{self} has no field {name}")))?);
        Ok(self)
    }

    pub fn column(&self) -> &Arc<Field> {
        &self.column
    }

    /// The column, and then each field on the way.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        let mut children = self.children.iter();
        std::iter::successors(Some(&*self.column), move |field| {
            field.data_type.children().get(*children.next()?).copied()
        })
    }

    /// The last of [`Self::fields`].
    pub fn field(&self) -> &Field {
        self.fields().last().unwrap_or(&self.column)
    }

    pub fn is_nested(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        !self.is_nested() && self.variant.is_none()
    }

    pub fn schema<'a>(paths: impl IntoIterator<Item = &'a Self>) -> SchemaRef {
        let field =
            |path: &Self| ArrowField::new(path.to_string(), path.data_type(), path.column.nullable || !path.is_whole());
        Arc::new(Schema::new(paths.into_iter().map(field).collect::<Fields>()))
    }

    pub fn data_type(&self) -> DataType {
        match &self.variant {
            Some(path) => path.reading.data_type(),
            None if self.is_nested() => self.field().data_type.to_nested_arrow(),
            None => self.column.data_type.to_arrow(),
        }
    }

    /// Picks its values out of the whole column.
    pub fn extract(&self, column: &ArrayRef) -> Result<ArrayRef> {
        self.extract_below(0, column.clone())
    }

    /// The same from the field at `depth`.
    pub(super) fn extract_below(&self, depth: usize, mut values: ArrayRef) -> Result<ArrayRef> {
        for &index in self.children.iter().skip(depth) {
            let parent = values.as_struct_opt().filter(|parent| index < parent.num_columns());
            let parent = parent.ok_or_else(|| Error::internal(format!("{self} leads through no STRUCT")))?;
            values = with_parent_nulls(parent.column(index), parent.nulls())?;
        }
        self.variant.as_ref().map_or_else(|| Ok(values.clone()), |path| path.read(&values))
    }
}

/// As SQL spells it.
impl Display for ColumnPath {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fields().map(|field| field.name.as_str()).collect::<Vec<_>>().join("."))?;
        let Some(VariantPath { steps, reading }) = &self.variant else { return Ok(()) };
        write!(f, ":{}", format_path(steps).trim_start_matches(['$', '.']))?;
        match reading {
            Reading::Variant => Ok(()),
            Reading::TryCast(target) => write!(f, "::{}", type_name(&target.data_type)),
            Reading::Unconverted(target) => write!(f, " if not {}", type_name(&target.data_type)),
        }
    }
}
