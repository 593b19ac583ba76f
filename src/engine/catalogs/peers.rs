//! Tells an Iceberg catalog where else one of its tables may have a name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_iceberg::Peers;
use boathouse_table::Catalog;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::open::Format;
use super::{Catalogs, create_private_file, files_in};

/// In the warehouse, with an empty file `UUID/CATALOG` for each time that a table was registered.
const REGISTERED_FOLDER: &str = ".registered";

#[async_trait]
impl Peers for Catalogs {
    async fn iceberg_catalogs(&self) -> Result<Vec<(String, Result<Arc<dyn Catalog>>)>> {
        let mut catalogs = Vec::new();
        for (name, source) in self.sources().await? {
            // A file that cannot be read may be an Iceberg catalog's.
            if source.keys().await.and_then(|keys| Format::of(&keys)).map_or(true, Format::registers_tables) {
                catalogs.push((name.clone(), self.open(name, &source).await.map(|catalog| catalog.tables.clone())));
            }
        }
        Ok(catalogs)
    }

    async fn note_registration(&self, table_uuid: &str, catalog: &str) -> Result<()> {
        let (folder, name) = (self.folder_of(table_uuid), catalog.to_owned());
        match spawn_blocking(move || create_private_file(&folder, &name, "")).await? {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(Error::from(error).context(self.folder_of(table_uuid).display()))
            }
            _ => Ok(()),
        }
    }

    async fn registrations(&self, table_uuid: &str) -> Result<Vec<String>> {
        let files = files_in(&self.folder_of(table_uuid)).await?;
        Ok(files.iter().filter_map(|file| Some(file.file_name()?.to_str()?.to_owned())).collect())
    }
}

impl Catalogs {
    /// The text comes from a user's file. Tables of format version 1 may have no UUID, and then share the nil one.
    fn folder_of(&self, table_uuid: &str) -> PathBuf {
        let uuid = Uuid::parse_str(table_uuid).unwrap_or_default();
        Path::new(&self.warehouse).join(REGISTERED_FOLDER).join(uuid.to_string())
    }
}
