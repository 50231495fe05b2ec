//! One entry of a scan or report, before it is matched to a finding.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    impl_json_schema,
    masking::{is_secret_rule, mask_code, mask_reported_values, mask_tokens},
    scan_target::is_cloud_id,
    string_enum,
};

/// Each control is one more counter in a finding's transaction, which holds 100 items.
pub const MAX_CONTROL_COUNT: usize = 64;
pub const MAX_SNIPPET_CHARS: usize = 1000;
pub const MAX_TOOL_CHARS: usize = 200;
pub const MAX_TITLE_CHARS: usize = 500;
pub const MAX_LOCATION_CHARS: usize = 2048;
pub const MAX_DESCRIPTION_BYTES: usize = 65_536;

string_enum!(Severity {
    Info,
    Low,
    Medium,
    High,
    Critical
});

impl Severity {
    /// A serious finding limits its controls to half their score, and has stricter rules for resolution.
    pub fn is_serious(self) -> bool {
        self >= Self::High
    }
}

/// A tool and a category. Within a source, only a report that covers a series resolves its findings.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Series {
    #[schemars(length(max = MAX_TOOL_CHARS))]
    pub tool: String,
    #[schemars(length(max = MAX_TITLE_CHARS))]
    pub category: String,
}

/// Removes the tag and digest from a container image's name, or the digest from its ARN.
pub fn strip_image_version(image: &str) -> &str {
    let image = ["@sha256:", "/sha256:"]
        .iter()
        .find_map(|digest| image.split_once(digest))
        .map_or(image, |(name, _)| name);
    match image.rsplit_once(':') {
        Some((name, tag))
            if !tag.contains('/')
                && !name
                    .rsplit('/')
                    .next()
                    .is_some_and(|last| last.contains(':'))
                && !is_cloud_id(image) =>
        {
            name
        }
        _ => image,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    /// The tool that reported it; empty when the report names none.
    #[serde(default)]
    #[schemars(length(max = MAX_TOOL_CHARS))]
    pub tool: String,
    /// Equal for the same finding in two reports of one tool, and distinct within a report.
    #[schemars(length(min = 1, max = 200))]
    pub identity: String,
    #[schemars(length(min = 1, max = MAX_TITLE_CHARS))]
    pub title: String,
    #[serde(default)]
    #[schemars(extend("x-max-bytes" = MAX_DESCRIPTION_BYTES))]
    pub description: String,
    pub severity: Severity,
    #[schemars(length(max = MAX_TITLE_CHARS))]
    pub rule_id: Option<String>,
    /// A file and line, or a URL.
    #[schemars(length(max = MAX_LOCATION_CHARS))]
    pub location: Option<String>,
    /// A cloud resource, image or package.
    #[schemars(length(max = MAX_LOCATION_CHARS))]
    pub resource: Option<String>,
    pub cwe_id: Option<Cwe>,
    #[schemars(range(min = 0, max = 10))]
    pub cvss_score: Option<f64>,
    /// Each as `<slug>:<id>`.
    #[serde(default)]
    #[schemars(length(max = MAX_CONTROL_COUNT))]
    pub control_ids: Vec<String>,
    /// Separates the series of one tool and source, such as the jobs of a matrix or the scanned images.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_TITLE_CHARS))]
    pub category: String,
    /// The code at `location`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SNIPPET_CHARS))]
    pub snippet: Option<String>,
    /// The tool's own fingerprint, which recognizes the finding after its `identity` has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub fingerprint: Option<String>,
    /// The name of the vulnerable package, without its version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_TITLE_CHARS))]
    pub package: Option<String>,
    /// The report suppresses it: it creates and changes no finding, and keeps its finding from being resolved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suppressed: bool,
}

/// The result of one scan.
#[derive(Clone, Debug, Default)]
pub struct ScanReport {
    pub observations: Vec<Observation>,
    /// Empty if the scan was complete. Only then may a finding that is absent from `observations` be resolved.
    pub not_reached: Vec<String>,
    /// Conditions that may hide findings of an earlier scan, such as an error page or a redirect to a login page.
    pub obstacles: Vec<String>,
    pub notes: Vec<String>,
    pub request_count: u32,
}

impl Observation {
    pub fn new(title: String, severity: Severity) -> Self {
        Self {
            tool: String::new(),
            identity: String::new(),
            title,
            description: String::new(),
            severity,
            rule_id: None,
            location: None,
            resource: None,
            cwe_id: None,
            cvss_score: None,
            control_ids: Vec::new(),
            category: String::new(),
            snippet: None,
            fingerprint: None,
            package: None,
            suppressed: false,
        }
    }

    pub fn series(&self) -> Series {
        Series {
            tool: self.tool.clone(),
            category: self.category.clone(),
        }
    }

    /// Masks secret values in every text field. `identity` is unchanged, so two secrets remain two findings.
    pub fn mask_secrets(&mut self) {
        self.title = self.mask_text(&self.title);
        self.description = self.mask_text(&self.description);
        self.snippet = self
            .snippet
            .as_ref()
            .map(|snippet| mask_code(snippet, self.is_secret()));
        for text in [&mut self.rule_id, &mut self.location, &mut self.resource]
            .into_iter()
            .flatten()
        {
            *text = mask_tokens(text);
        }
    }

    /// Whether its rule detects secrets.
    pub fn is_secret(&self) -> bool {
        let names = self.rule_id.iter().chain([&self.tool]).map(String::as_str);
        is_secret_rule(self.cwe_id.map(|cwe| cwe.0), names)
    }

    /// Masks tokens in `text` and, if this observation's rule detects secrets, the values in each paragraph.
    pub fn mask_text(&self, text: &str) -> String {
        let text = mask_tokens(text);
        if self.is_secret() {
            text.split("\n\n").map(mask_reported_values).join("\n\n")
        } else {
            text
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cwe(pub u32);

impl_json_schema!(Cwe, { "type": "string", "x-or-number": true });

impl FromStr for Cwe {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix("cwe").map_or(text.as_str(), |rest| {
            rest.trim_start_matches(['-', '_', ' ', ':'])
        });
        digits
            .parse()
            .ok()
            .filter(|&number| number > 0)
            .map(Self)
            .ok_or("must be a CWE id such as CWE-79")
    }
}

impl TryFrom<String> for Cwe {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Cwe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CWE-{}", self.0)
    }
}

impl From<Cwe> for String {
    fn from(cwe: Cwe) -> Self {
        cwe.to_string()
    }
}
