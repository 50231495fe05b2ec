//! The pages on which a user gives access to a program: an OAuth client, or `countersign login`.

use domain::{
    grants::{AuthorizationRequest, authorize_client, list_available_agents},
    identity::{start_session, verify_user_credential},
};
use model::egress_policy::EgressPolicy;
use shared::engine::OperationContext;

use crate::{
    cookies::{SESSION_COOKIE, get_cookie},
    oauth_client::{ClientMetadata, parse_resource},
    prelude::*,
    security_policy::build_security_policy,
};

/// An invalid request is shown to the user, and never sent to its redirect URI.
async fn parse_request(context: &PageContext) -> Result<(AuthorizationRequest, Url)> {
    let require_parameter = |name| {
        context
            .get_query_parameter(name)
            .ok_or_else(|| Error::invalid(name, "is required, once"))
    };
    for (name, expected) in [("response_type", "code"), ("code_challenge_method", "S256")] {
        (require_parameter(name)? == expected)
            .ok_or_else(|| Error::invalid(name, format!("must be {expected}")))?;
    }
    let code_challenge =
        Some(require_parameter("code_challenge")?).filter(|challenge| challenge.len() == 43);
    let client_id = require_parameter("client_id")?;
    let allowlist = context
        .app
        .get_state::<EgressPolicy>()
        .get_allowlist(context.caller.org());
    let client = ClientMetadata::load(client_id, &allowlist).await?;
    let redirect_uri = require_parameter("redirect_uri")?;
    let redirect_url = client
        .find_redirect_uri(redirect_uri)
        .ok_or_else(|| Error::invalid("redirect_uri", "is not registered for this client"))?;
    let request = AuthorizationRequest {
        client_id: client_id.to_owned(),
        client_name: client.format_name(),
        redirect_uri: redirect_uri.to_owned(),
        code_challenge: code_challenge
            .ok_or_else(|| Error::invalid("code_challenge", "must be a SHA-256 in base64url"))?
            .to_owned(),
        resource: context
            .get_query_parameter("resource")
            .map_or(Ok(api::mcp::PATH.to_owned()), |resource| {
                parse_resource(resource, &context.origin)
            })?,
    };
    Ok((request, redirect_url))
}

pub async fn show_consent(context: PageContext) -> PageResult {
    let (request, redirect_url) = parse_request(&context).await?;
    let agents =
        list_available_agents(&OperationContext::new(&context.app, &context.caller)).await?;
    let scheme = format!("{}:", redirect_url.scheme());
    let content = html! {
        p { strong { (render_text(&request.client_name)) } " asks to act as an agent of " (render_name(context.caller.org())) ". Allow it only if you have just asked it to connect." }
                p { "Access is sent to " strong { (scheme) "//" (redirect_url.authority()) } "." }
        (render_properties! {
            "It can call" => html! { code { (request.resource) } },
            "You are" => render_name(&context.user_name),
        })
        form method="post" action=(context.build_url(&[])) {
            (context.render_form_tokens())
            @if agents.is_empty() {
                p.error { "You cannot act through any agent. An admin can choose any active agent, and a member one that they own, with a clearance of at most internal. Other roles and break-glass tokens can choose none." }
            } @else {
                label {
                    "Agent"
                    select name="agent_id" required {
                        option value="" { "Choose one" }
                        @for agent in &agents { option value=(agent.id) { (truncate_chars(&agent.name, 60)) " (" (agent.clearance()) ": " (truncate_chars(&agent.capabilities.join(", "), 60)) ")" } }
                    }
                }
            }
            div.buttons {
                button disabled hidden {}
                @if !agents.is_empty() { button.primary name="decision" value="allow" { "Allow" } }
                button name="decision" value="deny" formnovalidate { "Deny" }
            }
        }
    };
    // A browser applies `form-action` to the redirect that follows the form.
    Ok((
        [build_security_policy(Some(&scheme))],
        render_standalone_page(StatusCode::OK, "Connect a client", content),
    )
        .into_response())
}

pub async fn handle_consent(context: PageContext, body: Bytes) -> PageResult {
    let form_data = FormData::parse(&body);
    context.check_csrf_token(&form_data)?;
    let (request, mut redirect_url) = parse_request(&context).await?;
    let (name, value) = if form_data.get("decision") == Some("allow") {
        let agent_id = form_data
            .get("agent_id")
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| Error::invalid("agent_id", "must be chosen"))?;
        (
            "code",
            authorize_client(&context.app, &context.caller, &request, agent_id).await?,
        )
    } else {
        ("error", "access_denied".to_owned())
    };
    let state = context
        .get_query_parameter("state")
        .map(|state| ("state", state));
    redirect_url
        .query_pairs_mut()
        .append_pair(name, &value)
        .extend_pairs(state)
        .append_pair("iss", &context.origin);
    redirect_to(redirect_url.as_str())
}

/// The form posts a new session's id to the command's loopback port, so that no URL holds it.
pub async fn show_cli_login(context: PageContext, headers: HeaderMap) -> PageResult {
    let port: u16 = context
        .get_query_parameter("port")
        .and_then(|port| port.parse().ok())
        .ok_or_else(|| Error::invalid("port", "must be a port number"))?;
    let claims = verify_user_credential(
        &context.app,
        &get_cookie(&headers, SESSION_COOKIE).unwrap_or_default(),
    )
    .await?;
    let origin = format!("http://127.0.0.1:{port}");
    let content = html! {
        p { "A program on this computer asks to act as " strong { (render_name(&context.user_name)) } ". Continue only if you have just run " code { "countersign login" } "." }
        form method="post" action=(origin) {
            (render_hidden_input("state", context.get_query_parameter("state").unwrap_or_default()))
            (render_hidden_input("token", &start_session(&context.app, &claims).await?))
            button.primary { "Continue" }
        }
    };
    Ok((
        [build_security_policy(Some(&origin))],
        render_standalone_page(StatusCode::OK, "Sign in the command line", content),
    )
        .into_response())
}
