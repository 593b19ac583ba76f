//! Reads a compaction's `partitions`.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::settings::Settings;
use boathouse_query::plan::assignment_cast::AssignmentCast;
use boathouse_table::{DataFile, RowFilter, ScanRequest, Split, TableRef};
use datafusion::common::ScalarValue;
use futures::TryStreamExt;

use crate::dml::partitions::{HasValues, has_value, partition_column};

enum PartitionTest {
    Value(i32, ScalarValue),
    /// A transform's name and value, as `$partitions` shows them.
    Label(String),
}

/// The partitions of `p=1,q=2;p=3`. With none, the whole table.
#[derive(Default)]
pub(super) struct ListedPartitions(Vec<Vec<PartitionTest>>);

impl ListedPartitions {
    pub async fn parse(table: &TableRef, list: &str, settings: &Settings) -> Result<Self> {
        let (definition, mut labels) = (table.definition(), HashSet::new());
        let mut test = |pair: &str| {
            let (name, value) = pair.split_once('=').ok_or_else(|| {
                Error::invalid(format!("partitions: '{pair}' is not name=value. Write them as 'p=1,q=2;p=3'."))
            })?;
            let (name, value) = (name.trim(), value.trim());
            let value =
                ['\'', '"'].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value);
            let Some(field) = partition_column(definition, name).map(|column| &definition.fields[column]) else {
                labels.insert(name.to_owned());
                return Ok(PartitionTest::Label(format!("{name}={value}")));
            };
            Ok(PartitionTest::Value(field.id, AssignmentCast::inserted(field, settings).scalar(&value.into())?))
        };
        let partitions = list.split(';').filter(|partition| !partition.trim().is_empty());
        let partitions = partitions.map(|partition| partition.split(',').map(&mut test).collect());
        let partitions = partitions.collect::<Result<_>>()?;
        check_labels(table, labels).await?;
        Ok(Self(partitions))
    }

    /// Rules out what statistics can. Only [`Self::contains`] is exact.
    pub fn row_filter(&self) -> Option<Arc<dyn RowFilter>> {
        let value = |test: &PartitionTest| match test {
            PartitionTest::Value(id, value) => Some((*id, value.clone())),
            PartitionTest::Label(_) => None,
        };
        let values = self.0.iter().map(|tests| tests.iter().filter_map(value).collect());
        (!self.0.is_empty()).then(|| Arc::new(HasValues(values.collect())) as _)
    }

    pub fn contains(&self, file: &DataFile) -> bool {
        let passes = |test: &PartitionTest| match test {
            PartitionTest::Value(field_id, value) => has_value(file, *field_id, value) == Some(true),
            PartitionTest::Label(label) => file.partition_label.split('/').any(|part| part == label),
        };
        self.0.is_empty() || self.0.iter().any(|tests| tests.iter().all(passes))
    }
}

/// Each of `names` must be a partition field of some file.
async fn check_labels(table: &TableRef, mut names: HashSet<String>) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let mut batches = table.plan(&ScanRequest::default()).await?.splits;
    while let Some(name) = names.iter().min() {
        let unknown = || Error::invalid(format!("partitions: {} has no partition called '{name}'", table.name()));
        let splits = batches.try_next().await?.ok_or_else(unknown)?;
        let parts = splits.iter().flat_map(Split::files).flat_map(|file| file.partition_label.split('/'));
        parts.filter_map(|part| part.split_once('=')).for_each(|(name, _)| _ = names.remove(name));
    }
    Ok(())
}
