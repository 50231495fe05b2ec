//! Finds agents by capability.

use shared::paging::count_json_bytes;

use super::{
    capability::parse_capabilities,
    record::{Agent, AgentCard, build_card_key, format_holders_partition},
    trust_rules::TrustState,
};
use crate::prelude::*;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DiscoveryQuery {
    /// The agent must hold all of these: tool names such as `grc.create_ticket`, or labels. Empty
    /// matches every agent.
    #[schemars(length(max = 100))]
    pub capabilities: Vec<String>,
    /// Excludes agents with a lower trust score.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1))]
    pub min_trust_score: f64,
    /// Defaults to `active`.
    pub status: Option<AgentStatus>,
    #[serde(flatten)]
    pub paging: Paging,
}

define_list!(AgentCardList { agents: AgentCard });

fn is_tool(capability: &str) -> bool {
    capability.starts_with("grc.")
}

pub async fn discover_agents(
    context: OperationContext,
    input: DiscoveryQuery,
) -> Result<AgentCardList> {
    let capabilities = parse_capabilities(&context.app.registry(), &input.capabilities)?;
    let status = input.status.unwrap_or(AgentStatus::Active);
    let has_capability = |card: &AgentCard, required: &String| {
        card.capabilities
            .iter()
            .any(|capability| capability == required || (capability == "*" && is_tool(required)))
    };
    let mut cards: Vec<_> = find_candidates(&context, &capabilities, status)
        .await?
        .into_iter()
        .map(|card| card.with_score_at(context.now))
        .filter(|card| card.status == status && card.trust_score >= input.min_trust_score)
        .filter(|card| {
            capabilities
                .iter()
                .all(|required| has_capability(card, required))
        })
        .collect();
    cards.sort_by(|left, right| {
        right
            .trust_score
            .total_cmp(&left.trust_score)
            .then(left.id.cmp(&right.id))
    });

    Ok(input
        .paging
        .slice(cards)?
        .truncate_to_page_bytes(count_json_bytes)
        .into())
}

/// Loads the current card of each agent that has ever held all `capabilities`. With no
/// `capabilities`, lists the agents with `status`. Pointers are never deleted, so the caller must
/// filter the cards.
async fn find_candidates(
    context: &OperationContext,
    capabilities: &[String],
    status: AgentStatus,
) -> Result<Vec<AgentCard<TrustState>>> {
    if capabilities.is_empty() {
        let queries = context
            .build_list_queries::<Agent>(ListFilter::by_status(Some(status)), &KeyRange::All);
        let mut cards = Vec::new();
        context
            .for_each_record(queries, |agent| cards.push(AgentCard::from_agent(agent)))
            .await?;
        return Ok(cards);
    }
    let list_holder_ids = async |capability: &str| {
        let query = context
            .build_query(&format_holders_partition(capability))
            .eventually_consistent();
        context
            .query_sort_keys(query)
            .await
            .map(BTreeSet::from_iter)
    };
    let wildcard_ids = async {
        if capabilities.iter().any(|name| is_tool(name)) {
            list_holder_ids("*").await
        } else {
            Ok(BTreeSet::new())
        }
    };
    let holder_ids = try_join_all(
        capabilities
            .iter()
            .map(|name| list_holder_ids(name))
            .collect_vec(),
    );
    let (mut id_sets, wildcard_ids) = try_join!(holder_ids, wildcard_ids)?;
    for (ids, _) in id_sets
        .iter_mut()
        .zip(capabilities)
        .filter(|(_, capability)| is_tool(capability))
    {
        ids.extend(wildcard_ids.iter().cloned());
    }
    let common_ids = id_sets
        .into_iter()
        .reduce(|left, right| &left & &right)
        .unwrap_or_default();
    let keys: Vec<_> = common_ids
        .iter()
        .map(|id| build_card_key(id).resolve(context.caller.tenant()))
        .collect();
    context
        .app
        .store
        .get_record_items(&keys)
        .await?
        .values()
        .map(ItemExt::parse_body)
        .collect()
}

/// Returns an agent that holds a capability or label that starts with `prefix`, in any letter case.
pub async fn find_prefix_holder(context: &OperationContext, prefix: &str) -> Result<Option<Agent>> {
    let queries = context.build_list_queries::<Agent>(ListFilter::default(), &KeyRange::All);
    let mut items = context.merge_queries(queries);
    while let Some(item) = items.next_item(1000).await? {
        let agent = Agent::decode(&item)?;
        if agent
            .capabilities
            .iter()
            .any(|name| name.to_lowercase().starts_with(prefix))
        {
            return Ok(Some(agent));
        }
    }
    Ok(None)
}
