//! The body of an alert's delivery, in each format.

use model::{escaping::escape_control_chars, text::truncate_chars};

use super::record::Alert;
use crate::{prelude::*, settings::AlertKind};

/// The origin at which users reach this deployment.
pub struct PublicUrl(pub String);

fn format_console_url(context: &OperationContext, alert: &Alert) -> String {
    let origin = context
        .app
        .get_service::<PublicUrl>()
        .map_or_default(|url| url.0.clone());
    origin + &alert.format_console_path()
}

pub fn format_standard_body(context: &OperationContext, alert: &Alert) -> String {
    let data = json!({
        "id": alert.id,
        "org_id": context.caller.org(),
        "subject_ids": alert.subject_ids,
        "count": alert.count,
        "checkpoint": alert.checkpoint,
        "console_url": format_console_url(context, alert),
    });
    json!({ "type": alert.kind, "timestamp": alert.created_at, "data": data }).to_string()
}

/// The heading of a message, and the record kind of its subjects if they have titles.
fn describe_kind(kind: AlertKind) -> (&'static str, Option<&'static str>) {
    match kind {
        AlertKind::TrustLow => ("An agent's trust is low", Some("agent")),
        AlertKind::AgentFlagged => ("An agent was flagged", Some("agent")),
        AlertKind::KeyOld => ("An agent's key is old", Some("agent")),
        AlertKind::ApprovalWaiting => ("A call awaits approval", Some("approval")),
        AlertKind::CriticalFinding => ("Critical finding", Some("finding")),
        AlertKind::FindingsOverdue => ("Findings are overdue", None),
        AlertKind::AuditRecordChanged => ("An audit record was changed", None),
        AlertKind::Checkpoint => ("The audit log's daily checkpoint", None),
        AlertKind::ToolChanged => ("An MCP server's tools have changed", None),
        AlertKind::CredentialExpired => ("An MCP server's credential has expired", None),
        AlertKind::EvidenceExpiring => ("Evidence expires within 14 days", Some("evidence")),
        AlertKind::BreakGlassUsed => ("A break-glass token was used", None),
        AlertKind::TicketCreated => ("New ticket", Some("ticket")),
        AlertKind::TicketAssigned => ("A ticket was assigned", Some("ticket")),
        AlertKind::ClaimWaiting => ("A claim awaits a second signature", Some("finding")),
    }
}

/// A message for Slack's incoming webhooks. It has a title only if the record is at most `internal`.
pub async fn format_slack_body(context: &OperationContext, alert: &Alert) -> Result<String> {
    let (heading, subject_kind) = describe_kind(alert.kind);
    let mut detail = alert.checkpoint.clone();
    if let (Some(kind), [id]) = (subject_kind, &alert.subject_ids[..]) {
        let title =
            (context.app.registry().find_kind(kind)?.load_title)(context, &id.to_string()).await?;
        detail = title
            .filter(|title| title.classification <= Classification::Internal)
            .map(|title| title.text);
    }
    let count = if alert.count > 1 {
        format!(" ({})", alert.count)
    } else {
        String::new()
    };
    let link = format!(
        "<{}|{heading}{count}>",
        escape_slack_text(&format_console_url(context, alert))
    );
    let mut blocks = vec![json!({ "type": "section", "text": { "type": "mrkdwn", "text": link } })];
    // In `plain_text`, users' text forms no markup, link or mention.
    let detail = detail.map(|text| escape_slack_text(&escape_control_chars(&text)));
    blocks.extend(detail.iter().map(|text| json!({ "type": "section", "text": { "type": "plain_text", "text": truncate_chars(text, 3000), "emoji": false } })));
    let text = [link].into_iter().chain(detail).join(": ");
    Ok(
        json!({ "text": text, "blocks": blocks, "unfurl_links": false, "unfurl_media": false })
            .to_string(),
    )
}

fn escape_slack_text(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
