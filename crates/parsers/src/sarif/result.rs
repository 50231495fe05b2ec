//! Converts a result to an observation, using its rule and its run.

use std::collections::BTreeMap;

use model::masking::{is_secret_rule, mask_code, mask_reported_values, mask_snippet_values};

use super::{
    message::{Message, Text},
    properties::Properties,
    rules::{Reference, Rule},
    run::{ArtifactLocation, RunContext},
    vulnerability::{find_advisory_id, find_image, find_package},
};
use crate::{identity::normalize_message, prelude::*};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SarifResult {
    rule_id: Option<String>,
    #[serde(deserialize_with = "json::deserialize_index")]
    rule_index: Option<usize>,
    rule: Reference,
    kind: String,
    level: String,
    baseline_state: String,
    suppressions: Vec<Suppression>,
    message: Message,
    locations: Vec<Location>,
    analysis_target: ArtifactLocation,
    fingerprints: BTreeMap<String, Value>,
    partial_fingerprints: BTreeMap<String, Value>,
    taxa: Vec<Reference>,
    provenance: Value,
    properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a suppression object")]
struct Suppression {
    /// Roslyn writes `state`, the name in a draft of the specification.
    #[serde(alias = "state")]
    status: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a location object")]
struct Location {
    physical_location: PhysicalLocation,
    logical_locations: Value,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "an object with an `artifactLocation`"
)]
struct PhysicalLocation {
    artifact_location: ArtifactLocation,
    region: Region,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "an object with a `startLine`"
)]
struct Region {
    start_line: Value,
    start_column: Value,
    end_column: Value,
    char_offset: Value,
    byte_offset: Value,
    snippet: Text,
}

