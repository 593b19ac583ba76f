//! Feeds a result's messages to a client that may be slow, or may have stopped reading.
//!
//! A query that waits for its client keeps its memory. So once others wait for memory, the rest of its result goes to disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::FlightData;
use boathouse_base::error::{Error, Result};
use boathouse_engine::Engine;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::mpsc::Sender;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// A client that takes longer than this to read one message is slower than its query.
const SLOW_CLIENT_AFTER: Duration = Duration::from_millis(20);
/// A result may have no end. Past this many times the memory limit, its query waits after all.
const DISK_FACTOR: u64 = 8;

pub async fn pump(
    messages: BoxStream<'_, Result<FlightData>>,
    sender: Sender<FlightData>,
    engine: &Arc<Engine>,
    max_idle: Duration,
) -> Result<()> {
    let (mut messages, mut backlog) = (messages.fuse(), Backlog::new(engine.clone()));
    loop {
        let next = match backlog.pop().await? {
            None => messages.try_next().await?,
            waiting => waiting,
        };
        let Some(message) = next else { return Ok(()) };
        let (mut idle, mut slow) = (std::pin::pin!(sleep(max_idle)), std::pin::pin!(sleep(SLOW_CLIENT_AFTER)));
        let room = loop {
            let holds_up_others = async {
                slow.as_mut().await;
                engine.scheduler().contended().await;
            };
            tokio::select! {
                biased;
                room = sender.reserve() => break room.map_err(|_| Error::cancelled("the client went away"))?,
                () = &mut idle => {
                    let max_idle = humantime::format_duration(max_idle);
                    return Err(Error::cancelled(format!("the client read nothing for {max_idle}")));
                }
                () = holds_up_others, if !messages.is_done() && backlog.has_room() => {
                    if let Some(later) = messages.try_next().await? {
                        backlog.push(later).await?;
                    }
                }
            }
        };
        room.send(message);
    }
}

/// A queue of messages in a file.
struct Backlog {
    engine: Arc<Engine>,
    file: Option<File>,
    lengths: VecDeque<usize>,
    start: u64,
    end: u64,
}

impl Backlog {
    fn new(engine: Arc<Engine>) -> Self {
        Self { engine, file: None, lengths: VecDeque::new(), start: 0, end: 0 }
    }

    fn has_room(&self) -> bool {
        self.end / DISK_FACTOR < self.engine.scheduler().limit_bytes() as u64
    }

    async fn push(&mut self, message: FlightData) -> Result<()> {
        let length = message.encoded_len();
        self.at(self.end, move |file| file.write_all(&message.encode_to_vec())).await?;
        self.lengths.push_back(length);
        self.end += length as u64;
        Ok(())
    }

    async fn pop(&mut self) -> Result<Option<FlightData>> {
        let Some(length) = self.lengths.pop_front() else { return Ok(None) };
        let read = move |file: &mut File| {
            let mut bytes = vec![0; length];
            file.read_exact(&mut bytes).map(|()| bytes::Bytes::from(bytes))
        };
        let bytes = self.at(self.start, read).await?;
        self.start += length as u64;
        if self.lengths.is_empty() {
            (self.start, self.end) = (0, 0);
        }
        FlightData::decode(bytes).map(Some).map_err(Error::internal)
    }

    async fn at<T: Send + 'static>(
        &mut self,
        offset: u64,
        access: impl FnOnce(&mut File) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (file, engine) = (self.file.take(), self.engine.clone());
        let work = move || {
            let mut file = file.map_or_else(|| engine.temporary_file(), Ok)?;
            file.seek(SeekFrom::Start(offset))?;
            Ok::<_, Error>((access(&mut file)?, file))
        };
        let (outcome, file) = spawn_blocking(work).await??;
        self.file = Some(file);
        Ok(outcome)
    }
}
