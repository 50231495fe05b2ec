//! Gives each session of each agent its own session at a stateful upstream, and closes idle ones.

use model::upstream::{Session, Upstream};
use shared::store::TEMPORARY_PARTITION_PREFIX;

use super::{
    server::{McpServer, find_server},
    upstream::{get_client, prepare_upstream},
};
use crate::prelude::*;

/// A session ends between half of this and all of this after its last call.
const IDLE_TIMEOUT: SignedDuration = SignedDuration::from_hours(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub struct UpstreamSession {
    /// From `format_session_key`.
    id: String,
    server_name: String,
    /// The server's id and URL when the session was opened.
    server_identity: (Uuid, String),
    /// `None` once it has ended.
    session: Option<Session>,
    expires_at: Time,
}

impl Record for UpstreamSession {
    const KIND: &str = "mcp_session";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn storage_key(id: &str) -> RelativeKey {
        RelativeKey::new(format!("{TEMPORARY_PARTITION_PREFIX}mcp_session#{id}"), "-")
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let due_at = self.session.is_some().then_some(self.expires_at);
        Ok(IndexSpec::expiring_at(self.expires_at + DAY).with_due_time(due_at))
    }
}

impl RecordKind for UpstreamSession {
    const ON_DUE: OnDue =
        OnDue::Run(|app, system, key| Box::pin(end_stored_session(app, system, key, false)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

impl UpstreamSession {
    fn get_session_at(&self, server: &McpServer) -> Option<Session> {
        self.session
            .clone()
            .filter(|_| self.server_identity == (server.id, server.url.clone()))
    }
}

pub fn format_session_key(caller: &Caller, server_name: &str, client_session_id: &str) -> String {
    sha256_hex(json!([caller.actor(), server_name, client_session_id]).to_string())
}

/// Returns the open session at `key`, and stages the extension of its lifetime if that is due.
pub async fn resume_session(
    context: &OperationContext,
    server: &McpServer,
    key: &str,
) -> Result<Option<Session>> {
    let Some(stored) = context.find_unchecked::<UpstreamSession>(key).await? else {
        return Ok(None);
    };
    let session = stored.get_session_at(server);
    if session.is_some() && stored.expires_at - context.now < IDLE_TIMEOUT / 2 {
        context.put(&UpstreamSession {
            expires_at: context.now + IDLE_TIMEOUT,
            ..stored
        })?;
    }
    Ok(session)
}

/// Stores `session` at `key`. If a concurrent call has stored one, closes `session` and returns that one.
pub async fn store_session(
    context: &OperationContext,
    server: &McpServer,
    key: &str,
    session: Session,
) -> Result<Session> {
    let new_session = &session;
    let stage = |context: OperationContext| async move {
        if let Some(existing) = resume_session(&context, server, key).await? {
            return Ok(existing);
        }
        context.put(&UpstreamSession {
            id: key.to_owned(),
            server_name: server.name.clone(),
            server_identity: (server.id, server.url.clone()),
            session: Some(new_session.clone()),
            expires_at: context.now + IDLE_TIMEOUT,
        })?;
        Ok(new_session.clone())
    };
    let stored = context
        .run_separate_transaction("gateway_session", stage)
        .await?;
    if stored.id != session.id {
        close_session(context, server, &session).await;
    }
    Ok(stored)
}

/// Without `is_requested`, a session that has not expired stays open.
pub async fn end_stored_session(
    app: &App,
    caller: &Caller,
    key: &str,
    is_requested: bool,
) -> Result<()> {
    let stage = |context: OperationContext| async move {
        let is_ending = |stored: &UpstreamSession| {
            stored.session.is_some() && (is_requested || stored.expires_at <= context.now)
        };
        let Some(stored) = context.find_unchecked(key).await?.filter(is_ending) else {
            return Ok(None);
        };
        context.put(&UpstreamSession {
            session: None,
            ..stored.clone()
        })?;
        let server = find_server(&context, &stored.server_name).await?;
        Ok(server.and_then(|server| Some((stored.get_session_at(&server)?, server))))
    };
    if let Some((session, server)) = app
        .run_transaction(caller, &AuditContext::new("gateway_session"), stage)
        .await?
    {
        close_session(&OperationContext::new(app, caller), &server, &session).await;
    }
    Ok(())
}

/// Ends the upstream session that belongs to the calling agent's `client_session_id`.
pub async fn end_client_session(
    app: &App,
    caller: &Caller,
    server_name: &str,
    client_session_id: &str,
) -> Result<()> {
    end_stored_session(
        app,
        caller,
        &format_session_key(caller, server_name, client_session_id),
        true,
    )
    .await
}

/// A failure is ignored: the upstream must expire the sessions of clients that vanish anyway.
pub async fn close_session(context: &OperationContext, server: &McpServer, session: &Session) {
    let close = async {
        let context = context.fork();
        let upstream = Upstream {
            timeout: CLOSE_TIMEOUT,
            ..prepare_upstream(&context, server).await?
        };
        get_client(&context)?
            .close_session(&upstream, session)
            .await
    };
    if session.id.is_some() {
        let _ = Box::pin(close).await;
    }
}
