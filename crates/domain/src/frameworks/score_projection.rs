//! The score projection: all inputs of a score in one small partition, so that one consistent query
//! returns them.
//!
//! A partition serves 3,000 such reads a second, so it is replicated. A change writes every replica
//! in its transaction, and a reader queries a random one.

use base64::{Engine, prelude::BASE64_URL_SAFE};
use shared::store::CounterCell;

use crate::prelude::*;

const REPLICA_COUNT: u32 = 4;
pub const CONTROL_HASH_LENGTH: usize = 8;
/// The counts of serious findings are grouped by control hash, so that a change rewrites a smaller
/// item.
const SERIOUS_GROUP_COUNT: u8 = 4;

/// A status, an evidence expiry, and the concatenated hashes of the controls that have both. Permanent evidence
/// expires at `Time::MAX`.
pub type ControlGroup = (ControlStatus, Option<Time>, String);

fn format_replica_partition(replica: u32) -> String {
    format!("score#{replica}")
}

pub fn build_replica_query(context: &OperationContext) -> Query {
    context.build_query(&format_replica_partition(rand::random_range(
        0..REPLICA_COUNT,
    )))
}

pub fn hash_control_id(control_id: &str) -> String {
    BASE64_URL_SAFE.encode(&Sha256::digest(control_id)[..CONTROL_HASH_LENGTH / 4 * 3])
}

pub fn build_projection_spec(sort_key: &str, body: &impl Serialize) -> Result<IndexSpec> {
    let body = serde_json::to_string(body)?;
    let projections = (0..REPLICA_COUNT)
        .map(|replica| {
            (
                RelativeKey::new(format_replica_partition(replica), sort_key),
                body.clone(),
            )
        })
        .collect();
    Ok(IndexSpec {
        projections,
        ..IndexSpec::default()
    })
}

/// Counts a control's unresolved critical and high findings. Every score reads these, so they have
/// few shards.
pub fn build_serious_cells(control_id: &str) -> impl Iterator<Item = CounterCell> + use<> {
    let control_hash = hash_control_id(control_id);
    let sort_prefix = format!(
        "serious#{}",
        control_hash.as_bytes()[0] % SERIOUS_GROUP_COUNT
    );
    (0..REPLICA_COUNT).map(move |replica| CounterCell {
        partition: format_replica_partition(replica),
        sort_prefix: sort_prefix.clone(),
        shard_count: 2,
        attribute: control_hash.clone(),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use model::frameworks::built_in::BUILT_IN;

    use super::*;

    #[test]
    fn built_in_controls_have_distinct_hashes() {
        let ids = BUILT_IN.iter().flat_map(|built_in| {
            built_in
                .controls()
                .map(|(id, _)| format!("{}:{id}", built_in.slug))
        });
        let hashes: HashSet<_> = ids
            .map(|id| hash_control_id(&id))
            .filter(|hash| hash.len() == CONTROL_HASH_LENGTH)
            .collect();
        assert_eq!(
            hashes.len(),
            BUILT_IN
                .iter()
                .map(|built_in| built_in.control_count)
                .sum::<usize>()
        );
    }
}
