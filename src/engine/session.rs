//! One client's role, settings, current database, transaction and temporary tables.

use std::path::Path;
use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::fold;
use boathouse_base::settings::Settings;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::catalogs::{Catalogs, DEFAULT_CATALOG, DEFAULT_DATABASE, OpenCatalog};
use crate::ddl::frame_replace::FrameReplace;
use crate::names::{database_in, spelled};
use crate::{Grants, Role, Transaction};

pub struct Session {
    user: String,
    pub grants: Grants,
    /// What RESET goes back to.
    defaults: Settings,
    state: Mutex<SessionOptions>,
    /// The transaction that BEGIN has opened. One that a driver opens is not kept here.
    transaction: Mutex<Option<Arc<Transaction>>>,
    /// Real tables in a private folder: every statement works on them, and they take no memory.
    temporary: OnceCell<(Arc<OpenCatalog>, TempDir)>,
    pub frame_replace: FrameReplace,
}

struct SessionOptions {
    settings: Settings,
    catalog: String,
    database: String,
}

impl Session {
    pub fn new(user: &str, grants: impl Into<Grants>, defaults: &Settings) -> Arc<Self> {
        let (catalog, database) = (DEFAULT_CATALOG.into(), DEFAULT_DATABASE.into());
        let state = Mutex::new(SessionOptions { settings: defaults.clone(), catalog, database });
        let (transaction, temporary, frame_replace) = Default::default();
        Arc::new(Self {
            user: user.into(),
            grants: grants.into(),
            defaults: defaults.clone(),
            state,
            transaction,
            temporary,
            frame_replace,
        })
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn settings(&self) -> Settings {
        self.state.lock().settings.clone()
    }

    /// Every setting, and `catalog` and `schema`.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let state = self.state.lock();
        let mut options = state.settings.entries();
        options.extend([("catalog", state.catalog.clone()), ("schema", state.database.clone())]);
        options.sort();
        options
    }

    /// `catalog` or else the current one, and the database that a table's bare name means there.
    pub fn place(&self, catalog: Option<&str>) -> (String, String) {
        let catalog = catalog.map_or_else(|| self.catalog(), str::to_owned);
        let database = self.database_in(&catalog);
        (catalog, database)
    }

    /// A temporary view counts too.
    pub async fn has_temporary_table(&self, name: &str) -> Result<bool> {
        let Some(catalog) = self.temporary_catalog() else { return Ok(false) };
        let names = [catalog.tables.tables(DEFAULT_DATABASE).await?, catalog.tables.views(DEFAULT_DATABASE).await?];
        Ok(spelled(names.concat(), name).is_some())
    }

    pub fn transaction(&self) -> Option<Arc<Transaction>> {
        self.transaction.lock().clone()
    }

    pub(super) fn begin(&self) -> Result<()> {
        match &mut *self.transaction.lock() {
            Some(_) => Err(Error::invalid("a transaction is open already. COMMIT or ROLLBACK it first.")),
            none => {
                *none = Some(Transaction::begin());
                Ok(())
            }
        }
    }

    /// Ends `transaction` if BEGIN has opened it. One that a driver has opened goes on after a COMMIT in SQL.
    pub(super) fn leave(&self, transaction: &Arc<Transaction>) {
        if self.transaction.lock().take_if(|own| Arc::ptr_eq(own, transaction)).is_some() {
            transaction.close();
        }
    }

    pub(super) fn catalog(&self) -> String {
        self.state.lock().catalog.clone()
    }

    /// The current database, if `catalog` is the current one.
    pub(super) fn database_in(&self, catalog: &str) -> String {
        let state = self.state.lock();
        if fold(catalog) == fold(&state.catalog) { state.database.clone() } else { DEFAULT_DATABASE.into() }
    }

    pub(super) async fn set_option(&self, catalogs: &Catalogs, name: &str, value: Option<&str>) -> Result<()> {
        let chosen = match fold(name).as_str() {
            "catalog" => self.switch(catalogs, value.unwrap_or(DEFAULT_CATALOG)).await,
            "schema" => self.use_database(catalogs, &self.catalog(), value.unwrap_or(DEFAULT_DATABASE)).await,
            name => {
                let default = || self.defaults.entries().into_iter().find(|(known, _)| *known == name);
                let value = value.map(str::to_owned).or_else(|| default().map(|(_, value)| value));
                return self.state.lock().settings.set(name, &value.unwrap_or_default());
            }
        };
        chosen.map_err(
            |error| if error.kind() == ErrorKind::NotFound { error.with_kind(ErrorKind::Invalid) } else { error },
        )
    }

    /// The grants come first, so that a refusal does not tell whether the catalog exists. The default one always does,
    /// and every session starts there.
    pub(super) async fn open_catalog(&self, catalogs: &Catalogs, name: &str) -> Result<Arc<OpenCatalog>> {
        if fold(name) != DEFAULT_CATALOG {
            self.grants.require_catalog(name)?;
        }
        catalogs.get(name).await
    }

    pub(super) async fn switch(&self, catalogs: &Catalogs, catalog: &str) -> Result<()> {
        let catalog = self.open_catalog(catalogs, catalog).await?;
        let database = self.database_in(&catalog.name);
        self.move_to(&catalog, database);
        Ok(())
    }

    pub(super) async fn use_database(&self, catalogs: &Catalogs, catalog: &str, database: &str) -> Result<()> {
        let catalog = self.open_catalog(catalogs, catalog).await?;
        self.grants.require_in(Role::Reader, &catalog.name, database)?;
        self.move_to(&catalog, database_in(&catalog, database).await?);
        Ok(())
    }

    fn move_to(&self, catalog: &OpenCatalog, database: String) {
        let mut state = self.state.lock();
        (state.catalog, state.database) = (catalog.name.clone(), database);
    }

    /// `None` until the first temporary table is made.
    pub(super) fn temporary_catalog(&self) -> Option<&Arc<OpenCatalog>> {
        self.temporary.get().map(|(catalog, _)| catalog)
    }

    pub(super) async fn ensure_temporary_catalog(&self, spill_dir: &Path) -> Result<&Arc<OpenCatalog>> {
        let open = || async {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            let folder = builder.prefix("boathouse-session-").tempdir_in(spill_dir)?;
            let catalog = OpenCatalog::temporary(&folder.path().to_string_lossy()).await?;
            Ok::<_, Error>((Arc::new(catalog), folder))
        };
        Ok(&self.temporary.get_or_try_init(open).await?.0)
    }
}
