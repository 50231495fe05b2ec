//! A form as data, so that it can be rendered with submitted values and checked for edit conflicts.

use super::field::{Field, Widget};
use crate::{
    form_data::{SECRET_FIELDS, VERSION_PREFIX, get_argument_name, hash_argument},
    prelude::*,
};

/// The fields of one form, with the record's current values.
pub struct Form(pub(super) Vec<Field>);

impl Form {
    /// Inserts `markup` after the field `name`.
    pub fn with_markup_after(mut self, name: &str, markup: Html) -> Self {
        let index = self
            .0
            .iter()
            .position(|field| field.name == name)
            .map_or(0, |index| index + 1);
        self.0.insert(index, Field::markup(markup));
        self
    }

    /// Whether `form_data` has a value for any visible field.
    pub fn has_user_input(&self, form_data: &FormData) -> bool {
        let is_visible = |field: &&Field| !matches!(field.widget, Widget::Hidden);
        self.0
            .iter()
            .filter(is_visible)
            .any(|field| form_data.get(&field.name).is_some())
    }

    fn iter_stored_fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().filter(|field| field.is_stored)
    }

    fn compute_version(&self, argument: &str) -> String {
        let fields = self.0.iter().flat_map(|field| {
            field
                .values
                .iter()
                .map(|value| (field.name.as_str(), value.as_str()))
        });
        hash_argument(argument, fields)
    }

    /// The guards and edited fields whose stored value has changed since the page was rendered.
    pub fn find_conflicts(&self, form_data: &FormData) -> Vec<&Field> {
        let is_conflict = |field: &&Field| {
            let argument = get_argument_name(&field.name);
            let current = self.compute_version(argument);
            let is_overwritten =
                form_data.is_edited(argument) && form_data.hash_argument(argument) != current;
            let is_stale = form_data
                .get_version(argument)
                .is_some_and(|version| version != current);
            is_stale && (is_overwritten || matches!(field.widget, Widget::Guard))
        };
        self.iter_stored_fields().filter(is_conflict).collect()
    }

    /// Each field that is edited in `form_data` shows the submitted values instead of its own.
    pub fn render(&self, form_data: Option<&FormData>) -> Html {
        html! {
            @for argument in self.iter_stored_fields().map(|field| get_argument_name(&field.name)).unique() {
                (render_hidden_input(&format!("{VERSION_PREFIX}{argument}"), &self.compute_version(argument)))
            }
            @for field in &self.0 {
                @match form_data.filter(|form_data| form_data.is_edited(get_argument_name(&field.name))) {
                    Some(_) if SECRET_FIELDS.contains(&field.name.as_str()) => (field.render(&[])),
                    Some(form_data) => (field.render(&form_data.get_all(&field.name).map(str::to_owned).collect_vec())),
                    None => (field.render(&field.values)),
                }
            }
        }
    }
}
