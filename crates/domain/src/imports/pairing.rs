//! Pairs the results of a report with findings whose identity is not unique, or has changed.

use super::alignment::{Pair, align_lines};
use crate::{
    findings::{Signature, Traits},
    prelude::*,
};

/// One way to recognize a result. Results with equal keys are paired by line.
type KeyFn = for<'a> fn(&'a Traits) -> Option<[&'a str; 2]>;

#[derive(Clone, Copy, PartialEq)]
enum Strength {
    /// A decision survives.
    Strong,
    /// A decision survives, unless the code differs.
    Message,
    /// The finding survives, and is open.
    Weak,
}

/// In order of precedence. All apply within one rule and resource.
const DRIFT_KEYS: [(Strength, KeyFn); 7] = [
    (Strength::Strong, |traits| {
        Some([&traits.path, traits.signature.fingerprint.as_ref()?])
    }),
    (Strength::Strong, |traits| {
        Some([&traits.path, traits.signature.subject.as_ref()?])
    }),
    (Strength::Strong, |traits| {
        Some([&traits.path, traits.signature.snippet.as_ref()?])
    }),
    (Strength::Message, |traits| {
        Some([&traits.path, &traits.signature.message])
    }),
    (Strength::Strong, |traits| {
        Some(["", traits.signature.subject.as_ref()?])
    }),
    (Strength::Message, |traits| {
        Some([
            &traits.signature.template,
            traits.signature.fingerprint.as_ref()?,
        ])
    }),
    (Strength::Weak, |traits| {
        Some([&traits.path, &traits.signature.template])
    }),
];

/// Pairs findings and results that have the same identity.
pub fn pair_by_identity(old: &[&Traits], new: &[&Traits]) -> Vec<Pair> {
    let mut pairing = Pairing::new(old, new);
    pairing.pair_groups(
        |traits| Some((&traits.identity, traits.resource.as_str())),
        |_, _| Some(true),
    );
    pairing.pair_groups(
        |traits| Some((&traits.identity, traits.repository())),
        |_, _| Some(true),
    );
    pairing.pairs
}

/// Pairs the findings that a report lacks with its unmatched results. `may_have_moved` says whether
/// the checkout directory may have changed.
pub fn pair_drifted(old: &[&Traits], new: &[&Traits], may_have_moved: bool) -> Vec<Pair> {
    let moved_paths = if may_have_moved {
        map_moved_paths(old, new)
    } else {
        HashMap::new()
    };
    let apply_move = |traits: &&Traits| {
        let path = moved_paths
            .get(traits.path.as_str())
            .copied()
            .unwrap_or(&traits.path);
        Traits {
            path: path.to_owned(),
            ..(*traits).clone()
        }
    };
    let moved = old.iter().map(apply_move).collect_vec();
    let mut pairing = Pairing::new(&moved.iter().collect_vec(), new);
    for (strength, build_key) in DRIFT_KEYS {
        pairing.pair_groups(
            |traits| {
                Some((
                    traits.rule_id.as_ref()?,
                    traits.repository(),
                    build_key(traits)?,
                ))
            },
            |old, new| judge_pair(strength, old, new),
        );
    }
    // One file alone does not show that the directory moved: it may be another file of that name.
    for pair in pairing.pairs.iter_mut().filter(|_| moved_paths.len() == 1) {
        let before = &old[pair.old_index];
        pair.is_certain &= !moved_paths.contains_key(before.path.as_str())
            || before.line == new[pair.new_index].line;
    }
    pairing.pairs
}

/// Whether the pair is certain, or `None` if the two are different results.
fn judge_pair(strength: Strength, old: &Traits, new: &Traits) -> Option<bool> {
    let compare = |get: fn(&Signature) -> &Option<String>| {
        get(&old.signature)
            .as_ref()
            .zip(get(&new.signature).as_ref())
            .map(|(old, new)| old == new)
    };
    let is_same_code = compare(|signature| &signature.snippet)
        .or(compare(|signature| &signature.fingerprint).filter(|_| old.line != new.line));
    match (strength, is_same_code) {
        _ if compare(|signature| &signature.subject) == Some(false) => None,
        (Strength::Strong, _) => Some(true),
        (_, Some(false)) => (old.line == new.line).then_some(false),
        _ => Some(strength == Strength::Message),
    }
}

struct Pairing<'a> {
    /// `None` once it is paired.
    old: Vec<Option<&'a Traits>>,
    new: Vec<Option<&'a Traits>>,
    pairs: Vec<Pair>,
}

