//! The score of one control, as a pure function.

use crate::prelude::*;

pub struct ControlScore {
    /// Whether `value` is 1, and rests on valid, accepted evidence.
    pub is_evidenced: bool,
    /// `None` for a control that does not apply.
    pub value: Option<f64>,
    /// Why `value` is not 1. It names no record, because the reader may not be cleared for it.
    pub shortfall: Option<&'static str>,
}

impl ControlScore {
    pub fn explain(&self, has_status: bool) -> &'static str {
        match self.shortfall {
            _ if !has_status => "No status has been set.",
            Some(reason) => reason,
            None if self.is_evidenced => "Implemented, based on accepted evidence.",
            None => "Implemented, as set by an admin.",
        }
    }
}

/// `evidence_expires_at` is `None` without evidence, and `Time::MAX` for evidence that never expires.
pub fn score_control(
    status: ControlStatus,
    evidence_expires_at: Option<Time>,
    has_serious_finding: bool,
    now: Time,
) -> ControlScore {
    let build_reduced_score = |value, reason| ControlScore {
        is_evidenced: false,
        value,
        shortfall: Some(reason),
    };
    match (
        status,
        has_serious_finding,
        evidence_expires_at.is_some_and(|expires_at| expires_at <= now),
    ) {
        (ControlStatus::NotApplicable, _, true) => build_reduced_score(
            Some(0.0),
            "Counted again: the evidence that it does not apply has expired.",
        ),
        (ControlStatus::NotApplicable, ..) => {
            build_reduced_score(None, "Not applicable, so it is excluded from the score.")
        }
        (ControlStatus::NotImplemented, ..) => build_reduced_score(Some(0.0), "Not implemented."),
        (_, true, true) => build_reduced_score(
            Some(0.5),
            "Held at 0.5: a critical or high finding on it is not resolved, and its evidence has \
             expired.",
        ),
        (_, true, false) => build_reduced_score(
            Some(0.5),
            "Held at 0.5: a critical or high finding on it is not resolved.",
        ),
        (_, false, true) => build_reduced_score(
            Some(0.5),
            "Held at 0.5: the evidence that it rests on has expired.",
        ),
        (ControlStatus::Partial, ..) => build_reduced_score(Some(0.5), "Partly implemented."),
        (ControlStatus::Implemented, ..) => ControlScore {
            is_evidenced: evidence_expires_at.is_some(),
            value: Some(1.0),
            shortfall: None,
        },
    }
}

/// A framework's score before rounding, and its counts.
pub struct ScoreTotals {
    pub exact: Option<f64>,
    pub total_controls: usize,
    pub compliant_controls: usize,
    pub evidenced_controls: usize,
}

/// `scores` may omit the controls whose status was never set.
pub fn sum_scores(control_count: usize, scores: &[ControlScore]) -> ScoreTotals {
    let total_controls =
        control_count.saturating_sub(scores.iter().filter(|score| score.value.is_none()).count());
    ScoreTotals {
        exact: (total_controls > 0).then(|| {
            100.0 * scores.iter().filter_map(|score| score.value).sum::<f64>()
                / total_controls as f64
        }),
        total_controls,
        compliant_controls: scores
            .iter()
            .filter(|score| score.value == Some(1.0))
            .count(),
        evidenced_controls: scores.iter().filter(|score| score.is_evidenced).count(),
    }
}

/// Adding zero turns the negative zero of an empty sum into 0.0.
pub fn round_to_tenths(score: f64) -> f64 {
    (score * 10.0).round() / 10.0 + 0.0
}

#[cfg(test)]
mod tests {
    use model::{frameworks::ControlStatus::*, time::DAY};

    use super::*;

    fn compute_score(
        status: ControlStatus,
        is_expired: bool,
        has_serious_finding: bool,
    ) -> Option<f64> {
        let now = Time::EPOCH + DAY;
        score_control(
            status,
            Some(if is_expired { now } else { now + DAY }),
            has_serious_finding,
            now,
        )
        .value
    }

    #[test]
    fn each_status_has_its_score() {
        let scores = [Implemented, Partial, NotImplemented, NotApplicable]
            .map(|status| compute_score(status, false, false));
        assert_eq!(scores, [Some(1.0), Some(0.5), Some(0.0), None]);
    }

    #[test]
    fn a_serious_finding_or_expired_evidence_caps_the_score_at_half() {
        for (is_expired, has_serious_finding) in [(true, false), (false, true), (true, true)] {
            assert_eq!(
                compute_score(Implemented, is_expired, has_serious_finding),
                Some(0.5)
            );
            assert_eq!(
                compute_score(NotImplemented, is_expired, has_serious_finding),
                Some(0.0)
            );
        }
    }

    #[test]
    fn a_control_applies_again_when_the_evidence_that_it_does_not_has_expired() {
        assert_eq!(compute_score(NotApplicable, true, false), Some(0.0));
    }
}
