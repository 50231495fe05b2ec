use domain::gateway::*;

use super::gateway_calls::render_gateway_links;
use crate::{forms, prelude::*};

/// The redirect URI of an upstream's OAuth client, under `/console`.
pub const CALLBACK_PATH: &str = "/mcp-authorization";

pub async fn list_servers(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_MCP_SERVERS, Paging::default())
        .await?;
    let table = render_table(
        [
            "Server",
            "Health",
            "Tools to review",
            "Its data",
            "May be sent",
        ],
        &page.items,
        |server| {
            [
                html! { (render_title_link("mcp-servers", &server.name, &server.name)) small { (render_excerpt(&server.url)) } },
                render_badge(server.health.status),
                html! { (server.review_count) },
                render_label(server.classification),
                render_label(server.input_classification),
            ]
        },
    );
    let content = html! {
        (render_gateway_links())
        (context.render_collapsed_form(&forms::ADD_SERVER_FORM, &()))
        (context.render_list(&page, table, html! { "There are no servers. Add a third-party MCP server, and agents can call it through Countersign." }))
    };
    context.render_page("MCP servers", content)
}

pub async fn show_server(context: PageContext, Path(name): Path<String>) -> PageResult {
    let mut server = context
        .invoke(&GET_MCP_SERVER, ServerName { name: name.clone() })
        .await?;
    let (changed_tools, other_tools): (Vec<_>, Vec<_>) = std::mem::take(&mut server.tools)
        .into_iter()
        .partition(ToolView::needs_review);
    let redirect_uri = format!("{}/console{CALLBACK_PATH}", context.origin);
    let content = html! {
        (render_gateway_links())
        @if let Some(error) = &server.health.error { p.error role="alert" { (render_text(error)) } }
        section.card {
            (render_properties! {
                "Health" => html! { (render_badge(server.health.status)) " " (context.render_time(server.health.checked_at)) },
                "Upstream" => render_text(&server.url),
                "URL for agents" => html! { code { (context.origin) "/api/v1/gateway/" (name) } },
                "Its data" => format_label(server.classification),
                "May be sent" => format_label(server.input_classification),
                "Credentials" => render_tags(&server.credential_types),
                "Revision" => render_text(&server.protocol_revision),
            })
            p { a href={ "/console/gateway-calls?server=" (name) } { "Its calls" } }
            @if server.credential_types.contains(&CredentialType::AuthorizationCode) {
                (context.render_form(&forms::AUTHORIZE_SERVER_FORM, &(name.clone(), redirect_uri)))
            }
            (context.render_form(&forms::REFRESH_SERVER_FORM, &server))
        }
        @for tool in changed_tools { section.card {
            h2 { @if tool.pinned_definition.is_some() { "Changed: " } @else { "New: " } (render_tool_heading(&tool)) }
            (render_diff(&tool))
            (context.render_form(&forms::DECIDE_TOOL_FORM, &(name.clone(), tool)))
        } }
        @if !other_tools.is_empty() { h2 { "Tools" } }
        @for tool in other_tools { details.card {
            summary { (render_tool_heading(&tool)) }
            @if tool.pinned_definition.is_some() { (render_diff(&tool)) } @else { (render_block(&tool.definition, usize::MAX)) }
            @let record = (name.clone(), tool);
            (context.render_form(&forms::LIMIT_TOOL_FORM, &record))
            (context.render_form(&forms::DECIDE_TOOL_FORM, &record))
        } }
        @if context.is_admin() { h2 { "Settings" } }
        @for form in [&forms::CLASSIFY_SERVER_FORM, &forms::SERVER_CREDENTIALS_FORM, &forms::DELETE_SERVER_FORM] {
            (context.render_collapsed_form(form, &server))
        }
    };
    context.render_page(&name, content)
}

fn render_tool_heading(tool: &ToolView) -> Html {
    html! { code { (render_text(&tool.name)) } " " (render_badge(tool.status)) }
}

fn render_diff(tool: &ToolView) -> Html {
    html! { div.block.code.diff { @for (sign, line) in tool.list_diff_lines() {
        @match sign {
            '+' => ins { "+ " (line) },
            '-' => del { "- " (line) },
            _ => span { "  " (line) },
        }
    } } }
}

/// A page with a link, because the content security policy forbids a form's redirect to another origin.
pub fn render_authorization_link(context: &PageContext, link: &AuthorizationLink) -> PageResult {
    let content = html! { section.card {
        p { "Every agent that may call this server will act as the account that you authorize." }
        p { a href=(link.url) { "Continue to the provider" } }
    } };
    context.render_page("Authorize the server", content)
}

/// Needs no CSRF token: `state` is bound to the admin who started the grant.
pub async fn finish_authorization(context: PageContext) -> PageResult {
    let [state, code, error] =
        ["state", "code", "error"].map(|name| context.get_query_parameter(name));
    if let Some(error) = error {
        return Err(Error::Validation(format!(
            "The provider refused the authorization: {}",
            truncate_chars(error, 100)
        ))
        .into());
    }
    let name = state
        .and_then(|state| state.split('.').next())
        .unwrap_or_default();
    context
        .invoke_json(
            &FINISH_MCP_AUTHORIZATION,
            json!({ "name": name, "state": state, "code": code }),
        )
        .await?;
    let name = percent_encode(name);
    redirect_to(&format!("/console/mcp-servers/{name}?done=saved"))
}
