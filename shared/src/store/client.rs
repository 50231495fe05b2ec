//! The DynamoDB client and the table names.

use std::time::Duration;

use aws_sdk_dynamodb::{
    Client,
    config::{
        Builder,
        retry::{RetryConfig, RetryPartition, TokenBucket},
    },
};
use aws_types::SdkConfig;

#[derive(Clone, Debug)]
pub struct Tables {
    pub records: String,
    pub interactions: String,
    pub sealed: String,
}

impl Tables {
    /// The tables of one deployment. On AWS, `prefix` is the stack's name.
    pub fn with_prefix(prefix: &str) -> Self {
        Self {
            records: format!("{prefix}-records"),
            interactions: format!("{prefix}-agent_interactions"),
            sealed: format!("{prefix}-sealed_log"),
        }
    }
}

#[derive(Clone)]
pub struct Store {
    pub(crate) client: Client,
    pub tables: Tables,
}

impl Store {
    pub fn new(config: &SdkConfig, tables: Tables) -> Self {
        // The operation timeout ends the retries before the attempt count does.
        let retries = RetryConfig::standard()
            .with_max_attempts(64)
            .with_initial_backoff(Duration::from_millis(20))
            .with_max_backoff(Duration::from_millis(500));
        // The SDK's default retry quota runs out when a few percent of requests fail.
        let quota = RetryPartition::custom("store")
            .token_bucket(TokenBucket::unlimited())
            .build();
        let builder = Builder::from(config)
            .retry_config(retries)
            .retry_partition(quota);
        let builder = if config.credentials_provider().is_some() {
            builder
        } else {
            builder.allow_no_auth()
        };
        Self {
            client: Client::from_conf(builder.build()),
            tables,
        }
    }
}
