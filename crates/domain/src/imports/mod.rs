//! Imports a report, complete or in parts. Scans store their results through it too.

mod alignment;
mod batches;
mod chunks;
mod lifecycle;
mod notes;
mod pairing;
mod part;
mod plan;
mod steps;

pub use batches::{Import, ImportResult};
use chunks::StoredChunk;
pub use part::{ImportOptions, ReportPart, SuppressedEntry};
pub use plan::Action;
pub use steps::FindingChange;

use crate::{
    assessments::{Assessment, AssessmentStatus, AssessmentType},
    findings::{find_stored_source, hash_source},
    prelude::*,
};

/// Auto-resolution stops this long before the response is due, and a worker continues it.
const RESPONSE_MARGIN: Duration = Duration::from_secs(5);
const MAX_SEARCHED_IMPORTS: usize = 500;

define_operations! {
    IMPORT_FINDINGS: ReportPart => ImportResult =
        Operation::external("grc.import_findings", stage_import, execute_import,
            "Import one part of a report that has been parsed into observations, as `countersign \
             import` does.")
            .allow_large_body()
            .record_each_change()
            // A redaction could not find a finding's text in every report that repeated it.
            .omit_arguments(&["observations"])
            .post("/imports/parts")
            .allow_api_keys(RequiredCapability::Bulk(&["grc.create_finding", "grc.update_finding"]));
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Assessment>()
        .with_kind::<StoredChunk>()
}

/// Validates `part`. For the first part, stages the assessment.
async fn stage_import(
    context: OperationContext,
    mut part: ReportPart,
) -> Result<(ReportPart, Assessment)> {
    part.reject_duplicate_identities()?;
    part.observations
        .iter_mut()
        .for_each(Observation::mask_secrets);
    let assessment = match part.assessment_id {
        Some(id) => fetch_open_import(&context, id).await?,
        None => create_assessment(&context, &part.options).await?,
    };
    if part.options.dry_run && !assessment.dry_run {
        bail_invalid!("dry_run", "must be set in the first part");
    }
    if part.part != assessment.parts {
        bail!(
            Validation,
            "`part` must be {}; to recover, import the report again",
            assessment.parts
        );
    }
    context.set_audit_subject(assessment.id);
    part.resolve_controls(&context).await?;
    Ok((part, assessment))
}

async fn execute_import(
    context: OperationContext,
    (part, assessment): (ReportPart, Assessment),
) -> Result<ImportResult> {
    let time_limit = context.get_remaining_time().saturating_sub(RESPONSE_MARGIN);
    let deadline =
        context.app.clock.now() + SignedDuration::from_millis(time_limit.as_millis() as i64);
    let result = Import::new(&context.app, &context.caller, &assessment)?
        .import_part(part, deadline)
        .await;
    // After these errors the client cannot send the next part. If `mark_failed` fails too, the
    // import expires after `PART_TIMEOUT`.
    let is_final = |error: &Error| {
        matches!(error, Error::PermissionDenied(_))
            || (assessment.parts == 0 && !error.is_transient())
    };
    if result.as_ref().is_err_and(is_final) {
        let _ = Import::new(
            &context.app,
            &Caller::system(context.caller.org()),
            &assessment,
        )?
        .mark_failed()
        .await;
    }
    let result = result?;
    log_returned_findings(&context, &result).await?;
    Ok(result)
}

/// Writes the audit record that lists the findings in the response to an agent.
async fn log_returned_findings(context: &OperationContext, result: &ImportResult) -> Result<()> {
    let disclosures = result
        .findings
        .iter()
        .filter_map(FindingChange::to_disclosure)
        .unique_by(|disclosure| disclosure.id)
        .collect_vec();
    if !context.caller.is_agent() || disclosures.is_empty() {
        return Ok(());
    }
    let audit = AuditContext {
        always_record: true,
        subject: Some(result.assessment_id),
        ..context.derive_audit(IMPORT_FINDINGS.name)
    };
    let stage_disclosures = |context: OperationContext| {
        context.replace_disclosures(disclosures.clone());
        std::future::ready(Ok(()))
    };
    context
        .app
        .run_transaction(&context.caller, &audit, stage_disclosures)
        .await
}

async fn create_assessment(
    context: &OperationContext,
    options: &ImportOptions,
) -> Result<Assessment> {
    let source = match &options.source {
        Some(source) => Some(resolve_source(context, source.trim()).await?),
        None => None,
    };
    let name = source.clone().unwrap_or_else(|| "Import".to_owned());
    let classification = context.caller.classify_write(options.classification);
    let assessment = Assessment {
        source,
        dry_run: options.dry_run,
        ..Assessment::new(context, AssessmentType::Import, name, classification)
    };
    context.put(&assessment).map(|()| assessment)
}

/// Returns `source` in the letter case that its first import used.
async fn resolve_source(context: &OperationContext, source: &str) -> Result<String> {
    if let Some(stored) = find_stored_source(context, source).await? {
        return Ok(stored);
    }
    // A source of format 1 is named only by its assessments.
    let imports = ListFilter::by_status(Some(AssessmentType::Import));
    let queries = context.build_list_queries::<Assessment>(imports, &KeyRange::All);
    let items = context
        .merge_queries(queries)
        .take_items(MAX_SEARCHED_IMPORTS)
        .await?;
    let assessments: Vec<_> = items.iter().map(Assessment::decode).try_collect()?;
    let mut sources = assessments
        .into_iter()
        .filter_map(|assessment| assessment.source);
    Ok(sources
        .find(|earlier| hash_source(earlier) == hash_source(source))
        .unwrap_or(source.to_owned()))
}

async fn fetch_open_import(context: &OperationContext, id: Uuid) -> Result<Assessment> {
    let assessment: Assessment = context.fetch_visible("assessment_id", id).await?;
    let is_open = assessment.status == AssessmentStatus::Running && assessment.resume_at.is_none();
    if assessment.kind != AssessmentType::Import
        || assessment.created_by != context.caller.actor()
        || !is_open
    {
        bail!(
            Validation,
            "`assessment_id` must name an import of yours that awaits more parts"
        );
    }
    Ok(assessment)
}
