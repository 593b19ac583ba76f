//! Manifests: the data and delete files of a table, with their partitions and metrics.

mod decode;
mod encode;
mod metrics;

use std::sync::Arc;

use bytes::Bytes;

pub use self::decode::decode;
pub use self::encode::encode;
pub use self::metrics::{BoundMap, CountMap, Metrics};

use super::literal::Literal;

/// The columns of a position delete file.
pub const DELETE_PATH_ID: i32 = i32::MAX - 101;
pub const DELETE_POSITION_ID: i32 = i32::MAX - 102;

pub const PARQUET: &str = "PARQUET";
pub const PUFFIN: &str = "PUFFIN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

/// A file in a table, with all that it inherits from its manifest filled in.
#[derive(Clone, Debug)]
pub struct Entry {
    pub snapshot_id: i64,
    pub sequence_number: i64,
    /// Early version 2 writers did not record it.
    pub file_sequence_number: Option<i64>,
    pub first_row_id: Option<i64>,
    pub file: Arc<ContentFile>,
}

impl Entry {
    pub fn added(file: Arc<ContentFile>, snapshot_id: i64, sequence_number: i64) -> Self {
        Self { snapshot_id, sequence_number, file_sequence_number: Some(sequence_number), first_row_id: None, file }
    }
}

/// What is known of a file before it is committed.
#[derive(Clone, Debug, Default)]
pub struct ContentFile {
    pub content: Content,
    pub path: String,
    /// In upper case.
    pub format: String,
    pub spec_id: i32,
    pub partition: Vec<Literal>,
    pub record_count: u64,
    pub size_bytes: u64,
    pub metrics: Metrics,
    pub key_metadata: Option<Bytes>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
    pub referenced_data_file: Option<String>,
    /// Where a deletion vector lies in its file.
    pub content_offset: Option<u64>,
    pub content_size_bytes: Option<u64>,
}

impl ContentFile {
    pub fn is_vector(&self) -> bool {
        self.content == Content::PositionDeletes && self.format == PUFFIN
    }

    /// Unique among a table's delete files, also for vectors that share a file.
    pub fn key(&self) -> Arc<str> {
        match self.content_offset {
            Some(offset) => format!("{}#{offset}", self.path).into(),
            None => self.path.as_str().into(),
        }
    }

    /// Bounds on the data file paths that a position delete file names.
    pub fn path_bounds(&self) -> Option<(&[u8], &[u8])> {
        self.metrics.lower.get(DELETE_PATH_ID).zip(self.metrics.upper.get(DELETE_PATH_ID))
    }

    /// The one data file that these position deletes apply to, if there is known to be only one.
    pub fn only_target(&self) -> Option<&str> {
        if self.content != Content::PositionDeletes {
            return None;
        }
        self.referenced_data_file.as_deref().or_else(|| match self.path_bounds()? {
            (lower, upper) if lower == upper => str::from_utf8(lower).ok(),
            _ => None,
        })
    }

    /// About what its entry takes in a manifest, before compression.
    pub fn encoded_bytes(&self) -> u64 {
        (64 + self.path.len() + self.metrics.encoded_bytes()) as u64
    }
}
