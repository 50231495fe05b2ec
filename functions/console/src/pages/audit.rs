use domain::audit_log::*;
use shared::store::Change;

use super::{
    changes::{render_audit_table, render_kind_link},
    gateway_calls::render_policy_matches,
};
use crate::{forms, prelude::*};

#[derive(Deserialize)]
struct Checkpoint {
    at: Time,
}

pub async fn show_audit_log(context: PageContext) -> PageResult {
    let named_agents = match context
        .get_query_parameter("actor")
        .filter(|actor| actor.parse::<Uuid>().is_err())
    {
        Some(name) => context.find_agents_by_name(name).await?,
        None => Vec::new(),
    };
    let query = AuditQuery {
        actor: named_agents.first().map(|agent| agent.id.to_string()),
        without_total: context.is_filtered(),
        ..AuditQuery::default()
    };
    let (page, newest) = try_join!(
        context.fetch_list(&LIST_AUDIT, query),
        context.invoke(&AUDIT_CHECKPOINT, NoInput {}),
    )?;
    let actors = page.items.iter().map(|record| &record.actor);
    context.prefetch_agents(actors).await?;
    let checkpoint_json = newest.checkpoint.unwrap_or_default();
    let content = html! {
        section.card {
            @if let Ok(Checkpoint { at }) = serde_json::from_str(&checkpoint_json) {
                p {
                    "Sealed up to record " strong { (format_count(newest.seq)) }
                    ", under a checkpoint that was signed at " (render_absolute_time(at)) "."
                }
                details { summary { "Show the checkpoint" } div.block.code.copyable { (checkpoint_json) } }
                p.hint { "To verify the log, run " code { "countersign audit export" } " and " code { "countersign audit verify" } "." }
            } @else {
                p { "Nothing is sealed yet. Each record is chained and signed within seconds." }
            }
        }
        (context.render_filters([
            context.render_text_filter("Agent's name, or user", "actor"),
            context.render_text_filter("Operation", "operation"),
            context.render_select_filter("Outcome", "outcome", OUTCOMES),
            context.render_text_filter("Record or control id", "record_id"),
            context.render_text_filter("Id that was read", "disclosed_id"),
            context.render_text_filter("Session", "session_id"),
            context.render_date_filter("From (UTC)", "from"),
            context.render_date_filter("Before", "to"),
        ]))
        @if named_agents.len() > 1 {
            p.notice.info {
                "Several agents have this name. This shows the newest. The others were registered "
                @for agent in &named_agents[1..] { a href={ "/console/audit?actor=" (agent.id) } { (render_absolute_time(agent.created_at)) } " " }
            }
        }
        (context.render_list(&page, render_audit_table(&context, &page.items, true), html! {
            "The log is empty. " a href="/console/agents" { "Register an agent" } " to create the first record."
        }))
    };
    context.render_page("Audit log", content)
}

const OUTCOMES: [&str; 8] = [
    "ok",
    "permission_denied",
    "unauthorized",
    "rate_limited",
    "invalid_params",
    "validation_error",
    "method_not_found",
    "upstream_error",
];

/// A viewer gets the record from the list, without its arguments.
async fn fetch_details(
    context: &PageContext,
    audit_id: Uuid,
) -> Result<Option<AuditRecordDetails>> {
    if context.is_admin() {
        return context
            .invoke(&GET_AUDIT_RECORD, AuditRecordId { audit_id })
            .await
            .map(Some);
    }
    let cursor = Some(Uuid::from_u128(audit_id.as_u128().saturating_add(1)).to_string());
    let query = AuditQuery {
        without_total: true,
        paging: Paging {
            cursor,
            ..Paging::first(1)
        },
        ..AuditQuery::default()
    };
    let record = context
        .invoke(&LIST_AUDIT, query)
        .await?
        .records
        .pop_if(|record| record.id == audit_id);
    Ok(record.map(|record| AuditRecordDetails {
        record,
        arguments: Value::Null,
        arguments_size: None,
        result: Value::Null,
        result_size: None,
    }))
}

pub async fn show_audit_record(context: PageContext, RecordId(audit_id): RecordId) -> PageResult {
    let AuditRecordDetails {
        record,
        arguments,
        arguments_size,
        result,
        result_size,
    } = fetch_details(&context, audit_id)
        .await?
        .ok_or_else(PageError::not_found)?;
    let changed_agents = record.changes.iter().filter_map(get_changed_agent);
    context
        .prefetch_agents(changed_agents.chain([record.actor.clone()]))
        .await?;
    let disclosures = record.list_disclosures().collect_vec();
    let disclosure_table = render_table(
        ["Kind", "Record", "Classification"],
        &disclosures,
        |(group, id)| {
            let link = render_record_link(&group.kind, &id.to_string(), html! { code { (id) } });
            [
                render_label(&group.kind),
                link,
                render_text(group.classification),
            ]
        },
    );
    // A record that has the id of its audit record is redacted on its own page.
    let is_redactable = record.subject != Some(audit_id.to_string());
    let content = html! {
        section.card { (render_properties! {
            "Time" => render_absolute_time(record.at),
            "Actor" => context.render_actor(&record.actor),
            "Outcome" => render_badge(&record.outcome),
            "Requests" => render_text(record.count),
            "Session" => render_text(&record.session_id),
            "Subject" => render_text(&record.subject),
            "Approval" => render_link("approvals", record.approval_id, "See the approval"),
            "Policies" => render_policy_matches(&record.external.policies),
            "Intent" => render_link("audit", record.external.intent_id, "See the arguments"),
            "Result" => html! { @if record.external.effect.is_some() { a href={ "/console/audit?record_id=" (audit_id) } { "See the result" } } },
            "Id" => html! { code { (audit_id) } },
        }) }
        @for (title, payload, size) in [("Arguments", arguments, arguments_size), ("Result", result, result_size)] {
            (render_card(title, html! {
                (render_block(&payload, usize::MAX))
                @if let Some(size) = size.filter(|_| payload.is_string()) { p.hint { "This is the start of " (format_count(size)) " bytes." } }
            }))
        }
        @for change in &record.changes { (render_complete_change(&context, change)) }
        (render_card("Records in the response", disclosure_table))
        @if is_redactable { (forms::render_redaction_form(&context, audit_id, &[])) }
    };
    context.render_page(&record.operation, content)
}

fn get_changed_agent(change: &Change) -> Option<Actor> {
    let agent_id = change.id.parse().ok().filter(|_| change.kind == "agent")?;
    Some(Actor::agent(agent_id))
}

fn render_complete_change(context: &PageContext, change: &Change) -> Html {
    let fields = change.new.iter().collect_vec();
    let render_value = |name: &str, value: &Value| match value {
        // The time of a trust state without points is a placeholder.
        _ if name == "trust" && value["points"] == json!({}) => html! { "No points" },
        Value::Object(_) => render_block(value, usize::MAX),
        _ => html! { div.change { (render_text(value)) } },
    };
    html! {
        section.card {
            h2 {
                @if change.is_creation() { "New " } @else { "Changed " }
                @if let Some(agent) = get_changed_agent(change) { "agent " (context.render_actor(&agent)) } @else { (render_kind_link(change)) }
            }
            (render_table(["Field", "Before", "After"], &fields, |(name, value)| {
                [html! { code { (render_text(name)) } }, render_value(name, change.get_old_value(name)), render_value(name, value)]
            }))
        }
    }
}
