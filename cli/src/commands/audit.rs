//! `countersign audit`.

use std::{fmt::Write, time::Instant};

use domain::audit_log::*;
use shared::audit::export::ExportQuery;

use super::{
    prelude::*,
    text_file::{open_text_file, read_optional_file, read_text_file},
    time_arguments::parse_time,
};
use crate::{
    terminal::print_verbatim,
    verify::{verify_export, verify_package},
};

const SEALING_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Print the sealed log as JSON Lines
    Export {
        /// A time such as 2027-01-31T09:00:00Z, a date (UTC), or a duration before now, such as 30d
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        from: Option<Time>,
        /// In the same formats as --from; a date means 00:00 UTC
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        to: Option<Time>,
        /// Add each record's free text and salts and, for an admin, its arguments
        #[arg(long)]
        with_text: bool,
    },
    /// Print the log's public keys, oldest first
    Key,
    /// Print the newest signed checkpoint
    Checkpoint,
    /// Build a zip file of one framework's controls, evidence, findings and agents
    Package(super::package::PackageCommand),
    /// Verify an export offline; exit with 0 if it is valid
    Verify {
        file: PathBuf,
        /// A file with the output of `audit key`
        #[arg(long, value_name = "KEYFILE")]
        key: PathBuf,
        /// A file with a checkpoint that you saved, to also detect a truncated or rewritten log
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// A package to check against the export, which must be complete and made after it
        #[arg(long, value_name = "FILE")]
        package: Option<PathBuf>,
    },
}

impl AuditCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Export {
                from,
                to,
                with_text,
            } => {
                let client = Client::from_env()?;
                wait_until_sealed(&client).await?;
                let query = ExportQuery {
                    with_text,
                    from,
                    to,
                    cursor: None,
                };
                client
                    .for_each_page(&EXPORT_AUDIT, &query, |page| {
                        if page.lines.is_empty() {
                            eprintln!("No sealed record is in that time range.");
                        }
                        print_verbatim(&page.lines)
                    })
                    .await
            }
            Self::Key => print_line(fetch_public_keys(&Client::from_env()?).await?),
            Self::Checkpoint => {
                let client = Client::from_env()?;
                wait_until_sealed(&client).await?;
                let newest = client.call(&AUDIT_CHECKPOINT, &NoInput {}).await?;
                print_verbatim(&(newest.checkpoint.context("no record is sealed yet")? + "\n"))
            }
            Self::Package(command) => command.run(&Client::from_env()?).await,
            Self::Verify {
                file,
                key,
                checkpoint,
                package,
            } => {
                let checkpoint = read_optional_file(checkpoint)?;
                let export = open_text_file(&file)?;
                let public_keys = read_text_file(&key)?;
                let Some(path) = package else {
                    return print_line(verify_export(export, &public_keys, checkpoint.as_deref())?);
                };
                let package = std::fs::File::open(&path)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                print_line(verify_package(
                    export,
                    &public_keys,
                    checkpoint.as_deref(),
                    package,
                )?)
            }
        }
    }
}

/// Returns the log's public keys, one on each line.
pub async fn fetch_public_keys(client: &Client) -> Result<String> {
    let response = client.call(&AUDIT_KEY, &NoInput {}).await?;
    Ok(response.public_keys.join("\n"))
}

pub async fn fetch_export(client: &Client, from: Time, to: Option<Time>) -> Result<String> {
    let query = ExportQuery {
        from: Some(from),
        to,
        ..ExportQuery::default()
    };
    let mut export = String::new();
    client
        .for_each_page(&EXPORT_AUDIT, &query, |page| {
            Ok(export.write_str(&page.lines)?)
        })
        .await?;
    Ok(export)
}

/// Waits for the newest record to be sealed, so that an export or a checkpoint covers the latest
/// change. Prints a warning after `SEALING_TIMEOUT`.
async fn wait_until_sealed(client: &Client) -> Result<()> {
    // An auditor cannot read the newest record.
    if client
        .call(&domain::identity::WHO_AM_I, &NoInput {})
        .await?
        .role
        == Some(model::user::Role::Auditor)
    {
        return Ok(());
    }
    let deadline = Instant::now() + SEALING_TIMEOUT;
    let query = AuditQuery {
        without_total: true,
        paging: Paging::first(1),
        ..Default::default()
    };
    let Some(newest) = client.call(&LIST_AUDIT, &query).await?.records.pop() else {
        return Ok(());
    };
    while Instant::now() < deadline {
        let export = fetch_export(client, newest.at, Some(newest.at)).await?;
        if export.contains(&newest.id.to_string()) {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    eprintln!(
        "The newest records, up to {}, are not sealed yet, so the output omits them.",
        newest.at
    );
    Ok(())
}
