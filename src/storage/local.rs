//! The local disk as an object store. Unlike `object_store`'s own, it syncs what it writes and takes any file name.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use tokio::task::JoinHandle;

use crate::durable::{Staging, parent_of, sync_folder};

/// An upload starts writing back to disk each time it has grown by this much, so little is left for the last sync.
const WRITE_BACK_BYTES: u64 = 16 << 20;

const WRITTEN: PutResult = PutResult { e_tag: None, version: None };

/// In a put's extensions: the file need not survive a power loss.
#[derive(Clone, Copy)]
pub(super) struct SkipSync;

#[derive(Debug)]
pub(super) struct LocalStore;

impl std::fmt::Display for LocalStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("local disk")
    }
}

fn on_disk(location: &Path) -> PathBuf {
    format!("/{location}").into()
}

/// Does `work` on a blocking thread, and names `path` in its error.
pub(super) async fn blocking<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&std::path::Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let task = tokio::task::spawn_blocking(move || {
        work(&path).map_err(|error| match (error.kind(), path.display().to_string()) {
            (ErrorKind::NotFound, path) => Error::NotFound { path, source: error.into() },
            (ErrorKind::AlreadyExists, path) if fs::metadata(&path).is_ok() => {
                Error::AlreadyExists { path, source: error.into() }
            }
            _ => Error::Generic { store: "local disk", source: error.into() },
        })
    });
    task.await?
}

fn describe(location: Path, metadata: &Metadata) -> io::Result<ObjectMeta> {
    let last_modified = metadata.modified()?.into();
    Ok(ObjectMeta { location, last_modified, size: metadata.len(), e_tag: None, version: None })
}

/// Returns fewer bytes where the file ends early.
fn read_range(mut file: &File, size_bytes: u64, range: &Range<u64>) -> io::Result<Bytes> {
    let length = range.end.min(size_bytes).saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn write_at(file: &File, mut offset: u64, payload: &PutPayload) -> io::Result<()> {
    for piece in payload {
        file.write_all_at(piece, offset)?;
        offset += piece.len() as u64;
    }
    Ok(())
}

/// What vanishes meanwhile is left out. Without `follow_links`, so is what lies behind a link to a folder.
fn list_folder(folder: &Path, follow_links: bool) -> io::Result<ListResult> {
    let mut found = ListResult { common_prefixes: Vec::new(), objects: Vec::new() };
    let entries = match fs::read_dir(on_disk(folder)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(found),
        other => other?,
    };
    for entry in entries {
        let entry = entry?;
        // No location can refer to such a name.
        let Some(location) = entry.path().to_str().and_then(|path| Path::parse(path).ok()) else { continue };
        let metadata = match fs::metadata(entry.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other?,
        };
        if !metadata.is_dir() {
            found.objects.push(describe(location, &metadata)?);
        } else if follow_links || !entry.file_type()?.is_symlink() {
            found.common_prefixes.push(location);
        }
    }
    Ok(found)
}

#[async_trait]
impl ObjectStore for LocalStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if matches!(options.mode, PutMode::Update(_)) {
            return Err(Error::NotImplemented {
                operation: "a conditional update".into(),
                implementer: self.to_string(),
            });
        }
        let staging = Staging::new(on_disk(location));
        let staged = staging.0.clone();
        let sync = options.extensions.get::<SkipSync>().is_none();
        blocking(on_disk(location), move |target| {
            let file = staged.open()?;
            write_at(&file, 0, &payload)?;
            if sync {
                file.sync_all()?;
            }
            let published = if options.mode == PutMode::Create { staged.link() } else { staged.replace() };
            published?;
            if sync {
                sync_folder(parent_of(target))?;
            }
            Ok(WRITTEN)
        })
        .await
    }

    async fn put_multipart_opts(&self, location: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let staging = Staging::new(on_disk(location));
        let staged = staging.0.clone();
        let file = Arc::new(blocking(on_disk(location), move |_| staged.open()).await?);
        Ok(Box::new(LocalUpload { staging, file, size_bytes: 0, written_back_bytes: 0, write_backs: Vec::new() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let location = location.clone();
        blocking(on_disk(&location), move |path| {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                return Err(ErrorKind::NotFound.into());
            }
            let range = match &options.range {
                _ if options.head => 0..0,
                Some(range) => range.as_range(metadata.len()).map_err(io::Error::other)?,
                None => 0..metadata.len(),
            };
            let bytes = read_range(&file, metadata.len(), &range)?;
            let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed());
            Ok(GetResult { payload, meta: describe(location, &metadata)?, range, attributes: Default::default() })
        })
        .await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let ranges = ranges.to_vec();
        blocking(on_disk(location), move |path| {
            let file = File::open(path)?;
            let size_bytes = file.metadata()?.len();
            ranges.iter().map(|range| read_range(&file, size_bytes, range)).collect()
        })
        .await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let delete = |location: Path| blocking(on_disk(&location), |path| fs::remove_file(path).map(|()| location));
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let mut folders = vec![prefix.cloned().unwrap_or_default()];
        let walk = blocking(on_disk(&folders[0]), move |_| {
            let mut files = Vec::new();
            while let Some(folder) = folders.pop() {
                let found = list_folder(&folder, false)?;
                files.extend(found.objects.into_iter().map(Ok));
                folders.extend(found.common_prefixes);
            }
            Ok(stream::iter(files))
        });
        walk.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let folder = prefix.cloned().unwrap_or_default();
        blocking(on_disk(&folder), move |_| list_folder(&folder, true)).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(Error::NotImplemented { operation: "copy".into(), implementer: self.to_string() })
    }
}

#[derive(Debug)]
struct LocalUpload {
    staging: Staging,
    file: Arc<File>,
    size_bytes: u64,
    written_back_bytes: u64,
    /// All are awaited, because the kernel reports a failed write-back to one sync only.
    write_backs: Vec<JoinHandle<io::Result<()>>>,
}

#[async_trait]
impl MultipartUpload for LocalUpload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (file, offset) = (self.file.clone(), self.size_bytes);
        let is_idle = self.write_backs.last().is_none_or(JoinHandle::is_finished);
        if is_idle && offset - self.written_back_bytes >= WRITE_BACK_BYTES {
            let file = file.clone();
            self.write_backs.push(tokio::task::spawn_blocking(move || file.sync_data()));
            self.written_back_bytes = offset;
        }
        self.size_bytes += payload.content_length() as u64;
        blocking(self.staging.0.target.clone(), move |_| write_at(&file, offset, &payload)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let write_backs = futures::future::try_join_all(self.write_backs.drain(..)).await?;
        let (staged, file) = (self.staging.0.clone(), self.file.clone());
        blocking(staged.target.clone(), move |target| {
            write_backs.into_iter().collect::<io::Result<()>>()?;
            file.sync_all()?;
            staged.replace()?;
            sync_folder(parent_of(target))?;
            Ok(WRITTEN)
        })
        .await
    }

    async fn abort(&mut self) -> Result<()> {
        self.staging.0.abandon();
        Ok(())
    }
}
