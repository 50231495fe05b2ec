//! Extracts known keys from the free-form property bag of a result or a rule.

use model::observation::Cwe;

use crate::prelude::*;

#[derive(Default, Deserialize)]
#[serde(from = "Value")]
pub struct Properties {
    pub score_severity: Option<Severity>,
    pub label_severity: Option<Severity>,
    pub cvss: Option<f64>,
    pub cwe: Option<Cwe>,
    pub tags: Vec<String>,
}

impl From<Value> for Properties {
    fn from(bag: Value) -> Self {
        let severity_keys = [
            "severity",
            "issue_severity",
            "cvssv3_baseSeverity",
            "security-severity",
        ];
        Self {
            score_severity: json::parse_number(&bag["security-severity"])
                .and_then(rating::score_to_severity),
            label_severity: severity_keys
                .iter()
                .find_map(|name| rating::parse_severity(bag[name].as_str()?)),
            cvss: ["cvssv3_baseScore", "security-severity"]
                .iter()
                .find_map(|name| rating::parse_cvss_score(&bag[name])),
            cwe: (["cwe", "CWE", "cweId"]
                .iter()
                .find_map(|name| rating::parse_cwe_field(&bag[name])))
            .or_else(|| json::get_strings(&bag["tags"]).find_map(rating::find_cwe_in_label)),
            tags: json::get_strings(&bag["tags"]).map(str::to_owned).collect(),
        }
    }
}

impl Properties {
    /// Only upper-case tags match: a lower-case `high` is often a confidence level.
    pub fn find_tag_severity(&self) -> Option<Severity> {
        let tag = self
            .tags
            .iter()
            .find(|tag| ["CRITICAL", "HIGH", "MEDIUM", "LOW"].contains(&tag.as_str()))?;
        rating::parse_severity(tag)
    }
}
