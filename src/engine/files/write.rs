//! `COPY … TO`. The file appears whole or not at all.

use std::io::{BufWriter, Read};
use std::path::Path;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_files::export::{Exporter, Layout};
use boathouse_sql::CopyTo;
use futures::TryStreamExt;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::access::Location;
use super::fetch::{PIECE_BYTES, locate, storage};
use crate::Outcome;
use crate::plain::{ResultForm, convert, plain_schema};
use crate::planning::Planner;

pub(crate) async fn copy_to(planner: Planner, copy: &CopyTo) -> Result<u64> {
    let Ok([path]) = <[_; 1]>::try_from(super::read::texts(&planner, &copy.path).await?) else {
        return Err(Error::invalid("COPY writes one file"));
    };
    let mut options = copy.options.clone();
    let overwrites = options
        .remove("overwrite")
        .map_or(Ok(false), |value| fold(&value).parse().map_err(|_| Error::invalid("OVERWRITE is true or false")))?;
    let layout = Layout::from_options(&path, options)?;
    let (location, storage, engine, process) =
        (locate(&planner, &path).await?, storage(&planner).await?, planner.engine.clone(), planner.process.clone());
    let taken = || Error::already_exists(format!("'{path}' already exists. Add (OVERWRITE) to replace it."));
    let (exists, folder) = match &location {
        Location::Local(file) => {
            (tokio::fs::symlink_metadata(file).await.is_ok(), file.parent().unwrap_or(file).to_owned())
        }
        Location::Remote(url) => {
            (storage.stat(url).await?.is_some(), engine.resources.spill_folder.path()?.to_path_buf())
        }
    };
    if exists && !overwrites {
        return Err(taken());
    }

    let Outcome::Rows(schema, mut batches) = crate::query::run_query(planner, &copy.query).await? else {
        return Err(Error::internal("a query returned a count"));
    };
    let schema = plain_schema(&schema, ResultForm { native_variant: layout.holds_variants(), in_utc: false });
    let draft =
        spawn_blocking(move || draft_in(&folder)).await?.map_err(|error| Error::invalid(error).context(&path))?;
    let (mut exporter, mut row_count) = (Exporter::new(layout, schema.clone(), BufWriter::new(draft.reopen()?))?, 0);
    while let Some(batch) = batches.try_next().await? {
        row_count += batch.num_rows() as u64;
        let schema = schema.clone();
        exporter = spawn_blocking(move || exporter.write(&convert(&batch, schema)?).map(|()| exporter)).await??;
    }
    let draft = spawn_blocking(move || exporter.finish().and_then(|_| Ok(draft.as_file().sync_all()?)).map(|()| draft))
        .await??;

    let publish = async {
        match location {
            Location::Local(file) => match spawn_blocking(move || persist(draft, &file, overwrites)).await? {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Err(taken()),
                outcome => outcome.map_err(|error| Error::invalid(error).context(&path)),
            },
            Location::Remote(url) => {
                let (mut upload, draft) = (storage.upload(&url).await?, Arc::new(draft.reopen()?));
                loop {
                    let (draft, mut piece) = (draft.clone(), Vec::new());
                    match spawn_blocking(move || (&*draft).take(PIECE_BYTES).read_to_end(&mut piece).map(|_| piece))
                        .await??
                    {
                        piece if piece.is_empty() => break upload.finish().await,
                        piece => upload.write(piece.into()).await?,
                    }
                }
            }
        }
    };
    engine.run_to_completion(&process, publish).await.map(|()| row_count)
}

/// Hidden, so that no reader of the folder picks it up, and with the permissions of any new file.
fn draft_in(folder: &Path) -> std::io::Result<NamedTempFile> {
    std::fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .make_in(folder, |path| std::fs::File::options().read(true).write(true).create_new(true).open(path))
}

fn persist(draft: NamedTempFile, file: &Path, overwrites: bool) -> std::io::Result<()> {
    if overwrites {
        draft.persist(file)?
    } else {
        draft.persist_noclobber(file)?
    };
    file.parent().map_or(Ok(()), |folder| std::fs::File::open(folder)?.sync_all())
}
