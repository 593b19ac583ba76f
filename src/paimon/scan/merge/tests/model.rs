//! Each merge engine against a plain model, however the rows are dealt into runs and batches and whatever is selected.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::super::value::Value;
use super::super::{INSERT, TOMBSTONE, UPDATE_AFTER, UPDATE_BEFORE};
use super::{Row, Table};

/// The columns are `g`, `a`, `b` and `c`.
#[derive(Clone, Copy, Debug)]
struct Change {
    values: [Option<i64>; 4],
    sequence: i64,
    kind: i8,
}

impl Change {
    fn retracts(&self) -> bool {
        matches!(self.kind, UPDATE_BEFORE | TOMBSTONE)
    }

    fn row(&self, key: i64) -> Row {
        let values = [Some(key)].into_iter().chain(self.values).chain([Some(self.sequence), Some(self.kind.into())]);
        values.map(|value| value.map_or(Value::Null, Value::Integer)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    Deduplicate,
    FirstRow,
    Partial,
    PartialRemoving,
    /// `g` is the sequence of `a`, and of the sum `b`.
    Grouped,
    GroupedRemoving,
    /// `a` is a sum, and `b` a maximum that ignores retractions.
    Aggregation,
    AggregationRemoving,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    engine: Engine,
    ignores_deletes: bool,
    /// Whether the `sequence.field`, `g`, descends, if there is one.
    descends: Option<bool>,
}

impl Setup {
    fn options(self) -> Vec<(&'static str, &'static str)> {
        let (partial, aggregation) = (("merge-engine", "partial-update"), ("merge-engine", "aggregation"));
        let grouped = [partial, ("fields.g.sequence-group", "a,b"), ("fields.b.aggregate-function", "sum")];
        let functions = [aggregation, ("fields.a.aggregate-function", "sum"), ("fields.b.aggregate-function", "max")];
        let mut options = match self.engine {
            Engine::Deduplicate => vec![],
            Engine::FirstRow => vec![("merge-engine", "first-row")],
            Engine::Partial => vec![partial],
            Engine::PartialRemoving => vec![partial, ("partial-update.remove-record-on-delete", "true")],
            Engine::Grouped => grouped.into(),
            Engine::GroupedRemoving => {
                [&grouped[..], &[("partial-update.remove-record-on-sequence-group", "g")]].concat()
            }
            Engine::Aggregation | Engine::AggregationRemoving => {
                let removes = if self.engine == Engine::Aggregation { "false" } else { "true" };
                let more = [("fields.b.ignore-retract", "true"), ("aggregation.remove-record-on-delete", removes)];
                [&functions[..], &more].concat()
            }
        };
        options.extend(self.ignores_deletes.then_some(("ignore-delete", "true")));
        options.extend(self.descends.map(|_| ("sequence.field", "g")));
        options.extend((self.descends == Some(true)).then_some(("sequence.field.sort-order", "descending")));
        options
    }

    /// What one key becomes. An error is a retraction that the engine cannot apply.
    fn model(self, mut changes: Vec<Change>) -> Result<Option<Change>, ()> {
        let user_order =
            |change: &Change| self.descends.and_then(|down| change.values[0].map(|g| if down { -g } else { g }));
        changes.sort_by_key(|change| (user_order(change), change.sequence));
        let is_alone = changes.len() == 1;
        let aggregates = matches!(self.engine, Engine::Aggregation | Engine::AggregationRemoving);
        changes.retain(|change| aggregates || !(self.ignores_deletes && change.retracts()));
        let (Some(&first), Some(&last)) = (changes.first(), changes.last()) else { return Ok(None) };
        match self.engine {
            _ if is_alone => return Ok(Some(last)),
            Engine::Deduplicate => return Ok(Some(last)),
            Engine::FirstRow | Engine::Partial if changes.iter().any(Change::retracts) => return Err(()),
            Engine::FirstRow => return Ok(Some(first)),
            _ => {}
        }
        let mut row = if first.retracts() && !aggregates { first.values } else { [None; 4] };
        let mut is_removed = false;
        for change in &changes {
            let ([g, a, b, c], [old_g, old_a, old_b, old_c]) = (change.values, row);
            let sign = if change.retracts() { -1 } else { 1 };
            let sum = |old: Option<i64>, new: Option<i64>| new.map(|new| old.unwrap_or(0) + sign * new).or(old);
            let kept = |new: Option<i64>| new.filter(|_| !change.retracts());
            let last_non_null = |old, new: Option<i64>| if new.is_some() { kept(new) } else { old };
            let is_current = g.is_some() && g >= old_g;
            let removes = matches!(self.engine, Engine::PartialRemoving | Engine::AggregationRemoving);
            is_removed =
                change.kind == TOMBSTONE && (removes || (self.engine == Engine::GroupedRemoving && is_current));
            row = match self.engine {
                _ if is_removed => change.values,
                Engine::Grouped | Engine::GroupedRemoving => {
                    let (g_now, a_now) = if is_current { (g, kept(a)) } else { (old_g, old_a) };
                    [g_now, a_now, sum(old_b, g.and(b)), kept(c).or(old_c)]
                }
                _ if aggregates => {
                    let g_now = if self.descends.is_some() { kept(g) } else { last_non_null(old_g, g) };
                    [g_now, sum(old_a, a), old_b.max(kept(b)), last_non_null(old_c, c)]
                }
                _ => [kept(g).or(old_g), kept(a).or(old_a), kept(b).or(old_b), kept(c).or(old_c)],
            };
        }
        let is_live = !is_removed && (aggregates || !changes.iter().all(Change::retracts));
        Ok(Some(Change { values: row, sequence: last.sequence, kind: if is_live { INSERT } else { TOMBSTONE } }))
    }
}

fn setups() -> impl Strategy<Value = Setup> {
    use Engine::*;
    let engines =
        [Deduplicate, FirstRow, Partial, PartialRemoving, Grouped, GroupedRemoving, Aggregation, AggregationRemoving];
    (select(engines.to_vec()), any::<bool>(), any::<Option<bool>>())
        .prop_map(|(engine, ignores_deletes, descends)| Setup { engine, ignores_deletes, descends })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn every_engine_agrees_with_its_model(
        setup in setups(),
        writes in vec((
            0_i64..12,
            0_usize..4,
            prop::array::uniform4(prop::option::weighted(0.7, 0_i64..4)),
            select(vec![INSERT, INSERT, INSERT, UPDATE_AFTER, UPDATE_BEFORE, TOMBSTONE]),
        ), 0..40),
        batch_rows in prop::array::uniform4(1_usize..9),
        wanted in subsequence((0..7).collect::<Vec<_>>(), 0..=7).prop_shuffle(),
    ) {
        let (mut keys, mut runs) = (BTreeMap::<i64, Vec<Change>>::new(), [const { Vec::new() }; 4]);
        for ((key, run, values, kind), sequence) in writes.into_iter().zip(0..) {
            let change = Change { values, sequence, kind };
            keys.entry(key).or_default().push(change);
            runs[run].push(change.row(key));
        }
        // A run may repeat a key, also across batches, as the sorted rows of a write do.
        runs.iter_mut().for_each(|run| run.sort());
        let runs = runs.iter().zip(batch_rows).map(|(run, length)| run.chunks(length).map(<[_]>::to_vec).collect());
        let table = Table::new(&["g", "a", "b", "c"].map(|name| (name, json!("INT"))), &setup.options());
        let merged = table.merge(runs.collect(), &wanted);

        let expected = keys.into_iter().map(|(key, changes)| Ok(setup.model(changes)?.map(|change| (key, change))));
        let expected = expected.collect::<Result<Vec<_>, ()>>().map(|rows| {
            let rows = rows.into_iter().flatten().filter(|(_, change)| wanted.contains(&6) || !change.retracts());
            rows.map(|(key, change)| wanted.iter().map(|&at| change.row(key)[at].clone()).collect()).collect::<Vec<Row>>()
        });
        prop_assert!(merged.as_ref().err().is_none_or(|error| error.to_string().contains("ignore-delete")), "{merged:?}");
        prop_assert_eq!(merged.map_err(drop), expected);
    }
}
