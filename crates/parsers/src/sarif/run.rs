//! A run, without its results.

use std::{collections::BTreeMap, sync::Arc};

use model::observation::strip_image_version;
use serde::de::IgnoredAny;

use super::rules::{Configuration, Reference, Rule, Tool, ToolRules};
use crate::{prelude::*, text::join_distinct};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a run object")]
pub struct Run {
    #[serde(deserialize_with = "null_as_default")]
    pub(super) tool: Tool,
    #[serde(deserialize_with = "null_as_default")]
    invocations: Vec<Invocation>,
    #[serde(deserialize_with = "null_as_default")]
    artifacts: Vec<Artifact>,
    #[serde(deserialize_with = "null_as_default")]
    original_uri_base_ids: BTreeMap<String, Value>,
    automation_details: Value,
    external_property_file_references: Value,
    #[serde(deserialize_with = "null_as_default")]
    properties: RunProperties,
    results: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an invocation object")]
struct Invocation {
    execution_successful: Option<bool>,
    working_directory: Option<ArtifactLocation>,
    #[serde(deserialize_with = "null_as_default")]
    rule_configuration_overrides: Vec<Override>,
    #[serde(deserialize_with = "null_as_default")]
    tool_execution_notifications: Vec<Notification>,
    #[serde(deserialize_with = "null_as_default")]
    tool_configuration_notifications: Vec<Notification>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a notification object")]
struct Notification {
    level: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `descriptor`")]
struct Override {
    descriptor: Reference,
    configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `location`")]
struct Artifact {
    location: Option<ArtifactLocation>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `uri`")]
pub struct ArtifactLocation {
    uri: Option<String>,
    #[serde(deserialize_with = "json::deserialize_index")]
    index: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct RunProperties {
    /// Written by Trivy.
    image_name: Value,
}

impl Run {
    /// A run with no findings has `results: []`. Absent or null `results` means that it did not complete.
    pub(super) fn has_failed(&self) -> bool {
        self.results.is_none() || self.invocations.iter().any(Invocation::has_failed)
    }

    /// The part of `automationDetails.id` before its last slash (SARIF 3.17.3), and the scanned image.
    pub(super) fn format_category(&self, image: Option<&str>) -> String {
        let (category, _) = get_string(&self.automation_details["id"])
            .rsplit_once('/')
            .unwrap_or_default();
        let image = strip_image_version(image.unwrap_or(get_string(&self.properties.image_name)));
        [category, image]
            .into_iter()
            .filter(|name| !name.trim().is_empty())
            .join("/")
    }

    pub(super) fn has_external_results(&self) -> bool {
        !self.external_property_file_references["results"][0].is_null()
    }
}

impl Invocation {
    /// An `error` notification also means failure (SARIF 3.20.21). Bandit reports a skipped file this way.
    fn has_failed(&self) -> bool {
        let mut notifications = self
            .tool_execution_notifications
            .iter()
            .chain(&self.tool_configuration_notifications);
        self.execution_successful == Some(false)
            || notifications.any(|notification| {
                notification
                    .level
                    .as_ref()
                    .is_some_and(|level| matches_any_keyword(level, &["error"]))
            })
    }
}

/// The run-level data that results refer to.
pub struct RunContext<'a> {
    pub run: &'a Run,
    pub rules: ToolRules<'a>,
    pub scope: Option<Arc<str>>,
    /// Keyed by invocation index and rule id.
    overridden_levels: HashMap<(i64, &'a str), &'a str>,
}

impl<'a> RunContext<'a> {
    pub fn new(run: &'a Run) -> Self {
        let rules = ToolRules::new(&run.tool);
        let mut overridden_levels = HashMap::new();
        for (index, invocation) in (0..).zip(&run.invocations) {
            for Override {
                descriptor,
                configuration,
            } in &invocation.rule_configuration_overrides
            {
                let id = rules.find(descriptor).and_then(|rule| rule.id.as_deref());
                overridden_levels
                    .extend(id.map(|id| (index, id)).zip(configuration.level.as_deref()));
            }
        }
        let base_uris = run
            .original_uri_base_ids
            .values()
            .map(|base| get_string(&base["uri"]));
        let subjects = [
            get_string(&run.automation_details["id"]),
            get_string(&run.properties.image_name),
        ];
        let scope = join_distinct(base_uris.chain(subjects).chain(get_working_directory(run)))
            .map(Arc::from);
        Self {
            run,
            rules,
            scope,
            overridden_levels,
        }
    }

    pub fn get_tool_name(&self) -> &'a str {
        self.run.tool.name()
    }

    pub fn get_image_name(&self) -> Option<&'a str> {
        find_non_blank([get_string(&self.run.properties.image_name)])
    }

    /// The level of `rule` in `invocation`, after overrides.
    pub fn resolve_level(&self, rule: &'a Rule, invocation: Option<i64>) -> Option<&'a str> {
        let invocation = invocation.or((self.run.invocations.len() == 1).then_some(0));
        let overridden_level = invocation
            .zip(rule.id.as_deref())
            .and_then(|key| self.overridden_levels.get(&key).copied());
        overridden_level.or(rule.default_configuration.level.as_deref())
    }

    /// Returns a path relative to the working directory, which differs between CI machines.
    pub fn resolve_file(&self, location: &'a ArtifactLocation) -> Option<&'a str> {
        let find_artifact_uri = || {
            self.run
                .artifacts
                .get(location.index?)?
                .location
                .as_ref()?
                .uri
                .as_deref()
        };
        let uri = find_non_blank(location.uri.as_deref().or_else(find_artifact_uri))?;
        let strip_root = |root| {
            strip_file_scheme(uri)
                .strip_prefix(strip_file_scheme(root).trim_end_matches('/'))?
                .strip_prefix('/')
        };
        let path = get_working_directory(self.run)
            .and_then(strip_root)
            .unwrap_or(uri);
        Some(path.trim_start_matches("./")).filter(|path| !path.is_empty())
    }
}

fn get_working_directory(run: &Run) -> Option<&str> {
    find_non_blank(
        run.invocations
            .first()?
            .working_directory
            .as_ref()?
            .uri
            .as_deref(),
    )
}

fn strip_file_scheme(uri: &str) -> &str {
    uri.trim_prefix("file://")
}
