//! Exports and restores complete tables, for an operator. No function has permission to scan a table.

use aws_sdk_dynamodb::types::{PutRequest, WriteRequest};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    audit::build_shard_queries,
    auth::{Caller, Credential, DIRECTORY_PARTITION},
    clock::Clock,
    prelude::*,
    store::{
        tables::{BY_DUE, TTL_ATTRIBUTE},
        *,
    },
};

/// The global partition that marks each organisation whose restore is incomplete.
const RESTORING_PARTITION: &str = "restoring";
const MAX_BATCH_WRITE_ITEMS: usize = 25;
const BATCH_CONCURRENCY: usize = 8;

/// An item as JSON. Every attribute is a string or an integer.
pub type Row = Map<String, Value>;

/// The order in which rows are restored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RestorePhase {
    Records,
    /// Credentials and future jobs, which need the records that they refer to.
    Activation,
    /// Jobs that a worker starts at once.
    DueJobs,
}

fn get_string<'a>(row: &'a Row, name: &str) -> &'a str {
    row.get(name).and_then(Value::as_str).unwrap_or_default()
}

pub fn get_restore_phase(row: &Row, now: Time) -> RestorePhase {
    match get_string(row, BY_DUE.sort_key).parse::<Time>() {
        Ok(due_at) if due_at <= now => RestorePhase::DueJobs,
        Err(_) if !get_string(row, "pk").starts_with(Credential::PARTITION_PREFIX) => {
            RestorePhase::Records
        }
        _ => RestorePhase::Activation,
    }
}

/// The organisation that owns `row`, or `None` if the deployment does.
pub fn find_owner(row: &Row) -> Option<String> {
    match get_string(row, "pk").split_once('#')? {
        ("", DIRECTORY_PARTITION) => Some(get_string(row, "sk").to_owned()),
        ("", _) => Some(
            serde_json::from_str::<Value>(get_string(row, "body")).ok()?["org"]
                .as_str()?
                .to_owned(),
        ),
        (escaped, _) => Some(escaped.replace("%23", "#").replace("%25", "%")),
    }
}

fn encode_row(item: Item) -> Result<Row> {
    let encode_value = |name: &str| {
        item.get_integer(name).map_or_else(
            || item.get_string(name).map(Value::from),
            |integer| Ok(integer.into()),
        )
    };
    let mut row = item
        .keys()
        .map(|name| Ok((name.clone(), encode_value(name)?)))
        .collect::<Result<Row>>()?;
    row.sort_keys();
    Ok(row)
}

fn decode_row(row: Row) -> Result<Item> {
    let decode_attribute = |(name, value)| match value {
        Value::String(text) => Ok((name, string_value(text))),
        _ if let Some(integer) = value.as_i64() => Ok((name, number_value(integer))),
        _ => bail!(
            Validation,
            "an item has an attribute that is neither a string nor an integer"
        ),
    };
    row.into_iter().map(decode_attribute).collect()
}

impl Store {
    pub async fn for_each_row<E: From<Error>>(
        &self,
        table: &str,
        mut visit: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        let now = Clock::default().now();
        let scan = self.client.scan().table_name(table).consistent_read(true);
        // A task fetches the next page while this one is visited.
        let spawn_request = |key| tokio::spawn(scan.clone().set_exclusive_start_key(key).send());
        let mut next_request = Some(spawn_request(None));
        while let Some(request) = next_request {
            let page = request
                .await
                .map_err(Error::internal)?
                .map_err(Error::from)?;
            let start_key = page.last_evaluated_key.filter(|key| !key.is_empty());
            next_request = start_key.map(|key| spawn_request(Some(key)));
            for item in page.items.unwrap_or_default() {
                let (_, partition) = item.get_string("pk")?.split_once('#').unwrap_or_default();
                // DynamoDB deletes an expired item days later.
                let is_expired = item
                    .get_integer(TTL_ATTRIBUTE)
                    .is_some_and(|expires_at| expires_at <= now.as_secs());
                if !partition.starts_with(TEMPORARY_PARTITION_PREFIX) && !is_expired {
                    visit(encode_row(item)?)?;
                }
            }
        }
        Ok(())
    }

    /// Leaves existing items unchanged, so that an interrupted restore can run again.
    pub async fn put_missing_rows(&self, table: &str, rows: Vec<Row>) -> Result<()> {
        let items: Vec<_> = rows.into_iter().map(decode_row).try_collect()?;
        let keys: Vec<_> = items.iter().map(Key::from_item).try_collect()?;
        let existing = self.batch_get(table, &keys).await?;
        let missing = items
            .into_iter()
            .zip(keys)
            .filter_map(|(item, key)| (!existing.contains_key(&key)).then_some(item))
            .collect_vec();
        let batches: Vec<_> = missing
            .chunks(MAX_BATCH_WRITE_ITEMS)
            .map(|items| self.put_batch(table, items))
            .collect();
        stream::iter(batches)
            .buffer_unordered(BATCH_CONCURRENCY)
            .try_collect()
            .await
    }

    /// By organisation: the name of the backup whose restore is incomplete.
    pub async fn list_incomplete_restores(&self) -> Result<HashMap<String, String>> {
        let markers = self
            .query_all(&self.build_global_query(RESTORING_PARTITION))
            .await?;
        markers
            .iter()
            .map(|marker| {
                Ok((
                    marker.get_sort_key()?.to_owned(),
                    marker.get_string("backup")?.to_owned(),
                ))
            })
            .collect()
    }

    pub async fn has_audit_records(&self, caller: &Caller) -> Result<bool> {
        Ok(MergedQuery::new(self, build_shard_queries(self, caller))
            .next_item(1)
            .await?
            .is_some())
    }

    pub async fn begin_restore(&self, caller: &Caller, backup_name: &str) -> Result<()> {
        let marker = Key::global(RESTORING_PARTITION, caller.org())
            .build_item([("backup", string_value(backup_name))]);
        self.put_if_absent(&self.tables.records, marker).await
    }

    pub async fn end_restore(&self, caller: &Caller) -> Result<()> {
        self.client
            .delete_item()
            .table_name(&self.tables.records)
            .set_key(Some(
                Key::global(RESTORING_PARTITION, caller.org()).to_attributes(),
            ))
            .send()
            .await?;
        Ok(())
    }

    async fn put_batch(&self, table: &str, items: &[Item]) -> Result<()> {
        let build_request = |item: &Item| {
            Ok(WriteRequest::builder()
                .put_request(PutRequest::builder().set_item(Some(item.clone())).build()?)
                .build())
        };
        let mut requests = items
            .iter()
            .map(build_request)
            .collect::<Result<Vec<_>>>()?;
        let mut backoff = Backoff::new("BatchWriteItem");
        loop {
            let response = self
                .client
                .batch_write_item()
                .request_items(table, requests)
                .send()
                .await?;
            requests = response
                .unprocessed_items
                .and_then(|mut tables| tables.remove(table))
                .unwrap_or_default();
            if requests.is_empty() {
                return Ok(());
            }
            backoff.wait().await?;
        }
    }
}
