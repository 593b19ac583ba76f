//! What CREATE TABLE and ALTER TABLE say of a table.

use std::collections::BTreeMap;

use crate::schema::Field;

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableDefinition {
    pub fields: Vec<Field>,
    /// Column names, spelled as in `fields`. Empty for an append table.
    pub primary_key: Vec<String>,
    pub partitioning: Vec<PartitionField>,
    pub properties: Properties,
    pub comment: Option<String>,
    /// A folder other than the catalog's choice. Only read when a table is created.
    pub location: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionField {
    /// Spelled as in the fields, with dots for a field inside a struct.
    pub column: String,
    pub transform: Transform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
    Void,
}

/// A change to how new rows are laid out in files. Columns are spelled as the statement has them.
#[derive(Clone, Debug)]
pub enum LayoutChange {
    /// A field to drop, which may be given by its own name in place of a column's, and one to add with its `name`.
    Partitioning { drop: Option<PartitionField>, add: Option<PartitionField>, name: Option<String> },
    /// With no fields, rows stay as they come. A local order holds only within each writer's rows.
    SortOrder { fields: Vec<SortField>, is_local: bool },
}

#[derive(Clone, Debug)]
pub struct SortField {
    pub value: PartitionField,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RefKind {
    Branch,
    Tag,
}

impl std::fmt::Display for RefKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Branch { "branch" } else { "tag" })
    }
}

/// How long a branch or a tag lives, and what a branch keeps of its history. `None` leaves a setting as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefRetention {
    pub max_ref_age_ms: Option<i64>,
    pub min_snapshots_to_keep: Option<usize>,
    pub max_snapshot_age_ms: Option<i64>,
}

/// Whether a property's key, or a text with such keys, suggests that a value is secret.
pub fn names_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace(['-', '_', '.'], "");
    let keys = ["accesskey", "accountkey", "ssekey", "connectionstring"];
    ["secret", "password", "token", "credential"].iter().chain(&keys).any(|word| text.contains(word))
}

/// Whether a table property may hold a key to storage. A property of a column never does, whatever the column is called.
pub fn is_credential(key: &str) -> bool {
    names_secret(key) && !key.starts_with("fields.") && !key.contains(".column.")
}
