//! Finds the files that Boathouse 0.1.0 put in a folder of another name than Java's.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::Result;

use crate::catalog::folder::Folder;
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::schema::Schema;
use crate::spec::{partition, row};

/// The names of the files in each former folder that was listed.
#[derive(Clone, Default)]
pub struct FormerFolders(HashMap<String, Arc<HashSet<String>>>);

impl FormerFolders {
    /// Call this before [`Self::data_path`] for the entry.
    pub async fn load(&mut self, table: &Folder, written: &Schema, entry: &Entry) -> Result<()> {
        if let Some(folder) = former_folder(table, written, &entry.partition, entry.bucket)?
            && !self.0.contains_key(&folder)
        {
            let files = table.storage.list(&folder).await?;
            let names = files.iter().filter_map(|file| file.location.rsplit('/').next()).map(String::from);
            self.0.insert(folder, Arc::new(names.collect()));
        }
        Ok(())
    }

    /// Where the file lies, if that is in a former folder.
    pub fn data_path(&self, table: &Folder, written: &Schema, entry: &Entry) -> Result<Option<String>> {
        let (folder, name) = (former_folder(table, written, &entry.partition, entry.bucket)?, &entry.file.name);
        let folder = folder.filter(|folder| self.0.get(folder).is_some_and(|names| names.contains(name.as_str())));
        Ok(folder.map(|folder| format!("{folder}/{name}")))
    }
}

fn former_folder(table: &Folder, schema: &Schema, partition: &[u8], bucket: i32) -> Result<Option<String>> {
    if !partition::has_former_folders(schema) {
        return Ok(None);
    }
    let values = row::decode(&schema.partition.fields, partition)?;
    Ok(partition::former_bucket_folder(schema, &values, bucket)?.map(|folder| table.path(&folder)))
}

impl Folder {
    /// [`Self::data_path`] for a file that exists already.
    pub async fn find_data_file(&self, written: &Schema, entry: &Entry) -> Result<String> {
        let former = self.former_file(written, &entry.partition, entry.bucket, &entry.file.name).await?;
        former.map_or_else(|| self.data_path(written, entry), Ok)
    }

    /// [`Self::index_path`] for a file that exists already.
    pub async fn find_index_file(&self, schema: &Schema, entry: &IndexEntry) -> Result<String> {
        let former = self.former_file(schema, &entry.partition, entry.bucket, &entry.name).await?;
        former.map_or_else(|| self.index_path(schema, entry), Ok)
    }

    async fn former_file(&self, schema: &Schema, partition: &[u8], bucket: i32, name: &str) -> Result<Option<String>> {
        let Some(folder) = former_folder(self, schema, partition, bucket)? else { return Ok(None) };
        let location = format!("{folder}/{name}");
        Ok(self.exists(&location).await?.then_some(location))
    }
}
