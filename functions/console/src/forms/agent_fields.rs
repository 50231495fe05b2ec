//! The fields of the forms that register and edit an agent.

use api::registry::REGISTRY;
use domain::agents::{AgentType, AgentView};
use maud::html;
use model::classification::Classification;

use super::field::Field;
use crate::capabilities::describe_implication;

fn build_option(name: &str) -> (String, String) {
    (name.to_owned(), name.to_owned())
}

fn build_capability_option(name: &str) -> (String, String) {
    let operation = REGISTRY.find_operation(name).ok();
    match operation.and_then(describe_implication) {
        Some(implication) => (name.to_owned(), format!("{name} ({implication})")),
        None => build_option(name),
    }
}

/// `agent` is `None` for a new agent.
pub fn build_agent_fields(agent: Option<&AgentView>) -> Vec<Field> {
    let capabilities = REGISTRY
        .capabilities()
        .chain(["*"])
        .map(build_capability_option)
        .collect();
    let tools = REGISTRY.tools().map(|tool| build_option(tool.name));
    let levels = Classification::ALL
        .iter()
        .map(|level| build_option(level.as_str()))
        .collect();
    let is_grant = |name: &&String| *name == "*" || name.starts_with("grc.");
    let (grants, labels): (Option<Vec<_>>, Option<Vec<_>>) = agent
        .map(|agent| agent.capabilities.iter().partition(is_grant))
        .unzip();
    let (own_approvals, gateway_approvals): (Option<Vec<_>>, Option<Vec<_>>) = agent
        .map(|agent| agent.approval_required.iter().partition(is_grant))
        .unzip();
    let approval_label = "Tools whose calls wait for an admin";
    let clearance_label = "Clearance (the highest applies)";
    let fingerprint_label = "Certificate fingerprint (optional)";
    vec![
        Field::text("Name", "name")
            .required()
            .with_stored_if_some(agent.map(|agent| &agent.name)),
        match agent {
            Some(agent) => Field::hidden("agent_id", agent.id),
            None => Field::select("Type", "agent_type", AgentType::ALL),
        },
        Field::text_area("Description", "description")
            .with_stored_if_some(agent.map(|agent| &agent.description)),
        Field::checkboxes("Capabilities", "capabilities[]", capabilities)
            .with_stored_if_some(grants),
        Field::text_area(
            "Gateway tools, such as github.*, and discovery labels, one per line",
            "capabilities[lines]",
        )
        .with_stored_if_some(labels),
        Field::checkboxes(approval_label, "approval_required[]", tools.collect())
            .with_stored_if_some(own_approvals),
        Field::text_area(
            "Gateway calls that wait for an admin, one tool per line",
            "approval_required[lines]",
        )
        .with_stored_if_some(gateway_approvals),
        Field::checkboxes(clearance_label, "data_classifications[]", levels)
            .with_default(Classification::Internal)
            .with_stored_if_some(agent.map(|agent| &agent.data_classifications)),
        Field::input("Calls per minute", "rate_limit_per_minute", "number")
            .required()
            .with_default(1200)
            .with_stored_if_some(agent.map(|agent| agent.rate_limit_per_minute)),
        Field::text("Owner (optional)", "owner")
            .with_stored_if_some(agent.map(|agent| &agent.owner)),
        Field::text("Expires (UTC, optional)", "expires_at")
            .with_stored_if_some(agent.map(|agent| agent.expires_at)),
        Field::text(fingerprint_label, "certificate_fingerprint")
            .with_stored_if_some(agent.map(|agent| &agent.certificate_fingerprint)),
        Field::markup(
            html! { @if agent.is_none() { label.checkbox.wide { input type="checkbox" name="keyless" value="true"; "No API key: it uses only OAuth or workload identity" } } },
        ),
        Field::submit_button(if agent.is_some() { "Save" } else { "Register" }),
    ]
}
