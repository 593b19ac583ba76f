//! Where a location really leads, through symbolic links.

use std::path::{Path, PathBuf};

use boathouse_base::error::Result;

use crate::{is_within, normalize};

/// The path need not exist. `None` for a dangling link, and for a pipe or a device, which could block for ever.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let real = existing.canonicalize().ok().filter(|real| real.is_dir() || real.is_file())?;
    Some(real.join(path.strip_prefix(existing).ok()?))
}

/// The locations that lie in none of the folders, by their spelling or by a link.
pub async fn really_outside(mut locations: Vec<String>, folders: Vec<String>) -> Result<Vec<String>> {
    let local = |location: &str| normalize(location).ok().filter(|normal| normal.starts_with('/')).map(PathBuf::from);
    let filter = move || {
        let real_folders: Vec<_> = folders.iter().filter_map(|folder| real_path(&local(folder)?)).collect();
        let stays_inside = |path: PathBuf| {
            real_path(&path).is_some_and(|real| real_folders.iter().any(|folder| real.starts_with(folder)))
        };
        locations
            .retain(|it| !(folders.iter().any(|folder| is_within(it, folder)) && local(it).is_none_or(stays_inside)));
        locations
    };
    Ok(tokio::task::spawn_blocking(filter).await?)
}
