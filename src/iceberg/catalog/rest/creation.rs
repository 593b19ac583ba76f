//! A new table. It is staged if the service can do that, and otherwise created empty.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use boathouse_base::error::{Error, Result};
use boathouse_table::TableName;
use reqwest::{Method, StatusCode};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::client::Client;
use super::config::flag;
use super::reply::{Reply, not_a_commit};
use super::{RestBackend, check_created, metadata_file, requests};
use crate::spec::metadata::Metadata;
use crate::state::Version;

impl RestBackend {
    pub(super) async fn start_table(&self, name: &TableName, metadata: &Metadata) -> Result<Version> {
        let url = self.client.in_database(&name.database, &["tables"]).await?;
        let mut request = requests::staged_create(name, metadata)?;
        let mut staged = None;
        if flag(&self.client.config().await?.keys, "stage-create-supported")? != Some(false) {
            staged = match self.client.change(Method::POST, url.clone(), Some(&request)).await {
                Ok(reply) if refuses_staging(&reply) => None,
                other => Some(other.map_err(not_a_commit)?),
            };
        }
        let (is_staged, reply) = match staged {
            Some(reply) => (true, reply),
            None => {
                request["stage-create"] = false.into();
                (false, self.change(Method::POST, url, Some(request.clone())).await?)
            }
        };
        check_created(&reply, name)?;
        let mut draft = self.version_in(name, reply, None, is_staged.then_some(request)).await?;
        // Some services pass over the flag, and others name a file for a table that they have only staged.
        let exists = !draft.file.is_empty()
            && (!is_staged || metadata_file(&self.client, name).await?.as_deref() == Some(&draft.file));
        if exists {
            let (client, name, file) = (self.client.clone(), name.clone(), draft.file.clone());
            let (runtime, cleanups, is_wanted) = (self.runtime.clone(), self.cleanups.clone(), AtomicBool::new(false));
            draft.placeholder = Some(Arc::new(Placeholder { client, name, file, runtime, cleanups, is_wanted }));
        } else {
            draft.file = "".into();
        }
        let (wanted, given) = (metadata.format_version, draft.metadata.format_version);
        if given != wanted {
            return Err(Error::unsupported(format!(
                "the REST catalog offers format-version {given} in place of {wanted}. Set that table property to '{given}'."
            )));
        }
        Ok(draft)
    }
}

/// The specification has no status for this, so the service's words must tell.
fn refuses_staging(reply: &Reply) -> bool {
    let words = reply.error_message.to_ascii_lowercase().replace(['-', '_', ' '], "");
    matches!(reply.status.as_u16(), 400 | 405 | 406 | 422)
        && ["stagecreat", "stagedcreat", "stagedtable"].iter().any(|phrase| words.contains(phrase))
}

/// An empty table that stands in for a staged one. It is dropped with the statement that fails to fill it.
pub struct Placeholder {
    client: Arc<Client>,
    name: TableName,
    file: Arc<str>,
    runtime: Handle,
    cleanups: watch::Sender<usize>,
    is_wanted: AtomicBool,
}

impl Placeholder {
    /// Records whether a commit has filled the table or may have. Returns the previous value.
    pub fn set_wanted(&self, is_wanted: bool) -> bool {
        self.is_wanted.swap(is_wanted, Ordering::SeqCst)
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if *self.is_wanted.get_mut() {
            return;
        }
        let (client, name, file) = (self.client.clone(), self.name.clone(), self.file.clone());
        let cleanups = self.cleanups.clone();
        cleanups.send_modify(|count| *count += 1);
        self.runtime.spawn(async move {
            if let Err(error) = drop_if_untouched(&client, &name, &file).await {
                let error = boathouse_base::status::loggable(&error);
                tracing::warn!(table = %name, error, "a CREATE TABLE failed, and its empty table is left");
            }
            cleanups.send_modify(|count| *count -= 1);
        });
    }
}

/// Never with a purge, since another writer can commit between the two requests.
async fn drop_if_untouched(client: &Client, name: &TableName, file: &str) -> Result<()> {
    if metadata_file(client, name).await?.as_deref() != Some(file) {
        return Ok(());
    }
    let reply = client.change(Method::DELETE, client.table_url(name).await?, None::<&()>).await?;
    if reply.status == StatusCode::NOT_FOUND { Ok(()) } else { reply.check() }
}
