//! Deduplicates form submissions, so that a double click or a reload has no second effect.

use axum::body::to_bytes;
use domain::form_submissions::Submission;

use crate::prelude::*;

/// The status, the `Location` header and the body.
type StoredResponse = (u16, Option<String>, String);

/// Runs `handler` once for each distinct `content`. A duplicate gets the stored response.
pub async fn run_idempotent(
    context: &PageContext,
    content: &[u8],
    handler: impl Future<Output = PageResult>,
) -> PageResult {
    if !context.can_write() {
        return handler.await;
    }
    let scope = format!("{}{}", context.csrf_token, context.path);
    let key = [scope.as_bytes(), content].concat();
    let submission = Submission::new(&context.app, &context.caller, &key)?;
    if let Some(stored) = submission.begin().await? {
        return Ok(restore_response(serde_json::from_slice(&stored)?));
    }
    let (parts, body) = handler.await.into_response().into_parts();
    let body = to_bytes(body, usize::MAX).await.map_err(Error::internal)?;
    let location = parts.headers.get(header::LOCATION);
    let stored = serde_json::to_vec::<StoredResponse>(&(
        parts.status.as_u16(),
        location.and_then(|value| value.to_str().ok().map(str::to_owned)),
        String::from_utf8_lossy(&body).into_owned(),
    ))?;
    // A 4xx response changed nothing, so it is not stored and the submission can be retried.
    let stored = (!parts.status.is_client_error()).then_some(stored);
    // The operation has committed, so its response is returned even if this write fails.
    let _ = submission.finish(stored).await;
    Ok(Response::from_parts(parts, body.into()))
}

fn restore_response((status, location, body): StoredResponse) -> Response {
    match location {
        Some(location) => Redirect::to(&location).into_response(),
        None => (
            StatusCode::from_u16(status).unwrap_or_default(),
            axum::response::Html(body),
        )
            .into_response(),
    }
}
