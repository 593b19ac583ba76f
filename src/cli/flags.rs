//! The flags that several commands share: those of the engine, and those for serving with TLS.

use std::path::PathBuf;

use boathouse_engine::EngineConfig;
use bytesize::ByteSize;
use clap::Args;
use clap::builder::{BoolishValueParser, PathBufValueParser, TypedValueParser};

#[derive(Args)]
pub struct EngineArguments {
    /// The folder of the built-in catalogs, made if it is missing
    #[arg(long, env = "BOATHOUSE_WAREHOUSE", value_name = "DIR", default_value = "./warehouse", value_parser = folder())]
    pub warehouse: PathBuf,
    /// The folder of catalog files [default: WAREHOUSE/catalogs]
    #[arg(long, env = "BOATHOUSE_CATALOGS", value_name = "DIR", value_parser = folder())]
    catalogs: Option<PathBuf>,
    /// Memory for queries and writes, such as 4GiB [default: half of the machine's or container's]
    #[arg(long, env = "BOATHOUSE_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_memory_limit)]
    memory_limit: Option<u64>,
    /// Where sorts and aggregates spill [default: the system's temporary folder]
    #[arg(long, env = "BOATHOUSE_SPILL_DIR", value_name = "DIR", value_parser = folder())]
    spill_dir: Option<PathBuf>,
}

impl From<EngineArguments> for EngineConfig {
    fn from(EngineArguments { warehouse, catalogs, memory_limit, spill_dir }: EngineArguments) -> Self {
        Self { warehouse, catalogs, memory_limit_bytes: memory_limit, spill_dir, ..Self::default() }
    }
}

#[derive(Args)]
pub struct TlsArguments {
    /// The certificate chain, in PEM
    #[arg(long, env = "BOATHOUSE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "BOATHOUSE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve unencrypted also on an address other than loopback
    #[arg(long, env = "BOATHOUSE_NO_TLS", value_parser = BoolishValueParser::new(), conflicts_with = "tls_cert")]
    pub no_tls: bool,
}

impl TlsArguments {
    pub fn files(self) -> Option<(PathBuf, PathBuf)> {
        self.tls_cert.zip(self.tls_key)
    }
}

fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path {
        _ if path.is_file() => Err("this is a file. Give a folder"),
        _ if path.to_string_lossy().contains("://") => {
            Err("give a local folder. A server takes --connect, and tables in an object store take CREATE CATALOG")
        }
        _ => Ok(path),
    })
}

fn parse_memory_limit(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= ByteSize::mib(1));
    size.map(|size| size.as_u64()).ok_or("write a size of 1MiB or more with its unit, such as 512MiB or 4GiB")
}
