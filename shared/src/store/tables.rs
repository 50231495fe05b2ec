//! The three tables and their indexes. A test compares them with `template.yaml`.

use aws_sdk_dynamodb::{
    error::ProvideErrorMetadata,
    types::{
        AttributeDefinition, BillingMode, CreateGlobalSecondaryIndexAction, GlobalSecondaryIndex,
        GlobalSecondaryIndexUpdate, KeySchemaElement, KeyType, Projection, ProjectionType,
        ScalarAttributeType, TableDescription, TableStatus, TimeToLiveSpecification,
    },
};

use super::client::{Store, Tables};
use crate::prelude::*;

/// The attribute that DynamoDB's time to live reads.
pub const TTL_ATTRIBUTE: &str = "expires";

/// An index is named for its partition key.
pub struct Index {
    pub name: &'static str,
    pub sort_key: &'static str,
    pub includes: &'static [&'static str],
}

const fn list_index(name: &'static str) -> Index {
    Index {
        name,
        sort_key: "id",
        includes: &["v", "body"],
    }
}

const fn audit_index(name: &'static str, includes: &'static [&'static str]) -> Index {
    Index {
        name,
        sort_key: "sk",
        includes,
    }
}

pub const LISTED: Index = list_index("listed");
pub const BY_STATUS: Index = list_index("by_status");
pub const BY_RANK: Index = list_index("by_rank");
pub const BY_BOTH: Index = list_index("by_both");
pub const BY_GROUP: Index = list_index("by_group");
pub const WAITING: Index = list_index("waiting");
pub const BY_CHANGE: Index = Index {
    name: "by_change",
    sort_key: "change",
    includes: &["v", "body"],
};
pub const BY_DUE: Index = Index {
    name: "queue",
    sort_key: "due",
    includes: &["job"],
};
pub const BY_ACTOR: Index = audit_index("by_actor", &["changed"]);
pub const BY_SESSION: Index = audit_index("by_session", &["by_actor"]);
pub const BY_SUBJECT: Index = audit_index("by_subject", &["by_actor", "by_session", "changed"]);

impl Tables {
    /// Every table has the string keys `pk` and `sk`.
    pub fn definitions(&self) -> [(&str, &'static [Index]); 3] {
        [
            (
                &self.records,
                &[
                    LISTED, BY_STATUS, BY_RANK, BY_BOTH, BY_GROUP, WAITING, BY_DUE, BY_CHANGE,
                ],
            ),
            (&self.interactions, &[BY_ACTOR, BY_SESSION, BY_SUBJECT]),
            (&self.sealed, &[]),
        ]
    }
}

impl Store {
    /// Creates the missing tables and indexes, for runs without the template.
    pub async fn create_tables(&self) -> Result<()> {
        for (name, indexes) in self.tables.definitions() {
            let Some(table) = self.describe_table(name).await? else {
                self.create_table(name, indexes).await?;
                continue;
            };
            let existing = table.global_secondary_indexes();
            for index in indexes.iter().filter(|index| {
                existing
                    .iter()
                    .all(|other| other.index_name() != Some(index.name))
            }) {
                self.create_index(name, index).await?;
            }
        }
        Ok(())
    }

    async fn create_index(&self, table_name: &str, index: &Index) -> Result<()> {
        let action = CreateGlobalSecondaryIndexAction::builder()
            .index_name(index.name)
            .set_key_schema(Some(build_key_schema(index.name, index.sort_key)?))
            .projection(index.build_projection());
        let update = self
            .client
            .update_table()
            .table_name(table_name)
            .set_attribute_definitions(Some(define_attributes(std::slice::from_ref(index))?))
            .global_secondary_index_updates(
                GlobalSecondaryIndexUpdate::builder()
                    .create(action.build()?)
                    .build(),
            );
        Ok(update.send().await.map(drop)?)
    }

    async fn describe_table(&self, name: &str) -> Result<Option<TableDescription>> {
        match self.client.describe_table().table_name(name).send().await {
            Err(error) if error.code() == Some("ResourceNotFoundException") => Ok(None),
            result => Ok(result?.table),
        }
    }

    async fn create_table(&self, name: &str, indexes: &[Index]) -> Result<()> {
        let mut table = self
            .client
            .create_table()
            .table_name(name)
            .billing_mode(BillingMode::PayPerRequest)
            .set_key_schema(Some(build_key_schema("pk", "sk")?))
            .set_attribute_definitions(Some(define_attributes(indexes)?));
        for index in indexes {
            let definition = GlobalSecondaryIndex::builder()
                .index_name(index.name)
                .set_key_schema(Some(build_key_schema(index.name, index.sort_key)?))
                .projection(index.build_projection());
            table = table.global_secondary_indexes(definition.build()?);
        }
        table.send().await?;
        while self
            .describe_table(name)
            .await?
            .and_then(|table| table.table_status)
            != Some(TableStatus::Active)
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        if name == self.tables.records {
            let expiry = TimeToLiveSpecification::builder()
                .attribute_name(TTL_ATTRIBUTE)
                .enabled(true)
                .build()?;
            self.client
                .update_time_to_live()
                .table_name(name)
                .time_to_live_specification(expiry)
                .send()
                .await?;
        }
        Ok(())
    }
}

impl Index {
    fn build_projection(&self) -> Projection {
        let includes = self.includes.iter().map(ToString::to_string).collect();
        Projection::builder()
            .projection_type(ProjectionType::Include)
            .set_non_key_attributes(Some(includes))
            .build()
    }
}

/// The key attributes of a table with `indexes`.
fn define_attributes(indexes: &[Index]) -> Result<Vec<AttributeDefinition>> {
    let index_keys = indexes
        .iter()
        .flat_map(|index| [index.name, index.sort_key]);
    let define = |name| {
        AttributeDefinition::builder()
            .attribute_name(name)
            .attribute_type(ScalarAttributeType::S)
            .build()
    };
    Ok(["pk", "sk"]
        .into_iter()
        .chain(index_keys)
        .unique()
        .map(define)
        .try_collect()?)
}

fn build_key_schema(partition: &str, sort: &str) -> Result<Vec<KeySchemaElement>> {
    let build_key = |name: &str, role| {
        KeySchemaElement::builder()
            .attribute_name(name)
            .key_type(role)
            .build()
    };
    Ok(vec![
        build_key(partition, KeyType::Hash)?,
        build_key(sort, KeyType::Range)?,
    ])
}
