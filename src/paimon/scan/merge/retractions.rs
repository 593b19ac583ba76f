//! Which retractions a write may store, and in what form. One that the engine cannot apply would fail every later read.

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::nullif;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;

use super::function::Engine;
use super::{MergeFunction, TOMBSTONE, UPDATE_BEFORE, kinds_of};
use crate::spec::schema::Schema;

impl MergeFunction {
    /// Whether a delete takes the whole row away, whatever values it carries.
    pub fn deletes_remove_rows(&self) -> bool {
        match &self.engine {
            Engine::Deduplicate => true,
            Engine::FirstRow => false,
            Engine::PartialUpdate(engine) => engine.removes_on_delete,
            Engine::Aggregation(engine) => engine.removes_on_delete,
        }
    }

    /// Makes `rows`, which are [for storage](Self::for_storage), fit to be stored. With `must_remove`, their deletes come
    /// from a statement, and only taking some values away would not do.
    pub fn admit_retractions(&self, schema: &Schema, rows: RecordBatch, must_remove: bool) -> Result<RecordBatch> {
        let kinds = kinds_of(&rows);
        let mut are_deletes = BooleanArray::from_unary(kinds, |kind| kind == TOMBSTONE);
        let (has_deletes, removes) = (are_deletes.true_count() > 0, must_remove || self.deletes_remove_rows());
        if kinds.values().contains(&UPDATE_BEFORE) || (has_deletes && !removes) {
            self.check_retracts()?;
        }
        if !removes {
            // With a sequence for a removing group, it removes the row unless it is late.
            let Engine::PartialUpdate(engine) = &self.engine else { return Ok(rows) };
            let is_for_group = |row| engine.sequences(true).any(|position| rows.column(position).is_valid(row));
            are_deletes = (0..rows.num_rows()).map(|row| Some(are_deletes.value(row) && is_for_group(row))).collect();
        }
        if are_deletes.true_count() == 0 {
            return Ok(rows);
        }
        let (arrow_schema, mut columns, _) = rows.into_parts();
        for position in self.cleared_by_removal(schema)? {
            columns[position] = nullif(&columns[position], &are_deletes)?;
        }
        Ok(RecordBatch::try_new(arrow_schema, columns)?)
    }

    /// Whether inserted rows must be tried on the stored ones, since a merge that fails would fail every later read.
    pub fn can_fail(&self, schema: &Schema) -> bool {
        let has_retractions = schema.options.get("rowkind.field").is_some();
        let (columns, has_groups): (Vec<_>, _) = match &self.engine {
            Engine::Deduplicate | Engine::FirstRow => return false,
            Engine::PartialUpdate(engine) => (engine.members().collect(), engine.has_groups),
            Engine::Aggregation(engine) => {
                (engine.aggregators.iter().map(|(position, it)| (*position, Some(it))).collect(), false)
            }
        };
        columns.into_iter().any(|(position, function)| {
            let field = &schema.fields()[position];
            let may_overflow = function.is_some() && matches!(field.data_type, Type::Decimal { .. });
            function.is_some_and(|it| it.can_fail(has_retractions))
                || (!field.nullable && (has_retractions || has_groups || may_overflow))
        })
    }

    pub fn check_retracts(&self) -> Result<()> {
        let refuse = |way_out: &str| {
            Err(Error::invalid(format!(
                "a row is a delete or an update's old row, which the table's merge engine cannot apply. Create the \
                 table with {way_out}. Nothing was written."
            )))
        };
        match &self.engine {
            Engine::Deduplicate => Ok(()),
            Engine::FirstRow => refuse("'ignore-delete' = 'true'"),
            Engine::PartialUpdate(engine) if !engine.has_groups && !engine.removes_on_delete => {
                refuse("'ignore-delete', 'partial-update.remove-record-on-delete' or sequence groups")
            }
            Engine::PartialUpdate(engine) => {
                engine.members().filter_map(|(_, function)| function).try_for_each(|it| it.retraction().map(drop))
            }
            Engine::Aggregation(engine) => engine.aggregators.iter().try_for_each(|(_, it)| it.retraction().map(drop)),
        }
    }

    /// The columns that a removing delete leaves NULL. Java adds later versions to the values that it carries, but only
    /// until a compaction drops it.
    fn cleared_by_removal(&self, schema: &Schema) -> Result<Vec<usize>> {
        let refuse =
            |cause: &str| Err(Error::unsupported(format!("rows cannot be deleted from a Paimon table {cause}")));
        let columns: Vec<_> = match &self.engine {
            Engine::Deduplicate => Vec::new(),
            Engine::FirstRow => return refuse("with the merge engine first-row"),
            Engine::PartialUpdate(engine) if engine.removes_on_delete || engine.sequences(true).next().is_some() => {
                engine.members().chain(engine.sequences(false).map(|position| (position, None))).collect()
            }
            Engine::PartialUpdate(_) => {
                return refuse(
                    "with the merge engine partial-update, unless it has 'partial-update.remove-record-on-delete' or \
                     'partial-update.remove-record-on-sequence-group'",
                );
            }
            Engine::Aggregation(engine) if engine.removes_on_delete => {
                engine.aggregators.iter().map(|(position, function)| (*position, Some(function))).collect()
            }
            Engine::Aggregation(_) => {
                return refuse(
                    "with the merge engine aggregation, unless it has 'aggregation.remove-record-on-delete'",
                );
            }
        };
        let (sequence_fields, mut cleared) = (schema.options.names("sequence.field"), Vec::new());
        for (position, function) in columns {
            match &schema.fields()[position] {
                field if sequence_fields.contains(&field.name) || schema.partition.contains(field.id) => {}
                field if field.nullable => cleared.push(position),
                _ if function.is_none_or(|function| function.replaces()) => {}
                field => {
                    let name = &field.name;
                    return refuse(&format!(
                        "whose aggregated column '{name}' is NOT NULL: a later row would add to it"
                    ));
                }
            }
        }
        Ok(cleared)
    }
}
