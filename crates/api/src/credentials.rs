//! Authenticates a request by its headers. Read the body first, or a stalled body outlives a revocation.

use domain::{
    grants::{ACCESS_TOKEN_PREFIX, authenticate_access_token},
    identity::verify_user_credential,
};
use shared::auth::{API_KEY_PREFIX, PlainKey};

use crate::{http::get_header, prelude::*};

/// Accepts an agent's API key or access token.
pub async fn authenticate_agent(app: &App, request: &Parts) -> Result<Caller> {
    let Some(key) = find_agent_credential(request) else {
        bail!(
            Unauthorized,
            "send an agent's key as `X-API-Key: cgrc_…` or `Authorization: Bearer cgrc_…`"
        );
    };
    if key.starts_with(ACCESS_TOKEN_PREFIX) {
        return Box::pin(authenticate_access_token(
            app,
            key,
            request.uri.path(),
            request.extensions.get(),
        ))
        .await;
    }
    app.authenticate_agent(&PlainKey::from(key).to_hashed(), request.extensions.get())
        .await
}

/// Accepts an API key or a user's token.
pub async fn authenticate_agent_or_user(app: &App, request: &Parts) -> Result<Caller> {
    match (find_agent_credential(request), find_bearer_token(request)) {
        (Some(_), _) => authenticate_agent(app, request).await,
        (None, Some(token)) => {
            app.build_user_caller(&verify_user_credential(app, token).await?)
                .await
        }
        (None, None) => bail!(
            Unauthorized,
            "send a JWT as `Authorization: Bearer <token>`"
        ),
    }
}

fn find_agent_credential(request: &Parts) -> Option<&str> {
    find_header(request, "x-api-key").or(find_bearer_token(request).filter(|token| {
        token.starts_with(API_KEY_PREFIX) || token.starts_with(ACCESS_TOKEN_PREFIX)
    }))
}

fn find_bearer_token(request: &Parts) -> Option<&str> {
    let (scheme, token) = find_header(request, "authorization")?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

fn find_header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    get_header(&request.headers, name)
        .map(str::trim)
        .filter(|value| !value.is_empty())
}
