//! The authenticated caller, from which every store key is built.

use model::{string_enum, user::Role};

use crate::{prelude::*, store::Tenant};

string_enum!(ActorKind {
    Agent,
    Person,
    System
});
string_enum!(AgentStatus {
    Active,
    Inactive,
    Flagged
});

#[derive(Clone, Debug)]
pub struct Caller {
    tenant: Tenant,
    principal: Arc<Principal>,
    /// When its request was authenticated. A worker has no request.
    pub(crate) request_started_at: Option<Time>,
}

#[derive(Debug)]
pub enum Principal {
    /// `role` is `None` if the token names an unknown role.
    User {
        sub: String,
        role: Option<Role>,
    },
    Agent(AgentPermissions),
    System,
}

/// Stored with each of an agent's keys, so that one read authenticates and authorizes a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentPermissions {
    pub agent_id: Uuid,
    pub status: AgentStatus,
    pub capabilities: Vec<String>,
    pub clearance: Classification,
    pub highest_shown: Option<Classification>,
    pub rate_limit_per_minute: u32,
    pub approval_required: Vec<String>,
    /// `None` for a replaced key in its grace period, whose use is not recorded.
    pub key_created_at: Option<Time>,
    /// When the agent expires.
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Set if the caller has an access token and not a key.
    #[serde(skip)]
    pub grant: Option<GrantReference>,
}

/// The grant under which an agent's access token was issued.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantReference {
    pub id: Uuid,
    /// The `sub` of the user who consented. Null for a workload.
    pub user: Option<String>,
    /// The OAuth client's name, or the workload's issuer and `sub`.
    pub client: String,
}

/// A caller, as records refer to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    #[serde(rename = "type")]
    pub kind: ActorKind,
    pub id: String,
}

/// Who did something, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attribution {
    pub by: Actor,
    pub at: Time,
    /// A user's role. A user without one was an admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// An agent's owner, and the user who acted through it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_behalf_of: Vec<String>,
}

impl Attribution {
    pub fn is_by_admin(&self) -> bool {
        self.by.is_user() && self.role.is_none_or(|role| role == Role::Admin)
    }
}

/// The caller that makes a change, and the time of the change. It is all that a pure rule needs.
pub struct Author {
    pub caller: Caller,
    pub now: Time,
}

impl Author {
    pub fn attribution(&self) -> Attribution {
        Attribution {
            by: self.caller.actor(),
            at: self.now,
            role: self.caller.role(),
            on_behalf_of: self.caller.list_represented_users(),
        }
    }
}

impl Actor {
    pub fn agent(id: Uuid) -> Self {
        Self {
            kind: ActorKind::Agent,
            id: id.to_string(),
        }
    }

    pub fn is_user(&self) -> bool {
        self.kind == ActorKind::Person
    }
}

impl Caller {
    pub(crate) fn new(org: &str, principal: Principal, request_started_at: Option<Time>) -> Self {
        Self {
            tenant: Tenant(org.into()),
            principal: Arc::new(principal),
            request_started_at,
        }
    }

    /// A worker that acts within the organisation `org`.
    pub fn system(org: &str) -> Self {
        Self::new(org, Principal::System, None)
    }

    /// Continues this caller's work as `principal`, in the same organisation. The principal must come
    /// from a stored record of an authenticated call.
    pub fn delegate_to(&self, principal: Principal) -> Self {
        Self {
            principal: Arc::new(principal),
            ..self.clone()
        }
    }

    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    pub fn org(&self) -> &str {
        &self.tenant.0
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn agent(&self) -> Option<&AgentPermissions> {
        match self.principal() {
            Principal::Agent(permissions) => Some(permissions),
            _ => None,
        }
    }

    pub fn is_agent(&self) -> bool {
        self.agent().is_some()
    }

    pub fn agent_id(&self) -> Option<Uuid> {
        self.agent().map(|agent| agent.agent_id)
    }

    pub fn role(&self) -> Option<Role> {
        match self.principal() {
            Principal::User { role, .. } => *role,
            _ => None,
        }
    }

    pub fn is_admin(&self) -> bool {
        self.role() == Some(Role::Admin)
    }

    pub fn is_break_glass(&self) -> bool {
        matches!(self.principal(), Principal::User { sub, .. } if sub.starts_with(model::user::BREAK_GLASS_PREFIX))
    }

    /// An agent's owner, and the user who acts through it.
    pub fn list_represented_users(&self) -> Vec<String> {
        self.agent()
            .into_iter()
            .flat_map(|agent| {
                agent
                    .owner
                    .iter()
                    .chain(agent.grant.iter().flat_map(|grant| &grant.user))
            })
            .unique()
            .cloned()
            .collect()
    }

    /// A user, and the agents that they own or act through, are one signer. `represented_users` are those of `actor`.
    pub fn is_same_signer(&self, actor: &Actor, represented_users: &[String]) -> bool {
        let own_actor = self.actor();
        let mut own_users = self
            .list_represented_users()
            .into_iter()
            .chain(own_actor.is_user().then(|| own_actor.id.clone()));
        own_actor == *actor
            || own_users.any(|user| {
                represented_users.contains(&user) || (actor.is_user() && actor.id == user)
            })
    }

    /// For an `action` within an operation that no capability grants.
    pub fn require_admin(&self, action: &str) -> Result<()> {
        self.is_admin()
            .ok_or_else(|| Error::PermissionDenied(format!("only an admin may {action}")))
    }

    pub fn actor(&self) -> Actor {
        match self.principal() {
            Principal::User { sub, .. } => Actor {
                kind: ActorKind::Person,
                id: sub.clone(),
            },
            Principal::Agent(agent) => Actor::agent(agent.agent_id),
            Principal::System => Actor {
                kind: ActorKind::System,
                id: "countersign".to_owned(),
            },
        }
    }

    pub fn clearance(&self) -> Classification {
        match self.principal() {
            Principal::Agent(agent) => agent.clearance,
            Principal::User { role, .. } => role.map_or(Classification::Public, Role::clearance),
            Principal::System => Classification::Restricted,
        }
    }

    /// The classification of a write: `requested`, but at least `highest_shown`, up to the clearance.
    pub fn classify_write(&self, requested: Option<Classification>) -> Classification {
        let shown = self
            .agent()
            .and_then(|agent| agent.highest_shown)
            .unwrap_or(Classification::Public);
        requested
            .unwrap_or(Classification::Internal.min(self.clearance()))
            .max(shown.min(self.clearance()))
    }
}
