use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use uuid::Uuid;

use crate::error::PageError;

/// Extracts the route's `{id}`. If it is not a UUID, the response is the 404 page.
pub struct RecordId(pub Uuid);

impl<S: Send + Sync> FromRequestParts<S> for RecordId {
    type Rejection = PageError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, PageError> {
        match Path::from_request_parts(request, state).await {
            Ok(Path(id)) => Ok(Self(id)),
            Err(_) => Err(PageError::not_found()),
        }
    }
}
