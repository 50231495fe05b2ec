//! A tool's rules, and the resolution of references to them.

use model::observation::Cwe;

use super::{message::Text, properties::Properties};
use crate::prelude::*;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `driver`")]
pub struct Tool {
    #[serde(deserialize_with = "null_as_default")]
    driver: Component,
    #[serde(deserialize_with = "null_as_default")]
    extensions: Vec<Component>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "an object with a `name`"
)]
struct Component {
    name: Option<String>,
    guid: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    rules: Vec<Rule>,
    #[serde(deserialize_with = "null_as_default")]
    global_message_strings: HashMap<String, Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a rule object")]
pub struct Rule {
    pub id: Option<String>,
    guid: Option<String>,
    pub name: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub short_description: Text,
    #[serde(deserialize_with = "null_as_default")]
    pub full_description: Text,
    pub help_uri: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub message_strings: HashMap<String, Text>,
    #[serde(deserialize_with = "null_as_default")]
    pub default_configuration: Configuration,
    #[serde(deserialize_with = "null_as_default")]
    relationships: Vec<Relationship>,
    pub properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `level`")]
pub struct Configuration {
    pub level: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `target`")]
struct Relationship {
    target: Option<Reference>,
}

/// Refers to a rule, or to an entry of a taxonomy such as CWE.
#[derive(Clone, Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "an object with an `id` or an `index`"
)]
pub struct Reference {
    pub id: Option<String>,
    #[serde(deserialize_with = "json::deserialize_index")]
    pub index: Option<usize>,
    guid: Option<String>,
    tool_component: Option<ComponentReference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, expecting = "an object with a `name` or an `index`")]
struct ComponentReference {
    name: Option<String>,
    #[serde(deserialize_with = "json::deserialize_index")]
    index: Option<usize>,
    guid: Option<String>,
}

impl Tool {
    pub fn name(&self) -> &str {
        self.driver.name.as_deref().unwrap_or_default().trim()
    }
}

impl Rule {
    pub fn find_cwe(&self) -> Option<Cwe> {
        self.properties.cwe.or_else(|| {
            self.relationships
                .iter()
                .find_map(|relationship| relationship.target.as_ref()?.find_cwe())
        })
    }
}

impl Reference {
    pub fn find_cwe(&self) -> Option<Cwe> {
        let id = self.id.as_deref()?;
        let taxonomy = self
            .tool_component
            .as_ref()
            .and_then(|component| component.name.as_deref());
        rating::find_cwe_in_label(id).or_else(|| {
            taxonomy
                .filter(|name| name.eq_ignore_ascii_case("CWE"))
                .and(id.parse().ok())
        })
    }
}

/// A tool's rules, indexed by id and by GUID.
pub struct ToolRules<'a> {
    driver: RuleIndex<'a>,
    extensions: Vec<RuleIndex<'a>>,
}

struct RuleIndex<'a> {
    component: &'a Component,
    rules_by_key: HashMap<&'a str, &'a Rule>,
}

impl<'a> RuleIndex<'a> {
    fn new(component: &'a Component) -> Self {
        // Reversed, so that the first of two rules with the same id wins.
        let list_keys = |rule: &'a Rule| {
            rule.id
                .iter()
                .chain(&rule.guid)
                .map(move |name| (name.as_str(), rule))
        };
        Self {
            component,
            rules_by_key: component.rules.iter().rev().flat_map(list_keys).collect(),
        }
    }
}

impl<'a> ToolRules<'a> {
    pub fn new(tool: &'a Tool) -> Self {
        Self {
            driver: RuleIndex::new(&tool.driver),
            extensions: tool.extensions.iter().map(RuleIndex::new).collect(),
        }
    }

    /// `reference.id` takes precedence over `reference.index`, since some tools write wrong indexes.
    pub fn find(&self, reference: &Reference) -> Option<&'a Rule> {
        let rule_index = self.select_index(reference);
        let find_by_key = |name: &str| {
            [rule_index, &self.driver]
                .into_iter()
                .chain(&self.extensions)
                .find_map(|rule_index| rule_index.rules_by_key.get(name).copied())
        };
        let by_index = reference
            .index
            .and_then(|index| rule_index.component.rules.get(index));
        let id = reference.id.as_deref();
        (by_index.filter(|rule| rule.id.as_deref() == id))
            .or_else(|| find_by_key(id?))
            .or_else(|| find_by_key(reference.guid.as_deref()?))
            .or(by_index)
            // A hierarchical id such as `CA5350/md5` belongs to the rule `CA5350`.
            .or_else(|| find_by_key(id?.rsplit_once('/')?.0))
    }

    pub fn find_global_message(&self, reference: &Reference, id: &str) -> Option<&'a Text> {
        [self.select_index(reference), &self.driver]
            .iter()
            .find_map(|rule_index| rule_index.component.global_message_strings.get(id))
    }

    fn select_index(&self, reference: &Reference) -> &RuleIndex<'a> {
        let Some(requested) = &reference.tool_component else {
            return &self.driver;
        };
        let is_requested = |RuleIndex { component, .. }: &&RuleIndex| match &requested.guid {
            Some(_) => component.guid == requested.guid,
            None => requested.name.is_some() && component.name == requested.name,
        };
        let by_index = requested.index.and_then(|index| self.extensions.get(index));
        by_index
            .or_else(|| self.extensions.iter().find(is_requested))
            .unwrap_or(&self.driver)
    }
}
