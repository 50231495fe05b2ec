//! Parses severities, CVSS scores and CWE ids in the formats that tools use.

use model::observation::{Cwe, Severity};
use serde_json::Value;

use crate::json;

pub fn parse_severity(label: &str) -> Option<Severity> {
    const LABELS: [(&str, Severity); 9] = [
        ("critical", Severity::Critical),
        ("fatal", Severity::Critical),
        ("high", Severity::High),
        ("medium", Severity::Medium),
        ("moderate", Severity::Medium),
        ("low", Severity::Low),
        ("info", Severity::Info),
        ("informational", Severity::Info),
        ("negligible", Severity::Info),
    ];
    let label = label.trim();
    LABELS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(label))
        .map(|&(_, severity)| severity)
}

/// Uses the CVSS qualitative rating scale. Tools write 0 for "not scored".
pub fn score_to_severity(score: f64) -> Option<Severity> {
    match score {
        9.0.. => Some(Severity::Critical),
        7.0.. => Some(Severity::High),
        4.0.. => Some(Severity::Medium),
        _ => (score > 0.0).then_some(Severity::Low),
    }
}

pub fn parse_cvss_score(score: &Value) -> Option<f64> {
    json::parse_number(score).filter(|&score| score > 0.0 && score <= 10.0)
}

/// From `(version, score)` pairs, selects the highest score of the newest CVSS version.
pub fn select_cvss_score<'a>(scores: impl Iterator<Item = (&'a Value, &'a Value)>) -> Option<f64> {
    scores
        .filter_map(|(version, score)| {
            Some((
                json::parse_number(version).unwrap_or_default(),
                parse_cvss_score(score)?,
            ))
        })
        .max_by(|left, right| left.0.total_cmp(&right.0).then(left.1.total_cmp(&right.1)))
        .map(|(_, score)| score)
}

/// The CWE in a label such as `external/cwe/cwe-079` or `CWE-89: SQL injection`.
pub fn find_cwe_in_label(label: &str) -> Option<Cwe> {
    label
        .to_ascii_lowercase()
        .split("cwe")
        .skip(1)
        .find_map(|rest| {
            rest.trim_start_matches(['-', '_', ':', ' '])
                .split(|character: char| !character.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        })
}

/// The first CWE in a dedicated CWE field, where a bare number is also accepted.
pub fn parse_cwe_field(field: &Value) -> Option<Cwe> {
    match field {
        Value::Array(items) => items.iter().find_map(parse_cwe_field),
        Value::Number(number) => number.to_string().parse().ok(),
        Value::String(text) => text.parse().ok().or_else(|| find_cwe_in_label(text)),
        _ => None,
    }
}
