//! `countersign mcp-server`.

use domain::gateway::*;
use serde_json::Map;

use super::{prelude::*, text_file::read_optional_file};

#[derive(Args)]
pub struct McpServerCommand {
    #[command(subcommand)]
    action: Action,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Connect to a server, and pin its tools
    Add(Box<AddArguments>),
    /// List the servers
    List,
    /// Show a server's health, its tools, and the changes that await review
    Show { name: String },
    /// Compare a server's tools with their pins now
    Refresh { name: String },
    /// Approve a tool's current definition
    Approve {
        name: String,
        tool: String,
        /// Fail unless the definition has this hash, which `show` prints
        #[arg(long)]
        sha256: Option<String>,
    },
    /// Hide a tool, and reject its calls
    Block { name: String, tool: String },
    /// Delete a server and its credentials
    Remove { name: String },
}

#[derive(Args)]
struct AddArguments {
    /// The prefix of its capabilities, such as github
    name: String,
    /// Its Streamable HTTP endpoint
    url: String,
    /// Such as "Authorization: Bearer TOKEN"; repeatable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A file with one header per line, which keeps them out of the process list
    #[arg(long, value_name = "FILE")]
    headers_file: Option<PathBuf>,
    /// The classification of its data [default: internal]
    #[arg(long)]
    classification: Option<Classification>,
    /// The most that it may be sent [default: its classification, up to internal]
    #[arg(long)]
    input_classification: Option<Classification>,
    #[arg(long, value_name = "URL", requires = "oauth_client_id")]
    oauth_token_url: Option<String>,
    #[arg(long, value_name = "ID", requires = "oauth_token_url")]
    oauth_client_id: Option<String>,
    #[arg(long, value_name = "FILE", requires = "oauth_token_url")]
    oauth_client_secret_file: Option<PathBuf>,
    /// With it, an admin authorizes the server in the console; without it, client credentials are used
    #[arg(long, value_name = "URL", requires = "oauth_token_url")]
    oauth_authorization_url: Option<String>,
    #[arg(long, value_name = "SCOPE", requires = "oauth_token_url")]
    oauth_scope: Option<String>,
}

impl AddArguments {
    fn into_request(self) -> Result<NewServer> {
        let file_text = read_optional_file(self.headers_file)?.unwrap_or_default();
        let mut headers = Map::new();
        for line in self
            .header
            .iter()
            .map(String::as_str)
            .chain(file_text.lines())
            .filter(|line| !line.trim().is_empty())
        {
            let (name, value) = line
                .split_once(':')
                .context("each header must have the form `Name: value`")?;
            headers.insert(name.trim().to_owned(), value.trim().into());
        }
        let client_secret = read_optional_file(self.oauth_client_secret_file)?;
        let oauth = self
            .oauth_token_url
            .zip(self.oauth_client_id)
            .map(|(token_url, client_id)| OAuthClient {
                token_url,
                client_id,
                client_secret: client_secret.map(|secret| secret.trim().to_owned()),
                authorization_url: self.oauth_authorization_url,
                scope: self.oauth_scope,
                resource: None,
                token_endpoint_auth_method: None,
            });
        let options = ServerOptions {
            headers: Some(headers),
            oauth,
            classification: self.classification,
            input_classification: self.input_classification,
        };
        Ok(NewServer {
            name: self.name,
            url: self.url,
            options,
        })
    }
}

impl McpServerCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let format_server = |server: ServerView| {
            if self.json {
                json!(server).to_string()
            } else {
                format_server_details(&client, &server)
            }
        };
        let decide_tool = async |name, tool, decision, definition_sha256| {
            let update = ToolUpdate {
                name,
                tool,
                decision: Some(decision),
                definition_sha256,
                input_classification: None,
            };
            let tool = client.call(&DECIDE_MCP_TOOL, &update).await?;
            anyhow::Ok(if self.json {
                json!(tool).to_string()
            } else {
                format!("{} is {}.", tool.name, tool.status)
            })
        };
        print_line(match self.action {
            Action::Add(arguments) => format_server(
                client
                    .call(&ADD_MCP_SERVER, &arguments.into_request()?)
                    .await?,
            ),
            Action::Show { name } => {
                format_server(client.call(&GET_MCP_SERVER, &ServerName { name }).await?)
            }
            Action::Refresh { name } => format_server(
                client
                    .call(&REFRESH_MCP_SERVER, &ServerName { name })
                    .await?,
            ),
            Action::Remove { name } => match client
                .call(&DELETE_MCP_SERVER, &ServerName { name })
                .await?
            {
                server if self.json => json!(server).to_string(),
                server => format!("{} is deleted.", server.name),
            },
            Action::List => match list_servers(&client).await? {
                servers if self.json => {
                    json!({ "total": servers.len(), "servers": servers }).to_string()
                }
                servers if servers.is_empty() => "There is no MCP server.".to_owned(),
                servers => format_table(
                    &servers,
                    &columns!(ServerView: name, health.status, review_count, classification, input_classification, url),
                ),
            },
            Action::Block { name, tool } => {
                decide_tool(name, tool, ToolDecision::Block, None).await?
            }
            Action::Approve {
                name,
                tool,
                mut sha256,
            } => {
                if sha256.is_none() {
                    let server = client
                        .call(&GET_MCP_SERVER, &ServerName { name: name.clone() })
                        .await?;
                    let current = server
                        .tools
                        .into_iter()
                        .find(|current| current.name == tool);
                    current
                        .iter()
                        .filter(|_| !self.json)
                        .try_for_each(|current| print_line(format_diff(current)))?;
                    sha256 = current.map(|current| current.definition_sha256);
                }
                decide_tool(name, tool, ToolDecision::Approve, sha256).await?
            }
        })
    }
}

pub async fn list_servers(client: &Client) -> Result<Vec<ServerView>> {
    let query = Paging::default();
    client.list_all(&LIST_MCP_SERVERS, &query).await
}

fn format_server_details(client: &Client, server: &ServerView) -> String {
    let ServerView {
        name,
        url,
        health,
        classification,
        input_classification,
        ..
    } = server;
    let mut sections = vec![format!(
        "{name}: {url}\nHealth: {}{}\nIts data is {classification}, and it may be sent at most {input_classification} data.\n\
         Agents connect to {origin}/api/v1/gateway/{name}, with the capability {name}.* or {name}.TOOL.\nConsole: {origin}/console/mcp-servers/{name}",
        health.status,
        health
            .error
            .as_deref()
            .map_or_default(|error| format!(" ({})", escape_control_chars(error))),
        origin = client.origin(),
    )];
    sections.extend((!server.tools.is_empty()).then(|| {
        format_table(
            &server.tools,
            &columns!(ToolView: name, status, input_classification),
        )
    }));
    for tool in server.tools.iter().filter(|tool| tool.needs_review()) {
        sections.push(format!(
            "{} awaits review. Approve it with --sha256 {}\n{}",
            tool.name,
            tool.definition_sha256,
            format_diff(tool)
        ));
    }
    sections.join("\n\n")
}

fn format_diff(tool: &ToolView) -> String {
    tool.list_diff_lines()
        .into_iter()
        .map(|(sign, line)| format!("{sign} {line}"))
        .collect::<Vec<_>>()
        .join("\n")
}
