//! Lists and gets controls, and sets the status of one.

use model::frameworks::related::list_model_labelled_controls;

use super::{
    catalog::{list_control_ids, load_control_texts, prefetch_text_pages},
    control_id::resolve_control_ids,
    details::{ControlDetails, DetailsUpdate, load_details, update_details},
    due::compute_due_time,
    record::find_framework,
    related::RelatedControls,
    score_rules::score_control,
    score_snapshot::ScoreSnapshot,
    states::ControlStates,
};
use crate::prelude::*;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Control {
    /// `<slug>:<id>`, the form that other tools accept.
    pub control_id: String,
    /// The id within the framework.
    pub id: String,
    pub title: String,
    /// The official text, where a catalog has been imported.
    pub description: String,
    pub status: ControlStatus,
    /// The control's score: 1, 0.5 or 0; null if the control does not apply.
    pub worth: Option<f64>,
    /// The reason for `worth`.
    pub reason: String,
    /// The evidence that supports its status.
    pub evidence_id: Option<Uuid>,
    pub evidence_expires_at: Option<Time>,
    #[serde(flatten)]
    pub details: ControlDetails,
    /// When its next review is due or its evidence expires, whichever is first.
    pub due_at: Option<Time>,
    /// The `control_id`s of controls in other frameworks with similar requirements.
    pub related: Vec<String>,
    /// Further such controls, as a language model judged them.
    pub model_labelled_related: Vec<String>,
}

define_list!(ControlList { controls: Control });

async fn build_control_views(
    context: &OperationContext,
    snapshot: &ScoreSnapshot,
    states: &ControlStates,
    ids: Page<String>,
) -> Result<Page<Control>> {
    let slug = &states.slug;
    let (mut all_details, mut control_texts, related) = try_join!(
        load_details(context, slug),
        load_control_texts(context, slug, &ids.items),
        RelatedControls::load(context, slug)
    )?;
    Ok(ids.map(|id| {
        let control_id = format!("{slug}:{id}");
        let state = states.states.get(&id);
        let status = states.get_status(&id);
        let evidence = states.get_evidence(&id);
        let expires_at = evidence.map(|evidence_ref| evidence_ref.expires_at.unwrap_or(Time::MAX));
        let score = score_control(
            status,
            expires_at,
            snapshot.has_serious_finding(&control_id),
            context.now,
        );
        let reason = score.explain(state.is_some());
        let evidence = evidence
            .filter(|evidence_ref| evidence_ref.classification <= context.caller.clearance());
        let control_text = control_texts.remove(&id).unwrap_or_default();
        let related = related.list_for_control(&id);
        let details = all_details.remove(&id).unwrap_or_default();
        Control {
            due_at: compute_due_time(context, states, &id, Some(&details)),
            details,
            model_labelled_related: list_model_labelled_controls(slug, &id)
                .into_iter()
                .filter(|id| !related.contains(id))
                .collect(),
            control_id,
            title: control_text.title,
            description: control_text.text,
            status,
            worth: score.value,
            reason: reason.to_owned(),
            evidence_id: evidence.map(|evidence_ref| evidence_ref.id),
            evidence_expires_at: evidence.and_then(|evidence_ref| evidence_ref.expires_at),
            related,
            id,
        }
    }))
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ControlQuery {
    /// A framework's id, or its slug such as `soc2`.
    pub framework_id: String,
    /// Only controls with this status.
    pub status: Option<ControlStatus>,
    /// Only controls with this owner, in any case; `none` for those without one.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub owner: Option<String>,
    /// Only controls whose `due_at` is before this time.
    pub due_before: Option<Time>,
    #[serde(flatten)]
    pub paging: Paging,
}

pub async fn list_controls(context: OperationContext, input: ControlQuery) -> Result<ControlList> {
    let snapshot = ScoreSnapshot::load(&context).await?;
    let slug = &find_framework(&snapshot.frameworks, &input.framework_id)?.slug;
    let (states, mut ids, details) = try_join!(
        ControlStates::load(&context, slug),
        list_control_ids(&context, slug),
        load_details(&context, slug)
    )?;
    let owner = input.owner.map(|owner| owner.trim().to_lowercase());
    ids.retain(|id| {
        let details = details.get(id);
        input
            .status
            .is_none_or(|status| status == states.get_status(id))
            && owner.as_ref().is_none_or(|owner| {
                *owner
                    == details
                        .and_then(|details| details.owner.as_deref())
                        .unwrap_or("none")
                        .to_lowercase()
            })
            && input.due_before.is_none_or(|end| {
                compute_due_time(&context, &states, id, details).is_some_and(|due_at| due_at < end)
            })
    });
    let page = build_control_views(&context, &snapshot, &states, input.paging.slice(ids)?).await?;
    Ok(page
        .truncate_to_page_bytes(|control| {
            control.title.len()
                + control.description.len()
                + control.details.note.as_ref().map_or(0, String::len)
        })
        .into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlId {
    /// `<slug>:<id>`, as in `soc2:CC6.1`.
    pub control_id: String,
}

pub async fn get_control(context: OperationContext, input: ControlId) -> Result<Control> {
    let (snapshot, states, id) = load_control(&context, input.control_id).await?;
    build_control_view(&context, &snapshot, &states, id).await
}

/// Returns the score snapshot, the states of the control's framework, and the control's id within
/// that framework.
async fn load_control(
    context: &OperationContext,
    raw_id: String,
) -> Result<(ScoreSnapshot, ControlStates, String)> {
    let control_id = resolve_control_ids(context, [raw_id]).await?.concat();
    let (slug, id) = control_id.split_once(':').unwrap_or_default();
    let ids = [id.to_owned()];
    let view_prefetch = futures::future::try_join3(
        load_details(context, slug),
        prefetch_text_pages(context, slug, &ids),
        RelatedControls::load(context, slug),
    );
    let (snapshot, states, _) = try_join!(
        ScoreSnapshot::load(context),
        ControlStates::load(context, slug),
        view_prefetch
    )?;
    context.set_audit_subject(&control_id);
    Ok((snapshot, states, id.to_owned()))
}

async fn build_control_view(
    context: &OperationContext,
    snapshot: &ScoreSnapshot,
    states: &ControlStates,
    id: String,
) -> Result<Control> {
    build_control_views(context, snapshot, states, Paging::first(1).slice(vec![id])?)
        .await?
        .items
        .pop()
        .ok_or(Error::record_not_found("control_id", "control"))
}

/// Omitted fields are unchanged.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ControlUpdate {
    /// `<slug>:<id>`, as in `soc2:CC6.1`.
    pub control_id: String,
    pub status: Option<ControlStatus>,
    #[serde(flatten)]
    pub details: DetailsUpdate,
    /// Starts the review interval again, as a change of `status` does.
    #[serde(default)]
    pub mark_reviewed: bool,
}

pub async fn set_control(context: OperationContext, input: ControlUpdate) -> Result<Control> {
    let (snapshot, mut states, id) = load_control(&context, input.control_id).await?;
    let new_status = input
        .status
        .filter(|&status| status != states.get_status(&id));
    if let Some(status) = new_status {
        states.set_by_admin(&id, status);
        context.put(&states)?;
    }
    update_details(
        &context,
        &states.slug,
        vec![(
            &id,
            &input.details,
            input.mark_reviewed || new_status.is_some(),
        )],
    )
    .await?;
    build_control_view(&context, &snapshot, &states, id).await
}
