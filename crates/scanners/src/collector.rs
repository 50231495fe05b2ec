//! Collects a scan's results. All report text passes through here, to be masked and truncated.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::{Mutex, MutexGuard, PoisonError},
};

use model::observation::{Cwe, Observation, ScanReport};

use crate::{Check, secrets};

const MAX_FINDING_COUNT: usize = 2000;
const MAX_LOCATION_COUNT: usize = 5;
const MAX_LINE_COUNT: usize = 50;
const MAX_LINE_BYTES: usize = 400;

#[derive(Default)]
pub struct Collector(Mutex<State>);

#[derive(Default)]
struct State {
    findings: BTreeMap<String, Finding>,
    not_reached: BTreeSet<String>,
    obstacles: BTreeSet<String>,
    notes: BTreeSet<String>,
    request_count: u32,
}

struct Finding {
    check: &'static Check,
    subject: String,
    /// By location, shortest first, so that the finding does not depend on the order of responses.
    evidence: BTreeMap<(usize, String), String>,
}

impl Collector {
    /// Calls with the same `check` and `subject` (a cookie, parameter or resource, or empty) merge into one finding.
    pub fn record_finding(
        &self,
        check: &'static Check,
        subject: &str,
        location: impl Display,
        evidence: impl Display,
    ) {
        let location = sanitize_text(location);
        let evidence = sanitize_text(evidence);
        let identity = format!("{}:{}", check.id, &model::text::sha256_hex(subject)[..16]);
        let mut state = self.lock_state();
        if state.findings.len() >= MAX_FINDING_COUNT && !state.findings.contains_key(&identity) {
            return insert_line(
                &mut state.not_reached,
                format!("Findings after the first {MAX_FINDING_COUNT}"),
            );
        }
        let build_finding = || Finding {
            check,
            subject: sanitize_text(subject),
            evidence: BTreeMap::new(),
        };
        let finding = state.findings.entry(identity).or_insert_with(build_finding);
        finding
            .evidence
            .entry((location.len(), location))
            .or_insert(evidence);
        if finding.evidence.len() > MAX_LOCATION_COUNT {
            finding.evidence.pop_last();
        }
    }

    /// Adds a line to `ScanReport::not_reached`.
    pub fn record_skipped(&self, subject: impl Display, cause: impl Display) {
        insert_line(
            &mut self.lock_state().not_reached,
            format!("{}: {}", sanitize_text(subject), sanitize_text(cause)),
        );
    }

    /// `description` is stored and compared with later scans, so its wording must not change between releases.
    pub fn record_obstacle(&self, description: impl Display) {
        insert_line(&mut self.lock_state().obstacles, sanitize_text(description));
    }

    pub fn record_note(&self, note: impl Display) {
        insert_line(&mut self.lock_state().notes, sanitize_text(note));
    }

    /// Increments `request_count` and returns `true`, unless it has reached `max_count`.
    pub fn try_count_request(&self, max_count: u32) -> bool {
        let mut state = self.lock_state();
        let is_allowed = state.request_count < max_count;
        state.request_count += u32::from(is_allowed);
        is_allowed
    }

    pub fn into_report(self) -> ScanReport {
        let mut state = std::mem::take(&mut *self.lock_state());
        let mut observations: Vec<_> = state
            .findings
            .into_iter()
            .map(|(id, finding)| finding.into_observation(id))
            .collect();
        observations.sort_by_key(|observation| std::cmp::Reverse(observation.severity));
        // A new obstacle could be among those that are cut off, and would not be noticed.
        if state.obstacles.len() > MAX_LINE_COUNT {
            insert_line(
                &mut state.not_reached,
                format!("More than {MAX_LINE_COUNT} obstacles may hide findings"),
            );
        }
        ScanReport {
            observations,
            not_reached: truncate_lines(state.not_reached),
            obstacles: truncate_lines(state.obstacles),
            notes: truncate_lines(state.notes),
            request_count: state.request_count,
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Finding {
    fn into_observation(self, identity: String) -> Observation {
        let Self {
            check,
            subject,
            evidence,
        } = self;
        let lines: String = evidence
            .iter()
            .map(|((_, location), evidence)| format!("- {location}: {evidence}\n"))
            .collect();
        let title = if subject.is_empty() {
            check.title.to_owned()
        } else {
            format!("{}: {subject}", check.title)
        };
        Observation {
            identity,
            description: format!("Evidence:\n{lines}\nHow to fix: {}", check.remediation),

            rule_id: Some(check.id.to_owned()),
            location: evidence.into_keys().next().map(|(_, location)| location),
            resource: Some(subject).filter(|subject| subject.starts_with("AWS::")),
            cwe_id: Some(Cwe(check.cwe)),
            control_ids: check.topic.list_control_ids(),
            ..Observation::new(title, check.severity)
        }
    }
}

/// Keeps the first `MAX_LINE_COUNT + 1` lines, so that `into_report` can detect an overflow.
fn insert_line(lines: &mut BTreeSet<String>, line: String) {
    lines.insert(line);
    if lines.len() > MAX_LINE_COUNT + 1 {
        lines.pop_last();
    }
}

fn truncate_lines(lines: BTreeSet<String>) -> Vec<String> {
    let overflow_marker = (lines.len() > MAX_LINE_COUNT).then(|| "And more".to_owned());
    lines
        .into_iter()
        .take(MAX_LINE_COUNT)
        .chain(overflow_marker)
        .collect()
}

/// Masks secrets, then truncates to one line of `MAX_LINE_BYTES`: a truncated secret might not match its pattern.
pub fn sanitize_text(text: impl Display) -> String {
    let masked = secrets::mask_secrets(&text.to_string());
    let line = masked[..masked.floor_char_boundary(MAX_LINE_BYTES)].replace(char::is_control, " ");
    if masked.len() > MAX_LINE_BYTES {
        line + "…"
    } else {
        line
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    const CHECK: &Check = &crate::check::check!("id", Low, 1, Input, "Title", "Remediation");
    const LOCATION_PATTERN: &str = "[a-zé\n]{1,9}|[a-z]{9}é{2100}";

    fn collect_observations(subject: &str, locations: &[String]) -> Vec<Observation> {
        let collector = Collector::default();
        for location in locations {
            collector.record_finding(CHECK, subject, location, location);
        }
        collector.into_report().observations
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config())]

        #[test]
        fn a_finding_does_not_depend_on_the_order_of_locations(mut locations in vec(LOCATION_PATTERN, 1..9)) {
            let expected = collect_observations("", &locations);
            locations.reverse();
            prop_assert_eq!(expected.len(), 1);
            prop_assert_eq!(collect_observations("", &locations), expected);
        }

        #[test]
        fn a_finding_fits_the_field_limits(subject in ".{0,600}", locations in vec(LOCATION_PATTERN, 1..9)) {
            let Observation { title, identity, location, .. } = &collect_observations(&subject, &locations)[0];
            prop_assert!(title.len() <= 500 && identity.len() <= 200 && location.as_ref().unwrap().len() <= 2048);
        }
    }
}
