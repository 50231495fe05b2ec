//! The control ids and texts of built-in and imported frameworks.

use crate::prelude::*;

const TEXT_PAGE_BYTES: usize = 100_000;
/// A catalog is stored in one transaction, which is limited to 4 MB.
const MAX_TEXT_PAGE_COUNT: usize = 30;

/// An imported catalog's control ids, in order, each with the page that holds its text.
#[derive(Clone, Serialize, Deserialize)]
pub struct Catalog {
    slug: String,
    controls: Vec<(String, usize)>,
}

impl Record for Catalog {
    const KIND: &str = "catalog";

    fn id(&self) -> String {
        self.slug.clone()
    }
}

impl_passive_kind!(Catalog);

#[derive(Clone, Serialize, Deserialize)]
pub struct TextPage {
    id: String,
    texts: BTreeMap<String, ControlText>,
}

impl_internal_record!(TextPage, kind: "catalog_text", id: id);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ControlText {
    pub title: String,
    pub text: String,
}

/// Reads the catalogs of the imported frameworks among `slugs` in one round trip.
pub async fn prefetch_catalogs(
    context: &OperationContext,
    slugs: impl Iterator<Item = String>,
) -> Result<()> {
    let is_imported =
        |slug: &String| BuiltIn::find_by_slug(slug).is_none() && is_printable(slug, 100);
    context
        .prefetch::<Catalog>(&slugs.filter(is_imported).collect_vec())
        .await
}

/// Reads every item that `store_catalog` may replace, in one round trip.
pub async fn prefetch_complete_catalog(context: &OperationContext, slug: &str) -> Result<()> {
    let pages: Vec<_> = (0..MAX_TEXT_PAGE_COUNT)
        .map(|page| format_page_id(slug, page))
        .collect();
    try_join!(
        context.find_unchecked::<Catalog>(slug),
        context.prefetch::<TextPage>(&pages)
    )
    .map(drop)
}

/// Reads the text pages of the controls `ids`, and returns the page ids.
pub async fn prefetch_text_pages(
    context: &OperationContext,
    slug: &str,
    ids: &[String],
) -> Result<Vec<String>> {
    let pages = load_imported_controls(context, slug)
        .await?
        .into_iter()
        .filter(|(id, _)| ids.contains(id))
        .map(|(_, page)| format_page_id(slug, page))
        .unique()
        .collect_vec();
    context.prefetch::<TextPage>(&pages).await.map(|()| pages)
}

/// Empty if `slug` has no imported catalog.
async fn load_imported_controls(
    context: &OperationContext,
    slug: &str,
) -> Result<Vec<(String, usize)>> {
    let catalog = context.find_unchecked::<Catalog>(slug).await?;
    Ok(catalog.map_or_default(|catalog| catalog.controls))
}

fn format_page_id(slug: &str, page: usize) -> String {
    format!("{slug}#{page}")
}

/// Returns a framework's control ids, in catalog order.
pub async fn list_control_ids(context: &OperationContext, slug: &str) -> Result<Vec<String>> {
    Ok(match BuiltIn::find_by_slug(slug) {
        Some(built_in) => built_in.controls().map(|(id, _)| id.to_owned()).collect(),
        None => load_imported_controls(context, slug)
            .await?
            .into_iter()
            .map(|(id, _)| id)
            .collect(),
    })
}

/// Returns the imported text of each control in `ids`, or else its built-in title.
pub async fn load_control_texts(
    context: &OperationContext,
    slug: &str,
    ids: &[String],
) -> Result<HashMap<String, ControlText>> {
    let built_in_titles = BuiltIn::find_by_slug(slug)
        .into_iter()
        .flat_map(BuiltIn::controls)
        .filter(|(id, _)| ids.iter().any(|requested| requested == id));
    let mut control_texts: HashMap<_, _> = built_in_titles
        .map(|(id, title)| {
            (
                id.to_owned(),
                ControlText {
                    title: title.to_owned(),
                    text: String::new(),
                },
            )
        })
        .collect();
    for page in prefetch_text_pages(context, slug, ids).await? {
        control_texts.extend(
            context
                .find_unchecked::<TextPage>(page)
                .await?
                .map_or_default(|page| page.texts),
        );
    }
    Ok(control_texts)
}

/// Call `prefetch_complete_catalog` first.
pub async fn store_catalog(
    context: &OperationContext,
    slug: &str,
    ids: Vec<String>,
    mut control_texts: HashMap<String, ControlText>,
) -> Result<()> {
    // Every old page is written, even if empty, so that the commit conflicts if a concurrent import
    // has changed it since it was read.
    let old_controls = load_imported_controls(context, slug).await?;
    let mut pages: BTreeMap<_, _> = old_controls
        .into_iter()
        .map(|(_, page)| (page, BTreeMap::new()))
        .collect();
    let mut controls = Vec::new();
    let mut byte_count = 0;
    for id in ids {
        let control_text = control_texts.remove(&id).unwrap_or_default();
        let page = byte_count / TEXT_PAGE_BYTES;
        byte_count += id.len() + serde_json::to_string(&control_text)?.len();
        pages
            .entry(page)
            .or_default()
            .insert(id.clone(), control_text);
        controls.push((id, page));
    }
    if byte_count > MAX_TEXT_PAGE_COUNT * TEXT_PAGE_BYTES {
        bail!(
            TooLarge,
            "a catalog's titles and statements must total at most 3 MB"
        );
    }
    context.put(&Catalog {
        slug: slug.to_owned(),
        controls,
    })?;
    pages.into_iter().try_for_each(|(page, texts)| {
        context.put(&TextPage {
            id: format_page_id(slug, page),
            texts,
        })
    })
}
