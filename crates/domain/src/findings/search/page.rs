//! One sorted page of the findings that match a filter.

use shared::{
    page_selector::{PageSelector, SortKey},
    paging::MAX_PAGE_BYTES,
};

use super::{
    filter::{FindingFilter, RowFilter},
    index::Outline,
    row::Row,
    scan::{Candidate, IndexScan, SEGMENT_CONCURRENCY},
};
use crate::{
    findings::record::{Finding, FindingStatus},
    prelude::*,
};

string_enum!(FindingSort {
    CreatedAt,
    Severity,
    DueAt
});

impl FindingSort {
    /// For each `severity`, the keys are in the order of the ids, or in the reverse order.
    fn build_key(self, filter: &RowFilter, id: Uuid, severity: Severity) -> SortKey {
        match self {
            Self::CreatedAt => SortKey::newest_first(0, id),
            Self::Severity => SortKey::newest_first(-(severity as i64), id),
            Self::DueAt => SortKey::oldest_first(
                filter
                    .compute_due_time(id, severity)
                    .map_or(i64::MAX, Time::as_millis),
                id,
            ),
        }
    }

    /// The lowest and highest possible key, for each severity that the segment has.
    fn list_key_ranges(self, filter: &RowFilter, outline: &Outline) -> Vec<(SortKey, SortKey)> {
        let build_range = |&severity| {
            let [first, last] =
                [outline.start_id, outline.last_id].map(|id| self.build_key(filter, id, severity));
            (first.min(last), first.max(last))
        };
        outline.severities.iter().map(build_range).collect()
    }
}

/// `filter` must be normalized. A search for words skips the segments that cannot change its page, and then has no total.
pub async fn search_page(
    context: &OperationContext,
    filter: &FindingFilter,
    sort: FindingSort,
    has_description: bool,
    paging: &Paging,
) -> Result<Page<Finding, Option<u64>>> {
    let row_filter = &RowFilter::new(context, filter).await?;
    let mut selector = PageSelector::new(paging)?;
    let add_row = |selector: &mut PageSelector<(SortKey, Uuid)>, row: &Row| {
        context.raise_max_disclosed(row.classification);
        let key = sort.build_key(row_filter, row.id, row.severity);
        selector.add(key, (key, row.id));
    };
    let (scan, candidates) =
        IndexScan::start(context, row_filter, |row| add_row(&mut selector, row)).await?;
    let may_skip = filter.query.is_some() || filter.is_counted();
    let candidates = candidates.into_iter().map(|candidate| {
        (
            sort.list_key_ranges(row_filter, &candidate.outline),
            candidate,
        )
    });
    let mut remaining = candidates
        .sorted_by_key(|(ranges, _)| ranges.iter().min().copied())
        .collect_vec()
        .into_iter();
    let mut skipped_count = 0;
    // The first segments often fill the page, so the batches start small.
    for batch_size in (0..).map(|batch_index| SEGMENT_CONCURRENCY.min(1 + batch_index)) {
        let is_needed = |(ranges, _): &(Vec<(SortKey, SortKey)>, Candidate)| {
            let is_needed = !may_skip
                || ranges
                    .iter()
                    .any(|&(min, max)| selector.may_select(min, max));
            skipped_count += usize::from(!is_needed);
            is_needed
        };
        let batch = remaining
            .by_ref()
            .filter(is_needed)
            .take(batch_size)
            .map(|(_, candidate)| candidate)
            .collect_vec();
        if batch.is_empty() {
            break;
        }
        scan.read_segments(&batch, |row| add_row(&mut selector, row))
            .await?;
    }
    let Page {
        items: entries,
        info,
    } = selector.into_page(|_| 0);
    let total = match skipped_count {
        0 => Some(info.total),
        _ if filter.is_counted() => Some(count_findings(context, filter).await?),
        _ => None,
    };
    let mut page = Page {
        items: Vec::new(),
        info: paging.build_page_info(total, info.next_cursor),
    };
    let mut byte_count = 0;
    for entries in entries.chunks(50) {
        let ids = entries.iter().map(|(_, id)| id).collect_vec();
        for (finding, (key, _)) in context
            .batch_get_untracked::<Finding>(&ids)
            .await?
            .into_iter()
            .zip(entries)
        {
            byte_count += serde_json::to_string(&finding)?.len()
                + if has_description {
                    finding.description.len()
                } else {
                    0
                };
            // An index can lag, so each finding is checked again as it is stored.
            if row_filter.matches(&Row::new(&finding)) {
                context.disclose_record(&finding);
                page.items.push(finding);
            }
            if byte_count > MAX_PAGE_BYTES {
                page.info.next_cursor = Some(key.format_cursor());
                return Ok(page);
            }
        }
    }
    Ok(page)
}

async fn count_findings(context: &OperationContext, filter: &FindingFilter) -> Result<u64> {
    let counter = context.load_counter(Finding::KIND).await?;
    let statuses = FindingStatus::ALL
        .iter()
        .filter(|status| filter.status.is_empty() || filter.status.contains(status));
    let severities = Severity::ALL
        .iter()
        .filter(|severity| filter.severity.is_empty() || filter.severity.contains(severity));
    let cells = statuses.cartesian_product(severities);
    Ok(cells
        .map(|(status, severity)| {
            counter.sum(ListFilter {
                status: Some(status.as_str()),
                rank: Some(severity.as_str()),
            })
        })
        .sum())
}
