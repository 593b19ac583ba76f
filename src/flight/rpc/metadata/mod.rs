//! Flight SQL's metadata commands. Their schemas are fixed by the protocol, and their tickets are the commands.

mod keys;
mod sql_info;
mod types;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{GetCatalogsBuilder, GetDbSchemasBuilder, GetTablesBuilder};
use arrow_flight::sql::{CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetTableTypes, CommandGetTables};
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::{arrow_schema, fold};
use boathouse_engine::Engine;
use futures::{StreamExt, stream};

use crate::access::sessions::Caller;
use crate::wire::{self, VariantForm};

const TABLE_TYPE: &str = "TABLE";
const CONCURRENT_LOADS: usize = 8;

pub enum Listing {
    /// These keys, or all if there are none.
    SqlInfo(Vec<u32>),
    /// The types with this XDBC code, or all.
    Types(Option<i32>),
    Catalogs,
    Databases(CommandGetDbSchemas),
    Tables(CommandGetTables),
    TableTypes,
    PrimaryKey(CommandGetPrimaryKeys),
    ForeignKeys,
}

impl Listing {
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(match self {
            Self::SqlInfo(_) => sql_info::all()?.schema(),
            Self::Types(_) => types::all()?.schema(),
            Self::Catalogs => GetCatalogsBuilder::new().schema(),
            Self::Databases(_) => databases_builder().schema(),
            Self::Tables(command) => tables_builder(command).schema(),
            Self::TableTypes => CommandGetTableTypes {}.into_builder().schema(),
            Self::PrimaryKey(_) => keys::primary_schema(),
            Self::ForeignKeys => keys::foreign_schema(),
        })
    }

    pub async fn run(self, engine: &Engine, caller: &Caller) -> Result<RecordBatch> {
        match self {
            Self::SqlInfo(keys) => sql_info::all()?.record_batch(keys).map_err(unexpected),
            Self::Types(code) => types::all()?.record_batch(code).map_err(unexpected),
            Self::Catalogs => {
                let mut builder = GetCatalogsBuilder::new();
                engine.catalog_names().await?.into_iter().for_each(|name| builder.append(name));
                builder.build().map_err(unexpected)
            }
            Self::Databases(command) => {
                let mut builder = databases_builder();
                for (catalog, database) in
                    databases(engine, &command.catalog, &command.db_schema_filter_pattern).await?
                {
                    builder.append(catalog, database);
                }
                builder.build().map_err(unexpected)
            }
            Self::Tables(command) => tables(engine, caller, &command).await,
            Self::TableTypes => {
                let mut builder = CommandGetTableTypes {}.into_builder();
                builder.append(TABLE_TYPE);
                builder.build().map_err(unexpected)
            }
            Self::PrimaryKey(command) => keys::primary(engine, &caller.session.state, command).await,
            Self::ForeignKeys => Ok(RecordBatch::new_empty(keys::foreign_schema())),
        }
    }
}

// The builders get no name filters, since theirs match in one case only, and only after everything has been loaded.

fn databases_builder() -> GetDbSchemasBuilder {
    CommandGetDbSchemas::default().into_builder()
}

fn tables_builder(command: &CommandGetTables) -> GetTablesBuilder {
    let (table_types, include_schema) = (command.table_types.clone(), command.include_schema);
    CommandGetTables { table_types, include_schema, ..Default::default() }.into_builder()
}

/// Each database with its catalog. A catalog that cannot be reached is left out, unless it is the one asked for.
async fn databases(
    engine: &Engine,
    wanted: &Option<String>,
    pattern: &Option<String>,
) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for catalog in engine.catalog_names().await? {
        if wanted.as_ref().is_some_and(|wanted| fold(wanted) != fold(&catalog)) {
            continue;
        }
        match engine.database_names(&catalog).await {
            Ok(names) => found.extend(matching(names, pattern)?.into_iter().map(|name| (catalog.clone(), name))),
            Err(error) if wanted.is_some() => return Err(error),
            Err(error) => tracing::warn!(catalog, error = error.to_string(), "left a catalog out of a listing"),
        }
    }
    Ok(found)
}

async fn tables(engine: &Engine, caller: &Caller, command: &CommandGetTables) -> Result<RecordBatch> {
    let mut builder = tables_builder(command);
    for (catalog, database) in &databases(engine, &command.catalog, &command.db_schema_filter_pattern).await? {
        let names = match engine.table_names(catalog, database).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            names => matching(names?, &command.table_name_filter_pattern)?,
        };
        let load = |table: String| async move {
            if !command.include_schema {
                return (table, Ok(Schema::empty()));
            }
            let schema = table_schema(engine, caller, catalog, database, &table).await;
            (table, schema)
        };
        let mut loaded = stream::iter(names).map(load).buffered(CONCURRENT_LOADS);
        while let Some((table, schema)) = loaded.next().await {
            let schema = match schema {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // One table that we cannot read must not hide the others from a database browser.
                Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Corrupt) => Schema::empty(),
                schema => schema?,
            };
            builder.append(catalog, database, table, TABLE_TYPE, &schema).map_err(unexpected)?;
        }
    }
    builder.build().map_err(unexpected)
}

async fn table_schema(engine: &Engine, caller: &Caller, catalog: &str, database: &str, table: &str) -> Result<Schema> {
    let session = &caller.session.state;
    let definition = engine.table_definition(session, Some(catalog), Some(database), table).await?;
    let form = VariantForm::of(&session.settings());
    let arrow = arrow_schema(&definition.fields);
    let columns = definition.fields.iter().zip(arrow.fields()).map(|(field, arrow)| {
        let mut column = wire::column(arrow, Some(&field.data_type), form);
        wire::annotate(&mut column, "CATALOG_NAME", Some(catalog));
        wire::annotate(&mut column, "SCHEMA_NAME", Some(database));
        wire::annotate(&mut column, "TABLE_NAME", Some(table));
        wire::annotate(&mut column, "REMARKS", field.comment.as_ref());
        column
    });
    Ok(Schema::new(columns.collect::<Fields>()))
}

/// The names that a LIKE pattern matches, in any case.
fn matching(names: Vec<String>, pattern: &Option<String>) -> Result<Vec<String>> {
    let Some(pattern) = pattern else { return Ok(names) };
    let matches = ilike(&StringArray::from_iter_values(&names), &StringArray::new_scalar(pattern))?;
    Ok(names.into_iter().zip(matches.values()).filter_map(|(name, is_match)| is_match.then_some(name)).collect())
}

fn unexpected(error: FlightError) -> Error {
    Error::internal(error)
}
