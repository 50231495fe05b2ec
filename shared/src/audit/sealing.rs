//! Chains audit records into the sealed log.
//!
//! Sealing is idempotent and safe to run concurrently: the segments, the head and the buckets of
//! sealed ids change in one transaction, conditional on the revisions that were read.

use std::collections::HashSet;

use super::{
    record::get_shard,
    sealed_log::{
        Head, RECORDS_PER_PARTITION, SealedIdBucket, Segment, build_bucket_key, build_head_key,
        build_public_key_key, build_segment_key, build_versioned_put, decode_versioned,
    },
};
use crate::{auth::Caller, clock::Clock, paging::count_within_bytes, prelude::*, store::*};

const CHECKPOINT_VERSION: u32 = 1;
const MAX_SEGMENT_BYTES: usize = 250_000;
/// A transaction holds 4 MB, and a bucket may take 40 KB.
const MAX_TRANSACTION_BYTES: usize = 1_500_000;
const MAX_TRANSACTION_BUCKETS: usize = 48;
/// What `seq` and `hash` add to a record.
const LINE_OVERHEAD_BYTES: usize = 100;

/// A record's id and its stored JSON.
type StoredRecord = (Uuid, String);

/// Holds the log's private key, which only `audit-worker` can read.
pub trait Signer: Send + Sync {
    fn sign(&self, message: &[u8]) -> [u8; 64];
    fn public_key(&self) -> [u8; 32];
}

/// The fields that identify an audit record.
#[derive(Deserialize)]
pub struct RecordIdentity {
    pub id: Uuid,
    pub org: String,
}

pub struct Sealer<'a> {
    pub store: &'a Store,
    pub clock: &'a Clock,
    pub signer: &'a dyn Signer,
}

