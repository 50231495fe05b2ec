//! Resolves control ids, in any common format, to their canonical form.

use model::frameworks::{built_in::BUILT_IN, normalize_control_id};

use super::catalog::{list_control_ids, prefetch_catalogs};
use crate::prelude::*;

pub fn normalize_slug(slug: &str) -> String {
    slug.trim().to_lowercase()
}

pub struct ControlIdResolver<'a> {
    context: &'a OperationContext,
    /// By slug, then by normalized id: the canonical id.
    imported: HashMap<String, HashMap<String, String>>,
}

impl<'a> ControlIdResolver<'a> {
    pub fn new(context: &'a OperationContext) -> Self {
        Self {
            context,
            imported: HashMap::new(),
        }
    }

    /// Returns the canonical form of `raw_id` in the framework `slug`, if it has that control.
    pub async fn resolve_id(&mut self, slug: &str, raw_id: &str) -> Result<Option<String>> {
        if let Some(built_in) = BuiltIn::find_by_slug(slug) {
            return Ok(built_in.find_control(raw_id).map(str::to_owned));
        }
        if !self.imported.contains_key(slug) && is_printable(slug, 100) {
            let canonical_ids = list_control_ids(self.context, slug)
                .await?
                .into_iter()
                .map(|id| (normalize_control_id(slug, &id), id));
            self.imported
                .insert(slug.to_owned(), canonical_ids.collect());
        }
        Ok(self
            .imported
            .get(slug)
            .and_then(|ids| ids.get(&normalize_control_id(slug, raw_id)))
            .cloned())
    }

    /// Returns the slug and canonical id of a row's control, or why the row is invalid. Without
    /// `framework`, exactly one built-in framework must have `raw_id`.
    pub async fn resolve_row(
        &mut self,
        framework: Option<&str>,
        raw_id: &str,
    ) -> Result<Result<(String, String), String>> {
        let Some(slug) = framework.map(normalize_slug) else {
            let candidates: Vec<_> = BUILT_IN
                .iter()
                .filter_map(|built_in| Some((built_in.slug, built_in.find_control(raw_id)?)))
                .collect();
            return Ok(match candidates[..] {
                [(slug, id)] => Ok((slug.to_owned(), id.to_owned())),
                [] => Err(format!(
                    "{} is in no built-in framework",
                    quote_truncated(raw_id)
                )),
                [(first, _), (second, _), ..] => Err(format!(
                    "{} is in both {first} and {second}; name the framework",
                    quote_truncated(raw_id)
                )),
            });
        };
        Ok(match self.resolve_id(&slug, raw_id).await? {
            Some(id) => Ok((slug, id)),
            None => Err(format!(
                "{} has no control {}",
                quote_truncated(&slug),
                quote_truncated(raw_id)
            )),
        })
    }
}

fn split_control_id(control_id: &str) -> Option<(String, &str)> {
    control_id
        .split_once(':')
        .map(|(slug, raw_id)| (normalize_slug(slug), raw_id))
}

/// Reads the imported catalogs that `control_ids` refer to, in one round trip.
pub async fn prefetch_named_catalogs(
    context: &OperationContext,
    control_ids: Vec<&String>,
) -> Result<()> {
    let slugs: BTreeSet<_> = control_ids
        .into_iter()
        .filter_map(|text| Some(split_control_id(text)?.0))
        .collect();
    // Further catalogs are read on demand, so input with many unknown slugs fails at the first.
    prefetch_catalogs(context, slugs.into_iter().take(100)).await
}

/// Converts `control_ids` to canonical `<slug>:<id>` form, and removes duplicates.
pub async fn resolve_control_ids(
    context: &OperationContext,
    control_ids: impl IntoIterator<Item = String>,
) -> Result<Vec<String>> {
    let control_ids = Vec::from_iter(control_ids);
    let mut resolver = ControlIdResolver::new(context);
    let mut ids = Vec::new();
    prefetch_named_catalogs(context, control_ids.iter().collect()).await?;
    for text in &control_ids {
        let quoted = quote_truncated(text);
        let Some((slug, raw_id)) = split_control_id(text) else {
            bail_invalid!(
                "control_id",
                "must be `<slug>:<id>`, as in `soc2:CC6.1`, not {quoted}"
            );
        };
        let id = resolver.resolve_id(&slug, raw_id).await?.ok_or_else(|| Error::UnknownName {
    field: "control_id",
    problem: format!("is {quoted}, which names no control; use a `control_id` that `grc.list_controls` returns"),
})?;
        ids.push(format!("{slug}:{id}"));
    }
    Ok(ids.into_iter().unique().collect_vec())
}
