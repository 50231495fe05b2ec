//! `countersign agent`.

use domain::{
    agents::*,
    incident_reports::{AGENT_REPORT, ReportQuery},
    recall::NewRecall,
};
use shared::auth::{AgentStatus, IssuedKey};

use super::{
    prelude::*,
    recall::{format_recall_report, run_recall},
    report::format_agent_report,
    time_arguments::{parse_duration, parse_time},
};

#[derive(Args)]
pub struct AgentCommand {
    #[command(subcommand)]
    action: Action,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List agents, newest first
    List {
        /// active, inactive or flagged
        #[arg(long)]
        status: Option<AgentStatus>,
        /// Words of the name or the owner
        #[arg(long, short, value_name = "WORDS")]
        query: Option<String>,
        /// created_at, trust_score or last_used_at
        #[arg(long)]
        sort: Option<AgentSort>,
    },
    /// Register an agent, and print its key
    Register(Registration),
    /// Issue a new key for an agent, and print it
    Rotate {
        /// The agent's id or name
        agent: String,
        /// How long the old key remains valid, up to 1d
        #[arg(long, default_value = "0s", value_parser = parse_duration)]
        grace: Duration,
    },
    /// Flag an agent and revoke its keys immediately, and undo nothing
    Stop {
        /// The agent's id or name
        agent: String,
    },
    /// Print what an agent read, changed and was denied, and whom it called, as Markdown
    Report {
        /// The agent's id or name
        agent: String,
        /// A time such as 2027-01-31T09:00:00Z, a date (UTC), or a duration before now, such as 2h [default: 1d]
        #[arg(long, value_parser = parse_time)]
        since: Option<Time>,
        /// In the same formats as --since [default: now]
        #[arg(long, value_parser = parse_time)]
        until: Option<Time>,
    },
    /// Stop an agent immediately, and undo its changes
    Recall {
        /// The agent's id or name
        agent: String,
        /// A time such as 2027-01-31T09:00:00Z, a date (UTC), or a duration before now, such as 2h
        #[arg(long, value_parser = parse_time)]
        since: Time,
        /// Keep its changes from this time on; in the same formats as --since
        #[arg(long, value_parser = parse_time)]
        until: Option<Time>,
        /// Keep its changes to these records
        #[arg(long, value_name = "IDS", value_delimiter = ',')]
        except: Vec<Uuid>,
        /// Only show what would be undone
        #[arg(long)]
        dry_run: bool,
    },
    /// Replace an agent's capabilities
    Allow {
        /// The agent's id or name
        agent: String,
        /// Such as grc.list_findings,grc.create_ticket; omit to remove all
        #[arg(value_delimiter = ',')]
        capabilities: Vec<String>,
    },
    /// Reactivate a flagged agent; after a recall it also needs a new key
    Reinstate {
        /// The agent's id or name
        agent: String,
    },
}

#[derive(Args)]
struct Registration {
    name: String,
    /// general, compliance, security, monitoring, remediation or audit
    #[arg(long = "type", value_name = "TYPE", default_value = "general")]
    agent_type: AgentType,
    /// The tools that it may call, such as grc.list_findings,github.get_issue or 'github.*'
    #[arg(long, alias = "capability", value_delimiter = ',')]
    capabilities: Vec<String>,
    /// The highest classification that it may read [default: internal]
    #[arg(long)]
    clearance: Option<Classification>,
    /// Tools whose calls require an admin's approval
    #[arg(long, value_name = "TOOLS", value_delimiter = ',')]
    approval_required: Vec<String>,
    #[arg(long)]
    description: Option<String>,
    /// The user who is responsible for it
    #[arg(long)]
    owner: Option<String>,
    /// A time or a date (UTC), from which its keys fail
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,
    /// Issue no API key, and print the agent's id
    #[arg(long)]
    keyless: bool,
    /// A workload that may act as it: 'ISSUER CLAIM=VALUE...'; may be repeated
    #[arg(long, value_name = "RULE")]
    trust: Vec<TrustedIdentity>,
}

