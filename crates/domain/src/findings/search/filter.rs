//! The conditions of a list or a summary of findings.

use model::search::{SearchWords, fold_text};

use super::row::{Row, Term, hash_term};
use crate::{
    findings::{
        record::{FindingStatus, Resolution},
        series::find_stored_source,
    },
    frameworks::resolve_control_ids,
    prelude::*,
    settings::{DueDays, get_cached_due_days},
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FindingFilter {
    /// Only findings whose title, rule, CWE, location or resource has every one of these words, such as a CVE or a file name.
    #[schemars(length(max = 2048), extend("x-token" = true))]
    pub query: Option<String>,
    /// Only findings of one of these severities.
    #[schemars(length(max = 10), extend("x-or-one" = true))]
    pub severity: Vec<Severity>,
    /// Only findings with one of these statuses.
    #[schemars(length(max = 10), extend("x-or-one" = true))]
    pub status: Vec<FindingStatus>,
    /// Only findings from this import source, or from a scan's `source`.
    #[schemars(extend("x-token" = true))]
    pub source: Option<String>,
    /// Only findings on this control, such as `soc2:CC6.1`.
    #[schemars(extend("x-token" = true))]
    pub control_id: Option<String>,
    /// Only findings of this rule or CVE.
    #[schemars(length(max = 500), extend("x-token" = true))]
    pub rule_id: Option<String>,
    /// Only findings that this tool reported.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub tool: Option<String>,
    /// Only findings that this import, scan or assessment created.
    pub assessment_id: Option<Uuid>,
    /// Only findings with this resolution.
    pub resolution: Option<Resolution>,
    /// Only findings with this assignee. `none` matches those without one.
    #[schemars(length(max = 255), extend("x-token" = true))]
    pub assignee: Option<String>,
    /// If true, only findings that are open or in progress after their `due_at`. If false, only the others.
    pub overdue: Option<bool>,
    /// Only findings whose `updated_at` is at or after this time.
    pub updated_since: Option<Time>,
    /// If true, only findings with a claim that awaits a second signature.
    pub awaiting_countersign: bool,
    /// Only findings that this import created, or reopened or raised as critical.
    #[schemars(extend("x-users-only" = true))]
    pub alerted_in: Option<Uuid>,
}

impl FindingFilter {
    /// Converts `source` and `control_id` to their stored forms.
    pub(in crate::findings) async fn normalize(
        mut self,
        context: &OperationContext,
    ) -> Result<Self> {
        self.control_id = resolve_control_ids(context, self.control_id).await?.pop();
        if let Some(source) = self.source.as_deref().map(str::trim) {
            self.source = Some(
                find_stored_source(context, source)
                    .await?
                    .unwrap_or(source.to_owned()),
            );
        }
        self.severity = self.severity.into_iter().unique().collect();
        self.status = self.status.into_iter().unique().collect();
        Ok(self)
    }

    /// Whether it has no condition other than `severity` and `status`.
    pub(in crate::findings) fn is_counted(&self) -> bool {
        *self
            == Self {
                severity: self.severity.clone(),
                status: self.status.clone(),
                ..Self::default()
            }
    }
}

/// A normalized `FindingFilter`, for the rows of the index.
pub struct RowFilter {
    /// A row must have one term of each. Those that tend to match the fewest rows come first.
    pub clauses: Vec<Vec<Term>>,
    overdue: Option<bool>,
    pub min_updated_at_millis: i64,
    clearance: Classification,
    due_days: DueDays,
    now: Time,
}

impl RowFilter {
    pub async fn new(context: &OperationContext, filter: &FindingFilter) -> Result<Self> {
        let words = SearchWords::parse(filter.query.as_deref())
            .map_err(|problem| Error::invalid("query", problem))?;
        let fold_value =
            |value: &Option<String>| value.as_deref().map(|value| fold_text(value.trim()));
        let single_values = [
            ("source", filter.source.clone()),
            ("control_id", filter.control_id.clone()),
            ("rule_id", fold_value(&filter.rule_id)),
            ("tool", fold_value(&filter.tool)),
            ("assignee", fold_value(&filter.assignee)),
            ("assessment_id", filter.assessment_id.map(String::from)),
            (
                "resolution",
                filter.resolution.map(|resolution| resolution.to_string()),
            ),
            (
                "awaiting_countersign",
                filter.awaiting_countersign.then(String::new),
            ),
        ];
        let words = words.0.into_iter().sorted_by_key(String::len).rev();
        let mut clauses = words
            .map(|word| ("word", Some(word)))
            .chain(single_values)
            .filter_map(|(field, value)| Some(vec![hash_term(field, &value?)]))
            .collect_vec();
        clauses.push(
            filter
                .severity
                .iter()
                .map(|severity| hash_term("severity", severity.as_str()))
                .collect(),
        );
        clauses.push(
            filter
                .status
                .iter()
                .map(|status| hash_term("status", status.as_str()))
                .collect(),
        );
        clauses.extend(filter.alerted_in.map(|id| {
            ["alerted_in", "assessment_id"]
                .map(|field| hash_term(field, &id.to_string()))
                .to_vec()
        }));
        clauses.retain(|terms| !terms.is_empty());
        Ok(Self {
            clauses,
            overdue: filter.overdue,
            min_updated_at_millis: filter.updated_since.map_or(0, Time::as_millis),
            clearance: context.caller.clearance(),
            due_days: get_cached_due_days(context).await?,
            now: context.now,
        })
    }

    pub fn compute_due_time(&self, id: Uuid, severity: Severity) -> Option<Time> {
        self.due_days
            .get_time_limit(severity)
            .map(|time_limit| Time::from_uuid(id) + time_limit)
    }

    pub fn matches(&self, row: &Row) -> bool {
        let is_overdue = || {
            !row.is_closed
                && self
                    .compute_due_time(row.id, row.severity)
                    .is_some_and(|due_at| due_at < self.now)
        };
        row.classification <= self.clearance
            && row.updated_at_millis >= self.min_updated_at_millis
            && self
                .clauses
                .iter()
                .all(|terms| terms.iter().any(|term| row.terms.contains(term)))
            && self.overdue.is_none_or(|overdue| overdue == is_overdue())
    }
}
