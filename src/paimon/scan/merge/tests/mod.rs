//! The merge, from sorted runs in memory to rows.

mod functions;
mod model;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, arrow_schema};
use boathouse_datafile::read::BatchStream;
use datafusion_execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::function::MergeFunction;
use super::value::{Value, to_array};
use super::{INSERT, Origin, TOMBSTONE, UPDATE_BEFORE, runs};
use crate::spec::schema::{Schema, row_kind_field, sequence_field};

/// The table's columns, and then the sequence number and the kind.
type Row = Vec<Value>;

/// A table whose key is its first column, `k`.
struct Table {
    schema: Arc<Schema>,
    fields: Vec<Field>,
    pool: Arc<dyn MemoryPool>,
}

impl Table {
    fn new(columns: &[(&str, serde_json::Value)], options: &[(&str, &str)]) -> Self {
        let columns = [&[("k", json!("INT"))], columns].concat();
        let fields =
            columns.iter().zip(0..).map(|((name, data_type), id)| json!({"id": id, "name": name, "type": data_type}));
        let file = json!({
            "version": 3, "id": 0, "fields": fields.collect::<Vec<_>>(), "highestFieldId": 99, "partitionKeys": [],
            "primaryKeys": ["k"], "options": options.iter().copied().collect::<std::collections::HashMap<_, _>>(),
        });
        let schema = Schema::new(serde_json::from_value(file).unwrap()).unwrap();
        let fields = [schema.fields(), &[sequence_field(), row_kind_field()]].concat();
        Self { schema, fields, pool: Arc::new(GreedyMemoryPool::new(4 << 20)) }
    }

    /// Each run is a list of batches, and `wanted` are positions in a [`Row`].
    fn stream(&self, runs: Vec<Vec<Vec<Row>>>, wanted: &[usize]) -> Result<BatchStream> {
        let wanted: Vec<_> = wanted.iter().map(|&position| self.fields[position].clone()).collect();
        let function = Arc::new(MergeFunction::new(&self.schema, &wanted)?);
        let batch = |rows: Vec<Row>| {
            let column = |input: &Field| {
                let position = self.fields.iter().position(|field| field.id == input.id).unwrap();
                to_array(&rows.iter().map(|row| &row[position]).collect::<Vec<_>>(), &input.data_type.to_arrow())
                    .unwrap()
            };
            let inputs = function.inputs();
            function.prepare(
                RecordBatch::try_new(arrow_schema(&inputs), inputs.iter().map(column).collect())?,
                Origin { location: "f".into(), ..Origin::of_write() },
            )
        };
        let runs =
            runs.into_iter().map(|run| stream::iter(run.into_iter().map(batch).collect::<Vec<_>>()).boxed()).collect();
        Ok(runs::merge(function, runs, BatchSize { batch_rows: 5, ..BatchSize::DEFAULT }, &self.pool))
    }

    fn merge(&self, runs: Vec<Vec<Vec<Row>>>, wanted: &[usize]) -> Result<Vec<Row>> {
        static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
            std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
        let _inside = RUNTIME.enter();
        let batches: Vec<_> = block_on(self.stream(runs, wanted)?.try_collect())?;
        let rows = batches.into_iter().map(arrow::array::StructArray::from);
        let rows = rows.flat_map(|rows| (0..rows.len()).map(move |row| Value::of(&rows, row).map(Value::into_items)));
        rows.collect()
    }
}

fn inserts(keys: impl IntoIterator<Item = i64>) -> Vec<Row> {
    keys.into_iter().map(|key| [key, 0, INSERT.into()].map(Value::Integer).into()).collect()
}

#[tokio::test]
async fn the_pool_is_charged_for_the_batches_in_flight_alone() {
    let table = Table::new(&[], &[]);
    let run: Vec<_> = (0..50).map(|batch| inserts(batch * 200..(batch + 1) * 200)).collect();
    let (mut merged, mut peak_bytes) = (table.stream(vec![run.clone(), run], &[0]).unwrap(), 0);
    while merged.try_next().await.unwrap().is_some() {
        peak_bytes = peak_bytes.max(table.pool.reserved());
    }
    assert!((5_000..40_000).contains(&peak_bytes), "{peak_bytes}");
    assert_eq!(table.pool.reserved(), 0);
}

#[test]
fn a_merge_that_cannot_fit_the_limit_says_so() {
    let table = Table { pool: Arc::new(GreedyMemoryPool::new(50_000)), ..Table::new(&[], &[]) };
    let error = table.merge(vec![vec![inserts(0..200)]; 40], &[0]).unwrap_err();
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("merging 40 overlapping"), "{error}");
}

#[test]
fn of_two_rows_with_one_sequence_number_the_retraction_is_older() {
    let run = |kind: i8| vec![vec![[1, 0, 7, kind.into()].map(Value::Integer).to_vec()]];
    for options in [&[][..], &[("sequence.field", "a")]] {
        for kinds in [[INSERT, TOMBSTONE], [TOMBSTONE, INSERT], [INSERT, UPDATE_BEFORE]] {
            let merged = Table::new(&[("a", json!("INT"))], options).merge(kinds.map(run).into(), &[0]).unwrap();
            assert_eq!(merged, [[Value::Integer(1)]], "{options:?} {kinds:?}");
        }
    }
}

#[test]
fn keys_out_of_order_are_an_error_within_a_batch_and_between_two() {
    for run in [vec![inserts([2, 1])], vec![inserts([1, 3]), inserts([2])]] {
        let error = Table::new(&[], &[]).merge(vec![run], &[0]).unwrap_err();
        assert!(error.to_string().contains("file f: its rows are not in key order"), "{error}");
    }
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let aggregation = ("merge-engine", "aggregation");
    let partial = ("merge-engine", "partial-update");
    for (options, words) in [
        (&[("merge-engine", "newest")][..], "'merge-engine' = 'newest'"),
        (&[("sequence.field", "b")], "'sequence.field' names 'b'"),
        (&[("sequence.field.sort-order", "up")], "'sequence.field.sort-order' is 'up'"),
        (
            &[aggregation, ("fields.a.aggregate-function", "median")],
            "column 'a': Boathouse does not have the aggregate",
        ),
        (&[aggregation, ("fields.a.aggregate-function", "listagg")], "'listagg' does not take the type INT"),
        (&[partial, ("fields.a.aggregate-function", "sum")], "'sum' only in a sequence group"),
        (&[partial, ("fields.g.sequence-group", "a")], "names 'g'"),
    ] {
        let error = Table::new(&[("a", json!("INT"))], options).merge(Vec::new(), &[1]).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
