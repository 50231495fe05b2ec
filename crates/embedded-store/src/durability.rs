//! Group commit. SQLite does not sync its write-ahead log, so concurrent commits can share one sync.

use std::{
    fs::File,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::{sync::Mutex, task::spawn_blocking};

pub struct LogSyncer {
    log_file: Arc<File>,
    commit_count: AtomicU64,
    /// `None` after a failed sync, because the kernel may have dropped the unwritten pages.
    synced_count: Mutex<Option<u64>>,
}

impl LogSyncer {
    /// The log exists while a connection to `database_path` is open. SQLite takes no lock on it.
    pub fn open(database_path: &Path) -> io::Result<Self> {
        let mut log_path = database_path.canonicalize()?.into_os_string();
        log_path.push("-wal");
        Ok(Self {
            log_file: Arc::new(File::options().append(true).open(log_path)?),
            commit_count: AtomicU64::new(0),
            synced_count: Mutex::new(Some(0)),
        })
    }

    /// Returns once every commit that ended before this call is on disk.
    pub async fn sync_commits(&self) -> io::Result<()> {
        let required_count = self.commit_count.fetch_add(1, Ordering::AcqRel) + 1;
        let mut synced_count = self.synced_count.lock().await;
        let count = synced_count
            .ok_or_else(|| io::Error::other("an earlier sync failed; restart the server"))?;
        if count >= required_count {
            return Ok(());
        }
        let commit_count = self.commit_count.load(Ordering::Acquire);
        let log_file = self.log_file.clone();
        let result = spawn_blocking(move || log_file.sync_data()).await?;
        *synced_count = result.is_ok().then_some(commit_count);
        result
    }
}
