//! CREATE TABLE. A new table is staged, filled, and then appears in one commit, so a failure leaves nothing.

use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::{Field, Type, find_field};
use boathouse_query::binder::{PlannedQuery, Purpose};
use boathouse_query::exec::{SinkInput, Writing, Written};
use boathouse_query::plan::create::{assign_all, fields_of};
use boathouse_query::plan::insert::InsertPlanner;
use boathouse_query::plan::{Lowered, Target};
use boathouse_sql::{CreateTable, Name};
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, Operation, PartitionField, Properties, Start, TableDefinition, TableRef, Writers};
use datafusion::logical_expr::LogicalPlan;

use super::columns::{check_names, new_field};
use crate::catalogs::sets_location;
use crate::dml::ingest::{ClientRows, write_client_rows};
use crate::dml::{commit_locked, commit_token, discard_on_error, write_query};
use crate::names::{self, Address, OpenTable};
use crate::planning::Planner;
use crate::transaction::before_ddl;
use crate::{Role, Session};

/// A new table's first rows.
pub(crate) enum InitialRows<'a> {
    Empty,
    /// Analyzed, with a column for each of the table's.
    Query(Box<LogicalPlan>),
    Client(&'a ClientRows),
}

pub(crate) async fn create_table(planner: &mut Planner, create: &CreateTable) -> Result<u64> {
    let address = names::address_to_create(&planner.engine, &planner.session, &create.name, create.temporary).await?;
    let format = address.catalog.tables.format();
    if let Some(asked) = create.format.as_ref().filter(|asked| !create.temporary && !asked.eq_ignore_ascii_case(format))
    {
        return Err(Error::invalid(format!(
            "catalog {} holds {format} tables, not {asked} tables. Name another catalog, or SWITCH to it.",
            address.catalog.name
        )));
    }
    if create.location.is_some() {
        planner.session.grants.require(Role::Admin, "setting a table's location")?;
    }
    check_may_set(&planner.session, &create.properties)?;

    let (address, exists) = address.respelled().await??;
    if create.if_not_exists && address.as_view().await?.is_some() {
        return Ok(0);
    }
    if exists && !create.or_replace {
        return if create.if_not_exists { Ok(0) } else { Err(address.taken()) };
    }
    let (definition, query) = plan_new_table(planner, create).await?;
    let initial_rows = query.map_or(InitialRows::Empty, |query| InitialRows::Query(Box::new(query.plan)));
    match create_and_fill(planner, address, definition, create.or_replace, initial_rows).await {
        Err(error) if create.if_not_exists && error.kind() == ErrorKind::AlreadyExists => Ok(0),
        outcome => outcome,
    }
}

pub(crate) fn check_may_set(session: &Session, properties: &Properties) -> Result<()> {
    match properties.keys().find(|key| sets_location(key)) {
        Some(key) => session.grants.require(Role::Admin, &format!("setting '{key}'")),
        None => Ok(()),
    }
}

/// The table's definition, and the query that fills it.
pub(crate) async fn plan_new_table(
    planner: &mut Planner,
    create: &CreateTable,
) -> Result<(TableDefinition, Option<PlannedQuery>)> {
    let mut definition = TableDefinition {
        properties: create.properties.clone(),
        comment: create.comment.clone(),
        location: create.location.clone(),
        ..Default::default()
    };
    if let Some(source) = &create.like {
        return Ok((like(planner, create, source, definition).await?, None));
    }
    for column in &create.columns {
        definition.fields.push(new_field(planner, column).await?);
    }
    let planned = match &create.query {
        None => None,
        Some(query) if definition.fields.is_empty() => {
            let planned = planner.plan(Lowered::plain(query.clone(), Purpose::CreateTable)).await?;
            definition.fields = fields_of(query, &planned, &|provider| planner.fields_of(provider))?;
            Some(planned)
        }
        Some(query) => {
            let lowered = InsertPlanner::new(Target::new(&definition, &planner.settings), &[], &[])?.lower(query)?;
            Some(planner.plan(lowered).await?)
        }
    };
    let fields = &definition.fields;
    let key = Target::new(&definition, &planner.settings).positions(create.primary_key.iter().map(String::as_str))?;
    definition.partitioning = stated_partitioning(create, fields)?;
    definition.primary_key = key.into_iter().map(|column| fields[column].name.clone()).collect();
    Ok((definition, planned))
}

