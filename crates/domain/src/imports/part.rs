//! The input of an import: a report, or one part of it.

use model::observation::{MAX_CONTROL_COUNT, Series};

use crate::{
    assessments::Assessment,
    frameworks::{prefetch_named_catalogs, resolve_control_ids},
    prelude::*,
};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ImportOptions {
    /// Names the series of reports, such as `ci/api`. Without it, nothing is resolved.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub source: Option<String>,
    /// Separates series within the source, such as the jobs of a matrix. It is prefixed to a SARIF run's own category.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub category: Option<String>,
    /// Tools that the report covers although it has no entry of theirs.
    #[schemars(length(max = 20), inner(length(max = 200)), extend("x-or-one" = true))]
    pub tool: Vec<String>,
    /// Returns the counts, and changes no finding.
    pub dry_run: bool,
    /// The report covers only some of the source, so nothing is resolved.
    pub partial: bool,
    /// The default controls, for observations without any.
    #[schemars(length(max = 20), extend("x-or-one" = true))]
    pub control_id: Vec<String>,
    /// The clearance needed to see the new findings. Defaults to `internal`.
    pub classification: Option<Classification>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReportPart {
    #[serde(flatten)]
    pub options: ImportOptions,
    /// From the response to the first part.
    pub assessment_id: Option<Uuid>,
    /// The zero-based index of this part.
    #[schemars(range(min = 0, max = 1_000_000))]
    pub part: u32,
    /// Whether more parts follow.
    pub more: bool,
    #[schemars(length(max = 50_000))]
    pub observations: Vec<Observation>,
    /// Entries that the report suppresses. They are not imported, and their findings are not
    /// resolved.
    pub suppressed: Vec<SuppressedEntry>,
    /// The number of entries that the parser skipped.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub skipped: u64,
    /// In the last part: the tools that the report covers.
    #[schemars(length(max = 200), inner(length(max = 200)))]
    pub tools: Vec<String>,
    /// In the last part: the tools and categories that the report covers, besides `tools`.
    #[schemars(length(max = 1000))]
    pub series: Vec<Series>,
    /// In the last part: whether the report states that its run failed.
    pub run_failed: bool,
    /// The number of entries whose text the parser truncated.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub shortened: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SuppressedEntry {
    pub tool: String,
    pub identity: String,
}

impl ReportPart {
    pub(super) fn reject_duplicate_identities(&self) -> Result<()> {
        let identities = self.observations.iter().map(|observation| {
            (
                &observation.tool,
                &observation.category,
                &observation.identity,
            )
        });
        match identities.duplicates().next() {
            Some((.., identity)) => bail_invalid!(
                "observations",
                "has the identity {} twice",
                quote_truncated(identity)
            ),
            None => Ok(()),
        }
    }

    /// Validates and normalizes each control id, and assigns `options.control_id` to observations
    /// without any.
    pub(super) async fn resolve_controls(&mut self, context: &OperationContext) -> Result<()> {
        let observed = self
            .observations
            .iter()
            .flat_map(|observation| &observation.control_ids);
        prefetch_named_catalogs(
            context,
            self.options.control_id.iter().chain(observed).collect(),
        )
        .await?;
        let default_ids = resolve_control_ids(context, self.options.control_id.clone()).await?;
        let mut canonical_ids = HashMap::new();
        for observation in &mut self.observations {
            for id in &mut observation.control_ids {
                if !canonical_ids.contains_key(id) {
                    canonical_ids.insert(
                        id.clone(),
                        resolve_control_ids(context, [id.clone()]).await?.concat(),
                    );
                }
                id.clone_from(&canonical_ids[id]);
            }
            let reported_ids = std::mem::take(&mut observation.control_ids);
            observation.control_ids = if reported_ids.is_empty() {
                default_ids.clone()
            } else {
                reported_ids.into_iter().unique().collect_vec()
            };
            observation.control_ids.truncate(MAX_CONTROL_COUNT);
        }
        Ok(())
    }

    /// Moves `suppressed` into `observations`, and `tools` into `series`, and applies `options.category` to both.
    pub(super) fn normalize(&mut self) {
        self.observations.extend(self.suppressed.drain(..).map(
            |SuppressedEntry { tool, identity }| Observation {
                tool,
                identity,
                suppressed: true,
                ..Observation::new(String::new(), Severity::Info)
            },
        ));
        let tools = self.tools.drain(..).chain(self.options.tool.drain(..));
        self.series.extend(tools.map(|tool| Series {
            tool,
            category: String::new(),
        }));
        self.series.retain(|series| !series.tool.is_empty());
        let prefix = self.options.category.as_deref().unwrap_or_default().trim();
        let observed = self
            .observations
            .iter_mut()
            .map(|observation| &mut observation.category);
        for category in observed.chain(self.series.iter_mut().map(|series| &mut series.category)) {
            let joined = [prefix, category]
                .into_iter()
                .filter(|name| !name.is_empty())
                .join("/");
            *category = joined;
        }
    }

    fn find_auto_resolve_blocker(&self, assessment: &Assessment) -> Option<&'static str> {
        [
            (self.run_failed, "the report says that its run failed"),
            (assessment.source.is_none(), "the import has no source"),
            (
                assessment.partial || self.options.partial,
                "the import is partial",
            ),
            (self.series.is_empty(), "the report names no tool"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// The series whose missing findings are to be resolved. Empty unless this is the last part.
    pub(super) fn list_complete_series(&self, assessment: &Assessment) -> Vec<Series> {
        let can_resolve = !self.more && self.find_auto_resolve_blocker(assessment).is_none();
        self.series
            .iter()
            .filter(|_| can_resolve)
            .cloned()
            .unique()
            .collect_vec()
    }

    pub(super) fn list_notes(&self, assessment: &Assessment) -> Vec<String> {
        let reason = self
            .find_auto_resolve_blocker(assessment)
            .filter(|_| !self.more);
        let shortened = (self.shortened > 0)
            .then(|| format!("Overlong text was shortened in {} entries.", self.shortened));
        reason
            .map(|reason| format!("Nothing was resolved: {reason}."))
            .into_iter()
            .chain(shortened)
            .collect()
    }
}
