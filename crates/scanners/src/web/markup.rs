//! Checks a page's HTML and extracts its links.

use super::{checks::*, html, html::Tag, urls::to_path_template};
use crate::prelude::*;

const MAX_TAG_COUNT: usize = 50_000;
const MAX_LINK_COUNT: usize = 2000;
const MAX_FIELD_COUNT: usize = 100;
pub const MAX_URL_BYTES: usize = 2048;

#[derive(Default)]
pub struct Markup {
    /// Includes each GET form, with its fields as the query.
    pub links: Vec<Url>,
    pub meta_policy: Option<String>,
}

struct Form {
    is_post: bool,
    has_explicit_action: bool,
    action: Url,
    fields: Vec<Field>,
}

struct Field {
    name: String,
    value: String,
    /// The `type` attribute, in lower case.
    input_type: String,
}

pub fn inspect_markup(collector: &Collector, page: &Page) -> Markup {
    let mut markup = Markup::default();
    let mut base_url = page.url.clone();
    let mut forms: Vec<Form> = Vec::new();
    let mut is_in_form = false;
    let mut has_csrf_meta_tag = false;
    for (index, tag) in html::parse_tags(page.body()).enumerate() {
        if index == MAX_TAG_COUNT || markup.links.len() + forms.len() == MAX_LINK_COUNT {
            collector.record_skipped(
                &page.url,
                format_args!(
                    "only its first {MAX_LINK_COUNT} links or {MAX_TAG_COUNT} tags were read"
                ),
            );
            break;
        }
        let resolve_url = |link: &str| {
            base_url
                .join(link)
                .ok()
                .filter(|url| url.as_str().len() <= MAX_URL_BYTES)
        };
        let link = ["href", "src", "data", "action"]
            .iter()
            .find_map(|name| tag.get(name))
            .and_then(resolve_url);
        if let Some(link) = &link {
            inspect_subresource(collector, page, &tag, link);
        }
        match tag.name.as_str() {
            "base" => base_url = link.unwrap_or(base_url),
            "meta" if tag.has_attribute_value("http-equiv", "content-security-policy") => {
                markup.meta_policy = tag.get("content").map(String::from);
            }
            "meta" if tag.has_attribute_value("http-equiv", "refresh") => {
                markup.links.extend(
                    tag.get("content")
                        .and_then(html::parse_refresh_url)
                        .and_then(resolve_url),
                );
            }
            "meta" => has_csrf_meta_tag |= tag.get("name").is_some_and(|name| name.contains("srf")),
            "form" => {
                is_in_form = true;
                let has_explicit_action = !matches!(tag.get("action"), None | Some("" | "#"));
                let action = link.unwrap_or_else(|| page.url.clone());
                forms.push(Form {
                    is_post: tag.has_attribute_value("method", "post"),
                    has_explicit_action,
                    action,
                    fields: Vec::new(),
                });
            }
            "/form" => is_in_form = false,
            "input" | "select" | "textarea" if is_in_form => {
                if let Some(form) = forms
                    .last_mut()
                    .filter(|form| form.fields.len() < MAX_FIELD_COUNT)
                {
                    form.fields.extend(Field::from_tag(&tag));
                }
            }
            _ => markup.links.extend(link),
        }
    }
    for form in forms
        .into_iter()
        .filter(|form| form.action.origin() == page.url.origin())
    {
        if !form.is_post {
            markup.links.extend(form.build_get_url(collector, page));
        } else if !has_csrf_meta_tag && !form.fields.iter().any(Field::is_csrf_token) {
            let evidence =
                format_args!("it posts [{}] to {}", form.join_field_names(), form.action);
            collector.record_finding(CSRF, &form.format_subject(), &page.url, evidence);
        }
    }
    markup
}

fn inspect_subresource(collector: &Collector, page: &Page, tag: &Tag, link: &Url) {
    let is_subresource = match tag.name.as_str() {
        "a" | "area" | "base" => false,
        "link" => tag.has_attribute_value("rel", "stylesheet"),
        _ => true,
    };
    let evidence = format_args!("<{}> uses {link}", tag.name);
    if is_subresource && page.is_https() && link.scheme() == "http" {
        collector.record_finding(MIXED_CONTENT, "", &page.url, evidence);
    }
    if tag.name == "script"
        && link.has_host()
        && link.origin() != page.url.origin()
        && tag.get("integrity").is_none()
    {
        collector.record_finding(INTEGRITY, "", &page.url, evidence);
    }
}

impl Field {
    fn from_tag(tag: &Tag) -> Option<Self> {
        Some(Self {
            name: tag.get("name")?.to_owned(),
            value: tag.get("value").unwrap_or_default().to_owned(),
            input_type: tag.get("type").unwrap_or_default().to_ascii_lowercase(),
        })
    }

    /// Whether the field is hidden, and its name or value resembles a CSRF token.
    fn is_csrf_token(&self) -> bool {
        let Self {
            name,
            value,
            input_type,
        } = self;
        let has_token_name = contains_any(name, &["srf", "token", "nonce"]);
        let has_random_value = value.len() >= 20
            && value.contains(|character: char| character.is_ascii_digit())
            && !value.contains([' ', '/']);
        input_type == "hidden" && (has_token_name || has_random_value)
    }
}

impl Form {
    fn join_field_names(&self) -> String {
        self.fields.iter().map(|field| &field.name).join(", ")
    }

    /// A form without `action` posts to the page that contains it, so it is identified by its field names.
    fn format_subject(&self) -> String {
        if self.has_explicit_action {
            to_path_template(&self.action)
        } else {
            format!("[{}]", self.join_field_names())
        }
    }

    fn build_get_url(&self, collector: &Collector, page: &Page) -> Option<Url> {
        // Submitting a form with a password field would be a login attempt.
        if let Some(Field { name, .. }) = self
            .fields
            .iter()
            .find(|field| field.input_type == "password")
        {
            collector.record_finding(
                CREDENTIAL_IN_URL,
                name,
                &page.url,
                format_args!("a form sends it by GET to {}", self.action),
            );
            return None;
        }
        let pairs = self
            .fields
            .iter()
            .map(|Field { name, value, .. }| (name, if value.is_empty() { "1" } else { value }));
        let mut link = self.action.clone();
        link.query_pairs_mut().clear().extend_pairs(pairs);
        Some(link).filter(|link| !self.fields.is_empty() && link.as_str().len() <= MAX_URL_BYTES)
    }
}
