//! Which files and URLs a statement may reach.

use std::path::{Component, Path, PathBuf};

use boathouse_base::error::{Error, Result};
use boathouse_storage::{is_within, normalize};

#[derive(Clone)]
pub enum FileAccess {
    /// Whatever the process may. For a server that only its own user can reach.
    Any,
    /// The folders and URLs of `--allow-files`.
    Under(Vec<String>),
}

impl Default for FileAccess {
    fn default() -> Self {
        Self::Under(Vec::new())
    }
}

pub(super) enum Location {
    Local(PathBuf),
    Remote(String),
}

impl Location {
    fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::invalid("a path cannot be empty"));
        }
        if !text.contains("://") {
            return Ok(Self::Local(std::path::absolute(text)?));
        }
        let normal = normalize(text)?;
        Ok(if normal.starts_with('/') { Self::Local(normal.into()) } else { Self::Remote(normal) })
    }
}

impl FileAccess {
    /// With the links in its folders followed, as they are in the paths that are checked.
    pub(crate) fn resolved(&self) -> Result<Self> {
        let Self::Under(prefixes) = self else { return Ok(Self::Any) };
        let resolve = |prefix: &String| -> Result<String> {
            Ok(match Location::parse(prefix)? {
                Location::Local(folder) => folder.canonicalize()?.to_string_lossy().into_owned(),
                Location::Remote(url) => url,
            })
        };
        prefixes
            .iter()
            .map(|prefix| resolve(prefix).map_err(|error| error.context(format!("--allow-files {prefix}"))))
            .collect::<Result<_>>()
            .map(Self::Under)
    }

    /// It blocks. For a pattern, each match must be checked too.
    pub(super) fn locate(&self, text: &str) -> Result<Location> {
        let location = Location::parse(text)?;
        let is_allowed = match (self, &location) {
            (Self::Any, _) => true,
            (_, Location::Local(path)) => self.allows(path),
            (Self::Under(prefixes), Location::Remote(url)) => {
                prefixes.iter().any(|prefix| url.starts_with(prefix.as_str()) && is_within(url, prefix))
            }
        };
        if is_allowed { Ok(location) } else { Err(denied(text)) }
    }

    /// Goes by where the path really leads. It need not exist, and the answer does not tell whether it does.
    pub(super) fn allows(&self, path: &Path) -> bool {
        let Self::Under(prefixes) = self else { return true };
        let real = boathouse_storage::real_path(path);
        !path.components().any(|part| part == Component::ParentDir)
            && real.is_some_and(|real| prefixes.iter().any(|prefix| real.starts_with(prefix)))
    }
}

pub(super) fn denied(text: &str) -> Error {
    Error::permission_denied(format!(
        "this server may not reach '{}'. Start it with --allow-files and a folder or URL that holds it, by no link or '..'.",
        text.escape_debug()
    ))
}
