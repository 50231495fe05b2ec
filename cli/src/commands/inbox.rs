//! `countersign inbox`.

use std::collections::HashMap;

use domain::{
    agents::AgentQuery,
    approvals::ApprovalStatus,
    evidence::{EvidenceQuery, EvidenceStatus, LIST_EVIDENCE},
    findings::{FindingFilter, FindingQuery, LIST_FINDINGS},
};

use super::{agent::list_agents, approvals::list_approvals, finding::format_claim, prelude::*};
use crate::client::ApiError;

#[derive(Args)]
pub struct InboxCommand {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct InboxRow {
    kind: &'static str,
    id: Uuid,
    since: Time,
    by: String,
    summary: String,
}

impl InboxCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let paging = Paging::first(MAX_PAGE_ITEMS);
        let filter = FindingFilter {
            awaiting_countersign: true,
            ..FindingFilter::default()
        };
        let finding_query = FindingQuery {
            filter,
            paging: paging.clone(),
            ..FindingQuery::default()
        };
        let evidence_query = EvidenceQuery {
            status: Some(EvidenceStatus::Pending),
            control_id: None,
            paging,
        };
        let list_readable_approvals = async {
            match list_approvals(&client, ApprovalStatus::Pending).await {
                // Members and auditors cannot read approvals.
                Err(error) if ApiError::is_permission_denied(&error) => Ok(Vec::new()),
                result => result,
            }
        };
        let (claims, evidence, approvals) = futures::try_join!(
            client.list_all(&LIST_FINDINGS, &finding_query),
            client.list_all(&LIST_EVIDENCE, &evidence_query),
            list_readable_approvals,
        )?;
        if self.json {
            return print_line(
                json!({ "claims": claims, "evidence": evidence, "approvals": approvals }),
            );
        }
        let mut rows = Vec::new();
        for finding in &claims {
            rows.extend(finding.claims.iter().map(|claim| InboxRow {
                kind: "claim",
                id: finding.id,
                since: claim.made.at,
                by: claim.made.by.id.clone(),
                summary: format!("{}: {}", format_claim(finding, claim), finding.title),
            }));
        }
        let newest_claim_at = rows.iter().map(|row| row.since).max();
        rows.extend(evidence.into_iter().map(|evidence| InboxRow {
            kind: "evidence",
            id: evidence.id,
            since: evidence.created_at,
            by: evidence.submitted_by.id,
            summary: format!(
                "{} is {}: {}",
                evidence.control_id, evidence.proposed_status, evidence.title
            ),
        }));
        rows.extend(approvals.into_iter().map(|approval| InboxRow {
            kind: "approval",
            id: approval.approval_id,
            since: approval.created_at,
            by: approval.agent_id,
            summary: approval.tool,
        }));
        if rows.is_empty() {
            return print_line("Nothing is pending.");
        }
        let agents = list_agents(&client, AgentQuery::default()).await?;
        let names: HashMap<_, _> = agents
            .into_iter()
            .map(|agent| (agent.id.to_string(), agent.name))
            .collect();
        rows.iter_mut()
            .for_each(|row| row.by = names.get(&row.by).unwrap_or(&row.by).clone());
        rows.sort_by_key(|row| row.since);
        print_line(format_table(
            &rows,
            &columns!(InboxRow: kind, id, since, by, summary),
        ))?;
        if let Some(as_of) = newest_claim_at {
            print_line(format!(
                "\nTo countersign all of a finding's claims: countersign finding update ID --confirm-claim --as-of {as_of}"
            ))?;
        }
        Ok(())
    }
}
