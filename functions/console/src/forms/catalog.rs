//! Every form that invokes an operation.

use domain::{
    agents::*,
    alerts::AlertKind,
    approvals::*,
    catalog_removal::REMOVE_FRAMEWORK,
    evidence::*,
    findings::*,
    frameworks::*,
    gateway::*,
    grants::REVOKE_GRANT,
    packages::CREATE_PACKAGE,
    policies::*,
    recall::{RECALL_AGENT, RecallReport},
    redactions::{AUDIT_RECORD_FIELDS, REDACT},
    scans::TRIGGER_SCAN,
    settings::*,
    tickets::*,
    users::UPDATE_USER,
};
use model::{policy::PolicyMode, scan_target::ScanType, time::DAY};
use shared::clock::Clock;

use super::{
    agent_fields::build_agent_fields,
    definition::{AnyForm, TypedForm},
    field::{Field, build_labelled_option},
    server_fields::append_credential_fields,
};
use crate::prelude::*;

/// Declares each form as a static, and `FORMS`, which lists them.
macro_rules! define_forms {
    ($($name:ident: $record:ty = $form:expr;)+) => {
        $(pub static $name: TypedForm<$record> = $form;)+
        static FORMS: &[&dyn AnyForm] = &[$(&$name),+];
    };
}

