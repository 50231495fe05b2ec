//! The backup file, in JSON Lines: a header, every item of the three tables, the evidence files, and a
//! trailer with the items' count and checksum. A file's checksum is in its item.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufRead, Read, Write},
    iter, mem,
};

use sha2::{Digest, Sha256};
use shared::{
    auth::Caller,
    backup::{RestorePhase, Row, find_owner, get_restore_phase},
    store::{Store, Tables},
};
use tokio::task::JoinSet;

use crate::{
    backup_files::{FileChunk, FileHashers, FileRestorer, FileRows, Objects},
    prelude::*,
};

const FORMAT_VERSION: u32 = shared::store::FORMAT_VERSION as u32;
/// Fits an item of 400 KB with every byte escaped.
const MAX_LINE_BYTES: u64 = 3 << 20;
const RESTORE_BATCH_ROWS: usize = 500;
const RESTORE_CONCURRENCY: usize = 3;

/// In restore order: an audit record must be in the sealed log before its table's stream delivers
/// it to the audit worker.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Table {
    SealedLog,
    AgentInteractions,
    Records,
}

impl Table {
    fn get_name(self, tables: &Tables) -> &str {
        match self {
            Self::SealedLog => &tables.sealed,
            Self::AgentInteractions => &tables.interactions,
            Self::Records => &tables.records,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    CountersignBackup { v: u32, at: Time },
    Item { table: Table, attributes: Row },
    File(FileChunk),
    End(Trailer),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Trailer {
    items: u64,
    sha256: String,
}

#[derive(Default)]
pub struct BackupSummary {
    pub item_count: u64,
    pub organisations: BTreeSet<String>,
    pub files: FileRows,
    hasher: Sha256,
}

impl BackupSummary {
    fn add_row(&mut self, table: Table, row: &Row) -> Result<()> {
        self.item_count += 1;
        self.files.add_row(row)?;
        self.organisations.extend(find_owner(row));
        let canonical_json = serde_json::to_vec(&(table, BTreeMap::from_iter(row)))?;
        self.hasher.update(canonical_json);
        Ok(())
    }

    fn build_trailer(&self) -> Trailer {
        Trailer {
            items: self.item_count,
            sha256: hex::encode(self.hasher.clone().finalize()),
        }
    }
}

/// A partly restored organisation must not be served or backed up.
pub async fn reject_incomplete_restore(store: &Store) -> Result<()> {
    match store.list_incomplete_restores().await?.keys().next() {
        Some(org) => bail!(
            "a restore of {org:?} was interrupted; run `countersign restore` again with the same file"
        ),
        None => Ok(()),
    }
}

pub async fn write_backup(
    store: &Store,
    objects: Objects<'_>,
    mut file: impl Write,
) -> Result<BackupSummary> {
    reject_incomplete_restore(store).await?;
    let mut write_line = |line| anyhow::Ok(writeln!(file, "{}", serde_json::to_string(&line)?)?);
    write_line(Line::CountersignBackup {
        v: FORMAT_VERSION,
        at: Clock::default().now(),
    })?;
    let summary = scan_tables(store, |table, attributes| {
        write_line(Line::Item { table, attributes })
    })
    .await?;
    summary
        .files
        .write_chunks(objects, |chunk| write_line(Line::File(chunk)))
        .await?;
    write_line(Line::End(summary.build_trailer()))?;
    file.flush()?;
    Ok(summary)
}

/// Whether `store` still has exactly the items of `summary`.
pub async fn has_same_items(store: &Store, summary: &BackupSummary) -> Result<bool> {
    Ok(scan_tables(store, |_, _| Ok(())).await?.build_trailer() == summary.build_trailer())
}

async fn scan_tables(
    store: &Store,
    mut visit: impl FnMut(Table, Row) -> Result<()>,
) -> Result<BackupSummary> {
    let mut summary = BackupSummary::default();
    for table in [Table::SealedLog, Table::AgentInteractions, Table::Records] {
        let visit_row = |attributes| {
            summary
                .add_row(table, &attributes)
                .and_then(|()| visit(table, attributes))
        };
        store
            .for_each_row(table.get_name(&store.tables), visit_row)
            .await?;
    }
    Ok(summary)
}

/// Yields each non-empty line of `file` with its line number.
fn parse_lines(mut file: impl BufRead) -> impl Iterator<Item = Result<(u64, Line)>> {
    let mut line_number = 0;
    let mut buffer = Vec::new();
    let mut parse_next_line = move || loop {
        buffer.clear();
        line_number += 1;
        let mut reader = file.by_ref().take(MAX_LINE_BYTES);
        if reader.read_until(b'\n', &mut buffer)? == 0 {
            return Ok(None);
        }
        if buffer.trim_ascii().is_empty() {
            continue;
        }
        return match serde_json::from_slice(&buffer) {
            Ok(line) => Ok(Some((line_number, line))),
            Err(error) if error.is_eof() => Err(anyhow!("truncated in line {line_number}")),
            Err(error) => Err(anyhow!(
                "invalid backup data at line {line_number}, column {}",
                error.column()
            )),
        };
    };
    iter::from_fn(move || parse_next_line().transpose())
}

/// Reads all of `file`, and checks its format version, item count and checksum.
pub fn validate_backup(file: impl BufRead) -> Result<BackupSummary> {
    let mut lines = parse_lines(file);
    let Some(Ok((_, Line::CountersignBackup { v: version, .. }))) = lines.next() else {
        bail!("not a backup, or compressed: the header of `countersign backup` is missing")
    };
    if !(1..=FORMAT_VERSION).contains(&version) {
        bail!("format version {version} requires a newer countersign");
    }
    let mut summary = BackupSummary::default();
    let mut hashers = FileHashers::default();
    while let Some((line_number, line)) = lines.next().transpose()? {
        match line {
            Line::File(chunk) => hashers.add_chunk(chunk)?,
            Line::Item { table, attributes } => summary.add_row(table, &attributes)?,
            Line::End(trailer) if lines.next().is_none() => {
                ensure!(
                    trailer == summary.build_trailer(),
                    "checksum mismatch: it was edited or damaged"
                );
                return summary.files.verify_hashes(hashers).map(|()| summary);
            }
            _ => bail!("line {line_number}: a file must contain exactly one backup"),
        }
    }
    bail!("truncated after {} items", summary.item_count)
}

/// Restores `organisations`, which must have no audit records in `store`. `summary` is the result
/// of `validate_backup` for `file`.
pub async fn restore_backup(
    store: &Store,
    objects: Objects<'_>,
    file: impl BufRead,
    summary: &BackupSummary,
    organisations: &BTreeSet<String>,
) -> Result<()> {
    summary.files.check_target(objects, organisations)?;
    let checksum = summary.build_trailer().sha256;
    let callers = Vec::from_iter(organisations.iter().map(|org| Caller::system(org)));
    let incomplete_restores = store.list_incomplete_restores().await?;
    for caller in &callers {
        let org = caller.org();
        match incomplete_restores.get(org) {
            Some(other_checksum) => ensure!(
                *other_checksum == checksum,
                "a restore of {org:?} from another backup was interrupted; run that restore again"
            ),
            None => ensure!(
                !store.has_audit_records(caller).await?,
                "the organisation {org:?} is in use in the target, so nothing was restored; exclude it with --except, or restore to a new deployment"
            ),
        }
    }
    for caller in &callers {
        store.begin_restore(caller, &checksum).await?;
    }
    restore_rows(store, objects, file, organisations).await?;
    for caller in &callers {
        store.end_restore(caller).await?;
    }
    Ok(())
}

/// Returns once at most `max_task_count` of `tasks` remain, or one has failed.
async fn wait_for_tasks(
    tasks: &mut JoinSet<shared::Result<()>>,
    max_task_count: usize,
) -> Result<()> {
    while tasks.len() > max_task_count
        && let Some(result) = tasks.join_next().await
    {
        result??;
    }
    Ok(())
}

/// Writes the global rows of `file` and those of `organisations`, in the order of `RestorePhase`.
async fn restore_rows(
    store: &Store,
    objects: Objects<'_>,
    file: impl BufRead,
    organisations: &BTreeSet<String>,
) -> Result<()> {
    let put_rows = |table: Table, rows| {
        let store = store.clone();
        async move {
            store
                .put_missing_rows(table.get_name(&store.tables), rows)
                .await
        }
    };
    let mut tasks = JoinSet::new();
    let now = Clock::default().now();
    let mut batch = Vec::new();
    let mut batch_table = Table::SealedLog;
    let mut activation_rows = Vec::new();
    let mut due_job_rows = Vec::new();
    let mut restorer = FileRestorer::new(objects);
    for line in parse_lines(file) {
        let (table, attributes) = match line?.1 {
            Line::Item { table, attributes } => (table, attributes),
            Line::File(chunk) => {
                restorer.add_chunk(chunk).await?;
                continue;
            }
            _ => continue,
        };
        if table != batch_table || batch.len() == RESTORE_BATCH_ROWS {
            tasks.spawn(put_rows(batch_table, mem::take(&mut batch)));
            // A table is complete before the next one starts.
            let max_task_count = if table == batch_table {
                RESTORE_CONCURRENCY
            } else {
                0
            };
            wait_for_tasks(&mut tasks, max_task_count).await?;
            batch_table = table;
        }
        match get_restore_phase(&attributes, now) {
            _ if find_owner(&attributes).is_some_and(|org| !organisations.contains(&org)) => {}
            _ if restorer.pending.add_row(&attributes)? => {}
            RestorePhase::Records => batch.push(attributes),
            RestorePhase::Activation => activation_rows.push(attributes),
            RestorePhase::DueJobs => due_job_rows.push(attributes),
        }
    }
    tasks.spawn(put_rows(batch_table, batch));
    wait_for_tasks(&mut tasks, 0).await?;
    put_rows(Table::Records, restorer.into_rows().await?).await?;
    put_rows(Table::Records, activation_rows).await?;
    Ok(put_rows(Table::Records, due_job_rows).await?)
}
