//! `enable_schema_evolution`: an ingest adds the columns that its table lacks.

use std::sync::Arc;

use arrow::datatypes::Fields;
use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_base::schema::find_field;
use boathouse_query::plan::Target;
use boathouse_sql::{Alteration, Column, Name};
use futures::TryStreamExt;

use super::conversion::Conversion;
use super::ingest::{ClientRows, definition_for, spooled};
use crate::ddl::alter::alter_open_table;
use crate::names::OpenTable;
use crate::planning::Planner;
use crate::transaction::before_ddl;

/// The columns commit before the rows, so every row is tried first: a bad one leaves the table as it was.
pub(super) async fn add_columns(
    planner: &mut Planner,
    table: OpenTable,
    rows: ClientRows,
) -> Result<(OpenTable, ClientRows)> {
    let mut evolved = table.table.definition().clone();
    let new = rows.schema.fields().iter().filter(|field| find_field(&evolved.fields, field.name()).is_none());
    let new = definition_for(&arrow::datatypes::Schema::new(new.cloned().collect::<Fields>()))?.fields;
    if new.is_empty() {
        return Ok((table, rows));
    }
    evolved.fields.extend(new.clone());
    let conversion = Arc::new(Conversion::new(Target::new(&evolved, &planner.settings), &rows.schema)?);
    let rows = spooled(&planner.engine, rows).await?;
    let (mut batches, mut row_number) = (rows.stream()?, 1);
    while let Some(batch) = batches.try_next().await? {
        let conversion = conversion.clone();
        row_number += cpu::run(move || conversion.apply(&batch, row_number)).await?.num_rows() as u64;
    }

    let add = |field: boathouse_base::schema::Field| {
        let column = Column {
            name: Name(vec![field.name]),
            data_type: Some(field.data_type),
            nullable: None,
            default: None,
            comment: None,
            place: None,
        };
        Alteration::AddColumn { column, if_not_exists: true }
    };
    let changes: Vec<_> = new.into_iter().map(add).collect();
    before_ddl(planner, Some(&table.address)).await?;
    planner.engine.run_to_completion(&planner.process, alter_open_table(planner, &table, &changes)).await?;
    planner.process.enter(crate::process::ProcessState::Running);
    Ok((table.refreshed().await?, rows))
}