impl SarifResult {
    pub fn add_to_report(
        mut self,
        run: &RunContext,
        content_hash: u64,
        report: &mut ReportBuilder,
    ) -> Result<(), String> {
        self.rule.id = self
            .rule_id
            .take()
            .or(self.rule.id.take())
            .filter(|id| !id.trim().is_empty());
        self.rule.index = self.rule_index.or(self.rule.index);
        let default_rule = Rule::default();
        let default_location = Location::default();
        let rule = run.rules.find(&self.rule).unwrap_or(&default_rule);
        let rule_id = find_non_blank(self.rule.id.as_deref().or(rule.id.as_deref()));
        let message = self.message.render(|id| {
            rule.message_strings
                .get(id)
                .or(run.rules.find_global_message(&self.rule, id))
        });

        let location = self.locations.first().unwrap_or(&default_location);
        let PhysicalLocation {
            artifact_location,
            region,
        } = &location.physical_location;
        let file = run
            .resolve_file(artifact_location)
            .or_else(|| run.resolve_file(&self.analysis_target));
        let position = region.to_position(run);
        let cwe_id = self
            .properties
            .cwe
            .or_else(|| self.taxa.iter().find_map(Reference::find_cwe))
            .or_else(|| rule.find_cwe());
        let tags = self.properties.tags.iter().chain(&rule.properties.tags);
        let names = tags
            .clone()
            .chain(&rule.name)
            .map(String::as_str)
            .chain(rule_id)
            .chain([run.get_tool_name()]);
        let reports_secret = is_secret_rule(cwe_id.map(|cwe| cwe.0), names);
        let mask_secrets = |text: &str| match reports_secret {
            true => mask_reported_values(&mask_snippet_values(text, &region.snippet.text)),
            false => text.to_owned(),
        };
        let masked_message = mask_secrets(&message);
        let title = select_title(&masked_message, rule)
            .or(rule_id)
            .ok_or("a result needs a `message` or a `ruleId`")?;
        // Trivy puts the matched line in the rule's description.
        let rule_description = mask_secrets(&rule.full_description.text);
        let package = find_package(&message);
        let title = match rule_id.and_then(find_advisory_id) {
            Some(advisory_id) => format_advisory_title(advisory_id, title, rule, package),
            None => title.to_owned(),
        };
        let image = run
            .get_image_name()
            .or(location.get_logical_name().and_then(find_image));
        let normalized_message = normalize_message(&message, file.unwrap_or_default());
        let snippet = region.normalize_snippet();
        let fingerprints: Vec<_> = self
            .list_fingerprints()
            .map(reset_occurrence_number)
            .collect();
        // Masking hides a secret's value, so its hash serves as the fingerprint. Some tools send a placeholder.
        let fingerprint = match reports_secret {
            true => Vec::from_iter(find_non_blank([snippet.as_str(), &normalized_message])),
            false => fingerprints
                .iter()
                .map(String::as_str)
                .filter(|text| text.contains(|character: char| character.is_ascii_digit()))
                .collect(),
        };
        let observation = Observation {
            tool: run.get_tool_name().to_owned(),
            category: run.run.format_category(image),
            snippet: find_non_blank([region.snippet.text.as_str()])
                .map(|snippet| mask_code(snippet, reports_secret)),
            fingerprint: (!fingerprint.is_empty())
                .then(|| IdentityKey::from_components(fingerprint).format_identity(0)),
            package: package.map(str::to_owned),
            description: join_paragraphs([
                &masked_message,
                &rule_description,
                rule.help_uri.as_deref().unwrap_or(""),
            ]),
            rule_id: rule_id.map(str::to_owned),
            location: file.map(|file| {
                if position.line > 0 {
                    format!("{file}:{}", position.line)
                } else {
                    file.into()
                }
            }),
            resource: image.or(location.get_logical_name()).map(str::to_owned),
            cwe_id,
            cvss_score: self.properties.cvss.or(rule.properties.cvss),
            control_ids: report.control_resolver.resolve_controls(tags),
            ..Observation::new(title, self.resolve_severity(rule, run)?)
        };

        let rule_id = rule_id.unwrap_or_default();
        let file = file.unwrap_or_default();
        let logical_name = location.get_logical_name().unwrap_or_default();
        // Without a snippet or a fingerprint, only the region's width distinguishes results.
        let width = region
            .format_width()
            .filter(|_| snippet.is_empty() && fingerprints.is_empty());
        let components = [
            "sarif",
            run.get_tool_name(),
            rule_id,
            file,
            logical_name,
            &normalized_message,
            width.as_ref().unwrap_or(&snippet),
        ];
        let key = IdentityKey::from_components(
            components
                .into_iter()
                .chain(fingerprints.iter().map(String::as_str)),
        );
        report.add_entry(ParsedEntry {
            observation,
            status: self.classify_status(),
            key,
            position,
            content_hash,
        })
    }

    fn classify_status(&self) -> EntryStatus {
        let is_accepted = |suppression: &Suppression| {
            suppression
                .status
                .as_ref()
                .is_none_or(|status| matches_any_keyword(status, &["accepted"]))
        };
        if matches_any_keyword(&self.baseline_state, &["absent"]) {
            EntryStatus::Removed
        } else if matches_any_keyword(&self.kind, &["pass", "notApplicable"]) {
            EntryStatus::Passed
        } else if self.suppressions.iter().any(is_accepted) {
            EntryStatus::Suppressed
        } else {
            EntryStatus::Active
        }
    }

    fn resolve_severity(&self, rule: &Rule, run: &RunContext) -> Result<Severity, String> {
        let explicit_severity = self
            .properties
            .score_severity
            .or(rule.properties.score_severity)
            .or(self.properties.label_severity)
            .or(rule.properties.label_severity)
            .or_else(|| rule.properties.find_tag_severity());
        let is_informational =
            matches_any_keyword(&self.kind, &["informational", "review", "open"]);
        let default_level = if is_informational {
            Some("none")
        } else {
            run.resolve_level(rule, self.provenance["invocationIndex"].as_i64())
        };
        let level = find_non_blank([self.level.as_str(), default_level.unwrap_or_default()])
            .unwrap_or("warning");
        (explicit_severity.or_else(|| level_to_severity(level))).ok_or_else(|| {
            format!(
                "the level is {}; it must be error, warning, note or none",
                quote_truncated(level)
            )
        })
    }

