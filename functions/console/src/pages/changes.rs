//! Renders audit records and their changes.

use domain::audit_log::{RecordHistory, is_change_to};
use shared::{audit::AuditRecord, store::Change};

use crate::prelude::*;

const HISTORY_PAGE_SIZE: usize = 50;
const MAX_SUMMARY_CHANGES: usize = 3;
const MAX_SUMMARY_FIELDS: usize = 4;

/// Internal fields, which only the page of the audit record shows.
const INTERNAL_FIELDS: &[&str] = &[
    "status_decided",
    "resolved",
    "severity_decided",
    "controls_decided",
    "updated",
    "origin",
    "reopened_by_admin",
    "trust",
    "needs_reinstating",
    "linked_by_hand",
];

fn render_operation(context: &PageContext, record: &AuditRecord, shows_actor: bool) -> Html {
    html! {
        (render_link("audit", record.id, html! { code { (render_excerpt(&record.operation)) } }))
        @if shows_actor { small { "by " (context.render_actor(&record.actor)) } }
        @if let Some(grant) = &record.grant {
            small { "through " (render_name(&grant.client)) @if let Some(user) = &grant.user { ", for " (render_name(user)) } }
        }
    }
}

/// Summarizes each record, and links to its page.
pub fn render_audit_table(
    context: &PageContext,
    records: &[AuditRecord],
    shows_actors: bool,
) -> Html {
    render_table(
        ["Operation", "Outcome", "Changes", "Time"],
        records,
        |record| {
            let changes = html! {
                @for change in record.changes.iter().take(MAX_SUMMARY_CHANGES) { (render_summary(change)) }
                @let field_count = record.changes.iter().filter(|change| !change.is_creation()).map(|change| list_fields(change).count()).max();
                @if record.changes.len() > MAX_SUMMARY_CHANGES || field_count > Some(MAX_SUMMARY_FIELDS) {
                    (render_link("audit", record.id, "All changes"))
                }
                @if !record.disclosed.is_empty() && record.changes.iter().all(|change| change.id == record.actor.id) {
                    div.hint { "Records returned: " (record.disclosed.len()) }
                }
            };
            [
                render_operation(context, record, shows_actors),
                render_badge(&record.outcome),
                changes,
                render_absolute_time(record.at),
            ]
        },
    )
}

/// The page of a record's history that the `history` query parameter selects.
pub fn build_history_paging(context: &PageContext) -> Paging {
    context.build_paging("history", HISTORY_PAGE_SIZE)
}

/// Renders the complete values of each change to the record or control `record_id`.
pub fn render_history(context: &PageContext, record_id: &str, history: &RecordHistory) -> Html {
    let control_id = record_id.split_once(':').map(|(_, id)| id);
    let table = render_table(
        ["Operation", "Changes", "Time"],
        &history.history,
        |record| {
            let changes = html! {
                @for change in record.changes.iter().filter(|change| is_change_to(change, record_id)) {
                    @if change.is_creation() && control_id.is_none() { div { "Created" } }
                    @for (name, value) in list_fields(change).filter(|(name, _)| control_id.is_none_or(|id| id == *name)) {
                        div.change {
                            span.hint { (format_field_name(name)) ": " }
                            @if !change.is_creation() && name != "note" {
                                bdi { (summarize_field(name, change.get_old_value(name))) } " → "
                            }
                            bdi { (summarize_field(name, value)) }
                            @if let Some(id) = value.pointer("/evidence/id") { ", by " (render_link("evidence", id, "this evidence")) }
                        }
                    }
                }
            };
            [
                render_operation(context, record, true),
                changes,
                render_absolute_time(record.at),
            ]
        },
    );
    let content = html! {
        @if history.history.is_empty() { (render_empty_state("It has not been changed.")) }
        (table)
        p.pager {
            a href={ "/console/audit?record_id=" (percent_encode(record_id)) } { "In the audit log" }
            @if control_id.is_none() { a href={ "/console/audit?disclosed_id=" (record_id) } { "Agents that read it" } }
            @if let Some(cursor) = &history.page.next_cursor { a href={ (context.path) "?history=" (cursor) "#history" } { "Older changes" } }
        }
    };
    html! { @if context.can_invoke(&domain::audit_log::LIST_AUDIT) { section.card #history { h2 { "History" } (content) } } }
}

fn list_fields(change: &Change) -> impl Iterator<Item = (&String, &Value)> {
    change
        .new
        .iter()
        .filter(|(name, _)| !INTERNAL_FIELDS.contains(&name.as_str()))
}

fn format_field_name(name: &str) -> String {
    name.replace("_sha256", " hash").replace('_', " ")
}

/// Reduces a claim, a note or an attribution to one field, and a hash to its start.
fn summarize_field(name: &str, value: &Value) -> String {
    let summary = ["/value", "/text", "/status", "/by/type"]
        .iter()
        .find_map(|pointer| value.pointer(pointer));
    let text = match summary.unwrap_or(value) {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| format!("{}: {}", format_field_name(name), format_value(value)))
            .join(", "),
        value => format_value(value),
    };
    match text {
        text if text.is_empty() => "none".to_owned(),
        hash if name.ends_with("_sha256") => truncate_chars(&hash, 12),
        text => text,
    }
}

pub fn render_kind_link(change: &Change) -> Html {
    render_record_link(
        &change.kind,
        &change.id,
        html! { (change.kind.replace('_', " ")) },
    )
}

fn render_summary(change: &Change) -> Html {
    let link = render_kind_link(change);
    let render_value =
        |name, value| html! { bdi { (truncate_chars(&summarize_field(name, value), 50)) } };
    html! {
        @if !change.is_creation() {
            @for (name, value) in list_fields(change).take(MAX_SUMMARY_FIELDS) {
                div {
                    span.hint { (link) " " (render_name(&format_field_name(name))) ": " }
                    (render_value(name, change.get_old_value(name))) " → " (render_value(name, value))
                }
            }
        } @else {
            @let title = change.new.get("title").or(change.new.get("name"));
            div { "New " (link) @if let Some(title) = title { ": " bdi { (truncate_chars(&format_value(title), 70)) } } }
        }
    }
}
