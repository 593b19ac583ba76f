//! From a snapshot to its splits: the live data files that a scan needs, each with the deletes that apply to it.

mod changed;
mod delete_index;
mod deletes;
mod describe;
mod diff;
mod list;
mod manifests;
mod packed;
mod plan;
mod pruning;
mod stats;

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::DataFile;

pub use self::changed::changed_splits;
pub use self::deletes::{position_delete_fields, read_deletes, read_positions, read_rows};
pub use self::describe::{Describer, group_of};
pub use self::diff::diff;
pub use self::list::read_list;
pub use self::manifests::Manifest;
pub use self::packed::{decode_splits, encode_splits};
pub use self::plan::plan;
pub use self::pruning::{may_list, may_list_deletes};
use crate::spec::manifest::Entry;

/// What we keep in [`DataFile::native`].
pub struct FileRecord {
    pub entry: Entry,
    pub deletes: Vec<Arc<DeleteFile>>,
}

/// A delete file or a deletion vector.
pub struct DeleteFile {
    pub key: Arc<str>,
    pub entry: Entry,
}

impl FileRecord {
    pub fn of(file: &DataFile) -> Result<&Self> {
        file.native.downcast_ref().ok_or_else(|| Error::internal(format!("{} is no Iceberg file", file.location)))
    }
}

impl DeleteFile {
    fn new(entry: Entry) -> Arc<Self> {
        Arc::new(Self { key: entry.file.key(), entry })
    }
}
