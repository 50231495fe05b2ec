//! Verifies a package against an export of the log, offline.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use model::{
    files::{Checksums, compute_checksums},
    text::sha256_hex,
};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;
use zip::ZipArchive;

use crate::{
    manifest::{
        ControlResult, FrameworkState, MANIFEST_PATH, MANIFEST_VERSION, Manifest, ManifestFile,
    },
    replay::Replay,
};

const MAX_MANIFEST_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct FileState {
    checksums: Option<Checksums>,
    evidence_id: Option<Uuid>,
    #[serde(default)]
    is_erased: bool,
}

pub struct PackageVerifier {
    archive: ZipArchive<BufReader<File>>,
    manifest: Manifest,
    manifest_sha256: String,
    /// It must be given every record of the verified log.
    pub replay: Replay,
}

impl PackageVerifier {
    pub fn open(file: File) -> Result<Self> {
        let mut archive = ZipArchive::new(BufReader::new(file))
            .context("the package is not a complete zip file")?;
        let mut json = Vec::new();
        archive
            .by_name(MANIFEST_PATH)
            .context("the package has no manifest.json")?
            .take(MAX_MANIFEST_BYTES)
            .read_to_end(&mut json)
            .context("manifest.json is damaged")?;
        let manifest: Manifest =
            serde_json::from_slice(&json).context("manifest.json is invalid")?;
        ensure!(
            manifest.v == MANIFEST_VERSION,
            "package format {} requires a newer countersign",
            manifest.v
        );
        Ok(Self {
            archive,
            manifest_sha256: sha256_hex(json),
            replay: Replay::new(&manifest.framework, manifest.to),
            manifest,
        })
    }

    /// The error names the first difference. Returns a summary.
    pub fn verify(mut self) -> Result<String> {
        let id = self.manifest.package_id;
        let package: Value = self
            .replay
            .find_record("package", &id.to_string())?
            .unwrap_or_default();
        let sealed_hash = package["manifest_sha256"].as_str().with_context(|| {
            format!("the log does not seal the package {id}; export it after the package was built")
        })?;
        ensure!(
            sealed_hash == self.manifest_sha256,
            "manifest.json differs from the one that the log seals"
        );
        self.verify_entries()?;
        self.verify_evidence()?;
        self.verify_state()?;
        reject_duplicate_entries(self.archive)?;
        let Manifest {
            framework,
            to,
            state,
            files,
            ..
        } = self.manifest;
        Ok(format!(
            "The package {id} is intact: its {} files match the sealed manifest.\nThe log gives the same status for each of the {} controls of {framework}, and the same score, {}, at {to}.",
            files.len(),
            state.controls.len(),
            state
                .score
                .map_or("none".to_owned(), |score| format!("{score:.1}"))
        ))
    }

    fn verify_entries(&mut self) -> Result<()> {
        let paths: HashSet<_> = self
            .manifest
            .files
            .iter()
            .map(|file| file.path.as_str())
            .chain([MANIFEST_PATH])
            .collect();
        for index in 0..self.archive.len() {
            let entry = self.archive.by_index_raw(index)?;
            let name = String::from_utf8_lossy(entry.name_raw());
            ensure!(!entry.is_symlink(), "{name:?} is a symbolic link");
            ensure!(
                paths.contains(&*name) || (name.ends_with('/') && entry.size() == 0),
                "{name:?} is not in the manifest"
            );
        }
        for ManifestFile {
            path, size, sha256, ..
        } in &self.manifest.files
        {
            let entry = self
                .archive
                .by_name(path)
                .with_context(|| format!("{path:?} is missing"))?;
            let checksums = compute_checksums(entry.take(size + 1))
                .with_context(|| format!("{path:?} differs from the manifest"))?;
            ensure!(
                checksums.sha256 == *sha256,
                "{path:?} differs from the manifest"
            );
        }
        Ok(())
    }

