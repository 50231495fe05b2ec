//! Finds files that should not be served. Each is identified by content, since many sites return 200 for any path.

use super::{checks::*, passive::inspect_response};
use crate::prelude::*;

pub const NONEXISTENT_PATH: &str = "countersign-absent";
const MAX_DIRECTORY_COUNT: usize = 100;
const MAX_FILE_COUNT: usize = 200;

static FORMATS: SignatureSet = SignatureSet::new(&[
    ("a Git HEAD", r"\A(ref: refs/|[0-9a-f]{40}\s*\z)"),
    ("a Git configuration", r"(?m)^\[core\]\s+\w+ ?="),
    (
        "a Mercurial file",
        r"\A([a-z0-9-]+\n)*(revlogv1|share-safe)\n",
    ),
    ("an SQLite database", r"\ASQLite format 3\x00"),
    (
        "environment variables",
        r"\A(\s*#.*\n)*\s*(export )?[A-Z][A-Z0-9_]+ ?=",
    ),
    (
        "password hashes",
        r"\A[\w.@-]+:(\$(apr1|2[aby]|[156])\$|\{SHA\})",
    ),
    ("AWS credentials", r"(?m)^aws_secret_access_key ?="),
    ("an npm token", r"(?m)^(//\S+:)?_auth(Token)? ?= ?[^$\s]"),
    ("a private key", r"\A-----BEGIN [A-Z ]*PRIVATE KEY-----"),
    (
        "an SQL dump",
        r"(?im)\A-- (\w+ )+dump|^(CREATE TABLE|INSERT INTO) ",
    ),
    ("an archive", r"\A(PK\x03\x04|\x1f\x8b\x08)"),
    ("source code", r"\A\s*(<\?php|<%@)|\Ab0VIM "),
]);

/// A check, the name of a signature in `FORMATS`, and relative paths.
type FileProbe = (&'static Check, &'static str, &'static [&'static str]);

/// Requested in every directory.
const COMMON_PROBES: &[FileProbe] = &[
    (REPOSITORY, "a Git HEAD", &[".git/HEAD"]),
    (SETTINGS_FILE, "environment variables", &[".env"]),
];

/// Requested in the root directory and in the target's directory.
const ROOT_PROBES: &[FileProbe] = &[
    (REPOSITORY, "a Git configuration", &[".git/config"]),
    (REPOSITORY, "a Mercurial file", &[".hg/requires"]),
    (REPOSITORY, "an SQLite database", &[".svn/wc.db"]),
    (
        SETTINGS_FILE,
        "environment variables",
        &[".env.local", ".env.production", ".env.bak"],
    ),
    (SETTINGS_FILE, "password hashes", &[".htpasswd"]),
    (SETTINGS_FILE, "AWS credentials", &[".aws/credentials"]),
    (SETTINGS_FILE, "an npm token", &[".npmrc"]),
    (
        SETTINGS_FILE,
        "a private key",
        &["id_rsa", ".ssh/id_rsa", "server.key"],
    ),
    (
        BACKUP,
        "an SQL dump",
        &["backup.sql", "dump.sql", "db.sql", "database.sql"],
    ),
    (
        BACKUP,
        "an SQLite database",
        &["db.sqlite3", "database.sqlite"],
    ),
    (
        BACKUP,
        "an archive",
        &[
            "backup.zip",
            "backup.tar.gz",
            "backup.tgz",
            "site.zip",
            "www.zip",
            "backup.sql.gz",
        ],
    ),
    (
        BACKUP,
        "source code",
        &[
            "index.php.bak",
            "config.php.bak",
            "config.php~",
            "wp-config.php.bak",
        ],
    ),
];

/// `inspect_response` identifies these pages by content.
const DEBUG_PATHS: [&str; 9] = [
    "phpinfo.php",
    "info.php",
    "server-status",
    "nginx_status",
    "actuator/env",
    "debug/pprof/",
    "debug/vars",
    "_profiler/",
    "console",
];

const BACKUP_SUFFIXES: [&str; 5] = [".bak", ".old", ".orig", ".backup", "~"];

