//! The part of DynamoDB that Countersign uses, on SQLite. The SDK calls it in process, so it has no
//! socket that another program could use.

mod durability;
mod error;
mod item;
mod reads;
mod request;
mod schema;
mod streams;
mod writes;

use std::{fmt, io, path::Path, sync::Arc};

use anyhow::Context;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use aws_types::SdkConfig;
use http::StatusCode;
pub use item::Item;
use rusqlite::Connection;
pub use schema::TABLE_PREFIX;
use serde_json::from_slice;
use shared::store::connection;
pub use streams::StreamReceivers;
use tokio::{sync::Mutex, task::spawn_blocking};

use crate::{
    durability::LogSyncer,
    error::Result,
    request::Request,
    schema::Table,
    streams::{StreamSenders, create_streams},
};

/// A write up to this size runs on the async thread, because `spawn_blocking` would cost more.
const MAX_INLINE_REQUEST_BYTES: usize = 8192;

#[derive(Clone)]
pub struct EmbeddedStore {
    connection: Arc<Mutex<Connection>>,
    log_syncer: Arc<LogSyncer>,
    streams: StreamSenders,
}

fn open_connection(path: &Path, sync_level: &str) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch(&format!(
        "PRAGMA synchronous = {sync_level}; PRAGMA journal_mode = WAL; PRAGMA cache_size = -16384;
        PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON"
    ))?;
    // Each table and index has statements of its own.
    connection.set_prepared_statement_cache_capacity(128);
    schema::update_schema(&mut connection)?;
    Ok(connection)
}

impl EmbeddedStore {
    pub fn open(path: &Path) -> anyhow::Result<(Self, StreamReceivers)> {
        // `LogSyncer` syncs the commits. SQLite still syncs around each checkpoint.
        Self::open_with_sync_level(path, "NORMAL")
    }

    fn open_with_sync_level(
        path: &Path,
        sync_level: &str,
    ) -> anyhow::Result<(Self, StreamReceivers)> {
        let connection = open_connection(path, sync_level)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let (streams, receivers) = create_streams();
        let store = Self {
            connection: Arc::new(Mutex::new(connection)),
            log_syncer: Arc::new(LogSyncer::open(path)?),
            streams,
        };
        Ok((store, receivers))
    }

    /// Opens a consistent, unsynced copy of the store at `path`, which another process or version may be writing to.
    pub fn open_snapshot(path: &Path, snapshot_path: &Path) -> anyhow::Result<Self> {
        Connection::open(path)
            .and_then(|connection| {
                connection.execute_batch("PRAGMA synchronous = OFF")?;
                connection.execute("VACUUM INTO ?", [snapshot_path.to_string_lossy()])
            })
            .with_context(|| format!("cannot copy {}", path.display()))?;
        Ok(Self::open_with_sync_level(snapshot_path, "OFF")?.0)
    }

    pub fn sdk_config(&self) -> SdkConfig {
        Self::build_sdk_config(self.clone())
    }

    /// `connector` is an embedded store, or a wrapper of one.
    pub fn build_sdk_config(connector: impl HttpConnector + 'static) -> SdkConfig {
        let endpoint_url = Some("http://localhost".to_owned());
        let http_client = connection::wrap_connector(connector);
        connection::build_config("local".to_owned(), None, endpoint_url, http_client)
    }

    /// Handles one request of the DynamoDB protocol. `target` is its `X-Amz-Target` header.
    pub async fn handle_request(
        &self,
        target: &str,
        body: impl AsRef<[u8]>,
    ) -> (StatusCode, String) {
        let operation = target.rsplit('.').next().unwrap_or_default();
        match self.run_request(operation, body.as_ref()).await {
            Ok(json) => (StatusCode::OK, json),
            Err(error) => error.build_response(operation),
        }
    }

    async fn run_request(&self, operation: &str, body: &[u8]) -> Result<String> {
        let lock = self.connection.lock();
        match operation {
            "GetItem" => reads::get_item(&*lock.await, from_slice(body)?),
            "BatchGetItem" => reads::batch_get_items(&*lock.await, from_slice(body)?),
            "Query" | "Scan" => reads::read_page(&*lock.await, from_slice(body)?),
            "DescribeTable" => {
                Ok(Table::find(&from_slice::<Request>(body)?.table_name)?.describe())
            }
            _ => self.run_write(operation, body).await,
        }
    }

    async fn run_write(&self, operation: &str, body: &[u8]) -> Result<String> {
        let actions = writes::parse_actions(operation, body)?;
        let streams = self.streams.clone();
        // Only a restore writes batches, and a sweep finds their jobs and audit records.
        let has_events = operation != "BatchWriteItem";
        let mut connection = self.connection.clone().lock_owned().await;
        let write = move || {
            let response = writes::run_actions(&mut connection, &actions)?;
            drop(connection);
            streams.publish_events(if has_events { &actions } else { &[] });
            Ok(response)
        };
        let result = match body.len() {
            ..=MAX_INLINE_REQUEST_BYTES => write(),
            _ => spawn_blocking(write).await.map_err(io::Error::from)?,
        };
        // A failed condition is synced too, because it tells a retry that its first attempt was committed.
        self.log_syncer.sync_commits().await?;
        result
    }

    pub async fn delete_expired_items(&self) -> anyhow::Result<()> {
        while schema::delete_expired_items(&*self.connection.lock().await)? > 0 {}
        Ok(())
    }

    /// Empties the write-ahead log, which holds earlier versions of items. If another process, such
    /// as a backup, is reading the log, this returns immediately without truncating it.
    pub async fn truncate_log(&self) -> anyhow::Result<()> {
        let connection = self.connection.clone().lock_owned().await;
        spawn_blocking(move || {
            let timeout_ms: u32 =
                connection.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
            connection.pragma_update(None, "busy_timeout", 0)?;
            let result = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            connection.pragma_update(None, "busy_timeout", timeout_ms)?;
            Ok(result?)
        })
        .await?
    }
}

impl fmt::Debug for EmbeddedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EmbeddedStore")
    }
}

impl HttpConnector for EmbeddedStore {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let store = self.clone();
        HttpConnectorFuture::new(async move {
            let Some(body) = request.body().bytes() else {
                return Err(ConnectorError::user("the body is a stream".into()));
            };
            let target = request.headers().get("x-amz-target").unwrap_or_default();
            let (status, json) = store.handle_request(target, body).await;
            Ok(HttpResponse::new(status.into(), SdkBody::from(json)))
        })
    }
}
