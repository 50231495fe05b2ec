//! Links to the pages of records.

use maud::{Html, ToHtml, html};
use model::text::truncate_chars;
use serde::Serialize;
use url::{Url, form_urlencoded};

use super::text::{format_value, render_excerpt};

pub fn percent_encode(text: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    encoded.replace('+', "%20")
}

/// Links to `/console/{collection}/{id}`. Renders nothing if `id` is `None`.
pub fn render_link(collection: &str, id: impl Serialize, label: impl ToHtml) -> Html {
    // API Gateway percent-decodes the path. Only a control id can contain these characters, and its
    // lookup ignores punctuation.
    let id = format_value(id).replace(['/', '\\', '?', '#', '%'], "-");
    html! { @if !id.is_empty() { a href={ "/console/" (collection) "/" (percent_encode(&id)) } { (label) } } }
}

/// A link whose label is the excerpt of an untrusted `title`.
pub fn render_title_link(collection: &str, id: impl Serialize, title: impl Serialize) -> Html {
    render_link(collection, id, render_excerpt(title))
}

/// Renders `label`, as a link if the stored record `kind` has a page.
pub fn render_record_link(kind: &str, id: &str, label: Html) -> Html {
    match kind {
        "controls" => render_link("frameworks", id, label),
        "audit_record" => render_link("audit", id, label),
        "evidence" => render_link("evidence", id, label),
        "mcp_server" => render_link("mcp-servers", id, label),
        "policy" => render_link("policies", id, label),
        "agent" | "approval" | "call" | "finding" | "framework" | "recall" | "redaction"
        | "scan" | "ticket" => render_link(&format!("{kind}s"), id, label),
        _ => label,
    }
}

pub fn render_control_links<'a>(control_ids: impl IntoIterator<Item = &'a String>) -> Html {
    html! { @for id in control_ids { (render_link("controls", id, html! { code { (render_excerpt(id)) } })) " " } }
}

/// Links only to HTTP and HTTPS. The label is the normalized URL, so it cannot disguise the target.
pub fn render_external_link(url: Option<&str>) -> Html {
    let url = url
        .and_then(|url| Url::parse(url).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    html! { @if let Some(url) = url { a href=(url) rel="noreferrer" { (truncate_chars(url.as_str(), 100)) } } }
}
