//! The checkboxes of a list, and the toolbar that acts on the selected rows.

use crate::prelude::*;

impl PageContext {
    /// The `select` parameter selects every row, because pages run no script.
    pub fn is_all_selected(&self) -> bool {
        self.get_query_parameter("select") == Some("all")
    }

    pub fn render_select_all_link(&self) -> Html {
        let (value, label) = if self.is_all_selected() {
            ("", "Select none")
        } else {
            ("all", "Select all")
        };
        html! { a.button href=(self.build_url(&[("select", value)])) { (label) } }
    }

    /// Puts the checkbox of the record `id` before `cell`.
    pub fn render_selectable(&self, id: Uuid, title: &str, cell: Html) -> Html {
        html! {
            div.selectable {
                @if self.can_write() { input type="checkbox" name="id" value=(id) aria-label=(truncate_chars(title, 40)) checked[self.is_all_selected()]; }
                div { (cell) }
            }
        }
    }

    /// Wraps `list` in a form. Each of `changes` is a value `field=value`, and its label.
    pub fn render_bulk_form(
        &self,
        collection: &str,
        changes: &[(&str, &str)],
        is_empty: bool,
        list: Html,
    ) -> Html {
        if is_empty || !self.can_write() {
            return list;
        }
        let fields = html! {
            (render_hidden_input("back", &self.build_url(&[])))
                        p { (self.render_select_all_link()) }
            (list)
            div.toolbar {
                label { "Change" select name="change" {
                    option value="" { "No change of status" }
                    @for (value, label) in changes { option value=(value) { (label) } }
                } }
                (render_input("Assign to (or none)", "assignee", None))
                (render_input("Note", "note", None))
                button.primary { "Apply to ticked" }
            }
        };
        html! { div.inbox { (self.render_post_form(&format!("/console/bulk/{collection}"), fields)) } }
    }
}
