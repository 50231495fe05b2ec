//! Sends cross-origin requests to check a URL's CORS policy.

use egress::Request;

use super::checks::{CORS_CREDENTIALS, CORS_OPEN};
use crate::prelude::*;

pub async fn probe_origins(site: &Site, url: &Url) {
    // Starts with the site's own host name, to also detect an origin check that compares only a prefix.
    let foreign_origin = format!(
        "{}://{}.countersign.invalid",
        url.scheme(),
        url.domain().unwrap_or("site")
    );
    for origin in [foreign_origin.as_str(), "null"] {
        let Some(page) = site
            .send(Request::get(url.clone()).header("origin", origin))
            .await
        else {
            return;
        };
        let allowed_origin = page
            .header("access-control-allow-origin")
            .unwrap_or_default();
        let evidence = format!("origin {origin} got access-control-allow-origin: {allowed_origin}");
        if allowed_origin == origin
            && page.header("access-control-allow-credentials") == Some("true")
        {
            return site.collector.record_finding(
                CORS_CREDENTIALS,
                "",
                url,
                format_args!("{evidence}, with credentials"),
            );
        } else if allowed_origin == origin || allowed_origin == "*" {
            return site.collector.record_finding(CORS_OPEN, "", url, evidence);
        }
    }
}
