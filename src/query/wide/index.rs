//! A schema's columns by name.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::logical_expr::Expr;
use foldhash::HashMap;

#[derive(Debug)]
pub struct ColumnIndex<'a> {
    schema: &'a DFSchema,
    positions: HashMap<&'a str, Vec<usize>>,
}

impl<'a> ColumnIndex<'a> {
    pub fn new(schema: &'a DFSchema) -> Self {
        let mut positions = HashMap::<_, Vec<_>>::default();
        for (position, field) in schema.fields().iter().enumerate() {
            positions.entry(field.name().as_str()).or_default().push(position);
        }
        Self { schema, positions }
    }

    /// The first column of this name, whatever its table.
    pub fn named(&self, name: &str) -> Option<Column> {
        Some(self.schema.qualified_field(*self.positions.get(name)?.first()?).into())
    }

    fn position(&self, column: &Column) -> Result<usize> {
        let mut named = self.positions.get(column.name.as_str()).into_iter().flatten().copied();
        let exact = named.find(|position| self.schema.qualified_field(*position).0 == column.relation.as_ref());
        exact.map_or_else(|| self.schema.index_of_column(column), Ok)
    }

    /// The positions of the columns that `exprs` read, in order.
    pub(super) fn read_by<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<usize>> {
        let columns = exprs.into_iter().flat_map(Expr::column_refs);
        let mut positions = columns.map(|column| self.position(column)).collect::<Result<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        Ok(positions)
    }

    /// A schema of only the columns at `positions`, for a function that takes no index.
    pub(super) fn narrowed(&self, positions: &[usize]) -> Result<DFSchema> {
        let fields = positions.iter().map(|position| self.schema.qualified_field(*position));
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
        DFSchema::new_with_metadata(fields, Default::default())
    }
}

impl ExprSchema for ColumnIndex<'_> {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        Ok(self.schema.field(self.position(column)?))
    }
}
