//! The row that a compaction returns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use boathouse_base::error::Result;
use boathouse_table::BucketCompaction;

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

#[derive(Default)]
pub struct Report {
    rewritten_files: u64,
    added_files: u64,
    rewritten_bytes: u64,
    copied_row_groups: u64,
    reencoded_row_groups: u64,
    /// Counts of files, in the order in which the reasons came up.
    fallbacks: Vec<(Fallback, usize)>,
}

impl Report {
    pub fn add(&mut self, plans: &[Plan], outputs: &[Outputs]) {
        self.rewritten_bytes += plans.iter().flat_map(input_files).map(|file| file.size_bytes).sum::<u64>();
        self.rewritten_files += plans.iter().flat_map(input_files).count() as u64;
        for outputs in outputs {
            self.added_files += outputs.files.len() as u64;
            self.copied_row_groups += outputs.copied_row_groups;
            self.reencoded_row_groups += outputs.reencoded_row_groups;
        }
        for (split, route) in plans.iter().flat_map(|plan| &plan.inputs) {
            let Route::Reencode(reason) = route else { continue };
            self.count(*reason, split.files().len());
        }
    }

    /// A file that only moves to another level is not counted.
    pub fn add_bucket(&mut self, BucketCompaction { rewritten, written, .. }: &BucketCompaction) {
        self.rewritten_files += rewritten.len() as u64;
        self.rewritten_bytes += rewritten.iter().map(|file| file.size_bytes).sum::<u64>();
        self.added_files += written.data.len() as u64;
        self.reencoded_row_groups += written.row_group_count;
        if !rewritten.is_empty() {
            self.count(Fallback::PrimaryKey, rewritten.len());
        }
    }

    fn count(&mut self, reason: Fallback, file_count: usize) {
        match self.fallbacks.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, count)) => *count += file_count,
            None => self.fallbacks.push((reason, file_count)),
        }
    }

    pub fn finish(self, retired_deletes: u64) -> Result<RecordBatch> {
        let counts: [u64; COUNTS.len()] = [
            self.rewritten_files,
            self.added_files,
            self.rewritten_bytes,
            retired_deletes,
            self.copied_row_groups,
            self.reencoded_row_groups,
        ];
        let counts = counts.map(|count| Arc::new(Int64Array::from(vec![count.cast_signed()])) as ArrayRef);
        let describe = |(reason, count)| format!("{count} {}: {reason}", if count == 1 { "file" } else { "files" });
        let reasons: Vec<String> = self.fallbacks.into_iter().map(describe).collect();
        let reason: ArrayRef = Arc::new(StringArray::from(vec![(!reasons.is_empty()).then(|| reasons.join("; "))]));
        Ok(RecordBatch::try_new(compaction_schema(), counts.into_iter().chain([reason]).collect())?)
    }
}
