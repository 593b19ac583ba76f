//! Puts the built-in catalogs in an object store, for `tests/interop/slt_on_emulators.py`.
//!
//! `SLT_STORE` is a URL, under which each run gets a folder. `SLT_STORE_KEYS` holds the keys to it, as TOML.

use crate::harness::{FORMATS, TestServer};

/// Says whether a store is named.
pub async fn move_catalogs(server: &TestServer) -> bool {
    let Ok(url) = std::env::var("SLT_STORE") else { return false };
    let (folder, run) = (server.warehouse().join("catalogs"), rand::random::<u64>());
    std::fs::create_dir_all(&folder).unwrap();
    for format in FORMATS {
        let built_in = std::fs::read_to_string(format!("catalogs/{format}.toml")).unwrap();
        let uri = if format == "iceberg" { "uri = 'sqlite:${BOATHOUSE_WAREHOUSE}/catalog.db'" } else { "" };
        let keys = std::env::var("SLT_STORE_KEYS").unwrap();
        let text = format!("{uri}\n{keys}\n{}", built_in.replace("${BOATHOUSE_WAREHOUSE}", &format!("{url}/{run}")));
        std::fs::write(folder.join(format!("{format}.toml")), text).unwrap();
        server.session().await.run(&format!("CREATE DATABASE {format}.default")).await;
    }
    true
}
