//! One field of a form.

use model::classification::Classification;

use crate::prelude::*;

pub enum Widget {
    Hidden,
    /// Holds the `type` attribute.
    Input(&'static str),
    TextArea,
    /// Holds the value and the label of each option.
    Select(Vec<(String, String)>),
    /// Holds the value and the label of each checkbox.
    Checkboxes(Vec<(String, String)>),
    /// Submits only a version. The submission is rejected if the stored value has changed.
    Guard,
    Markup(Html),
}

pub struct Field {
    pub label: String,
    pub values: Vec<String>,
    pub(super) name: String,
    pub(super) widget: Widget,
    /// Whether `values` come from a record. If so, the field is an argument only if it was edited.
    pub(super) is_stored: bool,
    is_required: bool,
}

/// The value and the label of an option.
pub fn build_labelled_option(value: impl Serialize) -> (String, String) {
    match format_value(value) {
        value if value.is_empty() => (value, "None".to_owned()),
        value => (value.clone(), format_label(value)),
    }
}

impl Field {
    fn new(label: &str, name: &str, widget: Widget) -> Self {
        Self {
            label: label.into(),
            values: Vec::new(),
            name: name.into(),
            widget,
            is_stored: false,
            is_required: false,
        }
    }

    pub fn hidden(name: &str, value: impl Serialize) -> Self {
        Self::new("", name, Widget::Hidden).with_default(value)
    }

    pub fn text(label: &str, name: &str) -> Self {
        Self::input(label, name, "text")
    }

    pub fn input(label: &str, name: &str, input_type: &'static str) -> Self {
        Self::new(label, name, Widget::Input(input_type))
    }

    pub fn text_area(label: &str, name: &str) -> Self {
        Self::new(label, name, Widget::TextArea)
    }

    pub fn select(label: &str, name: &str, options: &[impl Serialize]) -> Self {
        Self::choice(
            label,
            name,
            options.iter().map(build_labelled_option).collect(),
        )
    }

    pub fn choice(label: &str, name: &str, options: Vec<(String, String)>) -> Self {
        Self::new(label, name, Widget::Select(options))
    }

    /// Selects `Classification::Internal` unless it is given another value.
    pub fn classification(label: &str, name: &str) -> Self {
        Self::select(label, name, Classification::ALL).with_default(Classification::Internal)
    }

    pub fn checkboxes(label: &str, name: &str, options: Vec<(String, String)>) -> Self {
        Self::new(label, name, Widget::Checkboxes(options))
    }

    pub fn guard(label: &str, name: &str, value: impl Serialize) -> Self {
        Self::new(label, name, Widget::Guard).with_stored(value)
    }

    pub fn markup(markup: Html) -> Self {
        Self::new("", "", Widget::Markup(markup))
    }

    pub fn paragraph(text: &str) -> Self {
        Self::markup(html! { p.wide { (text) } })
    }

    pub fn buttons(buttons: Html) -> Self {
        Self::markup(html! { div.buttons { (buttons) } })
    }

    pub fn submit_button(label: &str) -> Self {
        Self::buttons(html! { button.primary { (label) } })
    }

    pub fn danger_button(label: &str) -> Self {
        Self::buttons(html! { button.danger { (label) } })
    }

    /// The disabled first button prevents implicit submission, so that Enter decides nothing.
    pub fn decision_buttons(buttons: Html) -> Self {
        Self::buttons(html! { button disabled hidden {} (buttons) })
    }

    pub fn required(mut self) -> Self {
        self.is_required = true;
        self
    }

    /// Sets one value, or one for each item if `value` is a list.
    pub fn with_default(mut self, value: impl Serialize) -> Self {
        self.values = match json!(value) {
            Value::Array(items) => items.iter().map(format_value).collect(),
            value => vec![format_value(value)],
        };
        self
    }

    pub fn with_stored(self, value: impl Serialize) -> Self {
        let mut field = self.with_default(value);
        field.is_stored = true;
        for value in &mut field.values {
            match &mut field.widget {
                // A browser removes line breaks from a single-line input.
                Widget::Input(_) => value.retain(|character| !matches!(character, '\r' | '\n')),
                Widget::Select(options) if options.iter().all(|(option, _)| *option != *value) => {
                    options.insert(0, build_labelled_option(value.as_str()));
                }
                _ => {}
            }
        }
        field
    }

    pub fn with_stored_if_some(self, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.with_stored(value),
            None => self,
        }
    }

    pub(super) fn render(&self, values: &[String]) -> Html {
        let Self { label, name, .. } = self;
        let value = values.join("\n");
        html! {
                    @match &self.widget {
                        Widget::Hidden => (render_hidden_input(name, &value)),
                        Widget::Select(options) => label {
                            (label)
                            select name=(name) { @for (option, text) in options { option value=(option) selected[*option == value] { (text) } } }
                        },
                        Widget::Input(input_type) => label {
                            (label) input type=(input_type) name=(name) value=(value) dir="auto" required[self.is_required];
                        },
                        // The HTML parser drops a line break at the start of a textarea.
                        Widget::TextArea => label.wide { (label) textarea name=(name) rows="3" dir="auto" { "\n" (value) } },
                        Widget::Checkboxes(options) => fieldset.checkboxes.wide {
                            legend { (label) }
                            // Submits an empty list when no checkbox is checked.
                            (render_hidden_input(name, ""))
                            // A submitted value may come from markup outside this field.
        @for value in values.iter().filter(|value| !value.is_empty() && options.iter().all(|(option, _)| option != *value)) {
                                label { input type="checkbox" name=(name) value=(value) checked; span { (value) } }
                            }
                            @for (option, text) in options {
                                label { input type="checkbox" name=(name) value=(option) checked[values.contains(option)]; span { (text) } }
                            }
                        },
                        Widget::Guard => {},
                        Widget::Markup(markup) => (markup),
                    }
                }
    }
}