impl Sealer<'_> {
    /// Seals the records, given as their stored JSON `bodies`, that are not sealed yet.
    pub async fn seal_records(&self, bodies: Vec<String>) -> Result<()> {
        let mut records_by_org = HashMap::<_, BTreeMap<_, _>>::new();
        for body in bodies {
            // An invalid item was not written by us, and must not block the others.
            let is_one_line = body.starts_with('{') && body.ends_with('}') && !body.contains('\n');
            match serde_json::from_str(&body).ok().filter(|_| is_one_line) {
                Some(RecordIdentity { id, org }) => drop(
                    records_by_org
                        .entry(org)
                        .or_default()
                        .entry(id)
                        .or_insert(body),
                ),
                None => tracing::error!("an item of the interactions table is not an audit record"),
            }
        }
        for (org, records) in records_by_org {
            let caller = Caller::system(&org);
            let records = Vec::from_iter(records);
            let mut remaining = records.as_slice();
            while let Some(batch) =
                remaining.split_off(..count_within_transaction(&caller, remaining))
            {
                self.append_records(&caller, batch).await?;
            }
        }
        Ok(())
    }

    /// Adds the signer's key to the published ones. None is ever removed, since its checkpoints remain.
    pub async fn publish_key(&self) -> Result<()> {
        let key = build_public_key_key(&hex::encode(self.signer.public_key()));
        let item = key.build_item([("since", number_value(self.clock.now().as_millis()))]);
        self.store
            .put_if_absent(&self.store.tables.sealed, item)
            .await
    }

    async fn append_records(&self, caller: &Caller, records: &[StoredRecord]) -> Result<()> {
        let table = &self.store.tables.sealed;
        let head_key = build_head_key(caller);
        let records_by_bucket = records
            .iter()
            .into_group_map_by(|(id, _)| find_bucket_key(caller, *id));
        let keys: Vec<_> = records_by_bucket
            .keys()
            .chain([&head_key])
            .cloned()
            .collect();
        let mut backoff = Backoff::new("sealing");
        loop {
            let stored = self.store.batch_get(table, &keys).await?;
            let (mut head, head_revision) = decode_versioned::<Head>(stored.get(&head_key))?;
            let previous_seq = head.seq;
            let mut unsealed = Vec::new();
            let mut changed_buckets = Vec::new();
            for (key, bucket_records) in &records_by_bucket {
                let (mut bucket, revision) = decode_versioned::<SealedIdBucket>(stored.get(key))?;
                let sealed_ids = HashSet::<_>::from_iter(bucket.ids.clone());
                let new_records: Vec<_> = bucket_records
                    .iter()
                    .copied()
                    .filter(|(id, _)| !sealed_ids.contains(id))
                    .collect();
                if !new_records.is_empty() {
                    bucket.ids.extend(new_records.iter().map(|(id, _)| id));
                    bucket.after_seq = revision.map_or(previous_seq, |_| bucket.after_seq);
                    changed_buckets.push((key, bucket, revision));
                    unsealed.extend(new_records);
                }
            }
            unsealed.sort_by_key(|(id, _)| id);
            let Some((oldest_id, _)) = unsealed.first() else {
                return Ok(());
            };
            let mut remaining = unsealed.as_slice();
            let mut writes = Vec::new();
            while let Some(segment) = remaining.split_off(..count_within_segment(remaining)) {
                writes.push(build_conditional_put(
                    table,
                    self.build_segment(caller, &mut head, segment)?,
                    None,
                )?);
            }
            writes.push(build_versioned_put(table, &head_key, &head, head_revision)?);
            for (key, bucket, revision) in changed_buckets {
                writes.push(build_versioned_put(
                    table,
                    key,
                    &SealedIdBucket {
                        last_seq: head.seq,
                        ..bucket
                    },
                    revision,
                )?);
            }
            if self.store.transact_write(writes).await?.is_none() {
                let delay = self.clock.now() - Time::from_uuid(*oldest_id);
                tracing::info!(
                    SealedRecords = head.seq - previous_seq,
                    SealingDelay = delay.as_millis() as i64,
                    "sealed"
                );
                return Ok(());
            }
            backoff.wait().await?;
        }
    }

    /// Chains `records` to `head`, signs the new head, and returns the segment's item.
    fn build_segment(
        &self,
        caller: &Caller,
        head: &mut Head,
        records: &[&StoredRecord],
    ) -> Result<Item> {
        let lines: String = records
            .iter()
            .map(|(_, body)| chain_record(head, body))
            .collect();
        let checkpoint = self.sign_checkpoint(caller, head);
        head.key = Some(hex::encode(self.signer.public_key()));
        let opening_checkpoint = head.checkpoint.replace(checkpoint.clone());
        let segment = Segment {
            last_seq: head.seq,
            opening_checkpoint,
            closing_checkpoint: checkpoint,
        };
        let attributes = [
            ("body", string_value(serde_json::to_string(&segment)?)),
            ("text", string_value(compress_bytes(&lines)?)),
        ];
        Ok(build_segment_key(caller, head.seq).build_item(attributes))
    }

    fn sign_checkpoint(&self, caller: &Caller, head: &Head) -> String {
        let checkpoint = json!({
            "checkpoint": head.seq, "v": CHECKPOINT_VERSION, "org": caller.org(), "at": self.clock.now(), "hash": head.hash,
        }).to_string();
        let signed_text = &checkpoint[..checkpoint.len() - 1];
        format!(
            "{signed_text},\"signature\":\"{}\"}}",
            hex::encode(self.signer.sign(signed_text.as_bytes()))
        )
    }
}

/// Advances `head`, and returns the record's line: the fields of `body` between `seq` and `hash`.
fn chain_record(head: &mut Head, body: &str) -> String {
    head.seq += 1;
    let hashed_text = format!("{{\"seq\":{},{}", head.seq, &body[1..body.len() - 1]);
    head.hash = sha256_hex(format!("{}{hashed_text}", head.hash));
    format!("{hashed_text},\"hash\":\"{}\"}}\n", head.hash)
}

fn find_bucket_key(caller: &Caller, id: Uuid) -> Key {
    build_bucket_key(caller, get_shard(id), Time::from_uuid(id))
}

/// How many of `records` have lines that fit in `max_bytes`. At least 1, even if there are none.
fn count_lines_within<'a>(
    records: impl Iterator<Item = &'a StoredRecord>,
    max_bytes: usize,
) -> usize {
    count_within_bytes(
        max_bytes,
        records.map(|(_, body)| body.len() + LINE_OVERHEAD_BYTES),
    )
    .max(1)
}

fn count_within_segment(records: &[&StoredRecord]) -> usize {
    count_lines_within(
        records.iter().copied().take(RECORDS_PER_PARTITION as usize),
        MAX_SEGMENT_BYTES,
    )
}

fn count_within_transaction(caller: &Caller, records: &[StoredRecord]) -> usize {
    let mut bucket_keys = HashSet::new();
    let fits = |(id, _): &&StoredRecord| {
        bucket_keys.insert(find_bucket_key(caller, *id));
        bucket_keys.len() <= MAX_TRANSACTION_BUCKETS
    };
    count_lines_within(records.iter().take_while(fits), MAX_TRANSACTION_BYTES)
}
