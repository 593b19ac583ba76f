//! Sends a commit, and finds out what became of it.

use boathouse_base::error::{ErrorKind, Result};
use boathouse_table::TableName;
use reqwest::{Method, StatusCode, Url};
use serde::Serialize;

use super::reply::Reply;
use super::requests::{Commit, Transaction};
use super::{RestBackend, check_created, parse_version};
use crate::catalog::backend::{Backend, Outcome, Proposal};
use crate::spec::update::Update;
use crate::state::Version;

enum Sent {
    /// The reply can be taken at its word.
    Answered(Reply),
    Settled(Outcome),
}

impl RestBackend {
    pub(super) async fn send_commit(&self, name: &TableName, proposal: &Proposal) -> Result<Outcome> {
        let (url, request) = (self.client.table_url(name).await?, Commit::new(name, proposal)?);
        let reply = match self.post(url, &request, &[(name, proposal)]).await? {
            Sent::Answered(reply) => reply,
            Sent::Settled(outcome) => return Ok(outcome),
        };
        match reply.status {
            _ if proposal.creates => check_created(&reply, name)?,
            StatusCode::CONFLICT | StatusCode::NOT_FOUND => return Ok(Outcome::Lost),
            _ => reply.check()?,
        }
        let version = parse_version(reply, None, &proposal.base.storage).await;
        Ok(Outcome::Committed(version.ok().map(|(version, _)| version)))
    }

    pub(super) async fn send_transaction(&self, proposals: &[(TableName, Proposal)]) -> Result<Outcome> {
        let mut table_changes = Vec::new();
        for (name, proposal) in proposals {
            proposal.write_files().await?;
            table_changes.push(Commit::new(name, proposal)?);
        }
        let url = self.client.url(&["transactions", "commit"]).await?;
        let proposals = Vec::from_iter(proposals.iter().map(|(name, proposal)| (name, proposal)));
        match self.post(url, &Transaction { table_changes }, &proposals).await? {
            Sent::Settled(Outcome::Committed(_)) => Ok(Outcome::Committed(None)),
            Sent::Settled(outcome) => Ok(outcome),
            Sent::Answered(reply) if reply.status == StatusCode::CONFLICT => Ok(Outcome::Lost),
            Sent::Answered(reply) => reply.check().map(|()| Outcome::Committed(None)),
        }
    }

    /// A refused commit's files are deleted, so a refusal is checked against the table. A gateway that repeats a request
    /// makes a commit conflict with itself, and one may report a failure of its own after the service has acted.
    async fn post(&self, url: Url, request: &impl Serialize, proposals: &[(&TableName, &Proposal)]) -> Result<Sent> {
        let reply = match self.client.change(Method::POST, url, Some(request)).await {
            Err(cause) if cause.kind() == ErrorKind::CommitUnknown => {
                return Ok(Sent::Settled(Outcome::Unknown(cause)));
            }
            answered => answered?,
        };
        let traceable = proposals.iter().find(|(_, proposal)| leaves_trace(proposal));
        let Some((name, proposal)) = traceable.filter(|_| !reply.status.is_success() && !reply.is_throttled()) else {
            return Ok(Sent::Answered(reply));
        };
        Ok(match self.load(name, None).await {
            Ok(Some(latest)) if has_landed(proposal, &latest) => Sent::Settled(Outcome::Committed(Some(latest))),
            Ok(_) => Sent::Answered(reply),
            Err(cause) => Sent::Settled(Outcome::Unknown(cause)),
        })
    }
}

fn added_snapshot(proposal: &Proposal) -> Option<i64> {
    proposal.updates.iter().find_map(|update| match update {
        Update::AddSnapshot { snapshot } => Some(snapshot.snapshot_id),
        _ => None,
    })
}

/// Whether it adds a snapshot or a table, by which [`has_landed`] can tell.
fn leaves_trace(proposal: &Proposal) -> bool {
    added_snapshot(proposal).is_some() || (proposal.creates && proposal.base.placeholder.is_none())
}

fn has_landed(proposal: &Proposal, latest: &Version) -> bool {
    match added_snapshot(proposal) {
        Some(id) => latest.metadata.snapshot(id).is_some(),
        None => latest.metadata.table_uuid == proposal.base.metadata.table_uuid,
    }
}
