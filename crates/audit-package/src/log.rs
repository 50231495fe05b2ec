//! Reads the sealed log.

use futures::future::try_join_all;
use itertools::Itertools;
use model::time::Time;
use serde::Deserialize;
use shared::{
    Error, Result,
    audit::{
        build_shard_queries,
        export::{ExportQuery, read_export_page},
        reconciliation::Watermark,
    },
    auth::Actor,
    engine::OperationContext,
    store::{Change, KeyRange},
};
use uuid::Uuid;

/// The fields of a sealed line that a package uses. Free text in `changes` may be a salted hash.
#[derive(Deserialize)]
pub struct LogRecord {
    pub id: Uuid,
    pub at: Time,
    pub actor: Actor,
    pub operation: String,
    pub outcome: String,
    pub count: Option<u64>,
    pub intent_id: Option<Uuid>,
    #[serde(default)]
    pub changes: Vec<Change>,
}

pub struct LogReader<'a> {
    context: &'a OperationContext,
    /// `None` after the last page.
    query: Option<ExportQuery>,
}

impl<'a> LogReader<'a> {
    pub fn new(context: &'a OperationContext, query: ExportQuery) -> Self {
        Self {
            context,
            query: Some(query),
        }
    }

    pub async fn read_page(&mut self) -> Result<Option<Vec<LogRecord>>> {
        let Some(query) = self.query.take() else {
            return Ok(None);
        };
        let page = read_export_page(
            &self.context.app.store,
            &self.context.caller,
            query,
            self.context.now,
            Time::MAX,
        )
        .await?;
        self.query = page.next_cursor.map(|cursor| ExportQuery {
            cursor: Some(cursor),
            ..ExportQuery::default()
        });
        let lines = page
            .lines
            .lines()
            .filter(|line| line.starts_with("{\"seq\":"));
        Ok(Some(
            lines.map(serde_json::from_str).collect::<Result<_, _>>()?,
        ))
    }
}

/// Fails with `Error::Unavailable` unless every audit record before `end` is sealed.
pub async fn require_sealed(context: &OperationContext, end: Time) -> Result<()> {
    let store = &context.app.store;
    let start = Watermark::load(store, &context.caller)
        .await?
        .0
        .settled_before;
    if start >= end {
        return Ok(());
    }
    let range = KeyRange::from_ids(start.to_min_uuid(), end.to_min_uuid());
    let queries = build_shard_queries(store, &context.caller)
        .map(|query| query.range(range.clone()))
        .collect_vec();
    let stored_count: u64 = try_join_all(
        queries
            .iter()
            .map(|query| store.count_items(query))
            .collect_vec(),
    )
    .await?
    .iter()
    .sum();
    let mut reader = LogReader::new(
        context,
        ExportQuery {
            from: Some(start),
            to: Some(end),
            ..ExportQuery::default()
        },
    );
    let mut sealed_count = 0;
    while let Some(records) = reader.read_page().await? {
        sealed_count += records
            .iter()
            .filter(|record| (start..end).contains(&record.at))
            .count() as u64;
    }
    (sealed_count >= stored_count).ok_or_else(|| {
        Error::unavailable("the audit log is not sealed up to the end of the period")
    })
}
