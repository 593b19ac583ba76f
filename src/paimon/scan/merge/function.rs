//! The merge function: the table's merge engine makes one row of the versions of each key.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::interleave;
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, arrow_schema};
use boathouse_datafile::read::ColumnPath;

use super::aggregation::Aggregation;
use super::merged_row::{Cell, Column, MergedRow, Place};
use super::order::{MergeOrder, Origin, Part, SortedBatch, Version, chained};
use super::partial_update::PartialUpdate;
use super::step::Step;
use super::value::Value;
use super::{INSERT, TOMBSTONE};
use crate::spec::schema::{Schema, row_kind_field, sequence_field};

pub struct MergeFunction {
    inputs: Arc<[Field]>,
    output: SchemaRef,
    /// This and the other positions are among the inputs.
    output_positions: Vec<usize>,
    kind_position: usize,
    pub(super) order: MergeOrder,
    pub(super) orders_by_snapshot: bool,
    pub(super) engine: Engine,
    has_whole_rows: bool,
    ignores_deletes: bool,
    keeps_retractions: bool,
}

pub(super) enum Engine {
    Deduplicate,
    FirstRow,
    PartialUpdate(PartialUpdate),
    Aggregation(Aggregation),
}

/// The columns that a merge reads: those that are wanted, and those that it needs to work them out.
#[derive(Default)]
pub struct Inputs(Vec<Field>);

impl Inputs {
    pub fn position_of(&mut self, field: &Field) -> usize {
        self.0.iter().position(|input| input.id == field.id).unwrap_or_else(|| {
            // Some writers leave a tombstone's values NULL, whatever the schema says.
            self.0.push(field.clone().with_nullable(true));
            self.0.len() - 1
        })
    }

    pub fn contains(&self, field: &Field) -> bool {
        self.0.iter().any(|input| input.id == field.id)
    }
}

pub(super) fn merges_to_null(column: &str) -> Error {
    Error::invalid(format!("column '{column}' is NOT NULL, but merging a key's rows gives NULL"))
}

impl MergeFunction {
    /// Merges into rows of `fields`. Retractions are left out unless `row_kind_field` is among them.
    pub fn new(schema: &Schema, fields: &[Field]) -> Result<Self> {
        let (options, mut inputs) = (&schema.options, Inputs::default());
        let output_positions = fields.iter().map(|field| inputs.position_of(field)).collect();
        let engine = match options.merge_engine().as_str() {
            "deduplicate" => Engine::Deduplicate,
            "first-row" => Engine::FirstRow,
            "partial-update" => Engine::PartialUpdate(PartialUpdate::new(schema, &mut inputs)?),
            "aggregation" => Engine::Aggregation(Aggregation::new(schema, &mut inputs)?),
            other => {
                let refusal = format!("Boathouse cannot read a Paimon table with 'merge-engine' = '{other}'");
                return Err(Error::unsupported(refusal));
            }
        };
        Ok(Self {
            orders_by_snapshot: options.is_on("sequence.snapshot-ordering"),
            has_whole_rows: schema.needs_lookup(),
            keeps_retractions: inputs.contains(&row_kind_field()),
            order: MergeOrder::new(schema, &mut inputs)?,
            kind_position: inputs.position_of(&row_kind_field()),
            // Java's aggregation retracts whatever a file holds, since the option is for its writers.
            ignores_deletes: options.ignores_deletes() && !matches!(engine, Engine::Aggregation(_)),
            inputs: inputs.0.into(),
            output: arrow_schema(fields),
            output_positions,
            engine,
        })
    }

    /// Takes and gives rows as files hold them: the table's columns, the sequence number and the kind.
    pub fn for_storage(schema: &Schema) -> Result<Self> {
        let fields = schema.fields().iter().cloned().chain([sequence_field(), row_kind_field()]);
        // NOT NULL is the Parquet writer's to check, and to explain.
        Self::new(schema, &Vec::from_iter(fields.map(|field| field.with_nullable(true))))
    }

    /// One [for storage](Self::for_storage) that refuses an overflow, unless the table asks for Java's result.
    pub fn for_writes(schema: &Schema) -> Result<Self> {
        let mut function = Self::for_storage(schema)?;
        match &mut function.engine {
            Engine::Deduplicate | Engine::FirstRow => {}
            Engine::PartialUpdate(engine) => engine.check_writes(),
            Engine::Aggregation(engine) => engine.aggregators.iter_mut().for_each(|(_, it)| it.check_writes()),
        }
        Ok(function)
    }

    /// Whether a key's newer rows could overflow if they were combined without its older ones.
    pub fn may_overflow_apart(&self) -> bool {
        match &self.engine {
            Engine::Deduplicate | Engine::FirstRow => false,
            Engine::PartialUpdate(engine) => engine.members().filter_map(|(_, it)| it).any(|it| it.minds_grouping()),
            Engine::Aggregation(engine) => engine.aggregators.iter().any(|(_, it)| it.minds_grouping()),
        }
    }

    pub fn output(&self) -> SchemaRef {
        self.output.clone()
    }

    /// Passes `paths` through, as further columns of the inputs and the output. Only for deduplicate and first-row.
    pub fn carrying(mut self, paths: &[ColumnPath]) -> Self {
        self.output_positions.extend(self.inputs.len()..self.inputs.len() + paths.len());
        self.output =
            Arc::new(ArrowSchema::new([&self.output.fields()[..], &ColumnPath::schema(paths).fields()[..]].concat()));
        self
    }

    /// The columns that [`Self::prepare`] takes.
    pub fn inputs(&self) -> Arc<[Field]> {
        self.inputs.clone()
    }

