//! The paging parameters and page information of every list.

use crate::prelude::*;

/// A page ends early at this size. Escaped twice and sent twice, it still fits Lambda's 6 MB.
pub const MAX_PAGE_BYTES: usize = 600_000;
const DEFAULT_LIMIT: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Paging {
    /// The maximum number of results.
    #[serde(default = "get_default_limit")]
    #[schemars(range(min = 1, max = 200))]
    pub limit: usize,
    /// How many results to skip.
    #[serde(default)]
    #[schemars(range(min = 0, max = 10_000))]
    pub offset: usize,
    /// The `next_cursor` of the previous page, sent with the same filters. It replaces `offset`.
    #[schemars(length(max = 100), extend("x-token" = true))]
    pub cursor: Option<String>,
}

fn get_default_limit() -> usize {
    DEFAULT_LIMIT
}

impl Default for Paging {
    fn default() -> Self {
        Self::first(DEFAULT_LIMIT)
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PageInfo<Total = u64> {
    /// How many results match, on all pages.
    pub total: Total,
    pub limit: usize,
    pub offset: usize,
    /// Send this as `cursor` for the next page. Null on the last page.
    pub next_cursor: Option<String>,
}

pub struct Page<T, Total = u64> {
    pub items: Vec<T>,
    pub info: PageInfo<Total>,
}

/// Declares a list response: the items under their plural name, and the page information.
#[macro_export]
macro_rules! define_list {
    ($name:ident { $plural:ident: $item:ty $(, total: $total:ty)? }) => {
        #[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub struct $name {
            pub $plural: Vec<$item>,
            #[serde(flatten)]
            pub page: $crate::paging::PageInfo<$($total)?>,
        }

        impl From<$crate::paging::Page<$item, $($total)?>> for $name {
            fn from(page: $crate::paging::Page<$item, $($total)?>) -> Self {
                Self { $plural: page.items, page: page.info }
            }
        }

        impl From<$name> for $crate::paging::Page<$item, $($total)?> {
            fn from(list: $name) -> Self {
                Self { items: list.$plural, info: list.page }
            }
        }
    };
}

impl Paging {
    pub fn first(limit: usize) -> Self {
        Self {
            limit,
            offset: 0,
            cursor: None,
        }
    }

    /// For lists in id order: the last id of the previous page.
    pub fn parse_id_cursor(&self) -> Result<Option<Uuid>> {
        self.cursor
            .as_deref()
            .map(|cursor| cursor.parse().map_err(|_| build_cursor_error()))
            .transpose()
    }

    pub fn skip_count(&self) -> usize {
        if self.cursor.is_some() {
            0
        } else {
            self.offset
        }
    }

    pub fn build_page_info<Total>(
        &self,
        total: Total,
        next_cursor: Option<String>,
    ) -> PageInfo<Total> {
        PageInfo {
            total,
            limit: self.limit,
            offset: self.skip_count(),
            next_cursor,
        }
    }

    /// Selects the page from `all`, which is complete and sorted.
    pub fn slice<T>(&self, all: Vec<T>) -> Result<Page<T>> {
        let start = match &self.cursor {
            Some(cursor) => cursor
                .strip_prefix("at-")
                .and_then(|index| index.parse().ok())
                .ok_or_else(build_cursor_error)?,
            None => self.offset,
        };
        let total = all.len();
        let items: Vec<T> = all.into_iter().skip(start).take(self.limit).collect();
        let end = start + items.len();
        let info = self.build_page_info(total as u64, (end < total).then(|| format!("at-{end}")));
        Ok(Page {
            items,
            info: PageInfo {
                offset: start,
                ..info
            },
        })
    }
}

impl<T, Total> Page<T, Total> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U, Total> {
        Page {
            items: self.items.into_iter().map(convert).collect(),
            info: self.info,
        }
    }

    pub fn try_map<U>(self, convert: impl FnMut(T) -> Result<U>) -> Result<Page<U, Total>> {
        Ok(Page {
            items: self.items.into_iter().map(convert).try_collect()?,
            info: self.info,
        })
    }

    /// Truncates a page from `Paging::slice` to `MAX_PAGE_BYTES`.
    pub fn truncate_to_page_bytes(mut self, count_bytes: impl Fn(&T) -> usize) -> Self {
        let count = count_within_page_bytes(&self.items, count_bytes);
        if count < self.items.len() {
            self.items.truncate(count);
            self.info.next_cursor = Some(format!("at-{}", self.info.offset + count));
        }
        self
    }
}

/// The size of `value` as compact JSON.
pub fn count_json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// How many of the first `items` fit in `MAX_PAGE_BYTES`.
pub fn count_within_page_bytes<T>(items: &[T], count_bytes: impl Fn(&T) -> usize) -> usize {
    count_within_bytes(MAX_PAGE_BYTES, items.iter().map(count_bytes))
}

/// How many of the first `sizes` fit in `max_bytes`. The first always does.
pub fn count_within_bytes(max_bytes: usize, sizes: impl Iterator<Item = usize>) -> usize {
    let mut sum = 0;
    let fits = |&(index, size): &(usize, usize)| {
        sum += size;
        index == 0 || sum <= max_bytes
    };
    sizes.enumerate().take_while(fits).count()
}

pub(crate) fn build_cursor_error() -> Error {
    Error::invalid(
        "cursor",
        "must be the `next_cursor` of an earlier page of this list",
    )
}
