//! The directory of organisations, which workers iterate.

use super::caller::Caller;
use crate::{Result, store::Store};

/// A global partition whose sort keys are the organisations' names.
pub const DIRECTORY_PARTITION: &str = "organisations";

/// A system caller for each organisation.
pub async fn list_organisations(store: &Store) -> Result<Vec<Caller>> {
    let query = store.build_global_query(DIRECTORY_PARTITION);
    let names = store.query_sort_keys(&query).await?;
    Ok(names.iter().map(|name| Caller::system(name)).collect())
}
