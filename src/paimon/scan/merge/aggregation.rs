//! The merge engine `aggregation`: each column is an aggregate of the key's versions.

use boathouse_base::error::Result;

use super::TOMBSTONE;
use super::aggregate::Aggregator;
use super::function::Inputs;
use super::merged_row::{Cell, MergedRow};
use super::order::Version;
use crate::spec::schema::Schema;

pub struct Aggregation {
    /// With the position of their column.
    pub aggregators: Vec<(usize, Aggregator)>,
    pub removes_on_delete: bool,
}

impl Aggregation {
    pub fn new(schema: &Schema, inputs: &mut Inputs) -> Result<Self> {
        let (options, mut aggregators) = (&schema.options, Vec::new());
        let sequence_fields = options.names("sequence.field");
        for field in schema.fields() {
            if !inputs.contains(field) || schema.is_fixed_by_key(field) {
                continue;
            }
            let name = match sequence_fields.contains(&field.name) {
                true => "last_value",
                false => options.aggregate_function(field).unwrap_or("last_non_null_value"),
            };
            aggregators.push((inputs.position_of(field), Aggregator::new(name, field, options)?));
        }
        Ok(Self { aggregators, removes_on_delete: options.is_on("aggregation.remove-record-on-delete") })
    }

    /// Returns whether the key lives. A retraction takes values away, and leaves the row.
    pub fn fold(&self, row: &mut MergedRow<'_>, versions: &[Version<'_>]) -> Result<bool> {
        let positions = || self.aggregators.iter().map(|(position, _)| *position);
        row.set(positions(), &Cell::Null);
        let mut is_removed = false;
        for version in versions {
            is_removed = self.removes_on_delete && version.kind == TOMBSTONE;
            if is_removed {
                // As in Java, later versions are added to the values that the delete carries.
                row.restart(positions(), version.place);
                continue;
            }
            for (position, aggregator) in &self.aggregators {
                match version.is_retraction() {
                    true => aggregator.retract(row, *position, version.place)?,
                    false => aggregator.add(row, *position, version.place, false)?,
                }
            }
        }
        Ok(!is_removed)
    }
}
