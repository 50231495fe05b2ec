//! Authorization: one pure function that denies by default.

use model::user::Role;

use super::caller::{AgentPermissions, AgentStatus, Caller, Principal};
use crate::{ViolationKind, append_hint, prelude::*};

/// What an agent must hold to call an operation.
#[derive(Clone, Copy, Debug)]
pub enum RequiredCapability {
    /// The capability that has the operation's name.
    SameName,
    /// That capability, or any of these.
    AnyOf(&'static [&'static str]),
    /// That capability. The operation does the work of these tools in bulk, so `*` does not grant it
    /// to an agent that needs approval for one of them.
    Bulk(&'static [&'static str]),
    None,
}

/// Who may call an operation. The default allows nobody.
#[derive(Clone, Copy, Default)]
pub struct AccessRule {
    /// `Viewer` allows viewers and admins, and `Admin` only admins.
    pub min_role: Option<Role>,
    /// The further roles that may call it. The handler must respect the caller's clearance.
    pub other_roles: &'static [Role],
    pub capability: Option<RequiredCapability>,
}

impl AccessRule {
    /// The roles that may call the operation, highest first.
    pub fn list_roles(self) -> impl Iterator<Item = Role> {
        let is_allowed = move |role: &Role| {
            self.min_role.is_some_and(|min_role| {
                [Role::Admin, min_role].contains(role) || self.other_roles.contains(role)
            })
        };
        Role::ALL.iter().rev().copied().filter(is_allowed)
    }
}

/// Allows `caller` to call the operation `name`, and returns the capability that allowed it, if any.
pub fn authorize(
    caller: &Caller,
    name: &'static str,
    rule: AccessRule,
) -> Result<Option<&'static str>> {
    match caller.principal() {
        Principal::Agent(agent) => authorize_agent(agent, name, rule.capability),
        Principal::User { role, .. } if rule.list_roles().any(|allowed| Some(allowed) == *role) => {
            Ok(None)
        }
        Principal::User { .. } if rule.min_role.is_some() => bail!(
            PermissionDenied,
            "{name} needs the role {}",
            rule.list_roles().join(" or ")
        ),
        _ => bail!(PermissionDenied, "{name} is for agents, with their own key"),
    }
}

fn authorize_agent(
    agent: &AgentPermissions,
    name: &'static str,
    required: Option<RequiredCapability>,
) -> Result<Option<&'static str>> {
    if agent.status != AgentStatus::Active {
        let reinstate_hint = if agent.status == AgentStatus::Flagged {
            " with `reinstate: true`"
        } else {
            ""
        };
        bail!(
            PermissionDenied,
            "this agent is {}; an admin must set it `active`{reinstate_hint} before it may call anything",
            agent.status
        );
    }
    let deny = |message| {
        Err(Error::PolicyViolation {
            message,
            kind: ViolationKind::ForbiddenOperation,
            attempt: name.to_owned(),
        })
    };
    let holds = |capability: &str| agent.capabilities.iter().any(|held| held == capability);
    let alternatives = match required {
        None => {
            return deny(format!(
                "{name} is for users, with a JWT; no capability grants it"
            ));
        }
        Some(RequiredCapability::None) => return Ok(None),
        Some(RequiredCapability::AnyOf(alternatives)) => alternatives,
        Some(RequiredCapability::Bulk(tools))
            if !holds(name)
                && let Some(tool) = agent
                    .approval_required
                    .iter()
                    .find(|tool| tools.contains(&tool.as_str())) =>
        {
            return deny(format!(
                "this agent needs approval for {tool}, so it must hold the capability `{name}` by name"
            ));
        }
        Some(RequiredCapability::SameName | RequiredCapability::Bulk(_)) => &[],
    };
    let primary = alternatives.first().copied().unwrap_or(name);
    let held = alternatives
        .iter()
        .copied()
        .chain([name])
        .find(|capability| holds(capability));
    match held.or(holds("*").then_some(primary)) {
        Some(capability) => Ok(Some(capability)),
        None => deny(append_hint(
            &format!(
                "{name} needs the capability `{primary}`, which this agent lacks; an admin can add it"
            ),
            &format!("API: PUT /api/v1/agents/{}", agent.agent_id),
        )),
    }
}

