//! The agent record, and its projections.

use std::fmt::Display;

use shared::{
    auth::{AgentPermissions, Credential, Fingerprint, HashedKey},
    store::COUNTER_SHARD_COUNT,
};

use super::{trust_rules::TrustState, trusted_identity::TrustedIdentity};
use crate::{
    alerts::{AlertKind, raise_alert},
    identity::hash_sub,
    prelude::*,
};

const KEY_ALERT_AGE: SignedDuration = SignedDuration::from_hours(90 * 24);

string_enum!(AgentType {
    Compliance,
    Security,
    Monitoring,
    Remediation,
    Audit,
    General,
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Agent {
    pub id: Uuid,
    pub org: String,
    pub name: String,
    pub agent_type: AgentType,
    pub description: String,
    pub capabilities: Vec<String>,
    pub data_classifications: Vec<Classification>,
    pub certificate_fingerprint: Option<Fingerprint>,
    pub metadata: Map<String, Value>,
    pub status: AgentStatus,
    /// Set by `flag` and cleared only by `reinstate`, so that setting `inactive` and then `active`
    /// cannot bypass reinstatement.
    pub needs_reinstating: bool,
    pub rate_limit_per_minute: u32,
    pub approval_required: Vec<String>,
    pub highest_shown: Option<Classification>,
    pub trust: TrustState,
    pub key: Option<HashedKey>,
    /// The previous key, and the end of its grace period.
    pub old_key: Option<(HashedKey, Time)>,
    pub key_created_at: Time,
    pub key_age_was_alerted: bool,
    pub updated_at: Time,
    pub owner: Option<String>,
    pub expires_at: Option<Time>,
    /// Absent in format 1.
    pub created_by: Option<Actor>,
    /// Whether it is meant to have no key, and to call only with access tokens.
    #[serde(default)]
    pub keyless: bool,
    #[serde(default)]
    pub trusted_identities: Vec<TrustedIdentity>,
    /// A grant is valid only while this has the value that it had at the grant's creation.
    #[serde(default)]
    pub token_epoch: u32,
    /// The same, for a member's grant. It increases when the owner changes, or the clearance exceeds a member's.
    #[serde(default)]
    pub owner_epoch: u32,
}

impl Agent {
    pub fn set_owner(&mut self, owner: Option<String>) {
        self.owner_epoch += u32::from(owner != self.owner);
        self.owner = owner;
    }

    pub fn clearance(&self) -> Classification {
        self.data_classifications
            .iter()
            .copied()
            .max()
            .unwrap_or(Classification::Internal)
    }

    /// Holds from a stop or a recall until the agent has a key again or, if it is keyless, is reinstated.
    pub fn is_stopped(&self) -> bool {
        self.key.is_none() && (self.needs_reinstating || !self.keyless)
    }

    pub fn is_expired(&self, now: Time) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }

    pub fn build_permissions(&self) -> AgentPermissions {
        AgentPermissions {
            agent_id: self.id,
            status: self.status,
            capabilities: self.capabilities.clone(),
            clearance: self.clearance(),
            highest_shown: self.highest_shown,
            rate_limit_per_minute: self.rate_limit_per_minute,
            approval_required: self.approval_required.clone(),
            key_created_at: Some(self.key_created_at),
            owner: self.owner.clone(),
            grant: None,
            expires_at: self.expires_at,
        }
    }

    pub fn flag(&mut self, context: &OperationContext) -> Result<()> {
        if self.status != AgentStatus::Flagged {
            raise_alert(context, AlertKind::AgentFlagged, [self.id], 1)?;
        }
        self.status = AgentStatus::Flagged;
        self.needs_reinstating = true;
        self.updated_at = context.now;
        Ok(())
    }

    /// Flags the agent, and revokes its keys and tokens.
    pub fn stop(&mut self, context: &OperationContext) -> Result<()> {
        self.key = None;
        self.old_key = None;
        self.token_epoch += 1;
        self.flag(context)
    }

    /// The items that `reject_if_recalled` checks. They exist while the agent is stopped.
    fn build_recall_fence(&self) -> Vec<(RelativeKey, String)> {
        let shard_count = if self.is_stopped() {
            COUNTER_SHARD_COUNT
        } else {
            0
        };
        (0..shard_count)
            .map(|shard| {
                (
                    RelativeKey::new(format_fence_partition(self.id), shard.to_string()),
                    "{}".to_owned(),
                )
            })
            .collect()
    }

    /// One item for the current key, and one for a replaced key in its grace period.
    fn build_credentials(&self) -> Result<Vec<(RelativeKey, String)>> {
        let current = self.key.iter().map(|key| (key, None));
        let previous = self
            .old_key
            .iter()
            .map(|(key, expires_at)| (key, Some(*expires_at)));
        let build_credential = |(key, expires_at): (&HashedKey, Option<Time>)| {
            let key_created_at = expires_at.is_none().then_some(self.key_created_at);
            let permissions = AgentPermissions {
                key_created_at,
                ..self.build_permissions()
            };
            let credential = Credential {
                org: self.org.clone(),
                permissions,
                pin: self.certificate_fingerprint.clone(),
                expires_at,
            };
            Ok((
                RelativeKey::Global(key.storage_key()),
                serde_json::to_string(&credential)?,
            ))
        };
        current.chain(previous).map(build_credential).collect()
    }

    fn get_key_alert_time(&self) -> Option<Time> {
        (self.status == AgentStatus::Active && !self.key_age_was_alerted && !self.keyless)
            .then_some(self.key_created_at + KEY_ALERT_AGE)
    }
}

impl Record for Agent {
    const KIND: &str = "agent";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                name,
                "agent_type"
                    | "data_classifications"
                    | "status"
                    | "highest_shown"
                    | "trust"
                    | "key_created_at"
                    | "expires_at"
                    | "created_by"
            )
        },
        omitted: &["org", "key", "old_key", "token_epoch", "owner_epoch"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        // Discovery reads every candidate, so it reads this small projection of the agent.
        let card = serde_json::to_string(&AgentCard::from_agent(self.clone()))?;
        let identity_keys = self
            .trusted_identities
            .iter()
            .filter_map(|identity| identity.build_index_key(self.id));
        let identity_entries =
            identity_keys.map(|key| (key, serde_json::json!({ "org": self.org }).to_string()));
        let users = self
            .owner
            .iter()
            .chain(self.created_by.iter().map(|actor| &actor.id));
        Ok(IndexSpec {
            projections: [
                self.build_credentials()?,
                identity_entries.collect(),
                vec![(build_card_key(self.id), card)],
                self.build_recall_fence(),
            ]
            .concat(),
            pointers: self
                .capabilities
                .iter()
                .map(|capability| format_holders_partition(capability))
                .chain(users.map(|sub| format_user_partition(sub)))
                .collect(),
            ..IndexSpec::listed(Classification::Public, self.status)
                .with_due_time(self.get_key_alert_time())
        })
    }
}

