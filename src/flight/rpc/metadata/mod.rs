//! Flight SQL's metadata commands. Their schemas are fixed by the protocol, and their tickets are the commands.

mod keys;
mod sql_info;
mod tables;
mod types;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::datatypes::SchemaRef;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{GetCatalogsBuilder, GetDbSchemasBuilder};
use arrow_flight::sql::{CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetTableTypes, CommandGetTables};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_engine::{Engine, Session};

use crate::access::sessions::{Caller, Driver};

const TABLE_TYPE: &str = "TABLE";
const VIEW_TYPE: &str = "VIEW";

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
            Self::SqlInfo(_) => sql_info::all(Driver::Other)?.schema(),
            Self::Types(_) => types::all()?.schema(),
            Self::Catalogs => GetCatalogsBuilder::new().schema(),
            Self::Databases(_) => databases_builder().schema(),
            Self::Tables(command) => tables::builder(command).schema(),
            Self::TableTypes => CommandGetTableTypes {}.into_builder().schema(),
            Self::PrimaryKey(_) => keys::primary_schema(),
            Self::ForeignKeys => keys::foreign_schema(),
        })
    }

    pub async fn run(self, engine: &Engine, caller: &Caller) -> Result<RecordBatch> {
        match self {
            Self::SqlInfo(keys) => sql_info::all(caller.driver)?.record_batch(keys).map_err(unexpected),
            Self::Types(code) => types::all()?.record_batch(code).map_err(unexpected),
            Self::Catalogs => {
                let mut builder = GetCatalogsBuilder::new();
                engine.catalog_names(&caller.session.state).await?.into_iter().for_each(|name| builder.append(name));
                builder.build().map_err(unexpected)
            }
            Self::Databases(command) => {
                let mut builder = databases_builder();
                for (catalog, database) in
                    databases(engine, &caller.session.state, &command.catalog, &command.db_schema_filter_pattern)
                        .await?
                {
                    builder.append(catalog, database);
                }
                builder.build().map_err(unexpected)
            }
            Self::Tables(command) => tables::list(engine, caller, &command).await,
            Self::TableTypes => {
                let mut builder = CommandGetTableTypes {}.into_builder();
                builder.append(TABLE_TYPE);
                builder.append(VIEW_TYPE);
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

/// Each database with its catalog. A catalog that cannot be reached is left out, unless it is the one asked for.
async fn databases(
    engine: &Engine,
    session: &Session,
    wanted: &Option<String>,
    pattern: &Option<String>,
) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for catalog in engine.catalog_names(session).await? {
        if wanted.as_ref().is_some_and(|wanted| !spells(wanted, &catalog)) {
            continue;
        }
        match engine.database_names(session, &catalog).await {
            Ok(names) => found.extend(matching(names, pattern)?.into_iter().map(|name| (catalog.clone(), name))),
            Err(error) if wanted.is_some() => return Err(error),
            Err(error) => {
                tracing::warn!(
                    catalog,
                    error = boathouse_base::status::loggable(&error),
                    "left a catalog out of a listing"
                )
            }
        }
    }
    Ok(found)
}

/// The names that a LIKE pattern matches or spells, in any case.
fn matching(names: Vec<String>, pattern: &Option<String>) -> Result<Vec<String>> {
    let Some(pattern) = pattern else { return Ok(names) };
    let matches = ilike(&StringArray::from_iter_values(&names), &StringArray::new_scalar(pattern))?;
    let found = names.into_iter().zip(matches.values()).filter(|(name, is_match)| *is_match || spells(pattern, name));
    Ok(found.map(|(name, _)| name).collect())
}

fn spells(asked: &str, name: &str) -> bool {
    fold(asked) == fold(name)
}

fn unexpected(error: FlightError) -> Error {
    Error::internal(error)
}
