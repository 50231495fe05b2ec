//! The data directory, whose files only their owner can read. It may also contain a user's files.

use std::{
    fs,
    fs::{DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
};

use object_store::DirectoryStore;
use tempfile::{NamedTempFile, TempDir};

use crate::prelude::*;

const SNAPSHOT_PREFIX: &str = ".countersign-snapshot-";
const BACKUP_LOCK_NAME: &str = ".countersign-backup-lock";
const TEMPORARY_FILE_PREFIX: &str = ".countersign-tmp-";
/// Matches every file that Countersign creates in the directory, and no other file.
const GITIGNORE_PATTERNS: [&str; 13] = [
    "/countersign-files",
    "/gateway-key",
    "/jwt-secret",
    "/audit-key",
    "/store.sqlite",
    "/store.sqlite-journal",
    "/store.sqlite-shm",
    "/store.sqlite-wal",
    "/lambda.env",
    "/lock",
    "/.countersign-backup-lock",
    "/.countersign-snapshot-*",
    "/.countersign-tmp-*",
];

pub struct DataDirectory(PathBuf);

impl DataDirectory {
    /// Creates the directory and its secrets if they are missing.
    pub fn open(path: &Path) -> Result<Self> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder
            .recursive(true)
            .create(path)
            .with_context(|| format!("cannot create the data directory {}", path.display()))?;
        let directory = Self(path.canonicalize()?);
        directory.exclude_from_git()?;
        builder.create(directory.files_path())?;
        for secret_path in [
            directory.jwt_secret_path(),
            directory.audit_key_path(),
            directory.gateway_key_path(),
            directory.files_path().join(DirectoryStore::KEY_FILE_NAME),
        ] {
            directory.create_if_missing(&secret_path, &generate_secret())?;
        }
        // SQLite gives its other files the permissions of this one.
        directory.create_if_missing(&directory.database_path(), "")?;
        Ok(directory)
    }

    /// Appends the missing `GITIGNORE_PATTERNS` to `.gitignore`. A new one also ignores itself.
    fn exclude_from_git(&self) -> Result<()> {
        let path = self.0.join(".gitignore");
        self.create_if_missing(&path, "/.gitignore\n")?;
        let contents = String::from_utf8_lossy_owned(fs::read(&path)?);
        let mut missing_patterns = GITIGNORE_PATTERNS.to_vec();
        missing_patterns.retain(|pattern| !contents.lines().any(|line| line == *pattern));
        if !missing_patterns.is_empty() {
            let lines = format!("\n# Countersign\n{}\n", missing_patterns.join("\n"));
            File::options()
                .append(true)
                .open(&path)
                .and_then(|mut file| file.write_all(lines.as_bytes()))
                .with_context(|| format!("cannot append to {}", path.display()))?;
        }
        Ok(())
    }

    pub fn exists(path: &Path) -> bool {
        Self(path.to_owned()).database_path().exists()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn jwt_secret_path(&self) -> PathBuf {
        self.0.join("jwt-secret")
    }

    pub fn audit_key_path(&self) -> PathBuf {
        self.0.join("audit-key")
    }

    pub fn gateway_key_path(&self) -> PathBuf {
        self.0.join("gateway-key")
    }

    /// The directory of evidence files and audit packages.
    pub fn files_path(&self) -> PathBuf {
        self.0.join("countersign-files")
    }

    pub fn open_object_store(&self) -> Arc<DirectoryStore> {
        Arc::new(DirectoryStore::new(self.files_path(), None))
    }

    pub fn database_path(&self) -> PathBuf {
        self.0.join("store.sqlite")
    }

    /// Takes an exclusive lock on the directory, until the returned file is dropped. Removes the snapshots of killed backups.
    pub fn lock(&self) -> Result<File> {
        let file = self.open_lock_file("lock")?;
        if let Ok(backup_lock) = File::open(self.0.join(BACKUP_LOCK_NAME))
            && backup_lock.try_lock().is_ok()
        {
            self.remove_snapshots()?;
        }
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another countersign is using {}; stop it, or pass a different --data",
                self.0.display()
            ),
            result => Ok(result.map(|()| file)?),
        }
    }

    /// Returns the backup lock and an empty directory. Removes the snapshots of killed processes.
    pub fn create_snapshot_directory(&self) -> Result<(File, TempDir)> {
        let lock = self.open_lock_file(BACKUP_LOCK_NAME)?;
        lock.lock()?;
        self.remove_snapshots()?;
        Ok((lock, TempDir::with_prefix_in(SNAPSHOT_PREFIX, &self.0)?))
    }

    /// The caller holds the backup lock.
    fn remove_snapshots(&self) -> Result<()> {
        for entry in fs::read_dir(&self.0)?.flatten() {
            let name = entry.file_name();
            if name.to_string_lossy().starts_with(SNAPSHOT_PREFIX) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    /// Does not truncate, because a file called `name` may be the user's.
    fn open_lock_file(&self, name: &str) -> io::Result<File> {
        let path = self.0.join(name);
        File::options().create(true).append(true).open(path)
    }

    /// Atomically creates or replaces the file `name`, and returns its path.
    pub fn replace_file(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        self.write_temporary_file(contents)?.persist(&path)?;
        Ok(path)
    }

    /// Atomically creates `path`, and never replaces an existing file.
    fn create_if_missing(&self, path: &Path, contents: &str) -> Result<()> {
        if !path.exists()
            && let Err(failure) = self.write_temporary_file(contents)?.persist_noclobber(path)
            && failure.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(failure.error.into());
        }
        Ok(())
    }

    fn write_temporary_file(&self, contents: &str) -> Result<NamedTempFile> {
        let mut file = NamedTempFile::with_prefix_in(TEMPORARY_FILE_PREFIX, &self.0)
            .with_context(|| format!("cannot write in {}", self.0.display()))?;
        file.write_all(contents.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file)
    }
}
