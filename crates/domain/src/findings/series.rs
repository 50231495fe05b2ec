//! The series that each source has had, and the newest import of each.

use futures::future::try_join;
use model::{observation::Series, text::normalize_unicode};

use super::record::format_source_group;
use crate::{assessments::Assessment, prelude::*};

#[derive(Clone, Serialize, Deserialize)]
pub struct SeriesRecord {
    /// As its findings have it.
    pub source: String,
    #[serde(flatten)]
    pub series: Series,
    /// The assessment of the import that started last.
    pub newest_id: Uuid,
    /// That import's caller, if its report is complete.
    pub completed_by: Option<Actor>,
    /// Whether an import has moved only some of its findings to another checkout directory.
    #[serde(default)]
    pub is_moving: bool,
}

impl SeriesRecord {
    pub async fn find(
        context: &OperationContext,
        assessment: &Assessment,
        series: &Series,
    ) -> Result<Option<Self>> {
        let Some(source) = &assessment.source else {
            return Ok(None);
        };
        context
            .find_unchecked(Self::format_id(source, series))
            .await
    }

    pub fn format_id(source: &str, series: &Series) -> String {
        format!(
            "{}#{}",
            hash_source(source),
            &sha256_hex(json!([source, series]).to_string())[..32]
        )
    }
}

impl Record for SeriesRecord {
    const KIND: &str = "import_series";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        Self::format_id(&self.source, &self.series)
    }

    fn storage_key(id: &str) -> RelativeKey {
        let (source_hash, series_hash) = id.split_once('#').unwrap_or_default();
        RelativeKey::new(format!("series#{source_hash}"), series_hash)
    }
}

impl_passive_kind!(SeriesRecord);

/// Equal for two names that differ only in letter case or Unicode form.
pub fn hash_source(source: &str) -> String {
    sha256_hex(normalize_unicode(source).to_lowercase())[..32].to_owned()
}

/// The series of `source`, in any letter case.
pub async fn list_series(context: &OperationContext, source: &str) -> Result<Vec<SeriesRecord>> {
    let query = context.build_query(&format!("series#{}", hash_source(source)));
    context.query_records(query).await
}

/// Format 1 has no `SeriesRecord`, and its sources are case-sensitive.
pub async fn has_findings(context: &OperationContext, source: &str) -> Result<bool> {
    Ok(context
        .load_counter(&format_source_group(source))
        .await?
        .sum(ListFilter::default())
        > 0)
}

/// The letter case in which the findings of `source` are stored, if there are any.
pub async fn find_stored_source(
    context: &OperationContext,
    source: &str,
) -> Result<Option<String>> {
    let (records, is_stored) =
        try_join(list_series(context, source), has_findings(context, source)).await?;
    Ok(if is_stored {
        Some(source.to_owned())
    } else {
        records.into_iter().next().map(|record| record.source)
    })
}
