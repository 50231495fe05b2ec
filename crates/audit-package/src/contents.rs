//! Reads the log and the records, and stores the package's documents.

use domain::{
    frameworks::{FrameworkId, SCORE_HISTORY, ScoreHistory, get_framework, list_control_ids},
    packages::PackageView,
};
use model::time::{DAY, Time};
use serde_json::json;
use shared::{Result, audit::export::ExportQuery, bail, engine::OperationContext};
use uuid::Uuid;

use crate::{
    activity::Activity,
    agent_tables::build_agent_tables,
    archive::{Entry, Workspace},
    controls::{build_applicability_table, load_sections},
    findings::write_finding_sheets,
    log::{LogReader, require_sealed},
    manifest::{MANIFEST_PATH, MANIFEST_VERSION, Manifest, ManifestFile},
    replay::Replay,
    report::{Report, WORKBOOK_PATH},
    workbook::WorkbookWriter,
};

pub struct Contents {
    /// The last is the manifest.
    pub entries: Vec<Entry>,
    /// The records whose text the package has.
    pub record_ids: Vec<Uuid>,
    pub omitted_count: u64,
}

/// The stored daily scores of the period, by date.
async fn load_trend(context: &OperationContext, package: &PackageView) -> Result<Vec<(Time, f64)>> {
    let arguments = json!({ "days": (context.now - package.from).as_hours() / 24 + 1 });
    let history: ScoreHistory = serde_json::from_value(
        SCORE_HISTORY
            .run_handler(context.clone(), arguments)
            .await?,
    )?;
    let points = history.history.into_iter().filter_map(|day| {
        Some((
            day.date.parse::<Time>().ok()? + DAY,
            *day.frameworks.get(&package.framework)?,
        ))
    });
    Ok(points
        .filter(|&(day_end, _)| package.from < day_end && day_end < package.to)
        .collect())
}

pub async fn build_contents(
    context: &OperationContext,
    workspace: &Workspace,
    package: &PackageView,
) -> Result<Contents> {
    require_sealed(context, package.to).await?;
    let framework = get_framework(
        context.clone(),
        FrameworkId {
            framework_id: package.framework.clone(),
        },
    )
    .await?;
    let mut replay = Replay::new(&package.framework, package.to);
    let mut activity = Activity::new(&package.framework, package.from..package.to);
    let mut reader = LogReader::new(context, ExportQuery::default());
    while let Some(records) = reader.read_page().await? {
        records
            .iter()
            .for_each(|record| replay.apply_record(record));
        activity.add_records(context, records).await?;
    }
    if replay.count_controls()?.is_none() {
        bail!(
            Validation,
            "the framework was imported after the end of the period"
        );
    }
    let state = replay.compute_state(list_control_ids(context, &package.framework).await?)?;
    let (sections, omitted_evidence) =
        load_sections(context, workspace, package, &replay, &activity, &state).await?;
    let agent_tables = build_agent_tables(context, package, &replay, &activity).await?;

    let mut workbook = WorkbookWriter::default();
    workbook.add_sheet(&build_applicability_table(&sections))?;
    let findings =
        write_finding_sheets(context, package, &replay, &activity, &mut workbook).await?;
    drop(replay);
    agent_tables
        .iter()
        .try_for_each(|table| workbook.add_sheet(table).map(drop))?;
    let trend = load_trend(context, package).await?;
    let report = Report {
        org: context.caller.org(),
        package,
        framework: &framework,
        state: &state,
        trend,
        sections: &sections,
        findings: &findings,
        omitted_evidence,
        agent_tables: &agent_tables,
    };
    let html = report.render().into_string();
    let mut entries = vec![
        workspace
            .put_document("index.html", html.as_bytes())
            .await?,
        workspace
            .put_document(WORKBOOK_PATH, &workbook.into_bytes().await?)
            .await?,
    ];

    let mut record_ids = findings.included_ids;
    record_ids.extend(
        activity
            .agents
            .keys()
            .filter_map(|id| id.parse::<Uuid>().ok()),
    );
    for evidence in sections.into_iter().flat_map(|section| section.evidence) {
        record_ids.push(evidence.record.id);
        entries.extend(evidence.entries);
    }
    let describe_entry = |entry: &Entry| ManifestFile {
        path: entry.path.clone(),
        size: entry.checksums.size,
        sha256: entry.checksums.sha256.clone(),
        file_id: entry.file_id,
    };
    let manifest = Manifest {
        v: MANIFEST_VERSION,
        package_id: package.id,
        org: context.caller.org().to_owned(),
        framework: framework.slug,
        from: package.from,
        to: package.to,
        classification: package.classification,
        omitted_findings: findings.omitted_count,
        omitted_evidence,
        state,
        files: entries.iter().map(describe_entry).collect(),
    };
    entries.push(
        workspace
            .put_document(MANIFEST_PATH, &serde_json::to_vec_pretty(&manifest)?)
            .await?,
    );
    Ok(Contents {
        entries,
        record_ids,
        omitted_count: findings.omitted_count + omitted_evidence,
    })
}
