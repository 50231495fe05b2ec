//! The `props` of a control or a part.

use crate::prelude::*;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `name` and a `value`")]
pub struct Property {
    pub name: String,
    pub value: String,
    class: Option<String>,
}

/// Prefers the label without a `class`; the others are alternative formats of it.
pub fn find_label(props: &[Property]) -> Option<&str> {
    let labels = props
        .iter()
        .filter(|prop| matches_any_keyword(&prop.name, &["label"]));
    find_non_blank(
        labels
            .min_by_key(|label| label.class.is_some())
            .map(|label| label.value.as_str()),
    )
}
