//! Decides a gateway call. The transaction writes its intent record, or the record of why it was not sent.

use model::{policy::PolicyRequest, text::is_slug, upstream::Session};
use shared::audit::{ExternalEffect, Payload};

use super::{
    access::{authorize_tool, list_approval_reasons, require_callable},
    arguments::find_undeclared_key,
    credentials::{Credentials, StoredCredential},
    listing::build_unknown_server_error,
    pins::{MAX_TOOL_NAME_CHARS, ToolPin, ToolStatus, find_pin},
    server::{McpServer, find_server},
    sessions::{UpstreamSession, format_session_key, resume_session},
};
use crate::{
    agents::{Agent, record_violation},
    approvals::{ApprovalState, consume_or_request_approval},
    policies::{PolicyRevision, find_policy_matches},
    prelude::*,
};

/// The stored start of the arguments, and of the result.
pub const MAX_STORED_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GatewayCall {
    #[schemars(length(max = 100))]
    pub server: String,
    #[schemars(length(max = 200))]
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// The client's `Mcp-Session-Id`.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub session_id: Option<String>,
}

/// A call that may be sent once its intent record is durable.
pub struct Intent {
    pub(super) call: GatewayCall,
    pub(super) server: McpServer,
    pub(super) input_schema: Value,
    pub(super) capability: String,
    pub(super) session_key: Option<String>,
    pub(super) session: Option<Session>,
    pub(super) audit: AuditContext,
    pub(super) credentials: Option<Credentials>,
    /// The id of the intent record.
    pub(super) id: Uuid,
}

pub enum Decision {
    Send(Box<Intent>),
    AwaitApproval {
        approval_id: Uuid,
        reasons: Vec<String>,
    },
    Deny(Error),
}

pub async fn stage_intent(context: OperationContext, call: GatewayCall) -> Result<Decision> {
    let arguments = Value::from(call.arguments.clone());
    let (payload, hash) = Payload::new(&arguments, MAX_STORED_BYTES);
    let mut audit = AuditContext {
        arguments_sha256: Some(hash),
        payload: Some(payload),
        always_record: true,
        ..AuditContext::new("gateway").with_session(call.session_id.as_deref())
    };
    let decision = match decide_call(&context, call, &arguments, &mut audit).await {
        // A denial commits too, so that its record names the tool and the policies.
        Err(error) if !error.status().is_server_error() => {
            audit.outcome = error.code();
            record_violation(&context, &error).await?;
            Decision::Deny(error)
        }
        decision => decision?,
    };
    context.replace_audit_context(audit);
    Ok(decision)
}

async fn decide_call(
    context: &OperationContext,
    call: GatewayCall,
    arguments: &Value,
    audit: &mut AuditContext,
) -> Result<Decision> {
    let permissions = context
        .caller
        .agent()
        .ok_or_else(|| Error::internal("a gateway call has no agent"))?;
    let operation = format!("{}.{}", call.server, call.tool);
    let session_key = call
        .session_id
        .as_ref()
        .map(|id| format_session_key(&context.caller, &call.server, id));
    if is_slug(&call.server, 100) && is_printable(&call.tool, MAX_TOOL_NAME_CHARS) {
        let keys = [
            McpServer::storage_key(&call.server),
            ToolPin::storage_key(&operation),
            StoredCredential::storage_key(&call.server),
            PolicyRevision::storage_key(PolicyRevision::KIND),
            Agent::storage_key(&permissions.agent_id.to_string()),
        ];
        context
            .prefetch_keys(
                keys.into_iter()
                    .chain(session_key.as_deref().map(UpstreamSession::storage_key))
                    .collect(),
            )
            .await?;
    }
    let server = find_server(context, &call.server)
        .await?
        .ok_or_else(|| build_unknown_server_error(&call.server))?;
    let pin = find_pin(context, &server, &call.tool).await?;
    // The name of an unknown tool is free text, which must not be sealed.
    audit.external_operation = Some(
        pin.as_ref()
            .map_or(format!("{}.*", server.name), |pin| pin.id.clone()),
    );
    let capability = authorize_tool(permissions, &server, &operation)?.clone();
    let pin = pin
        .filter(|pin| pin.get_status() != ToolStatus::Pending)
        .ok_or_else(|| {
            Error::MethodNotFound(format!("there is no tool {}", quote_truncated(&call.tool)))
        })?;
    let definition = require_callable(&pin)?;
    if let Some(path) = find_undeclared_key(&definition["inputSchema"], arguments) {
        bail_invalid!(
            "arguments",
            "has the key {}, which the tool's schema does not declare",
            quote_truncated(&path)
        );
    }

    let agent: Agent = context.fetch_referenced(permissions.agent_id).await?;
    let request = PolicyRequest {
        agent_id: &agent.id(),
        agent_name: &agent.name,
        agent_type: agent.agent_type.as_str(),
        trust_score: agent.trust.compute_score(context.now),
        highest_shown: permissions.highest_shown.unwrap_or(Classification::Public),
        server: &server.name,
        tool: &call.tool,
        arguments: &call.arguments,
    };
    audit.external.policies = find_policy_matches(context, &request).await?;
    let reasons = list_approval_reasons(permissions, &server, &pin, &audit.external.policies)?;
    if !reasons.is_empty() {
        let scope = json!([server.id, server.url, definition]);
        match consume_or_request_approval(context, &operation, arguments, &scope, reasons.clone())
            .await?
        {
            ApprovalState::Consumed(approval_id) => audit.approval_id = Some(approval_id),
            ApprovalState::Pending(approval_id) => {
                audit.outcome = "pending_approval";
                context.set_audit_subject(approval_id);
                return Ok(Decision::AwaitApproval {
                    approval_id,
                    reasons,
                });
            }
        }
    }

    let is_read_only = definition["annotations"]["readOnlyHint"] == true;
    audit.external.effect = Some(if is_read_only {
        ExternalEffect::Read
    } else {
        ExternalEffect::Write
    });
    context.raise_max_disclosed(server.classification);
    let session = match &session_key {
        Some(key) => resume_session(context, &server, key).await?,
        None => None,
    };
    Ok(Decision::Send(Box::new(Intent {
        credentials: Credentials::load(context, &server).await?,
        call,
        server,
        input_schema: definition["inputSchema"].clone(),
        capability,
        session_key,
        session,
        audit: audit.clone(),
        id: context.audit_record_id,
    })))
}
