//! Recall: stops an agent, then undoes its changes in a resumable job.

mod job;
mod reports;

use job::{CountMarker, MAX_ENTRY_COUNT, run_dry_run};
pub use job::{Recall, RecallEntry, RecallReport, RecallStatus, find_recall_of};
pub use reports::{RecallId, RecallList, RecallQuery};
use reports::{add_titles, get_recall, list_recalls, load_page};
use shared::{auth::Principal, engine::poll_until};

use crate::{
    agents::Agent,
    external_calls::{ExternalCalls, load_external_calls},
    prelude::*,
};

define_operations! {
    RECALL_AGENT: NewRecall => RecallReport =
        Operation::update("recall_agent", recall_agent,
            "Flag an agent and revoke its keys immediately, then undo its changes from `since` on.")
            .post("/agents/{agent_id}/recall")
            .post_commit(wait_for_recall);
    LIST_RECALLS: RecallQuery => RecallList =
        Operation::read("list_recalls", list_recalls,
            "List recalls, newest first, without their entries.")
            .get("/recalls");
    GET_RECALL: RecallId => RecallReport =
        Operation::read("get_recall", get_recall,
            "Get a page of a recall's report.")
            .get("/recalls/{recall_id}");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Recall>()
        .with_kind::<CountMarker>()
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewRecall {
    pub agent_id: Uuid,
    /// Undo the agent's changes at and after this time.
    pub since: Time,
    /// Keep its changes at and after this time.
    pub until: Option<Time>,
    /// Keep its changes to these records, by the `id` in a dry run's entries.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub except_ids: Vec<Uuid>,
    /// Only report what a recall would do.
    #[serde(default)]
    pub dry_run: bool,
    /// For a dry run: the `next_cursor` of its previous page.
    #[schemars(length(max = 100), extend("x-token" = true))]
    pub cursor: Option<String>,
}

async fn recall_agent(context: OperationContext, input: NewRecall) -> Result<RecallReport> {
    let NewRecall {
        agent_id,
        since,
        until,
        except_ids,
        dry_run,
        cursor,
    } = input;
    if since > context.now + MINUTE {
        bail_invalid!("since", "must not be in the future");
    }
    if until.is_some_and(|until| until <= since) {
        bail_invalid!("until", "must be after `since`");
    }
    let skip_count = cursor
        .map_or(Some(0), |cursor| cursor.parse().ok())
        .ok_or_else(|| Error::invalid("cursor", "must be the `next_cursor` of a dry run"))?;

    let mut agent: Agent = context.fetch_for_response("agent_id", agent_id).await?;
    let report = RecallReport {
        recall_id: context.generate_id(),
        agent_id,
        since,
        until,
        except_ids: except_ids.into_iter().map(String::from).collect(),
        dry_run,
        status: RecallStatus::Running,
        undone: vec![],
        undone_count: 0,
        left: vec![],
        left_count: 0,
        not_undone: ExternalCalls::default(),
        next_cursor: None,
    };
    let recall = Recall {
        report,
        reached: None,
        resume_at: Some(context.now),
        skip_count,
    };
    if dry_run {
        let system =
            OperationContext::new(&context.app, &context.caller.delegate_to(Principal::System));
        let (mut report, not_undone) = try_join!(
            run_dry_run(&system, recall),
            load_external_calls(&context, agent_id, since..until.unwrap_or(Time::MAX))
        )?;
        let end = skip_count + MAX_ENTRY_COUNT as u64;
        report.next_cursor =
            (report.undone_count.max(report.left_count) > end).then(|| end.to_string());
        return add_titles(
            &context,
            RecallReport {
                not_undone,
                ..report
            },
        )
        .await;
    }
    agent.stop(&context)?;
    context.put(&agent)?;
    context.put(&recall)?;
    Ok(recall.report)
}

async fn wait_for_recall(context: OperationContext, report: RecallReport) -> Result<RecallReport> {
    if report.dry_run {
        return Ok(report);
    }
    let fetch_recall =
        async |context: OperationContext| context.fetch_referenced(report.recall_id).await;
    let recall = poll_until(&context, fetch_recall, Recall::is_second_pass).await?;
    load_page(&context, recall.report, None).await
}
