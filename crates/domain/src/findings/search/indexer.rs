//! The job that adds created and updated findings to the segments. Each step is idempotent.

use shared::{
    engine::jobs::{LEASE_DURATION, run_steps},
    paging::count_within_bytes,
    store::tables::BY_CHANGE,
};

use super::{
    index::{IndexState, Outline, Segment, format_outline_partition},
    row::Row,
};
use crate::{findings::record::Finding, prelude::*};

const MAX_SEGMENT_ROW_COUNT: usize = 512;
/// Keeps a segment within an item, even if no term repeats.
const MAX_SEGMENT_TERM_COUNT: usize = 16_000;
const STEP_FINDING_COUNT: usize = 2000;
/// Almost every write reaches the indexes within the first delay, and every one within the second.
const FIRST_PASS_DELAY: SignedDuration = SignedDuration::from_secs(5);
const SECOND_PASS_DELAY: SignedDuration = SignedDuration::from_mins(2);
const RUN_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

impl RecordKind for IndexState {
    const ON_DUE: OnDue = OnDue::Run(|app, system, _| {
        Box::pin(run_steps(
            app,
            system,
            AuditContext::new("index_findings"),
            run_step,
        ))
    });
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

/// Schedules the job for a new, upgraded or restored organisation, or after it has reached its attempt limit.
pub async fn ensure_index(context: &OperationContext) -> Result<()> {
    match context
        .find_unchecked::<IndexState>(IndexState::KIND)
        .await?
    {
        Some(state) if context.now - state.run_at < DAY => Ok(()),
        state => context.put(&IndexState {
            run_at: context.now + RUN_INTERVAL,
            ..state.unwrap_or_default()
        }),
    }
}

async fn run_step(context: OperationContext, holds_lease: bool) -> Result<bool> {
    let mut state: IndexState = context.fetch_referenced(IndexState::KIND).await?;
    if state.run_at > context.now && !holds_lease {
        return Ok(false);
    }
    let first_pass_end = context.now - FIRST_PASS_DELAY;
    let second_pass_end = context.now - SECOND_PASS_DELAY;

    let mut has_more = true;
    // The first pass waits for the second to catch up, so that a backlog is read only once.
    let second_pass = state.settled_before..second_pass_end;
    state.settled_before = index_period(&context, &mut state, second_pass).await?;
    state.indexed_before = state.indexed_before.max(state.settled_before);
    if state.settled_before >= second_pass_end {
        let period = state.indexed_before..first_pass_end;
        state.indexed_before = index_period(&context, &mut state, period).await?;
        has_more = state.indexed_before < first_pass_end;
    }
    state.run_at = context.now
        + if has_more {
            LEASE_DURATION
        } else {
            RUN_INTERVAL
        };
    context.put(&state).map(|()| has_more)
}

/// Indexes the findings that were created or updated in a start of `period`. Returns the end of that start.
async fn index_period(
    context: &OperationContext,
    state: &mut IndexState,
    period: Range<Time>,
) -> Result<Time> {
    if period.is_empty() {
        return Ok(period.start);
    }
    let ids = KeyRange::from_ids(period.start.to_min_uuid(), period.end.to_min_uuid());
    let creations = context
        .build_list_queries::<Finding>(ListFilter::default(), &ids)
        .into_iter()
        .map(Query::ascending);
    let updates = context.build_change_queries::<Finding>(&KeyRange::Between(
        period.start.into(),
        period.end.into(),
    ));
    let (created, updated) = try_join!(
        read_feed(context, creations.collect(), |item| Ok(Time::from_uuid(
            item.get_string("id")?.parse().map_err(Error::internal)?
        ))),
        read_feed(context, updates, |item| item
            .get_string(BY_CHANGE.sort_key)?
            .split('#')
            .next()
            .unwrap_or_default()
            .parse()
            .map_err(Error::internal)),
    )?;
    let end = [created.1, updated.1]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(period.end);
    let mut rows = BTreeMap::new();
    for finding in created.0.iter().chain(&updated.0) {
        state.add_choices(finding);
        rows.insert(finding.id, Row::new(finding));
    }
    while let Some((&last_id, _)) = rows.last_key_value() {
        let stage = |context| stage_segment(context, last_id, &rows);
        let lowest_id = context
            .app
            .run_transaction(&context.caller, &AuditContext::new("index_findings"), stage)
            .await?;
        drop(rows.split_off(&lowest_id));
    }
    Ok(end)
}

/// Reads about `STEP_FINDING_COUNT` findings, and all that share the last one's time. Also returns the time of the next.
async fn read_feed(
    context: &OperationContext,
    queries: Vec<Query>,
    get_time: fn(&Item) -> Result<Time>,
) -> Result<(Vec<Finding>, Option<Time>)> {
    let mut items = context.merge_queries(queries);
    let mut findings = Vec::new();
    let mut last_time = Time::EPOCH;
    while let Some(item) = items.next_item(STEP_FINDING_COUNT / 4).await? {
        let time = get_time(&item)?;
        if findings.len() >= STEP_FINDING_COUNT && time > last_time {
            return Ok((findings, Some(time)));
        }
        last_time = time;
        findings.push(Finding::decode(&item)?);
    }
    Ok((findings, None))
}

/// Merges into the segment of `id` those of `rows` that belong to it, and splits it if it is full. Returns the lowest merged id.
async fn stage_segment(
    context: OperationContext,
    id: Uuid,
    rows: &BTreeMap<Uuid, Row>,
) -> Result<Uuid> {
    let ids = KeyRange::Between(Uuid::nil().to_string(), id.to_string());
    let query = context
        .build_query(&format_outline_partition())
        .range(ids)
        .descending();
    let outline = context.merge_queries([query]).next_item(1).await?;
    let start_id = outline
        .map(|item| item.parse_body::<Outline>())
        .transpose()?
        .map_or_default(|outline| outline.start_id);
    let stored = context.find_unchecked::<Segment>(start_id).await?;
    let old_rows = stored
        .map(|segment| segment.decode_rows())
        .transpose()?
        .unwrap_or_default();
    let new_rows = rows
        .range(start_id..)
        .rev()
        .map(|(_, row)| row)
        .collect_vec();
    // With the stored rows, these fill at most five segments, whose items fit a transaction.
    let term_counts = new_rows.iter().map(|row| {
        row.terms
            .len()
            .max(MAX_SEGMENT_TERM_COUNT.div_ceil(MAX_SEGMENT_ROW_COUNT))
    });
    let count = count_within_bytes(2 * MAX_SEGMENT_TERM_COUNT, term_counts);
    let lowest_id = new_rows[count - 1].id;
    let merged: BTreeMap<_, _> = old_rows
        .iter()
        .chain(new_rows.into_iter().take(count))
        .map(|row| (row.id, row.clone()))
        .collect();
    let merged = merged.into_values().collect_vec();
    let mut remaining = if merged == old_rows {
        &[]
    } else {
        merged.as_slice()
    };
    while let Some(first) = remaining.first() {
        let segment_start = if remaining.len() == merged.len() {
            start_id
        } else {
            first.id
        };
        let term_counts = remaining
            .iter()
            .take(MAX_SEGMENT_ROW_COUNT)
            .map(|row| row.terms.len());
        let (segment_rows, rest) =
            remaining.split_at(count_within_bytes(MAX_SEGMENT_TERM_COUNT, term_counts));
        context.put(&Segment::new(segment_start, segment_rows)?)?;
        remaining = rest;
    }
    Ok(lowest_id)
}
