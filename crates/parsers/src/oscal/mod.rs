//! OSCAL catalogs. The XML and YAML forms are deserialized into the same `Node` as the JSON form.

mod markup;
mod property;
mod prose;
pub mod xml;
pub mod yaml;

use std::collections::HashSet;

use property::{Property, find_label};
use prose::{Parameter, Parameters, Part};

use crate::{Catalog, CatalogControl, prelude::*};

const MAX_TITLE_CHARS: usize = 200;

/// The catalog, a group or a control. All three can contain controls.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Node {
    metadata: Option<Box<Metadata>>,
    id: Option<String>,
    title: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    props: Vec<Property>,
    #[serde(deserialize_with = "null_as_default")]
    params: Vec<Parameter>,
    #[serde(deserialize_with = "null_as_default")]
    parts: Vec<Part>,
    #[serde(deserialize_with = "null_as_default")]
    controls: Vec<Node>,
    #[serde(deserialize_with = "null_as_default")]
    groups: Vec<Node>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "an object with a `title`")]
struct Metadata {
    title: String,
    version: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    parties: Vec<Party>,
    #[serde(default, deserialize_with = "null_as_default")]
    responsible_parties: Vec<Responsibility>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a party object")]
struct Party {
    uuid: String,
    r#type: String,
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "kebab-case",
    expecting = "an object with a `role-id`"
)]
struct Responsibility {
    role_id: String,
    party_uuids: Vec<String>,
}

impl Node {
    pub fn to_catalog(&self) -> Result<Catalog> {
        let metadata = self
            .metadata
            .as_ref()
            .filter(|metadata| !metadata.title.trim().is_empty())
            .ok_or_else(|| ParseError::invalid("catalog.metadata", "a catalog needs a `title`"))?;
        let mut nodes = Vec::new();
        let mut parameters = Parameters::default();
        self.collect_controls(&mut nodes, &mut parameters);

        let mut used_ids = HashSet::new();
        let mut controls = Vec::new();
        for (number, node) in (1..).zip(nodes).filter(|(_, node)| !node.is_withdrawn()) {
            let build_error =
                |cause| ParseError::invalid(format!("control {number} of the catalog"), cause);
            let oscal_id = find_non_blank(node.id.as_deref())
                .ok_or_else(|| build_error("it has no `id`".into()))?;
            // Some catalogs restart their labels in each group, so a duplicate label falls back to `oscal_id`.
            let id = [node.format_display_id(oscal_id), oscal_id.to_owned()]
                .into_iter()
                .find(|id| used_ids.insert(id.to_lowercase()))
                .ok_or_else(|| {
                    build_error(format!(
                        "an earlier control has the id {} too",
                        quote_truncated(oscal_id)
                    ))
                })?;
            let text = parameters.render_statement(&node.parts);
            controls.push(CatalogControl {
                title: node.select_title(&id, &text),
                id,
                text,
            });
        }
        if controls.is_empty() {
            return Err(ParseError::invalid(
                "catalog",
                "it has no control that is not withdrawn",
            ));
        }
        Ok(Catalog {
            title: metadata.title.trim().to_owned(),
            version: metadata
                .version
                .as_deref()
                .unwrap_or_default()
                .trim()
                .to_owned(),
            standard_body: metadata.find_standard_body().unwrap_or_default().to_owned(),
            controls,
        })
    }

    fn collect_controls<'a>(
        &'a self,
        controls: &mut Vec<&'a Self>,
        parameters: &mut Parameters<'a>,
    ) {
        parameters.register(&self.params);
        for control in &self.controls {
            controls.push(control);
            control.collect_controls(controls, parameters);
        }
        for group in &self.groups {
            group.collect_controls(controls, parameters);
        }
    }

    fn is_withdrawn(&self) -> bool {
        self.props.iter().any(|prop| {
            matches_any_keyword(&prop.name, &["status"])
                && matches_any_keyword(&prop.value, &["withdrawn"])
        })
    }

    fn format_display_id(&self, id: &str) -> String {
        let Some(label) = find_label(&self.props) else {
            return format_unlabelled_id(id);
        };
        // Some NIST labels are the title followed by the id: `Oversight (GV.OV)`.
        let parenthesized = label
            .strip_suffix(')')
            .and_then(|label| label.rsplit_once(" ("));
        match parenthesized {
            Some((_, inner))
                if !inner.bytes().all(|byte| byte.is_ascii_digit()) && id.ends_with(inner) =>
            {
                inner.into()
            }
            _ if label.split_whitespace().count() > 2 => format_unlabelled_id(id),
            _ => label.replace(" (", "("),
        }
    }

    /// Falls back to the first line of `statement` if the title only repeats `id`.
    fn select_title(&self, id: &str, statement: &str) -> String {
        let title = self.title.as_deref().filter(|title| {
            normalize_name(title.trim_start_matches("Control:")) != normalize_name(id)
        });
        truncate_chars(
            find_non_blank(title.into_iter().chain(statement.lines())).unwrap_or(id),
            MAX_TITLE_CHARS,
        )
    }
}

/// OSCAL ids are in lower case: `ac-2.1` becomes `AC-2(1)`.
fn format_unlabelled_id(id: &str) -> String {
    let id = id.to_uppercase();
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    match id
        .split_once('-')
        .and_then(|(family, numbers)| Some((family, numbers.split_once('.')?)))
    {
        Some((family, (control, enhancement)))
            if family.len() == 2 && is_number(control) && is_number(enhancement) =>
        {
            format!("{family}-{control}({enhancement})")
        }
        _ => id,
    }
}

impl Metadata {
    fn find_standard_body(&self) -> Option<&str> {
        let list_organisations = || {
            self.parties
                .iter()
                .filter(|party| party.r#type == "organization")
        };
        let find_by_role = |role| {
            let responsible = self
                .responsible_parties
                .iter()
                .find(|responsible| responsible.role_id == role)?;
            list_organisations().find(|party| responsible.party_uuids.contains(&party.uuid))
        };
        let party = ["publisher", "creator", "prepared-by"]
            .into_iter()
            .find_map(find_by_role);
        find_non_blank(
            party
                .or_else(|| list_organisations().next())?
                .name
                .as_deref(),
        )
    }
}
