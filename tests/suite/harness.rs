//! A server in this process on a temporary warehouse, and a small Flight SQL client that keeps a session.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    CommandStatementIngest, CommandStatementQuery, DoPutUpdateResult, ProstMessageExt, TableDefinitionOptions,
    TableExistsOption, TableNotExistOption,
};
use arrow_flight::{FlightData, FlightDescriptor, FlightInfo, HandshakeRequest};
use boathouse_base::threads::STACK_BYTES;
use boathouse_engine::{Engine, EngineConfig};
use boathouse_flight::{Limits, Server, ServerConfig};
use futures::{Stream, TryStreamExt, stream};
use prost::Message;
use tempfile::TempDir;
use tonic::transport::Channel;
use tonic::{Request, Status};

/// The built-in catalogs, one for each format.
pub const FORMATS: [&str; 2] = ["iceberg", "paimon"];

/// Runs a test on a runtime whose stacks are as large as the server's.
pub fn run<T>(test: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build().unwrap()
    });
    RUNTIME.block_on(Box::pin(test))
}

pub struct TestServer {
    server: Server,
    engine: Arc<Engine>,
    warehouse: PathBuf,
    _temporary: Option<TempDir>,
}

impl TestServer {
    pub async fn start() -> Self {
        Self::start_with(EngineConfig::default()).await
    }

    /// An empty `warehouse` means a new temporary one.
    pub async fn start_with(config: EngineConfig) -> Self {
        Self::start_with_limits(config, Limits::default()).await
    }

    pub async fn start_with_limits(mut config: EngineConfig, limits: Limits) -> Self {
        let temporary = config.warehouse.as_os_str().is_empty().then(|| TempDir::new().unwrap());
        if let Some(folder) = &temporary {
            config.warehouse = folder.path().into();
        }
        let warehouse = config.warehouse.clone();
        let engine = Engine::open(config).await.unwrap();
        let listen = ([127, 0, 0, 1], 0).into();
        let config = ServerConfig {
            listen,
            users_file: None,
            no_auth: false,
            tls: None,
            no_tls: false,
            metrics_listen: None,
            iceberg_rest_listen: None,
        };
        let server = Server::start_with(Arc::clone(&engine), config, limits).await.unwrap();
        Self { server, engine, warehouse, _temporary: temporary }
    }

