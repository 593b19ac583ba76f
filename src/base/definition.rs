//! What CREATE TABLE says of a table.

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

/// Whether a property's key, or a text with such keys, suggests that a value is secret.
pub fn names_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace(['-', '_', '.'], "");
    ["secret", "password", "token", "credential", "accesskey"].iter().any(|word| text.contains(word))
}

/// Whether a table property may hold a key to storage. One about a column may only have such a word in the column's name.
pub fn is_credential(key: &str) -> bool {
    names_secret(key) && !key.starts_with("fields.") && !key.contains(".column.")
}
