//! Merges several sorted queries into one sequence.

use std::collections::VecDeque;

use futures::future::try_join_all;

use super::{
    client::Store,
    item::{Item, ItemExt},
    query::Query,
};
use crate::{
    paging::{MAX_PAGE_BYTES, Paging},
    prelude::*,
};

/// The queries must share one sort order.
pub struct MergedQuery<'a> {
    store: &'a Store,
    cursors: Vec<Cursor>,
}

struct Cursor {
    query: Query,
    buffer: VecDeque<Item>,
    start_key: Option<Item>,
    is_exhausted: bool,
}

impl<'a> MergedQuery<'a> {
    pub fn new(store: &'a Store, queries: impl IntoIterator<Item = Query>) -> Self {
        let open_cursor = |query| Cursor {
            query,
            buffer: VecDeque::new(),
            start_key: None,
            is_exhausted: false,
        };
        Self {
            store,
            cursors: queries.into_iter().map(open_cursor).collect(),
        }
    }

    /// `page_size` is the limit of any request that this needs.
    pub async fn next_item(&mut self, page_size: usize) -> Result<Option<Item>> {
        let store = self.store;
        let empty = self
            .cursors
            .iter_mut()
            .filter(|cursor| cursor.buffer.is_empty() && !cursor.is_exhausted);
        try_join_all(
            empty
                .map(|cursor| cursor.fill_buffer(store, page_size))
                .collect_vec(),
        )
        .await?;
        let next = self
            .cursors
            .iter_mut()
            .filter(|cursor| !cursor.buffer.is_empty())
            .min_by(|left, right| {
                let order = left.peek_sort_key().cmp(&right.peek_sort_key());
                if left.query.is_descending {
                    order.reverse()
                } else {
                    order
                }
            });
        Ok(next.and_then(|cursor| cursor.buffer.pop_front()))
    }

    /// The next `count` items, or all that remain.
    pub async fn take_items(&mut self, count: usize) -> Result<Vec<Item>> {
        // Twice each query's even share, so that the buffers together stay near `count`.
        let page_size = (2 * count).div_ceil(self.cursors.len().max(1)).min(count);
        let mut items = Vec::new();
        while items.len() < count
            && let Some(item) = self.next_item(page_size).await?
        {
            items.push(item);
        }
        Ok(items)
    }

    /// The page's items, and whether more follow.
    pub async fn read_page(mut self, paging: &Paging) -> Result<(Vec<Item>, bool)> {
        let mut items = Vec::new();
        let mut byte_count = 0;
        let mut remaining_count = paging.skip_count() + paging.limit + 1;
        while let Some(item) = self.next_item(remaining_count).await? {
            remaining_count -= 1;
            if remaining_count > paging.limit {
                continue;
            }
            byte_count += item.get_string("body").map_or(0, str::len);
            if remaining_count == 0 || (byte_count > MAX_PAGE_BYTES && !items.is_empty()) {
                return Ok((items, true));
            }
            items.push(item);
        }
        Ok((items, false))
    }
}

impl Cursor {
    fn peek_sort_key(&self) -> Option<&str> {
        self.buffer.front()?.get_string(self.query.sort_key()).ok()
    }

    async fn fill_buffer(&mut self, store: &Store, page_size: usize) -> Result<()> {
        // A filter can leave a short page empty, so later requests have no limit.
        let mut limit = Some(page_size);
        while self.buffer.is_empty() && !self.is_exhausted {
            let (items, start_key) = store
                .query_page(&self.query, limit.take(), self.start_key.take())
                .await?;
            self.buffer = items.into();
            self.is_exhausted = start_key.is_none();
            self.start_key = start_key;
        }
        Ok(())
    }
}
