//! Registers, updates and deregisters agents, and rotates their keys.

use shared::auth::{Fingerprint, IssuedKey, PlainKey};

use super::{
    capability::parse_capabilities,
    record::{Agent, AgentType},
    trust::reinstate_trust,
    trust_rules::TrustState,
    trusted_identity::TrustedIdentity,
    view::{AgentId, AgentView, build_agent_view},
};
use crate::prelude::*;

const MAX_METADATA_BYTES: usize = 16_384;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewAgent {
    #[schemars(length(min = 1, max = 200))]
    pub name: String,
    pub agent_type: AgentType,
    /// Arbitrary JSON, up to 16 KB.
    #[schemars(extend("x-max-bytes" = MAX_METADATA_BYTES))]
    pub metadata: Option<Map<String, Value>>,
    #[serde(flatten)]
    pub options: AgentOptions,
}

/// The optional fields of both registration and update. `#[serde(flatten)]` buffers them, which
/// drops the field path from errors and restricts number types, so `apply_to_agent` validates them.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentOptions {
    #[schemars(extend("x-max-bytes" = 65_536))]
    pub description: Option<String>,
    /// Tools that the agent may call, `*` for all of Countersign's own, and `<server>.<tool>` or
    /// `<server>.*` for an MCP server's. Any other name is a label for discovery.
    #[schemars(length(max = 100))]
    pub capabilities: Option<Vec<String>>,
    /// The highest of these is the agent's clearance. If the list is empty, it is `internal`.
    #[schemars(length(max = 100))]
    pub data_classifications: Option<Vec<Classification>>,
    /// The SHA-256 of the client certificate that the agent must present. An empty string clears
    /// it.
    pub certificate_fingerprint: Option<String>,
    /// Defaults to 1,200.
    #[schemars(range(min = 1, max = 60_000))]
    pub rate_limit_per_minute: Option<u32>,
    /// Tools for which every call requires an admin's approval, also as `<server>.<tool>` or `<server>.*`.
    #[schemars(length(max = 100))]
    pub approval_required: Option<Vec<String>>,
    /// The user who is responsible for the agent, such as their `sub`. An empty string clears it.
    #[schemars(length(max = 255))]
    pub owner: Option<String>,
    /// A time (RFC 3339) or a date, from which its keys fail. An empty string clears it.
    pub expires_at: Option<String>,
    /// True removes its API key, so that it calls only with access tokens. A key rotation gives it one again.
    pub keyless: Option<bool>,
    /// The workloads whose JWTs can be exchanged for its access token.
    #[schemars(length(max = 10))]
    pub trusted_identities: Option<Vec<TrustedIdentity>>,
}

impl AgentOptions {
    async fn apply_to_agent(self, context: &OperationContext, agent: &mut Agent) -> Result<()> {
        let registry = &context.app.registry();
        if self.keyless == Some(false) && agent.keyless {
            bail_invalid!("keyless", "becomes false only when the key is rotated");
        }
        if self.keyless == Some(true) {
            (agent.keyless, agent.key, agent.old_key) = (true, None, None);
        }
        if let Some(identities) = self.trusted_identities {
            identities
                .iter()
                .try_for_each(|identity| identity.validate(context))?;
            agent.trusted_identities = identities;
        }
        if let Some(owner) = self.owner {
            agent.set_owner(Some(owner.trim().to_owned()).filter(|owner| !owner.is_empty()));
        }
        if let Some(text) = self.expires_at {
            agent.expires_at = Time::parse_optional(&text)
                .map_err(|problem| Error::invalid("expires_at", problem))?;
        }
        if let Some(description) = self.description {
            agent.description = description;
        }
        if let Some(capabilities) = self.capabilities {
            agent.capabilities = parse_capabilities(registry, &capabilities)?;
        }
        if let Some(classifications) = self.data_classifications {
            agent.data_classifications = classifications.into_iter().unique().collect_vec();
            agent.owner_epoch += u32::from(agent.clearance() > Role::Member.clearance());
        }
        if let Some(text) = self.certificate_fingerprint {
            let problem = "must be a SHA-256 fingerprint: 32 bytes of hex, \
                           with or without colons or `sha256:`";
            let parse_fingerprint = || {
                Fingerprint::parse(&text)
                    .ok_or_else(|| Error::invalid("certificate_fingerprint", problem))
            };
            agent.certificate_fingerprint = (!text.trim().is_empty())
                .then(parse_fingerprint)
                .transpose()?;
        }
        if let Some(names) = self.approval_required {
            let build_error = |error| {
                Error::invalid("approval_required", format!("must list tools, and {error}"))
            };
            let external = context
                .app
                .filter_external_capabilities(&context.caller, names.clone())
                .await?;
            let tools = names.iter().map(|name| -> Result<_> {
                // An entry stays valid after its server is deleted.
                if external.contains(name) || agent.approval_required.contains(name) {
                    return Ok(name.clone());
                }
                Ok(registry
                    .find_tool(&name.to_lowercase(), None)
                    .map_err(build_error)?
                    .name
                    .to_owned())
            });
            agent.approval_required = tools.process_results(|tools| tools.unique().collect())?;
        }
        agent.rate_limit_per_minute = self
            .rate_limit_per_minute
            .unwrap_or(agent.rate_limit_per_minute);
        Ok(())
    }
}

