//! From a snapshot to its splits: each live data file, with the deletes that apply to it.

mod delete_index;
mod deletes;
mod describe;
mod list;
mod manifests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion_common::ScalarValue;

pub use self::deletes::{position_delete_fields, read_deletes, read_positions};
pub use self::describe::Describer;
pub use self::list::read_list;
pub use self::manifests::Manifest;

use boathouse_base::error::{Error, Result};
use boathouse_table::{DataFile, Split, SplitFilter, Transform};

use self::delete_index::DeleteIndex;
use crate::offload;
use crate::spec::literal::Literal;
use crate::spec::manifest::Entry;
use crate::spec::partition::Rule;
use crate::spec::transform;
use crate::state::TableState;
use crate::table::IcebergTable;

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

pub async fn plan(table: &IcebergTable) -> Result<Arc<[Split]>> {
    let listed = table.manifest_list().await?;
    let manifests = table.read_manifests(&listed).await?;
    let state = table.state.clone();
    let size_bytes = manifests.iter().map(|manifest| manifest.entries.len() * 256).sum();
    offload(size_bytes, move || {
        let of_kind = |deletes: bool| {
            listed.iter().zip(&manifests).filter(move |(file, _)| file.holds_deletes == deletes).map(|pair| pair.1)
        };
        let index = DeleteIndex::new(&state, of_kind(true).flat_map(|manifest| &manifest.entries))?;
        let describer = Describer::new(&state);
        let mut files = Vec::new();
        // Writers put their newest manifests first.
        for manifest in of_kind(false).rev() {
            for (file, entry) in manifest.data_files(&describer)?.iter().zip(&manifest.entries) {
                files.push(with_deletes(file, entry, index.deletes_of(entry)));
            }
        }
        files.sort_by_key(|file| file.sequence_number);
        Ok(files.into_iter().map(Split::File).collect())
    })
    .await
}

fn with_deletes(file: &Arc<DataFile>, entry: &Entry, deletes: Vec<Arc<DeleteFile>>) -> Arc<DataFile> {
    let deleted_row_count = match deletes.as_slice() {
        [] => return file.clone(),
        // Only a vector is sure to name each row once.
        [only] if only.entry.file.is_vector() => Some(only.entry.file.record_count),
        _ => None,
    };
    Arc::new(DataFile {
        delete_keys: deletes.iter().map(|delete| delete.key.clone()).collect(),
        deleted_row_count,
        native: Arc::new(FileRecord { entry: entry.clone(), deletes }),
        ..DataFile::clone(file)
    })
}

/// Covers the transforms of which bounds say too little. The others are folded into each file's statistics.
pub fn point_filter(state: &TableState, points: &HashMap<i32, Vec<ScalarValue>>) -> Option<SplitFilter> {
    let mut wanted: HashMap<i32, Vec<(usize, HashSet<Literal>)>> = HashMap::new();
    for spec in state.specs() {
        for (index, field) in spec.fields.iter().enumerate() {
            if let Some(rule) = &field.rule
                && matches!(rule.transform, Transform::Bucket(_) | Transform::Truncate(_))
                && let Some(values) = points.get(&rule.source_id)
                && let Ok(partitions) = partitions_of(rule, values)
            {
                wanted.entry(spec.stored.spec_id).or_default().push((index, partitions));
            }
        }
    }
    let may_match = move |wanted: &HashMap<_, Vec<(usize, HashSet<Literal>)>>, file: &DataFile| {
        let (Some(tests), Ok(record)) = (wanted.get(&file.group.spec_id), FileRecord::of(file)) else { return true };
        let partition = &record.entry.file.partition;
        tests.iter().all(|(index, allowed)| partition.get(*index).is_none_or(|value| allowed.contains(value)))
    };
    (!wanted.is_empty())
        .then(|| Arc::new(move |split: &Split| split.files().iter().any(|file| may_match(&wanted, file))) as _)
}

fn partitions_of(rule: &Rule, values: &[ScalarValue]) -> Result<HashSet<Literal>> {
    let values = arrow::compute::cast(&ScalarValue::iter_to_array(values.to_vec())?, &rule.source_type.to_arrow())?;
    let partitions = transform::apply(rule.transform, &rule.source_type, &values)?;
    let literal = |row| Literal::from_scalar(&ScalarValue::try_from_array(&partitions, row)?, &rule.result_type);
    (0..partitions.len()).map(literal).collect()
}
