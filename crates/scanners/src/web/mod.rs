//! The `dast` scan, and the checks that the `api` scan shares with it.

pub mod checks;
mod content;
mod cookies;
pub mod cors;
mod crawl;
mod csp;
pub mod exposed;
mod headers;
mod html;
mod markup;
pub mod obsolete_tls;
pub mod passive;
pub mod probes;
pub mod tls;
pub mod urls;

pub use crawl::SiteMap;

use crate::{Request, prelude::*};

pub async fn scan(request: &Request) -> Result<ScanReport, String> {
    let (site, first_page) = Site::open(request).await?;
    tls::inspect_connection(&site, &first_page);
    let mut site_map = SiteMap::default();
    let crawl = site.run_phase(
        "The rest of the crawl",
        crawl::crawl_site(&site, first_page, &mut site_map),
    );
    tokio::join!(crawl, obsolete_tls::probe_obsolete_versions(&site));

    run_probes(&site, &site_map).await;
    Ok(site.collector.into_report())
}

/// Probes the parameters, the CORS policies and the files of `site_map`.
pub async fn run_probes(site: &Site, site_map: &SiteMap) {
    let parameter_probes = site_map
        .parameters
        .iter()
        .map(|((_, name), url)| probes::probe_parameter(site, url, name));
    site.run_phase(
        "Probes of parameters",
        run_concurrently(parameter_probes.collect()),
    )
    .await;
    let cors_probes = site_map
        .sections
        .values()
        .map(|url| cors::probe_origins(site, url));
    site.run_phase("CORS probes", run_concurrently(cors_probes.collect()))
        .await;
    site.run_phase(
        "The search for exposed files",
        exposed::find_exposed_files(site, &site_map.directories, &site_map.files),
    )
    .await;
}
