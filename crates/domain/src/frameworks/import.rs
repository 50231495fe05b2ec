//! Imports a catalog, as a new framework or as the text of an existing one.

use model::{frameworks::normalize_control_id, text::normalize_unicode};

use super::{
    catalog::{list_control_ids, load_control_texts, prefetch_complete_catalog, store_catalog},
    details::load_details,
    record::{Framework, FrameworkStatus, find_framework},
    related::RelatedControls,
    score_snapshot::load_frameworks,
    states::ControlStates,
};
use crate::prelude::*;

const MAX_FRAMEWORK_COUNT: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewCatalog {
    /// An existing framework, by id or slug. It gets the catalog's text, and keeps its own list of
    /// controls.
    pub framework_id: Option<String>,
    #[schemars(length(min = 1, max = 500))]
    pub title: String,
    #[serde(default)]
    #[schemars(length(max = 200))]
    pub version: String,
    #[serde(default)]
    #[schemars(length(max = 200))]
    pub standard_body: String,
    #[schemars(length(max = 3000))]
    pub controls: Vec<NewControl>,
    /// Returns the result, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewControl {
    #[schemars(length(min = 1, max = 64))]
    pub id: String,
    #[serde(default)]
    #[schemars(length(max = 2000))]
    pub title: String,
    #[serde(default)]
    #[schemars(extend("x-max-bytes" = 65_536))]
    pub text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ImportedCatalog {
    pub framework: Framework,
    /// False if the framework already existed, as on a second import.
    pub created: bool,
    /// The number of the framework's controls that got their text from the catalog.
    pub controls: usize,
    pub dry_run: bool,
}

pub async fn import_catalog(
    context: OperationContext,
    input: NewCatalog,
) -> Result<ImportedCatalog> {
    validate_control_ids(&input.controls)?;
    let frameworks = load_frameworks(&context).await?;
    let candidate = build_framework(&input, &frameworks);
    let existing = match &input.framework_id {
        Some(name) => Some(find_framework(&frameworks, name)?),
        None => frameworks
            .iter()
            .find(|framework| framework.id == candidate.id),
    };
    if existing.is_none() && frameworks.len() >= MAX_FRAMEWORK_COUNT {
        bail!(
            Validation,
            "an organisation may have at most {MAX_FRAMEWORK_COUNT} frameworks"
        );
    }
    let framework = existing.cloned().unwrap_or(candidate);
    // A removed framework may have had the slug.
    try_join!(
        prefetch_complete_catalog(&context, &framework.slug),
        context.find_unchecked::<Framework>(&framework.slug)
    )?;
    let ids = match existing {
        Some(existing) => list_control_ids(&context, &existing.slug).await?,
        None => context.put(&framework).map(|()| {
            input
                .controls
                .iter()
                .map(|control| control.id.clone())
                .collect()
        })?,
    };
    let mut control_texts = load_control_texts(&context, &framework.slug, &ids).await?;
    let normalize_id = |id: &str| normalize_control_id(&framework.slug, id);
    let mut new_controls: HashMap<_, _> = input
        .controls
        .into_iter()
        .map(|control| (normalize_id(&control.id), control))
        .collect();
    let mut matched_count = 0;
    for (id, NewControl { title, text, .. }) in ids
        .iter()
        .filter_map(|id| Some((id, new_controls.remove(&normalize_id(id))?)))
    {
        let control_text = control_texts.entry(id.clone()).or_default();
        // Some catalogs repeat the id in place of a title.
        if control_text.title.is_empty()
            || !(title.is_empty() || normalize_id(&title) == normalize_id(id))
        {
            control_text.title = title;
        }
        if !text.is_empty() {
            control_text.text = text;
        }
        matched_count += 1;
    }
    if matched_count == 0 {
        bail!(
            Validation,
            "the catalog has none of the controls of {}",
            framework.slug
        );
    }
    // CMMC has every control of SP 800-171 Rev. 2. Rev. 3 reuses most of those ids for different
    // requirements.
    if framework.slug == "cmmc" && matched_count < ids.len() {
        bail!(
            Validation,
            "cmmc takes its text only from SP 800-171 Rev. 2, and this catalog lacks some of its \
             controls"
        );
    }
    store_catalog(&context, &framework.slug, ids, control_texts).await?;
    if input.dry_run {
        context.discard_changes();
    }
    Ok(ImportedCatalog {
        dry_run: input.dry_run,
        framework,
        created: existing.is_none(),
        controls: matched_count,
    })
}

/// Removes an imported `framework` with its texts and relations. It must have no status or details.
pub async fn remove_catalog(context: &OperationContext, framework: Framework) -> Result<Framework> {
    let slug = &framework.slug;
    let (states, details, ..) = try_join!(
        ControlStates::load(context, slug),
        load_details(context, slug),
        prefetch_complete_catalog(context, slug),
        context.find_unchecked::<Framework>(slug)
    )?;
    if let Some(id) = states.states.keys().chain(details.keys()).next() {
        bail!(
            Validation,
            "{slug}:{id} has a status, an owner or a note, so the framework cannot be removed; deactivate it instead"
        );
    }
    // The write makes a concurrent change of a status conflict.
    context.put(&states)?;
    store_catalog(context, slug, Vec::new(), HashMap::new()).await?;
    RelatedControls::remove_framework(context, slug).await?;
    let removed = Framework {
        is_removed: true,
        ..framework
    };
    context.put(&removed).map(|()| removed)
}

fn validate_control_ids(controls: &[NewControl]) -> Result<()> {
    let mut ids_by_normalized = HashMap::new();
    for NewControl { id, .. } in controls {
        if !is_printable(id, 64) || id.starts_with('$') {
            bail_invalid!(
                "controls",
                "has the id {}; an id must be printable and must not start with $",
                quote_truncated(id)
            );
        }
        if let Some(duplicate) = ids_by_normalized.insert(normalize_control_id("", id), id) {
            bail_invalid!(
                "controls",
                "has {} and {}, which normalize to the same id",
                quote_truncated(duplicate),
                quote_truncated(id)
            );
        }
    }
    Ok(())
}

/// The id is a hash of the title, version and control ids, so importing the same catalog again
/// finds the same framework.
fn build_framework(catalog: &NewCatalog, existing: &[Framework]) -> Framework {
    let normalize_text = |text| {
        normalize_unicode(text)
            .to_lowercase()
            .split_whitespace()
            .join(" ")
    };
    let ids: Vec<_> = catalog
        .controls
        .iter()
        .map(|control| normalize_control_id("", &control.id))
        .collect();
    let title = normalize_text(&catalog.title);
    let digest = Sha256::digest(json!([title, normalize_text(&catalog.version), ids]).to_string());
    let mut stem = title
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .join("-");
    stem.truncate(72);
    let stem = if stem.is_empty() {
        "catalog"
    } else {
        stem.trim_end_matches('-')
    };
    let mut slugs =
        std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    Framework {
        id: uuid::Builder::from_sha1_bytes(std::array::from_fn(|index| digest[index])).into_uuid(),
        slug: slugs
            .find(|slug| existing.iter().all(|framework| framework.slug != *slug))
            .unwrap_or_default(),
        name: catalog.title.clone(),
        version: catalog.version.clone(),
        standard_body: catalog.standard_body.clone(),
        status: FrameworkStatus::Active,
        description: "Imported from a catalog.".to_owned(),
        control_count: catalog.controls.len(),
        is_removed: false,
    }
}
