//! Rules out files of a large manifest by bounds that are decoded once, before removals are matched with additions.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_table::{BoundsCache, ScanFilter};

use super::manifests::ENTRY_WORK_BYTES;
use crate::catalog::folder::{Folder, Records};
use crate::spec::manifest::{ADD, Entry, ManifestMeta};
use crate::spec::schema::Schema;
use crate::spec::{row, stats};

/// For a table whose files' rows are the table's, with no merge.
#[derive(Clone)]
pub struct Prefilter {
    pub schema: Arc<Schema>,
    pub filter: ScanFilter,
}

impl Prefilter {
    /// Every removal stays, and so does every file of another schema.
    pub async fn apply(self, folder: &Folder, meta: &ManifestMeta, entries: Records<Entry>) -> Result<Records<Entry>> {
        if !self.filter.prefilters(entries.len()) {
            return Ok(entries);
        }
        let key = format!("bounds of {} in schema {}", folder.manifest_path(&meta.name), self.schema.id());
        let cache = folder.caches.parsed::<BoundsCache>(&key).unwrap_or_else(|| {
            let cache = Arc::new(BoundsCache::default());
            folder.caches.keep_parsed(key, cache.clone(), entries.len() * BoundsCache::BYTES_PER_FILE);
            cache
        });
        cpu::run_if_large(entries.len() * ENTRY_WORK_BYTES, move || {
            let Self { schema, filter } = &self;
            let is_known = |entry: &Entry| entry.kind == ADD && entry.file.schema_id == schema.id();
            let row_count = |entry: &Arc<Entry>| entry.file.row_count.try_into().ok().filter(|_| is_known(entry));
            let stats = |entry: &Arc<Entry>, id| {
                let row_count = row_count(entry)?;
                let Some(index) = schema.partition.fields.iter().position(|field| field.id == id) else {
                    return stats::decode_column(&entry.file, schema, schema, id);
                };
                let partition = row::decode(&schema.partition.fields, &entry.partition).ok()?;
                Some(stats::of_partition_value(partition.get(index)?, row_count))
            };
            Ok(Arc::new(filter.prefilter(&entries, &cache, row_count, stats).cloned().collect()))
        })
        .await
    }
}
