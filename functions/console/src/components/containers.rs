//! Cards, description lists and tables. Each renders nothing if its content is empty.

use maud::{Html, ToHtml, html};
use serde::Serialize;

use super::text::render_block;

pub fn is_empty(html: &Html) -> bool {
    html.clone().into_string().is_empty()
}

pub fn render_card(title: &str, content: Html) -> Html {
    html! { @if !is_empty(&content) { section.card { h2 { (title) } (content) } } }
}

/// A card with the complete `value`, as `render_block` shows it.
pub fn render_text_card(title: &str, value: impl Serialize) -> Html {
    render_card(title, render_block(value, usize::MAX))
}

pub fn render_collapsed_card(title: &str, content: Html) -> Html {
    html! { @if !is_empty(&content) { details.card { summary { (title) } (content) } } }
}

/// One entry of a `dl.properties`.
pub fn render_property(name: &str, value: impl ToHtml) -> Html {
    let value = value.to_html();
    html! { @if !is_empty(&value) { div { dt { (name) } dd { (value) } } } }
}

/// A `dl.properties` of `name => value` entries, without those whose value is empty.
macro_rules! render_properties {
    ($($name:literal => $value:expr,)+) => {
        $crate::components::render_property_list(&[
            $($crate::components::render_property($name, $value)),+
        ])
    };
}
pub(crate) use render_properties;

pub fn render_property_list(entries: &[Html]) -> Html {
    html! { dl.properties { @for entry in entries { (entry) } } }
}

pub fn render_empty_state(hint: impl ToHtml) -> Html {
    html! { p.empty { (hint) } }
}

/// On a narrow screen, the stylesheet stacks each row's cells under their `data-label`.
pub fn render_table<T, const COLUMN_COUNT: usize>(
    headings: [&str; COLUMN_COUNT],
    items: &[T],
    render_row: impl Fn(&T) -> [Html; COLUMN_COUNT],
) -> Html {
    html! {
        @if !items.is_empty() {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for item in items { tr {
                    @for (heading, cell) in headings.iter().zip(render_row(item)) { td data-label=(heading) { (cell) } }
                } } }
            }
        }
    }
}
