//! How a kind of record is stored, indexed and counted.

use super::{
    change::AuditSpec,
    item::{Item, ItemExt, RelativeKey},
    tables::{BY_BOTH, BY_RANK, BY_STATUS, Index, LISTED},
};
use crate::prelude::*;

pub const COUNTER_SHARD_COUNT: u32 = 16;

pub trait Record: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &str;
    /// `None` for internal state, whose changes the audit record omits.
    const AUDIT: Option<AuditSpec> = Some(AuditSpec::DEFAULT);
    /// Whether lists are partitioned by classification.
    const IS_CLASSIFIED: bool = false;
    /// Whether the `by_change` index lists its updated records, by the time of their last update.
    const HAS_CHANGE_FEED: bool = false;

    fn id(&self) -> String;

    fn storage_key(id: &str) -> RelativeKey {
        RelativeKey::new(format!("{}#{id}", Self::KIND), "-")
    }

    fn classification(&self) -> Classification {
        Classification::Public
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::default())
    }

    /// A field that is stored verbatim beside the JSON body, and that no index copies.
    fn long_text_mut(&mut self) -> Option<&mut String> {
        None
    }

    /// Applies the changes that depend only on time. Every read calls it, so none waits for a job.
    fn apply_expiry(&mut self, _now: Time) {}

    /// The record as it is stored.
    fn decode(item: &Item) -> Result<Self> {
        let mut record: Self = item.parse_body()?;
        if let (Some(field), true) = (record.long_text_mut(), item.contains_key("text")) {
            item.get_string("text")?.clone_into(field);
        }
        Ok(record)
    }

    /// The record as of `now`.
    fn decode_at(item: &Item, now: Time) -> Result<Self> {
        let mut record = Self::decode(item)?;
        record.apply_expiry(now);
        Ok(record)
    }
}

/// What is derived from a record. The commit writes the difference between the old and new specs.
#[derive(Default)]
pub struct IndexSpec {
    /// Lists and counts the record.
    pub list_attributes: Option<ListAttributes>,
    /// A partition of the group index, which has no counter.
    pub group: Option<String>,
    /// Lists the record in the `waiting` index.
    pub is_waiting: bool,
    /// When a worker must next process the record.
    pub due: Option<(Queue, Time)>,
    /// When DynamoDB's time to live may delete the record.
    pub expires_at: Option<Time>,
    /// The cells that the record adds one to, besides that of `list_attributes`.
    pub counter_cells: Vec<CounterCell>,
    /// JSON bodies at other keys, which are written in the same transaction.
    pub projections: Vec<(RelativeKey, String)>,
    /// Partitions that hold the record's id. A pointer may be written before the commit and is never
    /// deleted, so readers must check the record itself.
    pub pointers: Vec<String>,
}

impl IndexSpec {
    /// `status` is a variant of a string enum.
    pub fn listed(classification: Classification, status: impl Into<&'static str>) -> Self {
        Self {
            list_attributes: Some(ListAttributes {
                classification,
                status: status.into(),
                rank: None,
            }),
            ..Self::default()
        }
    }

    /// Makes the record due in `Queue::DEFAULT` at `due_at`, if that is set.
    pub fn with_due_time(self, due_at: Option<Time>) -> Self {
        Self {
            due: due_at.map(|at| (Queue::DEFAULT, at)),
            ..self
        }
    }

    pub fn expiring_at(expires_at: Time) -> Self {
        Self {
            expires_at: Some(expires_at),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListAttributes {
    pub classification: Classification,
    pub status: &'static str,
    /// A second filter, such as a severity or a priority.
    pub rank: Option<&'static str>,
}

impl ListAttributes {
    /// The record's cell in the counter `counter_name`.
    pub fn build_counter_cell(&self, counter_name: &str) -> CounterCell {
        CounterCell {
            partition: format!("count#{counter_name}"),
            sort_prefix: String::new(),
            shard_count: COUNTER_SHARD_COUNT,
            attribute: format!(
                "{}/{}/{}",
                self.status,
                self.rank.unwrap_or_default(),
                self.classification
            ),
        }
    }

    /// Each index that lists the record, with its partition there.
    pub(super) fn list_partitions(&self, kind: &str) -> Vec<(&'static Index, String)> {
        // Every combination of the two filters, each set or not.
        let ranks = std::iter::once(None).chain(self.rank.map(Some));
        ranks
            .cartesian_product([None, Some(self.status)])
            .map(|(rank, status)| select_list_index(kind, self.classification, status, rank))
            .collect()
    }
}

/// The index and partition that list the records of `kind` with these attributes.
pub fn select_list_index(
    kind: &str,
    classification: Classification,
    status: Option<&str>,
    rank: Option<&str>,
) -> (&'static Index, String) {
    match (status, rank) {
        (None, None) => (&LISTED, format!("{kind}#{classification}")),
        (Some(status), None) => (&BY_STATUS, format!("{kind}#{classification}#{status}")),
        (None, Some(rank)) => (&BY_RANK, format!("{kind}#{classification}#{rank}")),
        (Some(status), Some(rank)) => {
            (&BY_BOTH, format!("{kind}#{classification}#{status}#{rank}"))
        }
    }
}

/// The `by_change` partitions of one kind. A partition takes 1,000 writes a second.
pub const CHANGE_FEED_SHARD_COUNT: u8 = 2;

pub fn format_change_partition(kind: &str, shard: u8) -> String {
    format!("{kind}#{}", shard % CHANGE_FEED_SHARD_COUNT)
}

/// One attribute of a counter that is spread over `shard_count` items to reduce write conflicts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CounterCell {
    pub partition: String,
    pub sort_prefix: String,
    pub shard_count: u32,
    pub attribute: String,
}

/// The name of a worker's queue in the due index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Queue(pub &'static str);

impl Queue {
    pub const DEFAULT: Self = Self("jobs");
    /// All organisations share the due index, and one partition takes 1,000 writes a second.
    pub const SHARD_COUNT: u8 = 4;

    pub fn format_partition(self, shard: u8) -> String {
        format!("{}#{}", self.0, shard % Self::SHARD_COUNT)
    }
}

/// Identifies a record that is due. Running a job twice, or early, has no effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub org: String,
    pub kind: String,
    pub id: String,
}
