//! Tells the sender which findings a report left open, and how to resolve them.

use model::observation::Series;

use super::plan::Plan;
use crate::{
    assessments::Assessment,
    findings::{DedupEntry, list_series},
    prelude::*,
};

/// Bounds the cost of counting the findings of series that a report does not cover.
const MAX_COUNTED_SERIES: usize = 10;
const MAX_COUNTED_ENTRIES: usize = 2000;

pub async fn list_plan_notes(
    context: &OperationContext,
    assessment: &Assessment,
    plan: &Plan,
) -> Result<Vec<String>> {
    let Some(source) = assessment
        .source
        .as_deref()
        .filter(|_| !plan.complete_series.is_empty())
    else {
        return Ok(Vec::new());
    };
    let mut records = list_series(context, source).await?;
    records.retain(|record| record.source == source);
    let mut notes = Vec::new();
    if records.iter().any(|record| {
        record.newest_id > assessment.id && plan.complete_series.contains(&record.series)
    }) {
        notes.push("A report of this source that started later takes precedence, so this one resolved nothing that both cover.".to_owned());
    }
    // The other jobs of a matrix are expected to be absent.
    let is_tool_absent = |series: &&Series| {
        let mut same_tool = plan
            .complete_series
            .iter()
            .filter(|complete| complete.tool == series.tool);
        same_tool.all(|complete| complete.category.is_empty() && complete != *series)
    };
    for series in records
        .iter()
        .map(|record| &record.series)
        .filter(is_tool_absent)
        .take(MAX_COUNTED_SERIES)
    {
        let query = context.build_query(&DedupEntry::format_partition(Some(source), series));
        let (items, next_key) = context
            .app
            .store
            .query_page(&query, Some(MAX_COUNTED_ENTRIES), None)
            .await?;
        let entries = items
            .iter()
            .map(ItemExt::parse_body::<DedupEntry>)
            .collect::<Result<Vec<_>>>()?;
        let count = entries
            .iter()
            .filter(|entry| entry.is_unresolved && !entry.is_hidden_from(&context.caller))
            .count();
        let Series { tool, category } = series;
        if count > 0 && !tool.is_empty() {
            let bound = if next_key.is_some() { "At least " } else { "" };
            let category = if category.is_empty() {
                String::new()
            } else {
                format!(" and the option `category` set to {category:?}")
            };
            notes.push(format!("{bound}{} of {tool} left open, because this report does not cover that series. {}{category}.", format_count(count), format_advice(tool)));
        }
    }
    for (tool, &count) in &plan.uncategorized_counts {
        notes.push(format!("{} of {tool} left open, because they have no category and may belong to another. {}, and no `category`.", format_count(count), format_advice(tool)));
    }
    if plan.foreign_count > 0 {
        notes.push(format!(
            "{} left open, because only another importer has reported them. To resolve them, have that importer send the report, or update them directly.",
            format_count(plan.foreign_count)
        ));
    }
    Ok(notes)
}

fn format_count(count: usize) -> String {
    format!(
        "{count} {}",
        if count == 1 { "finding" } else { "findings" }
    )
}

fn format_advice(tool: &str) -> String {
    format!("To resolve them, import again with `--tool {tool:?}` (the option `tool`)")
}
