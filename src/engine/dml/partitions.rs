//! The partitions that an INSERT names or overwrites, and the files in them.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{find_field, fold};
use boathouse_datafile::ColumnStats;
use boathouse_query::plan::Target;
use boathouse_query::plan::assignment_cast::AssignmentCast;
use boathouse_table::{
    BoundsCache, Change, DataFile, PartitionSet, Read, RowFilter, ScanFilter, ScanRequest, StatsOf, TableDefinition,
    TableRef, Transform, ValueRange,
};
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use sqlparser::ast;

use crate::planning::Planner;

/// The column that is a partition by its own value.
pub(crate) fn partition_column(definition: &TableDefinition, name: &str) -> Option<usize> {
    let mut fields = definition.partitioning.iter();
    let field = fields.find(|field| field.transform == Transform::Identity && fold(&field.column) == fold(name))?;
    find_field(&definition.fields, &field.column)
}

/// The columns that `PARTITION (…)` gives a value, with that value as it is stored.
pub(crate) async fn static_partition(
    planner: &mut Planner,
    definition: &TableDefinition,
    clause: &[(String, Option<ast::Expr>)],
) -> Result<Vec<(usize, ScalarValue)>> {
    Target::new(definition, &planner.settings).positions(clause.iter().map(|(name, _)| name.as_str()))?;
    let mut values = Vec::new();
    for (name, expr) in clause {
        let column = partition_column(definition, name).ok_or_else(|| {
            Error::invalid(format!(
                "PARTITION takes columns that are partitions by their own value, and '{name}' is not"
            ))
        })?;
        let Some(expr) = expr else { continue };
        let value = planner.constant(expr).await?;
        values.push((column, AssignmentCast::inserted(&definition.fields[column], &planner.settings).scalar(&value)?));
    }
    Ok(values)
}

/// The part of a table that an overwrite replaces.
pub(crate) enum Overwritten {
    /// The rows with these values, by field id. With none, the whole table.
    Named(Vec<(i32, ScalarValue)>),
    Written(Arc<PartitionSet>),
    Nothing,
}

impl Overwritten {
    pub fn named(table: &TableRef, partition: &[(usize, ScalarValue)]) -> Self {
        let fields = &table.definition().fields;
        Self::Named(partition.iter().map(|(column, value)| (fields[*column].id, value.clone())).collect())
    }

    pub fn partitions_of(table: &TableRef, written: &[Arc<DataFile>]) -> Self {
        match written.first() {
            None => Self::Nothing,
            Some(_) if table.definition().partitioning.is_empty() => Self::Named(Vec::new()),
            Some(_) => Self::Written(Arc::new(written.iter().map(|file| &file.group).collect())),
        }
    }

    /// `None` for a file of an older partitioning, which may hold rows both inside and outside.
    fn covers(&self, file: &DataFile) -> Option<bool> {
        match self {
            Self::Nothing => Some(false),
            Self::Written(partitions) => partitions.contains(&file.group),
            Self::Named(values) => {
                let tests: Vec<_> = values.iter().map(|(id, value)| has_value(file, *id, value)).collect();
                if tests.contains(&Some(false)) {
                    Some(false)
                } else {
                    tests.iter().all(Option::is_some).then_some(true)
                }
            }
        }
    }

    /// Adds the files to what `change` removes. A commit that adds to them meanwhile is then a conflict.
    pub async fn remove(&self, table: &TableRef, change: &mut Change) -> Result<()> {
        let filter = match self {
            Self::Nothing => return Ok(()),
            Self::Named(values) => ScanFilter::of_rows(Arc::new(HasValues(vec![values.clone()]))),
            Self::Written(partitions) => ScanFilter { partitions: Some(partitions.clone()), ..ScanFilter::default() },
        };
        let mut batches = table.plan(&ScanRequest { filter: filter.clone(), ..ScanRequest::default() }).await?.splits;
        while let Some(splits) = batches.try_next().await? {
            let mut covered = Vec::new();
            for split in splits {
                let is_covered = split.files().first().map_or(Some(false), |file| self.covers(file)).ok_or_else(|| {
                    Error::unsupported(format!(
                        "{} has files from an older partitioning, which an overwrite of partitions cannot tell apart. \
                         Compact it first, with the option rewrite-all=true.",
                        table.name()
                    ))
                })?;
                covered.extend(is_covered.then_some(split));
            }
            change.removed.extend(table, covered).await?;
        }
        // Every commit checks the files that it removes, so only the filter is left to remember.
        change.reads.push(Read { filter, splits: Arc::default() });
        Ok(())
    }
}

/// The rows in which, for one of the lists, all the fields have these values. NULL equals NULL.
pub(crate) struct HasValues(pub Vec<Vec<(i32, ScalarValue)>>);

impl RowFilter for HasValues {
    fn field_ids(&self) -> Vec<i32> {
        self.0.iter().flatten().map(|(id, _)| *id).collect()
    }

    fn may_match(&self, row_counts: &[Option<u64>], stats: &StatsOf<'_>, _: Option<&BoundsCache>) -> Vec<bool> {
        let may_hold = |index: usize, (id, value): &(i32, ScalarValue)| {
            let ColumnStats { null_count, lower, upper, .. } = stats(index, *id).unwrap_or_default();
            let is_all_null = null_count.is_some() && null_count == row_counts[index];
            ValueRange { may_hold_null: null_count != Some(0), lower, upper }.may_hold(value)
                && (value.is_null() || !is_all_null)
        };
        let may_match = |index| self.0.iter().any(|values| values.iter().all(|value| may_hold(index, value)));
        (0..row_counts.len()).map(may_match).collect()
    }
}

/// Whether the file's partition has this value. `None` if it is not partitioned by the field.
pub(crate) fn has_value(file: &DataFile, field_id: i32, value: &ScalarValue) -> Option<bool> {
    let (_, found) = file.constants.iter().find(|(id, _)| *id == field_id)?;
    Some(found == value || found.is_null() && value.is_null())
}
