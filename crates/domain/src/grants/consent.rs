//! A user lets an OAuth client act as an agent.

use super::record::{Consent, Grant, SecretKind, can_act_through, can_get_tokens};
use crate::{agents::Agent, identity::UserAccess, prelude::*, users::load_user_agents};

const MAX_CHOICE_COUNT: usize = 1000;

/// A valid authorization request.
pub struct AuthorizationRequest {
    pub client_id: String,
    pub client_name: String,
    pub redirect_uri: String,
    pub code_challenge: String,
    /// The path of the MCP endpoint.
    pub resource: String,
}

fn is_available(context: &OperationContext, agent: &Agent) -> bool {
    let caller = &context.caller;
    // A grant would outlast a break-glass token, and raise no alert.
    !caller.is_break_glass()
        && can_get_tokens(agent, context.now)
        && caller
            .role()
            .is_some_and(|role| can_act_through(role, &caller.actor().id, agent))
}

/// The agents that the calling user may choose: their own first and, for an admin, then the newest.
pub async fn list_available_agents(context: &OperationContext) -> Result<Vec<Agent>> {
    let mut agents =
        load_user_agents(context, &context.caller.actor().id, MAX_CHOICE_COUNT).await?;
    if context.caller.is_admin() {
        let paging = Paging::first(MAX_CHOICE_COUNT);
        let page = context
            .list_by_status::<Agent>(Some(AgentStatus::Active), &paging)
            .await?;
        agents.extend(page.items);
    }
    Ok(agents
        .into_iter()
        .unique_by(|agent| agent.id)
        .filter(|agent| is_available(context, agent))
        .collect())
}

/// Returns the authorization code.
pub async fn authorize_client(
    app: &App,
    caller: &Caller,
    request: &AuthorizationRequest,
    agent_id: Uuid,
) -> Result<String> {
    let stage_grant = |context: OperationContext| async move {
        let sub = caller.actor().id;
        let (agent, access) = try_join!(
            context.find_unchecked::<Agent>(agent_id),
            UserAccess::load(&context, &sub)
        )?;
        let message = "You cannot act through this agent. A member can choose only an active agent that they own, with a clearance of at most internal.";
        let (agent, role) = agent
            .filter(|agent| is_available(&context, agent))
            .zip(caller.role())
            .ok_or_else(|| Error::PermissionDenied(message.to_owned()))?;
        let consent = Consent {
            role,
            user_epoch: access.require_active()?.epoch,
            owner_epoch: agent.owner_epoch,
            client_id: request.client_id.clone(),
            redirect_uri: request.redirect_uri.clone(),
            code_challenge: request.code_challenge.clone(),
        };
        let mut grant = Grant {
            user: Some(sub),
            consent: Some(consent),
            ..Grant::new(
                &context,
                &agent,
                &request.client_name,
                Some(request.resource.clone()),
            )
        };
        let code = grant.issue_secret(&context, SecretKind::Code);
        context.set_audit_subject(agent_id);
        context.put(&grant).map(|()| code)
    };
    app.run_transaction(caller, &AuditContext::new("authorize_client"), stage_grant)
        .await
}
