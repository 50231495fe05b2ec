//! The items of the sealed log table.

use aws_sdk_dynamodb::types::TransactWriteItem;

use crate::{auth::Caller, prelude::*, store::*};

/// The hash before the first record.
pub const GENESIS_HASH: &str = "0000000000000000000000000000000000000000000000000000000000000000";
/// A partition takes 1 MB of writes a second, so the chain moves to a new one after this many
/// records. No segment has more.
pub(super) const RECORDS_PER_PARTITION: u64 = 1024;

/// The end of an organisation's chain.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub seq: u64,
    pub hash: String,
    pub checkpoint: Option<String>,
    /// The public key that signed `checkpoint`.
    pub key: Option<String>,
}

impl Default for Head {
    fn default() -> Self {
        Self {
            seq: 0,
            hash: GENESIS_HASH.to_owned(),
            checkpoint: None,
            key: None,
        }
    }
}

/// Consecutive lines of the chain, between two checkpoints. The lines are the item's `text`.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    #[serde(rename = "last")]
    pub last_seq: u64,
    #[serde(rename = "opening")]
    pub opening_checkpoint: Option<String>,
    #[serde(rename = "closing")]
    pub closing_checkpoint: String,
}

/// The sealed ids of one shard and second, and the `seq` range that holds them. One stream shard
/// delivers these records, so concurrent sealers do not conflict on the bucket.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SealedIdBucket {
    pub ids: Vec<Uuid>,
    #[serde(rename = "after")]
    pub after_seq: u64,
    #[serde(rename = "last")]
    pub last_seq: u64,
}

pub(super) fn build_head_key(caller: &Caller) -> Key {
    caller.tenant().build_key("head", "-")
}

pub(super) fn build_segment_key(caller: &Caller, last_seq: u64) -> Key {
    caller.tenant().build_key(
        &format!("segments#{}", last_seq / RECORDS_PER_PARTITION),
        format!("{last_seq:020}"),
    )
}

pub(super) fn build_bucket_key(caller: &Caller, shard: u128, time: Time) -> Key {
    caller
        .tenant()
        .build_key(&format!("slots#{shard}"), format!("{:016}", time.as_secs()))
}

pub(super) fn build_public_key_key(public_key_hex: &str) -> Key {
    Key::global("public_keys", public_key_hex)
}

/// The body and revision of `item`, or the default and `None`.
pub(super) fn decode_versioned<T: DeserializeOwned + Default>(
    item: Option<&Item>,
) -> Result<(T, Option<i64>)> {
    let Some(item) = item else {
        return Ok((T::default(), None));
    };
    Ok((item.parse_body()?, item.get_integer("rev")))
}

pub(super) async fn load_versioned<T: DeserializeOwned + Default>(
    store: &Store,
    key: &Key,
) -> Result<(T, Option<i64>)> {
    decode_versioned(store.get_item(&store.tables.sealed, key).await?.as_ref())
}

pub(super) fn build_versioned_put(
    table: &str,
    key: &Key,
    body: &impl Serialize,
    revision: Option<i64>,
) -> Result<TransactWriteItem> {
    let attributes = [
        ("rev", number_value(revision.unwrap_or(0) + 1)),
        ("body", string_value(serde_json::to_string(body)?)),
    ];
    build_conditional_put(table, key.build_item(attributes), revision)
}

pub async fn load_head(store: &Store, caller: &Caller) -> Result<Head> {
    Ok(load_versioned(store, &build_head_key(caller)).await?.0)
}

/// Every key that has signed in this deployment, oldest first, in hex.
pub async fn list_public_keys(store: &Store) -> Result<Vec<String>> {
    let mut items = store
        .query_all(&Query::on_table(
            &store.tables.sealed,
            build_public_key_key("").partition,
        ))
        .await?;
    items.sort_by_key(|item| item.get_integer("since"));
    items
        .iter()
        .map(|item| item.get_sort_key().map(str::to_owned))
        .collect()
}
