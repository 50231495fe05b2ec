//! Access tokens: an OAuth client or a workload acts as an agent, without its key.

mod consent;
mod exchange;
mod record;
mod token;

pub use consent::{AuthorizationRequest, authorize_client, list_available_agents};
pub use exchange::{CodeProof, TokenRequest, TokenResponse, exchange_assertion, redeem_secret};
use record::{Grant, GrantStatus, SecretKind, format_grant_group, load_grant};
use shared::auth::{AgentPermissions, Credential, Fingerprint, GrantReference};
pub use token::ACCESS_TOKEN_PREFIX;
use token::TokenIds;

use crate::{agents::Agent, prelude::*};

define_operations! {
    LIST_GRANTS: GrantQuery => GrantList =
        Operation::read("list_grants", list_grants,
            "List the OAuth clients and workloads that can act as an agent, newest first.")
        .get("/grants")
        .allow_roles(&[Role::Member]);

    REVOKE_GRANT: GrantId => GrantView =
        Operation::update("revoke_grant", revoke_grant,
            "Revoke a grant and its tokens. A member can revoke only their own.")
        .delete("/grants/{grant_id}")
        .allow_roles(&[Role::Member]);
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations()).with_kind::<Grant>()
}

/// Authenticates a request to `path` by an access token. It verifies no JWT.
pub async fn authenticate_access_token(
    app: &App,
    token: &str,
    path: &str,
    certificate: Option<&Fingerprint>,
) -> Result<Caller> {
    let build_error =
        || Error::Unauthorized("this access token is unknown, expired or revoked".to_owned());
    let token_ids = TokenIds::parse(token).ok_or_else(build_error)?;
    let context = OperationContext::new(app, &Caller::system(&token_ids.org));
    let (grant, agent) = load_grant(&context, &token_ids, SecretKind::Access, token)
        .await?
        .ok_or_else(build_error)?;
    if let Some(resource) = grant.resource.filter(|resource| resource != path) {
        bail!(
            Unauthorized,
            "this access token is valid only for {resource}"
        );
    }
    let grant = Some(GrantReference {
        id: grant.id,
        user: grant.user,
        client: grant.client,
    });
    let permissions = AgentPermissions {
        grant,
        ..agent.build_permissions()
    };
    let credential = Credential {
        org: token_ids.org,
        permissions,
        pin: agent.certificate_fingerprint,
        expires_at: None,
    };
    app.validate_credential(credential, certificate, context.now)
        .await
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    pub id: Uuid,
    pub agent_id: Uuid,
    /// The `sub` of the user who consented. Null for a workload.
    pub user: Option<String>,
    /// The OAuth client's name, or the workload's issuer and `sub`.
    pub client: String,
    pub redirect_uri: Option<String>,
    /// The only path that its tokens are valid for. Null is the whole API.
    pub resource: Option<String>,
    pub created_at: Time,
    /// Each refresh postpones it.
    pub expires_at: Time,
}

impl From<Grant> for GrantView {
    fn from(grant: Grant) -> Self {
        Self {
            id: grant.id,
            agent_id: grant.agent_id,
            created_at: Time::from_uuid(grant.id),
            expires_at: grant.get_expiry(),
            user: grant.user,
            client: grant.client,
            redirect_uri: grant.consent.map(|consent| consent.redirect_uri),
            resource: grant.resource,
        }
    }
}

define_list!(GrantList { grants: GrantView });

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantQuery {
    pub agent_id: Uuid,
    #[serde(flatten)]
    pub paging: Paging,
}

/// A member sees only their own grants.
fn is_visible(caller: &Caller, grant: &Grant) -> bool {
    caller.role() != Some(Role::Member) || grant.user == Some(caller.actor().id)
}

async fn list_grants(context: OperationContext, input: GrantQuery) -> Result<GrantList> {
    let query = context
        .build_group_query(&format_grant_group(input.agent_id))
        .descending();
    let (agent, stored) = try_join!(
        context.fetch_visible::<Agent>("agent_id", input.agent_id),
        context.query_records::<Grant>(query)
    )?;
    let mut grants = Vec::new();
    for grant in stored {
        if grant.get_expiry() > context.now
            && is_visible(&context.caller, &grant)
            && grant.is_active(&context, &agent).await?
        {
            grants.push(GrantView::from(grant));
        }
    }
    Ok(input.paging.slice(grants)?.into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantId {
    pub grant_id: Uuid,
}

async fn revoke_grant(context: OperationContext, input: GrantId) -> Result<GrantView> {
    let grant = context
        .find_unchecked::<Grant>(input.grant_id)
        .await?
        .filter(|grant| is_visible(&context.caller, grant));
    let grant = Grant {
        status: GrantStatus::Revoked,
        ..grant.ok_or(Error::record_not_found("grant_id", Grant::KIND))?
    };
    context.set_audit_subject(grant.agent_id);
    context.put(&grant).map(|()| grant.into())
}
