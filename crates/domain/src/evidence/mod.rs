//! Evidence for a control's status, which counts once an admin or another agent accepts it.

mod control_status;
mod lifecycle;
mod record;
mod submission;

use control_status::apply_to_controls;
pub use lifecycle::migrate_evidence;
use model::objects::ObjectStore;
pub use record::{Evidence, EvidenceStatus, load_control_evidence};
use submission::submit_evidence;
pub use submission::{NewEvidence, SubmittedEvidence, SuggestedControl};

use crate::{
    agents::record_review,
    files::{DOWNLOAD_URL_TTL, Download, StoredFile},
    findings::Note,
    frameworks::resolve_control_ids,
    prelude::*,
};

const READ_CAPABILITY: RequiredCapability = RequiredCapability::AnyOf(&[
    "grc.list_evidence",
    "grc.submit_evidence",
    "grc.review_evidence",
]);

string_enum!(ReviewDecision { Accept, Reject });

define_operations! {
    SUBMIT_EVIDENCE: NewEvidence => SubmittedEvidence =
        Operation::create("grc.submit_evidence", submit_evidence,
            "Submit evidence that one or more controls have a status. It is `pending`, and does not affect \
             the score, until an admin or another agent accepts it.")
            .tool(RequiredCapability::SameName)
            .post("/evidence")
            .allow_api_keys(RequiredCapability::SameName)
        .allow_roles(&[Role::Member]);
    LIST_EVIDENCE: EvidenceQuery => EvidenceList =
        Operation::read("grc.list_evidence", list_evidence,
            "List evidence with its content, newest first. Use `status: pending` for evidence \
             that awaits review.")
            .allow_field_selection()
            .tool(RequiredCapability::AnyOf(&["grc.submit_evidence", "grc.review_evidence"]))
            .get("/evidence")
        .allow_all_roles();
    GET_EVIDENCE: EvidenceId => Evidence =
        Operation::read("get_evidence", get_evidence,
            "Get a piece of evidence.")
            .get("/evidence/{evidence_id}")
            .allow_api_keys(READ_CAPABILITY)
        .allow_all_roles();

    DOWNLOAD_EVIDENCE_FILE: EvidenceFileId => Download =
        Operation::read("download_evidence_file", download_file,
            "Get a signed URL for a file of a piece of evidence.")
        .get("/evidence/{evidence_id}/files/{file_id}")
            .allow_api_keys(READ_CAPABILITY)
        .allow_all_roles();
    REVIEW_EVIDENCE: EvidenceReview => Evidence =
        Operation::update("grc.review_evidence", review_evidence,
            "Accept or reject pending evidence that another caller submitted. Accepting it sets \
             its controls' status. Only an admin can accept `not_applicable`, or change a status \
             that an admin set.")
            .tool(RequiredCapability::SameName)
            .put("/evidence/{evidence_id}");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations()).with_kind::<Evidence>()
}

define_list!(EvidenceList { evidence: Evidence });

