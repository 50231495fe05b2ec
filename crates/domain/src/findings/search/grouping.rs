//! Counts the findings that match a filter, by one field.

use std::cmp::Reverse;

use super::{
    filter::{FindingFilter, RowFilter},
    row::{Row, Term},
    scan::IndexScan,
};
use crate::{findings::record::Finding, prelude::*};

string_enum!(GroupBy {
    RuleId,
    Source,
    Severity,
    Assignee
});

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GroupQuery {
    /// The field to count by.
    pub group_by: GroupBy,
    #[serde(flatten)]
    pub filter: FindingFilter,
    #[serde(flatten)]
    pub paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingGroups {
    /// The largest first.
    pub groups: Vec<FindingGroup>,
    /// How many findings match, in all groups.
    pub total: u64,
    pub group_count: u64,
    /// Send this as `cursor` for the next groups. Null on the last page.
    pub next_cursor: Option<String>,
}

impl From<FindingGroups> for Page<FindingGroup> {
    fn from(list: FindingGroups) -> Self {
        Self {
            items: list.groups,
            info: Paging::default().build_page_info(list.total, list.next_cursor),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingGroup {
    /// Null for the findings without one.
    pub value: Option<String>,
    pub count: u64,
}

impl GroupBy {
    fn get_value(self, finding: Finding) -> Option<String> {
        match self {
            Self::RuleId => finding.rule_id,
            Self::Source => finding.origin?.source,
            Self::Severity => Some(finding.severity.to_string()),
            Self::Assignee => finding.ownership.assignee,
        }
    }
}

pub async fn summarize_findings(
    context: OperationContext,
    input: GroupQuery,
) -> Result<FindingGroups> {
    let GroupQuery {
        group_by,
        filter,
        paging,
    } = input;
    let filter = RowFilter::new(&context, &filter.normalize(&context).await?).await?;
    // By term: the count, and one of the findings, because the index has no text.
    let mut groups = HashMap::<Term, (u64, Uuid)>::new();
    let mut add_row = |row: &Row| {
        context.raise_max_disclosed(row.classification);
        groups
            .entry(row.terms[group_by as usize])
            .or_insert((0, row.id))
            .0 += 1;
    };
    let (scan, candidates) = IndexScan::start(&context, &filter, &mut add_row).await?;
    scan.read_segments(&candidates, add_row).await?;
    let total = groups.values().map(|(count, _)| count).sum();
    let page = paging.slice(
        groups
            .into_iter()
            .sorted_by_key(|&(term, (count, _))| (Reverse(count), term))
            .collect(),
    )?;
    let sample_ids = page.items.iter().map(|(_, (_, id))| id).collect_vec();
    let samples = context.batch_get_untracked::<Finding>(&sample_ids).await?;
    let mut groups = Vec::new();
    for (&(term, (count, _)), sample) in page.items.iter().zip(samples) {
        // A sample that has changed during this request no longer has its group's value.
        if context.is_visible(&sample) && Row::new(&sample).terms[group_by as usize] == term {
            groups.push(FindingGroup {
                value: group_by.get_value(sample),
                count,
            });
        }
    }
    Ok(FindingGroups {
        groups,
        total,
        group_count: page.info.total,
        next_cursor: page.info.next_cursor,
    })
}
