//! Form controls.

use maud::{Html, html};

use super::text::format_label;
use crate::form_data::{FormData, SECRET_FIELDS, get_argument_name};

pub fn render_hidden_input(name: &str, value: &str) -> Html {
    html! { input type="hidden" name=(name) value=(value); }
}

pub fn render_input(label: &str, name: &str, value: Option<&str>) -> Html {
    html! { label { (label) input name=(name) value=(value.unwrap_or_default()) dir="auto"; } }
}

/// Lists `form_data` read-only, with a button that submits it to `action` again with new `tokens`.
pub fn render_resubmit_form(
    action: &str,
    form_data: &FormData,
    tokens: Html,
    button_label: &str,
) -> Html {
    if form_data
        .iter()
        .any(|(name, value)| SECRET_FIELDS.contains(&name) && !value.is_empty())
    {
        return html! { p { "The form had a credential, so it is not kept. Go back and fill it in again." } };
    }
    html! {
        form method="post" action=(action) {
            (tokens)
            @for (name, value) in form_data.iter().filter(|(name, _)| !["csrf", "nonce"].contains(name)) {
                (render_hidden_input(name, value))
            }
            dl.wide {
                @if let Some(operation) = action.strip_prefix("/console/do/") { dt { "Operation" } dd.block { (operation) } }
                @for (name, value) in form_data.iter_arguments().filter(|(_, value)| !value.is_empty()) {
                    dt { (format_label(get_argument_name(name))) }
                    dd.block dir="auto" { (value) }
                }
            }
            div.buttons { button.primary { (button_label) } }
        }
    }
}