define_forms! {
    REGISTER_AGENT_FORM: () = TypedForm::new("Register an agent", &REGISTER_AGENT, |()| build_agent_fields(None));

    EDIT_AGENT_FORM: AgentView =
        TypedForm::with_source("Edit", &UPDATE_AGENT, &GET_AGENT, |agent| build_agent_fields(Some(agent)));

    REINSTATE_AGENT_FORM: AgentView = TypedForm::with_source("Reinstate", &UPDATE_AGENT, &GET_AGENT, |agent| vec![
        Field::hidden("agent_id", agent.id),
        Field::hidden("status", AgentStatus::Active),
        Field::hidden("reinstate", true),
        Field::guard("Status", "current_status", format!("{}, last changed at {}", agent.status, agent.updated_at)),
        Field::paragraph("This activates the agent and clears its trust penalties. After a recall it also needs a new key."),
        Field::submit_button("Reinstate this agent"),
    ]);

    CLEAR_HIGHEST_SHOWN_FORM: AgentView =
        TypedForm::with_source("Clear the highest shown", &UPDATE_AGENT, &GET_AGENT, |agent| vec![
            Field::hidden("agent_id", agent.id),
            Field::hidden("highest_shown", ""),
            Field::guard("Highest shown", "current_highest_shown", agent.highest_shown),
            Field::paragraph("The agent may then write at any classification again. Do this only after its memory is cleared."),
            Field::submit_button("Clear it"),
        ]);

    ROTATE_KEY_FORM: AgentView = TypedForm::with_source("Rotate the key", &ROTATE_KEY, &GET_AGENT, |agent| vec![
        Field::hidden("agent_id", agent.id),
        Field::guard("Newest key created at", "current_key", agent.key_created_at),
        Field::input("Grace period of the old key, in seconds", "grace_seconds", "number").required().with_default(0),
        Field::submit_button("Make a new key"),
    ]);

    STOP_AGENT_FORM: AgentView = TypedForm::new("Stop", &STOP_AGENT, |agent| vec![
        Field::hidden("agent_id", agent.id),
        Field::buttons(html! { button.danger { "Stop this agent" } span.hint { "Flags it and revokes its keys. Nothing is undone." } }),
    ]);

    REDACT_FORM: (Uuid, Vec<String>) = TypedForm::new("Redact", &REDACT, |(record_id, fields)| vec![
        Field::hidden("record_id", record_id),
        Field::paragraph("This erases text, such as a secret, from the record and its history. It cannot be undone."),
        Field::checkboxes("Fields (all of them, if none is ticked)", "fields[]", fields.iter().map(build_labelled_option).collect()),
        Field::text("Reason, without the text itself", "reason").required(),
        Field::danger_button("Redact permanently"),
    ]);

    DRY_RUN_RECALL_FORM: AgentView = TypedForm::with_source("Recall", &RECALL_AGENT, &GET_AGENT, |agent| vec![
        Field::hidden("agent_id", agent.id),
        Field::hidden("dry_run", true),
        Field::paragraph("A recall stops the agent and undoes its changes. A dry run lists them first."),
        Field::text("From (UTC)", "since").required().with_default(Clock::default().now() - DAY),
        Field::text("Until (UTC, optional)", "until"),
        Field::submit_button("Show what would be undone"),
    ]);

    CONFIRM_RECALL_FORM: RecallReport = TypedForm::new("Go ahead?", &RECALL_AGENT, |dry_run| vec![
        Field::hidden("agent_id", dry_run.agent_id),
        Field::hidden("since", dry_run.since),
        Field::hidden("until", dry_run.until),
        Field::hidden("except_ids[lines]", &dry_run.except_ids),
        Field::hidden("cursor", &dry_run.next_cursor),
        Field::paragraph("This flags the agent, revokes its keys, and undoes the changes above that are not ticked."),
        Field::decision_buttons(html! {
            button.danger { "Recall this agent" }
            @if dry_run.next_cursor.is_some() { button name="dry_run" value="true" { "Next page" } }
            (render_link("agents", dry_run.agent_id, "Cancel"))
        }),
    ]);

    DEREGISTER_AGENT_FORM: AgentView = TypedForm::new("Deregister", &DEREGISTER_AGENT, |agent| vec![
        Field::hidden("agent_id", agent.id),
        Field::paragraph("Its key stops working immediately. Its changes and its record are kept."),
        Field::danger_button("Deregister this agent"),
    ]);

    TRUST_WORKLOAD_FORM: AgentView = TypedForm::with_source("Workload identity", &UPDATE_AGENT, &GET_AGENT, |agent| vec![
        Field::hidden("agent_id", agent.id),
        Field::paragraph("One rule per line: an issuer, then each required claim as name=value. For example: https://token.actions.githubusercontent.com repository=acme/api ref=refs/heads/main"),
        Field::text_area("Trusted identities", "trusted_identities[identities]").with_stored(agent.trusted_identities.iter().map(ToString::to_string).collect_vec()),
        Field::buttons(html! {
            button.primary { "Save the rules" }
            @if !agent.keyless { button name="keyless" value="true" { "Save, and remove its API key" } }
        }),
    ]);
    REVOKE_GRANT_FORM: Uuid = TypedForm::new("Revoke", &REVOKE_GRANT, |grant_id| vec![
        Field::hidden("grant_id", grant_id),
        Field::danger_button("Revoke"),
    ]);
    DISABLE_USER_FORM: String = TypedForm::new("Disable", &UPDATE_USER, |sub| {
        build_reassignment_fields(sub, html! { button.danger name="status" value="disabled" { "Disable this user" } })
    });
    DISABLED_USER_FORM: String = TypedForm::new("Enable", &UPDATE_USER, |sub| {
        build_reassignment_fields(sub, html! { button { "Apply to the agents" } button name="status" value="active" { "Enable this user" } })
    });

    ADD_SERVER_FORM: () = TypedForm::new("Add a server", &ADD_MCP_SERVER, |()| append_credential_fields(vec![
        Field::text("Name, such as github", "name").required(),
        Field::text("URL", "url").required(),
        Field::classification("Its data is", "classification"),
        Field::classification("It may be sent at most", "input_classification"),
    ], "Connect"));

    CLASSIFY_SERVER_FORM: ServerView = TypedForm::with_source("Classification", &UPDATE_MCP_SERVER, &GET_MCP_SERVER, |server| vec![
        Field::hidden("name", &server.name),
        Field::guard("It may be sent at most", "current_input_classification", server.input_classification),
        Field::classification("Its data is", "classification").with_stored(server.classification),
        Field::classification("It may be sent at most", "input_classification").with_default(server.input_classification),
        Field::submit_button("Save"),
    ]);

    SERVER_CREDENTIALS_FORM: ServerView =
        TypedForm::with_source("Replace the URL and credentials", &UPDATE_MCP_SERVER, &GET_MCP_SERVER, |server| append_credential_fields(vec![
            Field::hidden("name", &server.name),
            Field::guard("URL", "current_url", &server.url),
            Field::text("URL", "url").required().with_default(&server.url),
        ], "Replace"));

    REFRESH_SERVER_FORM: ServerView = TypedForm::new("Refresh", &REFRESH_MCP_SERVER, |server| vec![
        Field::hidden("name", &server.name),
        Field::buttons(html! { button { "Check for changes now" } }),
    ]);

    AUTHORIZE_SERVER_FORM: (String, String) = TypedForm::new("Authorize", &START_MCP_AUTHORIZATION, |(name, redirect_uri)| vec![
        Field::hidden("name", name),
        Field::hidden("redirect_uri", redirect_uri),
        Field::buttons(html! { button.primary { "Authorize" } span.hint { "Register " code { (redirect_uri) } " as the client's redirect URI." } }),
    ]);

    DELETE_SERVER_FORM: ServerView = TypedForm::new("Delete", &DELETE_MCP_SERVER, |server| vec![
        Field::hidden("name", &server.name),
        Field::danger_button("Delete this server and its credentials"),
    ]);

    DECIDE_TOOL_FORM: (String, ToolView) = TypedForm::new("Decide", &DECIDE_MCP_TOOL, |(server_name, tool)| vec![
        Field::hidden("name", server_name),
        Field::hidden("tool", &tool.name),
        Field::hidden("definition_sha256", &tool.definition_sha256),
        Field::decision_buttons(html! {
            @if tool.needs_review() || tool.status == ToolStatus::Blocked { button.primary name="decision" value=(ToolDecision::Approve) { "Approve" } }
            @if tool.status != ToolStatus::Blocked { button.danger name="decision" value=(ToolDecision::Block) { "Block" } }
        }),
    ]);

    LIMIT_TOOL_FORM: (String, ToolView) = TypedForm::new("Limit", &DECIDE_MCP_TOOL, |(server_name, tool)| vec![
        Field::hidden("name", server_name),
        Field::hidden("tool", &tool.name),
        Field::classification("It may be sent at most", "input_classification").with_default(tool.input_classification),
        Field::buttons(html! { button { "Save the limit" } }),
    ]);

    ADD_POLICY_FORM: () = TypedForm::new("Add or replace a policy", &PUT_POLICY, |()| vec![
        Field::text("Name, such as large-refunds", "name").required(),
        Field::select("Mode", "mode", PolicyMode::ALL),
        Field::text_area("Cedar", "cedar"),
        Field::submit_button("Save the policy"),
    ]);

    EDIT_POLICY_FORM: Policy = TypedForm::with_source("Edit", &PUT_POLICY, &GET_POLICY, |policy| vec![
        Field::hidden("name", &policy.name),
        Field::guard("Cedar", "current_cedar", &policy.cedar),
        Field::select("Mode", "mode", PolicyMode::ALL).with_stored(policy.mode),
        Field::text_area("Cedar", "cedar").with_default(&policy.cedar),
        Field::submit_button("Save"),
    ]);

    DELETE_POLICY_FORM: Policy = TypedForm::new("Delete", &DELETE_POLICY, |policy| vec![
        Field::hidden("name", &policy.name),
        Field::danger_button("Delete this policy"),
    ]);

    EDIT_FINDING_FORM: FindingView = TypedForm::with_source("Change", &UPDATE_FINDING, &GET_FINDING, |finding| vec![
        Field::hidden("finding_id", finding.id),
        Field::select("Status", "status", &[FindingStatus::Open, FindingStatus::InProgress, FindingStatus::Resolved])
            .with_stored(finding.status),
        Field::select("Resolve as", "resolution", RequestedResolution::ALL).with_stored(finding.resolution),
        Field::select("Severity", "severity", Severity::ALL).with_stored(finding.severity),
        Field::text("Duplicate of (a finding's id)", "duplicate_of").with_stored(finding.duplicate_of),
        Field::text("Assignee", "assignee").with_stored(&finding.ownership.assignee),
        Field::text("Tracked at (URL)", "external_url").with_stored(&finding.ownership.external_url),
        Field::text_area("Note", "note"),
        Field::submit_button("Save"),
    ]);

    EDIT_FINDING_TEXT_FORM: FindingView = TypedForm::with_source("Edit the text", &UPDATE_FINDING, &GET_FINDING, |finding| vec![
        Field::hidden("finding_id", finding.id),
        Field::text("Title", "title").required().with_stored(&finding.title),
        Field::classification("Classification", "classification").with_stored(finding.classification),
        Field::text_area("Description", "description").with_stored(&finding.description),
        Field::submit_button("Save the text"),
    ]);

    LINK_CONTROLS_FORM: FindingView = TypedForm::with_source("Link to controls", &UPDATE_FINDING, &GET_FINDING, |finding| vec![
        Field::hidden("finding_id", finding.id),
        Field::checkboxes("Linked controls", "control_id[]", finding.control_ids.iter().map(|id| (id.clone(), id.clone())).collect()).with_stored(&finding.control_ids),
        Field::submit_button("Save the controls"),
    ]);

    ACCEPT_RISK_FORM: FindingView = TypedForm::with_source("Accept the risk", &UPDATE_FINDING, &GET_FINDING, |finding| vec![
        Field::hidden("finding_id", finding.id),
        Field::hidden("status", FindingStatus::Accepted),
        Field::guard("Status", "current_status", format!("{} {}", finding.status, format_value(finding.accepted_until))),
        Field::guard("Severity", "current_severity", finding.severity),
        Field::input("Until", "accepted_until", "date").required(),
        Field::text("Reason", "note").required(),
        Field::submit_button("Accept"),
    ]);

    DECIDE_CLAIMS_FORM: FindingView = TypedForm::new("Decide", &UPDATE_FINDING, |finding| vec![
        Field::hidden("finding_id", finding.id),
        Field::hidden("as_of", finding.updated_at),
        Field::buttons(html! {
            button.primary name="confirm_claim" value="true" { "Countersign" }
            button.danger name="reject_claim" value="true" { "Reject" }
        }),
    ]);

    CREATE_TICKET_FORM: Option<Uuid> = TypedForm::new("Open a ticket", &CREATE_TICKET, |finding_id| vec![
        Field::hidden("finding_id", finding_id),
        Field::text("Title", "title").required(),
        Field::select("Priority", "priority", Priority::ALL).with_default(Priority::Medium),
        Field::input("Due date (optional)", "due_at", "date"),
        Field::text("Assignee (optional)", "assignee"),
        Field::text_area("Description", "description"),
        Field::submit_button("Open the ticket"),
    ]);

    EDIT_TICKET_FORM: Ticket = TypedForm::with_source("Change", &UPDATE_TICKET, &GET_TICKET, |ticket| vec![
        Field::hidden("ticket_id", ticket.id),
        Field::select("Status", "status", TicketStatus::ALL).with_stored(ticket.status),
        Field::select("Priority", "priority", Priority::ALL).with_stored(ticket.priority),
        Field::input("Due date", "due_at", "date").with_stored(ticket.due_at.map(Time::format_date)),
        Field::text("Title", "title").required().with_stored(&ticket.title),
        Field::text("Assignee", "assignee").with_stored(&ticket.ownership.assignee),
        Field::text("Tracked at (URL)", "external_url").with_stored(&ticket.ownership.external_url),
        Field::text_area("Description", "description").with_stored(&ticket.description),
        Field::text_area("Note", "note"),
        Field::submit_button("Save"),
    ]);

    SUBMIT_EVIDENCE_FORM: Option<EvidenceDraft> = TypedForm::new("Submit evidence", &SUBMIT_EVIDENCE, |draft| vec![
        Field::hidden("files[lines]", draft.as_ref().map_or_default(|draft| draft.file_ids.clone())),
        Field::checkboxes("Controls", "control_id[]", draft.as_ref().map_or_default(|draft| draft.controls.clone()))
            .with_default(draft.as_ref().map_or_default(|draft| draft.selected_ids.clone())),
        Field::text("Title", "title").required(),
        Field::select("Proposed status", "proposed_status", ControlStatus::ALL),
        Field::text_area("Content", "content"),
        Field::text("URL (optional)", "url"),
        Field::input("Collected (optional)", "collected_at", "date"),
        Field::input("Expires (optional)", "expires_at", "date"),
        Field::classification("Classification", "classification"),
        Field::submit_button("Submit"),
    ]);

    REVIEW_EVIDENCE_FORM: Evidence = TypedForm::with_source("Review", &REVIEW_EVIDENCE, &GET_EVIDENCE, |evidence| vec![
        Field::hidden("evidence_id", evidence.id),
        Field::text("Reason (optional)", "reason"),
        Field::decision_buttons(html! {
            button.primary name="decision" value=(ReviewDecision::Accept) { "Accept" }
            button.danger name="decision" value=(ReviewDecision::Reject) { "Reject" }
        }),
    ]);

    DECIDE_APPROVAL_FORM: ApprovalView = TypedForm::with_source("Decide", &APPROVE, &GET_APPROVAL, |approval| vec![
        Field::hidden("approval_id", approval.approval_id),
        Field::text("Reason (optional)", "reason"),
        Field::decision_buttons(html! {
            button.primary { "Approve" }
            button.danger formaction={ "/console/do/" (REJECT.name) } { "Reject" }
        }),
    ]);

    TOGGLE_FRAMEWORK_FORM: Framework = TypedForm::new("Status", &UPDATE_FRAMEWORK, |framework| {
        let (status, label) = match framework.status {
            FrameworkStatus::Active => (FrameworkStatus::Inactive, "Leave it out of the score"),
            FrameworkStatus::Inactive => (FrameworkStatus::Active, "Include it in the score"),
        };
        vec![
            Field::hidden("framework_id", framework.id),
            Field::hidden("status", status),
            Field::buttons(html! { button { (label) } }),
        ]
    });

    SET_CONTROL_FORM: Control = TypedForm::with_source("Set its status", &SET_CONTROL, &GET_CONTROL, |control| vec![
        Field::hidden("control_id", &control.control_id),
        Field::select("Status", "status", ControlStatus::ALL).with_stored(control.status),
        Field::submit_button("Set"),
    ]);

    CONTROL_DETAILS_FORM: Control = TypedForm::with_source("Owner, note and review", &SET_CONTROL, &GET_CONTROL, |control| vec![
        Field::hidden("control_id", &control.control_id),
        Field::text("Owner", "owner").with_stored(&control.details.owner),
        Field::input("Review interval in days (0 for none)", "review_interval_days", "number").required().with_stored(control.details.review_interval_days.unwrap_or(0)),
        Field::text_area("Note: how it is implemented, or why it is excluded", "note").with_stored(&control.details.note),
        Field::buttons(html! {
            button.primary { "Save" }
            @if control.details.review_interval_days.is_some() { button name="mark_reviewed" value="true" { "Save and mark reviewed" } }
        }),
    ]);
    RENAME_FRAMEWORK_FORM: Framework = TypedForm::with_source("Rename", &UPDATE_FRAMEWORK, &GET_FRAMEWORK, |framework| vec![
        Field::hidden("framework_id", framework.id),
        Field::text("Name", "name").required().with_stored(&framework.name),
        Field::submit_button("Rename"),
    ]);
    REMOVE_FRAMEWORK_FORM: Framework = TypedForm::new("Remove", &REMOVE_FRAMEWORK, |framework| vec![
        Field::hidden("framework_id", framework.id),
        Field::paragraph("This is possible while none of its controls has a status, owner, note, evidence, finding or ticket."),
        Field::danger_button("Remove this framework"),
    ]);
    CREATE_PACKAGE_FORM: Vec<Framework> = TypedForm::new("Build a package", &CREATE_PACKAGE, |frameworks| vec![
        Field::choice("Framework", "framework_id", frameworks.iter().map(|framework| (framework.slug.clone(), framework.name.clone())).collect()),
        Field::input("First day (UTC)", "from", "date").required(),
        Field::input("Last day (UTC)", "to", "date").required().with_default(Clock::default().now().format_date()),
        Field::classification("Include records up to", "classification"),
        Field::submit_button("Build"),
    ]);

    TRIGGER_SCAN_FORM: () = TypedForm::new("Run a scan", &TRIGGER_SCAN, |()| vec![
        Field::text("Target: a URL or an ARN", "target").required(),
        Field::select("Type", "scan_type", ScanType::ALL),
        Field::submit_button("Scan"),
    ]);

    SCAN_SCOPE_FORM: Settings = TypedForm::with_source("Scan scope", &UPDATE_SETTINGS, &GET_SETTINGS, |settings| vec![
        Field::text_area("Targets, one per line", "scan_targets[lines]").with_stored(&settings.scan_targets),
        build_save_button(&SCAN_SCOPE_FORM),
    ]);

    DUE_DAYS_FORM: Settings = TypedForm::with_source("Due dates", &UPDATE_SETTINGS, &GET_SETTINGS, |settings| vec![
        build_due_days_field(Severity::Critical, settings.finding_due_days.critical),
        build_due_days_field(Severity::High, settings.finding_due_days.high),
        build_due_days_field(Severity::Medium, settings.finding_due_days.medium),
        build_due_days_field(Severity::Low, settings.finding_due_days.low),
        build_save_button(&DUE_DAYS_FORM),
    ]);

    PAYLOAD_RETENTION_FORM: Settings = TypedForm::with_source("Arguments", &UPDATE_SETTINGS, &GET_SETTINGS, |settings| vec![
        Field::input("Days", "payload_retention_days", "number").required().with_stored(settings.payload_retention_days),
        build_save_button(&PAYLOAD_RETENTION_FORM),
    ]);

    WEBHOOK_EVENTS_FORM: Webhook = TypedForm::new("Events and format", &PUT_WEBHOOK, |webhook| vec![
        Field::hidden("url", &webhook.url),
        Field::select("Format", "format", WebhookFormat::ALL).with_default(webhook.format.unwrap_or(WebhookFormat::Standard)),
        Field::checkboxes("Events (all of them, if none is ticked)", "events[]", AlertKind::ALL.iter().map(build_labelled_option).collect())
            .with_default(&webhook.events),
        Field::submit_button("Save the webhook"),
    ]);
    WEBHOOKS_FORM: Settings = TypedForm::with_source("Webhooks", &UPDATE_SETTINGS, &GET_SETTINGS, |settings| vec![
        Field::text_area("URLs, one per line", "webhooks[lines].url")
            .with_stored(settings.webhooks.iter().map(|webhook| &webhook.url).collect_vec()),
        Field::markup(html! { @for webhook in &settings.webhooks { details.wide {
            summary { "The secret of " (render_text(&webhook.url)) }
            div.block.code.copyable { (webhook.secret) }
        } } }),
        build_save_button(&WEBHOOKS_FORM),
    ]);
}