/// The pointers to the agents that the user `sub` has owned or created.
pub fn format_user_partition(sub: &str) -> String {
    format!("agents_of#{}", hash_sub(sub))
}

pub fn format_fence_partition(agent_id: Uuid) -> String {
    format!("recall_fence#{agent_id}")
}

/// The fields of an agent that other agents can see.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgentCard<Trust = f64> {
    pub id: Uuid,
    pub name: String,
    pub agent_type: AgentType,
    pub description: String,
    pub trust_score: Trust,
    pub capabilities: Vec<String>,
    pub status: AgentStatus,
}

pub fn format_holders_partition(capability: &str) -> String {
    format!("holders#{capability}")
}

pub fn build_card_key(id: impl Display) -> RelativeKey {
    RelativeKey::new(format!("card#{id}"), "-")
}

impl AgentCard<TrustState> {
    pub(super) fn from_agent(
        Agent {
            id,
            name,
            agent_type,
            description,
            trust,
            capabilities,
            status,
            ..
        }: Agent,
    ) -> Self {
        Self {
            id,
            name,
            agent_type,
            description,
            trust_score: trust,
            capabilities,
            status,
        }
    }

    pub(super) fn with_score_at(self, now: Time) -> AgentCard {
        let Self {
            id,
            name,
            agent_type,
            description,
            trust_score,
            capabilities,
            status,
        } = self;
        AgentCard {
            id,
            name,
            agent_type,
            description,
            trust_score: trust_score.compute_score(now),
            capabilities,
            status,
        }
    }
}
