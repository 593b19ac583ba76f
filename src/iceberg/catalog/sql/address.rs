//! Where a catalog's database is.

use boathouse_base::error::{Error, Result};
use boathouse_table::Properties;

/// Not `Debug`, since it may hold a password.
pub enum Address {
    /// With `is_default`, no `uri` chose the file, and it is the warehouse's own.
    Sqlite {
        path: String,
        is_default: bool,
    },
    Postgres {
        url: String,
    },
}

impl Address {
    /// Tells one database from another, whoever signs in to it.
    pub async fn id(&self) -> String {
        match self {
            Self::Sqlite { path, .. } => {
                tokio::fs::canonicalize(path).await.map_or(path.clone(), |it| it.display().to_string())
            }
            Self::Postgres { url } => url::Url::parse(url)
                .map(|url| url[url::Position::BeforeHost..url::Position::AfterPath].to_owned())
                .unwrap_or_default(),
        }
    }

    /// Also takes the spellings of JDBC and SQLAlchemy.
    pub fn new(keys: &Properties, warehouse: &str) -> Result<Self> {
        let Some(uri) = keys.get("uri") else {
            if !warehouse.starts_with('/') {
                return Err(Error::invalid(
                    "an Iceberg catalog with its warehouse in an object store needs a 'uri': sqlite:PATH, postgres://... or https://...",
                ));
            }
            return Ok(Self::Sqlite { path: format!("{warehouse}/catalog.db"), is_default: true });
        };
        let (scheme, rest) = uri.strip_prefix("jdbc:").unwrap_or(uri).split_once(':').unwrap_or_default();
        match scheme.split('+').next() {
            Some("sqlite") => {
                let path = std::path::absolute(rest.strip_prefix("//").unwrap_or(rest)).map_err(Error::invalid)?;
                let path = format!("/{}", path.to_string_lossy().trim_start_matches('/'));
                // What follows a `?` tunes another program's driver, unless a file has that whole name.
                let file = path.split_once('?').filter(|_| !std::path::Path::new(&path).exists());
                Ok(Self::Sqlite { path: file.map_or(path.as_str(), |(file, _)| file).into(), is_default: false })
            }
            Some("postgres" | "postgresql") if let Ok(mut url) = url::Url::parse(&format!("postgres:{rest}")) => {
                for (key, value) in keys.iter().filter(|(key, _)| matches!(key.as_str(), "user" | "password")) {
                    url.query_pairs_mut().append_pair(key, value);
                }
                Ok(Self::Postgres { url: url.into() })
            }
            _ => Err(Error::invalid("the catalog's 'uri' must be sqlite:PATH, or a postgres:, http: or https: URL")),
        }
    }
}
