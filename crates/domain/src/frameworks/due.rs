//! The controls that need a review or new evidence.

use super::{
    details::{ControlDetails, DetailsBucket, list_bucket_ids, load_details},
    record::FrameworkStatus,
    score_snapshot::load_frameworks,
    states::ControlStates,
};
use crate::prelude::*;

/// Ignores evidence above the caller's clearance.
pub fn compute_due_time(
    context: &OperationContext,
    states: &ControlStates,
    id: &str,
    details: Option<&ControlDetails>,
) -> Option<Time> {
    let evidence = states
        .get_evidence(id)
        .filter(|evidence| evidence.classification <= context.caller.clearance());
    let review_due = details.and_then(|details| details.compute_review_due(states.states.get(id)));
    review_due
        .into_iter()
        .chain(evidence.and_then(|evidence| evidence.expires_at))
        .min()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DueQuery {
    pub due_before: Time,
    #[serde(flatten)]
    pub paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DueControl {
    pub control_id: String,
    pub owner: Option<String>,
    pub due_at: Time,
    /// Whether `due_at` is the expiry of its evidence, and not a review.
    pub is_evidence_expiry: bool,
}

define_list!(DueControlList {
    controls: DueControl
});

pub async fn list_due_controls(
    context: OperationContext,
    input: DueQuery,
) -> Result<DueControlList> {
    let mut frameworks = load_frameworks(&context).await?;
    frameworks.retain(|framework| framework.status == FrameworkStatus::Active);
    let slugs = frameworks
        .into_iter()
        .map(|framework| framework.slug)
        .collect_vec();
    let bucket_ids = slugs
        .iter()
        .flat_map(|slug| list_bucket_ids(slug))
        .collect_vec();
    try_join!(
        context.prefetch::<ControlStates>(&slugs),
        context.prefetch::<DetailsBucket>(&bucket_ids)
    )?;
    let mut controls = Vec::new();
    for slug in &slugs {
        let states = ControlStates::load(&context, slug).await?;
        let details = load_details(&context, slug).await?;
        controls.extend(
            states
                .states
                .keys()
                .chain(details.keys())
                .unique()
                .filter_map(|id| {
                    let due_at = compute_due_time(&context, &states, id, details.get(id))
                        .filter(|&due_at| due_at < input.due_before)?;
                    Some(DueControl {
                        control_id: format!("{slug}:{id}"),
                        owner: details.get(id).and_then(|details| details.owner.clone()),
                        due_at,
                        is_evidence_expiry: states
                            .get_evidence(id)
                            .is_some_and(|evidence| evidence.expires_at == Some(due_at)),
                    })
                }),
        );
    }
    controls.sort_by_key(|control| control.due_at);
    Ok(input.paging.slice(controls)?.into())
}
