//! Lists that come in pages, and namespaces that nest.

use std::collections::HashSet;

use boathouse_base::error::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::RestBackend;
use crate::IO_CONCURRENCY;

const MAX_NAMESPACE_DEPTH: usize = 8;

impl RestBackend {
    /// The items under `key` on every page. `None` if there is no such list.
    pub(super) async fn list(&self, mut url: Url, key: &str) -> Result<Option<Vec<Value>>> {
        if let Some(size) = self.client.config().await?.keys.get("rest-page-size") {
            url.query_pairs_mut().append_pair("pageSize", size);
        }
        let (mut items, mut seen) = (Vec::new(), HashSet::new());
        // An empty token asks for the first page.
        let mut token = String::new();
        while seen.insert(token.clone()) {
            let mut page_url = url.clone();
            page_url.query_pairs_mut().append_pair("pageToken", &token);
            let reply = self.client.get(page_url).await?;
            if reply.status == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            let page: Value = reply.json()?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            match page["next-page-token"].as_str() {
                None | Some("") => return Ok(Some(items)),
                Some(next) => token = next.into(),
            }
        }
        Err(Error::unavailable("the REST catalog's pages go round in a circle"))
    }

    /// Those just below `parent`, each as its levels.
    async fn namespaces(&self, parent: &[String]) -> Result<Option<Vec<Vec<String>>>> {
        let mut url = self.client.url(&["namespaces"]).await?;
        if !parent.is_empty() {
            let parent = self.client.config().await?.namespace(parent);
            url.query_pairs_mut().append_pair("parent", &parent);
        }
        // A service without nesting may ignore the parent.
        let is_below = |levels: &Vec<String>| levels.len() > parent.len() && levels.starts_with(parent);
        let parse = |item| serde_json::from_value(item).ok().filter(is_below);
        Ok(self.list(url, "namespaces").await?.map(|items| items.into_iter().filter_map(parse).collect()))
    }

    /// A service may refuse nesting, or a look into one namespace, and the others must stay usable.
    async fn nested_namespaces(&self, parent: &[String]) -> Result<Vec<Vec<String>>> {
        if parent.len() >= MAX_NAMESPACE_DEPTH {
            return Ok(Vec::new());
        }
        match self.namespaces(parent).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            listed => Ok(listed.ok().flatten().unwrap_or_default()),
        }
    }

    pub(super) async fn all_namespaces(&self) -> Result<Vec<String>> {
        let top = self.namespaces(&[]).await?;
        let mut level = top.ok_or_else(|| Error::unavailable("the REST catalog does not know this prefix"))?;
        let mut names = Vec::new();
        while !level.is_empty() {
            names.extend(level.iter().map(|namespace| namespace.join(".")));
            let lists: Vec<_> = level.iter().map(|parent| self.nested_namespaces(parent)).collect();
            level = stream::iter(lists).buffered(IO_CONCURRENCY).try_concat().await?;
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }
}
