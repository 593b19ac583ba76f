//! A store that passes each call to storage through a test's own code.

use std::fmt::{self, Debug, Display, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_engine::EngineConfig;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    List,
    /// A put, a copy, or the start of an upload.
    Write,
    /// An upload's part, or its end.
    WriteMore,
    Delete,
}

pub trait Hook: Debug + Send + Sync + 'static {
    /// The call is made by awaiting `act`.
    fn around<T: Send>(
        &self,
        call: Call,
        path: &Path,
        act: impl Future<Output = Result<T>> + Send,
    ) -> impl Future<Output = Result<T>> + Send;

    fn after_get(&self, _file: &ObjectMeta, _end: u64) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub fn hooked(hook: &Arc<impl Hook>) -> EngineConfig {
    let hook = hook.clone();
    let wrapper = move |inner| Arc::new(Store { inner, hook: hook.clone() }) as Arc<dyn ObjectStore>;
    EngineConfig { store_wrapper: Some(Arc::new(wrapper)), ..EngineConfig::default() }
}

#[derive(Debug)]
struct Store<H> {
    inner: Arc<dyn ObjectStore>,
    hook: Arc<H>,
}

impl<H> Display for Store<H> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "hooked {}", self.inner)
    }
}

#[async_trait]
impl<H: Hook> ObjectStore for Store<H> {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.hook.around(Call::Write, path, self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.hook.around(Call::Write, path, self.inner.put_multipart_opts(path, options)).await?;
        Ok(Box::new(Upload { inner, path: path.clone(), hook: self.hook.clone() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let result = self.hook.around(Call::Read, path, self.inner.get_opts(path, options)).await?;
        self.hook.after_get(&result.meta, result.range.end).await;
        Ok(result)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let (inner, hook) = (self.inner.clone(), self.hook.clone());
        let deleted = paths.and_then(move |path| {
            let (inner, hook) = (inner.clone(), hook.clone());
            async move { hook.around(Call::Delete, &path, inner.delete(&path)).await.map(|()| path) }
        });
        deleted.boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (inner, hook, prefix) = (self.inner.clone(), self.hook.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            let all = inner.list(Some(&prefix)).try_collect::<Vec<_>>();
            Ok(stream::iter(hook.around(Call::List, &prefix, all).await?).map(Ok))
        };
        listing.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.hook.around(Call::List, prefix.unwrap_or(&Path::ROOT), self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.hook.around(Call::Write, to, self.inner.copy_opts(from, to, options)).await
    }
}

#[derive(Debug)]
struct Upload<H> {
    inner: Box<dyn MultipartUpload>,
    path: Path,
    hook: Arc<H>,
}

#[async_trait]
impl<H: Hook> MultipartUpload for Upload<H> {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (part, path, hook) = (self.inner.put_part(payload), self.path.clone(), self.hook.clone());
        async move { hook.around(Call::WriteMore, &path, part).await }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.hook.around(Call::WriteMore, &self.path, self.inner.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner.abort().await
    }
}
