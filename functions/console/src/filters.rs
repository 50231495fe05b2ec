//! The filters above a list. They are query parameters, named as in the operation's input.

use crate::{prelude::*, session::TRANSIENT_PARAMETERS};

impl PageContext {
    pub fn is_filtered(&self) -> bool {
        self.query
            .keys()
            .any(|name| !TRANSIENT_PARAMETERS.contains(&name.as_str()))
    }

    pub fn render_filters(&self, filters: impl IntoIterator<Item = Html>) -> Html {
        html! {
            form.filters method="get" action=(self.path) {
                @for filter in filters { (filter) }
                button { "Filter" }
                @if self.is_filtered() { a href=(self.path) { "Clear" } }
            }
        }
    }

    pub fn render_text_filter(&self, label: &str, name: &str) -> Html {
        render_input(label, name, self.get_query_parameter(name))
    }

    pub fn render_date_filter(&self, label: &str, name: &str) -> Html {
        html! { label { (label) input type="date" name=(name) value=(self.get_query_parameter(name).unwrap_or_default()); } }
    }

    /// A text field that suggests `choices`.
    pub fn render_choice_filter(&self, label: &str, name: &str, choices: &[String]) -> Html {
        let list_id = format!("{name}-choices");
        html! {
            label { (label) input name=(name) value=(self.get_query_parameter(name).unwrap_or_default()) list=(list_id) dir="auto"; }
            datalist id=(list_id) { @for choice in choices { option value=(choice) {} } }
        }
    }

    pub fn render_checkbox_filter(&self, label: &str, name: &str) -> Html {
        html! { label.checkbox { input type="checkbox" name=(name) value="true" checked[self.get_query_parameter(name) == Some("true")]; (label) } }
    }

    pub fn render_select_filter(
        &self,
        label: &str,
        name: &str,
        options: impl IntoIterator<Item = impl Serialize>,
    ) -> Html {
        let selected = self.get_query_parameter(name).unwrap_or_default();
        html! {
            label { (label) select name=(name) {
                option value="" { "Any" }
                @for value in options.into_iter().map(format_value) {
                    option value=(value) selected[value == selected] { (format_label(&value)) }
                }
            } }
        }
    }

    /// A drop-down list of checkboxes, for a parameter with several values.
    pub fn render_multiple_filter(
        &self,
        label: &str,
        name: &str,
        options: impl IntoIterator<Item = impl Serialize>,
    ) -> Html {
        let selected = self.split_query_parameter(name);
        html! {
            div.multiple {
                span { (label) }
                details {
                    summary { @if selected.is_empty() { "Any" } @else { bdi { (selected.iter().map(format_label).join(", ")) } } }
                    fieldset aria-label=(label) {
                        @for value in options.into_iter().map(format_value) {
                            label.checkbox { input type="checkbox" name=(name) value=(value) checked[selected.contains(&value)]; (format_label(&value)) }
                        }
                    }
                }
            }
        }
    }

    /// The first of `options` is the default.
    pub fn render_sort_select(&self, options: &[(impl Serialize, &str)]) -> Html {
        html! {
            label { "Order" select name="sort" {
                @for (index, (value, label)) in options.iter().enumerate() {
                    @let value = if index == 0 { String::new() } else { format_value(value) };
                    option value=(value) selected[self.get_query_parameter("sort") == Some(&value)] { (label) }
                }
            } }
        }
    }
}
