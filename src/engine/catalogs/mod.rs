//! The catalogs: a folder of TOML files, beside the two built-in ones.
//!
//! The folder is read at each use, so that servers which share it agree. A catalog is opened at its first use, so one
//! that cannot be reached fails only the statements that need it.

mod definition;
mod open;
mod peers;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::position_of;
use boathouse_storage::{StoreOptions, StoreWrapper};
use boathouse_table::Properties;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::open::Format;
pub use self::open::{DEFAULT_DATABASE, OpenCatalog, sets_location};

pub const DEFAULT_CATALOG: &str = "iceberg";

pub const BUILT_IN: [(&str, &str); 2] = [
    ("iceberg", include_str!("../../../catalogs/iceberg.toml")),
    ("paimon", include_str!("../../../catalogs/paimon.toml")),
];

pub struct Catalogs {
    folder: PathBuf,
    warehouse: String,
    wrapper: Option<StoreWrapper>,
    opened: Mutex<HashMap<String, Arc<Opened>>>,
    /// For each catalog to find the others by.
    this: Weak<Self>,
}

/// A catalog as it was opened from this text.
struct Opened {
    text: String,
    catalog: OnceCell<Arc<OpenCatalog>>,
}

/// A file of the same name replaces a built-in catalog.
enum Source {
    BuiltIn(&'static str),
    File(PathBuf),
}

impl Catalogs {
    pub fn new(folder: PathBuf, warehouse: String, wrapper: Option<StoreWrapper>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self { folder, warehouse, wrapper, opened: Mutex::default(), this: this.clone() })
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        Ok(self.sources().await?.into_keys().collect())
    }

    /// The format that a catalog's file names, if it can be read.
    pub async fn format_of(&self, name: &str) -> Option<String> {
        let (_, source) = self.find(name).await.ok()??;
        source.keys().await.ok()?.remove("type")
    }

    pub async fn get(&self, name: &str) -> Result<Arc<OpenCatalog>> {
        let (name, source) = self.find(name).await?.ok_or_else(|| missing(name))?;
        self.open(name, &source).await
    }

    async fn open(&self, name: String, source: &Source) -> Result<Arc<OpenCatalog>> {
        let text = source.text().await?;
        let opened = {
            let mut all = self.opened.lock();
            let current = all.get(&name).filter(|opened| opened.text == text).cloned();
            let opened = current.unwrap_or_else(|| Arc::new(Opened { text, catalog: OnceCell::new() }));
            all.insert(name.clone(), opened.clone());
            opened
        };
        let open = || async {
            let keys = definition::parse(&opened.text).map_err(|error| match source {
                Source::File(path) => error.context(path.display()),
                Source::BuiltIn(_) => error,
            })?;
            let keys = definition::expand(keys, &self.warehouse)?;
            let catalog =
                OpenCatalog::open(&name, with_absolute_warehouse(keys)?, self.wrapper.clone(), self.this.clone())
                    .await?;
            if matches!(source, Source::BuiltIn(_)) {
                catalog.ensure_default_database().await?;
            }
            Ok::<_, Error>(Arc::new(catalog))
        };
        opened.catalog.get_or_try_init(open).await.cloned().map_err(|error| error.context(format!("catalog {name}")))
    }

    pub async fn create(&self, name: &str, keys: Properties) -> Result<()> {
        if !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
            return Err(Error::invalid(format!("a catalog's name has only letters, digits, _ and -, unlike '{name}'")));
        }
        definition::check(&keys)?;
        // Variables are expanded only when the catalog is opened.
        StoreOptions::parse(keys.iter().filter(|(_, value)| !value.contains("${")))?;
        Format::of(&keys)?;
        let exists = Error::already_exists(format!("catalog {name} already exists"));
        if self.find(name).await?.is_some() {
            return Err(exists);
        }
        let text = definition::to_text(&with_absolute_warehouse(keys)?)?;
        let (folder, file_name) = (self.folder.clone(), format!("{name}.toml"));
        match tokio::task::spawn_blocking(move || create_private_file(&folder, &file_name, &text)).await? {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Err(exists),
            other => Ok(other?),
        }
    }

    /// Forgets a catalog. Its tables stay.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let (name, source) = self.find(name).await?.ok_or_else(|| missing(name))?;
        let Source::File(path) = source else {
            return Err(Error::invalid(format!("catalog {name} is built in, and cannot be dropped")));
        };
        tokio::fs::remove_file(path).await?;
        self.opened.lock().remove(&name);
        Ok(())
    }

    async fn find(&self, name: &str) -> Result<Option<(String, Source)>> {
        let sources = self.sources().await?;
        let position = position_of(sources.keys().map(String::as_str), name);
        Ok(position.and_then(|position| sources.into_iter().nth(position)))
    }

    async fn sources(&self) -> Result<BTreeMap<String, Source>> {
        let files = files_in(&self.folder).await?.into_iter().filter_map(|path| {
            let name = path.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned();
            (!name.starts_with('.')).then_some((name, Source::File(path)))
        });
        Ok(BUILT_IN.into_iter().map(|(name, text)| (name.into(), Source::BuiltIn(text))).chain(files).collect())
    }
}

impl Source {
    async fn keys(&self) -> Result<Properties> {
        definition::parse(&self.text().await?)
    }

    async fn text(&self) -> Result<String> {
        match self {
            Self::BuiltIn(text) => Ok((*text).into()),
            Self::File(path) => {
                let file = path.clone();
                let text = tokio::task::spawn_blocking(move || boathouse_base::toml_file::read(&file)).await?;
                text.map_err(|error| error.context(path.display()))
            }
        }
    }
}

/// A missing folder is empty.
async fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.to_owned();
    let files = tokio::task::spawn_blocking(move || match std::fs::read_dir(listed) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>(),
    });
    files.await?.map_err(|error| Error::from(error).context(folder.display()))
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("catalog {name} does not exist. SHOW CATALOGS lists them."))
}

/// A REST service's `warehouse` is a name of its own, and stays as it is.
fn with_absolute_warehouse(mut keys: Properties) -> Result<Properties> {
    let is_rest = definition::may_be_rest(&keys);
    if let Some(warehouse) = keys.get_mut("warehouse").filter(|path| !is_rest && !path.contains([':', '$'])) {
        *warehouse = std::path::absolute(&*warehouse)?.to_string_lossy().into_owned();
    }
    Ok(keys)
}

/// The file may hold secrets, so only its owner can read it, as with every temporary file.
fn create_private_file(folder: &Path, name: &str, text: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(folder.join(name))?;
    std::fs::File::open(folder)?.sync_all()
}
