//! `countersign backup` and `countersign restore`.

use std::{collections::BTreeSet, io::BufWriter, path};

use super::{
    deployment::{Deployment, connect_to_stack},
    prelude::*,
    text_file::open_text_file,
};
use crate::{
    backup::{BackupSummary, has_same_items, restore_backup, validate_backup, write_backup},
    local::{EmbeddedStore, open_tables},
};

#[derive(Args)]
pub struct BackupCommand {
    /// The file to write, which must not exist
    file: PathBuf,
    #[command(flatten)]
    deployment: Deployment,
    /// The stack's FilesBucket output, if there are evidence files
    #[arg(long, value_name = "NAME", requires = "stack")]
    bucket: Option<String>,
}

#[derive(Args)]
pub struct RestoreCommand {
    /// A file that `countersign backup` wrote
    file: PathBuf,
    #[command(flatten)]
    deployment: Deployment,
    /// The stack's FilesBucket output, if there are evidence files
    #[arg(long, value_name = "NAME", requires = "stack")]
    bucket: Option<String>,
    /// Restore only this organisation; may be repeated
    #[arg(long, value_name = "NAME")]
    org: Vec<String>,
    /// Exclude this organisation; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "org")]
    except: Vec<String>,
}

impl BackupCommand {
    pub async fn run(self) -> Result<()> {
        let name = self.file.display();
        ensure!(!self.file.exists(), "{name} exists; pass a different FILE");
        let path = path::absolute(&self.file)?;
        // The temporary name is unique, so concurrent backups never touch each other's file.
        let partial_file = tempfile::Builder::new()
            .prefix(&format!(
                "{}.",
                path.file_name().unwrap_or_default().display()
            ))
            .suffix(".partial")
            .tempfile_in(path.with_file_name(""))
            .with_context(|| format!("cannot write {name}"))?;
        let summary = self
            .write_snapshot(BufWriter::new(&partial_file))
            .await
            .map_err(|error| self.deployment.explain_error(error))?;
        ensure!(
            !summary.organisations.is_empty(),
            "the deployment has no organisation, so nothing was written; check --data or --stack"
        );
        partial_file.as_file().sync_all()?;
        partial_file
            .persist_noclobber(&self.file)
            .map_err(|failure| failure.error)
            .with_context(|| format!("cannot write {name}"))?;
        print_line(format!(
            "Wrote {} items and {} files to {name}. Organisations: {}.",
            summary.item_count,
            summary.files.count_files(),
            format_organisations(&summary.organisations)
        ))
    }

    async fn write_snapshot(&self, file: impl io::Write) -> Result<BackupSummary> {
        let objects = self
            .deployment
            .open_object_store(self.bucket.as_deref())
            .await?;
        let Some(stack) = &self.deployment.stack else {
            let data_directory = self.deployment.open_existing_directory()?;
            let (_lock, snapshot_directory) = data_directory.create_snapshot_directory()?;
            let snapshot_path = snapshot_directory.path().join("snapshot");
            let snapshot =
                EmbeddedStore::open_snapshot(&data_directory.database_path(), &snapshot_path)?;
            return write_backup(
                &open_tables(&snapshot.sdk_config()).await?,
                objects.as_deref(),
                file,
            )
            .await;
        };
        // A DynamoDB scan has no snapshot isolation, so a second scan must return the same items.
        let store = connect_to_stack(stack).await?;
        let summary = write_backup(&store, objects.as_deref(), file).await?;
        ensure!(
            has_same_items(&store, &summary).await?,
            "the tables changed while they were read, so nothing was written; retry while no agent is calling"
        );
        Ok(summary)
    }
}

impl RestoreCommand {
    pub async fn run(self) -> Result<()> {
        let summary = validate_backup(open_text_file(&self.file)?)
            .with_context(|| self.file.display().to_string())?;
        let mut requested = self.org.iter().chain(&self.except);
        if let Some(org) = requested.find(|org| !summary.organisations.contains(*org)) {
            let available = format_organisations(&summary.organisations);
            bail!("the backup has no organisation {org:?}; it has {available}");
        }
        let mut selected = summary.organisations.clone();
        selected.retain(|org| {
            (self.org.is_empty() || self.org.contains(org)) && !self.except.contains(org)
        });
        let _lock;
        let store = match &self.deployment.stack {
            Some(stack) => connect_to_stack(stack).await?,
            None => {
                let data_directory = DataDirectory::open(&self.deployment.data)?;
                _lock = data_directory.lock()?;
                let (embedded_store, _) = EmbeddedStore::open(&data_directory.database_path())?;
                open_tables(&embedded_store.sdk_config()).await?
            }
        };
        let objects = self
            .deployment
            .open_object_store(self.bucket.as_deref())
            .await?;
        restore_backup(
            &store,
            objects.as_deref(),
            open_text_file(&self.file)?,
            &summary,
            &selected,
        )
        .await
        .map_err(|error| self.deployment.explain_error(error))?;
        print_line(format!(
            "Restored: {}. Agents' keys still work. Users need new tokens, and auditors the new output of `audit key`.",
            format_organisations(&selected)
        ))
    }
}

fn format_organisations(organisations: &BTreeSet<String>) -> String {
    if organisations.is_empty() {
        return "none".to_owned();
    }
    format!("{:?}", organisations.iter().format(", "))
}
