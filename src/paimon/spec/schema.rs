//! A schema file, and all that follows from it: columns, keys, partitions, buckets and options.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::{ColumnMatch, MappedName};
use boathouse_table::{PartitionField, Properties, TableDefinition, Transform};
use serde::{Deserialize, Serialize};

use super::options::Options;
use super::types::StoredField;

/// Paimon gives a table no id, so ours carry one as an option, which other engines keep.
pub const TABLE_ID_OPTION: &str = "boathouse.table-id";

pub const KEY_PREFIX: &str = "_KEY_";

pub fn sequence_field() -> Field {
    Field::new("_SEQUENCE_NUMBER", Type::BigInt).with_id(i32::MAX - 1).with_nullable(false)
}

pub fn row_kind_field() -> Field {
    Field::new("_VALUE_KIND", Type::TinyInt).with_id(i32::MAX - 2).with_nullable(false)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaFile {
    pub version: Option<i32>,
    pub id: i64,
    pub fields: Vec<StoredField>,
    pub highest_field_id: i32,
    pub partition_keys: Vec<String>,
    pub primary_keys: Vec<String>,
    pub options: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(default)]
    pub time_millis: i64,
}

impl SchemaFile {
    pub fn table_id(&self) -> Option<&str> {
        self.options.get(TABLE_ID_OPTION).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bucketing {
    /// An append table with one folder for each partition, and no row order.
    Unaware,
    Fixed(i32),
    /// An index records each key's bucket.
    Dynamic,
    /// Rows wait, unseen, for a compaction to give them a bucket.
    Postponed,
}

impl Bucketing {
    /// As manifests record it.
    pub fn total_buckets(self) -> i32 {
        match self {
            Self::Fixed(count) => count,
            Self::Unaware | Self::Dynamic => -1,
            Self::Postponed => -2,
        }
    }
}

/// Some of a table's columns.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub positions: Vec<usize>,
    pub fields: Vec<Field>,
}

impl Columns {
    pub fn named<'a>(all: &[Field], names: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let mut columns = Self::default();
        for name in names {
            let found = all.iter().enumerate().find(|(_, field)| field.name == *name);
            let (position, field) = found.ok_or_else(|| Error::invalid(format!("there is no column '{name}'")))?;
            columns.positions.push(position);
            columns.fields.push(field.clone());
        }
        Ok(columns)
    }

    /// `rows` start with the table's columns.
    pub fn of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.positions.iter().map(|&position| rows.column(position).clone()).collect()
    }

    pub fn contains(&self, field_id: i32) -> bool {
        self.fields.iter().any(|field| field.id == field_id)
    }
}

#[derive(Debug)]
pub struct Schema {
    pub file: SchemaFile,
    pub definition: TableDefinition,
    pub options: Options,
    pub bucketing: Bucketing,
    pub partition: Columns,
    /// The primary key without the partition columns: what files are sorted by.
    pub key: Columns,
    pub bucket_key: Columns,
    /// Older writers store no field ids, so a file's columns are found by their names in its own schema.
    pub column_names: ColumnMatch,
}

impl Schema {
    pub fn new(file: SchemaFile) -> Result<Arc<Self>> {
        let fields = file.fields.iter().map(StoredField::to_field).collect::<Result<Vec<_>>>()?;
        let mut properties = file.options.clone();
        properties.remove(TABLE_ID_OPTION);
        // These were the defaults when schemas of those versions were written.
        for (last_version, key, default) in [(1, "bucket", "1"), (2, "file.format", "orc")] {
            if file.version.unwrap_or(1) <= last_version {
                properties.entry(key.into()).or_insert_with(|| default.into());
            }
        }
        let options = Options(properties.clone());
        let parse_count = |text: &str| text.parse().ok().filter(|count| matches!(count, -2 | -1 | 1..));
        let bucketing = match options.parsed("bucket", "-1 or a number above 0", parse_count)?.unwrap_or(-1) {
            -2 => Bucketing::Postponed,
            -1 if file.primary_keys.is_empty() => Bucketing::Unaware,
            -1 => Bucketing::Dynamic,
            count => Bucketing::Fixed(count),
        };
        let key = Columns::named(&fields, file.primary_keys.iter().filter(|key| !file.partition_keys.contains(key)))?;
        let bucket_key = match options.names("bucket-key") {
            names if names.is_empty() => key.clone(),
            names => Columns::named(&fields, &names)?,
        };
        let system_fields =
            if file.primary_keys.is_empty() { vec![] } else { vec![sequence_field(), row_kind_field()] };
        let identity = |column: &String| PartitionField { column: column.clone(), transform: Transform::Identity };
        Ok(Arc::new(Self {
            partition: Columns::named(&fields, &file.partition_keys)?,
            column_names: ColumnMatch::ByName(fields.iter().chain(&system_fields).map(mapped_name).collect()),
            definition: TableDefinition {
                fields,
                primary_key: file.primary_keys.clone(),
                partitioning: file.partition_keys.iter().map(identity).collect(),
                properties,
                comment: file.comment.clone().filter(|comment| !comment.is_empty()),
                location: None,
            },
            file,
            options,
            bucketing,
            key,
            bucket_key,
        }))
    }

    pub fn id(&self) -> i64 {
        self.file.id
    }

    pub fn fields(&self) -> &[Field] {
        &self.definition.fields
    }

    pub fn field(&self, id: i32) -> Option<&Field> {
        self.fields().iter().find(|field| field.id == id)
    }

    pub fn has_key(&self) -> bool {
        !self.file.primary_keys.is_empty()
    }
}

fn mapped_name(field: &Field) -> MappedName {
    let children = field.data_type.children().into_iter().map(mapped_name).collect();
    MappedName { id: field.id, names: vec![field.name.clone()], children }
}
