//! The row that a compaction returns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use boathouse_base::error::Result;
use boathouse_table::Change;

use super::route::{Fallback, Plan, Route};
use super::{Outputs, input_files};

const COUNTS: [&str; 6] = [
    "rewritten_data_files_count",
    "added_data_files_count",
    "rewritten_bytes_count",
    "removed_delete_files_count",
    "copied_row_groups",
    "reencoded_row_groups",
];

pub fn compaction_schema() -> SchemaRef {
    let counts = COUNTS.iter().map(|name| Field::new(*name, DataType::Int64, false));
    Arc::new(Schema::new(counts.chain([Field::new("fallback_reason", DataType::Utf8, true)]).collect::<Vec<_>>()))
}

pub fn report(plans: &[Plan], outputs: &[Outputs], change: &Change, retired_deletes: u64) -> Result<RecordBatch> {
    let counts: [u64; COUNTS.len()] = [
        change.removed.file_count(),
        change.added.len() as u64,
        plans.iter().flat_map(input_files).map(|file| file.size_bytes).sum(),
        retired_deletes,
        outputs.iter().map(|outputs| outputs.copied_row_groups).sum(),
        outputs.iter().map(|outputs| outputs.reencoded_row_groups).sum(),
    ];
    let counts = counts.map(|count| Arc::new(Int64Array::from(vec![count.cast_signed()])) as ArrayRef);
    let reason: ArrayRef = Arc::new(StringArray::from(vec![fallback_reason(plans)]));
    Ok(RecordBatch::try_new(compaction_schema(), counts.into_iter().chain([reason]).collect())?)
}

fn fallback_reason(plans: &[Plan]) -> Option<String> {
    let mut counts: Vec<(Fallback, usize)> = Vec::new();
    for (split, route) in plans.iter().flat_map(|plan| &plan.inputs) {
        let Route::Reencode(reason) = route else { continue };
        match counts.iter_mut().find(|(known, _)| known == reason) {
            Some((_, count)) => *count += split.files().len(),
            None => counts.push((*reason, split.files().len())),
        }
    }
    let describe = |(reason, count)| format!("{count} {}: {reason}", if count == 1 { "file" } else { "files" });
    let reasons: Vec<String> = counts.into_iter().map(describe).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}
