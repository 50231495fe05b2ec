//! Redaction: erases a record's free text wherever it is stored. The sealed log does not change.

mod job;

use job::AUDIT_RECORD_KIND;
pub use job::{Redaction, RedactionStatus};
use shared::{
    audit::load_audit_items,
    engine::{KindEntry, redaction::RedactionTarget},
};

use crate::prelude::*;

pub const AUDIT_RECORD_FIELDS: [&str; 2] = ["arguments", "session_id"];
const REDACTION_EXCLUSIONS: [&str; 5] = [
    "Audit records from before the upgrade to format 2, whose sealed lines hold their text.",
    "Earlier backups, exports and downloads, DynamoDB's point-in-time recovery and streams, and free space on a local disk.",
    "What agents and users have already been sent.",
    "Copies in other records, in later calls, and in rejected or unapproved calls that do not name this record. Redact each by its own id.",
    "A finding's `source` and `tool`, a control's owner and note, and a file's SHA-256.",
];

define_operations! {
    REDACT: NewRedaction => RedactionView =
        Operation::update("redact", start_redaction,
            "Replace a record's free text with `[redacted]` at once, and start a job that erases it \
             from the record's history, arguments, approvals, files, audit packages and stored responses. It cannot be undone.")
            .post("/redactions")
            .starts_job();
    GET_REDACTION: RedactionId => RedactionView =
        Operation::read("get_redaction", get_redaction,
            "Get a redaction's status.")
            .get("/redactions/{redaction_id}");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations()).with_kind::<Redaction>()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewRedaction {
    /// A finding, ticket, piece of evidence, call, approval, scan, assessment, agent or redaction. For an audit
    /// record, only that call's arguments and `session_id` are erased.
    pub record_id: Uuid,
    /// The fields to redact, such as `title`. Defaults to all of the record's text.
    #[serde(default)]
    #[schemars(length(max = 20), extend("x-or-one" = true))]
    pub fields: Vec<String>,
    /// It is stored, so it should not repeat the text.
    #[schemars(length(min = 1, max = 1000))]
    pub reason: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RedactionView {
    pub id: Uuid,
    pub status: RedactionStatus,
    pub record_id: Uuid,
    /// The kind of the record, or `audit_record`.
    pub record_kind: String,
    pub fields: Vec<String>,
    pub reason: String,
    pub requested_by: Actor,
    pub created_at: Time,
    /// Where the text may remain.
    pub not_reached: Vec<String>,
}

impl From<Redaction> for RedactionView {
    fn from(redaction: Redaction) -> Self {
        Self {
            id: redaction.id,
            status: redaction.status,
            record_id: redaction.target.record_id,
            record_kind: redaction.record_kind,
            fields: redaction.target.fields,
            reason: redaction.reason,
            requested_by: redaction.requested_by,
            created_at: Time::from_uuid(redaction.id),
            not_reached: REDACTION_EXCLUSIONS.map(String::from).to_vec(),
        }
    }
}

async fn start_redaction(context: OperationContext, input: NewRedaction) -> Result<RedactionView> {
    let NewRedaction {
        record_id,
        fields,
        reason,
    } = input;
    let kinds = find_kinds(&context, record_id).await?;
    let mut known_fields = kinds
        .iter()
        .flat_map(|kind| (kind.list_text_fields)())
        .unique()
        .collect_vec();
    if kinds.is_empty() {
        if load_audit_items(&context.app.store, &context.caller, &[record_id])
            .await?
            .is_empty()
        {
            return Err(Error::record_not_found(
                "record_id",
                "record with free text",
            ));
        }
        known_fields = AUDIT_RECORD_FIELDS.to_vec();
    }
    if let Some(unknown) = fields
        .iter()
        .find(|field| !known_fields.contains(&field.as_str()))
    {
        bail_invalid!(
            "fields",
            "has {}; this record's text fields are {}",
            quote_truncated(unknown),
            known_fields.join(", ")
        );
    }
    known_fields.retain(|name| fields.is_empty() || fields.iter().any(|field| field == name));
    let target = RedactionTarget {
        record_id,
        fields: known_fields.into_iter().map(String::from).collect(),
    };
    for kind in &kinds {
        (kind.stage_redaction)(&context, &record_id.to_string(), &target).await?;
    }
    let redaction = Redaction {
        id: context.generate_id(),
        status: RedactionStatus::Running,
        target,
        record_kind: kinds
            .first()
            .map_or(AUDIT_RECORD_KIND, |kind| kind.name)
            .to_owned(),
        reason,
        requested_by: context.caller.actor(),
        cursor: None,
        resume_at: Some(context.now),
        erased_at: None,
    };
    context.put(&redaction)?;
    context.set_audit_subject(record_id);
    Ok(redaction.into())
}

/// The kinds with text that have a record at `id`. A call and its result share an id, for example.
async fn find_kinds(context: &OperationContext, id: Uuid) -> Result<Vec<KindEntry>> {
    let registry = context.app.registry();
    let kinds = registry
        .record_kinds()
        .iter()
        .filter(|kind| !(kind.list_text_fields)().is_empty());
    let build_key =
        |kind: &KindEntry| (kind.storage_key)(&id.to_string()).resolve(context.caller.tenant());
    let keys = kinds.clone().map(build_key).collect_vec();
    let items = context.app.store.get_record_items(&keys).await?;
    Ok(kinds
        .filter(|kind| items.contains_key(&build_key(kind)))
        .copied()
        .collect())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RedactionId {
    pub redaction_id: Uuid,
}

async fn get_redaction(context: OperationContext, input: RedactionId) -> Result<RedactionView> {
    Ok(context
        .fetch_for_response::<Redaction>("redaction_id", input.redaction_id)
        .await?
        .into())
}
