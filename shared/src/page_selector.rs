//! Selects one page of a sorted list from records that arrive in any order, in memory that follows the page.

use crate::{
    paging::{Page, Paging, build_cursor_error, count_within_page_bytes},
    prelude::*,
};

/// Orders records by a rank, and then by their id. It is also the cursor of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey(i64, u128);

impl SortKey {
    pub fn newest_first(rank: i64, id: Uuid) -> Self {
        Self(rank, !id.as_u128())
    }

    pub fn oldest_first(rank: i64, id: Uuid) -> Self {
        Self(rank, id.as_u128())
    }

    pub fn format_cursor(self) -> String {
        format!("{}.{:x}", self.0, self.1)
    }

    fn parse_cursor(cursor: &str) -> Option<Self> {
        let (rank, order) = cursor.split_once('.')?;
        Some(Self(
            rank.parse().ok()?,
            u128::from_str_radix(order, 16).ok()?,
        ))
    }
}

pub struct PageSelector<'a, T> {
    paging: &'a Paging,
    cursor: Option<SortKey>,
    /// The lowest keys after `cursor`: the skipped records, the page, and one more.
    selected: BTreeMap<SortKey, T>,
    total: u64,
}

impl<'a, T> PageSelector<'a, T> {
    pub fn new(paging: &'a Paging) -> Result<Self> {
        let cursor = paging
            .cursor
            .as_deref()
            .map(|cursor| SortKey::parse_cursor(cursor).ok_or_else(build_cursor_error));
        Ok(Self {
            paging,
            cursor: cursor.transpose()?,
            selected: BTreeMap::new(),
            total: 0,
        })
    }

    fn capacity(&self) -> usize {
        self.paging.skip_count() + self.paging.limit + 1
    }

    /// Whether a key from `min` to `max` could still be selected.
    pub fn may_select(&self, min: SortKey, max: SortKey) -> bool {
        let has_capacity = self.selected.len() < self.capacity();
        Some(max) > self.cursor
            && (has_capacity
                || self
                    .selected
                    .last_key_value()
                    .is_some_and(|(last, _)| min < *last))
    }

    pub fn add(&mut self, key: SortKey, record: T) {
        self.total += 1;
        if self.may_select(key, key) {
            self.selected.insert(key, record);
            if self.selected.len() > self.capacity() {
                self.selected.pop_last();
            }
        }
    }

    /// The page's total is the number of calls of `add`.
    pub fn into_page(self, count_bytes: impl Fn(&T) -> usize) -> Page<T> {
        let (keys, mut items): (Vec<_>, Vec<_>) = self
            .selected
            .into_iter()
            .skip(self.paging.skip_count())
            .unzip();
        let count = count_within_page_bytes(&items, count_bytes).min(self.paging.limit);
        items.truncate(count);
        let next_cursor = (keys.len() > count).then(|| keys[count - 1].format_cursor());
        Page {
            items,
            info: self.paging.build_page_info(self.total, next_cursor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursors_lead_through_every_record_in_order() {
        let mut paging = Paging::first(3);
        let mut listed = Vec::new();
        loop {
            let mut selector = PageSelector::new(&paging).unwrap();
            for rank in [4, -2, 7, 0, 9, 1, 3] {
                selector.add(SortKey::newest_first(rank, Uuid::nil()), rank);
            }
            let page = selector.into_page(|_| 0);
            assert_eq!(page.info.total, 7);
            listed.extend(page.items);
            paging.cursor = page.info.next_cursor;
            if paging.cursor.is_none() {
                break;
            }
        }
        assert_eq!(listed, [-2, 0, 1, 3, 4, 7, 9]);
    }
}
