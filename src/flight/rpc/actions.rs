//! Carries out Flight's actions.

use arrow_flight::sql::{ActionBeginTransactionResult, ProstMessageExt};
use arrow_flight::{CancelFlightInfoResult, CancelStatus};
use boathouse_base::error::{ErrorKind, Result};
use prost::Message;

use super::command::Action;
use crate::access::sessions::Caller;
use crate::proto::session_option_value::Kind;
use crate::proto::set_session_options_result::{Cause, Refusal};
use crate::proto::{
    CloseSessionResult, SessionOptionValue, SessionOptions, SetSessionOptionsResult, close_session_result,
};
use crate::server::state::ServerState;

impl ServerState {
    /// The body of the action's result, if it has one.
    pub async fn act(&self, mut caller: Caller, action: Action) -> Result<Option<Vec<u8>>> {
        if matches!(action, Action::Prepare(_) | Action::GetOptions) {
            caller.apply_option_headers(&self.engine).await?;
        }
        let caller = &caller;
        Ok(Some(match action {
            Action::Prepare(source) => self.prepare(caller, source).await?.as_any().encode_to_vec(),
            Action::ClosePrepared(handle) => return self.close_prepared(caller, &handle).map(|()| None),
            Action::Cancel(tickets) => {
                let mut status = CancelStatus::NotCancellable;
                for ticket in tickets {
                    if self.cancel(caller, ticket)? {
                        status = CancelStatus::Cancelled;
                    }
                }
                CancelFlightInfoResult::new(status).encode_to_vec()
            }
            Action::SetOptions(options) => self.set_options(caller, options).await.encode_to_vec(),
            Action::GetOptions => {
                let option =
                    |(name, text): (&str, _)| (name.into(), SessionOptionValue { kind: Some(Kind::Text(text)) });
                SessionOptions { options: caller.session.state.options().into_iter().map(option).collect() }
                    .encode_to_vec()
            }
            Action::BeginTransaction => {
                let transaction_id = self.transactions.begin(caller).into();
                ActionBeginTransactionResult { transaction_id }.as_any().encode_to_vec()
            }
            Action::EndTransaction { id, commits } => {
                return self.end_transaction(caller, &id, commits).await.map(|()| None);
            }
            Action::CloseSession => {
                self.transactions.close(caller).await;
                let token = &caller.session.token;
                self.sessions.close(&caller.session);
                self.handles.sweep(|handle| handle.session == *token);
                self.results.sweep(|result| result.session == *token);
                CloseSessionResult { status: close_session_result::Status::Closed.into() }.encode_to_vec()
            }
        }))
    }

    async fn set_options(&self, caller: &Caller, request: SessionOptions) -> SetSessionOptionsResult {
        let mut result = SetSessionOptionsResult::default();
        // In the order of their names, which puts the catalog before the schema that lies in it.
        for (name, value) in request.options {
            if let Err(cause) = self.set_option(caller, &name, value).await {
                result.refusals.insert(name, Refusal { cause: cause.into() });
            }
        }
        result
    }

    async fn set_option(&self, caller: &Caller, name: &str, value: SessionOptionValue) -> Result<(), Cause> {
        let session = &caller.session.state;
        let text = match value.kind {
            None => None,
            Some(Kind::Text(text)) => Some(text),
            Some(Kind::Boolean(flag)) => Some(flag.to_string()),
            Some(Kind::Integer(number)) => Some(number.to_string()),
            Some(Kind::Real(number)) => Some(number.to_string()),
            Some(Kind::List(_)) => return Err(Cause::InvalidValue),
        };
        let is_known = || session.options().iter().any(|(known, _)| known.eq_ignore_ascii_case(name));
        caller.set_option(&self.engine, name, text.as_deref()).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound if !is_known() => Cause::InvalidName,
            ErrorKind::NotFound | ErrorKind::Invalid => Cause::InvalidValue,
            _ => Cause::Other,
        })
    }
}
