//! Reads the score projection.

use model::frameworks::built_in::BUILT_IN;

use super::{
    record::Framework,
    score_projection::{CONTROL_HASH_LENGTH, ControlGroup, build_replica_query, hash_control_id},
    score_rules::{ControlScore, score_control},
};
use crate::prelude::*;

fn filter_by_prefix<'a>(items: &'a [Item], prefix: &'a str) -> impl Iterator<Item = &'a Item> {
    items.iter().filter(move |item| {
        item.get_sort_key()
            .is_ok_and(|sort_key| sort_key.starts_with(prefix))
    })
}

/// Returns the built-in frameworks, then the imported ones.
pub async fn load_frameworks(context: &OperationContext) -> Result<Vec<Framework>> {
    let query = build_replica_query(context).range(KeyRange::Prefix("framework#".into()));
    parse_frameworks(&context.query_items(query).await?)
}

fn parse_frameworks(items: &[Item]) -> Result<Vec<Framework>> {
    let mut frameworks: Vec<_> = BUILT_IN.iter().map(Framework::from).collect();
    for item in filter_by_prefix(items, "framework#") {
        let stored: Framework = item.parse_body()?;
        match frameworks
            .iter_mut()
            .find(|built_in| built_in.slug == stored.slug)
        {
            Some(built_in) => built_in.status = stored.status,
            None => frameworks.push(stored),
        }
    }
    Ok(frameworks)
}

pub struct ScoreSnapshot {
    pub frameworks: Vec<Framework>,
    items: Vec<Item>,
    /// The hashes of the controls that have a serious finding.
    serious_hashes: HashSet<Vec<u8>>,
}

impl ScoreSnapshot {
    pub async fn load(context: &OperationContext) -> Result<Self> {
        let items = context.query_items(build_replica_query(context)).await?;
        let mut counts = HashMap::<_, i64>::new();
        for shard in filter_by_prefix(&items, "serious#") {
            for attribute in shard
                .keys()
                .filter(|attribute| attribute.len() == CONTROL_HASH_LENGTH)
            {
                *counts.entry(attribute.as_bytes()).or_default() +=
                    shard.get_integer(attribute).unwrap_or(0);
            }
        }
        let serious_hashes = counts
            .into_iter()
            .filter(|&(_, count)| count > 0)
            .map(|(hash, _)| hash.to_vec())
            .collect();
        Ok(Self {
            frameworks: parse_frameworks(&items)?,
            items,
            serious_hashes,
        })
    }

    pub fn has_serious_finding(&self, control_id: &str) -> bool {
        self.serious_hashes
            .contains(hash_control_id(control_id).as_bytes())
    }

    /// Returns the score of each control of the framework `slug` whose status has been set.
    pub fn score_controls(&self, slug: &str, now: Time) -> Result<Vec<ControlScore>> {
        let sort_key = format!("states#{slug}");
        let groups: Vec<ControlGroup> = self
            .items
            .iter()
            .find(|item| item.get_sort_key().is_ok_and(|key| key == sort_key))
            .map(ItemExt::parse_body)
            .transpose()?
            .unwrap_or_default();
        let scores = groups.iter().flat_map(|(status, expires_at, hashes)| {
            hashes.as_bytes().chunks(CONTROL_HASH_LENGTH).map(|hash| {
                score_control(
                    *status,
                    *expires_at,
                    self.serious_hashes.contains(hash),
                    now,
                )
            })
        });
        Ok(scores.collect())
    }
}
