//! Lists: a page of records, newest first, and its exact total.

use futures::{
    FutureExt,
    future::{OptionFuture, try_join},
};

use super::context::OperationContext;
use crate::{
    page_selector::{PageSelector, SortKey},
    paging::{MAX_PAGE_BYTES, Page, Paging, count_json_bytes, count_within_page_bytes},
    prelude::*,
    store::{
        tables::{BY_CHANGE, BY_GROUP, Index, WAITING},
        *,
    },
};

/// More items than fit in the 1 MB that a query returns.
const UNLIMITED_PAGE_SIZE: usize = 10_000;
const POINTER_PAGE_SIZE: usize = 200;
const SEARCH_PAGE_SIZE: usize = 1000;

#[derive(Clone, Copy, Default)]
pub struct ListFilter {
    pub status: Option<&'static str>,
    pub rank: Option<&'static str>,
}

impl ListFilter {
    /// `status` and `rank` are variants of string enums.
    pub fn new(
        status: Option<impl Into<&'static str>>,
        rank: Option<impl Into<&'static str>>,
    ) -> Self {
        Self {
            status: status.map(Into::into),
            rank: rank.map(Into::into),
        }
    }

    pub fn by_status(status: Option<impl Into<&'static str>>) -> Self {
        Self::new(status, None::<&str>)
    }

    fn matches(&self, status: &str, rank: &str) -> bool {
        self.status.is_none_or(|expected| expected == status)
            && self.rank.is_none_or(|expected| expected == rank)
    }
}

/// Records from an index have no long text.
impl OperationContext {
    pub async fn list<R: Record>(&self, filter: ListFilter, paging: &Paging) -> Result<Page<R>> {
        let queries =
            self.build_list_queries::<R>(filter, &KeyRange::before_id(paging.parse_id_cursor()?));
        let page = self.merge_queries(queries).read_page(paging);
        let ((items, has_more), total) =
            try_join(page.boxed(), self.count_matching(R::KIND, filter).boxed()).await?;
        Ok(self.disclose_page(self.decode_records(&items)?, has_more, total, paging))
    }

    /// One query for each classification within the caller's clearance.
    pub fn build_list_queries<R: Record>(
        &self,
        filter: ListFilter,
        range: &KeyRange,
    ) -> Vec<Query> {
        let max = if R::IS_CLASSIFIED {
            self.caller.clearance()
        } else {
            Classification::Public
        };
        let build_query = |&classification| {
            let (index, partition) =
                select_list_index(R::KIND, classification, filter.status, filter.rank);
            self.build_index_query(index, &partition)
                .range(range.clone())
                .descending()
        };
        Classification::ALL
            .iter()
            .filter(|&&classification| classification <= max)
            .map(build_query)
            .collect()
    }

    /// The records whose last update has a sort key in `range`. A sort key starts with the update's time.
    pub fn build_change_queries<R: Record>(&self, range: &KeyRange) -> Vec<Query> {
        let build_query = |shard| {
            self.build_index_query(&BY_CHANGE, &format_change_partition(R::KIND, shard))
                .range(range.clone())
        };
        (0..CHANGE_FEED_SHARD_COUNT).map(build_query).collect()
    }

    /// Reads every record of `queries`, and returns a page of those to which `get_sort_key` gives a key, lowest first.
    pub async fn search<R: Record>(
        &self,
        queries: Vec<Query>,
        get_sort_key: impl Fn(&R) -> Option<SortKey>,
        paging: &Paging,
    ) -> Result<Page<R>> {
        let mut selector = PageSelector::new(paging)?;
        let visit = |record: R| {
            if let Some(key) = get_sort_key(&record) {
                self.raise_max_disclosed(record.classification());
                selector.add(key, record);
            }
        };
        self.for_each_visible(queries, visit).await?;
        let page = selector.into_page(count_json_bytes);
        page.items
            .iter()
            .for_each(|record| self.disclose_record(record));
        Ok(page)
    }

    /// Calls `visit` with each record of `queries` that is within the caller's clearance.
    pub async fn for_each_visible<R: Record>(
        &self,
        queries: Vec<Query>,
        mut visit: impl FnMut(R),
    ) -> Result<()> {
        self.for_each_record(queries, |record| {
            if self.is_visible(&record) {
                visit(record)
            }
        })
        .await
    }

