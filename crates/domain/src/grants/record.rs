//! A grant lets an OAuth client or a workload act as an agent. It stores only the hashes of its secrets.

use model::text::truncate_chars;

use super::token::TokenIds;
use crate::{
    agents::{Agent, TrustedIdentity},
    identity::{UserAccess, UserProfile, hash_sub},
    prelude::*,
};

pub const ACCESS_TOKEN_TTL: SignedDuration = SignedDuration::from_mins(15);
const REFRESH_TOKEN_TTL: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The issuer does not report that it removed a user, so the user must consent again after this time.
const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
const CODE_TTL: SignedDuration = SignedDuration::from_mins(5);
/// Of each kind. The oldest is dropped first.
const MAX_SECRET_COUNT: usize = 10;

string_enum!(GrantStatus {
    Pending,
    Active,
    Revoked
});
string_enum!(SecretKind {
    Code,
    Access,
    Refresh
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub kind: SecretKind,
    sha256: String,
    pub expires_at: Time,
    /// When a code or a refresh token was first redeemed.
    pub used_at: Option<Time>,
}

/// What a user agreed to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Consent {
    pub role: Role,
    pub user_epoch: u32,
    pub owner_epoch: u32,
    pub client_id: String,
    pub redirect_uri: String,
    pub code_challenge: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub(super) id: Uuid,
    pub(super) agent_id: Uuid,
    pub(super) agent_epoch: u32,
    pub(super) status: GrantStatus,
    pub(super) user: Option<String>,
    pub(super) client: String,
    /// The only path that its tokens are valid for. `None` is the whole API.
    pub(super) resource: Option<String>,
    pub(super) consent: Option<Consent>,
    /// The agent's rule that a workload's JWT matched.
    pub(super) trusted_identity: Option<TrustedIdentity>,
    pub(super) secrets: Vec<Secret>,
}

pub fn format_grant_group(agent_id: Uuid) -> String {
    format!("grants#{agent_id}")
}

impl Record for Grant {
    const KIND: &str = "grant";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| matches!(name, "agent_id" | "status" | "user"),
        omitted: &["agent_epoch", "consent", "trusted_identity", "secrets"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let group = (self.status == GrantStatus::Active).then(|| format_grant_group(self.agent_id));
        Ok(IndexSpec {
            group,
            ..IndexSpec::expiring_at(self.get_expiry())
        })
    }
}

impl_passive_kind!(Grant);

/// Whether the user `sub` may act through `agent`.
pub fn can_act_through(role: Role, sub: &str, agent: &Agent) -> bool {
    role == Role::Admin
        || (role == Role::Member
            && agent.owner.as_deref() == Some(sub)
            && agent.clearance() <= role.clearance())
}

pub fn can_get_tokens(agent: &Agent, now: Time) -> bool {
    agent.status == AgentStatus::Active && !agent.is_stopped() && !agent.is_expired(now)
}

impl Grant {
    pub(super) fn new(
        context: &OperationContext,
        agent: &Agent,
        client: &str,
        resource: Option<String>,
    ) -> Self {
        Self {
            id: context.generate_id(),
            agent_id: agent.id,
            agent_epoch: agent.token_epoch,
            status: GrantStatus::Pending,
            user: None,
            client: truncate_chars(client, 300),
            resource,
            consent: None,
            trusted_identity: None,
            secrets: Vec::new(),
        }
    }

    pub(super) fn get_expiry(&self) -> Time {
        self.secrets
            .iter()
            .map(|secret| secret.expires_at)
            .max()
            .unwrap_or_default()
    }

    pub(super) fn issue_secret(&mut self, context: &OperationContext, kind: SecretKind) -> String {
        let user_id = self.user.as_deref().map_or_default(hash_sub);
        let token = TokenIds {
            org: context.caller.org().to_owned(),
            agent_id: self.agent_id,
            grant_id: self.id,
            user_id,
        }
        .generate_token();
        let ttl = match kind {
            SecretKind::Code => CODE_TTL,
            SecretKind::Access => ACCESS_TOKEN_TTL,
            SecretKind::Refresh => REFRESH_TOKEN_TTL,
        };
        self.secrets
            .retain(|secret| secret.expires_at > context.now);
        let indexes = self
            .secrets
            .iter()
            .positions(|secret| secret.kind == kind)
            .collect_vec();
        if indexes.len() >= MAX_SECRET_COUNT {
            // A parallel session may hold an old refresh token that it has not used yet.
            let index = indexes
                .iter()
                .find(|&&index| self.secrets[index].used_at.is_some())
                .unwrap_or(&indexes[0]);
            self.secrets.remove(*index);
        }
        self.secrets.push(Secret {
            kind,
            sha256: sha256_hex(&token),
            expires_at: (context.now + ttl).min(Time::from_uuid(self.id) + GRANT_LIFETIME),
            used_at: None,
        });
        token
    }

    pub(super) fn find_secret(
        &mut self,
        kind: SecretKind,
        token: &str,
        now: Time,
    ) -> Option<&mut Secret> {
        let sha256 = sha256_hex(token);
        self.secrets.iter_mut().find(|secret| {
            secret.kind == kind && secret.sha256 == sha256 && secret.expires_at > now
        })
    }

    /// Whether neither an admin, nor a change to its agent or its user, has revoked it.
    pub(super) async fn is_active(
        &self,
        context: &OperationContext,
        agent: &Agent,
    ) -> Result<bool> {
        if let Some((sub, consent)) = self.user.as_ref().zip(self.consent.as_ref()) {
            let latest_role = context
                .find_unchecked::<UserProfile>(hash_sub(sub))
                .await?
                .and_then(|profile| profile.role);
            let is_permitted = [consent.role]
                .into_iter()
                .chain(latest_role)
                .all(|role| can_act_through(role, sub, agent))
                && (consent.role == Role::Admin || consent.owner_epoch == agent.owner_epoch);
            if !is_permitted || UserAccess::load(context, sub).await?.epoch != consent.user_epoch {
                return Ok(false);
            }
        }
        let is_trusted = self
            .trusted_identity
            .as_ref()
            .is_none_or(|identity| agent.trusted_identities.contains(identity));
        Ok(is_trusted
            && self.status != GrantStatus::Revoked
            && self.agent_epoch == agent.token_epoch)
    }
}

/// Reads the grant and the agent of a secret of `kind`, consistently and in one round trip. Returns `None` unless both are in force.
pub async fn load_grant(
    context: &OperationContext,
    token_ids: &TokenIds,
    kind: SecretKind,
    token: &str,
) -> Result<Option<(Grant, Agent)>> {
    let [agent_id, grant_id, user_id] =
        [token_ids.agent_id, token_ids.grant_id, token_ids.user_id].map(String::from);
    let mut keys = vec![Agent::storage_key(&agent_id), Grant::storage_key(&grant_id)];
    if !token_ids.user_id.is_nil() {
        keys.extend([
            UserAccess::storage_key(&user_id),
            UserProfile::storage_key(&user_id),
        ]);
    }
    context.prefetch_keys(keys).await?;
    let Some((mut grant, agent)) = context
        .find_unchecked::<Grant>(grant_id)
        .await?
        .zip(context.find_unchecked(agent_id).await?)
    else {
        return Ok(None);
    };
    let is_valid = grant.find_secret(kind, token, context.now).is_some()
        && grant.is_active(context, &agent).await?;
    Ok(is_valid.then_some((grant, agent)))
}
