//! An agent's arguments, or the result of a call to another system, which are stored beside the audit record until their retention period ends.

use serde::Serializer;

use crate::{
    auth::Caller,
    prelude::*,
    store::{tables::TTL_ATTRIBUTE, *},
};

/// Above the size of any tool's valid arguments, and within that of an item.
pub const MAX_PAYLOAD_BYTES: usize = 300_000;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Payload {
    /// Arguments are compact JSON with sorted keys. If it is shorter than `size`, it is only the start.
    pub json: String,
    /// In bytes.
    pub size: usize,
}

impl Payload {
    /// Also returns the hash of the complete `value`.
    pub fn new(value: &Value, max_bytes: usize) -> (Self, String) {
        Self::from_json(
            &serde_json::to_string(&SortedKeys(value)).unwrap_or_default(),
            max_bytes,
        )
    }

    pub fn from_json(json: &str, max_bytes: usize) -> (Self, String) {
        let payload = Self {
            json: json[..json.floor_char_boundary(max_bytes)].to_owned(),
            size: json.len(),
        };
        (payload, sha256_hex(json))
    }

    /// A truncated payload becomes a string.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(&self.json)
            .ok()
            .filter(|_| self.json.len() == self.size)
            .unwrap_or_else(|| self.json.as_str().into())
    }

    pub(crate) fn build_item(&self, caller: &Caller, record_id: Uuid, expires_at: Time) -> Item {
        build_payload_key(caller, record_id).build_item([
            ("text", string_value(&self.json)),
            ("size", number_value(self.size as i64)),
            (TTL_ATTRIBUTE, number_value(expires_at.as_secs())),
        ])
    }
}

pub fn build_payload_key(caller: &Caller, record_id: Uuid) -> Key {
    caller
        .tenant()
        .build_key(&format!("payload#{record_id}"), "-")
}

/// The payloads of the audit records `ids` that have not expired at `now`.
pub async fn load_payloads(
    store: &Store,
    caller: &Caller,
    ids: &[Uuid],
    now: Time,
) -> Result<HashMap<Uuid, Payload>> {
    let keys = ids
        .iter()
        .map(|&id| build_payload_key(caller, id))
        .collect_vec();
    let items = store.get_record_items(&keys).await?;
    let mut payloads = HashMap::new();
    for (id, key) in ids.iter().zip(&keys) {
        if let Some(item) = items
            .get(key)
            .filter(|item| item.get_integer(TTL_ATTRIBUTE) > Some(now.as_secs()))
        {
            let json = item.get_string("text")?.to_owned();
            let size = item.get_integer("size").unwrap_or_default() as usize;
            payloads.insert(*id, Payload { json, size });
        }
    }
    Ok(payloads)
}

pub fn hash_arguments(arguments: &Value) -> String {
    Payload::new(arguments, 0).1
}

/// Serializes a value with its keys sorted, without a copy of it.
struct SortedKeys<'a>(&'a Value);

impl Serialize for SortedKeys<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(SortedKeys)),
            Value::Object(fields) => serializer.collect_map(
                fields
                    .iter()
                    .sorted_by_key(|(name, _)| *name)
                    .map(|(name, value)| (name, SortedKeys(value))),
            ),
            other => other.serialize(serializer),
        }
    }
}
