//! CALL.

pub mod arguments;
pub mod compact;
mod history;
mod order_by;
mod partitions;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_sql::Call;
use boathouse_table::{self as table, AsOf, Attempt, RefKind, TableRef};

use self::arguments::Arguments;
use crate::ddl::refs::check_ref_name;
use crate::maintenance::{self, ExpireRequest, Expired, OrphanRequest};
use crate::names::{self, OpenTable};
use crate::planning::Planner;
use crate::procedures::arguments::arguments;
use crate::procedures::compact::compact_by_arguments;
use crate::system::text::{text_rows, text_schema};
use crate::{Engine, Role, Session};

#[derive(Clone, Copy)]
enum Procedure {
    Compact,
    ExpireSnapshots,
    RemoveOrphanFiles,
    Rollback,
    RollbackToTime,
    FastForward,
    Relocate,
    SetCurrentSnapshot,
    CreateTag,
    DeleteTag,
    RegisterTable,
    AddFiles,
}

/// Names, and parameters in their order.
const PROCEDURES: &[(&str, Procedure, &[&str])] = &[
    ("compact", Procedure::Compact, &["table", "partitions", "where", "options", "order_by", "compact_strategy"]),
    ("rewrite_data_files", Procedure::Compact, &["table", "where", "options", "order_by|sort_order"]),
    ("expire_snapshots", Procedure::ExpireSnapshots, &["table", "older_than", "retain_last|retain_min", "retain_max"]),
    ("remove_orphan_files", Procedure::RemoveOrphanFiles, &["table", "older_than", "dry_run", "force"]),
    ("rollback_to_snapshot", Procedure::Rollback, &["table", "snapshot_id"]),
    ("rollback", Procedure::Rollback, &["table", "version", "snapshot_id|snapshot", "tag"]),
    ("rollback_to_timestamp", Procedure::RollbackToTime, &["table", "timestamp"]),
    ("fast_forward", Procedure::FastForward, &["table", "branch", "to"]),
    ("set_current_snapshot", Procedure::SetCurrentSnapshot, &["table", "snapshot_id", "ref"]),
    ("create_tag", Procedure::CreateTag, &["table", "tag", "snapshot|snapshot_id"]),
    ("delete_tag", Procedure::DeleteTag, &["table", "tag"]),
    ("add_files", Procedure::AddFiles, &["table", "source_table|path", "options"]),
    ("register_table", Procedure::RegisterTable, &["table", "metadata_file", "moved"]),
    ("relocate", Procedure::Relocate, &["table"]),
];

fn find(call: &Call) -> Result<(Procedure, &'static [&'static str])> {
    let found = PROCEDURES.iter().find(|(name, ..)| *name == call.procedure);
    found.map(|&(_, procedure, parameters)| (procedure, parameters)).ok_or_else(|| {
        let known: Vec<_> = PROCEDURES.iter().map(|(name, ..)| *name).collect();
        Error::not_found(format!("unknown procedure {}. There are {}.", call.procedure, known.join(", ")))
    })
}

pub(super) fn schema(call: &Call) -> Result<SchemaRef> {
    let names: &[&str] = match find(call)?.0 {
        Procedure::Compact => return Ok(maintenance::compaction_schema()),
        Procedure::RemoveOrphanFiles => return Ok(text_schema(&["orphan_file_location"])),
        Procedure::ExpireSnapshots => &["expired_snapshots_count", "deleted_files_count"],
        Procedure::Relocate => return Ok(text_schema(&["location"])),
        Procedure::FastForward => return Ok(history::fast_forward_schema()),
        Procedure::Rollback | Procedure::RollbackToTime | Procedure::SetCurrentSnapshot => {
            &["previous_snapshot_id", "current_snapshot_id"]
        }
        Procedure::CreateTag => &["snapshot_id"],
        Procedure::AddFiles => &["added_files_count", "added_records_count"],
        Procedure::DeleteTag | Procedure::RegisterTable => &["current_snapshot_id"],
    };
    Ok(Arc::new(Schema::new(names.iter().map(|name| Field::new(*name, DataType::Int64, true)).collect::<Fields>())))
}

