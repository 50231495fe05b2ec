use domain::{
    agents::*,
    audit_log::{AGENT_ACTIVITY, ActivityQuery},
    grants::{GrantQuery, LIST_GRANTS},
    recall::{LIST_RECALLS, RecallQuery},
};

use super::{changes::render_audit_table, recalls::render_recall_table};
use crate::{
    capabilities::{describe_implication, has_capability, list_implied_tools},
    forms,
    prelude::*,
};

fn render_trust_meter(agent: &AgentView) -> Html {
    let score = agent.trust_score;
    render_meter(&format!("{score:.2}"), Some(100.0 * score))
}

fn render_status(agent: &AgentView) -> Html {
    html! { (render_badge(agent.status)) @if agent.needs_key() { " " (render_badge("no_key")) } }
}

/// Renders `actor` for a reviewer: an agent has its trust score, and its status if it cannot make calls.
pub fn render_actor_with_trust(context: &PageContext, actor: &Actor) -> Html {
    html! {
        (context.render_actor(actor))
        @if let Some(agent) = context.find_agent(actor) {
            " (trust " (agent.trust_score) ")"
            @if agent.status != AgentStatus::Active || agent.needs_key() { " " (render_status(agent)) }
        }
    }
}

/// Renders nothing after a recall, when `last_used_at` describes the revoked key.
fn render_key_last_used(context: &PageContext, agent: &AgentView) -> Html {
    html! { @if !agent.needs_key() { @if let Some(time) = agent.last_used_at { (context.render_time(time)) } @else { "Never" } } }
}

/// Renders nothing after a recall, when `key_created_at` describes the revoked key.
fn render_key_created(agent: &AgentView) -> Html {
    agent
        .has_key
        .then_some(agent.key_created_at)
        .map_or_default(render_date)
}

pub async fn list_agents(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_AGENTS, AgentQuery::default())
        .await?;
    let content = html! {
        (context.render_collapsed_form(&forms::REGISTER_AGENT_FORM, &()))
        (context.render_filters([
            context.render_text_filter("Name or owner", "query"),
            context.render_select_filter("Status", "status", AgentStatus::ALL),
            context.render_sort_select(&[(AgentSort::CreatedAt, "Newest first"), (AgentSort::TrustScore, "Most trusted first"), (AgentSort::LastUsedAt, "Last used first")]),
        ]))
        @let table = render_table(["Agent", "Type", "Status", "Trust", "Key last used", "Key created"], &page.items, |agent| [
            html! { (render_title_link("agents", agent.id, &agent.name)) @if let Some(owner) = &agent.owner { small { (render_name(owner)) } } },
            render_label(agent.agent_type),
            render_status(agent),
            render_trust_meter(agent),
            render_key_last_used(&context, agent),
            render_key_created(agent),
        ]);
        (context.render_list(&page, table, html! {
            "There are no agents yet. An admin registers one above, and gets its key and client configuration."
        }))
    };
    context.render_page("Agents", content)
}

