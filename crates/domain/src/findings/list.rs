//! Lists findings.

use super::{
    record::{
        Finding, FindingStatus, WAITING_COUNTER, format_control_partition, format_source_group,
    },
    view::FindingView,
};
use crate::{
    findings::search::{FindingFilter, FindingSort, search_page},
    prelude::*,
    settings::{get_cached_due_days, load_settings},
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct FindingQuery {
    #[serde(flatten)]
    pub filter: FindingFilter,
    /// `created_at` (the default) lists the newest first, `severity` the highest, and `due_at` the earliest.
    pub sort: Option<FindingSort>,
    /// The pipeline applies it.
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub fields: Vec<String>,
    /// If true, each finding includes its description.
    #[serde(default)]
    pub include_description: bool,
    #[serde(flatten)]
    pub paging: Paging,
}

define_list!(FindingList { findings: FindingView, total: Option<u64> });

pub async fn list_findings(context: OperationContext, input: FindingQuery) -> Result<FindingList> {
    let filter = input.filter.normalize(&context).await?;
    let sort = input.sort.unwrap_or(FindingSort::CreatedAt);
    let has_description = input.include_description
        || input
            .fields
            .iter()
            .any(|name| name == "description" || name == "snippet");
    let load_page = async {
        if sort != FindingSort::CreatedAt || !has_list_index(&filter) {
            return Box::pin(search_page(
                &context,
                &filter,
                sort,
                has_description,
                &input.paging,
            ))
            .await;
        }
        let page = read_list_index(&context, &filter, &input.paging).await?;
        let Page { items, info } = if has_description {
            context.load_long_text(page).await?
        } else {
            page
        };
        Ok(Page {
            items,
            info: input
                .paging
                .build_page_info(Some(info.total), info.next_cursor),
        })
    };
    let (page, due_days) = try_join!(load_page, get_cached_due_days(&context))?;
    Ok(page
        .map(|finding| FindingView::new(&context, finding, due_days, has_description))
        .into())
}

/// Whether one of the table's indexes serves `filter`, at a cost that does not depend on the number of findings.
fn has_list_index(filter: &FindingFilter) -> bool {
    let remainder = FindingFilter {
        source: None,
        control_id: None,
        awaiting_countersign: false,
        ..filter.clone()
    };
    remainder.is_counted() && filter.severity.len() <= 1 && filter.status.len() <= 1
}

async fn read_list_index(
    context: &OperationContext,
    query: &FindingFilter,
    paging: &Paging,
) -> Result<Page<Finding>> {
    let filter = ListFilter::new(query.status.first(), query.severity.first());
    let control_id = &query.control_id;
    let source = query.source.as_deref();
    let matches_query = |finding: &Finding| {
        control_id
            .as_ref()
            .is_none_or(|id| finding.control_ids.contains(id))
            && (source.is_none()
                || finding
                    .origin
                    .as_ref()
                    .is_some_and(|origin| origin.source.as_deref() == source))
    };
    // Each of these filters has a counter, but a combination of them has none.
    let has_counter = usize::from(query.awaiting_countersign)
        + usize::from(source.is_some())
        + usize::from(control_id.is_some())
        == 1;
    let (group, counter_name) = match (source.map(format_source_group), control_id) {
        _ if query.awaiting_countersign => (
            context.build_waiting_query::<Finding>(),
            WAITING_COUNTER.to_owned(),
        ),
        (Some(group), _) => (context.build_group_query(&group), group),
        (_, Some(id)) => {
            return context
                .list_by_pointer(&format_control_partition(id), filter, matches_query, paging)
                .await;
        }
        _ => return context.list(filter, paging).await,
    };
    context
        .list_group(
            group,
            has_counter.then_some(&counter_name),
            filter,
            matches_query,
            paging,
        )
        .await
}

/// Returns the ids of the 20 newest overdue findings, and the number of all overdue findings.
pub async fn find_overdue_findings(context: &OperationContext) -> Result<(Vec<Uuid>, u64)> {
    let due_days = load_settings(context).await?.finding_due_days;
    let mut queries = Vec::new();
    for (severity, time_limit) in Severity::ALL
        .iter()
        .filter_map(|&severity| Some((severity, due_days.get_time_limit(severity)?)))
    {
        for status in [FindingStatus::Open, FindingStatus::InProgress] {
            let filter = ListFilter::new(Some(status), Some(severity));
            queries.extend(context.build_list_queries::<Finding>(
                filter,
                &KeyRange::before_id(Some((context.now - time_limit).to_min_uuid())),
            ));
        }
    }
    let count = context.count_items(&queries).await?;
    let (newest, _) = context
        .merge_queries(queries)
        .read_page(&Paging::first(20))
        .await?;
    let ids = newest
        .iter()
        .map(Finding::decode)
        .map_ok(|finding| finding.id)
        .try_collect()?;
    Ok((ids, count))
}
