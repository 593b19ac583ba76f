//! Ingests that are cut short, or that carry bad bytes.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, DictionaryArray, ListArray, NullArray, RecordBatch, StringArray, StringViewArray};
use arrow::datatypes::{Int8Type, Int32Type};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::FlightData;
use boathouse_engine::EngineConfig;
use boathouse_flight::Limits;
use futures::{Stream, StreamExt, stream};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tonic::Code;

use super::ids;
use crate::harness::{self, FORMATS, Mode, TestServer, files_under, ingest_messages};

#[test]
fn a_cancelled_stream_commits_nothing() {
    harness::run(async {
        let server = TestServer::start().await;
        for format in FORMATS {
            let client = server.client(format).await;
            client.ingest("t", Mode::Create, vec![ids([1])]).await.unwrap();
            for mode in [Mode::Append, Mode::Replace] {
                // More than the windows hold, so the server has read most of it by the time that all is sent.
                let messages = ingest_messages("t", mode, vec![ids(std::iter::repeat_n(2, 250_000)); 10]);
                let (all_sent, wait) = tokio::sync::oneshot::channel();
                let then_hang = stream::once(async {
                    all_sent.send(()).unwrap();
                    std::future::pending().await
                });
                tokio::select! {
                    outcome = client.put(stream::iter(messages).chain(then_hang)) => panic!("{outcome:?}"),
                    _ = wait => {}
                }
            }
        }
        // A shutdown waits for the calls under way, and so for any commit that they might make.
        let server = server.restart().await;
        for format in FORMATS {
            assert_eq!(server.client(format).await.rows("SELECT count(*), max(id) FROM t").await, ["1 1"]);
        }
    });
}

#[test]
fn a_stalled_stream_times_out_and_leaves_no_file() {
    harness::run(async {
        let limits = Limits { stream_idle: Duration::from_secs(2), ..Limits::default() };
        let server = TestServer::start_with_limits(EngineConfig::default(), limits).await;
        let stall = async |format| {
            let client = server.client(format).await;
            let messages = ingest_messages("t", Mode::Create, vec![ids(0..1_000)]);
            let error = client.put(stream::iter(messages).chain(stream::pending())).await.unwrap_err();
            assert!(error.code() == Code::Cancelled && error.message().contains("sent nothing for 2s"), "{error}");
            assert_eq!(client.error("SELECT * FROM t").await.code(), Code::NotFound);
        };
        futures::future::join_all(FORMATS.map(stall)).await;
        let files = files_under(server.restart().await.warehouse());
        assert!(files.iter().all(|file| file.extension().is_none_or(|extension| extension != "parquet")), "{files:?}");
    });
}

#[test]
fn damaged_messages_are_refused_or_read_as_valid_data() {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None]);
    let columns: [(&str, ArrayRef); 4] = [
        ("text", Arc::new(StringArray::from(vec![Some("å"), None]))),
        ("view", Arc::new(StringViewArray::from(vec!["longer than twelve bytes", ""]))),
        ("kind", Arc::new(["a", "b"].into_iter().collect::<DictionaryArray<Int8Type>>())),
        ("list", Arc::new(lists)),
    ];
    let intact = ingest_messages("t", Mode::Temporary, vec![RecordBatch::try_from_iter(columns).unwrap()]);
    harness::run(async {
        let server = TestServer::start().await;
        let mut refused = 0;
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut messages = intact.clone();
            let message = &mut messages[random.random_range(0..intact.len())];
            let hits_body = !message.data_body.is_empty() && random.random_bool(0.3);
            let part = if hits_body { &mut message.data_body } else { &mut message.data_header };
            let mut bytes = part.to_vec();
            bytes[random.random_range(0..part.len())] = random.random();
            *part = bytes.into();

            let client = server.session().await;
            match client.put(stream::iter(messages)).await {
                Ok(count) => assert_eq!(client.rows("SELECT * FROM t").await.len() as u64, count, "seed {seed}"),
                Err(error) if matches!(error.code(), Code::InvalidArgument | Code::Unimplemented) => refused += 1,
                Err(error) => panic!("seed {seed}: {error}"),
            }
        }
        assert!(refused > 50, "only {refused} were refused");
    });
}

/// An ingest of 8,000 compressed bytes that says that they are `declared`.
fn declaring(declared: i64, codec: CompressionType) -> impl Stream<Item = FlightData> {
    let batch = ids(std::iter::repeat_n(7, 1_000));
    let options = IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap();
    let (_, mut encoded) = IpcDataGenerator::default()
        .encode(&batch, &mut DictionaryTracker::new(false), &options, &mut IpcWriteContext::default())
        .unwrap();
    let prefix = encoded.arrow_data.windows(8).position(|bytes| bytes == 8_000_i64.to_le_bytes()).unwrap();
    encoded.arrow_data[prefix..prefix + 8].copy_from_slice(&declared.to_le_bytes());
    let mut messages = ingest_messages("t", Mode::Create, vec![batch]);
    messages[1] = FlightData::from(encoded);
    stream::iter(messages)
}

#[test]
fn declared_sizes_are_not_believed() {
    let nulls = RecordBatch::try_from_iter([("nothing", Arc::new(NullArray::new(1 << 40)) as ArrayRef)]).unwrap();

    harness::run(async {
        let server = TestServer::start().await;
        let client = server.session().await;
        assert_eq!(
            client.put(declaring(1 << 50, CompressionType::ZSTD)).await.unwrap_err().code(),
            Code::ResourceExhausted
        );
        let error = client.put(declaring(80, CompressionType::LZ4_FRAME)).await.unwrap_err();
        assert!(error.message().contains("unpacks to more than it declares"), "{error}");
        let error = client.ingest("t", Mode::Create, vec![nulls]).await.unwrap_err();
        assert!(error.message().contains("more values than it holds"), "{error}");
        assert_eq!(client.put(declaring(8_000, CompressionType::LZ4_FRAME)).await.unwrap(), 1_000);
    });
}
