//! Files that were imported into a table, and so depend on its name mapping.

use std::collections::HashSet;

use boathouse_base::error::Result;
use boathouse_datafile::read::FileRef;
use futures::{StreamExt, TryStreamExt, stream};

use crate::IO_CONCURRENCY;
use crate::properties::NAME_MAPPING;
use crate::spec::manifest::{Content, ContentFile};
use crate::spec::metadata::Metadata;
use crate::spec::name_mapping::{self, TakenName};
use crate::spec::update::Update;
use crate::table::IcebergTable;

impl IcebergTable {
    /// Adds to a change of schema that each reused name goes to its new field, unless an imported file needs it as it is.
    pub async fn moving_taken_names(&self, mut updates: Vec<Update>) -> Result<Vec<Update>> {
        let old = &self.state.version.metadata;
        let Some(json) = old.properties.get(NAME_MAPPING) else { return Ok(updates) };
        let new = old.updated(&updates);
        let fields = |metadata: &Metadata| metadata.schema(metadata.current_schema_id)?.fields();
        let (old_fields, new_fields) = (fields(old)?, fields(&new)?);
        let mapping = |taken| name_mapping::updated(json, &old_fields, &new_fields, taken);
        // A mapping that does not parse is one that the statement replaces.
        if let (Ok(kept), Ok(moved)) = (mapping(TakenName::Stays), mapping(TakenName::Moves))
            && moved != kept
            && new.properties.get(NAME_MAPPING) == Some(&kept)
            && !self.has_imported_files().await?
        {
            updates.push(Update::SetProperties { updates: [(NAME_MAPPING.into(), moved)].into() });
        }
        Ok(updates)
    }

    /// In any snapshot, since time travel reads through today's mapping too.
    async fn has_imported_files(&self) -> Result<bool> {
        let (mut batches, mut seen) = (self.entries(self.all_manifests().await?), HashSet::new());
        while let Some(entries) = batches.try_next().await? {
            let files = entries.iter().map(|entry| &*entry.file);
            let unseen = files.filter(|file| file.content == Content::Data && seen.insert(file.path.clone()));
            let checks: Vec<_> = unseen.map(|file| self.may_lack_field_ids(file)).collect();
            if stream::iter(checks).buffer_unordered(IO_CONCURRENCY).try_any(std::future::ready).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn may_lack_field_ids(&self, file: &ContentFile) -> Result<bool> {
        Ok(file.format != "PARQUET"
            || !FileRef::new(self.state.storage(), &file.path, file.size_bytes)?.has_field_ids().await?)
    }
}
