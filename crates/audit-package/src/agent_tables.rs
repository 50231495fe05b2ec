//! The tables about agents, each with the controls that it supports.

use domain::{
    approvals::ApprovalStatus,
    packages::PackageView,
    recall::{Recall, RecallReport},
};
use itertools::Itertools;
use model::{classification::Classification, time::Time};
use serde::Deserialize;
use serde_json::{Value, json};
use shared::{
    Result,
    auth::{Actor, Attribution},
    engine::{ListFilter, OperationContext},
    store::KeyRange,
};
use uuid::Uuid;

use crate::{
    activity::{ACCESS_FIELDS, Activity, Fields},
    replay::Replay,
    workbook::{Table, format_label, format_minute},
};

// Each list has the `control_id`s that a table supports, separated by spaces.
const INVENTORY_CONTROLS: &str = "soc2:CC6.1 soc2:CC6.3 iso-27001:A.5.9 iso-27001:A.5.16 iso-42001:A.3.2 iso-42001:A.4.2 nist-800-53:AC-2 nist-800-53:CM-8 nist-ai-rmf:GOVERN-1.6";
const ACCESS_CONTROLS: &str = "soc2:CC6.2 soc2:CC6.3 iso-27001:A.5.18 iso-42001:A.9.2 nist-800-53:AC-2 nist-800-53:AC-6 owasp-llm:LLM06";
const ROTATION_CONTROLS: &str = "soc2:CC6.1 iso-27001:A.5.17 nist-800-53:IA-5";
const APPROVAL_CONTROLS: &str = "soc2:CC5.1 soc2:CC6.3 iso-27001:A.5.3 iso-42001:A.9.2 nist-800-53:AC-5 eu-ai-act:Art.14 owasp-llm:LLM06";
const GATEWAY_CONTROLS: &str = "soc2:CC6.1 soc2:CC7.2 iso-27001:A.8.3 iso-27001:A.8.15 iso-42001:A.6.2.8 nist-800-53:AC-3 nist-800-53:AU-12 eu-ai-act:Art.12";
const RECALL_CONTROLS: &str =
    "soc2:CC7.4 iso-27001:A.5.26 iso-42001:A.6.2.6 nist-800-53:IR-4 eu-ai-act:Art.14";

/// Names the controls of the framework `slug` or, if there is none, those of all frameworks.
fn format_caption(control_ids: &str, slug: &str) -> String {
    let own_ids = control_ids
        .split(' ')
        .filter_map(|id| id.strip_prefix(slug)?.strip_prefix(':'))
        .join(", ");
    format!(
        "Supports {} (model-labelled), subject to the auditor's judgement",
        if own_ids.is_empty() {
            control_ids.replace(' ', ", ")
        } else {
            own_ids
        }
    )
}

#[derive(Deserialize)]
struct ApprovalState {
    requested_by: Actor,
    tool: String,
    status: ApprovalStatus,
    decided: Option<Attribution>,
}

fn list_inventory(activity: &Activity) -> Vec<Value> {
    let build_row = |(id, fields): (&String, &Fields)| {
        let get_field = |name: &str| {
            fields
                .get(name)
                .map(|(_, value)| value.clone())
                .unwrap_or_default()
        };
        let levels: Vec<Classification> =
            serde_json::from_value(get_field("data_classifications")).unwrap_or_default();
        let clearance = levels.into_iter().max().unwrap_or(Classification::Internal);
        json!([
            get_field("name"),
            get_field("owner"),
            get_field("status"),
            clearance,
            get_field("capabilities"),
            get_field("approval_required"),
            id
        ])
    };
    activity.agents.iter().map(build_row).collect()
}

fn list_approvals(replay: &Replay, activity: &Activity, start: Time) -> Result<Vec<Value>> {
    let approvals = replay
        .list_records::<ApprovalState>("approval")
        .filter_ok(|(id, _)| Time::from_uuid(*id) >= start);
    let build_row = |(id, approval): (Uuid, ApprovalState)| {
        let (decided_by, decided_at) = approval
            .decided
            .map(|decided| {
                (
                    activity.format_actor(&decided.by),
                    format_minute(decided.at),
                )
            })
            .unzip();
        json!([
            format_minute(Time::from_uuid(id)),
            activity.format_agent(&approval.requested_by.id),
            approval.tool,
            format_label(approval.status),
            decided_by,
            decided_at
        ])
    };
    Ok(approvals.map_ok(build_row).try_collect()?)
}