    /// The package must have exactly the files of the evidence that the log shows as accepted, unless they were erased.
    fn verify_evidence(&self) -> Result<()> {
        let mut accepted = self.replay.list_accepted_evidence(self.manifest.from)?;
        accepted.retain(|evidence| evidence.state.classification <= self.manifest.classification);
        let evidence_ids: HashSet<_> = accepted.iter().map(|evidence| Some(evidence.id)).collect();
        let mut logged: HashMap<_, FileState> = self.replay.list_records("file").try_collect()?;
        logged.retain(|_, file| evidence_ids.contains(&file.evidence_id));
        let mut packaged_ids = HashSet::new();
        for (id, file) in self
            .manifest
            .files
            .iter()
            .filter_map(|file| Some((file.file_id?, file)))
        {
            let checksums = logged.get(&id).and_then(|logged| logged.checksums.as_ref());
            ensure!(
                checksums.is_some_and(|checksums| checksums.sha256 == file.sha256),
                "{:?} is not a file of accepted evidence in the log",
                file.path
            );
            packaged_ids.insert(id);
        }
        match logged
            .iter()
            .find(|(id, file)| !file.is_erased && !packaged_ids.contains(id))
        {
            Some((id, file)) => bail!(
                "the package lacks the file {id} of the evidence {}",
                file.evidence_id.unwrap_or_default()
            ),
            None => Ok(()),
        }
    }

    fn verify_state(&self) -> Result<()> {
        let Manifest {
            framework,
            state: stated,
            ..
        } = &self.manifest;
        let ids = stated
            .controls
            .iter()
            .map(|control| control.id.clone())
            .unique()
            .collect_vec();
        let states: HashMap<String, Value> = self
            .replay
            .find_record("controls", framework)?
            .unwrap_or_default();
        if let Some(id) = states.keys().find(|id| !ids.contains(id)) {
            bail!("the package lacks the control {id:?}");
        }
        let control_count = self.replay.count_controls()?.unwrap_or_default();
        ensure!(
            ids.len() == control_count,
            "the package has {} controls, and the framework {control_count}",
            ids.len()
        );
        let replayed = self.replay.compute_state(ids)?;
        let describe_control = |control: &ControlResult| {
            format!(
                "{}, worth {}, {} evidence",
                control.status,
                serde_json::json!(control.worth),
                if control.evidenced { "with" } else { "without" }
            )
        };
        for (stated, replayed) in stated.controls.iter().zip(&replayed.controls) {
            let [expected, actual] = [replayed, stated].map(describe_control);
            ensure!(
                expected == actual,
                "the control {:?} is {actual} in the package, but {expected} in the log",
                stated.id
            );
        }
        let describe_score = |state: &FrameworkState| {
            format!(
                "{} ({} of {} controls compliant, {} evidenced)",
                serde_json::json!(state.score),
                state.compliant_controls,
                state.total_controls,
                state.evidenced_controls
            )
        };
        let [expected, actual] = [&replayed, stated].map(describe_score);
        ensure!(
            expected == actual,
            "the score is {actual} in the package, but {expected} in the log"
        );
        Ok(())
    }
}

/// `ZipArchive` shows only the last entry of a name, and another program may extract the first.
fn reject_duplicate_entries(archive: ZipArchive<BufReader<File>>) -> Result<()> {
    let (name_count, start) = (archive.len(), archive.central_directory_start());
    let mut reader = archive.into_inner();
    reader.seek(SeekFrom::Start(start))?;
    let mut header = [0; 46];
    let mut entry_count = 0;
    while reader.read_exact(&mut header).is_ok() && header.starts_with(b"PK\x01\x02") {
        // The lengths of the name, the extra field and the comment.
        reader.seek_relative(
            header[28..34]
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| i64::from(u16::from_le_bytes(bytes)))
                .sum(),
        )?;
        entry_count += 1;
    }
    ensure!(
        entry_count == name_count,
        "the package has two files with the same name"
    );
    Ok(())
}
