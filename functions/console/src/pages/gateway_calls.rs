//! Calls to MCP servers, from the audit log.

use domain::{
    audit_log::{AuditQuery, LIST_AUDIT},
    external_calls::ExternalCalls,
};
use model::policy::{PolicyMatch, PolicyMode};

use crate::prelude::*;

const OUTCOMES: [&str; 6] = [
    "ok",
    "pending_approval",
    "permission_denied",
    "tool_error",
    "upstream_error",
    "unknown",
];

pub fn render_gateway_links() -> Html {
    html! { p {
        a href="/console/mcp-servers" { "Servers" } " · " a href="/console/policies" { "Policies" } " · " a href="/console/gateway-calls" { "Calls" }
    } }
}

pub fn render_policy_matches(matches: &[PolicyMatch]) -> Html {
    html! { @for policy in matches { div {
        (render_title_link("policies", &policy.name, &policy.name)) " " (render_badge(policy.effect))
        @if policy.mode == PolicyMode::LogOnly { span.hint { " (only logged)" } }
        @if policy.failed { span.hint { " (could not be evaluated)" } }
    } } }
}

pub async fn render_call_list(
    context: &PageContext,
    query: AuditQuery,
    empty_hint: &str,
) -> Result<Html> {
    let query = AuditQuery {
        without_total: true,
        ..query
    };
    let page = context.fetch_list(&LIST_AUDIT, query).await?;
    context
        .prefetch_agents(page.items.iter().map(|record| &record.actor))
        .await?;
    let table = render_table(
        ["Tool", "Agent", "Outcome", "Policies", "Time"],
        &page.items,
        |record| {
            let outcome = if record.external.effect.is_some() {
                "sent"
            } else {
                &record.outcome
            };
            [
                render_link(
                    "audit",
                    record.id,
                    html! { code { (render_excerpt(&record.operation)) } },
                ),
                context.render_actor(&record.actor),
                render_badge(outcome),
                render_policy_matches(&record.external.policies),
                render_absolute_time(record.at),
            ]
        },
    );
    Ok(context.render_list(&page, table, html! { (empty_hint) }))
}

pub async fn list_gateway_calls(context: PageContext) -> PageResult {
    let server_name = context.get_query_parameter("server").unwrap_or("*");
    let query = AuditQuery {
        operation: Some(format!("{server_name}.*")),
        ..AuditQuery::default()
    };
    let content = html! {
        (render_gateway_links())
        (context.render_filters([context.render_text_filter("Server", "server"), context.render_select_filter("Outcome", "outcome", OUTCOMES)]))
        (render_call_list(&context, query, "No agent has called an MCP server yet.").await?)
    };
    context.render_page("Gateway calls", content)
}

/// The calls of an incident report or a recall.
pub fn render_external_calls(external: &ExternalCalls) -> Html {
    let content = html! { @if !external.calls.is_empty() || external.incomplete {
        p {
            "Writes: " (format_count(external.write_count)) ". Reads: " (format_count(external.read_count)) "."
            @if external.incomplete { " There are more; choose a shorter period." }
        }
        (render_table(["Tool", "Effect", "Outcome", "Time"], &external.calls, |call| [
            render_link("audit", call.audit_id, html! { code { (render_text(&call.operation)) } }),
            render_label(call.effect),
            render_badge(&call.outcome),
            render_absolute_time(call.at),
        ]))
    } };
    render_card(
        "Calls to other systems, which a recall does not undo",
        content,
    )
}