/// The choices that precede the form for new evidence.
#[derive(Deserialize)]
pub struct EvidenceDraft {
    pub file_ids: Vec<Uuid>,
    /// Each `control_id` that is offered first, with its label.
    pub controls: Vec<(String, String)>,
    pub selected_ids: Vec<String>,
}

/// Offers the text fields of the record `kinds`, which are none for an audit record.
pub fn render_redaction_form(context: &PageContext, record_id: Uuid, kinds: &[&str]) -> Html {
    let kinds = kinds
        .iter()
        .filter_map(|name| REGISTRY.find_kind(name).ok());
    let mut fields = kinds
        .flat_map(|kind| (kind.list_text_fields)())
        .map(String::from)
        .collect_vec();
    if fields.is_empty() {
        fields = AUDIT_RECORD_FIELDS.map(String::from).to_vec();
    }
    context.render_collapsed_form(&REDACT_FORM, &(record_id, fields))
}

fn build_reassignment_fields(sub: &str, buttons: Html) -> Vec<Field> {
    vec![
        Field::hidden("sub", sub),
        Field::markup(
            html! { label.checkbox.wide { input type="checkbox" name="stop_agents" value="true"; "Stop their agents" } },
        ),
        Field::text("New owner of their agents (optional)", "reassign_agents_to"),
        Field::decision_buttons(buttons),
    ]
}

fn build_save_button(form: &TypedForm<Settings>) -> Field {
    let title = form.definition.title;
    Field::buttons(html! { button.primary aria-label={ "Save: " (title) } { "Save" } })
}

fn build_due_days_field(severity: Severity, days: i32) -> Field {
    let name = format!("finding_due_days.{severity}");
    Field::input(&format_label(severity), &name, "number")
        .required()
        .with_stored(days)
}

/// The form of `operation` that has `title`, or its first form if `title` is `None`.
pub fn find_form(operation: &Operation, title: Option<&str>) -> Option<&'static dyn AnyForm> {
    if operation.name == REJECT.name {
        return Some(&DECIDE_APPROVAL_FORM);
    }
    FORMS.iter().copied().find(|form| {
        let definition = form.get_definition();
        definition.operation.name == operation.name
            && title.is_none_or(|title| title == definition.title)
    })
}
