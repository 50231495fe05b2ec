//! The related controls that ship with Countersign. They are model-labelled.

use std::collections::BTreeSet;

const TOPICS: &str = include_str!("../../catalog/related.txt");
/// The framework of each column of `TOPICS`.
const SLUGS: [&str; 4] = ["soc2", "iso-27001", "iso-42001", "nist-800-53"];

/// The controls of one line of `TOPICS`, as slug and id.
fn parse_topic(line: &str) -> impl Iterator<Item = (&str, &str)> {
    SLUGS
        .into_iter()
        .zip(line.split('\t'))
        .filter(|(_, ids)| *ids != "-" && !ids.starts_with('#'))
        .flat_map(|(slug, ids)| ids.split(' ').map(move |id| (slug, id)))
}

/// The `control_id`s in other frameworks that share a topic with the control `id` of `slug`.
pub fn list_model_labelled_controls(slug: &str, id: &str) -> BTreeSet<String> {
    let topics = TOPICS
        .lines()
        .filter(|line| line.contains(id) && parse_topic(line).any(|control| control == (slug, id)));
    topics
        .flat_map(parse_topic)
        .filter(|(other, _)| *other != slug)
        .map(|(slug, id)| format!("{slug}:{id}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frameworks::built_in::BuiltIn;

    #[test]
    fn every_control_exists_and_has_a_counterpart() {
        for (slug, id) in TOPICS.lines().flat_map(parse_topic) {
            assert_eq!(
                BuiltIn::find_by_slug(slug).and_then(|framework| framework.find_control(id)),
                Some(id)
            );
            assert!(
                !list_model_labelled_controls(slug, id).is_empty(),
                "{slug}:{id}"
            );
        }
    }
}
