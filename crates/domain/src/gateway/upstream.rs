//! Prepares requests to a server: decrypts its credentials, and refreshes its OAuth token under a lease.

use base64::{Engine, prelude::BASE64_STANDARD};
use model::{
    text::to_plain_text,
    upstream::{McpClient, TokenRequest, Tokens, Upstream, UpstreamError},
};
use secrecy::ExposeSecret;
use shared::telemetry::log_error;

use super::{
    credentials::{ClientAuthentication, Credentials, OAuthClient},
    server::{CredentialType, McpServer, reload_server},
};
use crate::prelude::*;

const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);
const TOKEN_LEASE: SignedDuration = SignedDuration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

enum Lease {
    /// The credentials have a valid token, or need none.
    NotNeeded(Credentials),
    Acquired(Credentials),
    Held,
}

/// A failure of the store before a request is sent.
pub fn convert_store_error(error: Error) -> UpstreamError {
    log_error(&error);
    UpstreamError::NotProcessed(error.to_string())
}

pub fn get_client(context: &OperationContext) -> Result<Arc<dyn McpClient>, UpstreamError> {
    context.app.get_service().map_err(convert_store_error)
}

fn build_endpoint(
    context: &OperationContext,
    url: &str,
    credentials: &Credentials,
) -> Result<Upstream, UpstreamError> {
    Ok(Upstream {
        allowlist: context.get_egress_allowlist(),
        url: parse_web_url(url).map_err(UpstreamError::NotProcessed)?,
        headers: Vec::new(),
        secrets: credentials.list_secrets(),
        timeout: context.get_remaining_time(),
    })
}

pub async fn prepare_upstream(
    context: &OperationContext,
    server: &McpServer,
) -> Result<Upstream, UpstreamError> {
    let credentials = Credentials::load(context, server)
        .await
        .map_err(convert_store_error)?;
    build_upstream(context, server, credentials).await
}

/// `credentials` is the result of `Credentials::load`.
pub async fn build_upstream(
    context: &OperationContext,
    server: &McpServer,
    credentials: Option<Credentials>,
) -> Result<Upstream, UpstreamError> {
    let unreadable = "it was encrypted under another gateway key; an admin must enter it again";
    let mut credentials =
        credentials.ok_or_else(|| UpstreamError::CredentialRejected(unreadable.to_owned()))?;
    if needs_token(&credentials, context.app.clock.now()) {
        credentials = Box::pin(refresh_token(context, server)).await?;
    }
    let bearer = credentials
        .access_token
        .iter()
        .map(|(token, _)| ("authorization".to_owned(), format!("Bearer {token}")));
    let headers = credentials.headers.clone().into_iter().chain(bearer);
    Ok(Upstream {
        headers: headers.map(|(name, value)| (name, value.into())).collect(),
        ..build_endpoint(context, &server.url, &credentials)?
    })
}

fn needs_token(credentials: &Credentials, now: Time) -> bool {
    credentials.oauth.is_some()
        && credentials
            .access_token
            .as_ref()
            .is_none_or(|(_, replace_at)| *replace_at <= now)
}

/// Runs `update` on the current credentials in a transaction, and stores them if it returns true with its output.
pub async fn update_credentials<T>(
    context: &OperationContext,
    server: &McpServer,
    update: impl Fn(&mut Credentials, Time) -> (bool, T),
) -> Result<T, UpstreamError> {
    let update = &update;
    let stage = |context: OperationContext| async move {
        let changed =
            || Error::Validation("its URL or credentials have just changed; try again".to_owned());
        let current = reload_server(&context, server)
            .await?
            .filter(|current| current.credentials_set_at == server.credentials_set_at);
        let mut credentials = Credentials::load(&context, &current.ok_or_else(changed)?)
            .await?
            .ok_or_else(changed)?;
        let (is_changed, output) = update(&mut credentials, context.now);
        if is_changed {
            credentials.store(&context, server).await?;
        }
        Ok(output)
    };
    context
        .run_separate_transaction("refresh_token", stage)
        .await
        .map_err(convert_store_error)
}

