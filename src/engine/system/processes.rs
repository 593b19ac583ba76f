//! SHOW PROCESSLIST and KILL QUERY.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use sqlparser::ast::Expr;

use crate::Process;
use crate::planning::Planner;
use crate::planning::constants::as_text;

pub(crate) fn schema() -> SchemaRef {
    use DataType::{Int64, Utf8};
    let columns =
        [("id", Int64), ("user", Utf8), ("state", Utf8), ("elapsed_ms", Int64), ("memory_bytes", Int64), ("sql", Utf8)];
    Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
}

pub(crate) fn show_processes(planner: &Planner) -> Result<RecordBatch> {
    planner.process.enter(crate::process::ProcessState::Running);
    let all = planner.engine.processes.visible_to(&planner.session);
    let numbers = |of: fn(&Process) -> Option<i64>| Arc::new(all.iter().map(|it| of(it)).collect::<Int64Array>());
    let texts = |of: fn(&Process) -> Option<String>| Arc::new(all.iter().map(|it| of(it)).collect::<StringArray>());
    let columns: Vec<ArrayRef> = vec![
        numbers(|process| Some(process.id)),
        texts(|process| Some(process.session.user().into())),
        texts(|process| Some(format!("{:?}", process.state()).to_lowercase())),
        numbers(|process| process.started_at.elapsed().as_millis().try_into().ok()),
        numbers(|process| process.memory.own_bytes().try_into().ok()),
        texts(Process::sql),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

pub(crate) async fn kill_query(planner: &mut Planner, id: &Expr) -> Result<()> {
    let number = as_text(&planner.constant(id).await?).and_then(|text| text.parse().ok());
    let id = number.ok_or_else(|| Error::invalid(format!("KILL QUERY takes an id from SHOW PROCESSLIST, not {id}")))?;
    planner.engine.processes.kill(id, &planner.session)
}
