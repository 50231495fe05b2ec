//! Reads and updates of single items of the records table.

use aws_sdk_dynamodb::operation::update_item::builders::UpdateItemFluentBuilder;

use super::{
    client::Store,
    item::{Item, Key},
    query::Query,
};
use crate::prelude::*;

impl Store {
    pub async fn get_record_item(&self, key: &Key) -> Result<Option<Item>> {
        self.get_item(&self.tables.records, key).await
    }

    /// For bookkeeping that is outside any transaction, and is not audited.
    pub(crate) fn build_update(&self, key: &Key) -> UpdateItemFluentBuilder {
        self.client
            .update_item()
            .table_name(&self.tables.records)
            .set_key(Some(key.to_attributes()))
    }

    /// A query of a partition that belongs to no organisation.
    pub fn build_global_query(&self, partition: &str) -> Query {
        Query::on_table(&self.tables.records, Key::global(partition, "").partition)
    }

    /// The items that exist at `keys`, which must be distinct.
    pub async fn get_record_items(&self, keys: &[Key]) -> Result<HashMap<Key, Item>> {
        self.batch_get(&self.tables.records, keys).await
    }
}
