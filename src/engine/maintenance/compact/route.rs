//! Decides for each chosen file whether it is copied or re-encoded, before anything is written.

use std::fmt::{Display, Formatter};
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_datafile::copy::{ReencodeReason, Shape, inspect};
use boathouse_datafile::read::ColumnMatch;
use boathouse_table::{RewriteRule, Split};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::Job;
use super::options::COPY_ENABLED;
use super::select::{Run, RunKind};

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Copy(Arc<Shape>),
    Reencode(Fallback),
}

/// Why a file is not copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    PrimaryKey,
    OrderBy,
    SortOrder,
    Disabled,
    Deletes,
    OlderSpec,
    Format(&'static str),
    Footer(ReencodeReason),
    SmallRowGroups,
    LoneShape,
}

impl Display for Fallback {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::PrimaryKey => f.write_str("a primary-key bucket is merged by key"),
            Self::OrderBy => f.write_str("order_by sorts the rows"),
            Self::SortOrder => f.write_str("the table has a sort order"),
            Self::Disabled => write!(f, "{COPY_ENABLED} is false"),
            Self::Deletes => f.write_str("deletes to apply"),
            Self::OlderSpec => f.write_str("an older partition spec"),
            Self::Format(reason) => f.write_str(reason),
            Self::Footer(ReencodeReason::OtherCodec) => f.write_str("another compression codec than the table's"),
            Self::Footer(ReencodeReason::OlderSchema) => f.write_str("an older schema"),
            Self::Footer(ReencodeReason::NoFieldIds) => f.write_str("columns without field ids"),
            Self::Footer(ReencodeReason::NotShredded) => f.write_str("VARIANT values to shred"),
            Self::Footer(ReencodeReason::OtherShredding) => f.write_str("other shredding than the table's"),
            Self::SmallRowGroups => write!(f, "row groups under 1 MiB, which {COPY_ENABLED}=true would copy"),
            Self::LoneShape => f.write_str("a physical Parquet schema that differs from the other files'"),
        }
    }
}

/// A run with its splits in the order of writing.
pub struct Plan {
    pub kind: RunKind,
    pub inputs: Vec<(Split, Route)>,
}

pub async fn plan(job: &Job, runs: Vec<Run>) -> Result<Vec<Plan>> {
    runs.iter().flat_map(Run::files).try_for_each(|file| file.check_rewritable(job.table.name()))?;
    // Equal shapes are one allocation, so that memory does not grow with the files' schemas.
    let shapes = Mutex::new(vec![job.own_shape.clone()]);
    let splits = runs.iter().flat_map(|run| run.splits.iter().map(|split| (run.kind, split)));
    let routes: Vec<_> = splits.map(|(kind, split)| route(job, kind, split, &shapes)).collect();
    let routes: Vec<Route> = futures::stream::iter(routes).buffered(job.options.footer_reads).try_collect().await?;

    let (shapes, mut routes) = (shapes.into_inner(), routes.into_iter());
    let arranged = |run: Run| {
        let mut inputs: Vec<_> = run.splits.into_iter().zip(&mut routes).collect();
        let by_shape = |(_, route): &(Split, Route)| match route {
            Route::Copy(shape) => shapes.iter().position(|known| Arc::ptr_eq(known, shape)),
            Route::Reencode(_) => Some(0),
        };
        let gather = |inputs: &mut Vec<_>| {
            if run.kind != RunKind::Ordered {
                inputs.sort_by_key(by_shape);
            }
        };
        gather(&mut inputs);
        reencode_lone_shapes(&mut inputs, &job.own_shape);
        gather(&mut inputs);
        Plan { kind: run.kind, inputs }
    };
    Ok(runs.into_iter().map(arranged).collect())
}

async fn route(job: &Job, kind: RunKind, split: &Split, shapes: &Mutex<Vec<Arc<Shape>>>) -> Result<Route> {
    let fallback = |reason| Ok(Route::Reencode(reason));
    let file = match split {
        _ if !job.order_by.is_empty() => return fallback(Fallback::OrderBy),
        _ if job.writer.has_sort_order() => return fallback(Fallback::SortOrder),
        _ if job.options.copy == Some(false) => return fallback(Fallback::Disabled),
        _ if kind == RunKind::OlderSpec => return fallback(Fallback::OlderSpec),
        Split::Merged(_) => return fallback(Fallback::Format("a layout that only a full read resolves")),
        Split::File(file) if !file.delete_keys.is_empty() => return fallback(Fallback::Deletes),
        Split::File(file) => file,
    };
    if let RewriteRule::Reencode(reason) = file.rewrite {
        return fallback(Fallback::Format(reason));
    }
    let is_too_small = |row_group_count| job.options.is_too_small_to_copy(file.size_bytes, row_group_count);
    if is_too_small(1) {
        return fallback(Fallback::SmallRowGroups);
    }

    let by_id = matches!(file.columns, ColumnMatch::ById { .. });
    let inspection = inspect(&job.source_file(file), &job.layout, by_id).await?;
    match inspection.shape {
        Err(reencode_reason) => fallback(Fallback::Footer(reencode_reason)),
        Ok(_) if is_too_small(inspection.row_group_count) => fallback(Fallback::SmallRowGroups),
        Ok(shape) => {
            let mut shapes = shapes.lock();
            let known = shapes.iter().find(|known| ***known == shape).cloned();
            Ok(Route::Copy(known.unwrap_or_else(|| {
                let shape = Arc::new(shape);
                shapes.push(shape.clone());
                shape
            })))
        }
    }
}

/// Encoded rows can join copies of our own shape. A file of another shape that no neighbour shares would only be
/// copied into a file like itself.
fn reencode_lone_shapes(inputs: &mut [(Split, Route)], own_shape: &Arc<Shape>) {
    if inputs.len() == 1 {
        return;
    }
    for alike in inputs.chunk_by_mut(|(_, left), (_, right)| left == right) {
        if let [(_, route)] = alike
            && matches!(route, Route::Copy(shape) if !Arc::ptr_eq(shape, own_shape))
        {
            *route = Route::Reencode(Fallback::LoneShape);
        }
    }
}
