//! Watches the rows that an operator repeats: those of a join, a window, a scalar subquery, and those that are exploded.
//!
//! One large array, copied for each row of a batch, can take all of a machine's memory. No estimate foresees a value that
//! the query computes, so the plan stops when it meets one, and runs again with smaller batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{Array, AsArray, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{self, BatchSize, expanded_bytes};
use boathouse_datafile::read::BatchStream;
use boathouse_variant::is_variant;
use bytesize::ByteSize;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::Plan;
use super::checkpoints::is_join;
use super::node::{Bounded, Strategy};
use crate::binder::elements_of;

/// A batch may be this many times as large as planned, since the widest row is seldom repeated for all of it.
const TOLERANCE: usize = 32;

/// What a running plan and its statement tell each other. It is an extension of the session's config.
#[derive(Debug, Default)]
pub struct Restart {
    /// The batch size to run again with, or 0.
    batch_rows: AtomicUsize,
    is_forbidden: AtomicBool,
}

impl Restart {
    /// A plan in stages has none, and cannot restart.
    pub fn of(context: &TaskContext) -> Arc<Self> {
        let forbidden = || Arc::new(Self { is_forbidden: true.into(), ..Self::default() });
        context.session_config().get_extension().unwrap_or_else(forbidden)
    }

    pub fn batch_rows(&self) -> Option<usize> {
        Some(self.batch_rows.load(Ordering::Relaxed)).filter(|rows| *rows > 0)
    }

    /// The plan then goes on as long as a batch fits the whole memory limit.
    pub fn forbid(&self) {
        self.is_forbidden.store(true, Ordering::Relaxed);
    }
}

/// The columns of an input that are repeated, and the lists whose lengths say how often. With none it may be any number.
#[derive(Clone, Debug)]
pub(super) struct Repeated {
    columns: Vec<usize>,
    lists: Vec<usize>,
    /// As on a join's probe side, the rows are seldom repeated, and so no reason to fail.
    is_seldom: bool,
}

pub(super) fn watch_inputs(node: Plan) -> Result<Plan> {
    let mut lists = Vec::new();
    // A view is repeated without its bytes, until a function makes something of each. Most joins repeat few rows.
    let (watched, counts_views) = if let Some(unnest) = node.downcast_ref::<UnnestExec>() {
        lists.extend(unnest.list_column_indices().iter().map(|list| list.index_in_input_schema));
        (0..1, true)
    } else if node.is::<ScalarSubqueryExec>() {
        (1..usize::MAX, true)
    } else if is_join(&node) {
        if node.is::<CrossJoinExec>() { (0..1, true) } else { (0..2, false) }
    } else {
        return Ok(node);
    };
    let counts = |it: &DataType| {
        let is_view = matches!(it, DataType::Utf8View | DataType::BinaryView) || is_variant(it);
        (it.is_nested() || it.is_string() || it.is_binary()) && (counts_views || !is_view)
    };
    let watch = |(index, input): (usize, &Plan)| {
        let schema = input.schema();
        let columns =
            (0..schema.fields().len()).filter(|at| !lists.contains(at) && counts(schema.field(*at).data_type()));
        match Vec::from_iter(columns) {
            columns if columns.is_empty() || !watched.contains(&index) => input.clone(),
            columns => Bounded::over(
                input.clone(),
                Strategy::Repeated(Repeated { columns, lists: lists.clone(), is_seldom: index == 1 && is_join(&node) }),
            ),
        }
    };
    let inputs = node.children().into_iter().enumerate().map(watch).collect();
    Ok(replace_children_if_necessary(node, inputs)?)
}

impl Repeated {
    pub fn seldom(columns: Vec<usize>) -> Self {
        Self { columns, lists: Vec::new(), is_seldom: true }
    }

    pub fn run(self, input: BatchStream, context: Arc<TaskContext>) -> BatchStream {
        input.and_then(move |rows| std::future::ready(self.pass(rows, &context))).try_flatten().boxed()
    }

