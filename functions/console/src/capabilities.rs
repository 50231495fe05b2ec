//! Capabilities that an agent has implicitly.

use api::registry::REGISTRY;
use domain::agents::AgentView;
use shared::{auth::RequiredCapability, engine::Operation};

/// Describes how an agent can call `tool` without the capability of that name, if it can.
pub fn describe_implication(tool: &Operation) -> Option<String> {
    match tool.access.capability? {
        RequiredCapability::AnyOf(others) => Some(format!("implied by {}", others.join(" or "))),
        RequiredCapability::None => Some("every agent has it".to_owned()),
        RequiredCapability::SameName | RequiredCapability::Bulk(_) => None,
    }
}

pub fn has_capability(agent: &AgentView, name: &str) -> bool {
    agent.capabilities.iter().any(|granted| granted == name)
}

/// The tools that `agent` can call although its `capabilities` do not name them.
pub fn list_implied_tools(agent: &AgentView) -> impl Iterator<Item = &'static Operation> {
    let is_granted = |name: &&str| has_capability(agent, name);
    REGISTRY
        .capabilities()
        .filter(move |name| !is_granted(name))
        .flat_map(|name| REGISTRY.find_operation(name))
        .filter(move |tool| match tool.access.capability {
            Some(RequiredCapability::None) => true,
            Some(RequiredCapability::AnyOf(others)) if others.iter().any(is_granted) => true,
            _ => is_granted(&"*"),
        })
}
