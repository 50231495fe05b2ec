//! Lists recalls, and reads the pages of their reports.

use super::job::{
    CountMarker, MAX_ENTRY_COUNT, Recall, RecallEntry, RecallReport, format_recall_group,
};
use crate::{external_calls::load_external_calls, prelude::*};

/// Sorts before the key of every `CountMarker`.
const FIRST_MARKER_CURSOR: &str = "a";

define_list!(RecallList {
    recalls: RecallReport
});

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct RecallQuery {
    /// Only this agent's recalls.
    pub agent_id: Option<Uuid>,
    #[serde(flatten)]
    pub paging: Paging,
}

pub async fn list_recalls(context: OperationContext, input: RecallQuery) -> Result<RecallList> {
    let filter = ListFilter::default();
    let page = match input.agent_id {
        Some(id) => {
            let group = context.build_group_query(&format_recall_group(id));
            context
                .list_group(group, None, filter, |_| true, &input.paging)
                .await?
        }
        None => context.list(filter, &input.paging).await?,
    };
    let summarize = |recall: Recall| RecallReport {
        undone: Vec::new(),
        left: Vec::new(),
        ..recall.report
    };
    Ok(page.map(summarize).into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecallId {
    pub recall_id: Uuid,
    /// The `next_cursor` of the previous page.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub cursor: Option<String>,
}

pub async fn get_recall(context: OperationContext, input: RecallId) -> Result<RecallReport> {
    let recall: Recall = context
        .fetch_for_response("recall_id", input.recall_id)
        .await?;
    load_page(&context, recall.report, input.cursor).await
}

/// The first page has the entries of `report`, and the others those of its markers.
pub async fn load_page(
    context: &OperationContext,
    mut report: RecallReport,
    cursor: Option<String>,
) -> Result<RecallReport> {
    let Some(cursor) = cursor else {
        let has_more = report.undone_count.max(report.left_count) > MAX_ENTRY_COUNT as u64;
        report.next_cursor = has_more.then(|| FIRST_MARKER_CURSOR.to_owned());
        let end =
            (Time::from_uuid(report.recall_id) + MINUTE).min(report.until.unwrap_or(Time::MAX));
        report.not_undone =
            load_external_calls(context, report.agent_id, report.since..end).await?;
        return add_titles(context, report).await;
    };
    let query = context
        .build_query(&format!("{}#{}", CountMarker::KIND, report.recall_id))
        .range(KeyRange::Between(format!("{cursor}!"), "~".to_owned()));
    let items = context
        .merge_queries([query])
        .take_items(MAX_ENTRY_COUNT + 1)
        .await?;
    (report.undone, report.left) = Default::default();
    for item in items.iter().take(MAX_ENTRY_COUNT) {
        let CountMarker { id, detail } = item.parse_body()?;
        let (_, list_name, kind, id) = id.splitn(4, '#').collect_tuple().unwrap_or_default();
        let entries = if list_name == "undone" {
            &mut report.undone
        } else {
            &mut report.left
        };
        entries.push(RecallEntry {
            kind: kind.to_owned(),
            id: id.to_owned(),
            title: String::new(),
            detail,
        });
        report.next_cursor =
            (items.len() > MAX_ENTRY_COUNT).then(|| format!("{list_name}#{kind}#{id}"));
    }
    add_titles(context, report).await
}

pub async fn add_titles(
    context: &OperationContext,
    mut report: RecallReport,
) -> Result<RecallReport> {
    let entries = report
        .undone
        .iter_mut()
        .chain(&mut report.left)
        .collect_vec();
    let keys = entries
        .iter()
        .map(|entry| (entry.kind.clone(), entry.id.clone()))
        .collect_vec();
    for (entry, title) in entries.into_iter().zip(context.load_titles(&keys).await?) {
        entry.title = title;
    }
    Ok(report)
}
