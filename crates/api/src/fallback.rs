//! Responds to requests that match no API Gateway route. It has no access to any table or secret.

use axum::{
    http::Method,
    middleware::{Next, from_fn},
    response::Redirect,
    routing::{MethodFilter, get, on},
};

use crate::{
    http::{BASE_PATH, Service, wrap_router},
    prelude::*,
    registry::REGISTRY,
};

/// Redirects a path with a trailing slash with 308, and responds to anything else with 404 or 405.
pub fn build_service() -> Service {
    // These handlers are never reached, because API Gateway routes their methods elsewhere. They yield the 405s.
    let mut router = Router::new().route("/", get(|| async { Redirect::to("/console") }));
    let other_routes = [(Method::POST, "/imports"), (Method::GET, "/openapi.json")];
    for (method, path) in REGISTRY
        .routes()
        .map(|(_, route)| (route.method.clone(), route.path))
        .chain(other_routes)
    {
        let method = MethodFilter::try_from(method).unwrap_or(MethodFilter::GET);
        router = router.route(
            &format!("{BASE_PATH}{path}"),
            on(method, StatusCode::NOT_FOUND),
        );
    }
    Service::new(
        Router::new()
            .fallback_service(wrap_router(router))
            .layer(from_fn(redirect_trailing_slash)),
    )
}

async fn redirect_trailing_slash(request: Request, next: Next) -> Response {
    // Only our own paths, so that `//host/` never becomes a redirect to another site.
    let is_own_path =
        |path: &&str| path.starts_with(BASE_PATH) || ["/console", "/healthz"].contains(path);
    match request.uri().path().strip_suffix('/').filter(is_own_path) {
        Some(path) => {
            let query = request
                .uri()
                .query()
                .map_or_default(|query| format!("?{query}"));
            Redirect::permanent(&format!("{path}{query}")).into_response()
        }
        None => next.run(request).await,
    }
}
