//! Adds, updates and deletes MCP servers, and decides on their tools.

use model::text::is_slug;
use shared::{audit::hash_arguments, engine::strip_tool_prefix};

use super::{
    credentials::{Credentials, OAuthClient},
    pins::{ToolStatus, find_pin},
    refresh::refresh_server,
    server::{
        CredentialType, Health, HealthStatus, McpServer, REFRESH_INTERVAL, ServerState,
        fetch_server, load_servers, reload_server,
    },
    view::{ServerName, ServerView, ToolView, reload_view},
};
use crate::{agents::find_prefix_holder, prelude::*};

const MAX_SERVER_COUNT: usize = 50;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewServer {
    /// Up to 40 lower-case letters, digits, hyphens and underscores. It is the prefix of the server's capabilities.
    pub name: String,
    /// The server's Streamable HTTP endpoint.
    #[schemars(length(max = 2048))]
    pub url: String,
    #[serde(flatten)]
    pub options: ServerOptions,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ServerOptions {
    /// Sent with every request, such as `{"Authorization": "Bearer …"}`. Setting this or `oauth` replaces both.
    #[schemars(extend("x-max-bytes" = 16_384))]
    pub headers: Option<Map<String, Value>>,
    pub oauth: Option<OAuthClient>,
    /// The classification of its data, which an agent needs clearance for. Defaults to `internal`.
    pub classification: Option<Classification>,
    /// The most that it may be sent. It defaults to `classification` up to `internal`, and must be stated above that.
    pub input_classification: Option<Classification>,
}

impl ServerOptions {
    /// Stages the credentials, if there are any, after `server` has its URL.
    async fn apply_to_server(
        self,
        context: &OperationContext,
        server: &mut McpServer,
    ) -> Result<()> {
        let classification = self.classification.unwrap_or(server.classification);
        server.input_classification = match self.input_classification {
            Some(input) if input > classification => {
                bail_invalid!(
                    "input_classification",
                    "may not exceed the `classification`, {classification}"
                );
            }
            Some(input) => input,
            None if classification > server.classification.max(Classification::Internal) => {
                bail_invalid!(
                    "input_classification",
                    "is required, because the `classification` is {classification}"
                );
            }
            None => server.input_classification.min(classification),
        };
        server.classification = classification;
        if self.headers.is_some() || self.oauth.is_some() {
            let credentials = Credentials::new(self.headers.unwrap_or_default(), self.oauth)?;
            server.credential_types = credentials.list_types();
            server.credentials_set_at = Some(context.now);
            let needs_grant = server
                .credential_types
                .contains(&CredentialType::AuthorizationCode);
            server.health.status = if needs_grant {
                HealthStatus::NeedsAuthorization
            } else {
                HealthStatus::Ok
            };
            credentials.store(context, server).await?;
        }
        Ok(())
    }
}

fn parse_server_url(context: &OperationContext, text: &str) -> Result<String> {
    let url = parse_web_url(text).map_err(|problem| Error::invalid("url", problem))?;
    let allowlist = context.get_egress_allowlist();
    allowlist.check_literal(&url).map_err(Error::Validation)?;
    Ok(url.into())
}

/// Reserves the name. The server becomes active when its tools are pinned.
pub async fn stage_addition(context: OperationContext, input: NewServer) -> Result<McpServer> {
    let NewServer { name, url, options } = input;
    if !is_slug(&name, 40) || strip_tool_prefix(&format!("{name}.")).is_some() {
        bail_invalid!(
            "name",
            "must be up to 40 lower-case letters, digits, hyphens and underscores, and not `grc`"
        );
    }
    let prefix = format!("{name}.");
    let (existing, servers, holder) = try_join!(
        context.find_unchecked::<McpServer>(&name),
        load_servers(&context),
        find_prefix_holder(&context, &prefix)
    )?;
    if existing.is_some_and(|server| server.state != ServerState::Deleted) {
        bail!(Validation, "there is already an MCP server named {name}");
    }
    if servers.len() >= MAX_SERVER_COUNT {
        bail!(
            Validation,
            "an organisation may have at most {MAX_SERVER_COUNT} MCP servers"
        );
    }
    if let Some(agent) = holder {
        bail!(
            Validation,
            "the agent {} holds a label that starts with `{prefix}`, which would become a capability; remove it, or choose another name",
            quote_truncated(&agent.name)
        );
    }
    let mut server = McpServer {
        id: context.generate_id(),
        name,
        state: ServerState::Connecting,
        url: parse_server_url(&context, &url)?,
        classification: Classification::Internal,
        input_classification: Classification::Internal,
        credential_types: Vec::new(),
        credentials_set_at: None,
        revision: None,
        has_sessions: false,
        health: Health {
            status: HealthStatus::Ok,
            error: None,
            checked_at: context.now,
        },
        review_count: 0,
        refresh_at: context.now + REFRESH_INTERVAL,
    };
    options.apply_to_server(&context, &mut server).await?;
    if server.health.status == HealthStatus::NeedsAuthorization {
        server.state = ServerState::Active;
    }
    context.put(&server).map(|()| server)
}

pub async fn connect_new_server(
    context: OperationContext,
    server: McpServer,
) -> Result<ServerView> {
    if server.state == ServerState::Connecting
        && let Some(error) = refresh_server(&context, &server).await?
    {
        let server = &server;
        let stage_removal = |context: OperationContext| async move {
            match reload_server(&context, server).await? {
                Some(server) => stage_deletion(&context, server).await.map(drop),
                None => Ok(()),
            }
        };
        context
            .run_separate_transaction("add_mcp_server", stage_removal)
            .await?;
        bail!(Validation, "the server was not added: {error}");
    }
    reload_view(&context, server).await
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ServerUpdate {
    pub name: String,
    #[schemars(length(max = 2048))]
    pub url: Option<String>,
    #[serde(flatten)]
    pub options: ServerOptions,
}

/// Also returns whether the URL or the credentials have changed.
pub async fn stage_update(
    context: OperationContext,
    input: ServerUpdate,
) -> Result<(McpServer, bool)> {
    let mut server = fetch_server(&context, &input.name).await?;
    let url = input.url.map_or(Ok(server.url.clone()), |url| {
        parse_server_url(&context, &url)
    })?;
    let has_credentials = input.options.headers.is_some() || input.options.oauth.is_some();
    let is_moved = url != server.url;
    if is_moved && !has_credentials && !server.credential_types.is_empty() {
        return Err(Error::Validation(append_hint(
            "a new `url` needs its credentials again",
            "API: send `headers` or `oauth`; `\"headers\": {}` means none",
        )));
    }
    server.url = url;
    input.options.apply_to_server(&context, &mut server).await?;
    context
        .put(&server)
        .map(|()| (server, is_moved || has_credentials))
}

pub async fn refresh_after_update(
    context: OperationContext,
    (server, is_changed): (McpServer, bool),
) -> Result<ServerView> {
    if is_changed {
        refresh_and_view(context, server).await
    } else {
        reload_view(&context, server).await
    }
}

pub async fn stage_refresh(context: OperationContext, input: ServerName) -> Result<McpServer> {
    fetch_server(&context, &input.name).await
}

/// An error of the upstream is reported in `health`.
pub async fn refresh_and_view(context: OperationContext, server: McpServer) -> Result<ServerView> {
    refresh_server(&context, &server).await?;
    reload_view(&context, server).await
}

pub async fn delete_server(context: OperationContext, input: ServerName) -> Result<ServerView> {
    let server = stage_deletion(&context, fetch_server(&context, &input.name).await?).await?;
    Ok(ServerView::new(server, Vec::new()))
}

async fn stage_deletion(context: &OperationContext, server: McpServer) -> Result<McpServer> {
    let server = McpServer {
        state: ServerState::Deleted,
        credential_types: Vec::new(),
        ..server
    };
    Credentials::default().store(context, &server).await?;
    context.put(&server).map(|()| server)
}

string_enum!(ToolDecision { Approve, Block });

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ToolUpdate {
    pub name: String,
    pub tool: String,
    pub decision: Option<ToolDecision>,
    /// Required to approve: the `definition_sha256` of the definition that you reviewed.
    #[schemars(length(max = 100), extend("x-token" = true))]
    pub definition_sha256: Option<String>,
    /// The most that this tool may be sent, up to the server's `input_classification`.
    pub input_classification: Option<Classification>,
}

pub async fn update_tool(context: OperationContext, input: ToolUpdate) -> Result<ToolView> {
    let mut server = fetch_server(&context, &input.name).await?;
    let mut pin = find_pin(&context, &server, &input.tool)
        .await?
        .ok_or(Error::record_not_found("tool", "tool"))?;
    let needed_review = pin.needs_review();
    match input.decision {
        Some(ToolDecision::Approve)
            if input.definition_sha256 != Some(hash_arguments(pin.get_current_definition())) =>
        {
            bail!(
                Validation,
                "`definition_sha256` must be that of the tool's current definition, which may have changed; review it again"
            );
        }
        Some(ToolDecision::Approve) if pin.get_status() == ToolStatus::Removed => {
            bail_invalid!("tool", "is no longer listed by the server");
        }
        Some(ToolDecision::Approve) => pin.approve(),
        Some(ToolDecision::Block) => pin.is_blocked = true,
        None => {}
    }
    if input.input_classification > Some(server.input_classification) {
        bail_invalid!(
            "input_classification",
            "may not exceed the server's, {}",
            server.input_classification
        );
    }
    pin.input_classification = input.input_classification.or(pin.input_classification);
    server.review_count = server
        .review_count
        .saturating_sub(usize::from(needed_review && !pin.needs_review()));
    context.put(&pin)?;
    context.put(&server)?;
    Ok(ToolView::new(&server, pin))
}
