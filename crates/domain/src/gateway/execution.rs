//! Sends a gateway call once, and writes its result record.

use model::upstream::{Reply, Session, ToolCall, Upstream, UpstreamError};
use shared::{
    audit::{ExternalCallFields, Payload},
    engine::TypedOperation,
    telemetry::log_error,
};

use super::{
    intent::{Decision, GatewayCall, Intent, MAX_STORED_BYTES, stage_intent},
    server::{HealthStatus, McpServer, reload_server},
    sessions::{close_session, end_stored_session, store_session},
    upstream::{build_upstream, convert_store_error, discard_rejected_token, get_client},
};
use crate::prelude::*;

/// Not in the registry: it is neither a tool nor a route, and only the gateway's endpoint invokes it.
pub static CALL_GATEWAY_TOOL: TypedOperation<GatewayCall, GatewayResponse> =
    TypedOperation::new(|| {
        Operation::external(
            "gateway",
            stage_intent,
            execute_decision,
            "Call a tool of an MCP server.",
        )
        .allow_agents()
    });

#[derive(Serialize, Deserialize, JsonSchema)]
pub enum GatewayResponse {
    /// The upstream's `result`, as JSON.
    Result(String),
    /// The upstream's JSON-RPC `error`, as JSON.
    UpstreamError(String),
    /// The gateway's own explanation.
    Failure { code: String, message: String },
}

fn build_failure(code: &str, message: impl ToString) -> GatewayResponse {
    GatewayResponse::Failure {
        code: code.to_owned(),
        message: message.to_string(),
    }
}

async fn execute_decision(
    context: OperationContext,
    decision: Decision,
) -> Result<GatewayResponse> {
    Ok(match decision {
        Decision::Send(intent) => execute_intent(&context, *intent).await,
        Decision::Deny(error) => build_failure(error.code(), error),
        Decision::AwaitApproval {
            approval_id,
            reasons,
        } => {
            let message = format!(
                "this call was not sent, because it needs an admin's approval. {}. The approval's id is {approval_id}. \
                 Once it is approved, repeat the call with the same arguments within an hour.",
                reasons.join(". ")
            );
            build_failure("pending_approval", message)
        }
    })
}

async fn execute_intent(context: &OperationContext, mut intent: Intent) -> GatewayResponse {
    let capability = std::mem::take(&mut intent.capability);
    let usage = context.app.record_usage(&context.caller, Some(&capability));
    let (reply, ()) = futures::join!(send_call(context, &mut intent), usage);
    let error = reply.as_ref().err().cloned();
    let (outcome, response) = describe_reply(&intent.server.name, reply);
    let (payload, hash) = match &response {
        GatewayResponse::Result(json) | GatewayResponse::UpstreamError(json) => {
            Payload::from_json(json, MAX_STORED_BYTES)
        }
        GatewayResponse::Failure { message, .. } => {
            Payload::new(&json!({ "message": message }), MAX_STORED_BYTES)
        }
    };
    let external = ExternalCallFields {
        effect: None,
        intent_id: Some(intent.id),
        result_sha256: Some(hash),
        ..intent.audit.external
    };
    let audit = AuditContext {
        outcome,
        external,
        payload: Some(payload),
        arguments_sha256: None,
        subject: Some(intent.id),
        ..intent.audit
    };
    let (server, error) = (&intent.server, error.as_ref());
    let stage_health = |context: OperationContext| async move {
        // Only a refresh sets or clears `Failed`, which one call neither proves nor disproves.
        let statuses = [server.health.status, server.get_health_after(error)];
        if let [_, HealthStatus::CredentialExpired]
        | [HealthStatus::CredentialExpired, HealthStatus::Ok] = statuses
            && statuses[0] != statuses[1]
            && let Some(mut server) = reload_server(&context, server).await?
        {
            server.set_health(&context, error)?;
            context.put(&server)?;
        }
        Ok(())
    };
    match context
        .app
        .run_transaction(&context.caller, &audit, stage_health)
        .await
    {
        Ok(()) => response,
        Err(error) => {
            log_error(&error);
            build_failure(
                "unknown",
                "the call may have run, but its result could not be recorded, so it is withheld. Check before you repeat it.",
            )
        }
    }
}

/// Returns the outcome for the result record, and the response.
fn describe_reply(
    server_name: &str,
    reply: Result<Reply, UpstreamError>,
) -> (&'static str, GatewayResponse) {
    let (outcome, message) = match reply {
        Ok(Reply::Result { json, is_error }) => {
            return (
                if is_error { "tool_error" } else { "ok" },
                GatewayResponse::Result(json),
            );
        }
        Ok(Reply::Error { json }) => return ("tool_error", GatewayResponse::UpstreamError(json)),
        Err(error @ UpstreamError::Unknown(_)) => (
            "unknown",
            format!(
                "the call was sent to {server_name}, but {error}. It may have run, and was not retried. Check before you repeat it."
            ),
        ),
        Err(error @ UpstreamError::CredentialRejected(_)) => (
            "upstream_error",
            format!(
                "the call did not run at {server_name}: {error}. It may have expired, and the admins have been alerted."
            ),
        ),
        Err(error) => (
            "upstream_error",
            format!("the call did not run at {server_name}: {error}"),
        ),
    };
    (outcome, build_failure(outcome, message))
}

async fn send_call(
    context: &OperationContext,
    intent: &mut Intent,
) -> Result<Reply, UpstreamError> {
    let client = get_client(context)?;
    let server = &intent.server;
    let mut upstream = build_upstream(context, server, intent.credentials.take()).await?;
    let reply = async {
        let session = match (intent.session.take(), &server.revision) {
            (Some(session), _) => session,
            (None, Some(revision)) if !server.has_sessions => Session {
                revision: revision.clone(),
                id: None,
            },
            _ => {
                Box::pin(open_session(
                    context,
                    server,
                    &upstream,
                    intent.session_key.as_deref(),
                ))
                .await?
            }
        };
        upstream.timeout = context.get_remaining_time();
        let call = ToolCall {
            name: &intent.call.tool,
            arguments: &intent.call.arguments,
            input_schema: &intent.input_schema,
        };
        let reply = client.call_tool(&upstream, &session, call).await;
        match (&intent.session_key, &reply) {
            (None, _) => close_session(context, server, &session).await,
            (Some(key), Err(UpstreamError::SessionExpired)) => {
                Box::pin(end_stored_session(&context.app, &context.caller, key, true))
                    .await
                    .map_err(convert_store_error)?;
            }
            _ => {}
        }
        reply
    };
    let reply = reply.await;
    discard_rejected_token(context, server, &upstream, &reply).await;
    reply
}

/// Without a `session_key`, the client has no session, so this one serves a single call.
async fn open_session(
    context: &OperationContext,
    server: &McpServer,
    upstream: &Upstream,
    session_key: Option<&str>,
) -> Result<Session, UpstreamError> {
    let session = get_client(context)?
        .connect(upstream)
        .await
        .map_err(|error| match error {
            UpstreamError::Unknown(cause) => UpstreamError::NotProcessed(cause),
            other => other,
        })?;
    match session_key {
        Some(key) => store_session(context, server, key, session)
            .await
            .map_err(convert_store_error),
        None => Ok(session),
    }
}
