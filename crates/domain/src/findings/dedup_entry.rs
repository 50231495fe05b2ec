//! The projection that matches an observation to its finding.

use std::sync::LazyLock;

use model::observation::Series;

use super::signature::Signature;
use crate::{assessments::Assessment, prelude::*};

/// The source of an imported or scanned finding, with the digest and severity of its last
/// observation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub source: Option<String>,
    pub tool: String,
    pub(super) identity: String,
    pub(super) digest: String,
    pub(super) severity: Severity,
    pub reporters: Vec<Actor>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub category: String,
    /// Absent in format 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

impl Origin {
    pub fn build_entry_key(&self) -> RelativeKey {
        let series = Series {
            tool: self.tool.clone(),
            category: self.category.clone(),
        };
        RelativeKey::new(
            DedupEntry::format_partition(self.source.as_deref(), &series),
            &self.identity,
        )
    }
}

/// A projection of a finding, keyed by source, series and identity. An import that changes nothing
/// reads only these.
#[derive(Serialize, Deserialize)]
pub struct DedupEntry {
    pub finding_id: Uuid,
    pub digest: String,
    pub(super) reporters: Vec<Actor>,
    /// Whether an earlier report lacked the finding, or it is resolved as fixed or recalled.
    #[serde(rename = "is_thought_gone")]
    pub is_absent: bool,
    #[serde(rename = "is_closable")]
    pub is_unresolved: bool,
    pub(super) classification: Classification,
    /// Whether it is accepted or dismissed.
    #[serde(default)]
    pub has_decision: bool,
    /// False until a finding of format 1 is reported again.
    #[serde(default)]
    pub has_signature: bool,
}

impl DedupEntry {
    pub fn format_partition(source: Option<&str>, series: &Series) -> String {
        format!(
            "reported#{}",
            &sha256_hex(encode_series(source, &series.tool) + &series.category)[..32]
        )
    }

    pub async fn load(context: &OperationContext, key: RelativeKey) -> Result<Option<Self>> {
        let key = key.resolve(context.caller.tenant());
        let item = context.app.store.get_record_item(&key).await?;
        item.map(|item| item.parse_body()).transpose()
    }

    pub fn is_unchanged_by(&self, assessment: &Assessment, digest: &str) -> bool {
        !self.is_absent
            && self.digest == digest
            && assessment
                .list_reporters()
                .all(|reporter| self.reporters.contains(&reporter))
    }

    /// A finding above the clearance of `caller` is hidden, unless `caller` is one of its
    /// reporters.
    pub fn is_hidden_from(&self, caller: &Caller) -> bool {
        self.classification > caller.clearance() && !self.reporters.contains(&caller.actor())
    }

    /// Whether the reporter of `assessment` has reported the finding. Format 1 did not record scanners.
    pub fn is_reported_by(&self, assessment: &Assessment) -> bool {
        match assessment.find_scanner() {
            Some(scanner) => self.reporters.contains(&scanner) || !self.has_signature,
            None => self.reporters.contains(&assessment.created_by),
        }
    }
}

/// Returns `(None, "tool")` or `(Some("source"), "tool")`. Its hash is a stored partition key, so
/// the encoding must never change.
fn encode_series(source: Option<&str>, tool: &str) -> String {
    match source {
        Some(source) => format!("(Some({}), {})", encode_string(source), encode_string(tool)),
        None => format!("(None, {})", encode_string(tool)),
    }
}

/// Quotes and escapes `text` as storage format 1 requires.
fn encode_string(text: &str) -> String {
    let mut encoded = String::from('"');
    for character in text.chars() {
        match character {
            '\0' => encoded += "\\0",
            '\t' => encoded += "\\t",
            '\n' => encoded += "\\n",
            '\r' => encoded += "\\r",
            '"' | '\\' => encoded.extend(['\\', character]),
            _ if is_escaped(character) => encoded += &format!("\\u{{{:x}}}", u32::from(character)),
            _ => encoded.push(character),
        }
    }
    encoded + "\""
}

/// Whether `character` is in one of the ranges of `escaped_code_points.txt`.
fn is_escaped(character: char) -> bool {
    static BOUNDARIES: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let lines = include_str!("escaped_code_points.txt")
            .lines()
            .filter(|line| !line.starts_with('#'));
        lines
            .flat_map(str::split_whitespace)
            .filter_map(|hex| u32::from_str_radix(hex, 16).ok())
            .collect()
    });
    !matches!(character, ' '..='~')
        && BOUNDARIES.partition_point(|&start| start <= u32::from(character)) % 2 == 1
}

/// Hashes the fields that a later report may change.
pub fn hash_observation(observation: &Observation) -> String {
    let fields = (
        &observation.title,
        &observation.description,
        observation.severity,
        &observation.location,
        observation.cvss_score,
        &observation.control_ids,
        (
            &observation.resource,
            &observation.snippet,
            &observation.fingerprint,
            &observation.package,
        ),
    );
    sha256_hex(serde_json::to_vec(&fields).unwrap_or_default())[..16].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_encoding_matches_format_1() {
        assert_eq!(encode_series(None, "Bandit"), r#"(None, "Bandit")"#);
        assert_eq!(
            encode_series(
                Some("a\"b\\c'\t\n\r\0\u{1b}\u{7f}"),
                "é 安 🔑 e\u{301}\u{a0}\u{200b}\u{e000}\u{10ffff}"
            ),
            concat!(
                r#"(Some("a\"b\\c'\t\n\r\0\u{1b}\u{7f}"), "#,
                r#""é 安 🔑 e\u{301}\u{a0}\u{200b}\u{e000}\u{10ffff}")"#
            )
        );
        assert_eq!(
            DedupEntry::format_partition(
                Some("ci/api"),
                &Series {
                    tool: "Bandit".to_owned(),
                    category: String::new()
                }
            ),
            "reported#1fe9aca1c197cea3dbeee84dc6ea80d2"
        );
    }
}
