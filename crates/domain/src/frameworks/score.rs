//! Computes the overall score and the score of each framework.

use super::{
    record::{Framework, FrameworkStatus, find_framework},
    score_rules::{ScoreTotals, round_to_tenths, sum_scores},
    score_snapshot::ScoreSnapshot,
};
use crate::prelude::*;

fn score_framework(
    snapshot: &ScoreSnapshot,
    framework: &Framework,
    now: Time,
) -> Result<FrameworkScore> {
    let control_scores = snapshot.score_controls(&framework.slug, now)?;
    let ScoreTotals {
        exact,
        total_controls,
        compliant_controls,
        evidenced_controls,
    } = sum_scores(framework.control_count, &control_scores);
    Ok(FrameworkScore {
        id: framework.id,
        slug: framework.slug.clone(),
        name: framework.name.clone(),
        score: exact.map(round_to_tenths),
        exact,
        total_controls,
        compliant_controls,
        evidenced_controls,
        started: !control_scores.is_empty(),
    })
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ScoreQuery {
    /// A framework's id, or its slug such as `soc2`. Without it, the overall score.
    #[schemars(extend("x-token" = true))]
    pub framework_id: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Score {
    /// From 0 to 100; null if no control applies.
    pub score: Option<f64>,
    /// The number of applicable controls.
    pub total_controls: usize,
    /// The number of controls with the full score of 1.
    pub compliant_controls: usize,
    /// The number of compliant controls that rest on valid, accepted evidence.
    pub evidenced_controls: usize,
    pub frameworks: Vec<FrameworkScore>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FrameworkScore {
    pub id: Uuid,
    pub slug: String,
    pub name: String,
    pub score: Option<f64>,
    #[serde(skip)]
    pub exact: Option<f64>,
    pub total_controls: usize,
    pub compliant_controls: usize,
    pub evidenced_controls: usize,
    /// Whether any of its controls has been set. If any framework is started, only started
    /// frameworks count in the overall score.
    pub started: bool,
}

pub async fn get_score(context: OperationContext, input: ScoreQuery) -> Result<Score> {
    let snapshot = ScoreSnapshot::load(&context).await?;
    let selected = match input.framework_id {
        Some(name) => vec![find_framework(&snapshot.frameworks, &name)?],
        None => snapshot
            .frameworks
            .iter()
            .filter(|framework| framework.status == FrameworkStatus::Active)
            .collect(),
    };
    let frameworks: Vec<_> = selected
        .into_iter()
        .map(|framework| score_framework(&snapshot, framework, context.now))
        .try_collect()?;
    let is_any_started = frameworks.iter().any(|framework| framework.started);
    let list_counted = || {
        frameworks
            .iter()
            .filter(|framework| framework.started || !is_any_started)
    };
    let sum_counts =
        |get_count: fn(&FrameworkScore) -> usize| -> usize { list_counted().map(get_count).sum() };
    let scores: Vec<f64> = list_counted()
        .filter_map(|framework| framework.exact)
        .collect();
    Ok(Score {
        score: (!scores.is_empty())
            .then(|| round_to_tenths(scores.iter().sum::<f64>() / scores.len() as f64)),
        total_controls: sum_counts(|framework| framework.total_controls),
        compliant_controls: sum_counts(|framework| framework.compliant_controls),
        evidenced_controls: sum_counts(|framework| framework.evidenced_controls),
        frameworks,
    })
}
