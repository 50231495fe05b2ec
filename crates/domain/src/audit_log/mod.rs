//! Reads the audit log.

mod list;
mod search;

pub use list::{
    ActivityQuery, AgentActivity, AuditList, AuditQuery, AuditRecordDetails, AuditRecordId,
    ControlHistoryQuery, FindingHistoryQuery, RecordHistory, TicketHistoryQuery,
};
use list::{
    find_payloads_start, get_agent_activity, get_audit_record, get_control_history,
    get_finding_history, get_ticket_history, list_audit,
};
pub use search::{AuditFilter, AuditSearch, is_change_to};
use shared::audit::{
    export::{ExportPage, ExportQuery, read_export_page},
    sealed_log::{list_public_keys, load_head},
    sealing::RecordIdentity,
};

use crate::{
    alerts::{AlertKind, raise_alert},
    prelude::*,
};

define_operations! {
    LIST_AUDIT: AuditQuery => AuditList =
        Operation::read("list_audit", list_audit,
            "List audit records, newest first. Follow `next_cursor` until it is null: a search \
             that stops early can return a page with few records or none.")
            .get("/audit");
    GET_AUDIT_RECORD: AuditRecordId => AuditRecordDetails =
        Operation::read("get_audit_record", get_audit_record,
            "Get an audit record, with the arguments of an agent's call.")
            .get("/audit/{audit_id}")
            .admins_only();
    CONTROL_HISTORY: ControlHistoryQuery => RecordHistory =
        Operation::read("control_history", get_control_history,
            "List the changes to a control, newest first.")
            .get("/controls/{control_id}/history");
    FINDING_HISTORY: FindingHistoryQuery => RecordHistory =
        Operation::read("finding_history", get_finding_history,
            "List the changes to a finding, newest first.")
            .get("/findings/{finding_id}/history");
    TICKET_HISTORY: TicketHistoryQuery => RecordHistory =
        Operation::read("ticket_history", get_ticket_history,
            "List the changes to a ticket, newest first.")
            .get("/tickets/{ticket_id}/history");
    AGENT_ACTIVITY: ActivityQuery => AgentActivity =
        Operation::read("agent_activity", get_agent_activity,
            "Get an agent's 20 newest audit records.")
            .get("/agents/{agent_id}/activity");
    EXPORT_AUDIT: ExportQuery => ExportPage =
        Operation::read("export_audit", export_audit,
            "Get a page of the sealed log, as JSON Lines.")
            .get("/audit/export")
        .allow_roles(&[Role::Auditor]);
    AUDIT_CHECKPOINT: NoInput => NewestCheckpoint =
        Operation::read("audit_checkpoint", get_checkpoint,
            "Get the sealed log's newest signed checkpoint.")
            .get("/audit/checkpoint")
        .allow_roles(&[Role::Auditor]);
    AUDIT_KEY: NoInput => PublicKeys =
        Operation::read("audit_key", get_public_keys,
            "Get the public keys that verify checkpoints.")
            .get("/audit/key")
        .allow_roles(&[Role::Auditor]);
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
}

async fn export_audit(context: OperationContext, query: ExportQuery) -> Result<ExportPage> {
    let is_restricted = context.caller.clearance() < Classification::Restricted;
    if is_restricted && query.with_text {
        bail!(
            PermissionDenied,
            "only an admin or a viewer may export the log with its text"
        );
    }
    let payloads_start = match query.with_text {
        true => find_payloads_start(&context).await?,
        false => Time::MAX,
    };
    let page = read_export_page(
        &context.app.store,
        &context.caller,
        query,
        context.now,
        payloads_start,
    )
    .await?;
    let is_format_1 =
        |line: &str| line.starts_with("{\"seq\":") && line.split(',').nth(1) == Some("\"v\":1");
    if is_restricted && page.lines.lines().any(is_format_1) {
        bail!(
            PermissionDenied,
            "these records are in format 1, which holds text, so only an admin or a viewer may export them; use a later `from`"
        );
    }
    Ok(page)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewestCheckpoint {
    /// The number of sealed records.
    pub seq: u64,
    /// The checkpoint's line, exactly as it was signed. Null until the first record is sealed.
    pub checkpoint: Option<String>,
}

async fn get_checkpoint(context: OperationContext, _: NoInput) -> Result<NewestCheckpoint> {
    let head = load_head(&context.app.store, &context.caller).await?;
    Ok(NewestCheckpoint {
        seq: head.seq,
        checkpoint: head.checkpoint,
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PublicKeys {
    /// Every key that has signed a checkpoint in this deployment, oldest first. Each is a 32-byte
    /// Ed25519 key in hex.
    pub public_keys: Vec<String>,
}

async fn get_public_keys(context: OperationContext, _: NoInput) -> Result<PublicKeys> {
    let public_keys = list_public_keys(&context.app.store).await?;
    if public_keys.is_empty() {
        bail!(
            Validation,
            "the sealer has not run yet; try again in a minute"
        );
    }
    Ok(PublicKeys { public_keys })
}

/// Raises an alert for an audit record that was modified or deleted. The sealed log keeps
/// `old_body`.
pub async fn report_tampering(app: &App, old_body: &str) -> Result<()> {
    let Ok(RecordIdentity { id, org }) = serde_json::from_str(old_body) else {
        return Ok(());
    };
    let stage_alert =
        |context| async move { raise_alert(&context, AlertKind::AuditRecordChanged, [id], 1) };
    app.run_transaction(
        &Caller::system(&org),
        &AuditContext::new("audit_record_changed"),
        stage_alert,
    )
    .await
}
