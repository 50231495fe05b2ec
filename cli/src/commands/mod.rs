//! The command line.

mod agent;
mod approvals;
mod audit;
mod aws;
mod backup;
mod deployment;
mod doctor;
mod evidence;
mod export;
mod finding;
mod finding_filter;
mod import;
mod inbox;
mod list_options;
mod local_options;
mod login;
mod mcp_server;
mod oidc_options;
mod package;
mod policy;
mod prelude;
mod recall;
mod redact;
mod report;
mod rotate;
mod serve;
mod store;
mod text_file;
mod ticket;
mod time_arguments;
mod token;
mod user;
mod webhook;

use anyhow::Result;
use clap::Parser;

/// An MCP gateway, agent registry and GRC tool server.
///
/// Commands that call a server read COUNTERSIGN_URL and COUNTERSIGN_TOKEN (a JWT, or an agent's key).
#[derive(Parser)]
#[command(name = "countersign", version)]
pub enum Command {
    /// Run every function and worker in this process, on an embedded store
    Serve(serve::ServeCommand),
    /// Run only the embedded store and the workers, for `cargo lambda watch`
    Store(store::StoreCommand),
    /// Print a JWT for a user
    Token(token::TokenCommand),
    /// Sign in through the browser, and print a token
    Login(login::LoginCommand),
    /// List, disable and enable users
    #[command(subcommand)]
    User(user::UserCommand),
    /// Import scanner reports, OSCAL catalogs, and spreadsheets of control states or related controls
    Import(import::ImportCommand),
    /// Search, count, show and update findings
    Finding(finding::FindingCommand),
    /// Search, open, show and update tickets
    Ticket(ticket::TicketCommand),
    /// Submit, list, review and download evidence
    #[command(subcommand)]
    Evidence(evidence::EvidenceCommand),
    /// List the claims, evidence and calls that await a second signature
    Inbox(inbox::InboxCommand),
    /// Choose where alerts are sent
    #[command(subcommand)]
    Webhook(webhook::WebhookCommand),
    /// Print findings or controls as CSV
    #[command(subcommand)]
    Export(export::ExportCommand),
    /// List, register, change, rotate, stop, report on and recall agents
    Agent(agent::AgentCommand),
    /// Add and review the third-party MCP servers behind the gateway
    McpServer(mcp_server::McpServerCommand),
    /// Manage the Cedar policies on gateway calls
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// List the calls that await approval, or approve or reject one
    Approvals(approvals::ApprovalsCommand),
    /// Export and verify the sealed audit log, and build a package for an auditor
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Permanently erase a record's free text, such as a secret, from the record and its history
    Redact(redact::RedactCommand),
    /// Check a running deployment end to end, and report each failure
    Doctor,
    /// Replace a deployment's secret, with no downtime
    Rotate(rotate::RotateCommand),
    /// Write all of a deployment's data to a file
    Backup(backup::BackupCommand),
    /// Restore a backup into a data directory or a stack
    Restore(backup::RestoreCommand),
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match &self {
            Self::Serve(command) => command.local_options.init_logging(),
            Self::Store(command) => command.local_options.init_logging(),
            // The libraries log the cause of an error, which explains why the command failed.
            _ => tracing_subscriber::fmt()
                .with_writer(std::io::stderr)
                .with_max_level(tracing::Level::ERROR)
                .without_time()
                .with_target(false)
                .init(),
        }
        match self {
            Self::Serve(command) => command.run().await,
            Self::Store(command) => command.run().await,
            Self::Token(command) => command.run().await,
            Self::Login(command) => command.run().await,
            Self::User(command) => command.run().await,
            Self::Import(command) => command.run().await,
            Self::Finding(command) => command.run().await,
            Self::Ticket(command) => command.run().await,
            Self::Evidence(command) => command.run().await,
            Self::Inbox(command) => command.run().await,
            Self::Webhook(command) => command.run().await,
            Self::Export(command) => command.run().await,
            Self::Agent(command) => command.run().await,
            Self::McpServer(command) => command.run().await,
            Self::Policy(command) => command.run().await,
            Self::Approvals(command) => command.run().await,
            Self::Audit(command) => command.run().await,
            Self::Redact(command) => command.run().await,
            Self::Doctor => doctor::run_checks().await,
            Self::Rotate(command) => command.run().await,
            Self::Backup(command) => command.run().await,
            Self::Restore(command) => command.run().await,
        }
    }
}
