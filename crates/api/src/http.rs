//! What every HTTP function shares: request logging, body limits and error responses.

use std::{convert::Infallible, error::Error as StdError, iter::successors, time::Instant};

use axum::http::{HeaderMap, HeaderName, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use shared::telemetry;
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};
use uuid::Uuid;

use crate::prelude::*;

pub const BASE_PATH: &str = "/api/v1";
pub const REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("x-request-id");

pub type Service = BoxCloneSyncService<Request, Response, Infallible>;

/// A request extension. Without it, an id is generated.
#[derive(Clone)]
pub struct RequestId(pub String);

pub fn build_service(routes: Router<App>, app: App) -> Service {
    wrap_router(routes.with_state(app))
}

/// Adds logging, JSON errors for unknown paths and methods, and the removal of a trailing slash.
pub fn wrap_router(router: Router) -> Service {
    let reject_method = || async {
        let message = "this path does not take this method; see the Allow header".to_owned();
        (
            StatusCode::METHOD_NOT_ALLOWED,
            ApiError(Error::NotFound(message)),
        )
    };
    let router = router
        .fallback(|| async {
            ApiError(Error::NotFound(format!(
                "no such path; GET {BASE_PATH}/openapi.json lists them"
            )))
        })
        .method_not_allowed_fallback(reject_method);
    Service::new(service_fn(move |request| {
        handle_request(router.clone(), request)
    }))
}

async fn handle_request(router: Router, request: Request) -> Result<Response, Infallible> {
    let started_at = Instant::now();
    let request_id = request
        .extensions()
        .get()
        .cloned()
        .unwrap_or_else(|| RequestId(Uuid::new_v4().to_string()))
        .0;
    let respond = async {
        let mut response = router.oneshot(strip_trailing_slash(request)).await?;
        response.headers_mut().extend(
            HeaderValue::from_str(&request_id)
                .ok()
                .map(|id| (REQUEST_ID_HEADER, id)),
        );
        telemetry::log_response(response.status().as_u16(), started_at.elapsed());
        Ok(response)
    };
    Trace::new(&request_id).scope(respond).await
}

fn strip_trailing_slash(mut request: Request) -> Request {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/').filter(|path| !path.is_empty()) {
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = format!("{path}?{}", uri.query().unwrap_or_default())
            .parse()
            .ok();
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
    }
    request
}

/// Returns `None` if the header is absent, or is not visible ASCII.
pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// This deployment's origin, as the client sees it.
pub fn get_origin(headers: &HeaderMap) -> String {
    let scheme = if get_header(headers, "x-forwarded-proto") == Some("https") {
        "https"
    } else {
        "http"
    };
    format!(
        "{scheme}://{}",
        get_header(headers, "host").unwrap_or_default()
    )
}

pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes> {
    let error = match Limited::new(body, max_bytes).collect().await {
        Ok(collected) => return Ok(collected.to_bytes()),
        Err(error) => error,
    };
    if successors(Some(&*error as &dyn StdError), |&cause| cause.source())
        .any(|cause| cause.is::<LengthLimitError>())
    {
        bail!(
            TooLarge,
            "the body may have at most {} MB",
            max_bytes / MEGABYTE
        )
    } else {
        bail!(
            Malformed,
            "the upload was interrupted before the end of the body; send it again"
        )
    }
}

/// A response with the status and headers of `error`, and a transport's own `body`.
pub fn build_error_response(error: &Error, body: Value) -> Response {
    telemetry::record_error(error);
    let mut response = (error.status(), Json(body)).into_response();
    response.headers_mut().extend(match error {
        Error::RateLimited {
            retry_after_seconds,
            ..
        } => Some((header::RETRY_AFTER, HeaderValue::from(*retry_after_seconds))),
        Error::Overloaded => Some((header::RETRY_AFTER, HeaderValue::from(5))),
        Error::Unauthorized(_) => {
            Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
        }
        _ => None,
    });
    response
}

/// An error as a REST response.
pub struct ApiError(pub Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        build_error_response(&self.0, json!({ "error": self.0.to_json() }))
    }
}
