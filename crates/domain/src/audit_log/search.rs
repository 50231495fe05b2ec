//! Finds audit records, newest first: an index selects the candidates, and a filter checks each one.

use shared::{
    audit::{
        CREATED_ID_ATTRIBUTE, ChangeScope, build_shard_queries, build_shard_query,
        format_actor_key, format_history_partition, format_policy_history_id, load_audit_items,
    },
    paging::MAX_PAGE_BYTES,
    store::{
        MergedQuery,
        tables::{BY_ACTOR, BY_SESSION, BY_SUBJECT},
    },
};

use crate::{
    frameworks::{ControlStates, format_bucket_id},
    prelude::*,
};

pub const ALL_IDS: Range<Uuid> = Uuid::nil()..Uuid::max();
const MAX_BATCH_SIZE: usize = 400;
/// A search stops early when the response is due within this time.
const RESPONSE_MARGIN: Duration = Duration::from_secs(10);

/// The conditions that an audit record must meet.
#[derive(Default, PartialEq)]
pub struct AuditFilter {
    /// The record must be by one of these, if there are any.
    pub actors: Vec<Actor>,
    pub session_id: Option<String>,
    /// A UUID or a canonical `control_id`, which is the record's subject or is changed by it.
    pub record_id: Option<String>,
    /// Only records of changes: to `record_id`, if that is set, and otherwise by `actors`.
    pub scope: Option<ChangeScope>,
    /// `<server>.*` matches each tool of a server, and `*.*` each tool of every server.
    pub operation: Option<String>,
    pub policy: Option<String>,
    pub outcome: Option<String>,
    pub disclosed_id: Option<Uuid>,
}

/// Whether `change` is to the record or the control `record_id`.
pub fn is_change_to(change: &Change, record_id: &str) -> bool {
    match record_id.split_once(':') {
        Some((slug, id)) => {
            let is_states = change.kind == ControlStates::KIND && change.id == slug;
            (is_states || change.id == format_bucket_id(slug, id)) && change.new.contains_key(id)
        }
        None => change.id == record_id,
    }
}

fn matches_operation(pattern: &str, operation: &str) -> bool {
    match (pattern.strip_suffix(".*"), operation.split_once('.')) {
        (Some("*"), Some((prefix, _))) => prefix != "grc",
        (Some(expected), Some((prefix, _))) => prefix == expected,
        _ => pattern == operation,
    }
}

impl AuditFilter {
    pub fn by_actor(actor: Actor) -> Self {
        Self {
            actors: vec![actor],
            ..Self::default()
        }
    }

    pub fn by_record(record_id: impl ToString) -> Self {
        Self {
            record_id: Some(record_id.to_string()),
            ..Self::default()
        }
    }

    /// Checks `operation` and `outcome`, which is much quicker than decoding the record.
    fn matches_summary(&self, item: &Item) -> Result<bool> {
        #[derive(Deserialize)]
        struct Summary {
            operation: String,
            outcome: String,
        }
        if self.operation.is_none() && self.outcome.is_none() {
            return Ok(true);
        }
        let Summary { operation, outcome } = item.parse_body()?;
        Ok(self
            .operation
            .as_ref()
            .is_none_or(|pattern| matches_operation(pattern, &operation))
            && self
                .outcome
                .as_ref()
                .is_none_or(|expected| *expected == outcome))
    }

    /// Checks the conditions that `matches_summary` does not.
    fn matches(&self, record: &AuditRecord) -> bool {
        let is_about = |id: &String| {
            (record.subject.as_ref() == Some(id) && self.scope.is_none())
                || record.changes.iter().any(|change| is_change_to(change, id))
        };
        (self.actors.is_empty() || self.actors.contains(&record.actor))
            && (self.session_id.is_none() || self.session_id == record.session_id)
            && self.record_id.as_ref().is_none_or(is_about)
            && self.policy.as_ref().is_none_or(|name| {
                record
                    .external
                    .policies
                    .iter()
                    .any(|policy| policy.name == *name)
            })
            && self
                .disclosed_id
                .is_none_or(|id| record.disclosed.contains(&id))
    }

    /// Whether every candidate of `build_queries` matches.
    pub(super) fn is_fully_indexed(&self) -> bool {
        let has_two_keys = self.session_id.is_some() && !self.actors.is_empty();
        let unindexed = [
            &self.record_id,
            &self.operation,
            &self.outcome,
            &self.policy,
        ];
        !has_two_keys
            && unindexed.iter().all(|value| value.is_none())
            && self.disclosed_id.is_none()
    }