pub async fn show_agent(context: PageContext, RecordId(agent_id): RecordId) -> PageResult {
    let recall_query = RecallQuery {
        agent_id: Some(agent_id),
        paging: Paging::first(5),
    };
    let (grants, agent, activity, recalls) = try_join!(
        context.invoke_if_allowed(
            &LIST_GRANTS,
            GrantQuery {
                agent_id,
                paging: Paging::first(200)
            }
        ),
        context.invoke(&GET_AGENT, AgentId { agent_id }),
        context.invoke_if_allowed(&AGENT_ACTIVITY, ActivityQuery { agent_id }),
        context.invoke_if_allowed(&LIST_RECALLS, recall_query),
    )?;
    context
        .prefetch_agents(recalls.recalls.first().map(|_| Actor::agent(agent_id)))
        .await?;
    let render_form = |form| context.render_collapsed_form(form, &agent);
    let content = html! {
        @if agent.needs_key() { p.error { "This agent has no key, so it cannot call anything. Rotate the key to issue one." } }
        section.card {
            (render_properties! {
                "Status" => render_status(&agent),
                "Type" => format_label(agent.agent_type),
                "Owner" => render_text(&agent.owner),
                "Created by" => agent.created_by.as_ref().map_or_default(|actor| context.render_actor(actor)),
                "Expires" => context.render_time(agent.expires_at),
                "Key" => if agent.keyless { "None: it uses access tokens" } else { "" },
                "Key created" => render_key_created(&agent),
                "Key last used" => render_key_last_used(&context, &agent),
                "Clearance" => render_text(&agent.data_classifications),
                "Highest shown" => render_text(agent.highest_shown),
                "Calls per minute" => agent.rate_limit_per_minute,
                "Certificate" => render_text(&agent.certificate_fingerprint),
                "Id" => html! { code { (agent_id) } },
            })
            (render_block(&agent.description, 2000))
            @if !agent.metadata.is_empty() { (render_block(&agent.metadata, 2000)) }
            @if context.can_invoke(&AGENT_ACTIVITY) { p { a href={ "/console/agents/" (agent_id) "/report" } { "Report on what it read and did" } } }
            @if !agent.needs_key() { (context.render_form(&forms::STOP_AGENT_FORM, &agent)) }
        }
        div.columns { (render_trust_card(&agent)) (render_capabilities_card(&agent)) }
        (render_card("Clients and workloads with access", render_table(["Client", "User", "Endpoint", "Granted", "Revoke"], &grants.grants, |grant| [
            html! { (render_excerpt(&grant.client)) small { (render_excerpt(&grant.redirect_uri)) } },
            render_excerpt(&grant.user),
            render_excerpt(grant.resource.as_deref().unwrap_or("All")),
            context.render_time(grant.created_at),
            context.render_form(&forms::REVOKE_GRANT_FORM, &grant.id),
        ])))
        @if agent.status != AgentStatus::Active { (render_form(&forms::REINSTATE_AGENT_FORM)) }
        (render_form(&forms::EDIT_AGENT_FORM))
        @if agent.highest_shown.is_some() { (render_form(&forms::CLEAR_HIGHEST_SHOWN_FORM)) }
        (render_form(&forms::TRUST_WORKLOAD_FORM))
        (render_form(&forms::ROTATE_KEY_FORM))
        (render_form(&forms::DRY_RUN_RECALL_FORM))
        @if agent.status != AgentStatus::Inactive { (render_form(&forms::DEREGISTER_AGENT_FORM)) }
        (forms::render_redaction_form(&context, agent_id, &["agent"]))
        @if !recalls.recalls.is_empty() { (render_card("Recalls", html! {
            (render_recall_table(&context, &recalls.recalls))
            p.pager { a href={ "/console/recalls?agent_id=" (agent_id) } { "All " (format_count(recalls.page.total)) } }
        })) }
        (render_card("Recent activity", html! { @if context.can_invoke(&AGENT_ACTIVITY) {
            @if activity.records.is_empty() { (render_empty_state("It has made no calls yet. Configure a client with its key.")) }
            (render_audit_table(&context, &activity.records, false))
            p.pager { a href={ "/console/audit?actor=" (agent_id) } { "All of its records" } } }
        }))
    };
    context.render_page(&agent.name, content)
}

fn render_trust_card(agent: &AgentView) -> Html {
    html! {
        section.card {
            h2 { "Trust" }
            p.headline { (render_trust_meter(agent)) }
            (render_table(["Cause", "Points"], &agent.trust_causes, |cause| {
                [render_label(cause.cause), html! { (format!("{:+.3}", cause.points)) }]
            }))
            p.hint { "Trust starts at 0.70 and decays towards it. Only others' confirmation raises it, and under 0.30 the agent is flagged." }
        }
    }
}

fn render_capabilities_card(agent: &AgentView) -> Html {
    html! {
        section.card.stacked { h2 { "Capabilities" } (render_properties! {
            "Granted" => html! { @if agent.capabilities.is_empty() { "None" } (render_tags(&agent.capabilities)) },
            "Can also call" => html! {
                @if has_capability(agent, "*") {
                    "Every tool of Countersign's own, because it has " code { "*" }
                } @else {
                    @for tool in list_implied_tools(agent) {
                        div { code { (tool.name) } " " span.hint { "(" (describe_implication(tool).unwrap_or_default()) ")" } }
                    }
                }
            },
            "Not used in the last 30 days" => render_tags(&agent.unused_capabilities),
            "Suggested instead of *" => agent.suggested_capabilities.as_deref().map_or_default(render_tags),
            "Trusted identities" => render_tags(&agent.trusted_identities.iter().map(ToString::to_string).collect_vec()),
            "Needs approval" => render_tags(&agent.approval_required),
        }) }
    }
}