pub async fn register_agent(context: OperationContext, input: NewAgent) -> Result<IssuedKey> {
    let key = PlainKey::generate();
    let mut agent = Agent {
        id: context.generate_id(),
        org: context.caller.org().to_owned(),
        name: input.name,
        agent_type: input.agent_type,
        description: String::new(),
        capabilities: Vec::new(),
        data_classifications: Vec::new(),
        certificate_fingerprint: None,
        metadata: input.metadata.unwrap_or_default(),
        status: AgentStatus::Active,
        needs_reinstating: false,
        rate_limit_per_minute: 1200,
        approval_required: Vec::new(),
        highest_shown: None,
        trust: TrustState::default(),
        key: Some(key.to_hashed()),
        old_key: None,
        key_created_at: context.now,
        key_age_was_alerted: false,
        updated_at: context.now,
        owner: None,
        expires_at: None,
        created_by: Some(context.caller.actor()),
        keyless: false,
        trusted_identities: Vec::new(),
        token_epoch: 0,
        owner_epoch: 0,
    };
    input.options.apply_to_agent(&context, &mut agent).await?;
    context.put(&agent)?;
    Ok(if agent.keyless {
        IssuedKey {
            agent_id: agent.id,
            api_key: None,
        }
    } else {
        key.issue_to(agent.id)
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyRotation {
    pub agent_id: Uuid,
    /// How long the old key remains valid.
    #[serde(default)]
    #[schemars(range(min = 0, max = 86_400))]
    pub grace_seconds: i32,
}

pub async fn rotate_key(context: OperationContext, input: KeyRotation) -> Result<IssuedKey> {
    let mut agent: Agent = context
        .fetch_for_response("agent_id", input.agent_id)
        .await?;
    let key = PlainKey::generate();
    let previous_key = agent
        .key
        .replace(key.to_hashed())
        .filter(|_| input.grace_seconds > 0);
    agent.old_key =
        previous_key.map(|old_key| (old_key, context.now + input.grace_seconds * SECOND));
    context.put(&Agent {
        keyless: false,
        key_created_at: context.now,
        key_age_was_alerted: false,
        updated_at: context.now,
        ..agent
    })?;
    Ok(key.issue_to(input.agent_id))
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentUpdate {
    pub agent_id: Uuid,
    #[schemars(length(min = 1, max = 200))]
    pub name: Option<String>,
    pub status: Option<AgentStatus>,
    /// Required, with `status: active`, to reactivate a flagged agent.
    #[serde(default)]
    pub reinstate: bool,
    /// An empty string clears it; any other value is ignored.
    pub highest_shown: Option<String>,
    /// Merged into the current metadata (RFC 7396), so `null` removes a key.
    #[schemars(extend("x-max-bytes" = MAX_METADATA_BYTES))]
    pub metadata: Option<Map<String, Value>>,
    #[serde(flatten)]
    pub options: AgentOptions,
}

pub async fn update_agent(context: OperationContext, input: AgentUpdate) -> Result<AgentView> {
    build_agent_view(&context, input.agent_id, apply_update(&context, input)).await
}

async fn apply_update(context: &OperationContext, input: AgentUpdate) -> Result<Agent> {
    let mut agent: Agent = context
        .fetch_for_response("agent_id", input.agent_id)
        .await?;
    // A later expiry does not restore the tokens that an expiry revoked.
    agent.token_epoch += u32::from(agent.is_expired(context.now));
    if let Some(name) = input.name {
        agent.name = name;
    }
    if let Some(patch) = input.metadata {
        agent.metadata = merge_metadata(agent.metadata, patch)?;
    }
    if input
        .highest_shown
        .is_some_and(|text| text.trim().is_empty())
    {
        agent.highest_shown = None;
    }
    input.options.apply_to_agent(context, &mut agent).await?;
    match input.status {
        Some(AgentStatus::Flagged) => agent.flag(context)?,
        Some(AgentStatus::Active) if agent.needs_reinstating && !input.reinstate => {
            let hint = "API: send `reinstate: true` with `status: active`";
            return Err(Error::Validation(append_hint(
                "this agent was flagged, and must be reinstated",
                hint,
            )));
        }
        Some(AgentStatus::Active) if agent.needs_reinstating => {
            agent.status = AgentStatus::Active;
            agent.needs_reinstating = false;
            reinstate_trust(context, &mut agent).await?;
        }
        Some(status) => agent.status = status,
        None => {}
    }
    save_agent(context, agent)
}

fn merge_metadata(
    metadata: Map<String, Value>,
    patch: Map<String, Value>,
) -> Result<Map<String, Value>> {
    let mut metadata = Value::Object(metadata);
    json_patch::merge(&mut metadata, &patch.into());
    match metadata.to_string().len() {
        ..=MAX_METADATA_BYTES => Ok(metadata.as_object().cloned().unwrap_or_default()),
        byte_count => bail_invalid!(
            "metadata",
            "must be at most 16 KB after the merge, not {byte_count} bytes"
        ),
    }
}

pub async fn deregister_agent(
    context: OperationContext,
    AgentId { agent_id }: AgentId,
) -> Result<AgentView> {
    let agent = async {
        save_agent(
            &context,
            Agent {
                status: AgentStatus::Inactive,
                ..context.fetch_for_response("agent_id", agent_id).await?
            },
        )
    };
    build_agent_view(&context, agent_id, agent).await
}

pub async fn stop_agent(
    context: OperationContext,
    AgentId { agent_id }: AgentId,
) -> Result<AgentView> {
    let agent = async {
        let mut agent: Agent = context.fetch_for_response("agent_id", agent_id).await?;
        agent.stop(&context)?;
        save_agent(&context, agent)
    };
    build_agent_view(&context, agent_id, agent).await
}

fn save_agent(context: &OperationContext, agent: Agent) -> Result<Agent> {
    let token_epoch = agent.token_epoch + u32::from(agent.status == AgentStatus::Inactive);
    let agent = Agent {
        updated_at: context.now,
        token_epoch,
        ..agent
    };
    context.put(&agent).map(|()| agent)
}