    fn list_fingerprints(&self) -> impl Iterator<Item = &str> {
        let fingerprints = if self.fingerprints.is_empty() {
            &self.partial_fingerprints
        } else {
            &self.fingerprints
        };
        fingerprints.values().filter_map(Value::as_str)
    }
}

/// A multi-line `message` rarely starts with a summary, so the rule's short description takes precedence over it.
fn select_title<'a>(message: &'a str, rule: &'a Rule) -> Option<&'a str> {
    let mut lines = message.trim().lines();
    let first_line = lines.next().unwrap_or_default();
    let single_line = if lines.next().is_none() {
        first_line
    } else {
        ""
    };
    let summary = find_non_blank(rule.short_description.text.lines()).unwrap_or_default();
    find_non_blank([
        single_line,
        summary,
        first_line,
        rule.name.as_deref().unwrap_or_default(),
    ])
}

fn level_to_severity(level: &str) -> Option<Severity> {
    match level.trim().to_ascii_lowercase().as_str() {
        "error" => Some(Severity::High),
        "warning" | "warn" | "unknown" => Some(Severity::Medium),
        "note" => Some(Severity::Low),
        "none" => Some(Severity::Info),
        other => rating::parse_severity(other),
    }
}

impl Location {
    fn get_logical_name(&self) -> Option<&str> {
        find_non_blank(
            ["fullyQualifiedName", "name"].map(|name| get_string(&self.logical_locations[0][name])),
        )
    }
}

impl Region {
    fn to_position(&self, run: &RunContext) -> Position {
        let line = json::parse_number(&self.start_line).unwrap_or_default() as i64;
        let column = [&self.start_column, &self.char_offset, &self.byte_offset]
            .into_iter()
            .find_map(json::parse_number);
        Position {
            scope: run.scope.clone(),
            line,
            column: column.unwrap_or_default() as i64,
        }
    }

    /// The snippet's first line, without whitespace. The other lines may be a large block that changes with any edit.
    fn normalize_snippet(&self) -> String {
        find_non_blank(self.snippet.text.lines())
            .unwrap_or_default()
            .split_whitespace()
            .collect()
    }

    fn format_width(&self) -> Option<String> {
        Some(
            (json::parse_number(&self.end_column)?
                - json::parse_number(&self.start_column).unwrap_or(1.0))
            .to_string(),
        )
    }
}

/// Names the advisory and the package, and prefers the rule's summary to a generic message.
fn format_advisory_title(
    advisory_id: &str,
    title: &str,
    rule: &Rule,
    package: Option<&str>,
) -> String {
    let summary = find_non_blank(rule.short_description.text.lines());
    let title = summary
        .filter(|_| !title.contains(advisory_id))
        .unwrap_or(title);
    let prefix = if title.contains(advisory_id) {
        String::new()
    } else {
        format!("{advisory_id}: ")
    };
    let suffix = package
        .filter(|package| !title.contains(package))
        .map_or_default(|package| format!(" ({package})"));
    format!("{prefix}{title}{suffix}")
}

/// CodeQL (`HASH:2`) and Semgrep (`HASH_1`) number alike results, and renumber them when one is removed.
fn reset_occurrence_number(fingerprint: &str) -> String {
    let reset = |(separator, first)| {
        let (hash, number) = fingerprint.rsplit_once(separator)?;
        let is_numbered = hash.len() >= 8
            && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
            && number.parse::<u32>().is_ok();
        is_numbered.then(|| format!("{hash}{separator}{first}"))
    };
    [(':', 1), ('_', 0)]
        .into_iter()
        .find_map(reset)
        .unwrap_or(fingerprint.to_owned())
}
