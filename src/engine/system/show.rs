//! SHOW and DESCRIBE.

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::comparison::ilike;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::schema::{Field, Type, fold};
use boathouse_query::binder::{FunctionInfo, list_functions};
use boathouse_sql::{Name, Show};
use boathouse_table::TableDefinition;

use super::show_create::{create_statement, create_view_statement, literal, shown_properties};
use super::text::{Row, text_rows, text_schema};
use super::{catalog_tables, metadata_tables, processes};
use crate::catalogs::DEFAULT_DATABASE;
use crate::listings::sorted;
use crate::names::{self, Lookup, database_address};
use crate::planning::Planner;
use crate::{Role, refs};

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
            let address = refs::address(&engine, &session, name).await?;
            let definition = match address.definition().await {
                Err(error) if error.kind() == ErrorKind::NotFound => metadata_definition(planner, name)
                    .await?
                    .or_else(|| catalog_tables::definition(&address))
                    .ok_or(error)?,
                found => found?,
            };
            definition.fields.iter().map(|field| describe(field, &definition)).collect()
        }
        Show::CreateTable(name) => {
            one_column(vec![match names::address(&engine, &session, name).await?.look_up().await? {
                Lookup::View(address) => create_view_statement(&address).await?,
                table => create_statement(&table.existing()?),
            }])
        }
        Show::Properties(name) => {
            let definition = names::address(&engine, &session, name).await?.definition().await?;
            shown_properties(&definition).map(|pair| pair.map(|text| Some(text.into())).into()).collect()
        }
        Show::Variables => {
            session.options().into_iter().map(|(name, value)| vec![Some(name.into()), Some(value)]).collect()
        }
    };
    text_rows(schema(what), rows)
}

/// `None` unless `name` is that of a metadata table, such as `t$files`.
async fn metadata_definition(planner: &mut Planner, name: &Name) -> Result<Option<TableDefinition>> {
    let Some((table, suffix)) = name.last().rsplit_once('$') else { return Ok(None) };
    let mut table_name = name.clone();
    table_name.0.pop();
    table_name.0.push(table.into());
    let address = refs::address(&planner.engine, &planner.session, &table_name).await?;
    let opened = planner.open_committed(&address).await?;
    let schema = metadata_tables::provider(&opened.table, &fold(suffix)).await?.schema();
    let fields = schema.fields().iter().map(|field| Ok(Field::new(field.name(), Type::from_arrow(field)?)));
    Ok(Some(TableDefinition { fields: fields.collect::<Result<_>>()?, ..Default::default() }))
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
