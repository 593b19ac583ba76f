//! What a scan's filters say of a primary key. It holds for every version of a row, so it prunes before a merge.

use std::sync::Arc;

use boathouse_base::schema::{Field, find_field};
use boathouse_datafile::read::Lookup;
use boathouse_table::TableDefinition;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

use super::predicate::PruningTests;

impl PruningTests {
    pub fn key_lookups(&self, table: &TableDefinition) -> Vec<Lookup> {
        let is_partition = |name: &&String| table.partitioning.iter().any(|field| field.column == **name);
        let names = table.primary_key.iter().filter(|name| !is_partition(name));
        let fields = names.filter_map(|name| find_field(&table.fields, name)).map(|column| &table.fields[column]);
        fields.enumerate().filter_map(|(place, field)| self.lookup(field, place == 0)).collect()
    }

    fn lookup(&self, field: &Field, is_sorted: bool) -> Option<Lookup> {
        if let Some(values) = self.points_by_id.get(&field.id) {
            return Lookup::points(field.id, &ScalarValue::iter_to_array(values.clone()).ok()?, is_sorted).ok();
        }
        let data_type = Some(field.data_type.to_arrow()).filter(|data_type| !data_type.is_floating())?;
        let column = self.paths.iter().position(|path| path.is_whole() && path.column().id == field.id)?;
        let open = ScalarValue::try_new_null(&data_type).ok()?;
        let (mut lower, mut upper) = (&open, &open);
        let parts = split_conjunction(self.whole.as_ref()?.orig_expr());
        for (operator, value) in parts.into_iter().filter_map(|part| comparison(part, column)) {
            match operator {
                _ if value.is_null() || value.data_type() != data_type => {}
                Operator::Gt | Operator::GtEq if lower.is_null() || value > lower => lower = value,
                Operator::Lt | Operator::LtEq if upper.is_null() || value < upper => upper = value,
                _ => {}
            }
        }
        if lower.is_null() && upper.is_null() {
            return None;
        }
        Some(Lookup::between(field.id, lower.to_array().ok()?, upper.to_array().ok()?, is_sorted))
    }
}

/// If `filter` compares `column` with a constant: the operator as it is with the column on its left, and the constant.
fn comparison(filter: &Arc<dyn PhysicalExpr>, column: usize) -> Option<(Operator, &ScalarValue)> {
    let binary = filter.downcast_ref::<BinaryExpr>()?;
    let is_column = |side: &Arc<dyn PhysicalExpr>| side.downcast_ref::<Column>().is_some_and(|it| it.index() == column);
    match (binary.left(), binary.right()) {
        (left, right) if is_column(left) => Some((*binary.op(), right.downcast_ref::<Literal>()?.value())),
        (left, right) if is_column(right) => Some((binary.op().swap()?, left.downcast_ref::<Literal>()?.value())),
        _ => None,
    }
}