    fn pass(&self, rows: RecordBatch, context: &TaskContext) -> Result<BatchStream> {
        let BatchSize { batch_rows, batch_bytes, .. } = BatchSize::of(context);
        let (repeated, tolerated_bytes) = (rows.project(&self.columns)?, TOLERANCE * batch_bytes);
        let lists = Vec::from_iter(self.lists.iter().filter_map(|at| rows.column(*at).as_list_opt::<i32>()));
        let count = |row| lists.iter().map(|it| elements_of(it, row).len()).max().unwrap_or(batch_rows);
        let most = (0..rows.num_rows()).map(count).max().unwrap_or(0);
        // Each is a row, with its size and how often it is repeated.
        let mut wide = Vec::new();
        find_wide(&repeated, 0, tolerated_bytes / most.max(batch_rows), &mut wide);
        let wide = Vec::from_iter(wide.into_iter().map(|(row, size_bytes)| (row, size_bytes, count(row))));

        let widest_bytes = wide.iter().map(|(_, size_bytes, _)| *size_bytes).max().unwrap_or(0);
        let copy_count = wide.iter().map(|(.., count)| count).sum::<usize>().min(batch_rows);
        let restart = Restart::of(context);
        let allowed_bytes = match restart.is_forbidden.load(Ordering::Relaxed) {
            true if self.is_seldom => usize::MAX,
            true => memory::limit_bytes(context.memory_pool().as_ref()).max(tolerated_bytes),
            false => tolerated_bytes,
        };
        if copy_count > 1 && widest_bytes * copy_count > allowed_bytes {
            restart.batch_rows.store((batch_bytes / widest_bytes).max(1), Ordering::Relaxed);
            return Err(Error::exhausted(format!(
                "a row of {} would be repeated {copy_count} times at once. Leave its large values out of the join or \
                 the explode, or raise --memory-limit.",
                ByteSize(widest_bytes as u64)
            )));
        }

        // DataFusion explodes one row in one piece, however long its list.
        let (mut parts, mut start) = (Vec::new(), 0);
        for (row, _, count) in wide.into_iter().filter(|(.., count)| *count > batch_rows) {
            let (this, long_row) = (self.clone(), rows.slice(row, 1));
            let pieces = (0..count).step_by(batch_rows).map(move |first| this.piece(&long_row, first, batch_rows));
            parts.push(stream::iter([Ok(rows.slice(start, row - start))].into_iter().chain(pieces)).boxed());
            start = row + 1;
        }
        parts.push(stream::iter([Ok(rows.slice(start, rows.num_rows() - start))]).boxed());
        Ok(stream::iter(parts).flatten().boxed())
    }

    /// The one row of `rows`, with at most `count` elements of each list.
    fn piece(&self, rows: &RecordBatch, first: usize, count: usize) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        for &at in &self.lists {
            let Some(list) = rows.column(at).as_list_opt::<i32>() else { continue };
            let (whole, (field, _, values, nulls)) = (elements_of(list, 0), list.clone().into_parts());
            let skipped = first.min(whole.len());
            let length = count.min(whole.len() - skipped);
            let values = values.slice(whole.start as usize + skipped, length);
            columns[at] = Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths([length]), values, nulls)?);
        }
        Ok(RecordBatch::try_new(rows.schema(), columns)?)
    }
}

/// Adds the number and the size of each row that has more than `most_bytes`. The first of `rows` has the number `first`.
fn find_wide(rows: &RecordBatch, first: usize, most_bytes: usize, found: &mut Vec<(usize, usize)>) {
    match (expanded_bytes(rows), rows.num_rows()) {
        (size_bytes, count) if size_bytes <= most_bytes || count == 0 => {}
        (size_bytes, 1) => found.push((first, size_bytes)),
        (_, count) => {
            find_wide(&rows.slice(0, count / 2), first, most_bytes, found);
            find_wide(&rows.slice(count / 2, count - count / 2), first + count / 2, most_bytes, found);
        }
    }
}
