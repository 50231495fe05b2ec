//! Open findings by severity and age, from counters.

use futures::future::try_join;

use super::record::{DAY_PARTITION_COUNT, Finding, FindingStatus, format_day_partition};
use crate::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct FindingSummary {
    /// Ordered by descending severity.
    pub open: Vec<AgeCounts>,
}

/// Ages are in whole days, in UTC.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgeCounts {
    pub severity: Severity,
    /// Includes the findings in progress.
    pub total: u64,
    pub in_progress: u64,
    pub under_7_days: u64,
    pub under_30_days: u64,
    pub under_90_days: u64,
    pub older: u64,
}

pub async fn count_findings_by_age(
    context: OperationContext,
    _: NoInput,
) -> Result<FindingSummary> {
    let format_start_date = |day_count: i32| (context.now - (day_count - 1) * DAY).format_date();
    let query_partition = async |shard| {
        let date_range = KeyRange::Between(format_start_date(90), "9".to_owned());
        let query = context
            .build_query(&format_day_partition(shard))
            .eventually_consistent()
            .range(date_range);
        context.query_items(query).await
    };
    let (day_items, counter) = try_join(
        try_join_all((0..DAY_PARTITION_COUNT).map(query_partition)),
        context.load_counter(Finding::KIND),
    )
    .await?;
    let build_age_counts = |&severity: &Severity| {
        let count_recent = |day_count| {
            let start_date = format_start_date(day_count);
            day_items
                .iter()
                .flatten()
                .filter(|item| item.get_sort_key().is_ok_and(|date| *date >= *start_date))
                .filter_map(|item| item.get_integer(severity.as_str()))
                .sum::<i64>()
                .max(0) as u64
        };
        let count_status = |status| counter.sum(ListFilter::new(Some(status), Some(severity)));
        let in_progress = count_status(FindingStatus::InProgress);
        let total = count_status(FindingStatus::Open) + in_progress;
        let week_count = count_recent(7);
        let month_count = count_recent(30);
        let quarter_count = count_recent(90);
        AgeCounts {
            severity,
            total,
            in_progress,
            under_7_days: week_count,
            under_30_days: month_count.saturating_sub(week_count),
            under_90_days: quarter_count.saturating_sub(month_count),
            older: total.saturating_sub(quarter_count),
        }
    };
    Ok(FindingSummary {
        open: Severity::ALL.iter().rev().map(build_age_counts).collect(),
    })
}
