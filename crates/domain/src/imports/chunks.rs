//! Holds a report, compressed, until all of it has arrived and has been applied.

use model::observation::Series;
use shared::{
    paging::{count_json_bytes, count_within_bytes},
    store::{TEMPORARY_PARTITION_PREFIX, compress_bytes, decompress_text},
};

use crate::{assessments::Assessment, prelude::*};

/// Compressed and in base64, any text of this size fits an item.
const MAX_CHUNK_BYTES: usize = 250_000;
/// Longer than any import runs.
const CHUNK_TTL: SignedDuration = SignedDuration::from_hours(24);

#[derive(Serialize, Deserialize)]
pub struct Chunk<O = Observation> {
    pub observations: Vec<O>,
    /// Series whose missing findings are to be resolved.
    pub complete_series: Vec<Series>,
}

impl Chunk {
    pub fn decode(encoded: &str) -> Result<Self> {
        Ok(serde_json::from_str(&decompress_text(encoded)?)?)
    }
}

/// Returns at least one chunk.
pub fn encode_chunks(
    observations: &[Observation],
    mut complete_series: Vec<Series>,
) -> Result<Vec<String>> {
    let mut chunks = Vec::new();
    let mut remaining = observations;
    while chunks.is_empty() || !remaining.is_empty() {
        let sizes = remaining.iter().map(count_json_bytes);
        let (observations, rest) = remaining.split_at(count_within_bytes(MAX_CHUNK_BYTES, sizes));
        let chunk = Chunk {
            observations: observations.iter().collect(),
            complete_series: std::mem::take(&mut complete_series),
        };
        chunks.push(compress_bytes(&serde_json::to_string(&chunk)?)?);
        remaining = rest;
    }
    Ok(chunks)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredChunk {
    id: String,
    expires_at: Time,
    #[serde(skip)]
    encoded: String,
}

impl Record for StoredChunk {
    const KIND: &str = "report_chunk";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn storage_key(id: &str) -> RelativeKey {
        RelativeKey::new(
            format!("{TEMPORARY_PARTITION_PREFIX}{}#{id}", Self::KIND),
            "-",
        )
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::expiring_at(self.expires_at))
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.encoded)
    }
}

impl_passive_kind!(StoredChunk);

pub fn format_chunk_id(assessment: &Assessment, index: usize) -> String {
    format!("{}#{index}", assessment.id)
}

/// Replaces any chunk that an interrupted request stored under `id`.
pub async fn stage_chunk(context: &OperationContext, id: &str, encoded: &str) -> Result<()> {
    context.find_unchecked::<StoredChunk>(id).await?;
    context.put(&StoredChunk {
        id: id.to_owned(),
        expires_at: context.now + CHUNK_TTL,
        encoded: encoded.to_owned(),
    })
}

/// The chunks of the parts that `assessment` has recorded.
pub async fn load_chunks(
    context: &OperationContext,
    assessment: &Assessment,
) -> Result<Vec<String>> {
    let ids = (0..assessment.chunk_count)
        .map(|index| format_chunk_id(assessment, index))
        .collect_vec();
    let chunks = context.batch_get_untracked::<StoredChunk>(&ids).await?;
    // Without them, their findings would seem to be missing.
    if chunks.len() < assessment.chunk_count.max(assessment.parts as usize) {
        bail!(
            Validation,
            "the earlier parts of this import are no longer stored; import the report again"
        );
    }
    Ok(chunks.into_iter().map(|chunk| chunk.encoded).collect())
}
