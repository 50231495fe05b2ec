//! Reads the rows that match a filter: first the findings that the index lacks, then its segments.

use super::{
    filter::RowFilter,
    index::{IndexState, Outline, Segment, format_outline_partition, format_segment_partition},
    postings::{PostingShard, format_posting_partition, may_intersect},
    row::{Row, Term},
};
use crate::{findings::record::Finding, prelude::*};

pub const SEGMENT_CONCURRENCY: usize = 8;
/// The postings of further clauses cost more to read than they save.
const MAX_POSTING_CLAUSES: usize = 4;

pub struct IndexScan<'a> {
    context: &'a OperationContext,
    filter: &'a RowFilter,
    /// Segment rows from this id on, or in `updated_ids`, are superseded by the findings themselves.
    indexed_before_id: Uuid,
    updated_ids: HashSet<Uuid>,
}

/// A segment that may have a match, and the start of the next segment.
pub struct Candidate {
    pub outline: Outline,
    end_id: Uuid,
}

/// Returns a segment's start and a row's tag, for each row that may have one of `terms`.
async fn read_tags(context: &OperationContext, terms: &[Term]) -> Result<BTreeSet<(Uuid, u32)>> {
    let mut tags = BTreeSet::new();
    for &term in terms {
        let query = context.build_query(&format_posting_partition(term));
        let mut items = context.merge_queries([query]);
        while let Some(item) = items.next_item(1000).await? {
            let shard: PostingShard = item.parse_body()?;
            tags.extend(
                shard
                    .find_tags(term)?
                    .into_iter()
                    .map(|tag| (shard.start_id, tag)),
            );
        }
    }
    Ok(tags)
}

/// Drops the candidates in which no row can match `filter`. It reads ranges, because a segment may have been split.
async fn prune_candidates(
    context: &OperationContext,
    filter: &RowFilter,
    candidates: &mut Vec<Candidate>,
) -> Result<()> {
    let clauses = filter.clauses.iter().take(MAX_POSTING_CLAUSES);
    let clause_tags =
        try_join_all(clauses.map(|terms| read_tags(context, terms)).collect_vec()).await?;
    candidates.retain(|Candidate { outline, end_id }| {
        let range = (outline.start_id, 0)..(*end_id, 0);
        let list_tags =
            |tags: &BTreeSet<_>| tags.range(range.clone()).map(|&(_, tag)| tag).collect();
        outline.max_updated_at_millis >= filter.min_updated_at_millis
            && may_intersect(clause_tags.iter().map(list_tags))
    });
    Ok(())
}

impl<'a> IndexScan<'a> {
    /// Calls `visit` with each match that the index lacks, and returns the segments that may have others.
    pub async fn start(
        context: &'a OperationContext,
        filter: &'a RowFilter,
        mut visit: impl FnMut(&Row),
    ) -> Result<(Self, Vec<Candidate>)> {
        let mut items = context.merge_queries([context.build_query(&format_outline_partition())]);
        let mut indexed_before = Time::EPOCH;
        let mut candidates = Vec::<Candidate>::new();
        while let Some(item) = items.next_item(5000).await? {
            if IndexState::is_state_item(&item) {
                indexed_before = IndexState::decode(&item)?.indexed_before;
                continue;
            }
            let outline: Outline = item.parse_body()?;
            if let Some(previous) = candidates.last_mut() {
                previous.end_id = outline.start_id;
            }
            candidates.push(Candidate {
                outline,
                end_id: Uuid::max(),
            });
        }
        prune_candidates(context, filter, &mut candidates).await?;
        let indexed_before_id = indexed_before.to_min_uuid();
        let mut updated_ids = HashSet::new();
        let mut visit_finding = |finding: Finding| {
            let row = Row::new(&finding);
            if filter.matches(&row) {
                visit(&row);
            }
        };
        let creations = context.build_list_queries::<Finding>(
            ListFilter::default(),
            &KeyRange::from_ids(indexed_before_id, Uuid::max()),
        );
        context
            .for_each_record(creations, &mut visit_finding)
            .await?;
        let updates = context.build_change_queries::<Finding>(&KeyRange::Between(
            indexed_before.into(),
            "9".to_owned(),
        ));
        let visit_update = |finding: Finding| {
            if finding.id < indexed_before_id && updated_ids.insert(finding.id) {
                visit_finding(finding);
            }
        };
        context.for_each_record(updates, visit_update).await?;
        Ok((
            Self {
                context,
                filter,
                indexed_before_id,
                updated_ids,
            },
            candidates,
        ))
    }

    /// Calls `visit` with each match in `candidates`. It reads ranges, because a segment may have been split since `start`.
    pub async fn read_segments(
        &self,
        candidates: &[Candidate],
        mut visit: impl FnMut(&Row),
    ) -> Result<()> {
        let store = &self.context.app.store;
        for batch in candidates.chunks(SEGMENT_CONCURRENCY) {
            let build_query = |candidate: &Candidate| {
                let ids = KeyRange::from_ids(candidate.outline.start_id, candidate.end_id);
                self.context
                    .build_query(&format_segment_partition())
                    .range(ids)
            };
            let queries = batch.iter().map(build_query).collect_vec();
            for item in try_join_all(
                queries
                    .iter()
                    .map(|query| store.query_all(query))
                    .collect_vec(),
            )
            .await?
            .iter()
            .flatten()
            {
                let is_current = |row: &&Row| {
                    row.id < self.indexed_before_id && !self.updated_ids.contains(&row.id)
                };
                Segment::decode(item)?
                    .decode_rows()?
                    .iter()
                    .filter(|row| self.filter.matches(row))
                    .filter(is_current)
                    .for_each(&mut visit);
            }
        }
        Ok(())
    }
}
