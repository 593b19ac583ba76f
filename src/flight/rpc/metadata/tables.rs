//! GetTables.
//!
//! ADBC asks for one table's schema by giving its name as the pattern, and takes the first row that is spelled exactly so.
//! For such a request the table that the name means in SQL comes first, and under the spelling that was asked for.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Fields, Schema};
use arrow_flight::sql::CommandGetTables;
use arrow_flight::sql::metadata::GetTablesBuilder;
use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_engine::Engine;
use futures::{StreamExt, stream};

use super::{TABLE_TYPE, databases, matching, spells, unexpected};
use crate::access::sessions::Caller;
use crate::wire;

const CONCURRENT_LOADS: usize = 8;

pub fn builder(command: &CommandGetTables) -> GetTablesBuilder {
    let (table_types, include_schema) = (command.table_types.clone(), command.include_schema);
    CommandGetTables { table_types, include_schema, ..Default::default() }.into_builder()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Temporary,
    /// In the catalog and the database that were given, or else are the current ones.
    Meant,
    SameCatalog,
    Other,
}

pub async fn list(engine: &Engine, caller: &Caller, command: &CommandGetTables) -> Result<RecordBatch> {
    let session = &caller.session.state;
    session.frame_replace.note_lookup(command.table_name_filter_pattern.as_deref());
    let asked = command.table_name_filter_pattern.as_deref().filter(|_| command.include_schema);
    let (meant_catalog, default_database) = session.place(command.catalog.as_deref());
    let meant_database = command.db_schema_filter_pattern.as_deref().unwrap_or(&default_database);
    // A builder sorts its rows by name, so each rank has its own.
    let mut builders = BTreeMap::new();
    let mut append = |rank, [catalog, database, table]: [&str; 3], kind: &str, schema: &Schema| {
        let builder = builders.entry(rank).or_insert_with(|| builder(command));
        builder.append(catalog, database, table, kind, schema).map_err(unexpected)
    };

    // A temporary table is in no catalog or database, which Flight SQL spells as an empty name.
    let is_unplaced = [&command.catalog, &command.db_schema_filter_pattern].into_iter().flatten().all(String::is_empty);
    if let Some(table) = asked.filter(|_| is_unplaced)
        && session.has_temporary_table(table).await?
    {
        let path = ["", "", table];
        append(Rank::Temporary, path, TABLE_TYPE, &table_schema(engine, caller, path).await?)?;
    }
    for (catalog, database) in &databases(engine, session, &command.catalog, &command.db_schema_filter_pattern).await? {
        let (names, views) = match futures::future::try_join(
            engine.table_names(session, catalog, database),
            engine.view_names(session, catalog, database),
        )
        .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listed => listed?,
        };
        let names = matching([names, views.clone()].concat(), &command.table_name_filter_pattern)?;
        let rank_if_named = match (spells(&meant_catalog, catalog), spells(meant_database, database)) {
            (true, true) => Rank::Meant,
            (true, false) => Rank::SameCatalog,
            (false, _) => Rank::Other,
        };
        // Other engines may have made tables whose names differ only in case.
        let has_exact_name = names.iter().any(|name| Some(name.as_str()) == asked);
        let load = |table: String| async move {
            if !command.include_schema {
                return (table, Ok(Schema::empty()));
            }
            let schema = table_schema(engine, caller, [catalog, database, &table]).await;
            (table, schema)
        };
        let mut loaded = stream::iter(names).map(load).buffered(CONCURRENT_LOADS);
        while let Some((table, schema)) = loaded.next().await {
            let named = asked.filter(|asked| *asked == table || (!has_exact_name && spells(asked, &table)));
            let rank = if named.is_some() { rank_if_named } else { Rank::Other };
            let schema = match schema {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // One table that we cannot read must not hide the others from a database browser.
                Err(error)
                    if rank != Rank::Meant && matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Corrupt) =>
                {
                    Schema::empty()
                }
                schema => schema?,
            };
            let kind = if views.binary_search(&table).is_ok() { super::VIEW_TYPE } else { TABLE_TYPE };
            append(rank, [catalog, database, named.unwrap_or(&table)], kind, &schema)?;
        }
    }
    let batches = builders.into_values().map(|builder| builder.build().map_err(unexpected));
    Ok(concat_batches(&builder(command).schema(), &batches.collect::<Result<Vec<_>>>()?)?)
}

async fn table_schema(engine: &Engine, caller: &Caller, [catalog, database, table]: [&str; 3]) -> Result<Schema> {
    let definition = engine.table_definition(&caller.session.state, Some(catalog), Some(database), table).await?;
    let form = caller.result_form();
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