fn build_evidence_view(context: &OperationContext, evidence: Evidence) -> Evidence {
    Evidence {
        control_ids: evidence.list_control_ids().to_vec(),
        reason: Note::filter_visible(context, evidence.reason),
        ..evidence
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct EvidenceQuery {
    /// Only evidence with this status.
    pub status: Option<EvidenceStatus>,
    /// Only this control's evidence, such as `soc2:CC6.1`.
    #[schemars(extend("x-token" = true))]
    pub control_id: Option<String>,
    #[serde(flatten)]
    pub paging: Paging,
}

async fn list_evidence(context: OperationContext, input: EvidenceQuery) -> Result<EvidenceList> {
    let page = match resolve_control_ids(&context, input.control_id).await?.pop() {
        Some(control_id) => {
            let mut matches = load_control_evidence(&context, &control_id).await?;
            matches.retain(|evidence| {
                context.is_visible(evidence)
                    && input.status.is_none_or(|status| status == evidence.status)
            });
            matches.sort_by_key(|evidence| std::cmp::Reverse(evidence.id));
            let total = matches.len() as u64;
            let cursor = input.paging.parse_id_cursor()?;
            let mut remaining = matches
                .into_iter()
                .filter(|evidence| cursor.is_none_or(|cursor| evidence.id < cursor))
                .skip(input.paging.skip_count());
            let items: Vec<_> = remaining.by_ref().take(input.paging.limit).collect();
            let next_cursor = remaining
                .next()
                .and(items.last())
                .map(|evidence| evidence.id.to_string());
            Page {
                items,
                info: input.paging.build_page_info(total, next_cursor),
            }
        }
        None => context.list_by_status(input.status, &input.paging).await?,
    };
    Ok(context
        .load_long_text(page)
        .await?
        .map(|evidence| build_evidence_view(&context, evidence))
        .into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EvidenceId {
    pub evidence_id: Uuid,
}

/// A read by id would bypass the approval that an agent needs to list evidence.
fn reject_if_gated(context: &OperationContext) -> Result<()> {
    let is_gated = context.caller.agent().is_some_and(|agent| {
        agent
            .approval_required
            .iter()
            .any(|name| name == "grc.list_evidence")
    });
    if is_gated {
        bail!(
            PermissionDenied,
            "this agent needs approval for grc.list_evidence, so it cannot read evidence by id"
        );
    }
    Ok(())
}

async fn get_evidence(context: OperationContext, input: EvidenceId) -> Result<Evidence> {
    reject_if_gated(&context)?;
    Ok(build_evidence_view(
        &context,
        context
            .fetch_for_response("evidence_id", input.evidence_id)
            .await?,
    ))
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EvidenceFileId {
    pub evidence_id: Uuid,
    pub file_id: Uuid,
}

async fn download_file(context: OperationContext, input: EvidenceFileId) -> Result<Download> {
    reject_if_gated(&context)?;
    let (evidence, stored) = try_join!(
        context.fetch_for_response::<Evidence>("evidence_id", input.evidence_id),
        context.find_unchecked::<StoredFile>(input.file_id)
    )?;
    let file = evidence
        .files
        .into_iter()
        .find(|file| file.id == input.file_id)
        .ok_or(Error::record_not_found("file_id", "file"))?;
    let object = stored
        .and_then(|stored| stored.object)
        .filter(|_| file.name != REDACTED)
        .ok_or_else(|| Error::NotFound("this file was erased by a redaction".to_owned()))?;
    let url = context
        .app
        .get_service::<dyn ObjectStore>()?
        .sign_download(&object, &file.name, DOWNLOAD_URL_TTL)
        .await?;
    Ok(Download { url })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EvidenceReview {
    /// The evidence to review.
    pub evidence_id: Uuid,
    /// Whether the evidence supports its proposed status.
    pub decision: ReviewDecision,
    /// The reason for the decision.
    #[schemars(length(max = 2000))]
    pub reason: Option<String>,
}

async fn review_evidence(context: OperationContext, input: EvidenceReview) -> Result<Evidence> {
    let evidence: Evidence = context
        .fetch_for_response("evidence_id", input.evidence_id)
        .await?;
    if context
        .caller
        .is_same_signer(&evidence.submitted_by, &evidence.on_behalf_of)
        && !context.caller.is_admin()
    {
        bail!(
            PermissionDenied,
            "an agent cannot review its own evidence, or that of its owner or its owner's agents; an admin or another agent must"
        );
    }
    if evidence.status != EvidenceStatus::Pending {
        bail!(
            Validation,
            "this evidence is {}, and only pending evidence can be reviewed",
            evidence.status
        );
    }
    let is_accepted = input.decision == ReviewDecision::Accept;
    let evidence = Evidence {
        status: if is_accepted {
            EvidenceStatus::Accepted
        } else {
            EvidenceStatus::Rejected
        },
        reviewed: Some(context.attribution()),
        reason: input
            .reason
            .map(|text| Note::new(&context, text, evidence.classification)),
        ..evidence
    };
    context.put(&evidence)?;
    let control_update = async {
        if is_accepted {
            apply_to_controls(&context, &evidence).await
        } else {
            Ok(())
        }
    };
    try_join!(
        control_update,
        record_review(&context, &evidence.submitted_by, is_accepted)
    )?;
    Ok(build_evidence_view(&context, evidence))
}
