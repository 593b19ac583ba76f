//! CREATE, REPLACE and DROP of branches and tags.

use boathouse_base::error::{Error, Result};
use boathouse_sql::SetRef;
use boathouse_table::{Attempt, RefKind, TableRef, update};

use crate::names::OpenTable;
use crate::planning::Planner;

pub(super) async fn set_ref(planner: &Planner, table: &OpenTable, set: &SetRef) -> Result<()> {
    let SetRef { kind, ref name, creates, replaces, if_not_exists, snapshot_id, retention } = *set;
    check_ref_name(kind, name)?;
    let _locks = table.address.locks.history_and_write_lock(&planner.process).await?;
    let attempt = |current: TableRef| async move {
        let (exists, snapshot_id) = (has_ref(&current, kind, name).await?, snapshot_id.or(current.snapshot_id()));
        match exists {
            true if if_not_exists => Ok(Attempt::Committed),
            true if !replaces => {
                Err(Error::already_exists(format!("table {} already has a {kind} '{name}'", table.address)))
            }
            false if !creates => Err(no_ref(table, kind, name)),
            _ if snapshot_id.is_none() && (exists || kind == RefKind::Tag) => {
                Err(Error::invalid(format!("{} has no current snapshot for the {kind} '{name}'", table.address)))
            }
            _ => current.try_set_ref(kind, name, snapshot_id, retention).await,
        }
    };
    update(&table.refreshed().await?.table, attempt).await
}

pub(super) async fn drop_ref(
    planner: &Planner,
    table: &OpenTable,
    kind: RefKind,
    name: &str,
    if_exists: bool,
) -> Result<()> {
    let _locks = table.address.locks.history_and_write_lock(&planner.process).await?;
    let attempt = |current: TableRef| async move {
        match (has_ref(&current, kind, name).await?, kind) {
            (false, _) if if_exists => Ok(Attempt::Committed),
            (false, _) => Err(no_ref(table, kind, name)),
            (true, RefKind::Branch) => current.try_drop_branch(name).await,
            (true, RefKind::Tag) => current.try_delete_tag(name).await,
        }
    };
    update(&table.refreshed().await?.table, attempt).await
}

/// `FOR VERSION AS OF` must be able to find it.
pub(crate) fn check_ref_name(kind: RefKind, name: &str) -> Result<()> {
    match name.parse::<i64>() {
        Ok(_) => Err(Error::invalid(format!("the {kind} '{name}' would be taken for a snapshot id"))),
        Err(_) if name.is_empty() => Err(Error::invalid(format!("a {kind} needs a name"))),
        Err(_) => Ok(()),
    }
}

async fn has_ref(table: &TableRef, kind: RefKind, name: &str) -> Result<bool> {
    if kind == RefKind::Branch {
        table.check_has_branches()?;
    }
    Ok(table.refs().await?.iter().any(|it| it.kind() == kind && it.name == name))
}

fn no_ref(table: &OpenTable, kind: RefKind, name: &str) -> Error {
    Error::not_found(format!("table {} has no {kind} '{name}'", table.address))
}
