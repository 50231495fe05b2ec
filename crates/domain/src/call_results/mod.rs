//! The result or error of a call between agents, or of an approved call.

use shared::{audit::Disclosure, engine::redaction::list_copy_pointers};

use crate::prelude::*;

/// Stored apart from its request, because the two together can exceed the item size limit and can
/// differ in classification.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallResult {
    /// The id of the call or approval.
    id: Uuid,
    classification: Classification,
    is_error: bool,
    /// The records in the result of an approved call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disclosures: Vec<Disclosure>,
    #[serde(skip)]
    json: String,
}

impl CallResult {
    pub fn new(id: Uuid, classification: Classification, outcome: Result<Value, Value>) -> Self {
        let (Ok(value) | Err(value)) = &outcome;
        Self {
            id,
            classification,
            is_error: outcome.is_err(),
            disclosures: Vec::new(),
            json: value.to_string(),
        }
    }

    fn redact(&mut self) {
        self.json = Value::from(REDACTED).to_string();
    }

    /// Returns `(result, error)`, one of which is null.
    pub fn parse_result_and_error(&self) -> Result<(Value, Value)> {
        let value = serde_json::from_str(&self.json)?;
        Ok(if self.is_error {
            (Value::Null, value)
        } else {
            (value, Value::Null)
        })
    }
}

impl Record for CallResult {
    const KIND: &str = "answer";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            pointers: list_copy_pointers(Self::KIND, &self.disclosures),
            ..IndexSpec::default()
        })
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.json)
    }
}

impl RecordKind for CallResult {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::Keep;
    const TEXT_FIELDS: &[TextField<Self>] = &[("result", Self::redact)];
    const HOLDS_RESPONSE: bool = true;
}

pub fn build_feature() -> Feature {
    Feature::default().with_kind::<CallResult>()
}
