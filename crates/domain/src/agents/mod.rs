//! The agent registry: agents, their API keys, capabilities and trust scores.

mod caller_checks;
mod capability;
mod discovery;
mod hooks;
mod lifecycle;
mod record;
mod registration;
mod trust;
mod trust_rules;
mod trusted_identity;
mod view;

pub use caller_checks::{load_agent_if_watermark_rises, reauthorize_actor, reject_if_recalled};
use discovery::discover_agents;
pub use discovery::{AgentCardList, DiscoveryQuery, find_prefix_holder};
use hooks::AgentHooks;
pub use record::{Agent, AgentCard, AgentType, format_user_partition};
pub use registration::{AgentOptions, AgentUpdate, KeyRotation, NewAgent};
use registration::{deregister_agent, register_agent, rotate_key, stop_agent, update_agent};
use shared::auth::IssuedKey;
use trust::TrustHistory;
pub use trust::{find_reinstatement, record_review, record_violation};
pub use trust_rules::{TrustCause, TrustEventKind};
pub use trusted_identity::{IDENTIFYING_CLAIMS, TrustedIdentity, format_identity_partition};
pub use view::{AgentId, AgentList, AgentQuery, AgentSort, AgentView};
use view::{get_agent, list_agents};

use crate::prelude::*;

define_operations! {
    REGISTER_AGENT: NewAgent => IssuedKey =
        Operation::create("register_agent", register_agent,
            "Register an agent. Its API key is returned only once.")
            .post("/agents");
    ROTATE_KEY: KeyRotation => IssuedKey =
        Operation::update("rotate_key", rotate_key,
            "Issue a new API key to an agent, and revoke the old one.")
            .post("/agents/{agent_id}/rotate-key");
    UPDATE_AGENT: AgentUpdate => AgentView =
        Operation::update("update_agent", update_agent,
            "Update an agent. Omitted fields are unchanged.")
            .ignore_read_only_fields()
            .put("/agents/{agent_id}");
    DEREGISTER_AGENT: AgentId => AgentView =
        Operation::update("deregister_agent", deregister_agent,
            "Deactivate an agent. Its record is kept.")
            .delete("/agents/{agent_id}");
    STOP_AGENT: AgentId => AgentView =
        Operation::update("stop_agent", stop_agent,
            "Flag an agent and revoke its keys and tokens immediately. Nothing is undone.")
            .post("/agents/{agent_id}/stop");
    LIST_AGENTS: AgentQuery => AgentList =
        Operation::read("list_agents", list_agents,
            "Search and filter agents.")
            .allow_field_selection()
            .get("/agents")
        .allow_all_roles();
    GET_AGENT: AgentId => AgentView =
        Operation::read("get_agent", get_agent,
            "Get an agent, with its key age, trust score and unused capabilities.")
            .get("/agents/{agent_id}")
        .allow_all_roles();
    DISCOVER_AGENTS: DiscoveryQuery => AgentCardList =
        Operation::read("grc.discover_agents", discover_agents,
            "Find the agents in your organisation that hold every listed capability, highest \
             trust score first. Use it to get the id of an agent to call.")
            .allow_field_selection()
            .tool(RequiredCapability::SameName)
            .post("/agents/discover")
            .allow_api_keys(RequiredCapability::SameName)
            .agents_only();
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Agent>()
        .with_kind::<TrustHistory>()
        .with_hooks(&AgentHooks)
}