pub async fn find_exposed_files(site: &Site, directories: &BTreeSet<Url>, files: &BTreeSet<Url>) {
    if directories.len() > MAX_DIRECTORY_COUNT || files.len() > MAX_FILE_COUNT {
        let cause = format_args!(
            "at most {MAX_DIRECTORY_COUNT} directories and {MAX_FILE_COUNT} files are searched"
        );
        site.collector
            .record_skipped("Further exposed files", cause);
    }
    let roots: BTreeSet<Url> = ["/", "."]
        .iter()
        .flat_map(|root| site.target.join(root))
        .collect();
    let other_directories: Vec<&Url> = directories
        .difference(&roots)
        .take(MAX_DIRECTORY_COUNT)
        .collect();

    let debug_pages = roots.iter().flat_map(|root| {
        DEBUG_PATHS
            .iter()
            .chain([&NONEXISTENT_PATH])
            .flat_map(|path| root.join(path))
    });
    let urls: Vec<Url> = debug_pages
        .chain(other_directories.iter().copied().cloned())
        .collect();
    run_concurrently(
        urls.iter()
            .map(|url| fetch_if_successful(site, url))
            .collect(),
    )
    .await;

    let mut file_probes = Vec::new();
    for directory in roots.iter().chain(other_directories) {
        let probes = COMMON_PROBES.iter().chain(if roots.contains(directory) {
            ROOT_PROBES
        } else {
            &[]
        });
        for (check, format, paths) in probes {
            file_probes.extend(
                paths
                    .iter()
                    .map(|path| probe_file(site, check, format, directory, path)),
            );
        }
    }
    run_concurrently(file_probes).await;

    let mut backup_probes = Vec::new();
    for file in files.iter().take(MAX_FILE_COUNT) {
        let original_url = BACKUP_SUFFIXES
            .iter()
            .find_map(|suffix| file.as_str().strip_suffix(suffix));
        backup_probes.extend(
            BACKUP_SUFFIXES
                .map(|suffix| probe_backup(site, original_url.unwrap_or(file.as_str()), suffix)),
        );
    }
    run_concurrently(backup_probes).await;
}

/// Inspects the response, and returns it if its status is 2xx.
async fn fetch_if_successful(site: &Site, url: &Url) -> Option<Page> {
    site.get(url)
        .await
        .inspect(|page| inspect_response(&site.collector, page))
        .filter(Page::is_success)
}

async fn probe_file(
    site: &Site,
    check: &'static Check,
    format: &str,
    directory: &Url,
    path: &str,
) -> Option<()> {
    let url = directory.join(path).ok()?;
    let is_match = |page: Option<Page>| page.is_some_and(|page| matches_format(&page, format));
    if is_match(fetch_if_successful(site, &url).await)
        && !is_match(fetch_if_successful(site, &directory.join(NONEXISTENT_PATH).ok()?).await)
    {
        // A repository is one finding, however many of its files are exposed.
        let subject = if check.id == REPOSITORY.id {
            url.join(".").ok()?
        } else {
            url.clone()
        };
        site.collector.record_finding(
            check,
            subject.path(),
            &url,
            format_args!("its content reads as {format}"),
        );
    }
    Some(())
}

/// Reports a file that is source code or shares most lines with `original_url`, unless an arbitrary suffix does too.
async fn probe_backup(site: &Site, original_url: &str, suffix: &str) -> Option<()> {
    let fetch_sample = async |suffix: &str| {
        let page =
            fetch_if_successful(site, &format!("{original_url}{suffix}").parse().ok()?).await?;
        let lines: BTreeSet<_> = page
            .body()
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.trim_ascii().is_empty())
            .take(200)
            .map(|line| line[..line.len().min(80)].to_vec())
            .collect();
        Some((matches_format(&page, "source code"), lines))
    };
    let backup = fetch_sample(suffix).await?;
    let (_, original_lines) = fetch_sample("").await.unwrap_or_default();
    let is_backup = |(is_source, sample_lines): &(bool, BTreeSet<_>)| {
        *is_source || 2 * sample_lines.intersection(&original_lines).count() > sample_lines.len()
    };
    if is_backup(&backup)
        && !fetch_sample(&format!(".{NONEXISTENT_PATH}"))
            .await
            .is_some_and(|baseline| is_backup(&baseline))
    {
        let url: Url = format!("{original_url}{suffix}").parse().ok()?;
        let evidence = if backup.0 {
            "its content reads as source code"
        } else {
            "its content is like its original's"
        };
        site.collector
            .record_finding(BACKUP, url.path(), &url, evidence);
    }
    Some(())
}

fn matches_format(page: &Page, format: &str) -> bool {
    FORMATS
        .iter()
        .any(|(name, regex)| name == format && regex.is_match(page.body()))
}
