//! Views in a SQL catalog: rows of the type VIEW, each pointing to a metadata file.

use async_trait::async_trait;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_table::{TableName, View, no_view, view_exists};
use uuid::Uuid;

use super::rows::Swap;
use super::{SqlBackend, path_segment};
use crate::catalog::backend::{ViewBackend, no_database};
use crate::spec::view::ViewMetadata;

/// How often replacing a view is tried when it loses a race.
const MAX_ATTEMPTS: usize = 8;

impl SqlBackend {
    /// The file as the row spells it, and where it lies now.
    pub async fn view_file(&self, name: &TableName) -> Result<Option<(String, String)>> {
        let rows = self.rows().await?;
        let row = rows.views(&name.database).await?.into_iter().find(|[view, _]| *view == name.table);
        Ok(row.map(|[_, file]| (file.clone(), rows.moved(&file).unwrap_or(file))))
    }

    /// The file as the row spells it, and what it holds.
    pub async fn current_view(&self, name: &TableName) -> Result<Option<(String, ViewMetadata)>> {
        let Some((file, actual)) = self.view_file(name).await? else { return Ok(None) };
        let bytes = self.storage.read(&actual).await?;
        let metadata = serde_json::from_slice(&uncompressed(&bytes)?)
            .map_err(|error| Error::corrupt(format!("file {file} is damaged: {error}")))?;
        Ok(Some((file, metadata)))
    }

    /// No table's folder can be this one's, so removing a table's files never touches a view.
    pub fn new_view_folder(&self, name: &TableName) -> String {
        format!("{}/{}/.views/{}", self.warehouse, path_segment(&name.database), Uuid::new_v4())
    }

    /// Writes the view in place of `old_file`, or as a new one. Returns its file, or `None` if someone else was first.
    pub async fn put_view(
        &self,
        name: &TableName,
        old_file: Option<&str>,
        metadata: &mut ViewMetadata,
    ) -> Result<Option<String>> {
        let rows = self.rows().await?;
        rows.check_holds_views()?;
        if !boathouse_storage::is_within(&metadata.location, &self.warehouse) {
            metadata.location = self.new_view_folder(name);
        }
        let number = metadata.current_version_id.saturating_sub(1);
        let file = format!("{}/metadata/{number:05}-{}.metadata.json", metadata.location, Uuid::new_v4());
        self.storage.write(&file, serde_json::to_vec(metadata).map_err(Error::internal)?.into()).await?;
        let has_landed = match old_file {
            Some(old) => rows.swap(&[Swap { name, old, new: &file }]).await?,
            None => rows.insert_view(name, &file).await?,
        };
        if has_landed {
            self.reserve.fill(0).await;
            return Ok(Some(file));
        }
        self.storage.delete(&file).await?;
        rows.has_database(&name.database).await?.then_some(None).ok_or_else(|| no_database(&name.database))
    }

    fn is_own_view_folder(&self, metadata: &ViewMetadata) -> bool {
        boathouse_storage::is_within(&metadata.location, &self.warehouse)
            && metadata.location.rsplit('/').nth(1) == Some(".views")
    }
}

/// Java gzips a view's metadata by default.
fn uncompressed(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    match bytes {
        [0x1f, 0x8b, ..] => _ = std::io::Read::read_to_end(&mut flate2::read::MultiGzDecoder::new(bytes), &mut plain)?,
        _ => plain.extend(bytes),
    }
    Ok(plain)
}

#[async_trait]
impl ViewBackend for SqlBackend {
    async fn views(&self, database: &str) -> Result<Vec<String>> {
        Ok(self.rows().await?.views(database).await?.into_iter().map(|[name, _]| name).collect())
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<ViewMetadata>> {
        Ok(self.current_view(name).await?.map(|(_, metadata)| metadata))
    }

    async fn create_view(&self, name: &TableName, view: View, replace: bool) -> Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            let (old_file, old) = if replace { self.current_view(name).await?.unzip() } else { (None, None) };
            let mut metadata = old.unwrap_or_else(|| ViewMetadata::new(String::new()));
            metadata.replace(view.clone())?;
            if self.put_view(name, old_file.as_deref(), &mut metadata).await?.is_some() {
                return Ok(());
            }
            if !replace {
                return Err(view_exists(name));
            }
        }
        Err(Error::new(ErrorKind::Conflict, format!("view {name} keeps being changed by someone else. Try again.")))
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        // A damaged view can be dropped too.
        let metadata = self.load_view(name).await.ok().flatten();
        let rows = self.rows().await?;
        let deleted = self.reserve.lend(|| rows.delete_view(name)).await;
        self.reserve.fill(0).await;
        deleted?.then_some(()).ok_or_else(|| no_view(name))?;
        match metadata.filter(|metadata| self.is_own_view_folder(metadata)) {
            Some(metadata) => self.storage.delete_folder(&metadata.location).await,
            None => Ok(()),
        }
    }

    async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<()> {
        match self.rows().await?.rename_view(from, to).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(view_exists(to)),
            renamed => renamed?.then_some(()).ok_or_else(|| no_view(from)),
        }
    }
}
