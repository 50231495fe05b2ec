//! The owner, note and review interval of each control.

use super::states::ControlState;
use crate::prelude::*;

/// A framework's details are spread over this many records, so that one round trip reads them all.
const BUCKET_COUNT: u8 = 8;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlDetails {
    pub owner: Option<String>,
    /// How the control is implemented, or why it is excluded.
    pub note: Option<String>,
    pub review_interval_days: Option<u16>,
    /// When an admin last set the interval, changed the status or marked it reviewed.
    pub reviewed_at: Option<Time>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DetailsUpdate {
    /// An empty string clears it.
    #[schemars(length(max = 200))]
    pub owner: Option<String>,
    /// How the control is implemented, or why it is excluded. An empty string clears it.
    #[schemars(extend("x-max-bytes" = 8000))]
    pub note: Option<String>,
    /// A review is due this many days after the last. 0 clears it.
    #[schemars(range(min = 0, max = 3650))]
    pub review_interval_days: Option<u16>,
}

impl ControlDetails {
    /// Newer evidence counts as a review.
    pub(super) fn compute_review_due(&self, state: Option<&ControlState>) -> Option<Time> {
        let submitted_at = state
            .and_then(|state| state.evidence.as_ref())
            .map(|evidence| Time::from_uuid(evidence.id));
        Some(self.reviewed_at.max(submitted_at)? + i32::from(self.review_interval_days?) * DAY)
    }

    fn apply_update(&mut self, update: &DetailsUpdate, is_reviewed: bool, now: Time) {
        for (field, text) in [
            (&mut self.owner, &update.owner),
            (&mut self.note, &update.note),
        ] {
            if let Some(text) = text {
                *field = Some(text.trim().replace("\r\n", "\n")).filter(|text| !text.is_empty());
            }
        }
        self.review_interval_days = update
            .review_interval_days
            .or(self.review_interval_days)
            .filter(|&days| days > 0);
        let reviewed_at = self.reviewed_at.filter(|_| !is_reviewed).unwrap_or(now);
        self.reviewed_at = self.review_interval_days.map(|_| reviewed_at);
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DetailsBucket {
    /// `<slug>#<number>`.
    #[serde(rename = "$bucket")]
    id: String,
    #[serde(flatten)]
    controls: BTreeMap<String, ControlDetails>,
}

impl Record for DetailsBucket {
    const KIND: &str = "control_details";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        omitted: &["$bucket"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.clone()
    }
}

impl_passive_kind!(DetailsBucket);

/// The id of the `DetailsBucket` of the control `id`.
pub fn format_bucket_id(slug: &str, id: &str) -> String {
    format!("{slug}#{}", Sha256::digest(id)[0] % BUCKET_COUNT)
}

pub fn list_bucket_ids(slug: &str) -> Vec<String> {
    (0..BUCKET_COUNT)
        .map(|number| format!("{slug}#{number}"))
        .collect()
}

/// By control id: the details of the controls of `slug` that have any.
pub async fn load_details(
    context: &OperationContext,
    slug: &str,
) -> Result<BTreeMap<String, ControlDetails>> {
    let bucket_ids = list_bucket_ids(slug);
    context.prefetch::<DetailsBucket>(&bucket_ids).await?;
    let mut details = BTreeMap::new();
    for id in bucket_ids {
        details.extend(
            context
                .find_unchecked::<DetailsBucket>(id)
                .await?
                .map_or_default(|bucket| bucket.controls),
        );
    }
    Ok(details)
}

/// Each of `updates` is a control's id, its new details, and whether it was reviewed. Returns the ids whose details changed.
pub async fn update_details(
    context: &OperationContext,
    slug: &str,
    updates: Vec<(&str, &DetailsUpdate, bool)>,
) -> Result<HashSet<String>> {
    let mut changed_ids = HashSet::new();
    let updates_by_bucket = updates
        .into_iter()
        .into_group_map_by(|(id, ..)| format_bucket_id(slug, id));
    for (id, updates) in updates_by_bucket {
        let mut bucket = context.find_unchecked(&id).await?.unwrap_or(DetailsBucket {
            id,
            controls: BTreeMap::new(),
        });
        let earlier_count = changed_ids.len();
        for (id, update, is_reviewed) in updates {
            let previous = bucket.controls.remove(id).unwrap_or_default();
            let mut details = previous.clone();
            details.apply_update(update, is_reviewed, context.now);
            changed_ids.extend((details != previous).then(|| id.to_owned()));
            bucket
                .controls
                .extend((details != ControlDetails::default()).then(|| (id.to_owned(), details)));
        }
        if changed_ids.len() > earlier_count {
            context.put(&bucket)?;
        }
    }
    Ok(changed_ids)
}
