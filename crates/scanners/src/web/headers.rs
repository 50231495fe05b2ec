//! Checks security headers, and headers that disclose software versions.

use super::{checks::*, csp::Policies};
use crate::prelude::*;

/// `meta_policy` is the Content-Security-Policy in the page's `meta` tag.
pub fn inspect_security_headers(collector: &Collector, page: &Page, meta_policy: Option<&str>) {
    let record_finding =
        |check, evidence: &str| collector.record_finding(check, "", &page.url, evidence);
    let describe_header = |name: &str| match page.header(name) {
        Some(value) => format!("{name}: {value}"),
        None => format!("no {name} header"),
    };
    let has_any_value = |name, expected_values: &[&str]| {
        page.headers(name)
            .flat_map(|value| value.split(','))
            .any(|value| {
                expected_values
                    .iter()
                    .any(|expected| value.trim().eq_ignore_ascii_case(expected))
            })
    };
    if !page.body().is_empty() && !has_any_value("x-content-type-options", &["nosniff"]) {
        record_finding(NOSNIFF, &describe_header("x-content-type-options"));
    }
    if page.is_https()
        && !page
            .header("strict-transport-security")
            .is_some_and(has_max_age)
    {
        record_finding(HSTS, &describe_header("strict-transport-security"));
    }
    if !page.is_html() {
        return;
    }
    if has_any_value("referrer-policy", &["unsafe-url"]) {
        record_finding(REFERRER, &describe_header("referrer-policy"));
    }
    let policies = Policies::parse(page.headers("content-security-policy").chain(meta_policy));
    if policies.is_empty() {
        record_finding(CSP_MISSING, &describe_header("content-security-policy"));
    } else if let Some(weakness) = policies.find_weakness() {
        record_finding(CSP_WEAK, &weakness);
    }
    // `frame-ancestors` overrides X-Frame-Options, and is ignored in a `meta` tag.
    match Policies::parse(page.headers("content-security-policy")).restricts_framing() {
        Some(false) => record_finding(FRAMING, "frame-ancestors allows any site"),
        None if !has_any_value("x-frame-options", &["deny", "sameorigin"]) => {
            record_finding(
                FRAMING,
                &format!(
                    "{}, and no frame-ancestors",
                    describe_header("x-frame-options")
                ),
            );
        }
        _ => {}
    }
}

pub fn inspect_versions(collector: &Collector, page: &Page) {
    for name in [
        "server",
        "x-powered-by",
        "x-aspnet-version",
        "x-aspnetmvc-version",
        "x-generator",
    ] {
        // Almost every server sends `Server`, so that header is reported only with a version.
        if let Some(value) = page
            .headers(name)
            .find(|value| name != "server" || has_version(value))
        {
            collector.record_finding(VERSION, name, &page.url, format_args!("{name}: {value}"));
        }
    }
}

fn has_version(product: &str) -> bool {
    product
        .as_bytes()
        .windows(3)
        .any(|window| matches!(window, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

fn has_max_age(header: &str) -> bool {
    header
        .split(';')
        .filter_map(|directive| directive.split_once('='))
        .any(|(name, seconds)| {
            let seconds = seconds.trim().trim_matches('"').parse::<u64>();
            name.trim().eq_ignore_ascii_case("max-age") && seconds.is_ok_and(|seconds| seconds > 0)
        })
}
