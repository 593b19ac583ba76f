//! Tickets, prepared statements and result streams.

use std::time::Duration;

use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
    Any, CommandPreparedStatementQuery, ProstMessageExt,
};
use arrow_flight::{CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo};
use boathouse_engine::EngineConfig;
use boathouse_flight::{Capacity, Limits};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Code, Status};

use super::{act, ids};
use crate::harness::{self, Client, FORMATS, Mode, TestServer, cells, descriptor};

const ENDLESS: &str = "SELECT * FROM range(1000000000000)";

async fn prepare(client: &Client, sql: &str) -> Bytes {
    let request = ActionCreatePreparedStatementRequest { query: sql.into(), transaction_id: None };
    let body = act(client, "CreatePreparedStatement", request.as_any()).await.unwrap();
    let result: ActionCreatePreparedStatementResult = Any::decode(body).unwrap().unpack().unwrap().unwrap();
    result.prepared_statement_handle
}

async fn submit_prepared(client: &Client, handle: &Bytes) -> Result<FlightInfo, Status> {
    let command = CommandPreparedStatementQuery { prepared_statement_handle: handle.clone() };
    Ok(client.rpc().get_flight_info(client.request(descriptor(&command))).await?.into_inner())
}

async fn cancel(client: &Client, info: &FlightInfo) -> CancelStatus {
    let body = act(client, "CancelFlightInfo", CancelFlightInfoRequest::new(info.clone())).await.unwrap();
    CancelFlightInfoResult::decode(body).unwrap().status()
}

/// The error that ends a result, after all the rows that were on their way.
async fn final_error(rows: arrow_flight::decode::FlightRecordBatchStream) -> Status {
    rows.try_for_each(async |_| Ok(())).await.unwrap_err().into()
}

#[test]
fn a_procedure_runs_at_get_flight_info_and_only_there() {
    harness::run(async {
        let server = TestServer::start().await;
        for format in FORMATS {
            let client = server.client(format).await;
            for id in [1, 2] {
                client.ingest("t", Mode::CreateAppend, vec![ids([id])]).await.unwrap();
            }
            let handle = prepare(&client, "CALL sys.compact(table => 't')").await;
            assert_eq!(client.rows("SELECT count(*) FROM t$files").await, ["2"]);
            let info = submit_prepared(&client, &handle).await.unwrap();
            assert_eq!(client.rows("SELECT count(*) FROM t$files").await, ["1"]);
            assert_eq!(cancel(&client, &info).await, CancelStatus::NotCancellable);
            for _ in 0..2 {
                assert_eq!(cells(&client.fetch(&info).await.unwrap())[0][..2], ["2", "1"]);
            }
        }
    });
}

#[test]
fn a_query_reads_the_snapshot_that_it_was_planned_on() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.session().await;
        client.ingest("t", Mode::Create, vec![ids([1])]).await.unwrap();
        let info = client.submit("SELECT * FROM t").await.unwrap();
        client.run("ALTER TABLE t ADD COLUMN x INT").await;
        client.run("INSERT INTO t VALUES (2, 2)").await;
        assert_eq!(cells(&client.fetch(&info).await.unwrap()), [["1"]]);
        assert_eq!(client.fetch(&info).await.unwrap_err().code(), Code::NotFound);
    });
}

#[test]
fn a_query_can_be_cancelled_before_or_while_it_runs() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.session().await;
        let waiting = client.submit(ENDLESS).await.unwrap();
        assert_eq!(cancel(&client, &waiting).await, CancelStatus::Cancelled);
        assert_eq!(client.open(&waiting).await.unwrap_err().code(), Code::NotFound);

        let running = client.submit(ENDLESS).await.unwrap();
        let mut rows = client.open(&running).await.unwrap();
        rows.next().await.unwrap().unwrap();
        assert_eq!(cancel(&client, &running).await, CancelStatus::Cancelled);
        assert_eq!(final_error(rows).await.code(), Code::Cancelled);
    });
}

#[test]
fn a_query_stops_when_its_client_leaves_or_reads_nothing() {
    harness::run(async {
        // A fetched ticket stays known for just as long as its query runs.
        let wait_for_end = async |client: &Client, info: &FlightInfo| {
            while client.open(info).await.unwrap_err().message().contains("being fetched") {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let server = TestServer::start().await;
        let client = server.session().await;
        let info = client.submit("SELECT sum(value % 2) FROM range(1000000000000)").await.unwrap();
        let rows = client.open(&info).await.unwrap();
        assert!(client.open(&info).await.unwrap_err().message().contains("being fetched"));
        drop(rows);
        wait_for_end(&client, &info).await;

        let limits = Limits { stream_idle: Duration::from_secs(1), ..Limits::default() };
        let server = TestServer::start_with_limits(EngineConfig::default(), limits).await;
        let client = server.session().await;
        let info = client.submit(ENDLESS).await.unwrap();
        let rows = client.open(&info).await.unwrap();
        wait_for_end(&server.session().await, &info).await;
        assert_eq!(final_error(rows).await.message(), "the client read nothing for 1s");
    });
}

#[test]
fn handles_and_tickets_are_bounded() {
    harness::run(async {
        let two = Capacity { max_entries: 2, ..Limits::default().results };
        let limits = Limits { prepared_statements: two, results: two, ..Limits::default() };
        let server = TestServer::start_with_limits(EngineConfig::default(), limits).await;
        let client = server.session().await;
        let (mut handles, mut infos) = (Vec::new(), Vec::new());
        for sql in ["SELECT 1", "SELECT 2", "SELECT 3"] {
            handles.push(prepare(&client, sql).await);
            infos.push(client.submit(sql).await.unwrap());
        }
        assert_eq!(client.fetch(&infos[0]).await.unwrap_err().code(), Code::NotFound);
        assert_eq!(cells(&client.fetch(&infos[1]).await.unwrap()), [["2"]]);
        assert_eq!(submit_prepared(&client, &handles[0]).await.unwrap_err().code(), Code::NotFound);
        submit_prepared(&client, &handles[1]).await.unwrap();

        for handle in &handles {
            let request = ActionClosePreparedStatementRequest { prepared_statement_handle: handle.clone() };
            act(&client, "ClosePreparedStatement", request.as_any()).await.unwrap();
            assert_eq!(submit_prepared(&client, handle).await.unwrap_err().code(), Code::NotFound);
        }
    });
}
