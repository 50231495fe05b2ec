//! The console's cookies. All are `HttpOnly`.

use axum::http::{HeaderMap, HeaderName, header};
use cookie::{Cookie, SameSite};

use crate::origin::get_origin;

pub const SESSION_COOKIE: &str = "countersign_session";
/// The secret of an OIDC login that is in progress.
pub const OIDC_ATTEMPT_COOKIE: &str = "countersign_attempt";
/// The path to redirect to after login.
pub const RETURN_TO_COOKIE: &str = "countersign_wanted";

pub fn get_cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(Cookie::split_parse_encoded)
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
}

/// Builds a `Set-Cookie` header. An empty `value` removes the cookie.
pub fn build_cookie(request_headers: &HeaderMap, name: &str, value: &str) -> (HeaderName, String) {
    let mut cookie = Cookie::build((name, value))
        .path("/console")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(get_origin(request_headers).starts_with("https:"))
        .build();
    if value.is_empty() {
        cookie.make_removal();
    }
    (header::SET_COOKIE, cookie.encoded().to_string())
}
