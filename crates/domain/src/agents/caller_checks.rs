//! Checks and updates the calling agent's record during an operation.

use shared::auth::{AgentPermissions, Principal};

use super::record::{Agent, format_fence_partition};
use crate::{identity::UserAccess, prelude::*};

/// Makes the commit of `context` fail if the calling agent has been recalled by then, so that no
/// transaction of a long-running operation escapes the recall.
pub async fn reject_if_recalled(context: &OperationContext) -> Result<()> {
    let Some(agent_id) = context.caller.agent_id() else {
        return Ok(());
    };
    if context.is_retry
        && context
            .fork()
            .fetch_referenced::<Agent>(agent_id)
            .await?
            .is_stopped()
    {
        bail!(PermissionDenied, "this agent has been stopped or recalled");
    }
    context.require_empty_partition(&format_fence_partition(agent_id));
    Ok(())
}

/// Loads the caller's `Agent` if `disclosed` exceeds its `highest_shown`; otherwise returns `None`.
/// A handler can call this alongside its other reads to save the commit a round trip.
pub async fn load_agent_if_watermark_rises(
    context: &OperationContext,
    disclosed: Classification,
) -> Result<Option<Agent>> {
    let is_exceeded = |permissions: &&AgentPermissions| {
        disclosed > permissions.highest_shown.unwrap_or(Classification::Public)
    };
    let Some(permissions) = context.caller.agent().filter(is_exceeded) else {
        return Ok(None);
    };
    context
        .fetch_visible("agent_id", permissions.agent_id)
        .await
        .map(Some)
}

/// Raises the calling agent's `highest_shown` to `disclosed`, so that its later writes are
/// classified at least as high.
pub async fn raise_highest_shown(
    context: &OperationContext,
    disclosed: Classification,
) -> Result<()> {
    let Some(agent) = load_agent_if_watermark_rises(context, disclosed).await? else {
        return Ok(());
    };
    context.put(&Agent {
        highest_shown: agent.highest_shown.max(Some(disclosed)),
        ..agent
    })
}

/// Builds a `Caller` for `actor` from its current record, and authorizes it for `operation`.
pub async fn reauthorize_actor(
    app: &App,
    current_caller: &Caller,
    actor: &Actor,
    operation: &Operation,
) -> Result<Caller> {
    let context = OperationContext::new(app, current_caller);
    let deny = |error: Error| Error::PermissionDenied(error.to_string());
    let principal = match actor.kind {
        ActorKind::Agent => {
            let agent: Agent = context.fetch_visible("agent_id", &actor.id).await?;
            if agent.is_expired(app.clock.now()) {
                bail!(PermissionDenied, "this agent has expired");
            }
            let grant = current_caller
                .agent()
                .and_then(|permissions| permissions.grant.clone());
            Principal::Agent(AgentPermissions {
                grant,
                ..agent.build_permissions()
            })
        }
        ActorKind::Person => {
            let access = UserAccess::load(&context, &actor.id).await?;
            access.require_active().map_err(deny)?;
            // A worker continues only what an admin can start.
            Principal::User {
                sub: actor.id.clone(),
                role: current_caller.role().or(Some(Role::Admin)),
            }
        }
        ActorKind::System => Principal::System,
    };
    let caller = current_caller.delegate_to(principal);
    operation.authorize(&caller).map_err(deny)?;
    Ok(caller)
}
