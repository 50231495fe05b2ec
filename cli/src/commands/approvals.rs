//! `countersign approvals`.

use std::collections::{HashMap, hash_map::Entry};

use domain::{
    agents::{AgentId, GET_AGENT},
    approvals::*,
};
use shared::auth::AgentStatus;

use super::prelude::*;

#[derive(Args)]
pub struct ApprovalsCommand {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List approvals, newest first (the default)
    List {
        /// pending, approved, completed, failed, rejected, expired or cancelled
        #[arg(long, default_value = "pending")]
        status: ApprovalStatus,
    },
    /// Show an approval, with all of its arguments
    Show { id: Uuid },
    /// Approve the call, which then runs once; the agent must repeat a gateway call
    Approve(Decision),
    /// Reject the call
    Reject(Decision),
}

#[derive(Args)]
struct Decision {
    id: Uuid,
    /// Shown to the agent
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Serialize)]
struct ApprovalWithAgent {
    #[serde(flatten)]
    approval: ApprovalView,
    agent_name: String,
    /// An approved call fails unless its agent is active.
    agent_status: AgentStatus,
}

impl ApprovalsCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let send_decision = async |operation, Decision { id, reason }| {
            let decision = ApprovalDecision {
                approval_id: id,
                reason,
            };
            client.call(operation, &decision).await
        };
        let approval = match self.action.unwrap_or(Action::List {
            status: ApprovalStatus::Pending,
        }) {
            Action::List { status } => return print_approvals(&client, status, self.json).await,
            Action::Show { id: approval_id } => {
                let approval = client
                    .call(&GET_APPROVAL, &ApprovalId { approval_id })
                    .await?;
                if !self.json {
                    return print_fields(json!(join_agents(&client, vec![approval]).await?[0]));
                }
                approval
            }
            Action::Approve(decision) => send_decision(&APPROVE, decision).await?,
            Action::Reject(decision) => send_decision(&REJECT, decision).await?,
        };
        if self.json {
            return print_line(json!(approval));
        }
        print_fields(json!(approval))
    }
}

pub async fn list_approvals(client: &Client, status: ApprovalStatus) -> Result<Vec<ApprovalView>> {
    let query = ApprovalQuery {
        status: Some(status),
        paging: Paging::first(MAX_PAGE_ITEMS),
    };
    client.list_all(&LIST_APPROVALS, &query).await
}

async fn print_approvals(client: &Client, status: ApprovalStatus, is_json: bool) -> Result<()> {
    let approvals = list_approvals(client, status).await?;
    if is_json {
        return print_line(json!({ "total": approvals.len(), "approvals": approvals }));
    }
    if approvals.is_empty() {
        return print_line(format!("No approval is {status}."));
    }
    let columns = columns!(ApprovalWithAgent:
        approval.approval_id, approval.agent_id, agent_name, agent_status, approval.tool,
        approval.created_at, approval.arguments
    );
    print_line(format_table(
        &join_agents(client, approvals).await?,
        &columns,
    ))
}

async fn join_agents(
    client: &Client,
    approvals: Vec<ApprovalView>,
) -> Result<Vec<ApprovalWithAgent>> {
    let mut agents = HashMap::new();
    let mut rows = Vec::new();
    for approval in approvals {
        let agent_id = approval.agent_id.parse()?;
        let agent = match agents.entry(agent_id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(client.call(&GET_AGENT, &AgentId { agent_id }).await?)
            }
        };
        rows.push(ApprovalWithAgent {
            approval,
            agent_name: agent.name.clone(),
            agent_status: agent.status,
        });
    }
    Ok(rows)
}
