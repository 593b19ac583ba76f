//! Where a rollback or a fast-forward takes a branch.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_sql::Call;
use boathouse_table::{AsOf, RefKind, TableRef, update};
use parking_lot::Mutex;

use super::arguments::Arguments;
use crate::ddl::refs::check_ref_name;
use crate::names::OpenTable;
use crate::planning::Planner;
use crate::planning::time_travel::snapshot_or_tag;

/// A `version` is a snapshot id or a tag, as in `FOR VERSION AS OF`.
pub(super) fn rollback_point(call: &Call, arguments: &Arguments<'_>) -> Result<AsOf> {
    match (arguments.text("version")?, arguments.id("snapshot_id")?, arguments.text("tag")?) {
        (Some(version), None, None) => Ok(snapshot_or_tag(version)),
        (None, None, Some(tag)) => Ok(AsOf::Tag(tag)),
        (None, Some(id), None) => Ok(AsOf::Snapshot(id)),
        _ if call.procedure == "rollback" => Err(Error::invalid("rollback takes one of version, snapshot_id and tag")),
        _ => arguments.required("snapshot_id", Arguments::id).map(AsOf::Snapshot),
    }
}

pub(super) async fn snapshot_at(table: &OpenTable, point: AsOf) -> Result<i64> {
    if let AsOf::Snapshot(id) = point {
        return Ok(id);
    }
    table.table.as_of(&point).await?.snapshot_id().ok_or_else(|| Error::internal("an earlier state has no snapshot"))
}

pub(super) fn fast_forward_schema() -> SchemaRef {
    let id = |name| Field::new(name, DataType::Int64, true);
    Arc::new(Schema::new(vec![
        Field::new("branch_updated", DataType::Utf8, true),
        id("previous_ref"),
        id("updated_ref"),
    ]))
}

pub(super) async fn fast_forward(
    planner: &Planner,
    table: &OpenTable,
    arguments: &Arguments<'_>,
) -> Result<RecordBatch> {
    let (branch, to) = (&arguments.required("branch", Arguments::text)?, &arguments.required("to", Arguments::text)?);
    check_ref_name(RefKind::Branch, branch)?;
    let _locks = table.address.locks.history_and_write_lock(&planner.process).await?;
    // The result tells of the attempt that committed, whatever other servers do afterwards.
    let (latest, ids) = (table.refreshed().await?, &Mutex::new([None; 2]));
    let attempt = |current: TableRef| async move {
        let refs = current.refs().await?;
        *ids.lock() = [branch, to].map(|name| refs.iter().find(|it| it.name == *name)?.snapshot_id);
        current.try_fast_forward(branch, to).await
    };
    planner.engine.run_to_completion(&planner.process, update(&latest.table, attempt)).await?;
    let [previous, updated] = ids.lock().map(|id| Arc::new(Int64Array::from(vec![id])));
    let name = Arc::new(StringArray::from(vec![branch.as_str()]));
    Ok(RecordBatch::try_new(fast_forward_schema(), vec![name, previous, updated])?)
}
