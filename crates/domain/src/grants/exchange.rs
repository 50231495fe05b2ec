//! The grants of OAuth's token endpoint: an authorization code, a refresh token, or a workload's JWT.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use model::{egress_policy::EgressPolicy, text::to_plain_text, user::TokenVerifier};

use super::{
    record::{ACCESS_TOKEN_TTL, Grant, GrantStatus, SecretKind, can_get_tokens, load_grant},
    token::TokenIds,
};
use crate::{
    agents::{Agent, IDENTIFYING_CLAIMS, format_identity_partition},
    alerts::PublicUrl,
    prelude::*,
};

/// Parallel sessions of one client may each redeem a refresh token within this time. A later reuse revokes the grant.
const REUSE_WINDOW: SignedDuration = SignedDuration::from_secs(30);
const MAX_CANDIDATE_COUNT: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct TokenResponse {
    pub access_token: String,
    pub token_type: String,
    pub expires_in: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh_token: Option<String>,
}

/// The parameters that all grant types share.
pub struct TokenRequest<'a> {
    /// The code, the refresh token or the JWT.
    pub credential: &'a str,
    pub client_id: Option<&'a str>,
    /// The path of the `resource` parameter.
    pub resource: Option<String>,
}

pub struct CodeProof<'a> {
    pub code_verifier: &'a str,
    pub redirect_uri: Option<&'a str>,
}

fn reject(message: &str) -> Error {
    Error::Unauthorized(message.to_owned())
}

fn issue_tokens(context: &OperationContext, mut grant: Grant) -> Result<TokenResponse> {
    grant.status = GrantStatus::Active;
    let access_token = grant.issue_secret(context, SecretKind::Access);
    let refresh_token = grant
        .user
        .is_some()
        .then(|| grant.issue_secret(context, SecretKind::Refresh));
    context.put(&grant)?;
    context.set_audit_subject(grant.agent_id);
    Ok(TokenResponse {
        access_token,
        token_type: "Bearer".to_owned(),
        expires_in: ACCESS_TOKEN_TTL.as_secs(),
        refresh_token,
    })
}

/// Redeems a code if there is a `proof`, and otherwise a refresh token.
pub async fn redeem_secret(
    app: &App,
    request: &TokenRequest<'_>,
    proof: Option<&CodeProof<'_>>,
) -> Result<TokenResponse> {
    let unknown = "the code or token is unknown, expired or revoked";
    let token_ids = &TokenIds::parse(request.credential).ok_or_else(|| reject(unknown))?;
    let kind = if proof.is_some() {
        SecretKind::Code
    } else {
        SecretKind::Refresh
    };
    let stage_redemption = |context: OperationContext| async move {
        let (mut grant, _) = load_grant(&context, token_ids, kind, request.credential)
            .await?
            .filter(|(_, agent)| can_get_tokens(agent, context.now))
            .ok_or_else(|| reject(unknown))?;
        let consent = grant
            .consent
            .as_ref()
            .filter(|consent| request.client_id == Some(&consent.client_id))
            .ok_or_else(|| reject("it was issued to another `client_id`"))?;
        if request.resource.is_some() && request.resource != grant.resource {
            return Err(reject("it was issued for another `resource`"));
        }
        if let Some(uri) = proof.and_then(|proof| proof.redirect_uri)
            && uri != consent.redirect_uri
        {
            return Err(reject("the code was issued for another `redirect_uri`"));
        }
        if let Some(proof) = proof
            && BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(proof.code_verifier))
                != consent.code_challenge
        {
            return Err(reject(
                "the `code_verifier` does not match the `code_challenge`",
            ));
        }
        let secret = grant
            .find_secret(kind, request.credential, context.now)
            .ok_or_else(|| reject(unknown))?;
        if secret
            .used_at
            .is_some_and(|used_at| proof.is_some() || context.now - used_at > REUSE_WINDOW)
        {
            return context
                .put(&Grant {
                    status: GrantStatus::Revoked,
                    ..grant
                })
                .map(|()| None);
        }
        secret.used_at.get_or_insert(context.now);
        issue_tokens(&context, grant).map(Some)
    };
    let response = app
        .run_transaction(
            &Caller::system(&token_ids.org),
            &AuditContext::new("oauth_token"),
            stage_redemption,
        )
        .await?;
    response.ok_or_else(|| {
        reject("the code or token has been used before, so its grant is now revoked")
    })
}

