//! Table schemas, the same for both formats: SQL types, and fields with ids.

mod arrow_types;
mod display;
pub mod variant_type;

use datafusion_common::ScalarValue;
use serde::{Deserialize, Serialize};

pub use self::arrow_types::{UTC, arrow_schema};
pub use self::display::{quote_name, quote_text, type_name};

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: i8,
    },
    Date,
    /// With this many digits of a second.
    Time(u8),
    Timestamp(u8),
    TimestampTz(u8),
    String,
    Varchar(u32),
    Char(u32),
    Binary,
    /// Iceberg's `fixed`. Only other engines create it.
    Fixed(u32),
    /// Iceberg's `uuid`, which SQL sees as text. Only other engines create it.
    Uuid,
    Variant,
    Array(Box<Field>),
    Map {
        key: Box<Field>,
        value: Box<Field>,
    },
    Struct(Vec<Field>),
}

/// It is serialized only for the casts that workers make, which need no defaults.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    /// Stays through renames. [`Field::NEW`] until a format assigns one.
    pub id: i32,
    pub name: String,
    pub data_type: Type,
    pub nullable: bool,
    pub comment: Option<String>,
    /// What files from before the field was added hold for it. Of the field's Arrow type, and never a NULL.
    #[serde(skip)]
    pub initial_default: Option<ScalarValue>,
    /// What an insert that omits the field stores. Of the field's Arrow type, and never a NULL.
    #[serde(skip)]
    pub write_default: Option<ScalarValue>,
}

impl Field {
    pub const NEW: i32 = -1;

    /// A nullable field with no id yet.
    pub fn new(name: impl Into<String>, data_type: Type) -> Self {
        Self {
            id: Self::NEW,
            name: name.into(),
            data_type,
            nullable: true,
            comment: None,
            initial_default: None,
            write_default: None,
        }
    }

    pub fn with_id(self, id: i32) -> Self {
        Self { id, ..self }
    }

    pub fn with_nullable(self, nullable: bool) -> Self {
        Self { nullable, ..self }
    }

    /// Iceberg's `_row_id`.
    pub fn row_id() -> Self {
        Self::new("_row_id", Type::BigInt).with_id(i32::MAX - 107)
    }

    /// Iceberg's `_last_updated_sequence_number`.
    pub fn last_updated_sequence() -> Self {
        Self::new("_last_updated_sequence_number", Type::BigInt).with_id(i32::MAX - 108)
    }
}

impl Type {
    pub fn array(element: Type) -> Self {
        Self::Array(Box::new(Field::new("element", element)))
    }

    pub fn map(key: Type, value: Type) -> Self {
        Self::Map {
            key: Box::new(Field::new("key", key).with_nullable(false)),
            value: Box::new(Field::new("value", value)),
        }
    }

    pub fn children(&self) -> Vec<&Field> {
        match self {
            Self::Array(element) => vec![element],
            Self::Map { key, value } => vec![key, value],
            Self::Struct(fields) => fields.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Field> {
        match self {
            Self::Array(element) => vec![element],
            Self::Map { key, value } => vec![key, value],
            Self::Struct(fields) => fields.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether `test` holds for this type or one inside it.
    pub fn any(&self, test: &impl Fn(&Type) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.data_type.any(test))
    }

    pub fn contains_variant(&self) -> bool {
        self.any(&|inner| *inner == Self::Variant)
    }
}

/// The form in which names are compared.
pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

/// Finds a name in any case. The exact spelling wins, since other engines allow names that differ only in case.
pub fn position_of<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    let folded = fold(name);
    let exact = names.clone().position(|candidate| candidate == name);
    exact.or_else(|| names.map(fold).position(|candidate| candidate == folded))
}

pub fn find_field(fields: &[Field], name: &str) -> Option<usize> {
    position_of(fields.iter().map(|field| field.name.as_str()), name)
}

/// Refuses a column whose type would be stored as JSON that is too deep to read back. `outer_levels` are the objects and
/// arrays that a format puts around a column's type.
pub fn check_json_depth(fields: &[Field], outer_levels: usize) -> Result<()> {
    const MAX_LEVELS: usize = 127;
    fn levels(data_type: &Type) -> usize {
        let own = if matches!(data_type, Type::Struct(_)) { 3 } else { 1 };
        data_type.children().iter().map(|child| own + levels(&child.data_type)).max().unwrap_or(0)
    }
    match fields.iter().find(|field| outer_levels + levels(&field.data_type) > MAX_LEVELS) {
        Some(field) => Err(Error::exhausted(format!(
            "column '{}' is nested too deep: up to 40 levels can be stored. Use VARIANT for deeper values.",
            field.name
        ))),
        None => Ok(()),
    }
}
