//! `countersign serve`.

use std::{env, net::SocketAddr};

use aws_credential_types::Credentials;
use console::LoginState;
use domain::alerts::PublicUrl;
use reqwest::Url;
use shared::store::connection;

use super::{local_options::LocalOptions, prelude::*};
use crate::{
    local,
    local::{EmbeddedStore, demo, server},
};

#[derive(Args)]
pub struct ServeCommand {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:9000")]
    listen: SocketAddr,
    /// The URL at which users reach it, for links and as workloads' audience, if that is not --listen
    #[arg(long, value_name = "URL")]
    public_url: Option<Url>,
    #[command(flatten)]
    pub local_options: LocalOptions,
    /// Use this DynamoDB endpoint instead of the embedded store, and create any missing table
    #[arg(long, value_name = "URL")]
    dynamodb_url: Option<String>,
    /// Seed the organisation `demo` with a month of agent activity, and print a link to it
    #[arg(long, conflicts_with = "oidc_issuer")]
    demo: bool,
    #[command(flatten)]
    oidc_options: super::oidc_options::OidcOptions,
}

impl ServeCommand {
    pub async fn run(self) -> Result<()> {
        let options = self.local_options;
        let directory = DataDirectory::open(&options.data)?;
        let _lock = directory.lock()?;
        let (listener, url) = server::bind_listener(self.listen).await?;
        let mut embedded = None;
        let store_config = match self.dynamodb_url {
            Some(endpoint_url) => build_remote_store_config(endpoint_url)?,
            None => {
                let (store, _) = embedded.insert(EmbeddedStore::open(&directory.database_path())?);
                store.sdk_config()
            }
        };
        let issuer = self
            .oidc_options
            .build_issuer(options.parse_egress_policy()?.get_allowlist("*"))?;
        let login_state = LoginState::new(issuer.clone());
        let workers = options
            .build_workers(&store_config, &directory, issuer.clone())
            .await?;
        let public_url = self
            .public_url
            .map_or(url.clone(), |url| url.origin().ascii_serialization());
        workers
            .app
            .clone()
            .with_service(Arc::new(PublicUrl(public_url)));
        if self.demo {
            demo::seed_demo(&store_config, &directory)
                .await
                .context("cannot seed the demo")?;
        }
        let banner = match issuer {
            Some(_) => format!(
                "Countersign is serving at {url}, for your issuer's users. Sign in at {url}/console"
            ),
            None => build_banner(&url, &directory, &login_state, self.demo).await?,
        };
        let routes = local::build_routes(login_state);
        let service = api::http::build_service(routes, workers.app.clone());
        let _worker_tasks = workers.start(embedded);
        println!("{banner}");
        server::serve_until_interrupted(listener, local::limit_concurrency(service)).await
    }
}

/// Uses the environment's credentials, or placeholders, which emulators accept.
fn build_remote_store_config(endpoint_url: String) -> Result<SdkConfig> {
    let get_variable = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let credentials = Credentials::new(
        get_variable("AWS_ACCESS_KEY_ID", "local"),
        get_variable("AWS_SECRET_ACCESS_KEY", "local"),
        env::var("AWS_SESSION_TOKEN").ok(),
        None,
        "environment",
    );
    Ok(connection::build_config(
        get_variable("AWS_REGION", "us-east-1"),
        Some(credentials),
        Some(endpoint_url),
        connection::build_https_client().map_err(anyhow::Error::msg)?,
    ))
}

/// Builds the start-up message, with single-use login links and the first commands to run.
async fn build_banner(
    url: &str,
    directory: &DataDirectory,
    login_state: &LoginState,
    has_demo: bool,
) -> Result<String> {
    let create_link = async |org| {
        let token = local::issue_admin_token(directory, org).await?;
        let path = login_state.create_link(&generate_secret(), token);
        anyhow::Ok(format!("\n\n  {url}{path}"))
    };
    let mut links = "This link signs you in to the console, once:".to_owned();
    links += &create_link("default").await?;
    if has_demo {
        links += "\n\nAnd this one to the demo, whose tokens need `--org demo`:";
        links += &create_link(demo::ORG).await?;
    }
    let quote_path = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let executable = quote_path(&env::current_exe()?)?;
    let data_path = quote_path(directory.path())?;
    Ok(format!(
        r#"Countersign is serving at {url}, with its data in {data_path}

{links}

In another terminal, get a token, register an agent and call a tool:

  export COUNTERSIGN_URL={url}
  export COUNTERSIGN_TOKEN=$({executable} token --data {data_path})
  export COUNTERSIGN_KEY=$({executable} agent register first-agent --type compliance --capabilities grc.list_frameworks,grc.get_compliance_score,grc.list_findings,grc.create_finding)
  curl -s $COUNTERSIGN_URL/api/v1/mcp/message -H "X-API-Key: $COUNTERSIGN_KEY" -H "Content-Type: application/json" -d '{{"method": "grc.list_frameworks", "params": {{"limit": 3}}}}'

An MCP client needs only {url}/api/v1/mcp and that key. For Claude Code:

  claude mcp add --transport http countersign {url}/api/v1/mcp --header "Authorization: Bearer $COUNTERSIGN_KEY"
"#
    ))
}