async fn list_recalls(
    context: &OperationContext,
    package: &PackageView,
    activity: &Activity,
) -> Result<Vec<Value>> {
    let range = KeyRange::from_ids(package.from.to_min_uuid(), package.to.to_min_uuid());
    let mut rows = Vec::new();
    let visit = |recall: Recall| {
        let RecallReport {
            recall_id,
            agent_id,
            since,
            undone_count,
            left_count,
            ..
        } = recall.report;
        rows.push(json!([
            format_minute(Time::from_uuid(recall_id)),
            activity.format_agent(&agent_id.to_string()),
            format_minute(since),
            undone_count,
            left_count
        ]));
    };
    context
        .for_each_record(
            context.build_list_queries::<Recall>(ListFilter::default(), &range),
            visit,
        )
        .await?;
    rows.reverse();
    Ok(rows)
}

pub async fn build_agent_tables(
    context: &OperationContext,
    package: &PackageView,
    replay: &Replay,
    activity: &Activity,
) -> Result<Vec<Table>> {
    let recalls = list_recalls(context, package, activity).await?;
    let events = activity
        .agent_events
        .iter()
        .sorted_by_key(|event| event.at)
        .collect_vec();
    let access_changes = events
        .iter()
        .filter(|event| {
            ACCESS_FIELDS.contains(&event.field.as_str())
                && (event.old.is_some() || event.field != "status")
        })
        .map(|event| {
            let old = event.old.clone().unwrap_or("(new agent)".into());
            json!([
                format_minute(event.at),
                activity.format_agent(&event.subject),
                format_label(&event.field),
                old,
                event.new,
                activity.format_actor(&event.actor)
            ])
        });
    let rotations = events
        .iter()
        .filter(|event| event.field == "key_created_at" && event.old.is_some());
    let rotations = rotations.map(|event| {
        json!([
            format_minute(event.at),
            activity.format_agent(&event.subject),
            activity.format_actor(&event.actor)
        ])
    });
    let gateway_calls =
        activity
            .gateway_call_counts
            .iter()
            .map(|((agent_id, tool, outcome), count)| {
                let decision = match outcome.as_str() {
                    "ok" => "Allowed".to_owned(),
                    "pending_approval" => "Held for approval".to_owned(),
                    code => format!("Denied ({code})"),
                };
                json!([activity.format_agent(agent_id), tool, decision, count])
            });
    let build_table = |name, control_ids, columns, rows| Table {
        name,
        caption: format_caption(control_ids, &package.framework),
        columns,
        rows,
    };
    Ok(vec![
        build_table(
            "Agent inventory",
            INVENTORY_CONTROLS,
            &[
                ("Agent", 24),
                ("Owner", 20),
                ("Status", 10),
                ("Clearance", 13),
                ("Capabilities", 60),
                ("Needs approval for", 24),
                ("Id", 38),
            ],
            list_inventory(activity),
        ),
        build_table(
            "Changes of access",
            ACCESS_CONTROLS,
            &[
                ("Time", 17),
                ("Agent", 24),
                ("Field", 20),
                ("From", 40),
                ("To", 40),
                ("By", 24),
            ],
            access_changes.collect(),
        ),
        build_table(
            "Key rotations",
            ROTATION_CONTROLS,
            &[("Time", 17), ("Agent", 24), ("By", 24)],
            rotations.collect(),
        ),
        build_table(
            "Approvals",
            APPROVAL_CONTROLS,
            &[
                ("Requested", 17),
                ("Agent", 24),
                ("Tool", 28),
                ("Status", 12),
                ("Decided by", 24),
                ("Decided", 17),
            ],
            list_approvals(replay, activity, package.from)?,
        ),
        build_table(
            "Gateway calls",
            GATEWAY_CONTROLS,
            &[("Agent", 24), ("Tool", 32), ("Decision", 28), ("Calls", 10)],
            gateway_calls.collect(),
        ),
        build_table(
            "Recalls",
            RECALL_CONTROLS,
            &[
                ("Time", 17),
                ("Agent", 24),
                ("Undoes changes from", 20),
                ("Records undone", 16),
                ("Records left", 14),
            ],
            recalls,
        ),
    ])
}
