//! The router and its middleware.

use std::sync::Arc;

use api::http::read_body;
use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Request},
    http::{HeaderValue, header},
    middleware::{Next, from_fn, map_response},
    response::Response,
    routing::{MethodRouter, get},
};
use shared::{
    Error,
    engine::{App, MEGABYTE},
};

use crate::{
    actions,
    error::{PageError, PageResult},
    login::{self, LoginState},
    pages::list_sections,
    security_policy::build_security_policy,
    session::SiteMap,
    upload_data,
};

pub fn build_routes(login_state: LoginState) -> Router<App> {
    let mut router = login::build_routes().merge(actions::build_routes());
    let mut site_map = Vec::new();
    for (group, name, operation, pages) in list_sections() {
        site_map.push(crate::session::Section {
            group,
            name,
            operation,
            routes: pages.iter().map(|(path, _)| *path).collect(),
        });
        router = pages.into_iter().fold(router, |router, (path, handler)| {
            router.route(path, handler)
        });
    }
    let stylesheet = serve_asset("text/css; charset=utf-8", include_str!("style.css"));
    let icon = serve_asset("image/svg+xml", include_str!("icon.svg"));
    let router = router
        .route("/style.css", stylesheet)
        .route("/icon.svg", icon)
        .route("/{*rest}", get(async || PageError::not_found()))
        .layer(from_fn(buffer_body))
        .layer(DefaultBodyLimit::disable())
        .layer(Extension(SiteMap::from(site_map)))
        .layer(Extension(Arc::new(login_state)))
        .layer(map_response(add_security_headers));
    crate::oauth::build_routes().nest("/console", router)
}

fn serve_asset(content_type: &'static str, body: &'static str) -> MethodRouter<App> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "max-age=300"),
    ];
    get((headers, body))
}

/// Reads the body before the session is checked, so that a stalled body does not outlive the session.
async fn buffer_body(request: Request, next: Next) -> PageResult {
    let (mut parts, body) = request.into_parts();
    let body = match parts.uri.path() {
        "/upload" => match read_body(body, upload_data::MAX_BODY_BYTES).await {
            Err(Error::TooLarge(_)) => Err(upload_data::build_too_large_error()),
            result => result,
        },
        _ => read_body(body, 2 * MEGABYTE).await,
    }?;
    parts.extensions.insert(body.clone());
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}

async fn add_security_headers(mut response: Response) -> Response {
    let (policy_name, policy) = build_security_policy(None);
    for (name, value) in [
        (policy_name, policy.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        if let Ok(value) = HeaderValue::from_str(value) {
            response.headers_mut().entry(name).or_insert(value);
        }
    }
    response
}
