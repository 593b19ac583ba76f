//! Finds the delete files and the vector that apply to a data file.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};

use super::DeleteFile;
use crate::spec::literal::Literal;
use crate::spec::manifest::{Content, Entry};
use crate::state::TableState;

#[derive(Default)]
pub struct DeleteIndex<'a> {
    by_data_file: HashMap<&'a str, Vec<Arc<DeleteFile>>>,
    by_partition: HashMap<(i32, &'a [Literal]), Vec<Arc<DeleteFile>>>,
    /// Equality deletes without a partition apply to every partition.
    global: Vec<Arc<DeleteFile>>,
}

impl<'a> DeleteIndex<'a> {
    pub fn new(state: &TableState, entries: impl Iterator<Item = &'a Entry>) -> Result<Self> {
        let mut index = Self::default();
        for entry in entries {
            let file = &entry.file;
            let deletes = match (file.content, file.only_target()) {
                (Content::Data, _) => return Err(Error::corrupt(format!("{} is listed as a delete file", file.path))),
                (_, Some(target)) => index.by_data_file.entry(target).or_default(),
                (Content::EqualityDeletes, _) if state.spec(file.spec_id)?.is_unpartitioned() => &mut index.global,
                _ => index.by_partition.entry((file.spec_id, &file.partition)).or_default(),
            };
            deletes.push(Arc::new(DeleteFile { key: file.key(), entry: entry.clone() }));
        }
        Ok(index)
    }

    /// Sorted by key.
    pub fn deletes_of(&self, data: &Entry) -> Vec<Arc<DeleteFile>> {
        let path = data.file.path.as_str();
        let targeted = self.by_data_file.get(path).into_iter().flatten();
        let in_partition = self.by_partition.get(&(data.file.spec_id, &data.file.partition[..])).into_iter().flatten();
        let applies = |delete: &&Arc<DeleteFile>| match delete.entry.file.content {
            Content::EqualityDeletes => delete.entry.sequence_number > data.sequence_number,
            _ => {
                let bounds = delete.entry.file.path_bounds();
                delete.entry.sequence_number >= data.sequence_number
                    && bounds.is_none_or(|(lower, upper)| (lower..=upper).contains(&path.as_bytes()))
            }
        };
        let mut deletes: Vec<_> = targeted.chain(in_partition).chain(&self.global).filter(applies).cloned().collect();
        // A vector holds all the positions that delete files did before it.
        if deletes.iter().any(|delete| delete.entry.file.is_vector()) {
            deletes.retain(|delete| {
                delete.entry.file.is_vector() || delete.entry.file.content == Content::EqualityDeletes
            });
        }
        deletes.sort_by(|a, b| a.key.cmp(&b.key));
        deletes
    }
}
