//! The response to a form that issues an API key. It is not a redirect, because the key cannot be
//! read again.

use shared::auth::IssuedKey;

use crate::prelude::*;

pub fn render_issued_key(
    context: &PageContext,
    issued: &IssuedKey,
    same_name_agents: &[AgentView],
) -> PageResult {
    let Some(key) = &issued.api_key else {
        return redirect_to(&format!("/console/agents/{}", issued.agent_id));
    };
    let url = format!("{}/api/v1/mcp", context.origin);
    let headers = json!({ "Authorization": format!("Bearer {key}") });
    let cursor = json!({ "mcpServers": { "countersign": { "url": url, "headers": headers } } });
    let vs_code =
        json!({ "servers": { "countersign": { "type": "http", "url": url, "headers": headers } } });
    let claude_desktop = json!({ "mcpServers": { "countersign": {
        "command": "npx",
        "args": ["-y", "mcp-remote", url, "--header", "X-API-Key:${COUNTERSIGN_KEY}"],
        "env": { "COUNTERSIGN_KEY": key },
    } } });
    let content = html! {
        p.notice role="status" { "Copy this key now. It is shown only once." }
        @if let Some(other) = same_name_agents.first() {
            p.notice.info role="status" { (render_link("agents", other.id, "Another agent")) " has the same name. Rename one, so that they can be told apart." }
        }
        section.card { div.block.code.copyable #key { (key) } }
        section.card {
            h2 { "Client configuration" }
            h3 { "Claude Code" }
            div.block.code.copyable { "claude mcp add --transport http countersign " (url) " --header \"Authorization: Bearer " (key) "\"" }
            @for (client, config) in [
                ("Cursor: mcp.json", cursor),
                ("VS Code: mcp.json", vs_code),
                ("Claude Desktop: claude_desktop_config.json", claude_desktop),
            ] {
                h3 { (client) } div.block.code.copyable { (format!("{config:#}")) }
            }
        }
        p { (render_link("agents", issued.agent_id, "Go to the agent")) }
    };
    context.render_page("The agent's key", content)
}
