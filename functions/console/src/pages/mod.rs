//! The pages. To add one, write its file and add a row to `list_sections`.

mod agent_report;
mod agents;
mod alerts;
pub mod approvals;
mod audit;
mod calls;
mod changes;
mod evidence;
mod finding_list;
mod findings;
mod frameworks;
mod gateway_calls;
pub mod import_result;
pub mod inbox;
pub mod issued_key;
pub mod mcp_servers;
mod new_evidence;
mod overview;
mod packages;
mod policies;
pub mod recalls;
mod redactions;
pub mod referenced_records;
mod scans;
mod settings;
mod tickets;
mod users;

use axum::routing::{MethodRouter, get};
use shared::engine::App;

type Pages = Vec<(&'static str, MethodRouter<App>)>;

/// Each section's group, name and main operation, and the route and handler of each of its pages.
#[rustfmt::skip]
pub fn list_sections() -> Vec<(&'static str, &'static str, &'static shared::engine::Operation, Pages)> {
    vec![
        ("", "Overview", &domain::frameworks::GET_COMPLIANCE_SCORE, vec![("/", get(overview::show_overview))]),
        ("", "Inbox", &domain::findings::LIST_FINDINGS, vec![
            ("/inbox", get(inbox::show_inbox)),
            ("/approvals/{id}", get(approvals::show_approval)),
        ]),
        ("Governance", "Agents", &domain::agents::LIST_AGENTS, vec![
            ("/agents", get(agents::list_agents)),
            ("/agents/{id}", get(agents::show_agent)),
            ("/agents/{id}/report", get(agent_report::show_agent_report)),
            ("/recalls", get(recalls::list_recalls)),
            ("/recalls/{id}", get(recalls::show_recall)),
        ]),
        ("Governance", "Gateway", &domain::gateway::LIST_MCP_SERVERS, vec![
            ("/mcp-servers", get(mcp_servers::list_servers)),
            ("/mcp-servers/{name}", get(mcp_servers::show_server)),
            (mcp_servers::CALLBACK_PATH, get(mcp_servers::finish_authorization)),
            ("/policies", get(policies::list_policies)),
            ("/policies/{name}", get(policies::show_policy)),
            ("/gateway-calls", get(gateway_calls::list_gateway_calls)),
        ]),
        ("Governance", "Calls", &domain::calls::LIST_CALLS, vec![
            ("/calls", get(calls::list_calls)),
            ("/calls/{id}", get(calls::show_call)),
        ]),
        ("Security", "Findings", &domain::findings::LIST_FINDINGS, vec![
            ("/findings", get(finding_list::list_findings)),
            ("/finding-groups", get(finding_list::show_groups)),
            ("/findings/{id}", get(findings::show_finding)),
            ("/findings/{id}/controls", get(findings::show_control_links)),
        ]),
        ("Security", "Tickets", &domain::tickets::LIST_TICKETS, vec![
            ("/tickets", get(tickets::list_tickets)),
            ("/tickets/{id}", get(tickets::show_ticket)),
        ]),
        ("Security", "Scans", &domain::scans::LIST_SCANS, vec![
            ("/scans", get(scans::list_scans)),
            ("/scans/{id}", get(scans::show_scan)),
        ]),
        ("Compliance", "Frameworks", &domain::frameworks::LIST_FRAMEWORKS, vec![
            ("/frameworks", get(frameworks::list_frameworks)),
            ("/frameworks/{id}", get(frameworks::show_framework)),
            ("/controls/{id}", get(frameworks::show_control)),
        ]),
        ("Compliance", "Evidence", &domain::evidence::LIST_EVIDENCE, vec![
            ("/evidence", get(evidence::list_evidence)),
            ("/evidence/new", get(new_evidence::show_new_evidence)),
            ("/evidence/{id}", get(evidence::show_evidence)),
        ]),
        ("Compliance", "Packages", &domain::packages::LIST_PACKAGES, vec![("/packages", get(packages::list_packages))]),
        ("Administration", "Audit log", &domain::audit_log::LIST_AUDIT, vec![
            ("/audit", get(audit::show_audit_log)),
            ("/audit/{id}", get(audit::show_audit_record)),
            ("/redactions/{id}", get(redactions::show_redaction)),
        ]),
        ("Administration", "Alerts", &domain::alerts::LIST_ALERTS, vec![("/alerts", get(alerts::list_alerts))]),
        ("Administration", "Users", &domain::users::LIST_USERS, vec![("/users", get(users::list_users))]),
        ("Administration", "Settings", &domain::settings::GET_SETTINGS, vec![("/settings", get(settings::show_settings))]),
    ]
}