    /// Each query's sort key is the id of an audit record.
    fn build_queries(&self, context: &OperationContext, ids: &Range<Uuid>) -> Vec<Query> {
        let store = &context.app.store;
        let query_index = |index, value: &str| {
            Query::on_index(
                &store.tables.interactions,
                index,
                context.caller.tenant().format_partition(value),
            )
        };
        let queries = if let Some(id) = &self.record_id {
            // The states of a framework's controls are one record, whose id is the slug.
            let changed_ids = id.split_once(':').map_or(vec![id.clone()], |(slug, id)| {
                vec![slug.to_owned(), format_bucket_id(slug, id)]
            });
            let subjects = changed_ids
                .iter()
                .chain([id])
                .unique()
                .map(|subject| query_index(&BY_SUBJECT, subject));
            subjects
                .chain(
                    changed_ids
                        .iter()
                        .map(|id| context.build_query(&format_history_partition(id))),
                )
                .collect_vec()
        } else if let Some(name) = &self.policy {
            vec![context.build_query(&format_history_partition(&format_policy_history_id(name)))]
        } else if let Some(session_id) = &self.session_id {
            vec![query_index(&BY_SESSION, session_id)]
        } else if !self.actors.is_empty() {
            let queries = self
                .actors
                .iter()
                .map(|actor| query_index(&BY_ACTOR, &format_actor_key(actor)));
            queries
                .map(|query| match self.scope {
                    Some(scope) => {
                        query.filter_eq(ChangeScope::ATTRIBUTE, scope.as_str().to_owned())
                    }
                    None => query,
                })
                .collect()
        } else {
            build_shard_queries(store, &context.caller)
                .map(Query::eventually_consistent)
                .collect()
        };
        let mut ranged = queries
            .into_iter()
            .map(|query| query.range(KeyRange::from_ids(ids.start, ids.end)))
            .collect_vec();
        // A record can have the id of the audit record that created it.
        if let Some(id) = self
            .record_id
            .as_ref()
            .and_then(|id| id.parse().ok())
            .filter(|id| ids.contains(id))
        {
            let query = build_shard_query(store, &context.caller, id)
                .filter_eq(CREATED_ID_ATTRIBUTE, id.to_string());
            ranged.push(query.range(KeyRange::Between(id.to_string(), id.to_string())));
        }
        ranged
            .into_iter()
            .filter(|_| !ids.is_empty())
            .map(Query::descending)
            .collect()
    }
}

pub struct AuditSearch<'a> {
    context: &'a OperationContext,
    filter: &'a AuditFilter,
    candidates: MergedQuery<'a>,
    /// The id of the last candidate that was checked.
    pub cursor: Option<Uuid>,
}

impl<'a> AuditSearch<'a> {
    pub fn new(context: &'a OperationContext, filter: &'a AuditFilter, ids: Range<Uuid>) -> Self {
        let candidates = context.merge_queries(filter.build_queries(context, &ids));
        Self {
            context,
            filter,
            candidates,
            cursor: None,
        }
    }

    /// Checks the next `candidate_count` candidates, and returns each match with its item. Returns `None` if
    /// no candidate remains.
    pub async fn read_batch(
        &mut self,
        candidate_count: usize,
    ) -> Result<Option<Vec<(AuditRecord, Item)>>> {
        let mut items = self
            .candidates
            .take_items(candidate_count.min(MAX_BATCH_SIZE))
            .await?;
        let parse_id = |item: &Item| {
            item.get_sort_key()?
                .parse::<Uuid>()
                .map_err(Error::internal)
        };
        let ids: Vec<_> = items.iter().map(parse_id).try_collect()?;
        let Some(&last_id) = ids.last() else {
            return Ok(None);
        };
        // Indexes and pointers have no `body`, and two of them can name the same record.
        let previous_cursor = self.cursor.replace(last_id);
        if !items.iter().all(|item| item.contains_key("body")) {
            let ids = ids
                .into_iter()
                .dedup()
                .filter(|&id| Some(id) != previous_cursor)
                .collect_vec();
            items = load_audit_items(&self.context.app.store, &self.context.caller, &ids).await?;
        }
        let mut matches = Vec::new();
        for item in items {
            if self.filter.matches_summary(&item)? {
                let record = AuditRecord::decode(&item)?;
                matches.extend(self.filter.matches(&record).then_some((record, item)));
            }
        }
        Ok(Some(matches))
    }

    /// Calls `visit` with each match. Returns false if the search stopped early.
    pub async fn for_each(&mut self, mut visit: impl FnMut(AuditRecord)) -> Result<bool> {
        while let Some(batch) = self.read_batch(MAX_BATCH_SIZE).await? {
            batch.into_iter().for_each(|(record, _)| visit(record));
            if self.is_out_of_time() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_out_of_time(&self) -> bool {
        self.context.get_remaining_time() < RESPONSE_MARGIN
    }
}

/// Returns a page of records, and the cursor of the next. A search that stops early returns a cursor, even with no record.
pub async fn read_page(
    context: &OperationContext,
    filter: &AuditFilter,
    ids: Range<Uuid>,
    paging: &Paging,
) -> Result<(Vec<AuditRecord>, Option<String>)> {
    let end = paging
        .parse_id_cursor()?
        .map_or(ids.end, |cursor| cursor.min(ids.end));
    let mut search = AuditSearch::new(context, filter, ids.start..end);
    let mut records = Vec::<AuditRecord>::new();
    let mut skip_count = paging.skip_count();
    let mut byte_count = 0;
    let mut candidate_count = skip_count + paging.limit + 1;
    while let Some(batch) = search.read_batch(candidate_count).await? {
        for (record, item) in batch {
            if skip_count > 0 {
                skip_count -= 1;
                continue;
            }
            byte_count += item
                .values()
                .filter_map(|value| value.as_s().ok())
                .map(String::len)
                .sum::<usize>();
            if let Some(last) = records
                .last()
                .filter(|_| records.len() == paging.limit || byte_count > MAX_PAGE_BYTES)
            {
                let cursor = last.id.to_string();
                return Ok((records, Some(cursor)));
            }
            records.push(record);
        }
        if search.is_out_of_time() && skip_count == 0 {
            return Ok((records, search.cursor.map(String::from)));
        }
        candidate_count = MAX_BATCH_SIZE.min(2 * candidate_count);
    }
    Ok((records, None))
}

/// Returns `None` if there are too many candidates to check in time.
pub async fn count_matches(
    context: &OperationContext,
    filter: &AuditFilter,
    ids: Range<Uuid>,
) -> Result<Option<u64>> {
    if filter.is_fully_indexed() {
        let queries = filter.build_queries(context, &ids);
        return context.count_items(&queries).await.map(Some);
    }
    let mut count = 0;
    let is_complete = AuditSearch::new(context, filter, ids)
        .for_each(|_| count += 1)
        .await?;
    Ok(is_complete.then_some(count))
}
