//! The difference between two versions of a record, as the audit log stores it.

use super::item::{Item, ItemExt};
use crate::prelude::*;

/// Ends the name of a logged field that holds the hash of a record's field.
pub const HASH_FIELD_SUFFIX: &str = "_sha256";
/// A longer value is logged as its hash.
const MAX_LOGGED_VALUE_BYTES: usize = 16_384;

type Fields = Map<String, Value>;

/// How the audit log records the fields of a record kind.
#[derive(Clone, Copy)]
pub struct AuditSpec {
    /// Whether a field holds only ids, enums, times, actors and control ids. The sealed log has a salted
    /// hash of any other string, array or object.
    pub is_plain: fn(&str) -> bool,
    /// Fields that are not logged.
    pub omitted: &'static [&'static str],
    /// Fields that are logged as their hash, because they are long or secret.
    pub hashed: &'static [&'static str],
    /// The field of `Record::long_text_mut`, which is logged as its hash.
    pub long_text: Option<&'static str>,
}

impl AuditSpec {
    pub const DEFAULT: Self = Self {
        is_plain: |_| false,
        omitted: &[],
        hashed: &[],
        long_text: None,
    };

    /// `fields` is the body of `item`.
    fn select_fields(&self, item: &Item, mut fields: Fields) -> Fields {
        let long_text = self
            .long_text
            .zip(item.get("text").and_then(|text| text.as_s().ok()));
        let mut hashes = Vec::from_iter(long_text.map(|(name, text)| (name, sha256_hex(text))));
        for name in self.hashed {
            match fields.shift_remove(*name).filter(|value| !is_blank(value)) {
                Some(Value::String(text)) => hashes.push((name, sha256_hex(text))),
                value => hashes.extend(value.map(|value| (*name, sha256_hex(value.to_string())))),
            }
        }
        fields.retain(|name, _| {
            !["id", "updated_at"].contains(&name.as_str()) && !self.omitted.contains(&name.as_str())
        });
        fields.extend(
            hashes
                .into_iter()
                .map(|(name, hash)| (format!("{name}{HASH_FIELD_SUFFIX}"), hash.into())),
        );
        fields
    }
}

/// The fields of one record that changed.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub kind: String,
    pub id: String,
    /// Null when the record was created.
    pub old: Option<Fields>,
    pub new: Fields,
    /// Set while the change is staged.
    #[serde(skip)]
    pub(crate) spec: Option<AuditSpec>,
}

impl Change {
    /// `new_fields` is the body of `new_item`. Returns `None` if no logged field differs.
    pub(super) fn compute(
        (kind, id): (String, String),
        spec: AuditSpec,
        old_item: Option<&Item>,
        (new_item, new_fields): (&Item, Fields),
    ) -> Result<Option<Self>> {
        let mut new = spec.select_fields(new_item, new_fields);
        let mut old = match old_item {
            Some(item) => Some(spec.select_fields(item, item.parse_body()?)),
            None => None,
        };
        match &mut old {
            None => new.retain(|_, value| !is_blank(value)),
            Some(old) => {
                for name in old.keys() {
                    new.entry(name).or_insert(Value::Null);
                }
                new.retain(|name, value| old.get(name) != Some(value));
                *old = new
                    .keys()
                    .map(|name| (name.clone(), old.swap_remove(name).unwrap_or_default()))
                    .collect();
            }
        }
        new.values_mut()
            .chain(old.iter_mut().flat_map(Fields::values_mut))
            .for_each(hash_if_oversized);
        let is_changed = old.is_none() || !new.is_empty();
        Ok(is_changed.then_some(Self {
            kind,
            id,
            old,
            new,
            spec: Some(spec),
        }))
    }

    /// Null if the record or the field did not exist.
    pub fn get_old_value(&self, name: &str) -> &Value {
        self.old
            .as_ref()
            .and_then(|old| old.get(name))
            .unwrap_or_default()
    }

    pub fn is_creation(&self) -> bool {
        self.old.is_none()
    }
}

fn is_blank(value: &Value) -> bool {
    *value == "" || *value == false || value.as_array().is_some_and(Vec::is_empty)
}

fn hash_if_oversized(value: &mut Value) {
    let json = value.to_string();
    if json.len() > MAX_LOGGED_VALUE_BYTES {
        *value = json!({ "sha256": sha256_hex(json) });
    }
}
