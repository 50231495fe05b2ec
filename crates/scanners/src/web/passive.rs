//! Passive checks, which inspect a response without sending a request.

use super::{content, cookies, headers, markup};
use crate::prelude::*;

/// Runs the checks that apply to every response, whatever its request and status.
pub fn inspect_response(collector: &Collector, page: &Page) {
    headers::inspect_versions(collector, page);
    cookies::inspect_cookies(collector, page);
    content::inspect_body(collector, page);
}

/// Checks the markup of `page`, and its security headers together with any policy in a `meta` tag.
pub fn inspect_document(collector: &Collector, page: &Page) {
    let meta_policy = page
        .is_html()
        .then(|| markup::inspect_markup(collector, page).meta_policy)
        .flatten();
    headers::inspect_security_headers(collector, page, meta_policy.as_deref());
}