    pub fn warehouse(&self) -> &Path {
        &self.warehouse
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub async fn channel(&self) -> Channel {
        Channel::from_shared(self.server.url().replace("grpc:", "http:")).unwrap().connect().await.unwrap()
    }

    /// A new connection with no session.
    pub async fn connect(&self) -> FlightServiceClient<Channel> {
        FlightServiceClient::new(self.channel().await).max_decoding_message_size(usize::MAX)
    }

    /// A new session, as the server starts it.
    pub async fn session(&self) -> Client {
        let mut rpc = self.connect().await;
        let reply = rpc.handshake(stream::empty::<HandshakeRequest>()).await.unwrap();
        Client { bearer: reply.metadata().get("authorization").unwrap().clone(), rpc }
    }

    /// A new session in this catalog's default database.
    pub async fn client(&self, catalog: &str) -> Client {
        let client = self.session().await;
        client.run(&format!("SWITCH {catalog}")).await;
        client
    }

    pub async fn stop(self) {
        self.server.shutdown().await.unwrap();
    }

    /// Shuts down, and starts a server with default settings on the same warehouse.
    pub async fn restart(self) -> Self {
        self.server.shutdown().await.unwrap();
        let restarted = Self::start_with(EngineConfig { warehouse: self.warehouse, ..EngineConfig::default() }).await;
        Self { _temporary: self._temporary, ..restarted }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Create,
    Append,
    Replace,
    CreateAppend,
    Temporary,
}

pub enum Reply {
    Count(u64),
    Rows(SchemaRef, Vec<RecordBatch>),
}

/// Clones share the session.
#[derive(Clone)]
pub struct Client {
    rpc: FlightServiceClient<Channel>,
    bearer: tonic::metadata::AsciiMetadataValue,
}

impl Client {
    /// The count of a statement that must succeed, or the number of rows that it returned.
    pub async fn run(&self, sql: &str) -> u64 {
        self.execute(sql).await.unwrap_or_else(|status| panic!("{sql}\n{}", describe(&status)))
    }

    /// The rows of a query that must succeed, as in `.slt` files.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let batches = self.query(sql).await.unwrap_or_else(|status| panic!("{sql}\n{}", describe(&status)));
        cells(&batches).iter().map(|row| row.join(" ")).collect()
    }

    /// The error of a statement that must fail.
    pub async fn error(&self, sql: &str) -> Status {
        self.execute(sql).await.err().unwrap_or_else(|| panic!("{sql}\nshould have failed"))
    }

    pub async fn execute(&self, sql: &str) -> Result<u64, Status> {
        Ok(match self.send(sql).await? {
            Reply::Count(count) => count,
            Reply::Rows(_, batches) => batches.iter().map(|batch| batch.num_rows() as u64).sum(),
        })
    }

    pub async fn query(&self, sql: &str) -> Result<Vec<RecordBatch>, Status> {
        self.fetch(&self.submit(sql).await?).await
    }

    pub async fn send(&self, sql: &str) -> Result<Reply, Status> {
        let info = self.submit(sql).await?;
        let summary: serde_json::Value = serde_json::from_slice(&info.app_metadata).unwrap();
        let batches = self.fetch(&info).await?;
        if summary.get("count").is_some() {
            return Ok(Reply::Count(batches[0].column(0).as_primitive::<Int64Type>().value(0).try_into().unwrap()));
        }
        Ok(Reply::Rows(Arc::new(info.try_decode_schema().unwrap()), batches))
    }

    /// GetFlightInfo.
    pub async fn submit(&self, sql: &str) -> Result<FlightInfo, Status> {
        let command = CommandStatementQuery { query: sql.into(), transaction_id: None };
        Ok(self.rpc().get_flight_info(self.request(descriptor(&command))).await?.into_inner())
    }

    /// DoGet. Like ADBC, it insists on the schema that `info` promised.
    pub async fn fetch(&self, info: &FlightInfo) -> Result<Vec<RecordBatch>, Status> {
        let mut rows = self.open(info).await?;
        let batches = (&mut rows).try_collect().await?;
        assert_eq!(**rows.schema().unwrap(), info.clone().try_decode_schema().unwrap());
        Ok(batches)
    }

    pub async fn open(&self, info: &FlightInfo) -> Result<FlightRecordBatchStream, Status> {
        let messages = self.rpc().do_get(self.request(info.endpoint[0].ticket.clone().unwrap())).await?;
        Ok(FlightRecordBatchStream::new_from_flight_data(messages.into_inner().err_into()))
    }

    /// Takes at least one batch, for the schema.
    pub async fn ingest(&self, table: &str, mode: Mode, batches: Vec<RecordBatch>) -> Result<u64, Status> {
        self.put(stream::iter(ingest_messages(table, mode, batches))).await
    }

    /// A DoPut that is answered with a count.
    pub async fn put(&self, messages: impl Stream<Item = FlightData> + Send + 'static) -> Result<u64, Status> {
        let result = self.rpc().do_put(self.request(messages)).await?.into_inner().message().await?.unwrap();
        Ok(DoPutUpdateResult::decode(result.app_metadata).unwrap().record_count.try_into().unwrap())
    }

    pub fn rpc(&self) -> FlightServiceClient<Channel> {
        self.rpc.clone()
    }

    /// A request in this session.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.bearer.clone());
        request
    }
}

pub fn descriptor(command: &impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}

/// The schema's message, which carries the command, and then those of the batches.
pub fn ingest_messages(table: &str, mode: Mode, batches: Vec<RecordBatch>) -> Vec<FlightData> {
    let (if_not_exist, if_exists) = match mode {
        Mode::Create | Mode::Temporary => (TableNotExistOption::Create, TableExistsOption::Fail),
        Mode::Append => (TableNotExistOption::Fail, TableExistsOption::Append),
        Mode::Replace => (TableNotExistOption::Create, TableExistsOption::Replace),
        Mode::CreateAppend => (TableNotExistOption::Create, TableExistsOption::Append),
    };
    let options = TableDefinitionOptions { if_not_exist: if_not_exist.into(), if_exists: if_exists.into() };
    let command = CommandStatementIngest {
        table: table.into(),
        table_definition_options: Some(options),
        temporary: matches!(mode, Mode::Temporary),
        ..Default::default()
    };
    let encoder = arrow_flight::encode::FlightDataEncoderBuilder::new()
        .with_dictionary_handling(arrow_flight::encode::DictionaryHandling::Resend)
        .with_max_flight_data_size(usize::MAX)
        .with_schema(batches[0].schema())
        .with_flight_descriptor(Some(descriptor(&command)))
        .build(stream::iter(batches.into_iter().map(Ok)));
    futures::executor::block_on_stream(encoder).map(Result::unwrap).collect()
}

/// Each value as text: NULL as `NULL`, and the empty string as `(empty)`.
pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        for row in 0..batch.num_rows() {
            let texts = columns.iter().map(|column| column.value(row).to_string());
            rows.push(texts.map(|text| if text.is_empty() { "(empty)".into() } else { text }).collect());
        }
    }
    rows
}

/// Such as `NOT_FOUND: table 't' does not exist`.
pub fn describe(status: &Status) -> String {
    let mut code = String::new();
    for letter in format!("{:?}", status.code()).chars() {
        if letter.is_uppercase() && !code.is_empty() {
            code.push('_');
        }
        code.push(letter.to_ascii_uppercase());
    }
    format!("{code}: {}", status.message())
}

pub fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { [path].into() }).collect()
}

pub fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}