/// `stated`, with the columns, key and partitioning of `source`. Its properties go only to a table of its format, and never those that say
/// where its files lie or who has written it.
async fn like(
    planner: &Planner,
    create: &CreateTable,
    source: &Name,
    mut stated: TableDefinition,
) -> Result<TableDefinition> {
    fn forget_id(field: &mut Field) {
        (field.id, field.initial_default) = (Field::NEW, None);
        field.data_type.children_mut().into_iter().for_each(forget_id);
    }

    let (engine, session) = (&planner.engine, &planner.session);
    let source = names::address(engine, session, source).await?;
    let mut model = source.definition().await?;
    model.fields.iter_mut().for_each(forget_id);
    let format = if create.temporary {
        None
    } else {
        Some(names::permanent_address(engine, session, &create.name).await?.catalog.tables.format())
    };
    if format == Some(source.catalog.tables.format()) {
        model.properties.retain(|key, _| {
            !sets_location(key) && key != "schema.name-mapping.default" && !key.starts_with("boathouse.")
        });
        model.properties.append(&mut stated.properties);
        stated.properties = model.properties;
    }

    let partitioning = match create.partitioning.is_empty() && !create.temporary {
        true => model.partitioning.clone(),
        false => stated_partitioning(create, &model.fields)?,
    };
    Ok(TableDefinition {
        fields: model.fields,
        primary_key: model.primary_key,
        partitioning,
        comment: stated.comment.or(model.comment),
        ..stated
    })
}

pub(crate) async fn create_and_fill(
    planner: &mut Planner,
    address: Address,
    definition: TableDefinition,
    replace: bool,
    initial_rows: InitialRows<'_>,
) -> Result<u64> {
    let catalog = address.catalog.clone();
    let outcome = Box::pin(stage_and_commit(planner, address, definition, replace, initial_rows)).await;
    if outcome.is_err() {
        // The user may try again at once, or the process may end.
        planner.target = None;
        catalog.tables.wait_for_cleanup().await;
    }
    outcome
}

async fn stage_and_commit(
    planner: &mut Planner,
    address: Address,
    mut definition: TableDefinition,
    replace: bool,
    initial_rows: InitialRows<'_>,
) -> Result<u64> {
    before_ddl(planner, Some(&address)).await?;
    address.check_new_name()?;
    address.refuse_view().await?;
    check_names(&definition.fields)?;
    // A table that cannot be loaded may still be replaced.
    let replaced = if replace { address.catalog.tables.load(&address.name).await.ok().flatten() } else { None };
    let replaced = replaced.as_ref().map(|table| &table.definition().properties);
    definition.properties = address.catalog.new_table_properties(&definition.properties, replaced);
    let staged = address.catalog.tables.stage(&address.name, definition, replace).await?;
    planner.target = Some(OpenTable::unpinned(address.clone(), staged.clone()));
    let (files, Written { mut change, row_count }) = loop {
        let files = Arc::new(Uncommitted::new(staged.storage().clone()));
        match discard_on_error(fill(planner, &staged, &initial_rows, &files).await, &files).await {
            Err(error) if planner.retries_in_low_memory(&error) => {}
            written => break (files, written?),
        }
    };
    if !matches!(initial_rows, InitialRows::Empty) {
        change.tokens.extend(commit_token(planner, &address));
    }
    let lock = address.locks.write_lock(&planner.process).await?;
    // A catalog would take the same name in another case for a different one.
    let is_taken = !replace && address.respelled().await??.1;
    // A REST catalog that cannot stage a table has created this one already.
    if is_taken && !staged.reload().await.is_ok_and(|found| found.identity() == staged.identity()) {
        files.discard().await;
        return Err(address.taken());
    }
    commit_locked(planner, &OpenTable::unpinned(address, staged), Start::Base, change, files, lock).await?;
    Ok(row_count)
}

async fn fill(
    planner: &mut Planner,
    table: &TableRef,
    initial_rows: &InitialRows<'_>,
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    match initial_rows {
        InitialRows::Empty => Ok(Written { change: Change::new(Operation::Append), row_count: 0 }),
        InitialRows::Client(rows) => write_client_rows(planner, table, rows, files).await,
        InitialRows::Query(plan) => {
            if table.writers() != Writers::Any {
                planner.keep_row_order();
            }
            let plan = assign_all(plan.as_ref().clone(), Target::new(table.definition(), &planner.settings))?;
            write_query(planner, &Writing::new(table, Operation::Append, SinkInput::Rows), plan, files).await
        }
    }
}

fn stated_partitioning(create: &CreateTable, fields: &[Field]) -> Result<Vec<PartitionField>> {
    let spelled =
        |field: &PartitionField| Ok(PartitionField { column: spelled_path(fields, &field.column)?, ..*field });
    create.partitioning.iter().map(spelled).collect()
}

/// A column, or a dotted path into structs, as the fields spell it.
fn spelled_path(fields: &[Field], path: &str) -> Result<String> {
    if let Some(column) = find_field(fields, path) {
        return Ok(fields[column].name.clone());
    }
    let parent = path.split_once('.').and_then(|(head, rest)| Some((&fields[find_field(fields, head)?], rest)));
    match parent {
        Some((Field { name, data_type: Type::Struct(inner), .. }, rest)) => {
            Ok(format!("{name}.{}", spelled_path(inner, rest)?))
        }
        _ => Err(Error::invalid(format!("cannot partition by '{path}': the table has no such column"))),
    }
}
