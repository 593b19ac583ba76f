//! The one Arrow type that stands for VARIANT inside the engine.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::{DataType, Field, Fields};

/// Plans lose a field's own metadata through CASE, coalesce and unnest, so the mark sits on the children, where it is
/// part of the type. It also tells a VARIANT from a user's `STRUCT<metadata, value>`.
const MARK: &str = "boathouse.variant";

pub fn fields() -> Fields {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
        let mark = HashMap::from([(MARK.to_owned(), String::new())]);
        let child = |name| Field::new(name, DataType::BinaryView, false).with_metadata(mark.clone());
        Fields::from(vec![child("metadata"), child("value")])
    });
    FIELDS.clone()
}

/// A struct of BinaryView `metadata` and `value`, marked on its children.
pub fn data_type() -> DataType {
    DataType::Struct(fields())
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(children)
        if children.len() == 2 && children.iter().all(|child| child.metadata().contains_key(MARK)))
}

/// Whether there is a VARIANT at any depth.
pub fn contains_variant(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(children) => {
            is_variant(data_type) || children.iter().any(|child| contains_variant(child.data_type()))
        }
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _)
        | DataType::RunEndEncoded(_, child) => contains_variant(child.data_type()),
        DataType::Dictionary(_, values) => contains_variant(values),
        _ => false,
    }
}

/// Whether a client's field has the extension `arrow.parquet.variant` or `arrow.json`.
pub fn has_extension(field: &Field) -> bool {
    matches!(field.extension_type_name(), Some("arrow.parquet.variant" | "arrow.json"))
}