/// Concurrent refreshes would invalidate each other's rotated tokens, so one request refreshes and the others wait.
async fn refresh_token(
    context: &OperationContext,
    server: &McpServer,
) -> Result<Credentials, UpstreamError> {
    let acquire_lease = |credentials: &mut Credentials, now: Time| match credentials.leased_until {
        _ if !needs_token(credentials, now) => (false, Lease::NotNeeded(credentials.clone())),
        Some(leased_until) if now < leased_until => (false, Lease::Held),
        _ => {
            credentials.leased_until = Some(now + TOKEN_LEASE);
            (true, Lease::Acquired(credentials.clone()))
        }
    };
    let credentials = loop {
        match update_credentials(context, server, acquire_lease).await? {
            Lease::NotNeeded(credentials) => return Ok(credentials),
            Lease::Acquired(credentials) => break credentials,
            Lease::Held => tokio::time::sleep(POLL_INTERVAL).await,
        }
    };
    let grant = match &credentials.refresh_token {
        _ if server
            .credential_types
            .contains(&CredentialType::ClientCredentials) =>
        {
            let scope = credentials
                .oauth
                .iter()
                .filter_map(|client| Some(("scope", client.scope.clone()?)));
            Ok([("grant_type", "client_credentials".to_owned())]
                .into_iter()
                .chain(scope)
                .collect())
        }
        Some(token) => Ok(vec![
            ("grant_type", "refresh_token".to_owned()),
            ("refresh_token", token.clone()),
        ]),
        None => Err(UpstreamError::CredentialRejected(
            "an admin must authorize this server in the console".to_owned(),
        )),
    };
    let tokens = async { request_tokens(context, server, &credentials, grant?).await }.await;
    let release_lease = |credentials: &mut Credentials, now| {
        credentials.leased_until = None;
        tokens
            .iter()
            .for_each(|tokens| set_tokens(credentials, tokens, now));
        (true, credentials.clone())
    };
    let credentials = update_credentials(context, server, release_lease).await?;
    tokens.map(|_| credentials)
}

pub fn get_resource(client: &OAuthClient, server: &McpServer) -> Option<String> {
    Some(client.resource.clone().unwrap_or(server.url.clone()))
        .filter(|resource| !resource.is_empty())
}

pub async fn request_tokens(
    context: &OperationContext,
    server: &McpServer,
    credentials: &Credentials,
    mut parameters: Vec<(&'static str, String)>,
) -> Result<Tokens, UpstreamError> {
    let client = credentials
        .oauth
        .as_ref()
        .ok_or_else(|| UpstreamError::NotProcessed("it has no OAuth client".to_owned()))?;
    let mut endpoint = build_endpoint(context, &client.token_url, credentials)?;
    endpoint.timeout = TOKEN_TIMEOUT;
    parameters.push(("client_id", client.client_id.clone()));
    parameters.extend(get_resource(client, server).map(|resource| ("resource", resource)));
    match (&client.client_secret, client.token_endpoint_auth_method) {
        (None, _) => {}
        (Some(secret), Some(ClientAuthentication::ClientSecretPost)) => {
            parameters.push(("client_secret", secret.clone()))
        }
        (Some(secret), _) => {
            let [id, secret] = [&client.client_id, secret].map(|text| {
                url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
            });
            let value = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
            endpoint
                .headers
                .push(("authorization".to_owned(), value.into()));
        }
    }
    let parameters = parameters
        .into_iter()
        .map(|(name, value)| (name, value.into()))
        .collect();
    let tokens = get_client(context)?
        .request_tokens(&endpoint, TokenRequest { parameters })
        .await;
    tokens.map_err(|error| match error {
        UpstreamError::CredentialRejected(_) => error,
        _ => UpstreamError::NotProcessed(format!("its OAuth provider failed: {error}")),
    })
}

/// A token without a lifetime is used until the upstream rejects it, or for a year.
pub fn set_tokens(credentials: &mut Credentials, tokens: &Tokens, now: Time) {
    let seconds = to_plain_text(&tokens.expires_in).parse::<u32>().ok();
    let lifetime = seconds.map_or(365 * DAY, |seconds| {
        SignedDuration::from_secs(seconds.into())
    });
    let replace_at = now + lifetime - MINUTE.min(lifetime / 2);
    credentials.access_token = Some((tokens.access_token.expose_secret().to_owned(), replace_at));
    if let Some(token) = &tokens.refresh_token {
        credentials.refresh_token = Some(token.expose_secret().to_owned());
    }
}

/// Makes the next request get a new token, if the upstream rejected the one in `upstream`.
pub async fn discard_rejected_token<T>(
    context: &OperationContext,
    server: &McpServer,
    upstream: &Upstream,
    result: &Result<T, UpstreamError>,
) {
    let has_oauth = server
        .credential_types
        .iter()
        .any(|kind| *kind != CredentialType::Headers);
    if has_oauth && matches!(result, Err(UpstreamError::CredentialRejected(_))) {
        let was_sent = |(token, _): &mut (String, Time)| {
            upstream
                .secrets
                .iter()
                .any(|secret| secret.expose_secret() == token)
        };
        let discard = |credentials: &mut Credentials, _| {
            (credentials.access_token.take_if(was_sent).is_some(), ())
        };
        // A failure is logged, and the next rejection tries again.
        let _ = Box::pin(update_credentials(context, server, discard)).await;
    }
}
