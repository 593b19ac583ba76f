//! The conditions that a scan tests on each row, each on the columns that it names.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_datafile::read::Packed;
use boathouse_scalar::floats::with_one_nan;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::arrays::batch_of;
use crate::exec::bounded::in_halves;

#[derive(Clone)]
pub(super) struct Condition {
    test: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// Among those that are read from a file.
    pub columns: Vec<usize>,
    /// A join or a sort has handed it down, and drops these rows itself if the scan does not.
    pub is_optional: bool,
    /// Testing all rows is faster than picking some first.
    is_cheap: bool,
}

impl Condition {
    /// `stored` has the columns that are read from a file. They are matched by name.
    pub fn new(test: &Arc<dyn PhysicalExpr>, stored: &Schema, is_optional: bool) -> Result<Self> {
        let columns = collect_columns(test).into_iter().map(|column| stored.index_of(column.name()));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        columns.sort_unstable();
        let schema = Arc::new(stored.project(&columns)?);
        let is_cheap = !is_optional
            && schema.fields().iter().all(|field| field.data_type().is_primitive())
            && !test.exists(|part| Ok(part.is::<ScalarFunctionExpr>()))?;
        Ok(Self { test: reassign_expr_columns(test.clone(), &schema)?, schema, columns, is_optional, is_cheap })
    }

    /// Those of the `kept` rows that meet it. It fails only for one of those.
    pub fn narrow(&self, stored: &mut [Option<Packed>], kept: &BooleanBuffer) -> Result<BooleanBuffer> {
        if let Some(passed) = self.by_dictionary(stored) {
            return Ok(kept & &passed);
        }
        let mut columns = Vec::new();
        for &column in &self.columns {
            let packed = stored[column].as_mut().ok_or_else(|| Error::internal("a condition's column was not read"))?;
            let values = packed.unpack()?;
            columns.push(with_one_nan(&values)?);
            *packed = Packed::Plain(values);
        }
        let batch = batch_of(&self.schema, columns, kept.len())?;
        let tries_all = self.is_cheap || 2 * kept.count_set_bits() > kept.len();
        let verdicts = in_halves(0, kept.len(), &|first, count| {
            let batch = batch.slice(first, count);
            let verdicts = match tries_all.then(|| self.test.evaluate(&batch)) {
                Some(Ok(verdicts)) => verdicts,
                _ => self.test.evaluate_selection(&batch, &BooleanArray::new(kept.slice(first, count), None))?,
            };
            Ok(verdicts.into_array(count)?)
        })?;
        Ok(kept & &are_true(verdicts)?)
    }

    /// Tests each entry of a dictionary once, if its other columns are all NULL. `None` also if that fails.
    fn by_dictionary(&self, stored: &[Option<Packed>]) -> Option<BooleanBuffer> {
        let columns = self.columns.iter().map(|&column| stored[column].as_ref()).collect::<Option<Vec<_>>>()?;
        let mut varying = columns.iter().filter(|values| !values.is_all_null());
        let (Packed::Dictionary { keys, entries }, None) = (varying.next()?, varying.next()) else { return None };
        let of_entries = columns.iter().zip(self.schema.fields()).map(|(values, field)| match values.is_all_null() {
            true => new_null_array(field.data_type(), entries.len()),
            false => entries.clone(),
        });
        let batch = batch_of(&self.schema, of_entries.collect(), entries.len()).ok()?;
        let test = |first, count| Ok(self.test.evaluate(&batch.slice(first, count))?.into_array(count)?);
        Some(Packed::keys_among(keys, &are_true(in_halves(0, entries.len(), &test).ok()?).ok()?))
    }
}

fn are_true(verdicts: ArrayRef) -> Result<BooleanBuffer> {
    if verdicts.data_type().is_null() {
        return Ok(BooleanBuffer::new_unset(verdicts.len()));
    }
    let verdicts = as_boolean_array(&verdicts)?;
    Ok(verdicts.nulls().map_or_else(|| verdicts.values().clone(), |nulls| verdicts.values() & nulls.inner()))
}

/// Puts the cheap ones first. No other moves, since each may guard those that follow.
pub(super) fn in_order(mut conditions: Vec<Condition>) -> Vec<Condition> {
    conditions.sort_by_key(|condition| (condition.is_optional, !condition.is_cheap));
    conditions
}
