//! Gets and lists agents for users.

use futures::future::try_join;
use model::search::{SearchWords, fold_text};
use shared::{auth::Fingerprint, engine::usage::Usage, page_selector::SortKey};

use super::{
    record::{Agent, AgentType},
    trust_rules::TrustCause,
    trusted_identity::TrustedIdentity,
};
use crate::prelude::*;

const UNUSED_CAPABILITY_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgentView {
    pub id: Uuid,
    pub name: String,
    pub agent_type: AgentType,
    pub description: String,
    pub status: AgentStatus,
    pub capabilities: Vec<String>,
    pub data_classifications: Vec<Classification>,
    pub certificate_fingerprint: Option<Fingerprint>,
    pub metadata: Map<String, Value>,
    pub rate_limit_per_minute: u32,
    pub approval_required: Vec<String>,
    /// The highest classification above `public` that the agent has been shown. Its writes are
    /// classified at least as high.
    pub highest_shown: Option<Classification>,
    pub trust_score: f64,
    /// The points by which each cause has moved the score from its initial 0.7.
    pub trust_causes: Vec<TrustCause>,
    /// False from a recall until the next key rotation. Without a key, only a `keyless` agent can call anything.
    pub has_key: bool,
    pub keyless: bool,
    pub trusted_identities: Vec<TrustedIdentity>,
    pub key_created_at: Time,
    pub key_age_days: i64,
    /// When the newest key was last used, to within a minute. A rejected call may count.
    pub last_used_at: Option<Time>,
    /// The capabilities that the agent holds and has not used in the last 30 days.
    pub unused_capabilities: Vec<String>,
    /// For an agent with `*`: the capabilities that it has used.
    pub suggested_capabilities: Option<Vec<String>>,
    pub owner: Option<String>,
    /// From then on its keys fail.
    pub expires_at: Option<Time>,
    /// Null for an agent that an earlier version registered.
    pub created_by: Option<Actor>,
    pub created_at: Time,
    pub updated_at: Time,
}

define_list!(AgentList { agents: AgentView });

impl AgentView {
    /// Whether a stop or a recall has left it without the key that it needs.
    pub fn needs_key(&self) -> bool {
        !self.has_key && !self.keyless
    }

    pub fn has_name(&self, name: &str) -> bool {
        fold_text(self.name.trim()) == fold_text(name.trim())
    }

    fn new(agent: Agent, usage: Usage, external_capabilities: &[String], now: Time) -> Self {
        let last_uses = usage.list_capability_uses();
        let is_unused = |capability: &&String| {
            (capability.starts_with("grc.") || external_capabilities.contains(capability))
                && last_uses
                    .get(*capability)
                    .is_none_or(|&at| now - at > UNUSED_CAPABILITY_AGE)
        };
        let has_wildcard = agent
            .capabilities
            .iter()
            .any(|capability| capability == "*");
        Self {
            unused_capabilities: agent
                .capabilities
                .iter()
                .filter(is_unused)
                .cloned()
                .collect(),
            suggested_capabilities: has_wildcard.then(|| last_uses.into_keys().collect()),
            last_used_at: usage.get_last_key_use(agent.key_created_at),
            trust_score: agent.trust.compute_score(now),
            trust_causes: agent.trust.list_causes(now),
            key_age_days: (now - agent.key_created_at).as_hours() / 24,
            has_key: agent.key.is_some(),
            keyless: agent.keyless,
            trusted_identities: agent.trusted_identities,
            key_created_at: agent.key_created_at,
            created_at: Time::from_uuid(agent.id),
            id: agent.id,
            name: agent.name,
            agent_type: agent.agent_type,
            description: agent.description,
            status: agent.status,
            capabilities: agent.capabilities,
            data_classifications: agent.data_classifications,
            certificate_fingerprint: agent.certificate_fingerprint,
            metadata: agent.metadata,
            rate_limit_per_minute: agent.rate_limit_per_minute,
            approval_required: agent.approval_required,
            highest_shown: agent.highest_shown,
            updated_at: agent.updated_at,
            owner: agent.owner,
            expires_at: agent.expires_at,
            created_by: agent.created_by,
        }
    }
}

