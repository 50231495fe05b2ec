//! Gets and queries, with DynamoDB's paging and partial responses handled once.

use aws_sdk_dynamodb::{
    operation::query::builders::QueryFluentBuilder,
    types::{KeysAndAttributes, Select},
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    backoff::Backoff,
    client::Store,
    item::{Item, ItemExt, Key, string_value},
    tables::Index,
};
use crate::prelude::*;

const MAX_BATCH_GET_KEYS: usize = 100;
const BATCH_CONCURRENCY: usize = 8;

/// A query of one partition. It is strongly consistent on a table, and never on an index.
#[derive(Clone)]
pub struct Query {
    table: String,
    index: Option<&'static Index>,
    partition: String,
    range: KeyRange,
    equality_filters: Vec<(&'static str, String)>,
    pub(super) is_descending: bool,
    is_consistent: bool,
}

#[derive(Clone)]
pub enum KeyRange {
    All,
    Prefix(String),
    /// Both bounds are inclusive.
    Between(String, String),
}

impl KeyRange {
    /// The ids below `end`, or all ids.
    pub fn before_id(end: Option<Uuid>) -> Self {
        end.map_or(Self::All, |end| Self::from_ids(Uuid::nil(), end))
    }

    /// The ids from `start`, inclusive, to `end`, exclusive.
    pub fn from_ids(start: Uuid, end: Uuid) -> Self {
        Self::Between(
            start.to_string(),
            Uuid::from_u128(end.as_u128().saturating_sub(1)).to_string(),
        )
    }
}

impl Query {
    pub fn on_table(table: &str, partition: String) -> Self {
        Self {
            table: table.to_owned(),
            index: None,
            partition,
            range: KeyRange::All,
            equality_filters: Vec::new(),
            is_descending: false,
            is_consistent: true,
        }
    }

    pub fn on_index(table: &str, index: &'static Index, partition: String) -> Self {
        Self {
            index: Some(index),
            ..Self::on_table(table, partition).eventually_consistent()
        }
    }

    pub fn range(self, range: KeyRange) -> Self {
        Self { range, ..self }
    }

    pub fn filter_eq(mut self, attribute: &'static str, value: String) -> Self {
        self.equality_filters.push((attribute, value));
        self
    }

    pub fn descending(self) -> Self {
        Self {
            is_descending: true,
            ..self
        }
    }

    pub fn ascending(self) -> Self {
        Self {
            is_descending: false,
            ..self
        }
    }

    /// Halves the price of the read.
    pub fn eventually_consistent(self) -> Self {
        Self {
            is_consistent: false,
            ..self
        }
    }

    pub(super) fn sort_key(&self) -> &'static str {
        self.index.map_or("sk", |index| index.sort_key)
    }

    fn build_request(&self, store: &Store) -> QueryFluentBuilder {
        let mut request = store
            .client
            .query()
            .table_name(&self.table)
            .set_index_name(self.index.map(|index| index.name.to_owned()))
            .consistent_read(self.is_consistent)
            .scan_index_forward(!self.is_descending)
            .expression_attribute_names("#p", self.index.map_or("pk", |index| index.name))
            .expression_attribute_values(":p", string_value(&self.partition));
        for (name, value) in &self.equality_filters {
            request = request.expression_attribute_values(format!(":{name}"), string_value(value));
        }
        let filter = self
            .equality_filters
            .iter()
            .map(|(name, _)| format!("{name} = :{name}"))
            .join(" AND ");
        request = request.set_filter_expression((!filter.is_empty()).then_some(filter));
        match &self.range {
            KeyRange::All => request.key_condition_expression("#p = :p"),
            KeyRange::Prefix(prefix) => request
                .key_condition_expression("#p = :p AND begins_with(#s, :s)")
                .expression_attribute_names("#s", self.sort_key())
                .expression_attribute_values(":s", string_value(prefix)),
            KeyRange::Between(low, high) => request
                .key_condition_expression("#p = :p AND #s BETWEEN :low AND :high")
                .expression_attribute_names("#s", self.sort_key())
                .expression_attribute_values(":low", string_value(low))
                // DynamoDB rejects an upper bound below the lower one.
                .expression_attribute_values(":high", string_value(high.max(low))),
        }
    }
}

impl Store {
    pub async fn get_item(&self, table: &str, key: &Key) -> Result<Option<Item>> {
        let request = self
            .client
            .get_item()
            .table_name(table)
            .set_key(Some(key.to_attributes()));
        Ok(request.consistent_read(true).send().await?.item)
    }

    /// The items that exist at `keys`, which must be distinct.
    pub async fn batch_get(&self, table: &str, keys: &[Key]) -> Result<HashMap<Key, Item>> {
        let batches: Vec<_> = keys
            .chunks(MAX_BATCH_GET_KEYS)
            .map(|keys| self.get_one_batch(table, keys))
            .collect();
        stream::iter(batches)
            .buffer_unordered(BATCH_CONCURRENCY)
            .try_concat()
            .await?
            .into_iter()
            .map(|item| Ok((Key::from_item(&item)?, item)))
            .collect()
    }

    async fn get_one_batch(&self, table: &str, keys: &[Key]) -> Result<Vec<Item>> {
        let keys = keys.iter().map(Key::to_attributes).collect();
        let mut requested = KeysAndAttributes::builder()
            .set_keys(Some(keys))
            .consistent_read(true)
            .build()?;
        let mut items = Vec::new();
        let mut backoff = Backoff::new("BatchGetItem");
        loop {
            let response = self
                .client
                .batch_get_item()
                .request_items(table, requested)
                .send()
                .await?;
            items.extend(
                response
                    .responses
                    .into_iter()
                    .flat_map(HashMap::into_values)
                    .flatten(),
            );
            match response
                .unprocessed_keys
                .and_then(|mut tables| tables.remove(table))
            {
                Some(unprocessed) if !unprocessed.keys.is_empty() => requested = unprocessed,
                _ => return Ok(items),
            }
            backoff.wait().await?;
        }
    }

    /// One page, and the start key of the next. An empty page can have a next one.
    pub async fn query_page(
        &self,
        query: &Query,
        limit: Option<usize>,
        start_key: Option<Item>,
    ) -> Result<(Vec<Item>, Option<Item>)> {
        let page = query
            .build_request(self)
            .set_limit(limit.map(|limit| limit as i32))
            .set_exclusive_start_key(start_key)
            .send()
            .await?;
        Ok((
            page.items.unwrap_or_default(),
            page.last_evaluated_key.filter(|key| !key.is_empty()),
        ))
    }

    pub async fn query_all(&self, query: &Query) -> Result<Vec<Item>> {
        Ok(query
            .build_request(self)
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await?)
    }

    pub async fn query_sort_keys(&self, query: &Query) -> Result<Vec<String>> {
        self.query_all(query)
            .await?
            .iter()
            .map(|item| item.get_sort_key().map(str::to_owned))
            .collect()
    }

    pub async fn count_items(&self, query: &Query) -> Result<u64> {
        let pages = query
            .build_request(self)
            .select(Select::Count)
            .into_paginator()
            .send()
            .try_collect()
            .await?;
        Ok(pages.iter().map(|page| page.count as u64).sum())
    }

    /// Opens two TLS connections. Lambda gives a function a full core only during init.
    pub async fn warm_connections(&self) {
        let key = Key::global("nothing", "-");
        let read = || self.get_item(&self.tables.records, &key);
        let _ = tokio::time::timeout(
            Duration::from_secs(1),
            futures::future::join(read(), read()),
        )
        .await;
    }
}
