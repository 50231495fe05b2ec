//! Which rows of a segment may have a term. A search reads only the shards of its own terms.
//!
//! A posting is 16 bits of a term, and a 16-bit tag of a row's id. A tag does not change when its segment is
//! rewritten or split, so shards that were read at different times can be intersected.

use base64::{Engine, prelude::BASE64_STANDARD};
use shared::store::TEMPORARY_PARTITION_PREFIX;

use super::row::{Row, Term};
use crate::prelude::*;

const SHARD_COUNT: u64 = 16;
/// Replaces the tags of a term with over `MAX_TAG_COUNT` rows. It is also the mask of a tag's bits.
const ANY_TAG: u32 = 0xffff;
const MAX_TAG_COUNT: usize = 256;

pub fn format_posting_partition(term: Term) -> String {
    format!(
        "{TEMPORARY_PARTITION_PREFIX}finding_postings#{}",
        term % SHARD_COUNT
    )
}

fn compute_fingerprint(term: Term) -> u32 {
    (term >> 32) as u32 & !ANY_TAG
}

fn compute_tag(id: Uuid) -> u32 {
    (id.as_u128() % u128::from(ANY_TAG)) as u32
}

/// One shard of a segment's postings.
#[derive(Serialize, Deserialize)]
pub struct PostingShard {
    pub start_id: Uuid,
    postings: String,
}

/// Returns each shard that has a posting, with its partition.
pub fn build_shards(start_id: Uuid, rows: &[Row]) -> Vec<(String, PostingShard)> {
    let list_tagged_terms = |row: &Row| {
        let tag = compute_tag(row.id);
        row.terms.iter().map(|&term| (term, tag)).collect_vec()
    };
    let tags_by_term = rows.iter().flat_map(list_tagged_terms).into_group_map();
    let postings = tags_by_term.into_iter().flat_map(|(term, tags)| {
        let tags = if tags.len() > MAX_TAG_COUNT {
            vec![ANY_TAG]
        } else {
            tags
        };
        tags.into_iter()
            .map(move |tag| (term % SHARD_COUNT, compute_fingerprint(term) | tag))
    });
    let build_shard = |(shard, postings): (Term, Vec<u32>)| {
        let bytes = postings
            .into_iter()
            .sorted()
            .flat_map(u32::to_le_bytes)
            .collect_vec();
        let postings = BASE64_STANDARD.encode(bytes);
        (
            format_posting_partition(shard),
            PostingShard { start_id, postings },
        )
    };
    postings
        .into_group_map()
        .into_iter()
        .map(build_shard)
        .collect()
}

impl PostingShard {
    pub fn find_tags(&self, term: Term) -> Result<Vec<u32>> {
        let bytes = BASE64_STANDARD
            .decode(&self.postings)
            .map_err(Error::internal)?;
        let postings = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        Ok(postings
            .filter(|posting| posting & !ANY_TAG == compute_fingerprint(term))
            .map(|posting| posting & ANY_TAG)
            .collect())
    }
}

/// Whether one row may have a tag in every one of `tag_sets`.
pub fn may_intersect(tag_sets: impl Iterator<Item = BTreeSet<u32>>) -> bool {
    tag_sets
        .filter(|tags| !tags.contains(&ANY_TAG))
        .reduce(|left, right| &left & &right)
        .is_none_or(|tags| !tags.is_empty())
}
