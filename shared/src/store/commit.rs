//! Writes records, projections, counters and audit records in one transaction.

use aws_sdk_dynamodb::{
    error::ProvideErrorMetadata,
    operation::transact_write_items::TransactWriteItemsError,
    types::{ConditionCheck, Delete, Put, TransactWriteItem, Update},
};
use futures::future::try_join_all;

use super::{
    backoff::Backoff,
    client::Store,
    item::{FORMAT_VERSION, Item, Key, number_value, string_value},
    record::COUNTER_SHARD_COUNT,
    unit_of_work::{MAX_TRANSACTION_ITEMS, ProjectionWrite, StagedWrites},
};
use crate::prelude::*;

/// Why a transaction was cancelled.
pub enum CancellationReason {
    /// The condition of the item at this index failed.
    Condition(usize),
    /// A transaction conflict or throttling.
    Contention,
}

impl Store {
    /// Fails with `Error::Conflict` if a record has changed since it was read.
    /// Each of `audit_items` is the name of a table, and a new item.
    pub(crate) async fn commit(
        &self,
        staged: StagedWrites,
        audit_items: Vec<(&str, Item)>,
    ) -> Result<()> {
        if staged.records.is_empty() && staged.pointers.is_empty() {
            let puts = audit_items
                .into_iter()
                .map(|(table, item)| self.put_if_absent(table, item));
            return try_join_all(puts.collect_vec()).await.map(drop);
        }
        let table = &self.tables.records;
        let audit_item_count = audit_items.len();
        let item_count = staged.count_items() + audit_item_count;
        if item_count > MAX_TRANSACTION_ITEMS {
            bail!(
                Validation,
                "this change needs {item_count} stored items, and a transaction holds {MAX_TRANSACTION_ITEMS}; make it in two steps"
            );
        }
        let mut pointers: Vec<_> = staged
            .pointers
            .iter()
            .map(|key| build_put(table, key.build_item([])))
            .try_collect()?;
        if item_count + pointers.len() > MAX_TRANSACTION_ITEMS {
            for chunk in std::mem::take(&mut pointers).chunks(MAX_TRANSACTION_ITEMS) {
                let mut backoff = Backoff::new("TransactWriteItems");
                while self.transact_write(chunk.to_vec()).await?.is_some() {
                    backoff.wait().await?;
                }
            }
        }
        // `CancellationReason::Contention` is ambiguous: an earlier attempt may have committed. Retry the same
        // items until they succeed or a condition check fails.
        let mut backoff = Backoff::new("TransactWriteItems");
        loop {
            // One shard number for all counters, so two transactions conflict on all or on none.
            let shard = rand::random::<u32>();
            let audits = audit_items
                .iter()
                .map(|(table, item)| build_conditional_put(table, item.clone(), None));
            let records = staged.records.values().map(|write| {
                build_conditional_put(table, write.item.clone(), write.expected_revision)
            });
            let projections = staged
                .projections
                .iter()
                .map(|(key, write)| build_projection_write(table, key, write));
            let counters = staged
                .counter_deltas
                .iter()
                .map(|((prefix, shard_count), deltas)| {
                    build_counter_update(
                        table,
                        &Key {
                            sort: format!("{}#{}", prefix.sort, shard % shard_count),
                            ..prefix.clone()
                        },
                        deltas,
                    )
                });
            let check = staged.empty_partition.clone().map(|partition| {
                build_absence_check(
                    table,
                    &Key {
                        partition,
                        sort: (shard % COUNTER_SHARD_COUNT).to_string(),
                    },
                )
            });
            let items = audits
                .chain(records)
                .chain(projections)
                .chain(pointers.iter().cloned().map(Ok))
                .chain(counters)
                .chain(check);
            match self.transact_write(items.try_collect()?).await? {
                None => return Ok(()),
                // Audit record ids are unique to this commit, so an existing one proves that it was applied.
                Some(CancellationReason::Condition(index)) if index < audit_item_count => {
                    return Ok(());
                }
                Some(CancellationReason::Condition(_)) => return Err(Error::Conflict),
                Some(CancellationReason::Contention) => backoff.wait().await?,
            }
        }
    }