/// Loads the usage of the agent `id` concurrently with the `agent` future.
pub async fn build_agent_view(
    context: &OperationContext,
    id: Uuid,
    agent: impl Future<Output = Result<Agent>>,
) -> Result<AgentView> {
    let (agent, mut usage) =
        try_join(agent, context.app.load_usage(&context.caller, &[id])).await?;
    let external = context
        .app
        .filter_external_capabilities(&context.caller, agent.capabilities.clone())
        .await?;
    Ok(AgentView::new(
        agent,
        usage.pop().unwrap_or_default(),
        &external,
        context.now,
    ))
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgentId {
    pub agent_id: Uuid,
}

pub async fn get_agent(context: OperationContext, input: AgentId) -> Result<AgentView> {
    build_agent_view(
        &context,
        input.agent_id,
        context.fetch_for_response("agent_id", input.agent_id),
    )
    .await
}

string_enum!(AgentSort {
    CreatedAt,
    TrustScore,
    LastUsedAt
});

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentQuery {
    /// Only agents whose name or owner has every one of these words.
    #[schemars(length(max = 500), extend("x-token" = true))]
    pub query: Option<String>,
    pub status: Option<AgentStatus>,
    /// The newest, the highest score or the most recent use comes first.
    pub sort: Option<AgentSort>,
    #[serde(flatten)]
    pub paging: Paging,
}

impl AgentQuery {
    /// Matches at least the agents that have `name`.
    pub fn by_name(name: &str) -> Self {
        let query = Some(name.to_owned()).filter(|name| SearchWords::parse(Some(name)).is_ok());
        Self {
            query,
            paging: Paging::first(200),
            ..Self::default()
        }
    }
}

async fn select_agents(context: &OperationContext, input: &AgentQuery) -> Result<Page<Agent>> {
    let filter = ListFilter::by_status(input.status);
    let sort = input.sort.unwrap_or(AgentSort::CreatedAt);
    if input.query.is_none() && sort == AgentSort::CreatedAt {
        return context.list(filter, &input.paging).await;
    }
    let words = SearchWords::parse(input.query.as_deref())
        .map_err(|problem| Error::invalid("query", problem))?;
    let queries = context.build_list_queries::<Agent>(filter, &KeyRange::All);
    let mut last_uses = HashMap::new();
    if sort == AgentSort::LastUsedAt {
        let mut keys = Vec::new();
        context
            .for_each_record(queries.clone(), |agent: Agent| {
                keys.push((agent.id, agent.key_created_at))
            })
            .await?;
        let usage = context
            .app
            .load_usage(
                &context.caller,
                &keys.iter().map(|(id, _)| *id).collect_vec(),
            )
            .await?;
        last_uses.extend(
            keys.into_iter()
                .zip(usage)
                .filter_map(|((id, created_at), usage)| {
                    Some((id, usage.get_last_key_use(created_at)?))
                }),
        );
    }
    let get_sort_key = |agent: &Agent| {
        let rank = match sort {
            AgentSort::CreatedAt => 0,
            AgentSort::TrustScore => {
                (agent.trust.compute_score(context.now) * 1000.0).round() as i64
            }
            AgentSort::LastUsedAt => last_uses
                .get(&agent.id)
                .map_or(0, |used_at| used_at.as_millis()),
        };
        let text = format!(
            "{} {}",
            agent.name,
            agent.owner.as_deref().unwrap_or_default()
        );
        words
            .matches(&text)
            .then(|| SortKey::newest_first(-rank, agent.id))
    };
    context.search(queries, get_sort_key, &input.paging).await
}

pub async fn list_agents(context: OperationContext, input: AgentQuery) -> Result<AgentList> {
    let page = select_agents(&context, &input).await?;
    let ids: Vec<_> = page.items.iter().map(|agent| agent.id).collect();
    let capabilities = page
        .items
        .iter()
        .flat_map(|agent| &agent.capabilities)
        .unique()
        .cloned()
        .collect();
    let (usage, external) = try_join(
        context.app.load_usage(&context.caller, &ids),
        context
            .app
            .filter_external_capabilities(&context.caller, capabilities),
    )
    .await?;
    let mut usage = usage.into_iter();
    Ok(page
        .map(|agent| {
            AgentView::new(
                agent,
                usage.next().unwrap_or_default(),
                &external,
                context.now,
            )
        })
        .into())
}
