//! The OAuth authorization-code grant, with PKCE, that an admin gives once.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{
    credentials::{Credentials, PendingGrant},
    registration::refresh_and_view,
    server::{McpServer, fetch_server},
    upstream::{get_resource, request_tokens, set_tokens, update_credentials},
    view::ServerView,
};
use crate::prelude::*;

const GRANT_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuthorizationRequest {
    pub name: String,
    /// As registered with the provider.
    #[schemars(length(max = 2048))]
    pub redirect_uri: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuthorizationLink {
    /// The provider's page, which the same admin must open within 15 minutes.
    pub url: String,
}

pub async fn start_authorization(
    context: OperationContext,
    input: AuthorizationRequest,
) -> Result<AuthorizationLink> {
    let server = fetch_server(&context, &input.name).await?;
    let mut credentials = Credentials::load(&context, &server)
        .await?
        .unwrap_or_default();
    let Some((client, page)) = credentials
        .oauth
        .as_ref()
        .and_then(|client| Some((client, client.authorization_url.as_ref()?)))
    else {
        bail!(
            Validation,
            "this server has no OAuth client with an `authorization_url`"
        );
    };
    let generate_token = || BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
    let grant = PendingGrant {
        // The redirect has no other way to name the server.
        state: format!("{}.{}", server.name, generate_token()),
        verifier: generate_token(),
        redirect_uri: input.redirect_uri,
        started: context.attribution(),
    };
    let mut url = parse_web_url(page).map_err(Error::Validation)?;
    url.query_pairs_mut()
        .extend_pairs([("response_type", "code"), ("code_challenge_method", "S256")])
        .extend_pairs([
            ("client_id", &client.client_id),
            ("redirect_uri", &grant.redirect_uri),
            ("state", &grant.state),
        ])
        .append_pair(
            "code_challenge",
            &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&grant.verifier)),
        )
        .extend_pairs(client.scope.iter().map(|scope| ("scope", scope)))
        .extend_pairs(get_resource(client, &server).map(|resource| ("resource", resource)));
    credentials.pending_grant = Some(grant);
    credentials.store(&context, &server).await?;
    Ok(AuthorizationLink { url: url.into() })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuthorizationResponse {
    pub name: String,
    #[schemars(length(max = 200))]
    pub state: String,
    #[schemars(length(max = 8192))]
    pub code: String,
}

pub struct CodeExchange {
    server: McpServer,
    credentials: Credentials,
    parameters: Vec<(&'static str, String)>,
}

/// Consumes the pending grant, so that a repeated redirect does nothing.
pub async fn stage_code_exchange(
    context: OperationContext,
    input: AuthorizationResponse,
) -> Result<CodeExchange> {
    let mut server = fetch_server(&context, &input.name).await?;
    let mut credentials = Credentials::load(&context, &server)
        .await?
        .unwrap_or_default();
    let is_expected = |grant: &mut PendingGrant| {
        sha256_hex(&grant.state) == sha256_hex(&input.state)
            && grant.started.by == context.caller.actor()
            && context.now - grant.started.at < GRANT_TIMEOUT
    };
    let grant = credentials
        .pending_grant
        .take_if(is_expected)
        .ok_or_else(|| {
            Error::Validation(
                "this authorization is unknown, used or expired; start it again".to_owned(),
            )
        })?;
    server.credentials_set_at = Some(context.now);
    credentials.store(&context, &server).await?;
    context.put(&server)?;
    let parameters = vec![
        ("grant_type", "authorization_code".to_owned()),
        ("code", input.code),
        ("redirect_uri", grant.redirect_uri),
        ("code_verifier", grant.verifier),
    ];
    Ok(CodeExchange {
        server,
        credentials,
        parameters,
    })
}

pub async fn exchange_code(
    context: OperationContext,
    exchange: CodeExchange,
) -> Result<ServerView> {
    let CodeExchange {
        server,
        credentials,
        parameters,
    } = exchange;
    let store_tokens = async {
        let tokens = request_tokens(&context, &server, &credentials, parameters).await?;
        let update = |credentials: &mut Credentials, now| {
            credentials.refresh_token = None;
            set_tokens(credentials, &tokens, now);
            (true, ())
        };
        update_credentials(&context, &server, update).await
    };
    store_tokens
        .await
        .map_err(|error| Error::Validation(format!("the authorization failed: {error}")))?;
    refresh_and_view(context, server).await
}
