//! The daily score history.

use super::score::{ScoreQuery, get_score};
use crate::prelude::*;

const HISTORY_PARTITION: &str = "score_history";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct DayScore {
    /// The day in UTC, as `2027-01-31`.
    pub date: String,
    pub score: Option<f64>,
    /// The score by slug, for the active frameworks in which any control had been set.
    pub frameworks: BTreeMap<String, f64>,
}

impl Record for DayScore {
    const KIND: &str = "day_score";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.date.clone()
    }

    fn storage_key(date: &str) -> RelativeKey {
        RelativeKey::new(HISTORY_PARTITION, date)
    }
}

impl_passive_kind!(DayScore);

async fn compute_day_score(context: &OperationContext) -> Result<DayScore> {
    let score = get_score(context.clone(), ScoreQuery::default()).await?;
    let frameworks = score
        .frameworks
        .into_iter()
        .filter(|framework| framework.started)
        .filter_map(|framework| Some((framework.slug, framework.score?)))
        .collect();
    Ok(DayScore {
        date: context.now.format_date(),
        score: score.score,
        frameworks,
    })
}

pub async fn store_day_score(context: &OperationContext) -> Result<()> {
    let (day_score, _) = try_join!(
        compute_day_score(context),
        context.find_unchecked::<DayScore>(context.now.format_date())
    )?;
    context.put(&day_score)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HistoryQuery {
    /// The number of past days to return.
    #[serde(default = "get_default_days")]
    #[schemars(range(min = 1, max = 1100))]
    pub days: i32,
}

fn get_default_days() -> i32 {
    90
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ScoreHistory {
    /// A day on which no worker ran is missing.
    pub history: Vec<DayScore>,
}

pub async fn get_score_history(
    context: OperationContext,
    input: HistoryQuery,
) -> Result<ScoreHistory> {
    let query = context
        .build_query(HISTORY_PARTITION)
        .range(KeyRange::Between(
            (context.now - input.days * DAY).format_date(),
            (context.now - DAY).format_date(),
        ));
    let (mut history, today) = try_join!(
        context.query_records::<DayScore>(query),
        compute_day_score(&context)
    )?;
    history.push(today);
    Ok(ScoreHistory { history })
}
