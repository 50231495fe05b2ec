//! Common forms of queries and lists.

use futures::future::try_join_all;

use super::{context::OperationContext, listing::ListFilter};
use crate::{
    Result,
    paging::{Page, Paging},
    store::{Item, Query, Record},
};

impl OperationContext {
    /// As `list`, with the variant of a string enum as the only filter.
    pub fn list_by_status<R: Record>(
        &self,
        status: Option<impl Into<&'static str>>,
        paging: &Paging,
    ) -> impl Future<Output = Result<Page<R>>> {
        self.list(ListFilter::by_status(status), paging)
    }

    pub async fn query_items(&self, query: Query) -> Result<Vec<Item>> {
        self.app.store.query_all(&query).await
    }

    /// The sort keys of the items of `query`. Those of pointers are the ids of their records.
    pub async fn query_sort_keys(&self, query: Query) -> Result<Vec<String>> {
        self.app.store.query_sort_keys(&query).await
    }

    /// The records are not tracked, and have no clearance check.
    pub async fn query_records<R: Record>(&self, query: Query) -> Result<Vec<R>> {
        self.decode_records(&self.query_items(query).await?)
    }

    /// The number of items that `queries` match together.
    pub async fn count_items(&self, queries: &[Query]) -> Result<u64> {
        let counts: Vec<_> = queries
            .iter()
            .map(|query| self.app.store.count_items(query))
            .collect();
        Ok(try_join_all(counts).await?.iter().sum())
    }
}