    /// Returns `None` if the transaction was applied.
    pub(crate) async fn transact_write(
        &self,
        items: Vec<TransactWriteItem>,
    ) -> Result<Option<CancellationReason>> {
        let request = self
            .client
            .transact_write_items()
            .set_transact_items(Some(items))
            .client_request_token(Uuid::new_v4());
        let mut backoff = Backoff::new("TransactWriteItems");
        loop {
            let Err(error) = request.clone().send().await else {
                return Ok(None);
            };
            match error.as_service_error() {
                Some(TransactWriteItemsError::TransactionInProgressException(_)) => {
                    backoff.wait().await?
                }
                Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) => {
                    let mut reasons = cancelled
                        .cancellation_reasons()
                        .iter()
                        .map(|reason| reason.code())
                        .enumerate();
                    return match reasons.find(|(_, code)| code.is_some_and(|code| code != "None")) {
                        Some((index, Some("ConditionalCheckFailed"))) => {
                            Ok(Some(CancellationReason::Condition(index)))
                        }
                        Some((_, Some("ValidationError"))) => Err(error.into()),
                        _ => Ok(Some(CancellationReason::Contention)),
                    };
                }
                _ => return Err(error.into()),
            }
        }
    }

    pub(crate) async fn put_if_absent(&self, table: &str, item: Item) -> Result<()> {
        let put = self
            .client
            .put_item()
            .table_name(table)
            .set_item(Some(item));
        Self::ignore_failed_condition(
            put.condition_expression("attribute_not_exists(pk)")
                .send()
                .await,
        )
        .map(drop)
    }

    /// Maps a failed condition check to `None`.
    pub(crate) fn ignore_failed_condition<T>(
        result: Result<T, impl ProvideErrorMetadata + Into<Error>>,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(None),
            other => other.map(Some).map_err(Into::into),
        }
    }
}

/// A put that requires the stored `rev` to be `expected_revision` or, with `None`, no item to exist.
pub fn build_conditional_put(
    table: &str,
    item: Item,
    expected_revision: Option<i64>,
) -> Result<TransactWriteItem> {
    let put = Put::builder().table_name(table).set_item(Some(item));
    let put = match expected_revision {
        Some(revision) => put
            .condition_expression("rev = :rev")
            .expression_attribute_values(":rev", number_value(revision)),
        None => put.condition_expression("attribute_not_exists(pk)"),
    };
    Ok(TransactWriteItem::builder().put(put.build()?).build())
}

fn build_put(table: &str, item: Item) -> Result<TransactWriteItem> {
    Ok(TransactWriteItem::builder()
        .put(
            Put::builder()
                .table_name(table)
                .set_item(Some(item))
                .build()?,
        )
        .build())
}

fn build_absence_check(table: &str, key: &Key) -> Result<TransactWriteItem> {
    let check = ConditionCheck::builder()
        .table_name(table)
        .set_key(Some(key.to_attributes()))
        .condition_expression("attribute_not_exists(pk)")
        .build()?;
    Ok(TransactWriteItem::builder().condition_check(check).build())
}

fn build_projection_write(
    table: &str,
    key: &Key,
    write: &ProjectionWrite,
) -> Result<TransactWriteItem> {
    match write
        .body
        .as_deref()
        .map(|body| key.build_item([("body", string_value(body))]))
    {
        Some(item) if write.is_new => build_conditional_put(table, item, None),
        Some(item) => build_put(table, item),
        None => {
            let delete = Delete::builder()
                .table_name(table)
                .set_key(Some(key.to_attributes()))
                .build()?;
            Ok(TransactWriteItem::builder().delete(delete).build())
        }
    }
}

fn build_counter_update(
    table: &str,
    key: &Key,
    deltas: &BTreeMap<String, i64>,
) -> Result<TransactWriteItem> {
    let additions = (0..deltas.len())
        .map(|index| format!("#{index} :{index}"))
        .join(",");
    let mut update = Update::builder()
        .table_name(table)
        .set_key(Some(key.to_attributes()))
        .update_expression(format!("SET v = :v ADD {additions}"))
        .expression_attribute_values(":v", number_value(FORMAT_VERSION));
    for (index, (attribute, delta)) in deltas.iter().enumerate() {
        update = update
            .expression_attribute_names(format!("#{index}"), attribute)
            .expression_attribute_values(format!(":{index}"), number_value(*delta));
    }
    Ok(TransactWriteItem::builder().update(update.build()?).build())
}
