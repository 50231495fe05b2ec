//! What an agent read, changed, was denied and set in motion during a period, from its audit records.

mod activity;

use activity::{Activity, MAX_LISTED_COUNT};
pub use activity::{AgentActivityReport, ChangedRecord, NamedRecord, OperationCount, ReadGroup};

use crate::{agents::Agent, prelude::*};

/// The callees whose later activity is reported.
const MAX_CALLEE_COUNT: usize = 20;
const MAX_CALLEE_LISTED_COUNT: usize = 10;

define_operations! {
    AGENT_REPORT: ReportQuery => AgentReport =
        Operation::read("agent_report", build_report,
            "Report what an agent read, changed and was denied, which agents it called, and what they did next.")
            .get("/agents/{agent_id}/report");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReportQuery {
    pub agent_id: Uuid,
    /// Defaults to a day before `until`.
    pub since: Option<Time>,
    /// Defaults to now.
    pub until: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgentReport {
    pub since: Time,
    pub until: Time,
    #[serde(flatten)]
    pub activity: AgentActivityReport,
    /// The agents that it called, in the order of its first call to each.
    pub called: Vec<CalledAgent>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CalledAgent {
    pub agent_id: Uuid,
    pub name: String,
    pub call_count: u64,
    pub first_called_at: Time,
    /// What it did from then until `until`. Null after the first 20 agents.
    pub next: Option<AgentActivityReport>,
}

async fn build_report(context: OperationContext, input: ReportQuery) -> Result<AgentReport> {
    let until = input.until.unwrap_or(context.now + SECOND);
    let since = input.since.unwrap_or(until - DAY);
    if until <= since {
        bail_invalid!("since", "must be before `until`");
    }
    let agent = context
        .fetch_visible::<Agent>("agent_id", input.agent_id)
        .await?;
    let mut activity = Activity::load(&context, agent.id, since..until).await?;
    let mut called = Vec::new();
    for (agent_id, (call_count, first_called_at)) in activity.take_callees() {
        let callee: Agent = context.fetch_referenced(agent_id).await?;
        let mut next = None;
        if called.len() < MAX_CALLEE_COUNT {
            let activity = Activity::load(&context, agent_id, first_called_at..until).await?;
            next = Some(
                activity
                    .into_report(&context, &callee, MAX_CALLEE_LISTED_COUNT)
                    .await?,
            );
        }
        called.push(CalledAgent {
            agent_id,
            name: callee.name,
            call_count,
            first_called_at,
            next,
        });
    }
    let activity = activity
        .into_report(&context, &agent, MAX_LISTED_COUNT)
        .await?;
    Ok(AgentReport {
        since,
        until,
        activity,
        called,
    })
}
