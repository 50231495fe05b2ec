//! Same-origin checks for form submissions and redirects.

pub use api::http::get_origin;
use axum::http::{HeaderMap, header};
use shared::{Result, bail};

pub fn require_same_origin(headers: &HeaderMap) -> Result<()> {
    match headers.get(header::ORIGIN) {
        Some(origin) if *origin != get_origin(headers) => bail!(
            PermissionDenied,
            "This form was submitted from another site."
        ),
        _ => Ok(()),
    }
}

/// Prevents an open redirect: returns `path` if it is within the console, otherwise `/console`.
pub fn sanitize_return_path(path: Option<&str>) -> &str {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    path.filter(|path| path.starts_with("/console") && path.bytes().all(is_allowed))
        .unwrap_or("/console")
}
