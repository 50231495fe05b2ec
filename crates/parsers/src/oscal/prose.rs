//! Renders a control's statement as text.

use model::observation::MAX_DESCRIPTION_BYTES;

use super::property::{Property, find_label};
use crate::{prelude::*, text::truncate_to_bytes};

// Parameter insertion can be recursive.
const MAX_INSERT_DEPTH: usize = 8;
const MAX_INSERT_COUNT: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a part object")]
pub struct Part {
    name: String,
    prose: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    props: Vec<Property>,
    #[serde(deserialize_with = "null_as_default")]
    parts: Vec<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a parameter object")]
pub struct Parameter {
    id: String,
    label: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    values: Vec<String>,
    select: Option<Selection>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "kebab-case",
    expecting = "an object with a `choice`"
)]
struct Selection {
    how_many: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    choice: Vec<String>,
}

impl Parameter {
    /// Uses the notation of NIST's publications.
    fn render(&self) -> String {
        match &self.select {
            _ if !self.values.is_empty() => self.values.join(", "),
            Some(Selection { how_many, choice }) => {
                let how_many = if how_many.as_deref() == Some("one-or-more") {
                    " (one or more)"
                } else {
                    ""
                };
                let choices = choice.iter().map(|choice| choice.trim()).join("; ");
                format!("[Selection{how_many}: {choices}]")
            }
            None => format!("[Assignment: {}]", self.label.as_ref().unwrap_or(&self.id)),
        }
    }
}

/// The rendered text of each parameter of a catalog, by id.
#[derive(Default)]
pub struct Parameters<'a>(HashMap<&'a str, String>);

impl<'a> Parameters<'a> {
    pub fn register(&mut self, parameters: &'a [Parameter]) {
        self.0.extend(
            parameters
                .iter()
                .map(|parameter| (parameter.id.as_str(), parameter.render())),
        );
    }

    pub fn render_statement(&self, parts: &[Part]) -> String {
        let mut writer = StatementWriter {
            parameters: self,
            text: String::new(),
            insert_count: 0,
        };
        parts
            .iter()
            .filter(|part| matches_any_keyword(&part.name, &["statement"]))
            .for_each(|statement| writer.write_part(statement, 0));
        let mut text = strip_links(writer.text.trim_end());
        truncate_to_bytes(&mut text, MAX_DESCRIPTION_BYTES);
        text
    }
}

struct StatementWriter<'a> {
    parameters: &'a Parameters<'a>,
    text: String,
    insert_count: usize,
}

impl StatementWriter<'_> {
    fn write_part(&mut self, part: &Part, indent: usize) {
        let segments: Vec<_> = find_label(&part.props)
            .into_iter()
            .chain(part.prose.as_deref().map(str::trim))
            .collect();
        if !segments.is_empty() {
            self.text.push_str(&"  ".repeat(indent));
            self.write_prose(&segments.join(" "), 0);
            self.text.push('\n');
        }
        part.parts
            .iter()
            .for_each(|item| self.write_part(item, indent + usize::from(!segments.is_empty())));
    }

    fn write_prose(&mut self, mut prose: &str, depth: usize) {
        while let Some((before, (insert, after))) = prose
            .split_once("{{")
            .and_then(|(before, rest)| Some((before, rest.split_once("}}")?)))
        {
            self.text.push_str(before);
            self.insert_count += 1;
            let id = insert.rsplit(',').next().unwrap_or_default().trim();
            let is_within_limits = depth < MAX_INSERT_DEPTH
                && self.insert_count < MAX_INSERT_COUNT
                && self.text.len() < MAX_DESCRIPTION_BYTES;
            match self.parameters.0.get(id) {
                Some(parameter_text) if is_within_limits => {
                    self.write_prose(parameter_text, depth + 1)
                }
                _ => self.text.extend(["[Assignment: ", id, "]"]),
            }
            prose = after;
        }
        self.text.push_str(prose);
    }
}

/// Replaces a link such as `[AC-3](#ac-3)` with its text, since the anchor exists only in the catalog.
fn strip_links(mut prose: &str) -> String {
    let mut text = String::new();
    while let Some((before, rest)) = prose.split_once("](#")
        && let Some((prefix, link_text)) = before.rsplit_once('[')
        && let Some((_, after)) = rest.split_once(')')
    {
        text.extend([prefix, link_text]);
        prose = after;
    }
    text + prose
}
