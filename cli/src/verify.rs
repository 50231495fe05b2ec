//! Verifies an export of the audit log offline, with the public keys. `docs/audit.md` specifies
//! the format.

use std::{
    fmt,
    io::{BufRead, Read},
};

use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest, Sha256};
use shared::audit::{
    ARGUMENTS_POINTER, RESULT_POINTER, export::TextLine, sealed_log::GENESIS_HASH,
};

use crate::prelude::*;

const CHECKPOINT_PREFIX: &[u8] = b"{\"checkpoint\":";
const TEXT_PREFIX: &[u8] = b"{\"texts_of\":";
/// Above the size of two DynamoDB items when escaped, which bounds a line.
const MAX_LINE_BYTES: u64 = 2 << 20;

#[derive(Deserialize)]
struct Checkpoint {
    #[serde(rename = "checkpoint")]
    seq: u64,
    #[serde(rename = "v")]
    version: u32,
    org: String,
    at: String,
    hash: String,
}

#[derive(Deserialize)]
struct RecordHeader {
    seq: u64,
}

/// The records of an export that passed verification.
pub struct VerifiedRange {
    pub first_seq: u64,
    pub last_seq: u64,
    closing_checkpoint: Checkpoint,
    trusted_seq: Option<u64>,
    text_count: usize,
}

/// The sequence number and hash of the last record that was read.
struct ChainHead {
    seq: u64,
    hash: [u8; 64],
}

/// `public_keys` has one key in hex on each line. `trusted_checkpoint` is a checkpoint line that
/// the auditor saved earlier.
pub fn verify_export(
    export: impl BufRead,
    public_keys: &str,
    trusted_checkpoint: Option<&str>,
) -> Result<VerifiedRange> {
    verify_records(export, public_keys, trusted_checkpoint, |_| Ok(()))
}

/// Verifies `export`, and `package` against it. Returns a summary of both.
pub fn verify_package(
    export: impl BufRead,
    public_keys: &str,
    trusted_checkpoint: Option<&str>,
    package: std::fs::File,
) -> Result<String> {
    let mut verifier = audit_package::PackageVerifier::open(package)?;
    let range = verify_records(export, public_keys, trusted_checkpoint, |line| {
        Ok(verifier.replay.apply_line(line)?)
    })?;
    ensure!(
        range.first_seq == 1,
        "a package needs the log from its first record; export it without --from"
    );
    Ok(format!("{range}\n{}", verifier.verify()?))
}

/// Calls `visit` with each record's line, before the signature that covers it is checked.
fn verify_records(
    mut export: impl BufRead,
    public_keys: &str,
    trusted_checkpoint: Option<&str>,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<VerifiedRange> {
    let keys = parse_public_keys(public_keys).context(
        "--key must contain the output of `countersign audit key`: 64 hex digits on each line",
    )?;
    let trusted = trusted_checkpoint
        .map(|line| verify_checkpoint(line.trim().as_bytes(), &keys))
        .transpose()
        .context("--checkpoint is invalid")?;
    let mut head = ChainHead::new(0, GENESIS_HASH)?;
    let mut opening_seq = None;
    let mut closing_checkpoint = None;
    let mut buffer = Vec::new();
    let mut record_line = Vec::new();
    let mut text_count = 0;
    for line_number in 1_u64.. {
        buffer.clear();
        let mut reader = export.by_ref().take(MAX_LINE_BYTES);
        if reader.read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        let line = buffer.trim_ascii_end();
        let next_seq = head.seq + 1;
        let format_location = || format!("at record {next_seq} (line {line_number})");
        match opening_seq {
            _ if line.is_empty() => continue,
            _ if closing_checkpoint.is_some() => {
                bail!("{}: data follows the closing checkpoint", format_location())
            }
            _ if line.starts_with(TEXT_PREFIX) => {
                text_count +=
                    verify_texts(line, &std::mem::take(&mut record_line)).with_context(|| {
                        format!("the texts of record {} (line {line_number})", head.seq)
                    })?;
            }
            _ if !line.starts_with(CHECKPOINT_PREFIX) => {
                line.clone_into(&mut record_line);
                opening_seq.get_or_insert(head.seq);
                head.append_record(line)
                    .and_then(|()| visit(line))
                    .with_context(format_location)?;
            }
            None => {
                let checkpoint = verify_checkpoint(line, &keys)
                    .with_context(|| format!("the opening checkpoint (line {line_number})"))?;
                head = ChainHead::new(checkpoint.seq, &checkpoint.hash)?;
                opening_seq = Some(checkpoint.seq);
            }
            Some(opening_seq) => {
                let last_seq = head.seq;
                let checkpoint = verify_checkpoint(line, &keys).with_context(|| {
                    format!("the checkpoint after record {last_seq} (line {line_number})")
                })?;
                ensure!(
                    checkpoint.seq == last_seq,
                    "{}: found the checkpoint of record {} instead, so records are missing or reordered",
                    format_location(),
                    checkpoint.seq
                );
                ensure!(
                    head.matches_hash(&checkpoint),
                    "records {} to {last_seq} do not match the signed hash: some were rewritten",
                    opening_seq + 1
                );
                closing_checkpoint = Some(checkpoint);
            }
        }
        if let Some(trusted) = &trusted
            && trusted.seq == head.seq
            && !head.matches_hash(trusted)
        {
            bail!("at record {}: the hash differs from --checkpoint", head.seq);
        }
    }
    let last_seq = head.seq;
    let opening_seq = opening_seq
        .filter(|&opening_seq| opening_seq < last_seq)
        .with_context(|| format!("the export has no records, and ends at record {last_seq}"))?;
    let closing_checkpoint = closing_checkpoint.with_context(|| {
        format!("no checkpoint follows record {last_seq}: the export is truncated")
    })?;
    if let Some(Checkpoint { seq, at, .. }) = &trusted {
        ensure!(
            *seq <= last_seq,
            "at record {}: the export has ended, but --checkpoint signs up to record {seq}",
            last_seq + 1
        );
        ensure!(
            *seq >= opening_seq,
            "--checkpoint (record {seq}) precedes this export; export again with --from {at}"
        );
    }
    Ok(VerifiedRange {
        first_seq: opening_seq + 1,
        last_seq,
        closing_checkpoint,
        trusted_seq: trusted.map(|checkpoint| checkpoint.seq),
        text_count,
    })
}

/// Returns the number of texts in `line`.
fn verify_texts(line: &[u8], record_line: &[u8]) -> Result<usize> {
    let TextLine {
        texts_of,
        texts,
        payload,
    } = serde_json::from_slice(line)?;
    let record: serde_json::Value = serde_json::from_slice(record_line).unwrap_or_default();
    ensure!(
        record["seq"] == texts_of,
        "they do not follow record {texts_of}"
    );
    if let Some(pointer) = texts.find_mismatch(&record) {
        bail!("{pointer:?} does not match its salted hash");
    }
    // Only a complete payload can be compared with its hash.
    if let Some(payload) = payload.filter(|payload| payload.json.len() >= payload.size) {
        let hash = format!("\"{}\"", model::text::sha256_hex(payload.json));
        let is_authentic = texts
            .0
            .get(ARGUMENTS_POINTER)
            .or(texts.0.get(RESULT_POINTER))
            .is_some_and(|(_, json)| *json == hash);
        ensure!(is_authentic, "the payload does not match its hash");
    }
    Ok(texts.0.len())
}

fn parse_public_keys(text: &str) -> Option<Vec<VerifyingKey>> {
    let parse_key = |digits| VerifyingKey::try_from(&hex::decode(digits).ok()?[..]).ok();
    let keys: Option<Vec<_>> = text.split_whitespace().map(parse_key).collect();
    keys.filter(|keys| !keys.is_empty())
}

/// Splits `<content><separator><digits>"}` into the content and its `digit_count` hex digits.
fn split_last_field<'a>(
    line: &'a [u8],
    separator: &[u8],
    digit_count: usize,
) -> Option<(&'a [u8], &'a [u8])> {
    let rest = line.strip_suffix(b"\"}")?;
    let (rest, digits) = rest.split_at_checked(rest.len().checked_sub(digit_count)?)?;
    Some((rest.strip_suffix(separator)?, digits))
}

