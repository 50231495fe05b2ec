//! The `api` scan: tests a running API against its OpenAPI document.

mod calls;
mod discovery;
mod graphql;
mod openapi;

use crate::{
    Request,
    prelude::*,
    web,
    web::{checks::CREDENTIAL_IN_URL, passive},
};

pub async fn scan(request: &Request) -> Result<ScanReport, String> {
    let (site, first_page) = Site::open(request).await?;
    web::tls::inspect_connection(&site, &first_page);
    let target_page = site
        .run_phase(
            "The target",
            site.follow_redirects(first_page, |page| {
                passive::inspect_response(&site.collector, page)
            }),
        )
        .await
        .flatten();
    if let Some(target_page) = &target_page {
        site.record_cross_origin_redirect(target_page);
        if target_page.status() >= 500 {
            site.collector
                .record_obstacle(format_args!("The target answered {}", target_page.status()));
        }
        calls::inspect_data_response(&site, target_page);
        if target_page.get_redirect_url().is_none() {
            passive::inspect_document(&site.collector, target_page);
        }
    }
    let operations = match &request.openapi_url {
        Some(url) => discovery::load_operations(&site, url).await?,
        None => site
            .run_phase(
                "The search for an OpenAPI document",
                discovery::discover_operations(&site, target_page),
            )
            .await
            .unwrap_or_default(),
    };
    for operation in &operations {
        for name in &operation.credentials_in_url {
            let evidence = format_args!("the document has {} take it in the URL", operation.name);
            site.collector
                .record_finding(CREDENTIAL_IN_URL, name, &operation.url, evidence);
        }
    }
    let (reads, writes): (Vec<_>, Vec<_>) =
        operations.iter().partition(|operation| operation.is_read);
    if !writes.is_empty() {
        site.collector.record_note(format_args!(
            "Operations not called, since they may change data: {}",
            writes.len()
        ));
    }
    site.run_phase(
        "Calls of operations",
        calls::check_operations(&site, &reads),
    )
    .await;
    site.run_phase("The document's viewers", discovery::inspect_viewers(&site))
        .await;
    site.run_phase(
        "GraphQL probes",
        graphql::probe_introspection(&site, &operations),
    )
    .await;

    let mut site_map = web::SiteMap::default();
    site_map.sections.insert(String::new(), site.target.clone());
    for (name, _) in site.target.query_pairs() {
        site_map
            .parameters
            .insert((String::new(), name.into_owned()), site.target.clone());
    }
    web::run_probes(&site, &site_map).await;
    web::obsolete_tls::probe_obsolete_versions(&site).await;
    Ok(site.collector.into_report())
}
