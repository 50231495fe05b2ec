//! Checks cookie attributes. Cookie values are never reported.

use super::checks::*;
use crate::prelude::*;

pub fn inspect_cookies(collector: &Collector, page: &Page) {
    for cookie in page.headers("set-cookie") {
        let (pair, raw_attributes) = cookie.split_once(';').unwrap_or((cookie, ""));
        let Some((name, value)) = pair.split_once('=') else {
            continue;
        };
        let attributes = raw_attributes.to_ascii_lowercase().replace([' ', '\t'], "");
        let has_attribute =
            |expected: &str| attributes.split(';').any(|attribute| attribute == expected);
        let is_deletion = matches!(value.trim(), "" | "\"\"")
            || has_attribute("max-age=0")
            || attributes.contains("jan1970");
        // Scripts must read a CSRF cookie to submit its value.
        let is_csrf_cookie = contains_any(name, &["csrf", "xsrf"]);
        for (check, is_satisfied) in [
            (COOKIE_SECURE, has_attribute("secure")),
            (
                COOKIE_HTTP_ONLY,
                has_attribute("httponly") || is_csrf_cookie,
            ),
            (
                COOKIE_SAME_SITE,
                has_attribute("samesite=lax") || has_attribute("samesite=strict"),
            ),
        ] {
            if !is_satisfied && !is_deletion {
                collector.record_finding(
                    check,
                    name.trim(),
                    &page.url,
                    format_args!("set-cookie: {name}=[masked];{raw_attributes}"),
                );
            }
        }
    }
}
