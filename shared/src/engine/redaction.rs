//! Replaces free text in a record, and in the stored responses that contain the record.

use model::text::REDACTED;

use crate::{audit::Disclosure, prelude::*};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RedactionTarget {
    pub record_id: Uuid,
    pub fields: Vec<String>,
}

impl RedactionTarget {
    pub fn has_field(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field == name)
    }

    pub(super) fn redact_response(&self, json: &mut String) -> Result<()> {
        let mut response = serde_json::from_str(json)?;
        self.redact_copies(&mut response, &self.record_id.to_string());
        *json = response.to_string();
        Ok(())
    }

    /// The first field of a record in a response is its id.
    fn redact_copies(&self, value: &mut Value, id: &str) {
        match value {
            Value::Object(fields) if fields.values().next().is_some_and(|first| first == id) => {
                fields
                    .iter_mut()
                    .filter(|(name, _)| {
                        self.has_field(name) || (*name == "notes" && self.has_field("note"))
                    })
                    .for_each(|(_, text)| redact_json(text));
            }
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|value| self.redact_copies(value, id)),
            Value::Array(items) => items
                .iter_mut()
                .for_each(|value| self.redact_copies(value, id)),
            _ => {}
        }
    }
}

/// Keeps the type of `value`, the author of a note, and the id and checksum of a file.
fn redact_json(value: &mut Value) {
    match value {
        Value::Null => {}
        Value::String(text) => text.redact(),
        Value::Array(items) => items.iter_mut().for_each(redact_json),
        Value::Object(note) if note.keys().eq(["text", "by", "at", "classification"]) => {
            note["text"] = REDACTED.into()
        }
        Value::Object(file) if file.keys().eq(["id", "name", "size", "sha256"]) => {
            file["name"] = REDACTED.into()
        }
        _ => *value = build_redacted_object().into(),
    }
}

/// Free text, or a value that contains some.
pub trait Redact {
    fn redact(&mut self);
}

impl Redact for String {
    /// Leaves empty text empty.
    fn redact(&mut self) {
        if !self.is_empty() {
            *self = REDACTED.to_owned();
        }
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

/// The `TextField` for a field that implements `Redact`, such as `title` or the flattened `ownership.assignee`.
#[macro_export]
macro_rules! text_field {
    ($name:ident) => {
        (stringify!($name), |record| record.$name.redact())
    };
    ($parent:ident.$name:ident) => {
        (stringify!($name), |record| record.$parent.$name.redact())
    };
}

/// Replaces a JSON object that a user wrote.
pub fn build_redacted_object() -> Map<String, Value> {
    [("text".to_owned(), REDACTED.into())].into_iter().collect()
}

/// The pointers by which a redaction finds a response that is stored in a record of `kind`.
pub fn list_copy_pointers(kind: &str, disclosures: &[Disclosure]) -> Vec<String> {
    disclosures
        .iter()
        .map(|disclosure| format_copy_partition(kind, disclosure.id))
        .collect()
}

pub fn format_copy_partition(kind: &str, record_id: Uuid) -> String {
    format!("copies#{kind}#{record_id}")
}
