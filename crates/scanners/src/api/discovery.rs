//! Loads the OpenAPI document from `openapi_url`, from the target itself, or from a conventional path.

use super::{openapi, openapi::Operation};
use crate::{
    prelude::*,
    web::{passive::inspect_document, urls::build_url},
};

const CONVENTIONAL_PATHS: &str = "openapi.json openapi.yaml openapi.yml swagger.json swagger.yaml v3/api-docs \
    v2/api-docs api-docs swagger/v1/swagger.json api/openapi.json api/swagger.json api/v1/openapi.json \
    v1/openapi.json api/schema/ docs/openapi.json .well-known/openapi.json";

const VERSION_PATTERN: &str = r#"(?m)(^|["'{])(openapi|swagger)["']?\s*:\s*["']?[23]\.[0-9]"#;

/// Fails, and so fails the scan, if the document at `openapi_url` is unavailable or invalid.
pub async fn load_operations(site: &Site, openapi_url: &str) -> Result<Vec<Operation>, String> {
    let url = site
        .target
        .join(openapi_url)
        .ok()
        .filter(|url| site.is_in_scope(url))
        .ok_or("openapi_url must be on the target's origin")?;
    let result = match site.get_with_redirects(&url).await {
        Some(page) if page.is_success() => parse_page(site, &page),
        Some(page) => Err(format!("it returned {}", page.response.status)),
        None => Err("the request failed".to_owned()),
    };
    result.map_err(|cause| {
        format!(
            "the OpenAPI document at {} cannot be used: {}",
            sanitize_text(url),
            sanitize_text(cause)
        )
    })
}

pub async fn discover_operations(site: &Site, target_page: Option<Page>) -> Vec<Operation> {
    let extract_operations = |page: Page| {
        compile_once!(VERSION_PATTERN)
            .find(page.body())
            .filter(|_| page.is_success() && !page.body().trim_ascii().starts_with(b"<"))?;
        parse_page(site, &page)
            .map_err(|cause| site.collector.record_skipped(&page.url, cause))
            .ok()
    };
    if let Some(operations) = target_page.and_then(extract_operations) {
        return operations;
    }
    let mut directories = vec![site.target.path().trim_end_matches('/'), ""];
    directories.dedup();
    for directory in directories {
        for path in CONVENTIONAL_PATHS.split_whitespace() {
            if let Some(operations) = site
                .get_with_redirects(&build_url(&site.target, directory, path))
                .await
                .and_then(extract_operations)
            {
                return operations;
            }
        }
    }
    site.collector
        .record_obstacle("No OpenAPI document was found");
    site.collector
        .record_note("No OpenAPI document was found, so the checks that require one were skipped");
    Vec::new()
}

/// Swagger UI and ReDoc are HTML pages on the API's origin, in which users enter credentials.
pub async fn inspect_viewers(site: &Site) {
    const VIEWER_PATTERN: &str = r#"id=["']swagger-ui|<redoc"#;
    for path in [
        "docs",
        "redoc",
        "swagger-ui/index.html",
        "swagger/index.html",
    ] {
        let page = site
            .get_with_redirects(&build_url(&site.target, "", path))
            .await;
        if let Some(page) = page
            .filter(|page| page.is_success() && compile_once!(VIEWER_PATTERN).is_match(page.body()))
        {
            inspect_document(&site.collector, &page);
        }
    }
}

fn parse_page(site: &Site, page: &Page) -> Result<Vec<Operation>, String> {
    if page.response.is_truncated {
        return Err("it is too large".to_owned());
    }
    let operations =
        openapi::parse_operations(&document::parse(page.body())?, &page.url, &site.collector)?;
    site.collector.record_note(format_args!(
        "Operations in the OpenAPI document at {}: {}",
        page.url,
        operations.len()
    ));
    Ok(operations)
}