impl<'a> Pairing<'a> {
    fn new(old: &[&'a Traits], new: &[&'a Traits]) -> Self {
        Self {
            old: old.iter().copied().map(Some).collect(),
            new: new.iter().copied().map(Some).collect(),
            pairs: Vec::new(),
        }
    }

    fn pair_groups<K: Eq + std::hash::Hash>(
        &mut self,
        build_key: impl Fn(&'a Traits) -> Option<K>,
        judge: impl Fn(&Traits, &Traits) -> Option<bool>,
    ) {
        let group = |side: &[Option<&'a Traits>]| {
            let unpaired = side
                .iter()
                .enumerate()
                .filter_map(|(index, traits)| Some((index, (*traits)?)));
            unpaired
                .sorted_by_key(|(_, traits)| (traits.line, &traits.path, &traits.resource))
                .filter_map(|member| Some((build_key(member.1)?, member)))
                .into_group_map()
        };
        let mut new_groups = group(&self.new);
        for (key, old_group) in group(&self.old) {
            let Some(new_group) = new_groups.remove(&key) else {
                continue;
            };
            let list_lines = |group: &[(usize, &Traits)]| {
                group.iter().map(|(_, traits)| traits.line).collect_vec()
            };
            let is_unique = old_group.len() == 1 && new_group.len() == 1;
            for pair in align_lines(&list_lines(&old_group), &list_lines(&new_group)) {
                let (old_index, old) = old_group[pair.old_index];
                let (new_index, new) = new_group[pair.new_index];
                let Some(is_certain) = judge(old, new) else {
                    continue;
                };
                // Lines distinguish results only within one file of one resource.
                let is_comparable =
                    is_unique || (old.path == new.path && old.resource == new.resource);
                self.pairs.push(Pair {
                    old_index,
                    new_index,
                    is_certain: is_certain && pair.is_certain && is_comparable,
                });
                self.old[old_index] = None;
                self.new[new_index] = None;
            }
        }
    }
}

fn is_absolute_path(path: &str) -> bool {
    path.starts_with('/') || path.contains(":/")
}

/// Maps each old path to the new one with the longest common suffix, if that is under the
/// root directory that most such pairs have.
fn map_moved_paths<'a>(old: &[&'a Traits], new: &[&'a Traits]) -> HashMap<&'a str, &'a str> {
    let list_paths = |side: &[&'a Traits]| {
        side.iter()
            .map(|traits| traits.path.as_str())
            .unique()
            .collect_vec()
            .into_iter()
    };
    let compare_suffixes = |left: &str, right: &str| left.rsplit('/').cmp(right.rsplit('/'));
    let new_paths = list_paths(new)
        .sorted_by(|left, right| compare_suffixes(left, right))
        .collect_vec();
    let find_move = |old_path: &'a str| {
        let count_suffix_bytes = |new_path: &str| -> usize {
            let common = old_path
                .rsplit('/')
                .zip(new_path.rsplit('/'))
                .take_while(|(old, new)| old == new);
            common.map(|(component, _)| component.len() + 1).sum()
        };
        let index =
            new_paths.partition_point(|new_path| compare_suffixes(new_path, old_path).is_lt());
        let neighbors = &new_paths[index.saturating_sub(1)..new_paths.len().min(index + 1)];
        let new_path = *neighbors
            .iter()
            .max_by_key(|new_path| count_suffix_bytes(new_path))?;
        // A relative path has no root directory that could differ.
        let is_move = |&bytes: &usize| {
            [old_path, new_path]
                .iter()
                .all(|path| is_absolute_path(path) || bytes > path.len())
        };
        let suffix_bytes = Some(count_suffix_bytes(new_path))
            .filter(|&bytes| bytes > 0 && new_path != old_path)
            .filter(is_move)?;
        Some((
            &new_path[..new_path.len().saturating_sub(suffix_bytes)],
            (old_path, new_path),
        ))
    };
    let moves_by_root = list_paths(old).filter_map(find_move).into_group_map();
    let most_common = moves_by_root
        .into_iter()
        .max_by_key(|(root, moves)| (moves.len(), std::cmp::Reverse((root.len(), *root))));
    most_common.map_or_default(|(_, moves)| moves.into_iter().collect())
}
