//! Tells an Iceberg catalog where else one of its tables may have a name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_iceberg::Peers;
use boathouse_table::Catalog;

use super::open::Format;
use super::{Catalogs, create_private_file};

/// In the warehouse, with an empty file for each table that has been registered.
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

    async fn note_registered(&self, table_uuid: &str) -> Result<()> {
        let (folder, name) = (self.registered_folder(), file_name(table_uuid));
        match tokio::task::spawn_blocking(move || create_private_file(&folder, &name, "")).await? {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(Error::from(error).context(self.registered_folder().display()))
            }
            _ => Ok(()),
        }
    }

    async fn was_registered(&self, table_uuid: &str) -> Result<bool> {
        Ok(tokio::fs::try_exists(self.registered_folder().join(file_name(table_uuid))).await?)
    }
}

impl Catalogs {
    fn registered_folder(&self) -> PathBuf {
        Path::new(&self.warehouse).join(REGISTERED_FOLDER)
    }
}

/// The text comes from a user's file. Tables of format version 1 may have no UUID, and then share the nil one.
fn file_name(table_uuid: &str) -> String {
    uuid::Uuid::parse_str(table_uuid).unwrap_or_default().to_string()
}
