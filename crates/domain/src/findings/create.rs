//! Creates a single finding, outside an import.

use model::observation::Cwe;

use super::{record::Finding, view::FindingView};
use crate::{
    alerts::{AlertKind, raise_alert},
    assessments::Assessment,
    frameworks::resolve_control_ids,
    ownership::Ownership,
    prelude::*,
    settings::get_cached_due_days,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewFinding {
    /// A one-line summary of the problem.
    #[schemars(length(min = 1, max = 500))]
    pub title: String,
    /// How much harm it could do.
    pub severity: Severity,
    /// What is wrong, where, and how it was detected.
    #[serde(default)]
    #[schemars(extend("x-max-bytes" = 65_536))]
    pub description: String,
    /// The scan, import or other assessment that it belongs to.
    pub assessment_id: Option<Uuid>,
    /// Its Common Weakness Enumeration id, such as `CWE-79`.
    pub cwe_id: Option<Cwe>,
    /// Its CVSS v3.1 base score.
    #[schemars(range(min = 0, max = 10))]
    pub cvss_score: Option<f64>,
    /// The controls that it affects, each as `<slug>:<id>` such as `soc2:CC6.1`.
    #[serde(default)]
    #[schemars(length(max = 20), extend("x-or-one" = true))]
    pub control_id: Vec<String>,
    /// The clearance needed to see the finding. Defaults to `internal`.
    pub classification: Option<Classification>,
    #[serde(flatten)]
    pub ownership: Ownership,
}

pub async fn create_finding(context: OperationContext, input: NewFinding) -> Result<FindingView> {
    let (control_ids, due_days, _) = try_join!(
        resolve_control_ids(&context, input.control_id),
        get_cached_due_days(&context),
        context.fetch_optional::<Assessment>("assessment_id", input.assessment_id)
    )?;
    let mut finding = Finding {
        description: input.description,
        assessment_id: input.assessment_id,
        cwe_id: input.cwe_id,
        cvss_score: input.cvss_score,
        control_ids,
        ..Finding::new(
            context.audit_record_id,
            &context.author(),
            input.title,
            input.severity,
            context.caller.classify_write(input.classification),
        )
    };
    finding
        .ownership
        .apply_update(&input.ownership, &context.caller, finding.classification)?;
    context.put(&finding)?;
    context.add_disclosure(&finding);
    if finding.severity == Severity::Critical {
        raise_alert(&context, AlertKind::CriticalFinding, [finding.id], 1)?;
    }
    Ok(FindingView::new(&context, finding, due_days, true))
}