    /// `rows` are in key order.
    pub fn prepare(&self, rows: RecordBatch, origin: Origin) -> Result<SortedBatch> {
        self.order.prepare(rows, origin)
    }

    /// Merges some rows of each batch, among which are all the versions of their keys.
    pub fn merge(&self, parts: &[Part<'_>], batch_rows: usize) -> Result<Vec<RecordBatch>> {
        if let Some(parts) = chained(parts) {
            let project = |(batch, rows): Part<'_>| {
                let columns = self.output_positions.iter().map(|&position| batch.rows.column(position));
                self.batch(columns.map(|column| column.slice(rows.start, rows.len())).collect(), rows.len())
            };
            return parts.into_iter().map(project).collect();
        }
        let step = Step::new(parts, self.has_whole_rows);
        self.merge_each(step.keys(), &step.columns, batch_rows)
    }

    /// A step for [`Self::rows_of`], without the versions that the engine skips.
    pub(super) fn step<'a>(&self, parts: &'a [Part<'a>]) -> Step<'a> {
        let mut step = Step::new(parts, self.has_whole_rows);
        step.versions.retain(|version| !self.skips(version));
        step
    }

    fn skips(&self, version: &Version<'_>) -> bool {
        self.ignores_deletes && version.is_retraction()
    }

    /// One row for each list of a key's versions, from a function [for storage](Self::for_storage).
    pub(super) fn rows_of(&self, step: &Step<'_>, lists: &[&[Version<'_>]]) -> Result<RecordBatch> {
        let rows = self.merge_each(lists.iter().copied(), &step.columns, usize::MAX)?.pop();
        let rows = rows.unwrap_or_else(|| RecordBatch::new_empty(self.output.clone()));
        if rows.num_rows() == lists.len() { Ok(rows) } else { Err(Error::internal("a merge lost a key")) }
    }

    fn merge_each<'a>(
        &self,
        keys: impl Iterator<Item = &'a [Version<'a>]> + Clone,
        columns: &[Column<'_>],
        batch_rows: usize,
    ) -> Result<Vec<RecordBatch>> {
        let counts = |version: &&Version<'_>| !self.skips(version);
        let winners: Vec<_> = match &self.engine {
            Engine::Deduplicate => self.places(keys.filter_map(|versions| versions.iter().rfind(counts))),
            Engine::FirstRow
                if keys.clone().any(|key| key.len() > 1 && key.iter().filter(counts).any(Version::is_retraction)) =>
            {
                return Err(Error::invalid(
                    "the merge engine first-row met a delete, which it cannot apply. \
                     Set 'ignore-delete' = 'true' to skip such rows.",
                ));
            }
            Engine::FirstRow => self.places(keys.filter_map(|versions| versions.iter().find(counts))),
            Engine::PartialUpdate(engine) => {
                let fold = |row: &mut MergedRow<'_>, versions: &[Version<'_>]| {
                    engine.fold(row, versions.iter().filter(counts))
                };
                return self.combine(keys, columns, batch_rows, fold);
            }
            Engine::Aggregation(engine) => {
                return self.combine(keys, columns, batch_rows, |row, versions| engine.fold(row, versions));
            }
        };
        let gather = |places: &[Place]| {
            let gathered = self.output_positions.iter().map(|&position| interleave(&columns[position].0, places));
            self.batch(gathered.collect::<Result<_, _>>()?, places.len())
        };
        winners.chunks(batch_rows).map(gather).collect()
    }

    fn places<'a>(&self, winners: impl Iterator<Item = &'a Version<'a>>) -> Vec<Place> {
        winners.filter(|row| self.keeps_retractions || !row.is_retraction()).map(|row| row.place).collect()
    }

    /// For the engines whose rows take each column from a different version. `fold` says whether the key lives.
    fn combine<'a>(
        &self,
        keys: impl Iterator<Item = &'a [Version<'a>]>,
        columns: &[Column<'_>],
        batch_rows: usize,
        fold: impl Fn(&mut MergedRow<'_>, &[Version<'_>]) -> Result<bool>,
    ) -> Result<Vec<RecordBatch>> {
        let (mut keys, mut row, mut batches) = (keys.peekable(), MergedRow::new(columns), Vec::new());
        while keys.peek().is_some() {
            let (mut cells, mut row_count) = (vec![Vec::new(); columns.len()], 0);
            for versions in keys.by_ref().take(batch_rows) {
                let last = versions.iter().rfind(|version| !self.skips(version));
                let Some(last) = last else { continue };
                row.start(last.place);
                // As in Java, a key's only version is its row, and no aggregate function sees it.
                let mut is_live = !last.is_retraction();
                if versions.len() > 1 {
                    is_live = fold(&mut row, versions)?;
                    let kind = if is_live { INSERT } else { TOMBSTONE };
                    row.cells[self.kind_position] = Cell::Computed(Value::Integer(kind.into()));
                }
                if is_live || self.keeps_retractions {
                    cells.iter_mut().zip(&mut row.cells).for_each(|(column, cell)| column.push(std::mem::take(cell)));
                    row_count += 1;
                }
            }
            if row_count > 0 {
                let gathered = self.output_positions.iter().map(|&position| columns[position].gather(&cells[position]));
                batches.push(self.batch(gathered.collect::<Result<_>>()?, row_count)?);
            }
        }
        Ok(batches)
    }

    fn batch(&self, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
        let mut fields = self.output.fields().iter().zip(&columns);
        if let Some((field, _)) = fields.find(|(field, column)| !field.is_nullable() && column.null_count() > 0) {
            return Err(merges_to_null(field.name()));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        Ok(RecordBatch::try_new_with_options(self.output.clone(), columns, &options)?)
    }
}
