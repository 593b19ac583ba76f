//! Partitions that a statement names, and the files in them.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{find_field, fold};
use boathouse_base::settings::Settings;
use boathouse_query::plan::Target;
use boathouse_query::plan::assignment_cast::AssignmentCast;
use boathouse_table::{DataFile, Split, SplitFilter, TableDefinition, TableRef, Transform};
use datafusion::common::ScalarValue;
use sqlparser::ast;

use crate::planning::Context;

/// The column that is a partition by its own value.
fn partition_column(definition: &TableDefinition, name: &str) -> Option<usize> {
    let mut fields = definition.partitioning.iter();
    let field = fields.find(|field| field.transform == Transform::Identity && fold(&field.column) == fold(name))?;
    find_field(&definition.fields, &field.column)
}

impl Context {
    /// The columns that `PARTITION (…)` gives a value, with that value as it is stored.
    pub async fn static_partition(
        &mut self,
        definition: &TableDefinition,
        clause: &[(String, Option<ast::Expr>)],
    ) -> Result<Vec<(usize, ScalarValue)>> {
        Target::new(definition, &self.settings).positions(clause.iter().map(|(name, _)| name.as_str()))?;
        let mut values = Vec::new();
        for (name, expr) in clause {
            let column = partition_column(definition, name).ok_or_else(|| {
                Error::invalid(format!(
                    "PARTITION takes columns that are partitions by their own value, and '{name}' is not"
                ))
            })?;
            let Some(expr) = expr else { continue };
            let value = self.constant(expr).await?;
            values.push((column, AssignmentCast::inserted(&definition.fields[column], &self.settings).scalar(&value)?));
        }
        Ok(values)
    }
}

/// The part of a table that an overwrite replaces.
pub(crate) enum Overwritten {
    /// The rows with these values, by field id. With none, the whole table.
    Named(Vec<(i32, ScalarValue)>),
    Written {
        spec_id: i32,
        partitions: HashSet<Vec<ScalarValue>>,
    },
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
            Some(first) => {
                let partitions = written.iter().map(|file| file.group.partition.clone()).collect();
                Self::Written { spec_id: first.group.spec_id, partitions }
            }
        }
    }

    /// `None` for a file of an older partitioning, which may hold rows both inside and outside.
    fn covers(&self, file: &DataFile) -> Option<bool> {
        match self {
            Self::Nothing => Some(false),
            Self::Written { spec_id, partitions } => {
                (file.group.spec_id == *spec_id).then(|| partitions.contains(&file.group.partition))
            }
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

    pub fn may_cover(&self, split: &Split) -> bool {
        split.files().iter().any(|file| self.covers(file) != Some(false))
    }

    pub async fn files(&self, table: &TableRef) -> Result<Vec<Arc<DataFile>>> {
        let mut files = Vec::new();
        for file in table.splits().await?.iter().flat_map(Split::files) {
            let is_covered = self.covers(file).ok_or_else(|| {
                Error::unsupported(format!(
                    "{} has files from an older partitioning, which an overwrite of partitions cannot tell apart. \
                     Compact it first, with the option rewrite-all=true.",
                    table.name()
                ))
            })?;
            files.extend(is_covered.then(|| file.clone()));
        }
        Ok(files)
    }
}

/// Whether the file's partition has this value. `None` if it is not partitioned by the field.
fn has_value(file: &DataFile, field_id: i32, value: &ScalarValue) -> Option<bool> {
    let (_, found) = file.constants.iter().find(|(id, _)| *id == field_id)?;
    Some(found == value || found.is_null() && value.is_null())
}

enum PartitionTest {
    Value(i32, ScalarValue),
    /// A transform's `name=value`, as `$partitions` shows it.
    Label(String),
}

/// The splits in any of the partitions of `p=1,q=2;p=3`.
pub(crate) async fn listed_partitions(table: &TableRef, list: &str, settings: &Settings) -> Result<SplitFilter> {
    let (definition, splits) = (table.definition(), table.splits().await?);
    let is_label = |name: &str| {
        let has_name =
            |file: &Arc<DataFile>| file.partition_label.split('/').any(|part| part.starts_with(&format!("{name}=")));
        splits.iter().flat_map(Split::files).any(has_name)
    };
    let test = |pair: &str| {
        let (name, value) = pair.split_once('=').ok_or_else(|| {
            Error::invalid(format!("partitions: '{pair}' is not name=value. Write them as 'p=1,q=2;p=3'."))
        })?;
        let (name, value) = (name.trim(), value.trim());
        let value =
            ['\'', '"'].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value);
        match partition_column(definition, name).map(|column| &definition.fields[column]) {
            Some(field) => {
                Ok(PartitionTest::Value(field.id, AssignmentCast::inserted(field, settings).scalar(&value.into())?))
            }
            None if is_label(name) => Ok(PartitionTest::Label(format!("{name}={value}"))),
            None => Err(Error::invalid(format!("partitions: {} has no partition called '{name}'", table.name()))),
        }
    };
    let partitions = list.split(';').filter(|partition| !partition.trim().is_empty());
    let partitions: Vec<Vec<_>> =
        partitions.map(|partition| partition.split(',').map(test).collect()).collect::<Result<_>>()?;
    let passes = |file: &DataFile, test: &PartitionTest| match test {
        PartitionTest::Value(field_id, value) => has_value(file, *field_id, value) == Some(true),
        PartitionTest::Label(label) => file.partition_label.split('/').any(|part| part == label),
    };
    Ok(Arc::new(move |split| {
        let is_listed =
            |file: &Arc<DataFile>| partitions.iter().any(|tests| tests.iter().all(|test| passes(file, test)));
        partitions.is_empty() || split.files().iter().any(is_listed)
    }))
}
