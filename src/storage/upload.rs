//! A file that is written piece by piece, in the background.

use boathouse_base::error::Result;
use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::task::JoinSet;

use crate::Place;

const LOCAL_PART_BYTES: usize = 1 << 20;
/// S3 takes 10,000 parts, and some compatible stores want them all of one size.
const REMOTE_PART_BYTES: usize = 8 << 20;
const MAX_PARTS_UNDER_WAY: usize = 4;

/// A file smaller than one part is sent in a single put, and holds no descriptor before that.
pub struct Upload {
    place: Place,
    pending: Vec<Bytes>,
    pending_bytes: usize,
    multipart: Option<Box<dyn MultipartUpload>>,
    parts: JoinSet<object_store::Result<()>>,
}

impl Upload {
    pub(super) fn new(place: Place) -> Self {
        Self { place, pending: Vec::new(), pending_bytes: 0, multipart: None, parts: JoinSet::new() }
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.append(bytes).await.map_err(|error| self.place.error("write", error))
    }

    pub async fn finish(mut self) -> Result<()> {
        self.complete().await.map_err(|error| self.place.error("write", error))
    }

    async fn append(&mut self, mut bytes: Bytes) -> object_store::Result<()> {
        let is_local = self.place.is_local();
        let part_bytes = if is_local { LOCAL_PART_BYTES } else { REMOTE_PART_BYTES };
        while !bytes.is_empty() {
            let length = if is_local { bytes.len() } else { bytes.len().min(part_bytes - self.pending_bytes) };
            self.pending.push(bytes.split_to(length));
            self.pending_bytes += length;
            if self.pending_bytes >= part_bytes {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    fn take_pending(&mut self) -> PutPayload {
        self.pending_bytes = 0;
        self.pending.drain(..).collect()
    }

    async fn send_part(&mut self) -> object_store::Result<()> {
        self.wait_for_parts(MAX_PARTS_UNDER_WAY - 1).await?;
        let payload = self.take_pending();
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => none.insert(self.place.store.put_multipart(&self.place.path).await?),
        };
        self.parts.spawn(multipart.put_part(payload));
        Ok(())
    }

    async fn wait_for_parts(&mut self, left: usize) -> object_store::Result<()> {
        while self.parts.len() > left
            && let Some(outcome) = self.parts.join_next().await
        {
            outcome??;
        }
        Ok(())
    }

    async fn complete(&mut self) -> object_store::Result<()> {
        if self.multipart.is_some() && self.pending_bytes > 0 {
            self.send_part().await?;
        }
        self.wait_for_parts(0).await?;
        let payload = self.take_pending();
        match &mut self.multipart {
            Some(multipart) => multipart.complete().await?,
            None => self.place.store.put(&self.place.path, payload).await?,
        };
        self.multipart = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // A local upload removes its own file as it drops. S3 keeps the parts until it is told.
        if let Some(mut multipart) = self.multipart.take().filter(|_| !self.place.is_local())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { multipart.abort().await });
        }
    }
}