#[cfg(test)]
mod tests {
    use model::classification::Classification;

    use super::{RequiredCapability::*, *};

    fn build_agent(
        status: AgentStatus,
        capabilities: &[&str],
        approval_required: &[&str],
    ) -> Caller {
        Caller::system("acme").delegate_to(Principal::Agent(AgentPermissions {
            agent_id: uuid::Uuid::nil(),
            status,
            capabilities: capabilities.iter().map(ToString::to_string).collect(),
            clearance: Classification::Internal,
            highest_shown: Option::None,
            rate_limit_per_minute: 1,
            approval_required: approval_required.iter().map(ToString::to_string).collect(),
            key_created_at: Option::None,
            expires_at: Option::None,
            owner: Option::None,
            grant: Option::None,
        }))
    }

    fn build_user(role: Option<Role>) -> Caller {
        Caller::system("acme").delegate_to(Principal::User {
            sub: "ada".to_owned(),
            role,
        })
    }

    fn authorize_tool(
        caller: &Caller,
        required: RequiredCapability,
    ) -> Result<Option<&'static str>> {
        authorize(
            caller,
            "tool",
            AccessRule {
                capability: Some(required),
                ..AccessRule::default()
            },
        )
    }

    #[test]
    fn the_default_rule_denies_everyone() {
        for caller in [
            Caller::system("acme"),
            build_user(Some(Role::Admin)),
            build_agent(AgentStatus::Active, &["*"], &[]),
        ] {
            assert!(
                authorize(&caller, "tool", AccessRule::default()).is_err(),
                "{caller:?}"
            );
        }
    }

    #[test]
    fn a_user_needs_at_least_the_minimum_role() {
        for (role, min_role, expected) in [
            (Some(Role::Admin), Role::Viewer, true),
            (Some(Role::Viewer), Role::Viewer, true),
            (Some(Role::Viewer), Role::Admin, false),
            (Option::None, Role::Viewer, false),
        ] {
            let rule = AccessRule {
                min_role: Some(min_role),
                ..AccessRule::default()
            };
            assert_eq!(authorize(&build_user(role), "tool", rule).is_ok(), expected);
        }
    }

    #[test]
    fn the_capability_that_allowed_a_call_is_returned() {
        for (held, expected) in [("tool", "tool"), ("second", "second"), ("*", "first")] {
            let agent = build_agent(AgentStatus::Active, &[held], &[]);
            assert_eq!(
                authorize_tool(&agent, AnyOf(&["first", "second"])).unwrap(),
                Some(expected)
            );
        }
    }

    #[test]
    fn a_missing_capability_is_a_policy_violation() {
        let agent = build_agent(AgentStatus::Active, &["other"], &[]);
        std::assert_matches!(
            authorize_tool(&agent, SameName),
            Err(Error::PolicyViolation { .. })
        );
    }

    #[test]
    fn an_agent_that_is_not_active_is_denied_even_a_free_tool() {
        for status in [AgentStatus::Flagged, AgentStatus::Inactive] {
            std::assert_matches!(
                authorize_tool(&build_agent(status, &["*"], &[]), None),
                Err(Error::PermissionDenied(_))
            );
        }
    }

    #[test]
    fn the_wildcard_does_not_bypass_an_approval_in_bulk() {
        for (held, approval_required, expected) in [
            ("*", "create", false),
            ("tool", "create", true),
            ("*", "other", true),
        ] {
            let agent = build_agent(AgentStatus::Active, &[held], &[approval_required]);
            assert_eq!(authorize_tool(&agent, Bulk(&["create"])).is_ok(), expected);
        }
    }
}
