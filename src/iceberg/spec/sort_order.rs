//! Sort orders. The metadata keeps them as JSON, so that those which we cannot follow are written back unchanged.

use arrow::compute::SortOptions;
use boathouse_base::schema::Field;
use boathouse_table::Transform;
use serde_json::{Value, json};

use super::metadata::Metadata;
use super::partition::Rule;
use super::transform;

pub fn id_of(order: &Value) -> Option<i32> {
    order["order-id"].as_i64()?.try_into().ok()
}

pub fn encode_field(source_id: i32, transform: Transform, options: SortOptions) -> Value {
    json!({
        "transform": transform::name(transform),
        "source-id": source_id,
        "direction": if options.descending { "desc" } else { "asc" },
        "null-order": if options.nulls_first { "nulls-first" } else { "nulls-last" },
    })
}

/// The fields of the order that new files should have.
pub fn default_fields(metadata: &Metadata) -> &[Value] {
    let order = metadata.sort_orders.iter().find(|order| id_of(order) == Some(metadata.default_sort_order_id));
    order.and_then(|order| order["fields"].as_array()).map_or(&[], Vec::as_slice)
}

/// `None` for a transform that we do not know, or a source that is not among `columns`.
pub fn bind(field: &Value, columns: &[Field]) -> Option<(Rule, SortOptions)> {
    let source_id = field["source-id"].as_i64()?.try_into().ok()?;
    let rule = Rule::bind(transform::parse(field["transform"].as_str()?)?, source_id, columns)?;
    let is = |key: &str, word: &str| Some(field[key].as_str()?.eq_ignore_ascii_case(word));
    Some((rule, SortOptions { descending: is("direction", "desc")?, nulls_first: is("null-order", "nulls-first")? }))
}
