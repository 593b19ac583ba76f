//! SHOW and DESCRIBE.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::comparison::ilike;
use arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::schema::{Field, find_field, quote_name, quote_text};
use boathouse_query::binder::{FunctionInfo, list_functions};
use boathouse_sql::Show;
use boathouse_table::{PartitionField, TableDefinition, Transform, names_secret};
use datafusion::common::ScalarValue;

use super::{catalog_tables, processes};
use crate::catalogs::DEFAULT_DATABASE;
use crate::names::{Address, Lookup, OpenTable, database_address};
use crate::planning::Planner;
use crate::{Role, sorted};

type Row = Vec<Option<String>>;

pub(crate) fn schema(what: &Show) -> SchemaRef {
    text_schema(match what {
        Show::Catalogs => &["catalog_name", "type"],
        Show::Databases(_) => &["database_name"],
        Show::Tables(_) => &["table_name"],
        Show::Views(_) => &["view_name"],
        Show::Columns(_) => &["column_name", "data_type", "is_nullable", "key", "default", "comment"],
        Show::CreateTable(_) => &["create_table"],
        Show::Properties(_) => &["key", "value"],
        Show::Functions => &["function_name", "kind", "parameters"],
        Show::Variables => &["name", "value"],
        Show::Processes => return processes::schema(),
    })
}

pub(crate) fn text_schema(names: &[&str]) -> SchemaRef {
    Arc::new(Schema::new(names.iter().map(|name| ArrowField::new(*name, DataType::Utf8, true)).collect::<Fields>()))
}

pub(crate) fn text_rows(schema: SchemaRef, rows: impl IntoIterator<Item = Row>) -> Result<RecordBatch> {
    let rows: Vec<_> = rows.into_iter().collect();
    let column =
        |index: usize| Arc::new(rows.iter().map(|row| row[index].as_deref()).collect::<StringArray>()) as ArrayRef;
    Ok(RecordBatch::try_new(schema.clone(), (0..schema.fields().len()).map(column).collect())?)
}

pub(crate) async fn show(planner: &mut Planner, what: &Show, like: Option<&str>) -> Result<RecordBatch> {
    let rows = rows_to_show(planner, what).await?;
    let Some(pattern) = like else { return Ok(rows) };
    // Spark's wildcard is `*`.
    let matches = ilike(rows.column(0), &StringArray::new_scalar(pattern.replace('*', "%")))?;
    Ok(filter_record_batch(&rows, &matches)?)
}

async fn rows_to_show(planner: &mut Planner, what: &Show) -> Result<RecordBatch> {
    let one_column = |names: Vec<String>| names.into_iter().map(|name| vec![Some(name)]).collect();
    let (engine, session) = (planner.engine.clone(), planner.session.clone());
    let rows: Vec<Row> = match what {
        Show::Processes => return processes::show_processes(planner),
        Show::Functions => {
            let row = |it: FunctionInfo| [it.name, it.kind, it.parameters].map(|cell| Some(cell.to_owned())).into();
            list_functions().into_iter().map(row).collect()
        }
        Show::Catalogs => {
            let mut rows = Vec::new();
            for name in engine.catalog_names(&session).await? {
                rows.push(vec![Some(name.clone()), engine.catalogs.format_of(&name).await]);
            }
            rows
        }
        Show::Databases(catalog) => {
            one_column(engine.database_names(&session, &catalog.clone().unwrap_or_else(|| session.catalog())).await?)
        }
        Show::Tables(Some(name)) => {
            let (catalog, database) = database_address(&engine, &session, name, Role::Reader).await?;
            one_column(engine.table_names(&session, &catalog.name, &database).await?)
        }
        Show::Views(Some(name)) => {
            let (catalog, database) = database_address(&engine, &session, name, Role::Reader).await?;
            one_column(engine.view_names(&session, &catalog.name, &database).await?)
        }
        Show::Tables(None) => {
            let (catalog, database) = session.place(None);
            let mut names = engine.table_names(&session, &catalog, &database).await?;
            if let Some(temporary) = session.temporary_catalog() {
                names.extend(temporary.tables.tables(DEFAULT_DATABASE).await?);
            }
            one_column(sorted(names))
        }
        Show::Views(None) => {
            let (catalog, database) = session.place(None);
            let mut names = engine.view_names(&session, &catalog, &database).await?;
            if let Some(temporary) = session.temporary_catalog() {
                names.extend(temporary.tables.views(DEFAULT_DATABASE).await?);
            }
            one_column(sorted(names))
        }
        Show::Columns(name) => {
            let address = crate::refs::address(&engine, &session, name).await?;
            let definition = match address.definition().await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    catalog_tables::definition(&address).ok_or(error)?
                }
                found => found?,
            };
            definition.fields.iter().map(|field| describe(field, &definition)).collect()
        }
        Show::CreateTable(name) => {
            one_column(vec![match crate::names::address(&engine, &session, name).await?.look_up().await? {
                Lookup::View(address) => create_view_statement(&address).await?,
                table => create_statement(&table.existing()?),
            }])
        }
        Show::Properties(name) => {
            let definition = crate::names::address(&engine, &session, name).await?.definition().await?;
            shown_properties(&definition).map(|pair| pair.map(|text| Some(text.into())).into()).collect()
        }
        Show::Variables => {
            session.options().into_iter().map(|(name, value)| vec![Some(name.into()), Some(value)]).collect()
        }
    };
    text_rows(schema(what), rows)
}

fn describe(field: &Field, definition: &TableDefinition) -> Row {
    let is_key = definition.primary_key.contains(&field.name);
    let is_partition = definition.partitioning.iter().any(|partition| partition.column == field.name);
    let key = match (is_key, is_partition) {
        (true, true) => Some("PRIMARY, PARTITION"),
        (true, false) => Some("PRIMARY"),
        (false, true) => Some("PARTITION"),
        (false, false) => None,
    };
    vec![
        Some(field.name.clone()),
        Some(field.data_type.to_string()),
        Some(if field.nullable { "YES" } else { "NO" }.into()),
        key.map(Into::into),
        field.write_default.as_ref().map(literal),
        field.comment.clone(),
    ]
}

fn create_statement(table: &OpenTable) -> String {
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

async fn create_view_statement(address: &Address) -> Result<String> {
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

fn shown_properties(definition: &TableDefinition) -> impl Iterator<Item = [&str; 2]> {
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