/// The agents, in any organisation, with a rule that the unverified `claims` match.
async fn find_trusting_agents(
    app: &App,
    claims: &Map<String, Value>,
    issuer: &str,
    agent_id: Option<&str>,
) -> Result<Vec<Agent>> {
    let mut agents = Vec::new();
    for (name, value) in IDENTIFYING_CLAIMS.map(|name| (name, claims.get(name))) {
        let Some(value) = value else { continue };
        let query = Query::on_table(
            &app.store.tables.records,
            Key::global(&format_identity_partition(issuer, name, value), "").partition,
        );
        let range = agent_id.map_or(KeyRange::All, |id| {
            KeyRange::Between(id.to_owned(), id.to_owned())
        });
        for item in app
            .store
            .query_page(&query.range(range), Some(MAX_CANDIDATE_COUNT), None)
            .await?
            .0
        {
            let system = Caller::system(
                item.parse_body::<Value>()?["org"]
                    .as_str()
                    .unwrap_or_default(),
            );
            agents.extend(
                OperationContext::new(app, &system)
                    .find_unchecked::<Agent>(item.get_sort_key()?)
                    .await?,
            );
        }
    }
    agents.retain(|agent| find_matching_rule(agent, claims).is_some());
    Ok(agents.into_iter().unique_by(|agent| agent.id).collect())
}

fn find_matching_rule<'a>(
    agent: &'a Agent,
    claims: &Map<String, Value>,
) -> Option<&'a crate::agents::TrustedIdentity> {
    agent
        .trusted_identities
        .iter()
        .find(|identity| identity.matches(claims))
}

/// The `jwt-bearer` grant. A `client_id` that is a UUID selects the agent. No issuer is contacted unless a rule names it.
pub async fn exchange_assertion(app: &App, request: &TokenRequest<'_>) -> Result<TokenResponse> {
    let untrusted = "no active agent trusts this JWT's issuer and claims";
    let payload = request
        .credential
        .split('.')
        .nth(1)
        .and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    let unverified: Map<String, Value> = payload
        .and_then(|json| serde_json::from_slice(&json).ok())
        .ok_or_else(|| reject("the `assertion` is not a JWT"))?;
    let issuer = unverified
        .get("iss")
        .and_then(Value::as_str)
        .unwrap_or_default();
    let agent_id = request
        .client_id
        .and_then(|id| id.parse::<Uuid>().ok())
        .map(String::from);
    let mut agents = find_trusting_agents(app, &unverified, issuer, agent_id.as_deref()).await?;
    // A stopped agent counts here, or its workload would get the token of another organisation's agent.
    let has_one_org = agents.iter().map(|agent| &agent.org).all_equal();
    agents.retain(|agent| can_get_tokens(agent, app.clock.now()));
    let agent = agents.first().ok_or_else(|| reject(untrusted))?;
    let allowlist = app.get_state::<EgressPolicy>().get_allowlist(&agent.org);
    let audience = app.get_service::<PublicUrl>()?;
    let claims = &app
        .get_service::<dyn TokenVerifier>()?
        .verify_assertion(request.credential, issuer, &audience.0, allowlist)
        .await?;
    if agents.len() > 1 || !has_one_org {
        return Err(reject(
            "several agents trust this JWT; send the id of one as `client_id`",
        ));
    }
    let stage_grant = |context: OperationContext| async move {
        let agent = context
            .find_unchecked::<Agent>(agent.id)
            .await?
            .filter(|agent| {
                can_get_tokens(agent, context.now) && find_matching_rule(agent, claims).is_some()
            })
            .ok_or_else(|| reject(untrusted))?;
        let client = format!(
            "{issuer} {}",
            claims.get("sub").map_or_default(to_plain_text)
        );
        let grant = Grant {
            trusted_identity: find_matching_rule(&agent, claims).cloned(),
            ..Grant::new(&context, &agent, &client, request.resource.clone())
        };
        issue_tokens(&context, grant)
    };
    app.run_transaction(
        &Caller::system(&agent.org),
        &AuditContext::new("oauth_token"),
        stage_grant,
    )
    .await
}