impl AgentCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let output = match self.action {
            Action::List {
                status,
                query,
                sort,
            } => {
                let has_query = query.is_some();
                let agents = list_agents(
                    &client,
                    AgentQuery {
                        status,
                        query,
                        sort,
                        ..AgentQuery::default()
                    },
                )
                .await?;
                let columns = columns!(AgentView:
                    id, name, agent_type, status, trust_score, has_key, key_age_days, last_used_at
                );
                match status {
                    _ if self.json => {
                        json!({ "total": agents.len(), "agents": agents }).to_string()
                    }
                    _ if !agents.is_empty() => format_table(&agents, &columns),
                    _ if has_query => "Nothing matches.".to_owned(),
                    Some(status) => format!("No agent is {status}."),
                    None => "No agent is registered.".to_owned(),
                }
            }
            Action::Register(registration) => {
                let agent = NewAgent {
                    name: registration.name,
                    agent_type: registration.agent_type,
                    metadata: None,
                    options: AgentOptions {
                        description: registration.description,
                        owner: registration.owner,
                        keyless: Some(registration.keyless),
                        trusted_identities: Some(registration.trust),
                        expires_at: registration.expires_at,
                        capabilities: Some(registration.capabilities),
                        data_classifications: Some(Vec::from_iter(registration.clearance)),
                        approval_required: Some(registration.approval_required),
                        ..Default::default()
                    },
                };
                let same_name_agents = client
                    .call(&LIST_AGENTS, &AgentQuery::by_name(&agent.name))
                    .await?
                    .agents;
                let key = client.call(&REGISTER_AGENT, &agent).await?;
                if let Some(other) = same_name_agents
                    .iter()
                    .find(|other| other.has_name(&agent.name))
                {
                    eprintln!(
                        "Warning: the agent {} already has this name, so commands need an id to tell them apart.",
                        other.id
                    );
                }
                report_issued_key(key, self.json)
            }
            Action::Rotate { agent, grace } => {
                let rotation = KeyRotation {
                    agent_id: resolve_agent_id(&client, &agent).await?,
                    grace_seconds: grace.as_secs().try_into().unwrap_or(i32::MAX),
                };
                report_issued_key(client.call(&ROTATE_KEY, &rotation).await?, self.json)
            }
            Action::Stop { agent } => {
                let agent_id = resolve_agent_id(&client, &agent).await?;
                match client.call(&STOP_AGENT, &AgentId { agent_id }).await? {
                    agent if self.json => json!(agent).to_string(),
                    _ => "The agent is flagged, and its keys are revoked. Nothing was undone."
                        .to_owned(),
                }
            }
            Action::Report {
                agent,
                since,
                until,
            } => {
                let agent_id = resolve_agent_id(&client, &agent).await?;
                match client
                    .call(
                        &AGENT_REPORT,
                        &ReportQuery {
                            agent_id,
                            since,
                            until,
                        },
                    )
                    .await?
                {
                    report if self.json => json!(report).to_string(),
                    report => format_agent_report(&report),
                }
            }
            Action::Recall {
                agent,
                since,
                until,
                except,
                dry_run,
            } => {
                let recall = NewRecall {
                    agent_id: resolve_agent_id(&client, &agent).await?,
                    since,
                    until,
                    except_ids: except,
                    dry_run,
                    cursor: None,
                };
                match run_recall(&client, recall).await? {
                    report if self.json => json!(report).to_string(),
                    report => format_recall_report(&report),
                }
            }
            Action::Allow {
                agent,
                capabilities,
            } => {
                let mut update = AgentUpdate::default();
                update.options.capabilities = Some(capabilities);
                update_agent(&client, &agent, update, self.json).await?
            }
            Action::Reinstate { agent } => {
                let update = AgentUpdate {
                    status: Some(AgentStatus::Active),
                    reinstate: true,
                    ..Default::default()
                };
                update_agent(&client, &agent, update, self.json).await?
            }
        };
        print_line(output)
    }
}

/// Applies `update` to the agent `id_or_name`, and returns the text for stdout.
async fn update_agent(
    client: &Client,
    id_or_name: &str,
    mut update: AgentUpdate,
    is_json: bool,
) -> Result<String> {
    update.agent_id = resolve_agent_id(client, id_or_name).await?;
    let agent = client.call(&UPDATE_AGENT, &update).await?;
    if agent.needs_key() {
        eprintln!(
            "This agent has no key, so it cannot call anything. `countersign agent rotate` creates one."
        );
    }
    if is_json {
        return Ok(json!(agent).to_string());
    }
    let columns = columns!(AgentView: id, name, status, trust_score, capabilities);
    Ok(format_table(&[agent], &columns))
}

/// Returns the text for stdout. The notice goes to stderr, so that a script captures only the key.
fn report_issued_key(key: IssuedKey, is_json: bool) -> String {
    if is_json {
        return json!(key).to_string();
    }
    let notice = |_: &String| eprintln!("Agent {}. Its key is shown only once.", key.agent_id);
    key.api_key
        .inspect(notice)
        .unwrap_or_else(|| key.agent_id.to_string())
}

pub async fn list_agents(client: &Client, query: AgentQuery) -> Result<Vec<AgentView>> {
    let query = AgentQuery {
        paging: Paging::first(MAX_PAGE_ITEMS),
        ..query
    };
    client.list_all(&LIST_AGENTS, &query).await
}

async fn resolve_agent_id(client: &Client, id_or_name: &str) -> Result<Uuid> {
    if let Ok(id) = Uuid::try_parse(id_or_name.trim()) {
        return Ok(id);
    }
    let mut agents = list_agents(client, AgentQuery::by_name(id_or_name)).await?;
    agents.retain(|agent| agent.name == id_or_name);
    match &agents[..] {
        [agent] => Ok(agent.id),
        [] => bail!("no agent is named {id_or_name:?}; see `countersign agent list`"),
        _ => bail!(
            "several agents are named {id_or_name:?}; pass an id instead:\n{}",
            format_table(&agents, &columns!(AgentView: id, status, created_at))
        ),
    }
}
