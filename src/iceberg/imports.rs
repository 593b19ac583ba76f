//! Files that were imported into a table, and so depend on its name mapping.

use std::collections::HashSet;

use boathouse_base::error::Result;
use boathouse_datafile::read::FileRef;
use futures::{StreamExt, TryStreamExt, stream};

use crate::IO_CONCURRENCY;
use crate::properties::NAME_MAPPING;
use crate::spec::manifest::{Content, ContentFile};
use crate::spec::metadata::Metadata;
use crate::spec::name_mapping::{self, ReusedName};
use crate::spec::schema::columns;
use crate::spec::update::Update;
use crate::table::IcebergTable;

impl IcebergTable {
    /// Adds to a change of schema that each reused name goes to its new field. Java moves it in the mapping, and so shows
    /// one column's imported values under another. We do that only where there are none.
    pub async fn moving_taken_names(&self, mut updates: Vec<Update>) -> Result<Vec<Update>> {
        let old = &self.state.version.metadata;
        let Some(old_json) = old.properties.get(NAME_MAPPING) else { return Ok(updates) };
        let new = old.updated(&updates);
        let fields = |metadata: &Metadata| metadata.schema(metadata.current_schema_id)?.fields();
        let (old_fields, new_fields) = (fields(old)?, fields(&new)?);
        let followed = name_mapping::updated(old_json, &old_fields, &new_fields).ok();
        // A mapping that the statement itself sets is taken as it is.
        let Some(json) = new.properties.get(NAME_MAPPING).filter(|json| Some(*json) == followed.as_ref()) else {
            return Ok(updates);
        };
        let earlier = ReusedName::all(&new.properties);
        let mut latest = earlier.iter().try_fold(json.clone(), |json, reused| reused.applied(&json))?;
        let known: HashSet<_> = columns(&old_fields).into_iter().map(|(_, field)| (field.id, &field.name)).collect();
        let mut moves: Vec<ReusedName> = Vec::new();
        for (_, field) in columns(&new_fields).into_iter().filter(|(_, it)| !known.contains(&(it.id, &it.name))) {
            let (field_id, name) = (field.id, field.name.clone());
            let ordinal = moves.last().or(earlier.last()).map_or(0, |last| last.ordinal.saturating_add(1));
            let reused = ReusedName { ordinal, after_sequence_number: new.last_sequence_number, field_id, name };
            let moved = reused.applied(&latest)?;
            moves.extend((moved != latest).then_some(reused));
            latest = moved;
        }
        if moves.is_empty() {
            return Ok(updates);
        }
        let properties = match earlier.is_empty() && !self.has_imported_files().await? {
            true => [(NAME_MAPPING.into(), latest)].into(),
            false => moves.iter().map(ReusedName::to_property).collect(),
        };
        updates.push(Update::SetProperties { updates: properties });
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
