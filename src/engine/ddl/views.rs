//! CREATE, ALTER and DROP VIEW.

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_query::binder::{Purpose, table_references};
use boathouse_query::plan::Lowered;
use boathouse_query::plan::create::fields_of;
use boathouse_sql::{CreateView, Name};
use boathouse_table::{View, ViewQuery, view_exists};

use super::columns::check_names;
use crate::names::{self, Address};
use crate::planning::Planner;
use crate::planning::views::NameContext;
use crate::transaction::before_ddl;

pub const DIALECT: &str = "boathouse";
/// A property with the names that the query gave its columns, as a JSON array.
pub const QUERY_COLUMNS: &str = "boathouse.query-column-names";
/// A property with the column names of each table that the query names, as a JSON array of arrays.
pub const SOURCE_COLUMNS: &str = "boathouse.source-column-names";

pub(crate) async fn create_view(planner: &mut Planner, create: &CreateView) -> Result<()> {
    let (engine, session, process) = (planner.engine.clone(), planner.session.clone(), planner.process.clone());
    let address = names::address_to_create(&engine, &session, &create.name, create.temporary).await?;
    let (address, is_table) = address.respelled().await??;
    let old = address.as_view().await?;
    match &old {
        _ if create.if_not_exists && (is_table || old.is_some()) => return Ok(()),
        Some(old) if !create.or_replace => return Err(view_exists(&old.name)),
        _ if is_table => return Err(address.taken()),
        _ => {}
    }
    let address = old.unwrap_or(address);
    address.check_new_name()?;
    before_ddl(planner, Some(&address)).await?;

    let (catalog, database) = session.place(None);
    let context = NameContext::of_view(&address, &catalog, &database);
    if !create.temporary {
        refuse_temporary_sources(planner, create).await?;
    }
    let source_columns = serde_json::Value::from(planner.source_columns(&create.query, &context).await?).to_string();
    let planned = planner.plan_at(Lowered::plain(create.query.clone(), Purpose::Read), context).await?;
    let mut fields = fields_of(&create.query, &planned, &|provider| planner.fields_of(provider))?;
    let query_columns = serde_json::Value::from_iter(fields.iter().map(|field| field.name.as_str())).to_string();
    if !create.columns.is_empty() && create.columns.len() != fields.len() {
        return Err(Error::invalid(format!(
            "the view's query has {} columns, but {} names are given",
            fields.len(),
            create.columns.len()
        )));
    }
    for (field, (name, comment)) in fields.iter_mut().zip(&create.columns) {
        (field.name, field.comment) = (name.clone(), comment.clone());
    }
    check_names(&fields)?;

    let queries = [(DIALECT, create.sql.clone()), ("spark", boathouse_sql::script::with_backticks(&create.sql))];
    let names = [(QUERY_COLUMNS.into(), query_columns), (SOURCE_COLUMNS.into(), source_columns)];
    let view = View {
        fields,
        queries: queries.map(|(dialect, sql)| ViewQuery { dialect: dialect.into(), sql }).into(),
        default_catalog: Some(catalog).filter(|catalog| *catalog != address.catalog.name),
        default_database: database,
        comment: create.comment.clone(),
        properties: create.properties.clone().into_iter().chain(names).collect(),
    };
    let _lock = address.locks.write_lock(&process).await?;
    if address.respelled().await??.1 {
        return Err(address.taken());
    }
    match engine
        .run_to_completion(&process, address.catalog.tables.create_view(&address.name, view, create.or_replace))
        .await
    {
        Err(error) if create.if_not_exists && error.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// The view would read a permanent table of the same name, which is not what its query reads in this session.
async fn refuse_temporary_sources(planner: &Planner, create: &CreateView) -> Result<()> {
    for table in table_references(&create.query)? {
        if let [name] = &table.parts[..]
            && table.file_arguments.is_none()
            && planner.session.has_temporary_table(name).await?
        {
            return Err(Error::invalid(format!("{name} is temporary, so only a TEMPORARY view can name it")));
        }
    }
    Ok(())
}

pub(super) async fn drop_view(planner: &Planner, name: &Name) -> Result<()> {
    let view = existing(planner, name).await?;
    view.catalog.tables.drop_view(&view.name).await
}

pub(super) async fn rename_view(planner: &Planner, from: &Name, to: &Name) -> Result<()> {
    let from = existing(planner, from).await?;
    let to = super::new_address(&planner.engine, &planner.session, &from, to).await?;
    from.catalog.tables.rename_view(&from.name, &to.name).await
}

async fn existing(planner: &Planner, name: &Name) -> Result<Address> {
    let Planner { engine, session, .. } = planner;
    match names::address(engine, session, name).await?.writable(session)?.respelled().await?? {
        (address, true) => Err(Error::invalid(format!("{address} is a table, not a view"))),
        (address, false) => address
            .as_view()
            .await?
            .ok_or_else(|| Error::not_found(format!("view {address} does not exist. SHOW VIEWS lists them."))),
    }
}
