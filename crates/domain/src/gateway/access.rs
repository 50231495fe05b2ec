//! Which tools an agent may see and call, and which calls need approval. These rules are pure.

use model::policy::{PolicyEffect, PolicyMatch, PolicyMode};
use shared::{ViolationKind, auth::AgentPermissions};

use super::{
    pins::{ToolPin, ToolStatus},
    server::McpServer,
};
use crate::prelude::*;

/// Returns the entry of `names` that covers the tool `operation`, which is `<server>.<tool>`.
fn find_covering_name<'a>(
    names: &'a [String],
    server_name: &str,
    operation: &str,
) -> Option<&'a String> {
    let is_wildcard = |name: &&String| name.strip_suffix(".*") == Some(server_name);
    names
        .iter()
        .find(|name| *name == operation)
        .or_else(|| names.iter().find(is_wildcard))
}

/// Returns the capability that allows the call.
pub fn authorize_tool<'a>(
    agent: &'a AgentPermissions,
    server: &McpServer,
    operation: &str,
) -> Result<&'a String> {
    let capability =
        find_covering_name(&agent.capabilities, &server.name, operation).ok_or_else(|| {
            Error::PolicyViolation {
                message: format!(
                    "this agent lacks the capability {}; an admin can add it",
                    quote_truncated(operation)
                ),
                kind: ViolationKind::ForbiddenOperation,
                attempt: operation.to_owned(),
            }
        })?;
    if agent.clearance < server.classification {
        let (name, classification) = (&server.name, server.classification);
        bail!(
            PermissionDenied,
            "{name} holds {classification} data, which is above this agent's clearance"
        );
    }
    Ok(capability)
}

/// Returns the pinned definition of a tool that may be called.
pub fn require_callable(pin: &ToolPin) -> Result<&Value> {
    match (pin.get_status(), &pin.pinned) {
        (ToolStatus::Approved, Some(definition)) => Ok(definition),
        (ToolStatus::Suspended, _) => bail!(
            PermissionDenied,
            "{} is suspended: its definition has changed, and an admin must review it",
            pin.id
        ),
        (status, _) => bail!(
            PermissionDenied,
            "{} is {status}, so it cannot be called",
            pin.id
        ),
    }
}

pub fn get_input_classification(server: &McpServer, pin: &ToolPin) -> Classification {
    pin.input_classification
        .unwrap_or(server.input_classification)
        .min(server.input_classification)
}

/// Returns why the call needs approval, or the error of a policy that forbids it.
pub fn list_approval_reasons(
    agent: &AgentPermissions,
    server: &McpServer,
    pin: &ToolPin,
    matches: &[PolicyMatch],
) -> Result<Vec<String>> {
    let describe = |policy: &PolicyMatch| {
        let reason = policy
            .reason
            .as_ref()
            .map_or_default(|reason| format!(": {reason}"));
        let failure = if policy.failed {
            " (it failed to evaluate: it reads a missing value, or one of another type)"
        } else {
            ""
        };
        format!("the policy `{}`{reason}{failure}", policy.name)
    };
    let enforced = matches
        .iter()
        .filter(|policy| policy.mode == PolicyMode::Enforce);
    if let Some(policy) = enforced
        .clone()
        .find(|policy| policy.effect == PolicyEffect::Forbid)
    {
        bail!(
            PermissionDenied,
            "this call is forbidden by {}",
            describe(policy)
        );
    }
    let mut reasons: Vec<_> = enforced
        .map(|policy| format!("It matches {}", describe(policy)))
        .collect();
    let max_input = get_input_classification(server, pin);
    if let Some(shown) = agent.highest_shown.filter(|&shown| shown > max_input) {
        reasons.push(format!(
            "The agent has read {shown} data, and this tool may be sent at most {max_input} data"
        ));
    }
    if let Some(name) = find_covering_name(&agent.approval_required, &server.name, &pin.id) {
        reasons.push(format!("The agent needs approval for {name}"));
    }
    Ok(reasons)
}