fn verify_checkpoint(line: &[u8], keys: &[VerifyingKey]) -> Result<Checkpoint> {
    let (message, digits) = split_last_field(line, b",\"signature\":\"", 128)
        .context("expected a checkpoint as Countersign prints it: one line, not reformatted")?;
    let is_authentic = hex::decode(digits)
        .ok()
        .filter(|bytes| hex::encode(bytes).as_bytes() == digits)
        .and_then(|bytes| Signature::from_slice(&bytes).ok())
        .is_some_and(|signature| {
            keys.iter()
                .any(|key| key.verify_strict(message, &signature).is_ok())
        });
    ensure!(is_authentic, "the signature matches no key in --key");
    let checkpoint: Checkpoint = serde_json::from_slice(line)?;
    match checkpoint.version {
        1 => Ok(checkpoint),
        version => bail!("format version {version} requires a newer countersign"),
    }
}

impl ChainHead {
    fn new(seq: u64, hash: &str) -> Result<Self> {
        let hash = hash.as_bytes().try_into()?;
        Ok(Self { seq, hash })
    }

    fn matches_hash(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.hash.as_bytes() == self.hash
    }

    /// The hash covers the bytes of `line`, including `seq`, so a valid record is never parsed.
    fn append_record(&mut self, line: &[u8]) -> Result<()> {
        let (content, stated_hash) = split_last_field(line, b",\"hash\":\"", 64)
            .context("the line is not a complete record")?;
        let hasher = Sha256::new().chain_update(self.hash).chain_update(content);
        hex::encode_to_slice(hasher.finalize(), &mut self.hash)?;
        self.seq += 1;
        if stated_hash == self.hash {
            return Ok(());
        }
        match serde_json::from_slice(line) {
            Ok(RecordHeader { seq }) if seq != self.seq => bail!(
                "found record {seq} without record {} before it: one was removed, inserted or moved",
                seq.saturating_sub(1)
            ),
            _ => bail!("hash mismatch: the record was edited or inserted"),
        }
    }
}

impl fmt::Display for VerifiedRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Checkpoint { org, at, .. } = &self.closing_checkpoint;
        writeln!(
            f,
            "Whole: records {} to {} of the organisation {org:?}, as signed at {at}.",
            self.first_seq, self.last_seq
        )?;
        if self.text_count > 0 {
            writeln!(
                f,
                "Texts that match their salted hashes: {}.",
                self.text_count
            )?;
        }
        match self.trusted_seq {
            Some(seq) if seq == self.last_seq => write!(
                f,
                "Your checkpoint proves all of them. Nothing is proved after record {seq}."
            ),
            Some(seq) => write!(
                f,
                "Your checkpoint proves the log up to record {seq}. Later records are verified only by the key."
            ),
            None => f.write_str(
                "Without --checkpoint, this does not detect a truncated log, or one that the key's holder rewrote.",
            ),
        }
    }
}