pub(crate) async fn run_call(planner: &mut Planner, call: &Call) -> Result<RecordBatch> {
    let (procedure, parameters) = find(call)?;
    let arguments = arguments(planner, call, parameters).await?;
    let name = arguments.table(&planner.session)?;
    if let Procedure::RegisterTable = procedure {
        register_table(&planner.engine, &planner.session, &name, &arguments).await?;
    }
    let table = match procedure {
        Procedure::Compact | Procedure::AddFiles => planner.open_at(&planner.address_to_write(&name).await?).await?,
        _ => planner.open_to_change(&name).await?,
    };
    let older_than_ms = arguments.time_ms("older_than", &planner.settings)?;
    let current_id = table.table.snapshot_id();
    let numbers = match procedure {
        Procedure::Compact => return compact_by_arguments(planner, table, &arguments).await,
        Procedure::RemoveOrphanFiles => {
            let request =
                OrphanRequest { older_than_ms, dry_run: arguments.flag("dry_run")?, force: arguments.flag("force")? };
            let _lock = table.address.locks.history_lock(&planner.process).await?;
            let removed = maintenance::remove_orphan_files(&table.refreshed().await?.table, &request).await?;
            return text_rows(schema(call)?, removed.into_iter().map(|location| vec![Some(location)]));
        }
        Procedure::ExpireSnapshots => {
            let (retain_min, retain_max) = (arguments.count("retain_last")?, arguments.count("retain_max")?);
            let request = ExpireRequest { older_than_ms, retain_min, retain_max, ..Default::default() };
            let expired = expire(planner, &table, request).await?;
            [expired.snapshot_count, expired.file_count].map(|count| count.try_into().ok()).into()
        }
        Procedure::FastForward => return history::fast_forward(planner, &table, &arguments).await,
        Procedure::Relocate => {
            planner.session.grants.require(Role::Admin, "relocate")?;
            let relocated = change_history(planner, &table, |table| async move { table.try_relocate().await }).await?;
            return text_rows(schema(call)?, [vec![Some(relocated.location().into())]]);
        }
        Procedure::Rollback | Procedure::RollbackToTime => {
            let point = match procedure {
                Procedure::Rollback => history::rollback_point(call, &arguments)?,
                _ => AsOf::TimeMs(arguments.required("timestamp", |it, name| it.time_ms(name, &planner.settings))?),
            };
            let id = history::snapshot_at(&table, point).await?;
            let rolled_back = change_history(planner, &table, move |table| async move { table.try_rollback(id).await });
            vec![current_id, rolled_back.await?.snapshot_id()]
        }
        Procedure::SetCurrentSnapshot => {
            let id = match (arguments.id("snapshot_id")?, arguments.text("ref")?) {
                (Some(id), None) => Some(id),
                (None, Some(name)) => table.table.as_of(&AsOf::Tag(name)).await?.snapshot_id(),
                _ => None,
            };
            let id = id.ok_or_else(|| Error::invalid("set_current_snapshot takes either snapshot_id or ref"))?;
            let changed = change_history(planner, &table, move |table| async move { table.try_set_current(id).await });
            vec![current_id, changed.await?.snapshot_id()]
        }
        Procedure::CreateTag => {
            let tag: Arc<str> = arguments.required("tag", Arguments::text)?.into();
            check_ref_name(RefKind::Tag, &tag)?;
            let id = arguments.id("snapshot")?.or(current_id);
            let id = id.ok_or_else(|| Error::invalid(format!("{} has no snapshot to tag", table.address)))?;
            let create = move |table: TableRef| {
                let tag = tag.clone();
                async move { table.try_create_tag(&tag, id).await }
            };
            change_history(planner, &table, create).await?;
            vec![Some(id)]
        }
        Procedure::DeleteTag => {
            let tag: Arc<str> = arguments.required("tag", Arguments::text)?.into();
            let delete = move |table: TableRef| {
                let tag = tag.clone();
                async move { table.try_delete_tag(&tag).await }
            };
            vec![change_history(planner, &table, delete).await?.snapshot_id()]
        }
        Procedure::RegisterTable => vec![current_id],
        Procedure::AddFiles => {
            let source = arguments.required("source_table", Arguments::text)?;
            // Spark writes the path as the table `parquet`.`path`.
            let path = source.strip_prefix("`parquet`.`").and_then(|path| path.strip_suffix('`')).unwrap_or(&source);
            let counts =
                crate::files::read::load(planner, &table, vec![path.into()], arguments.options("options")?).await?;
            counts.map(|count| count.try_into().ok()).into()
        }
    };
    let columns = numbers.into_iter().map(|number| Arc::new(Int64Array::from(vec![number])) as ArrayRef);
    Ok(RecordBatch::try_new(schema(call)?, columns.collect())?)
}

pub(crate) async fn expire(planner: &Planner, table: &OpenTable, mut request: ExpireRequest) -> Result<Expired> {
    let _lock = table.address.locks.history_lock(&planner.process).await?;
    let latest = table::refresh(&table.table).await?;
    request.in_use = table.address.locks.snapshots_in_use().await;
    let expire = async move { maintenance::expire_snapshots(&latest, &request).await };
    planner.engine.run_to_completion(&planner.process, expire).await
}

/// Returns the table's state afterwards.
async fn change_history<F, Fut>(planner: &Planner, table: &OpenTable, attempt: F) -> Result<TableRef>
where
    F: FnMut(TableRef) -> Fut + Send + 'static,
    Fut: Future<Output = Result<Attempt>> + Send,
{
    let _locks = table.address.locks.history_and_write_lock(&planner.process).await?;
    let latest = table::refresh(&table.table).await?;
    let latest_id = latest.snapshot_id();
    let change = async move {
        table::update(&latest, attempt).await?;
        latest.reload().await
    };
    let changed = planner.engine.run_to_completion(&planner.process, change).await?;
    // A rollback can bring back rows that other engines see only once they are compacted.
    if changed.snapshot_id() != latest_id {
        compact::compact_pending(planner, table).await;
    }
    Ok(changed)
}

async fn register_table(
    engine: &Engine,
    session: &Session,
    name: &boathouse_sql::Name,
    arguments: &Arguments<'_>,
) -> Result<()> {
    session.grants.require(Role::Admin, "register_table")?;
    let (address, exists) = names::permanent_address(engine, session, name).await?.respelled().await??;
    if exists {
        return Err(address.taken());
    }
    address.check_new_name()?;
    let metadata_file = arguments.required("metadata_file", Arguments::text)?;
    address.catalog.tables.register_table(&address.name, &metadata_file, arguments.flag("moved")?).await
}