    /// Fails if the response is due before the last record.
    pub async fn for_each_record<R: Record>(
        &self,
        queries: Vec<Query>,
        mut visit: impl FnMut(R),
    ) -> Result<()> {
        let mut items = self.merge_queries(queries);
        while let Some(item) = items.next_item(SEARCH_PAGE_SIZE).await? {
            if self.get_remaining_time().is_zero() {
                bail!(
                    TooLarge,
                    "this search has too many records to read; add a filter, or try again in a minute"
                );
            }
            visit(R::decode_at(&item, self.now)?);
        }
        Ok(())
    }

    pub fn build_group_query(&self, group: &str) -> Query {
        self.build_index_query(&BY_GROUP, group)
    }

    pub fn build_waiting_query<R: Record>(&self) -> Query {
        self.build_index_query(&WAITING, R::KIND)
    }

    fn build_index_query(&self, index: &'static Index, partition: &str) -> Query {
        Query::on_index(
            &self.app.store.tables.records,
            index,
            self.caller.tenant().format_partition(partition),
        )
    }

    pub fn merge_queries(&self, queries: impl IntoIterator<Item = Query>) -> MergedQuery<'_> {
        MergedQuery::new(&self.app.store, queries)
    }

    /// Lists the records of `group` that match `filter` and `predicate`. Without a `counter_name`, the
    /// total requires a read of the complete group.
    pub async fn list_group<R: Record>(
        &self,
        group: Query,
        counter_name: Option<&str>,
        filter: ListFilter,
        predicate: impl Fn(&R) -> bool,
        paging: &Paging,
    ) -> Result<Page<R>> {
        let cursor = paging.parse_id_cursor()?;
        let required_count = paging.skip_count() + paging.limit + 1;
        let range = if counter_name.is_some() {
            KeyRange::before_id(cursor)
        } else {
            KeyRange::All
        };
        let total = OptionFuture::from(counter_name.map(|name| self.count_matching(name, filter)));
        let total = total.map(Option::transpose).boxed().shared();
        let read_matches = async {
            let mut candidates = self.merge_queries([group.range(range).descending()]);
            let mut page_size = if counter_name.is_some() {
                required_count
            } else {
                UNLIMITED_PAGE_SIZE
            };
            let mut records = Vec::new();
            let mut match_count = 0;
            let mut past_cursor_count = 0;
            let mut byte_count = 0;
            while (past_cursor_count < required_count || counter_name.is_none())
                && let Some(item) = candidates.next_item(page_size).await?
            {
                let record = R::decode_at(&item, self.now)?;
                if !self.matches_filter(&record, filter)? || !predicate(&record) {
                    if page_size != UNLIMITED_PAGE_SIZE && total.clone().await? == Some(0) {
                        break;
                    }
                    page_size = UNLIMITED_PAGE_SIZE;
                    continue;
                }
                match_count += 1;
                past_cursor_count +=
                    usize::from(cursor.is_none_or(|cursor| record.id() < cursor.to_string()));
                if past_cursor_count > paging.skip_count()
                    && records.len() < paging.limit
                    && byte_count <= MAX_PAGE_BYTES
                {
                    byte_count += item.get_string("body")?.len();
                    records.push(record);
                }
            }
            Ok((records, match_count, past_cursor_count))
        };
        let ((records, match_count, past_cursor_count), total) =
            try_join(read_matches, total.clone()).await?;
        let has_more = past_cursor_count > paging.skip_count() + records.len();
        Ok(self.disclose_page(records, has_more, total.unwrap_or(match_count), paging))
    }

    /// Lists the records whose ids are in the pointer `partition` and that match `predicate`. The counter
    /// of the same name has the total.
    pub async fn list_by_pointer<R: Record>(
        &self,
        partition: &str,
        filter: ListFilter,
        predicate: impl Fn(&R) -> bool,
        paging: &Paging,
    ) -> Result<Page<R>> {
        let query = self
            .build_query(partition)
            .range(KeyRange::before_id(paging.parse_id_cursor()?))
            .descending();
        let required_count = paging.skip_count() + paging.limit + 1;
        let total = self.count_matching(partition, filter).boxed().shared();
        let read_matches = async {
            let mut records = Vec::new();
            let mut match_count = 0;
            let mut start_key = None;
            let mut page_size = required_count.min(POINTER_PAGE_SIZE);
            loop {
                let (pointers, next_key) = self
                    .app
                    .store
                    .query_page(&query, Some(page_size), start_key)
                    .await?;
                let ids: Vec<_> = pointers.iter().map(Item::get_sort_key).try_collect()?;
                for record in self.batch_get_untracked::<R>(&ids).await? {
                    if self.matches_filter(&record, filter)? && predicate(&record) {
                        match_count += 1;
                        records.extend((match_count > paging.skip_count()).then_some(record));
                    }
                }
                if match_count >= required_count || next_key.is_none() || total.clone().await? == 0
                {
                    return Ok(records);
                }
                start_key = next_key;
                page_size = POINTER_PAGE_SIZE;
            }
        };
        let (mut records, total) = try_join(read_matches, total.clone()).await?;
        let count = count_within_page_bytes(&records, count_json_bytes).min(paging.limit);
        let has_more = records.len() > count;
        records.truncate(count);
        Ok(self.disclose_page(records, has_more, total, paging))
    }

    /// Reloads the records of `page` with their long text, and truncates it to `MAX_PAGE_BYTES`.
    pub async fn load_long_text<R: Record>(&self, mut page: Page<R>) -> Result<Page<R>> {
        let ids: Vec<_> = page.items.drain(..).map(|record| record.id()).collect();
        self.replace_disclosures(Vec::new());
        let mut byte_count = 0;
        for ids in ids.chunks(50) {
            for mut record in self.batch_get_untracked::<R>(ids).await? {
                byte_count +=
                    count_json_bytes(&record) + record.long_text_mut().map_or(0, |text| text.len());
                if byte_count > MAX_PAGE_BYTES && !page.items.is_empty() {
                    page.info.next_cursor = page.items.last().map(R::id);
                    return Ok(page);
                }
                self.disclose_record(&record);
                page.items.push(record);
            }
        }
        Ok(page)
    }

    fn matches_filter<R: Record>(&self, record: &R, filter: ListFilter) -> Result<bool> {
        let matches = |attributes: ListAttributes| {
            filter.matches(attributes.status, attributes.rank.unwrap_or_default())
        };
        Ok(self.is_visible(record)
            && record
                .build_index_spec()?
                .list_attributes
                .is_some_and(matches))
    }

    fn disclose_page<R: Record>(
        &self,
        records: Vec<R>,
        has_more: bool,
        total: u64,
        paging: &Paging,
    ) -> Page<R> {
        records
            .iter()
            .for_each(|record| self.disclose_record(record));
        let next_cursor = records.last().filter(|_| has_more).map(R::id);
        Page {
            items: records,
            info: paging.build_page_info(total, next_cursor),
        }
    }

    async fn count_matching(&self, counter_name: &str, filter: ListFilter) -> Result<u64> {
        Ok(self.load_counter(counter_name).await?.sum(filter))
    }

    pub async fn load_counter(&self, name: &str) -> Result<Counter> {
        let query = self
            .build_query(&format!("count#{name}"))
            .eventually_consistent();
        Ok(Counter {
            shards: self.query_items(query).await?,
            clearance: self.caller.clearance(),
        })
    }
}

pub struct Counter {
    shards: Vec<Item>,
    clearance: Classification,
}

impl Counter {
    /// Sums the cells that match `filter` and are within the caller's clearance.
    pub fn sum(&self, filter: ListFilter) -> u64 {
        let is_counted = |cell: &&String| match cell.split('/').collect_vec()[..] {
            [status, rank, level] => {
                filter.matches(status, rank)
                    && level
                        .parse()
                        .is_ok_and(|level: Classification| level <= self.clearance)
            }
            _ => false,
        };
        let sum_shard = |shard: &Item| -> i64 {
            shard
                .keys()
                .filter(is_counted)
                .filter_map(|cell| shard.get_integer(cell))
                .sum()
        };
        self.shards.iter().map(sum_shard).sum::<i64>().max(0) as u64
    }
}
