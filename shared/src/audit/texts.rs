//! The free text of an audit record. The sealed line has a salted hash of each value, and the values
//! and salts are stored beside it, where a redaction can erase them.

use model::text::REDACTED;

use crate::{
    prelude::*,
    store::{Item, ItemExt},
};

const COMMITMENT_FIELD: &str = "salted_sha256";
pub const TEXT_ATTRIBUTE: &str = "text";

/// By JSON pointer into the record: the salt, and the value as JSON.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Texts(pub BTreeMap<String, (String, String)>);

impl Texts {
    /// A record of format 1, or one without free text, has none.
    pub fn from_item(item: &Item) -> Result<Self> {
        match item.contains_key(TEXT_ATTRIBUTE) {
            true => Ok(serde_json::from_str(item.get_string(TEXT_ATTRIBUTE)?)?),
            false => Ok(Self::default()),
        }
    }

    /// Moves the value at `pointer` from `record` into these texts, and leaves its salted hash.
    pub(super) fn extract(&mut self, record: &mut Value, pointer: String) {
        let is_text =
            |value: &&mut Value| value.is_string() || value.is_array() || value.is_object();
        if let Some(value) = record.pointer_mut(&pointer).filter(is_text) {
            let salt = hex::encode(rand::random::<[u8; 16]>());
            let json = value.to_string();
            *value = build_commitment(&salt, &json);
            self.0.insert(pointer, (salt, json));
        }
    }

    /// Replaces each salted hash in `record` with its value, or with `REDACTED` if that was erased.
    pub(super) fn restore(&self, record: &mut Value) -> Result<()> {
        replace_commitments(record);
        for (pointer, (_, json)) in &self.0 {
            if let Some(value) = record.pointer_mut(pointer) {
                *value = serde_json::from_str(json)?;
            }
        }
        Ok(())
    }

    /// Returns the pointer of the first text that does not match its salted hash in `record`.
    pub fn find_mismatch(&self, record: &Value) -> Option<&str> {
        let (pointer, _) = self.0.iter().find(|(pointer, (salt, json))| {
            record.pointer(pointer) != Some(&build_commitment(salt, json))
        })?;
        Some(pointer)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0
            .iter()
            .all(|(pointer, text)| other.0.get(pointer) == Some(text))
    }
}

fn build_commitment(salt: &str, json: &str) -> Value {
    json!({ COMMITMENT_FIELD: sha256_hex([salt, json].concat()) })
}

fn replace_commitments(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key(COMMITMENT_FIELD) => *value = REDACTED.into(),
        Value::Object(fields) => fields.values_mut().for_each(replace_commitments),
        Value::Array(items) => items.iter_mut().for_each(replace_commitments),
        _ => {}
    }
}
