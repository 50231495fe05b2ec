//! Compares the interactions table with the sealed log, and seals what the stream missed.

use super::{
    record::{AuditContext, build_shard_queries, write_standalone_record},
    sealed_log::{build_versioned_put, load_head, load_versioned},
    sealing::Sealer,
};
use crate::{
    auth::{Caller, list_organisations},
    prelude::*,
    store::*,
};

/// No audit record is committed later than this after the time in its id.
const MAX_COMMIT_LAG: SignedDuration = SignedDuration::from_mins(2);
const BATCH_SIZE: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum ReconcileScope {
    /// Reads each record once, and leaves those within `MAX_COMMIT_LAG` to the stream.
    Settled,
    /// For a store without a stream.
    All,
}

/// How far the table has been compared with the sealed log.
#[derive(Default, Serialize, Deserialize)]
pub struct Watermark {
    pub settled_before: Time,
    /// The number of records older than `settled_before`.
    #[serde(rename = "records")]
    pub record_count: u64,
}

impl Watermark {
    fn build_key(caller: &Caller) -> Key {
        caller.tenant().build_key("progress", "-")
    }

    /// Returns the watermark and its revision.
    pub async fn load(store: &Store, caller: &Caller) -> Result<(Self, Option<i64>)> {
        load_versioned(store, &Self::build_key(caller)).await
    }
}

impl Sealer<'_> {
    /// A failure in one organisation does not stop the others.
    pub async fn reconcile_log(&self, scope: ReconcileScope) -> Result<()> {
        let mut result = Ok(());
        for caller in list_organisations(self.store).await? {
            result = self
                .reconcile_organisation(&caller, scope)
                .await
                .and(result);
        }
        result
    }

    async fn reconcile_organisation(&self, caller: &Caller, scope: ReconcileScope) -> Result<()> {
        let store = self.store;
        let settled_at = self.clock.now() - MAX_COMMIT_LAG;
        if load_head(store, caller)
            .await?
            .key
            .is_some_and(|key| key != hex::encode(self.signer.public_key()))
        {
            // Without a new record, an idle log would keep a checkpoint of the old key.
            write_standalone_record(
                store,
                self.clock,
                caller,
                &AuditContext::new("new_audit_key"),
            )
            .await?;
        }
        let (mut watermark, mut revision) = Watermark::load(store, caller).await?;
        let end = if scope == ReconcileScope::Settled {
            settled_at.to_min_uuid()
        } else {
            Uuid::max()
        };
        let unread = KeyRange::from_ids(watermark.settled_before.to_min_uuid(), end);
        let mut items = MergedQuery::new(
            store,
            build_shard_queries(store, caller).map(|shard| shard.range(unread.clone())),
        );
        let mut uncounted_times = Vec::new();
        loop {
            let batch = items.take_items(BATCH_SIZE).await?;
            let is_last = batch.len() < BATCH_SIZE;
            uncounted_times.extend(batch.iter().map(get_record_time));
            self.seal_records(
                batch
                    .iter()
                    .map(|item| item.get_string("body").unwrap_or_default().to_owned())
                    .collect(),
            )
            .await?;
            let reached_at = uncounted_times
                .last()
                .filter(|_| !is_last)
                .map_or(settled_at, |&newest| newest.min(settled_at));
            let settled_count = uncounted_times.partition_point(|&time| time < reached_at);
            if settled_count > 0 {
                uncounted_times.drain(..settled_count);
                watermark = Watermark {
                    settled_before: reached_at,
                    record_count: watermark.record_count + settled_count as u64,
                };
                let write = build_versioned_put(
                    &store.tables.sealed,
                    &Watermark::build_key(caller),
                    &watermark,
                    revision,
                )?;
                if store.transact_write(vec![write]).await?.is_some() {
                    // A concurrent sealer is reconciling the same records.
                    return Ok(());
                }
                revision = Some(revision.unwrap_or(0) + 1);
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

fn get_record_time(item: &Item) -> Time {
    Time::from_uuid(
        item.get_sort_key()
            .ok()
            .and_then(|id| id.parse().ok())
            .unwrap_or_default(),
    )
}
