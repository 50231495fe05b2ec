//! Formats field values. Untrusted text is rendered in `<bdi>` or a `dir="auto"` block, so that its
//! bidirectional control characters do not affect the surrounding text.

use itertools::Itertools;
use maud::{Html, ToHtml, html};
use model::text::{to_plain_text, truncate_chars};
use serde::Serialize;
use serde_json::json;
use shared::Error;

/// Formats `value` as the API serializes it, without JSON syntax. `None` is empty, and a list is
/// comma-separated.
pub fn format_value(value: impl Serialize) -> String {
    to_plain_text(&json!(value))
}

/// Formats `in_progress` as `In progress`.
pub fn format_label(value: impl Serialize) -> String {
    let text = format_value(value).replace('_', " ");
    text.chars()
        .take(1)
        .flat_map(char::to_uppercase)
        .chain(text.chars().skip(1))
        .collect()
}

/// Formats `count` with thousands separators.
pub fn format_count(count: impl ToString) -> String {
    let digits = count.to_string().into_bytes();
    digits
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .join(",")
}

pub fn format_fraction(count: usize, total: usize) -> String {
    format!("{} of {}", format_count(count), format_count(total))
}

pub fn format_evidenced(evidenced_count: usize, compliant_count: usize) -> String {
    format!(
        "{} compliant controls have evidence",
        format_fraction(evidenced_count, compliant_count)
    )
}

pub fn format_score(score: Option<f64>) -> String {
    score.map_or("–".to_owned(), |score| format!("{score:.1}"))
}

/// Renders nothing if `value` is empty or `None`.
pub fn render_text(value: impl Serialize) -> Html {
    let text = format_value(value);
    html! { @if !text.is_empty() { bdi { (text) } } }
}

pub fn render_label(value: impl Serialize) -> Html {
    format_label(value).to_html()
}

pub fn render_count(count: impl ToString) -> Html {
    format_count(count).to_html()
}

pub fn render_excerpt(value: impl Serialize) -> Html {
    render_text(truncate_chars(&format_value(value), 140))
}

pub fn render_name(name: &str) -> Html {
    render_text(truncate_chars(name, 40))
}

/// Renders a string with its line breaks, and any other `value` as indented JSON.
pub fn render_block(value: impl Serialize, max_chars: usize) -> Html {
    let value = json!(value);
    let text = match value.as_str() {
        Some(text) => text.to_owned(),
        None => format!("{value:#}"),
    };
    html! {
        @if !value.is_null() && !text.is_empty() {
            div.block.code[!value.is_string()] dir="auto" { (truncate_chars(&text, max_chars)) }
        }
    }
}

pub fn render_tags(values: &[impl Serialize]) -> Html {
    html! { @for value in values { code.tag { (render_excerpt(value)) } " " } }
}

/// Renders a status, a severity, a priority or an error code.
pub fn render_badge(value: impl Serialize) -> Html {
    let value = format_value(value);
    let variant = match value.as_str() {
        "critical" | "flagged" | "failed" | "rejected" | "permission_denied" | "unauthorized"
        | "upstream_error" | "suspended" | "credential_expired" | "forbid" => "danger",
        "high" | "no_key" => "serious",
        "medium"
        | "pending"
        | "partial"
        | "expired"
        | "accepted_risk"
        | "rate_limited"
        | "invalid_params"
        | "validation_error"
        | "pending_approval"
        | "require_approval"
        | "needs_authorization"
        | "tool_error"
        | "unknown" => "warning",
        "active" | "resolved" | "implemented" | "completed" | "done" | "delivered" | "ok"
        | "accepted" => "success",
        "open" | "in_progress" | "running" | "queued" | "claimed" | "approved" => "info",
        _ => "neutral",
    };
    html! { span class={ "badge " (variant) } { @if value == "ok" { "OK" } @else { (format_label(&value)) } } }
}

/// Renders the message of `error`, with its backquoted spans as code.
pub fn render_error(error: &Error) -> Html {
    html! {
        p.error role="alert" { bdi {
            @for (index, span) in error.format_without_hint().split('`').enumerate() {
                @if index % 2 == 1 { code { (span) } } @else { (span) }
            }
        } }
    }
}
