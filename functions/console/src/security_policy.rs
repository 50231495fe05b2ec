//! The Content Security Policy of a page.

use axum::http::{HeaderName, header};

/// Forms may be sent to the console, and to `form_target`.
pub fn build_security_policy(form_target: Option<&str>) -> (HeaderName, String) {
    let form_action = form_target.map_or("'self'".to_owned(), |origin| format!("'self' {origin}"));
    let policy = format!(
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action {form_action}; base-uri 'none'; frame-ancestors 'none'"
    );
    (header::CONTENT_SECURITY_POLICY, policy)
}
