//! Merges the rows that one write has for a key, so that the table reads as if each had been its own commit.
//!
//! A file holds a key once. But some rows cannot be merged before the stored ones are known: a delete and then an insert
//! must reset a sum, and one row would add to it. Those stay apart, in layers that become files of their own.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use boathouse_base::error::Result;

use super::aggregate::Retraction;
use super::function::Engine;
use super::merged_row::Cell;
use super::order::{Origin, SortedBatch, Version, chained, in_order};
use super::step::Step;
use super::{MergeFunction, TOMBSTONE, UPDATE_BEFORE};

/// Beyond this many, a key's oldest rows are merged as Java's write buffer merges all.
const MAX_LAYERS: usize = 16;

/// Rows in key order, and the layer that they belong to. Layer 0 is the oldest.
pub type Layer = (usize, RecordBatch);

pub struct Layers {
    function: Arc<MergeFunction>,
    /// Whether the table may hold older rows of these keys.
    has_older_rows: bool,
    /// The last key so far, with a row for each layer. The next batch may have more of it.
    last_key: Option<RecordBatch>,
}

impl Layers {
    pub fn new(function: Arc<MergeFunction>, has_older_rows: bool) -> Self {
        Self { function, has_older_rows, last_key: None }
    }

    /// `rows` are [for storage](MergeFunction::for_storage) and in key order, and their sequence numbers ascend.
    pub fn push(&mut self, rows: RecordBatch) -> Result<Vec<Layer>> {
        let prepare = |rows| self.function.prepare(rows, Origin::of_write());
        let batches: Vec<_> =
            self.last_key.iter().cloned().chain([rows.clone()]).map(prepare).collect::<Result<_>>()?;
        let parts: Vec<_> = batches.iter().map(SortedBatch::whole).collect();
        if chained(&parts).is_some() {
            let last = rows.num_rows() - 1;
            let earlier = self.last_key.replace(rows.slice(last, 1));
            return Ok(earlier.into_iter().chain([rows.slice(0, last)]).map(|rows| (0, rows)).collect());
        }
        let mut step = self.function.step(&parts);
        if matches!(&self.function.engine, Engine::PartialUpdate(engine) if !engine.has_groups) {
            // It has no effect on a stored row, and merged with another it would turn into a delete.
            step.versions.retain(|version| version.kind != UPDATE_BEFORE);
        }
        let (mut layers, mut last_key) = (Vec::<Vec<_>>::new(), Vec::new());
        for key in step.keys() {
            layers.resize(layers.len().max(last_key.len()), Vec::new());
            layers.iter_mut().zip(last_key.drain(..)).for_each(|(layer, versions)| layer.push(versions));
            self.divide(&step, key, &mut last_key)?;
        }
        self.last_key = Some(self.function.rows_of(&step, &last_key)?).filter(|rows| rows.num_rows() > 0);
        layers.iter().enumerate().map(|(layer, lists)| Ok((layer, self.function.rows_of(&step, lists)?))).collect()
    }

    pub fn finish(&mut self) -> Vec<Layer> {
        let rows = self.last_key.take();
        rows.iter().flat_map(|rows| (0..rows.num_rows()).map(|layer| (layer, rows.slice(layer, 1)))).collect()
    }

    /// Cuts a key's versions into the lists that may be merged.
    fn divide<'a>(
        &self,
        step: &Step<'_>,
        mut key: &'a [Version<'a>],
        lists: &mut Vec<&'a [Version<'a>]>,
    ) -> Result<()> {
        let function = &self.function;
        let combines = matches!(function.engine, Engine::PartialUpdate(_) | Engine::Aggregation(_));
        let may_interleave = function.may_interleave();
        if !combines
            || !self.has_older_rows
            || key.len() == 1
            || !(may_interleave || key.iter().any(Version::is_retraction))
        {
            lists.push(key);
            return Ok(());
        }
        let removes = |version: &Version<'_>| version.kind == TOMBSTONE && function.deletes_remove_rows();
        key = &key[key.iter().rposition(removes).filter(|_| !may_interleave).unwrap_or(0)..];
        let mut stands_alone = Vec::from_iter(key.iter().map(|version| may_interleave || removes(version)));
        let retractions = || (0..key.len()).filter(|&index| key[index].is_retraction() && !removes(&key[index]));
        match &function.engine {
            Engine::Aggregation(engine) if retractions().next().is_some() => {
                for (position, aggregator) in &engine.aggregators {
                    let has_value = |index: &usize| !step.columns[*position].is_null(&Cell::Stored(key[*index].place));
                    match aggregator.retraction()? {
                        Retraction::Ignored | Retraction::Merges => {}
                        Retraction::Clears => {
                            let last = (0..key.len()).rfind(has_value).filter(|&index| key[index].is_retraction());
                            last.into_iter().for_each(|index| stands_alone[index] = true);
                        }
                        Retraction::NeedsOlder => {
                            retractions().filter(has_value).for_each(|index| stands_alone[index] = true)
                        }
                    }
                }
            }
            _ => retractions().for_each(|index| stands_alone[index] = true),
        }
        let cuts = (1..key.len()).rev().filter(|&index| stands_alone[index - 1] || stands_alone[index]);
        let mut end = key.len();
        for start in cuts.take(MAX_LAYERS - 1).chain([0]) {
            lists.push(&key[start..end]);
            end = start;
        }
        lists.reverse();
        Ok(())
    }
}

impl MergeFunction {
    /// Whether a stored row may belong between two later ones, so that those cannot be combined without it.
    pub fn may_interleave(&self) -> bool {
        self.order.has_user_sequence()
            || matches!(&self.engine, Engine::PartialUpdate(engine) if engine.depends_on_late_rows())
    }

    /// `rows`, which are in key order, with each key's in the order in which they are merged.
    pub fn in_merge_order(&self, rows: RecordBatch) -> Result<RecordBatch> {
        if !self.order.has_user_sequence() {
            return Ok(rows);
        }
        let batch = self.prepare(rows, Origin::of_write())?;
        let order = UInt32Array::from_iter_values(in_order(&[batch.whole()]).iter().map(|it| it.place.1 as u32));
        Ok(take_record_batch(&batch.rows, &order)?)
    }
}
