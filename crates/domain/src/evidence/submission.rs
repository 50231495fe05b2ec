//! Submits evidence, and suggests further controls for it.

use model::{frameworks::related::list_model_labelled_controls, time::HOUR};

use super::record::{Evidence, EvidenceStatus};
use crate::{
    files::{MAX_FILE_COUNT, attach_files},
    frameworks::{RelatedControls, resolve_control_ids},
    prelude::*,
};

/// Accepting evidence writes five items for each framework, in one transaction.
const MAX_FRAMEWORK_COUNT: usize = 12;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewEvidence {
    /// One or more controls, in any frameworks, each as `<slug>:<id>` such as `soc2:CC6.1`.
    #[schemars(length(max = 30), extend("x-or-one" = true))]
    pub control_id: Vec<String>,
    /// A one-line summary of the evidence.
    #[schemars(length(min = 1, max = 500))]
    pub title: String,
    /// The control status that the evidence supports.
    pub proposed_status: ControlStatus,
    /// The evidence itself, as text.
    #[serde(default)]
    #[schemars(extend("x-max-bytes" = 262_144))]
    pub content: String,
    /// A link to the evidence. Countersign does not fetch it.
    #[schemars(length(max = 2048), extend("x-token" = true))]
    pub url: Option<String>,
    /// The ids of your finished uploads, from `POST /api/v1/evidence/uploads`. They cannot be changed later.
    #[serde(default)]
    #[schemars(length(max = MAX_FILE_COUNT), extend("x-or-one" = true))]
    pub files: Vec<Uuid>,
    /// When the evidence was collected, if that was before now.
    pub collected_at: Option<Time>,
    /// When the evidence expires. From then on its controls score at most 0.5.
    pub expires_at: Option<Time>,
    /// The clearance needed to see the evidence. Defaults to `internal`.
    pub classification: Option<Classification>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SubmittedEvidence {
    #[serde(flatten)]
    pub evidence: Evidence,
    /// Related controls that the evidence may also support. It does not count for them.
    #[serde(default)]
    pub suggested_controls: Vec<SuggestedControl>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SuggestedControl {
    pub control_id: String,
    /// Whether a language model, and not a published or imported mapping, made the relation.
    pub model_labelled: bool,
}

async fn suggest_controls(
    context: &OperationContext,
    control_ids: &[String],
) -> Result<Vec<SuggestedControl>> {
    let controls = control_ids
        .iter()
        .filter_map(|id| id.split_once(':'))
        .collect_vec();
    let slugs = controls.iter().map(|(slug, _)| *slug).collect_vec();
    context.prefetch::<RelatedControls>(&slugs).await?;
    let mut suggestions = BTreeMap::new();
    for (slug, id) in controls {
        for control_id in list_model_labelled_controls(slug, id) {
            suggestions.entry(control_id).or_insert(true);
        }
        suggestions.extend(
            RelatedControls::load(context, slug)
                .await?
                .list_for_control(id)
                .into_iter()
                .map(|control_id| (control_id, false)),
        );
    }
    suggestions.retain(|control_id, _| !control_ids.contains(control_id));
    Ok(suggestions
        .into_iter()
        .take(100)
        .map(|(control_id, model_labelled)| SuggestedControl {
            control_id,
            model_labelled,
        })
        .collect())
}

pub async fn submit_evidence(
    context: OperationContext,
    input: NewEvidence,
) -> Result<SubmittedEvidence> {
    input
        .url
        .as_deref()
        .map(parse_web_url)
        .transpose()
        .map_err(|problem| Error::invalid("url", problem))?;
    if input
        .expires_at
        .is_some_and(|expires_at| expires_at <= context.now)
    {
        bail_invalid!("expires_at", "must be in the future");
    }
    // Today's date, east of UTC, is up to 14 hours ahead.
    if input
        .collected_at
        .is_some_and(|collected_at| collected_at > context.now + 14 * HOUR)
    {
        bail_invalid!("collected_at", "must not be in the future");
    }
    let control_ids = resolve_control_ids(&context, input.control_id).await?;
    if control_ids
        .iter()
        .map(|id| id.split(':').next())
        .unique()
        .count()
        > MAX_FRAMEWORK_COUNT
    {
        bail_invalid!(
            "control_id",
            "may name controls of at most {MAX_FRAMEWORK_COUNT} frameworks"
        );
    }
    let id = context.audit_record_id;
    let (files, suggested_controls) = try_join!(
        attach_files(&context, &input.files, id),
        suggest_controls(&context, &control_ids)
    )?;
    let evidence = Evidence {
        id,
        control_id: control_ids
            .first()
            .cloned()
            .ok_or_else(|| Error::invalid("control_id", "must name at least one control"))?,
        control_ids,
        title: input.title,
        proposed_status: input.proposed_status,
        content: input.content,
        url: input.url,
        files,
        collected_at: input.collected_at,
        expires_at: input.expires_at,
        expiry_alerted_at: None,
        status: EvidenceStatus::Pending,
        classification: context.caller.classify_write(input.classification),
        submitted_by: context.caller.actor(),
        on_behalf_of: context.caller.list_represented_users(),
        created_at: context.now,
        reviewed: None,
        reason: None,
    };
    context.put(&evidence)?;
    context.set_audit_subject(id);
    context.add_disclosure(&evidence);
    // Omits `content`: the author has it, and a response stored for `idempotency_key` must fit an item.
    Ok(SubmittedEvidence {
        evidence: Evidence {
            content: String::new(),
            ..evidence
        },
        suggested_controls,
    })
}
