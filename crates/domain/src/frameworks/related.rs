//! Mappings between controls with similar requirements.

use std::collections::btree_map::Entry;

use super::{
    catalog::prefetch_catalogs,
    control_id::{ControlIdResolver, normalize_slug},
};
use crate::prelude::*;

/// FedRAMP takes its controls from SP 800-53, so the two share ids.
const SHARED_ID_FRAMEWORKS: [(&str, &str); 2] = [
    ("nist-800-53", "fedramp-moderate"),
    ("fedramp-moderate", "nist-800-53"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct RelatedControls {
    slug: String,
    pairs: BTreeMap<String, BTreeSet<String>>,
}

impl Record for RelatedControls {
    const KIND: &str = "related_controls";

    fn id(&self) -> String {
        self.slug.clone()
    }
}

impl_passive_kind!(RelatedControls);

impl RelatedControls {
    pub async fn load(context: &OperationContext, slug: &str) -> Result<Self> {
        Ok(context.find_unchecked(slug).await?.unwrap_or_else(|| Self {
            slug: slug.to_owned(),
            pairs: BTreeMap::new(),
        }))
    }

    pub(super) async fn remove_framework(context: &OperationContext, slug: &str) -> Result<()> {
        let removed = Self::load(context, slug).await?;
        let prefix = format!("{slug}:");
        let other_slugs = removed
            .pairs
            .values()
            .flatten()
            .filter_map(|id| id.split(':').next())
            .unique()
            .collect_vec();
        for other_slug in other_slugs {
            let mut other = Self::load(context, other_slug).await?;
            other
                .pairs
                .values_mut()
                .for_each(|ids| ids.retain(|id| !id.starts_with(&prefix)));
            context.put(&other)?;
        }
        context.put(&Self {
            pairs: BTreeMap::new(),
            ..removed
        })
    }

    pub fn list_for_control(&self, id: &str) -> Vec<String> {
        let counterpart = SHARED_ID_FRAMEWORKS
            .iter()
            .find(|(slug, _)| *slug == self.slug)
            .and_then(|(_, counterpart)| BuiltIn::find_by_slug(counterpart));
        let mut related = self.pairs.get(id).cloned().unwrap_or_default();
        related.extend(counterpart.and_then(|counterpart| {
            Some(format!(
                "{}:{}",
                counterpart.slug,
                counterpart.find_control(id)?
            ))
        }));
        related.into_iter().collect()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlMapping {
    /// In each pair, `left` and `right` are objects with a `control` and the slug of its
    /// `framework`.
    #[schemars(length(max = 10_000))]
    pub pairs: Vec<ControlPair>,
    /// Returns the result, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlPair {
    pub left: ControlRef,
    pub right: ControlRef,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlRef {
    /// A framework's slug.
    pub framework: Option<String>,
    #[schemars(length(max = 200))]
    pub control: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct MappingResult {
    pub created: usize,
    pub unchanged: usize,
    /// The number of pairs with a control that its framework lacks, as when a mapping covers more
    /// than a baseline.
    pub skipped: usize,
    /// The first 20 distinct causes.
    pub skipped_because: Vec<String>,
    /// The slugs of the frameworks that the pairs name.
    pub frameworks: Vec<String>,
    pub dry_run: bool,
}

pub async fn relate_controls(
    context: OperationContext,
    input: ControlMapping,
) -> Result<MappingResult> {
    let sides = input
        .pairs
        .iter()
        .flat_map(|pair| [&pair.left, &pair.right]);
    prefetch_catalogs(
        &context,
        sides.filter_map(|side| side.framework.as_deref().map(normalize_slug)),
    )
    .await?;
    let mut resolver = ControlIdResolver::new(&context);
    let mut outcome = MappingResult::default();
    let mut resolved_pairs = Vec::new();
    for ControlPair { left, right } in input.pairs {
        let left = resolver
            .resolve_row(left.framework.as_deref(), &left.control)
            .await?;
        let right = resolver
            .resolve_row(right.framework.as_deref(), &right.control)
            .await?;
        match (left, right) {
            (Ok(left), Ok(right)) => resolved_pairs.push([left, right]),
            (Err(cause), _) | (_, Err(cause)) => {
                outcome.skipped += 1;
                let is_new_cause =
                    outcome.skipped_because.len() < 20 && !outcome.skipped_because.contains(&cause);
                outcome
                    .skipped_because
                    .extend(is_new_cause.then_some(cause));
            }
        }
    }
    context
        .prefetch::<RelatedControls>(
            &resolved_pairs
                .iter()
                .flatten()
                .map(|(slug, _)| slug.clone())
                .unique()
                .collect_vec(),
        )
        .await?;
    let mut related_by_slug = BTreeMap::new();
    for [left, right] in resolved_pairs {
        let mut is_new = false;
        for ((slug, id), (other_slug, other_id)) in [(&left, &right), (&right, &left)] {
            let related = match related_by_slug.entry(slug.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(RelatedControls::load(&context, slug).await?),
            };
            is_new |= related
                .pairs
                .entry(id.clone())
                .or_default()
                .insert(format!("{other_slug}:{other_id}"));
        }
        if is_new {
            outcome.created += 1;
        } else {
            outcome.unchanged += 1;
        }
    }
    if related_by_slug.is_empty()
        && let Some(cause) = outcome.skipped_because.first()
    {
        bail!(
            Validation,
            "no pair names two known controls; in the first, {cause}"
        );
    }
    if !input.dry_run {
        related_by_slug
            .values()
            .try_for_each(|related| context.put(related))?;
    }
    Ok(MappingResult {
        frameworks: related_by_slug.into_keys().collect(),
        dry_run: input.dry_run,
        ..outcome
    })
}
