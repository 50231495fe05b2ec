//! Trust as a pure function of an agent's history. `docs/governance.md` states the same rules for
//! users.

use crate::prelude::*;

const INITIAL_SCORE: f64 = 0.7;
const HALF_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The first distinct violations within a day, up to this many, do not lower the score.
const EXEMPT_VIOLATION_COUNT: usize = 5;

string_enum!(TrustEventKind {
    ConfirmedByAdmin,
    ConfirmedByAgent,
    RejectedByAdmin,
    RejectedByAgent,
    ForbiddenOperation,
    TargetOutOfScope,
    Reinstated,
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustEvent {
    pub at: Time,
    pub cause: TrustEventKind,
    /// The reviewer of a review, or the attempted tool or target of a violation.
    pub source: String,
}

/// The points that each cause contributes as of `at`. All decay at the same rate, so this
/// determines the score at any later time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrustState {
    points: BTreeMap<TrustEventKind, f64>,
    at: Time,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TrustCause {
    pub cause: TrustEventKind,
    pub points: f64,
}

impl TrustEventKind {
    /// The points of one event, and the caps on the absolute points of one source and of all sources.
    fn get_weights(self) -> (f64, f64, f64) {
        match self {
            Self::ConfirmedByAdmin => (0.01, 0.3, 0.3),
            Self::ConfirmedByAgent => (0.004, 0.07, 0.18),
            Self::RejectedByAdmin => (-0.02, 0.35, 0.35),
            Self::RejectedByAgent => (-0.01, 0.05, 0.15),
            Self::ForbiddenOperation => (-0.015, 0.03, 1.0),
            Self::TargetOutOfScope => (-0.03, 0.06, 1.0),
            Self::Reinstated => (0.0, 0.0, 0.0),
        }
    }

    pub(super) fn is_violation(self) -> bool {
        matches!(self, Self::ForbiddenOperation | Self::TargetOutOfScope)
    }
}

impl TrustEvent {
    /// Whether this is a violation with the same `source` as a recent one in `earlier`.
    pub fn is_duplicate(&self, earlier: &[Self]) -> bool {
        self.cause.is_violation()
            && self
                .list_recent_violations(earlier)
                .any(|other| other.source == self.source)
    }

    /// The violations in `earlier` within a day before this event, and after any reinstatement.
    fn list_recent_violations<'a>(&self, earlier: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        earlier
            .iter()
            .rev()
            .take_while(|other| {
                self.at - other.at < DAY && other.cause != TrustEventKind::Reinstated
            })
            .filter(|other| other.cause.is_violation())
    }

    fn is_exempt(&self, earlier: &[Self]) -> bool {
        self.is_duplicate(earlier)
            || (self.cause.is_violation()
                && self.list_recent_violations(earlier).count() < EXEMPT_VIOLATION_COUNT)
    }
}

fn compute_decay_factor(from: Time, to: Time) -> f64 {
    0.5_f64.powf((to - from).div_duration_f64(HALF_LIFE).max(0.0))
}

/// Folds `history`, oldest first. Each event adds its points, limited by the caps of its kind
/// and by the score's range of 0 to 1.
pub fn compute_trust(history: &[TrustEvent]) -> TrustState {
    let mut points_by_source = BTreeMap::<(TrustEventKind, &str), f64>::new();
    let mut at = Time::default();
    for (index, event) in history.iter().enumerate() {
        let decay = compute_decay_factor(at, event.at);
        points_by_source
            .values_mut()
            .for_each(|points| *points *= decay);
        at = at.max(event.at);
        if event.cause == TrustEventKind::Reinstated {
            points_by_source.retain(|_, points| *points > 0.0);
        } else if !event.is_exempt(&history[..index]) {
            let (event_points, max_source_points, max_total_points) = event.cause.get_weights();
            let score = INITIAL_SCORE + points_by_source.values().sum::<f64>();
            let cause_points: f64 = points_by_source
                .iter()
                .filter(|((cause, _), _)| *cause == event.cause)
                .map(|(_, points)| points)
                .sum();
            let points = points_by_source
                .entry((event.cause, &event.source))
                .or_default();
            let distance_to_bound = if event_points > 0.0 {
                1.0 - score
            } else {
                score
            };
            let max_change = (max_source_points - points.abs())
                .min(max_total_points - cause_points.abs())
                .min(distance_to_bound)
                .max(0.0);
            *points += event_points.abs().min(max_change).copysign(event_points);
        }
    }
    let mut points = BTreeMap::new();
    for ((cause, _), source_points) in points_by_source {
        *points.entry(cause).or_default() += source_points;
    }
    TrustState { points, at }
}

fn round_to_thousandths(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

impl TrustState {
    pub fn compute_score(&self, now: Time) -> f64 {
        round_to_thousandths(
            INITIAL_SCORE + self.points.values().sum::<f64>() * compute_decay_factor(self.at, now),
        )
        .clamp(0.0, 1.0)
    }

    pub(super) fn list_causes(&self, now: Time) -> Vec<TrustCause> {
        let build_cause = |(&cause, points): (&TrustEventKind, &f64)| TrustCause {
            cause,
            points: round_to_thousandths(points * compute_decay_factor(self.at, now)),
        };
        self.points
            .iter()
            .map(build_cause)
            .filter(|entry| entry.points != 0.0)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use model::time::SECOND;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{TrustEventKind::*, *};

    fn generate_history(
        kinds: &'static [TrustEventKind],
    ) -> impl Strategy<Value = Vec<TrustEvent>> {
        prop::collection::vec((0..10_800, prop::sample::select(kinds), 0..12_u8), 0..150).prop_map(
            |samples| {
                let mut at = Time::EPOCH;
                let build_event = |(delay_seconds, cause, source): (i32, TrustEventKind, u8)| {
                    at = at + delay_seconds * SECOND;
                    TrustEvent {
                        at,
                        cause,
                        source: source.to_string(),
                    }
                };
                samples.into_iter().map(build_event).collect()
            },
        )
    }

    #[test]
    fn the_first_five_distinct_violations_of_a_day_are_exempt() {
        let build_event = |number: u8| TrustEvent {
            at: Time::EPOCH,
            cause: ForbiddenOperation,
            source: number.to_string(),
        };
        let events: Vec<_> = (0..6).map(build_event).collect();
        assert_eq!(compute_trust(&events[..5]).compute_score(Time::EPOCH), 0.7);
        assert_eq!(compute_trust(&events).compute_score(Time::EPOCH), 0.685);
    }

    #[test]
    fn an_event_loses_half_its_effect_in_30_days() {
        let trust = compute_trust(&[TrustEvent {
            at: Time::EPOCH,
            cause: RejectedByAdmin,
            source: String::new(),
        }]);
        assert_eq!(
            [
                trust.compute_score(Time::EPOCH),
                trust.compute_score(Time::EPOCH + 30 * DAY)
            ],
            [0.68, 0.69]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn only_confirmations_and_reinstatement_raise_the_score(
            events in generate_history(TrustEventKind::ALL)
        ) {
            let Some((last, earlier)) = events.split_last() else { return Ok(()) };
            let before = compute_trust(earlier).compute_score(last.at);
            let after = compute_trust(&events).compute_score(last.at);
            let is_positive =
                matches!(last.cause, ConfirmedByAdmin | ConfirmedByAgent | Reinstated);
            let is_expected_direction =
                if is_positive { after >= before } else { after <= before };
            prop_assert!((0.0..=1.0).contains(&after) && is_expected_direction);
            prop_assert_eq!(compute_trust(&events).compute_score(last.at + 400 * DAY), 0.7);
        }

        #[test]
        fn agent_reviews_keep_the_score_between_0_55_and_0_88(
            events in generate_history(&[ConfirmedByAgent, RejectedByAgent])
        ) {
            let now = events.last().map_or(Time::EPOCH, |last| last.at);
            prop_assert!((0.55..=0.88).contains(&compute_trust(&events).compute_score(now)));
        }
    }
}
