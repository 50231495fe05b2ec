//! What the search index stores of a finding. It has hashes, and no text.

use model::search::{fold_text, split_words};

use crate::{findings::record::Finding, prelude::*};

/// The hash of a word, or of a field's name and value.
pub type Term = u64;

pub fn hash_term(field: &str, value: &str) -> Term {
    let digest = Sha256::new()
        .chain_update(field)
        .chain_update(":")
        .chain_update(value)
        .finalize();
    Term::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: Uuid,
    pub classification: Classification,
    pub severity: Severity,
    pub is_closed: bool,
    pub updated_at_millis: i64,
    /// The first four are those of `GroupBy`, in its order.
    pub terms: Vec<Term>,
}

impl Row {
    pub fn new(finding: &Finding) -> Self {
        let origin = finding.origin.as_ref();
        let source = origin.and_then(|origin| origin.source.as_deref());
        let mut terms = vec![
            hash_term(
                "rule_id",
                &fold_text(finding.rule_id.as_deref().unwrap_or_default()),
            ),
            hash_term("source", source.unwrap_or_default()),
            hash_term("severity", finding.severity.as_str()),
            hash_term("assignee", &finding.ownership.fold_assignee()),
            hash_term("status", finding.status.as_str()),
        ];
        terms.extend(origin.map(|origin| hash_term("tool", &fold_text(&origin.tool))));
        terms.extend(
            finding
                .resolution
                .map(|resolution| hash_term("resolution", resolution.as_str())),
        );
        terms.extend(
            finding
                .assessment_id
                .map(|id| hash_term("assessment_id", &id.to_string())),
        );
        terms.extend(
            finding
                .alerted_in
                .map(|id| hash_term("alerted_in", &id.to_string())),
        );
        terms.extend(
            finding
                .control_ids
                .iter()
                .map(|id| hash_term("control_id", id)),
        );
        terms.extend(
            finding
                .is_awaiting_countersign()
                .then(|| hash_term("awaiting_countersign", "")),
        );
        let cwe_id = finding.cwe_id.map(String::from);
        let texts = [
            Some(&finding.title),
            finding.rule_id.as_ref(),
            cwe_id.as_ref(),
            finding.location.as_ref(),
            finding.resource.as_ref(),
        ];
        let text = fold_text(&texts.into_iter().flatten().join(" "));
        terms.extend(
            split_words(&text)
                .unique()
                .map(|word| hash_term("word", word)),
        );
        Self {
            id: finding.id,
            classification: finding.classification,
            severity: finding.severity,
            is_closed: finding.is_closed(),
            updated_at_millis: finding
                .updated_at
                .unwrap_or(Time::from_uuid(finding.id))
                .as_millis(),
            terms,
        }
    }
}
