//! The items of the search index. They are derived from the findings, so backups omit them.

use shared::store::{TEMPORARY_PARTITION_PREFIX, compress_bytes, decompress_bytes};

use super::{postings::build_shards, row::Row};
use crate::{findings::record::Finding, prelude::*};

/// Sorts before every id, so that one query returns the state and then outlines that are at least as new.
const STATE_SORT_KEY: &str = "!state";
/// The most sources, and the most controls, that are offered as choices.
pub const MAX_CHOICE_COUNT: usize = 200;

pub fn format_outline_partition() -> String {
    format!("{TEMPORARY_PARTITION_PREFIX}finding_outlines")
}

pub fn format_segment_partition() -> String {
    format!("{TEMPORARY_PARTITION_PREFIX}finding_segments")
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct IndexState {
    /// The segments have every creation and update before this time.
    pub indexed_before: Time,
    /// The same, for the second pass, which adds the writes that reached an index late.
    pub settled_before: Time,
    pub run_at: Time,
    /// By source or control: the lowest classification of its findings.
    pub sources: BTreeMap<String, Classification>,
    pub control_ids: BTreeMap<String, Classification>,
}

impl IndexState {
    pub fn add_choices(&mut self, finding: &Finding) {
        let sources = finding
            .origin
            .iter()
            .flat_map(|origin| &origin.source)
            .collect_vec();
        for (choices, names) in [
            (&mut self.sources, sources),
            (&mut self.control_ids, finding.control_ids.iter().collect()),
        ] {
            for name in names.into_iter().filter(|name| name.len() <= 200) {
                if choices.len() < MAX_CHOICE_COUNT || choices.contains_key(name) {
                    let classification = choices
                        .entry(name.clone())
                        .or_insert(finding.classification);
                    *classification = finding.classification.min(*classification);
                }
            }
        }
    }

    pub fn is_state_item(item: &Item) -> bool {
        item.get_sort_key()
            .is_ok_and(|sort_key| sort_key == STATE_SORT_KEY)
    }
}

impl Record for IndexState {
    const KIND: &str = "finding_index";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        Self::KIND.to_owned()
    }

    fn storage_key(_: &str) -> RelativeKey {
        RelativeKey::new(format_outline_partition(), STATE_SORT_KEY)
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            due: Some((Queue::DEFAULT, self.run_at)),
            ..IndexSpec::default()
        })
    }
}

/// The rows of the findings from `start_id` up to the next segment's, in id order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub start_id: Uuid,
    #[serde(skip)]
    encoded_rows: String,
}

impl Segment {
    pub fn new(start_id: Uuid, rows: &[Row]) -> Result<Self> {
        let encoded_rows = compress_bytes(postcard::to_vec(rows).map_err(Error::internal)?)?;
        Ok(Self {
            start_id,
            encoded_rows,
        })
    }

    pub fn decode_rows(&self) -> Result<Vec<Row>> {
        postcard::from_bytes(&decompress_bytes(&self.encoded_rows, usize::MAX)?)
            .map_err(Error::internal)
    }
}

impl Record for Segment {
    const KIND: &str = "finding_segment";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.start_id.to_string()
    }

    fn storage_key(id: &str) -> RelativeKey {
        RelativeKey::new(format_segment_partition(), id)
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let rows = self.decode_rows()?;
        let outline = serde_json::to_string(&Outline::new(self.start_id, &rows))?;
        let mut projections = vec![(
            RelativeKey::new(format_outline_partition(), self.id()),
            outline,
        )];
        for (partition, shard) in build_shards(self.start_id, &rows) {
            projections.push((
                RelativeKey::new(partition, self.id()),
                serde_json::to_string(&shard)?,
            ));
        }
        Ok(IndexSpec {
            projections,
            ..IndexSpec::default()
        })
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.encoded_rows)
    }
}

impl RecordKind for Segment {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

/// What a search needs to skip a segment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub start_id: Uuid,
    pub last_id: Uuid,
    pub max_updated_at_millis: i64,
    pub severities: Vec<Severity>,
}

impl Outline {
    fn new(start_id: Uuid, rows: &[Row]) -> Self {
        Self {
            start_id,
            last_id: rows.last().map_or(start_id, |row| row.id),
            max_updated_at_millis: rows
                .iter()
                .map(|row| row.updated_at_millis)
                .max()
                .unwrap_or(0),
            severities: rows
                .iter()
                .map(|row| row.severity)
                .sorted()
                .dedup()
                .collect(),
        }
    }
}
