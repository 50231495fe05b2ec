//! Collects the entries of all files of one import, and assigns their identities.

use std::collections::{BTreeSet, HashSet};

use model::{
    observation::{
        MAX_CONTROL_COUNT, MAX_DESCRIPTION_BYTES, MAX_LOCATION_CHARS, MAX_SNIPPET_CHARS,
        MAX_TITLE_CHARS, MAX_TOOL_CHARS, Observation, Series, Severity,
    },
    text::{normalize_unicode, truncate_chars},
};

use crate::{
    controls::{self, ControlResolver},
    identity::{IdentityKey, Position},
    text::{join_paragraphs, truncate_to_bytes, truncate_to_chars},
};

#[derive(Default)]
pub struct ReportBuilder {
    report: ParsedReport,
    entries: Vec<RankedEntry>,
    seen_entries: HashSet<(IdentityKey, Position, u64)>,
    pub(crate) control_resolver: ControlResolver,
    /// An estimate of the entries' size in memory. A rule's text counts once for each of its results.
    byte_count: usize,
    max_bytes: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ParsedReport {
    /// In file order.
    pub observations: Vec<Observation>,
    /// The number of entries that did not become an observation.
    pub skipped_count: u64,
    /// The skipped entries whose findings must not be resolved.
    pub suppressed: Vec<Observation>,
    /// The series that the report covers, including those with no observation.
    pub series: BTreeSet<Series>,
    pub run_failed: bool,
    /// The number of observations with a truncated field.
    pub truncated_count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryStatus {
    Active,
    /// Muted, or not evaluated in this run.
    Suppressed,
    Passed,
    /// An archived entry, or one that exists only in the baseline.
    Removed,
}

/// The format-independent form of an entry.
pub struct ParsedEntry {
    /// Its `identity` is still empty, and its fields are not yet truncated.
    pub observation: Observation,
    pub status: EntryStatus,
    pub key: IdentityKey,
    pub position: Position,
    pub content_hash: u64,
}

/// Orders the entries that share a `key`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankedEntry {
    key: IdentityKey,
    category: String,
    position: Position,
    description_hash: IdentityKey,
    severity: Severity,
    content_hash: u64,
    output_index: OutputIndex,
}

/// An index into `ParsedReport::observations` or `ParsedReport::suppressed`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum OutputIndex {
    Observation(usize),
    Suppressed(usize),
    Passed,
}

/// What an entry takes in memory besides its text.
const ENTRY_OVERHEAD_BYTES: usize = 600;

impl ReportBuilder {
    /// Parsing fails once the entries take more than `max_bytes`.
    pub fn with_limit(max_bytes: usize) -> Self {
        Self {
            max_bytes: Some(max_bytes),
            ..Self::default()
        }
    }

    pub fn is_over_limit(&self) -> bool {
        self.max_bytes
            .is_some_and(|max_bytes| self.byte_count > max_bytes)
    }

    pub fn finish(self) -> ParsedReport {
        let Self {
            mut report,
            mut entries,
            seen_entries,
            ..
        } = self;
        drop(seen_entries);
        entries.sort_unstable();
        for group in
            entries.chunk_by(|left, right| left.key == right.key && left.category == right.category)
        {
            for (rank, entry) in group.iter().enumerate() {
                let observation = match entry.output_index {
                    OutputIndex::Observation(index) => &mut report.observations[index],
                    OutputIndex::Suppressed(index) => &mut report.suppressed[index],
                    OutputIndex::Passed => continue,
                };
                observation.identity = entry.key.format_identity(rank);
            }
        }
        report
    }

    pub(crate) fn register_series(&mut self, tool: &str, category: &str) {
        let tool = truncate_chars(&normalize_unicode(tool), MAX_TOOL_CHARS);
        if !tool.is_empty() {
            self.report.series.insert(Series {
                tool,
                category: truncate_chars(category, MAX_TITLE_CHARS),
            });
        }
    }

    pub(crate) fn mark_failed(&mut self) {
        self.report.run_failed = true;
    }

    pub(crate) fn add_entry(
        &mut self,
        ParsedEntry {
            mut observation,
            status,
            key,
            position,
            content_hash,
        }: ParsedEntry,
    ) -> Result<(), String> {
        // Masked first, because a truncated secret would no longer match its pattern.
        observation.mask_secrets();
        let was_truncated = apply_limits(&mut observation);
        self.register_series(&observation.tool, &observation.category);
        self.byte_count +=
            ENTRY_OVERHEAD_BYTES + observation.title.len() + observation.description.len();
        self.byte_count += [
            &observation.location,
            &observation.resource,
            &observation.rule_id,
        ]
        .into_iter()
        .flatten()
        .map(String::len)
        .sum::<usize>();
        if self.is_over_limit() {
            return Err("the report is too large".to_owned());
        }
        let report = &mut self.report;
        if status == EntryStatus::Removed
            || !self
                .seen_entries
                .insert((key, position.clone(), content_hash))
        {
            report.skipped_count += 1;
            return Ok(());
        }
        let description_hash = IdentityKey::from_components([observation.description.as_str()]);
        let severity = observation.severity;
        let category = observation.category.clone();
        report.skipped_count += u64::from(status != EntryStatus::Active);
        let output_index = match status {
            EntryStatus::Active => {
                report.truncated_count += u64::from(was_truncated);
                report.observations.push(observation);
                OutputIndex::Observation(report.observations.len() - 1)
            }
            EntryStatus::Suppressed => {
                report.suppressed.push(Observation {
                    suppressed: true,
                    ..observation
                });
                OutputIndex::Suppressed(report.suppressed.len() - 1)
            }
            EntryStatus::Passed | EntryStatus::Removed => OutputIndex::Passed,
        };
        self.entries.push(RankedEntry {
            key,
            category,
            position,
            description_hash,
            severity,
            content_hash,
            output_index,
        });
        Ok(())
    }
}

/// Truncates the fields of `observation` to their limits. Returns whether any was truncated.
fn apply_limits(observation: &mut Observation) -> bool {
    let Observation {
        tool,
        title,
        description,
        rule_id,
        location,
        resource,
        control_ids,
        category,
        snippet,
        package,
        ..
    } = observation;
    if title.chars().nth(MAX_TITLE_CHARS).is_some() && !description.contains(title.as_str()) {
        *description = join_paragraphs([title.as_str(), description]);
    }
    // Findings are matched per tool, so the tool's name is normalised.
    *tool = normalize_unicode(tool).into_owned();
    let truncate_optional = |text: &mut Option<String>, max_chars| {
        text.as_mut()
            .is_some_and(|text| truncate_to_chars(text, max_chars))
    };
    *category = truncate_chars(category, MAX_TITLE_CHARS);
    truncate_optional(snippet, MAX_SNIPPET_CHARS);
    truncate_optional(package, MAX_TITLE_CHARS);
    truncate_to_chars(tool, MAX_TOOL_CHARS)
        | truncate_to_chars(title, MAX_TITLE_CHARS)
        | truncate_to_bytes(description, MAX_DESCRIPTION_BYTES)
        | truncate_optional(rule_id, MAX_TITLE_CHARS)
        | truncate_optional(location, MAX_LOCATION_CHARS)
        | truncate_optional(resource, MAX_LOCATION_CHARS)
        | controls::limit_controls(control_ids, MAX_CONTROL_COUNT)
}
