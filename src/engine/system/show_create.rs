//! SHOW CREATE TABLE: a table's or a view's definition as SQL text.

use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use boathouse_base::error::Result;
use boathouse_base::schema::{Field, find_field, quote_name, quote_text};
use boathouse_table::{PartitionField, TableDefinition, Transform, names_secret};
use datafusion::common::ScalarValue;

use crate::names::{Address, OpenTable};

pub(super) fn create_statement(table: &OpenTable) -> String {
    let (definition, address) = (table.table.definition(), &table.address);
    let list = |items: Vec<String>| format!("(\n  {}\n)", items.join(",\n  "));
    let mut elements: Vec<_> = definition.fields.iter().map(column_definition).collect();
    if !definition.primary_key.is_empty() {
        let key: Vec<_> = definition.primary_key.iter().map(|name| quote_name(name)).collect();
        elements.push(format!("PRIMARY KEY ({})", key.join(", ")));
    }
    let name = quote_name(&address.name.table);
    let mut lines = if address.catalog.is_temporary {
        vec![format!("CREATE TEMPORARY TABLE {name} {}", list(elements))]
    } else {
        vec![format!("CREATE TABLE {name} {}", list(elements)), format!("USING {}", address.catalog.tables.format())]
    };
    if !definition.partitioning.is_empty() {
        let fields: Vec<_> = definition.partitioning.iter().map(|field| partition_field(field, definition)).collect();
        lines.push(format!("PARTITIONED BY ({})", fields.join(", ")));
    }
    lines.extend(definition.comment.as_deref().map(|comment| format!("COMMENT {}", quote_text(comment))));
    if !definition.properties.is_empty() {
        let properties = shown_properties(definition).map(|pair| pair.map(quote_text).join(" = "));
        lines.push(format!("TBLPROPERTIES {}", list(properties.collect())));
    }
    lines.join("\n")
}

pub(super) async fn create_view_statement(address: &Address) -> Result<String> {
    let (view, definition) = (address.view().await?, address.definition().await?);
    let comment = |comment: &Option<String>| {
        comment.as_deref().map(|text| format!(" COMMENT {}", quote_text(text))).unwrap_or_default()
    };
    let columns: Vec<_> =
        view.fields.iter().map(|field| format!("{}{}", quote_name(&field.name), comment(&field.comment))).collect();
    let properties: Vec<_> = shown_properties(&definition).map(|pair| pair.map(quote_text).join(" = ")).collect();
    Ok(format!(
        "CREATE {}VIEW {} ({}){}{} AS\n{}",
        if address.catalog.is_temporary { "TEMPORARY " } else { "" },
        quote_name(&address.name.table),
        columns.join(", "),
        comment(&view.comment),
        if properties.is_empty() { String::new() } else { format!(" TBLPROPERTIES ({})", properties.join(", ")) },
        view.queries.first().map_or("", |query| &query.sql),
    ))
}

fn column_definition(field: &Field) -> String {
    let mut parts = vec![quote_name(&field.name), field.data_type.to_string()];
    parts.extend((!field.nullable).then(|| "NOT NULL".into()));
    parts.extend(field.write_default.as_ref().map(|value| format!("DEFAULT {}", literal(value))));
    parts.extend(field.comment.as_deref().map(|comment| format!("COMMENT {}", quote_text(comment))));
    parts.join(" ")
}

fn partition_field(field: &PartitionField, definition: &TableDefinition) -> String {
    let column = match find_field(&definition.fields, &field.column) {
        Some(_) => quote_name(&field.column),
        None => field.column.split('.').map(quote_name).collect::<Vec<_>>().join("."),
    };
    match field.transform {
        Transform::Identity => column,
        Transform::Year => format!("year({column})"),
        Transform::Month => format!("month({column})"),
        Transform::Day => format!("day({column})"),
        Transform::Hour => format!("hour({column})"),
        Transform::Bucket(count) => format!("bucket({count}, {column})"),
        Transform::Truncate(width) => format!("truncate({width}, {column})"),
        Transform::Void => format!("void({column})"),
    }
}

pub(super) fn shown_properties(definition: &TableDefinition) -> impl Iterator<Item = [&str; 2]> {
    definition.properties.iter().map(|(key, value)| [key.as_str(), if names_secret(key) { "***" } else { value }])
}

pub(super) fn literal(value: &ScalarValue) -> String {
    let text = value.to_array().ok().and_then(|array| array_value_to_string(&array, 0).ok()).unwrap_or_default();
    match value.data_type() {
        DataType::Binary => format!("X'{text}'"),
        other if other.is_numeric() || other.is_nested() || other == DataType::Boolean => text,
        _ => quote_text(&text),
    }
}
