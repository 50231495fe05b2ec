//! Admission control: bounds the memory that concurrent requests use.

use std::convert::Infallible;

use api::http::{ApiError, Service};
use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use http_body_util::{BodyExt, Limited};
use object_store::DirectoryStore;
use shared::{Error, engine::MEGABYTE};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout, timeout_at},
};
use tower::{ServiceExt, service_fn};

use crate::prelude::*;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);
/// Above the limit of every route, so that each route reports its own.
const MAX_BODY_BYTES: usize = 5 * MEGABYTE;
/// A body up to this size is received without waiting for `Admission::receiving`.
const SMALL_BODY_BYTES: usize = 16 * 1024;
/// Bodies above this size wait in a separate queue, so that reports do not delay tool calls.
const LARGE_BODY_BYTES: usize = 512 * 1024;

/// Each semaphore counts body bytes. Handling a body takes about twenty times its size in memory.
struct Admission {
    service: Service,
    receiving: Arc<Semaphore>,
    handling_small: Arc<Semaphore>,
    handling_large: Arc<Semaphore>,
}

/// Wraps `service` so that requests queue for memory, and get 429 after `QUEUE_TIMEOUT`.
pub fn limit_concurrency(service: Service) -> Service {
    let admission = Arc::new(Admission {
        service,
        receiving: Arc::new(Semaphore::new(64 * MEGABYTE)),
        handling_small: Arc::new(Semaphore::new(2 * MEGABYTE)),
        handling_large: Arc::new(Semaphore::new(9 * MEGABYTE)),
    });
    Service::new(service_fn(move |request| {
        let admission = admission.clone();
        async move {
            let result = admission.handle_request(request).await;
            Ok::<_, Infallible>(result.map_err(ApiError).into_response())
        }
    }))
}

impl Admission {
    async fn handle_request(&self, request: Request) -> Result<Response, Error> {
        // A file is streamed, and has its own limits.
        if request.uri().path() == DirectoryStore::ROUTE {
            return Ok(self.service.clone().oneshot(request).await.into_response());
        }
        let deadline = Instant::now() + QUEUE_TIMEOUT;
        let (parts, body) = request.into_parts();
        let declared_bytes = body
            .size_hint()
            .upper()
            .map_or(MAX_BODY_BYTES, |bytes| bytes as usize)
            .min(MAX_BODY_BYTES);
        let reserved_bytes = if declared_bytes > SMALL_BODY_BYTES {
            declared_bytes
        } else {
            0
        };
        let receiving_permit = match acquire_bytes(&self.receiving, reserved_bytes, deadline).await
        {
            Ok(permit) => permit,
            Err(error) => {
                // A client that is still sending would get a connection reset instead of the response.
                let _ = timeout(BODY_TIMEOUT, discard_body(body)).await;
                return Err(error);
            }
        };
        // The route reports a failed read, in its own error format.
        let (body, body_bytes) =
            match timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
                Ok(Ok(collected)) => {
                    let bytes = collected.to_bytes();
                    (Body::from(bytes.clone()), bytes.len())
                }
                Ok(Err(error)) => (build_failed_body(error), 0),
                Err(elapsed) => (build_failed_body(elapsed.into()), 0),
            };
        let queue = if body_bytes > LARGE_BODY_BYTES {
            &self.handling_large
        } else {
            &self.handling_small
        };
        let handling_permit = acquire_bytes(queue, body_bytes, deadline).await?;
        drop(receiving_permit);
        let request = Request::from_parts(parts, body);
        let response = self.service.clone().oneshot(request);
        // As on Lambda, the request runs to completion even if the client disconnects.
        let task = tokio::spawn(async move { (response.await, handling_permit).0 });
        Ok(task.await.map_err(Error::internal)?.into_response())
    }
}

async fn acquire_bytes(
    queue: &Arc<Semaphore>,
    bytes: usize,
    deadline: Instant,
) -> Result<OwnedSemaphorePermit, Error> {
    if let Ok(Ok(permit)) =
        timeout_at(deadline, queue.clone().acquire_many_owned(bytes as u32)).await
    {
        return Ok(permit);
    }
    tracing::warn!(
        bytes,
        "rejected a request with 429: too many request bodies are queued"
    );
    Err(Error::Overloaded)
}

async fn discard_body(body: Body) {
    let mut body = Limited::new(body, MAX_BODY_BYTES);
    while let Some(Ok(_)) = body.frame().await {}
}

fn build_failed_body(error: axum::BoxError) -> Body {
    Body::from_stream(futures::stream::iter([Err::<Vec<u8>, _>(error)]))
}
