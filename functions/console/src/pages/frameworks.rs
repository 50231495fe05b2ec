use domain::{
    audit_log::{CONTROL_HISTORY, ControlHistoryQuery},
    evidence::{EvidenceQuery, LIST_EVIDENCE},
    findings::*,
    frameworks::*,
};

use super::{
    changes::{build_history_paging, render_history},
    evidence::{render_evidence_table, render_submit_link},
    finding_list::render_finding_table,
};
use crate::{forms, prelude::*};

/// The number of findings, and of evidence records, on the page of a control.
const RELATED_LIMIT: usize = 10;

pub async fn list_frameworks(context: PageContext) -> PageResult {
    let (page, overall) = try_join!(
        context.fetch_list(&LIST_FRAMEWORKS, Paging::default()),
        context.invoke(&GET_COMPLIANCE_SCORE, ScoreQuery::default()),
    )?;
    let content = html! {
        (render_collapsed_card("Upload a catalog, or a spreadsheet of controls", forms::render_upload_form(&context, &FormData::default())))
        @let table = render_table(["Framework", "Status", "Controls", "Score"], &page.items, |framework| [
            html! {
                (render_title_link("frameworks", &framework.slug, &framework.name))
                small { (render_excerpt(&framework.standard_body)) " · " (render_excerpt(&framework.version)) }
            },
            render_badge(framework.status),
            render_count(framework.control_count),
            match overall.frameworks.iter().find(|entry| entry.id == framework.id && entry.started) {
                Some(entry) => html! { (render_score_meter(entry.score)) small { (format_evidenced(entry.evidenced_controls, entry.compliant_controls)) } },
                None => {
                    html! { span.hint { @if framework.status == FrameworkStatus::Active { "Not started" } } }
                }
            },
        ]);
        (context.render_list(&page, table, html! {}))
    };
    context.render_page("Frameworks", content)
}

fn render_control_score(control: &Control) -> Html {
    html! { strong { @if let Some(score) = control.worth { (score) } @else { "–" } } }
}

pub async fn show_framework(context: PageContext, Path(framework_id): Path<String>) -> PageResult {
    let score_query = ScoreQuery {
        framework_id: Some(framework_id.clone()),
    };
    let query = ControlQuery {
        framework_id: framework_id.clone(),
        ..ControlQuery::default()
    };
    let (framework, score, page) = try_join!(
        context.invoke(&GET_FRAMEWORK, FrameworkId { framework_id }),
        context.invoke(&GET_COMPLIANCE_SCORE, score_query),
        context.fetch_list(&LIST_CONTROLS, query),
    )?;
    let content = html! {
        section.card {
            (render_properties! {
                "Score" => render_score_meter(score.score),
                "Compliant controls" => format_fraction(score.compliant_controls, score.total_controls),
                "With evidence" => format_fraction(score.evidenced_controls, score.compliant_controls),
                "Status" => render_badge(framework.status),
                "Version" => render_text(&framework.version),
            })
            p.hint { (render_text(&framework.description)) }
            p {
                a href={ "/console/frameworks/" (framework.slug) "/controls.csv" } { "Export the controls" } " · "
                a href={ "/console/frameworks/" (framework.slug) "/template.csv" } { "Download a blank template" }
            }
            (context.render_form(&forms::TOGGLE_FRAMEWORK_FORM, &framework))
        }
        @let upload_defaults = FormData(vec![("framework".to_owned(), framework.slug.clone())]);
        (render_collapsed_card("Upload a spreadsheet of statuses", forms::render_upload_form(&context, &upload_defaults)))
        @if BuiltIn::find_by_slug(&framework.slug).is_none() {
            (context.render_collapsed_form(&forms::RENAME_FRAMEWORK_FORM, &framework))
            (context.render_collapsed_form(&forms::REMOVE_FRAMEWORK_FORM, &framework))
        }
        (context.render_filters([
            context.render_select_filter("Status", "status", ControlStatus::ALL),
            context.render_text_filter("Owner", "owner"),
            context.render_date_filter("Due before", "due_before"),
        ]))
        @let table = render_table(["Control", "Status", "Score", "Reason", "Owner", "Due"], &page.items, |control| [
            html! { (render_title_link("controls", &control.control_id, &control.id)) small { (render_excerpt(&control.title)) } },
            render_badge(control.status),
            render_control_score(control),
            render_excerpt(&control.reason),
            render_excerpt(&control.details.owner),
            control.due_at.map_or_default(render_date),
        ]);
        (context.render_list(&page, table, html! {}))
    };
    context.render_page(&framework.name, content)
}

pub async fn show_control(context: PageContext, Path(control_id): Path<String>) -> PageResult {
    let build_finding_query = |severity, status, sort| FindingQuery {
        filter: FindingFilter {
            control_id: Some(control_id.clone()),
            severity,
            status,
            ..FindingFilter::default()
        },
        sort,
        paging: Paging::first(RELATED_LIMIT),
        ..FindingQuery::default()
    };
    let finding_query = build_finding_query(Vec::new(), Vec::new(), None);
    let unresolved = vec![
        FindingStatus::Open,
        FindingStatus::InProgress,
        FindingStatus::Accepted,
    ];
    let serious_query = build_finding_query(
        vec![Severity::Critical, Severity::High],
        unresolved,
        Some(FindingSort::Severity),
    );
    let evidence_query = EvidenceQuery {
        status: None,
        control_id: Some(control_id.clone()),
        paging: Paging::first(RELATED_LIMIT),
    };
    let history_query = ControlHistoryQuery {
        control_id: control_id.clone(),
        paging: build_history_paging(&context),
    };
    let (serious, control, findings, evidence, history) = try_join!(
        context.invoke(&LIST_FINDINGS, serious_query),
        context.invoke(&GET_CONTROL, ControlId { control_id }),
        context.invoke(&LIST_FINDINGS, finding_query),
        context.invoke(&LIST_EVIDENCE, evidence_query),
        context.invoke_if_allowed(&CONTROL_HISTORY, history_query),
    )?;
    context
        .prefetch_agents(history.history.iter().map(|record| &record.actor))
        .await?;
    let slug = control.control_id.split(':').next();
    let render_related = |collection: &str, filters: &str, total: u64, table: Html| {
        let control_id = percent_encode(&control.control_id);
        html! { @if total > 0 {
            (table) p.pager { a href={ "/console/" (collection) "?control_id=" (control_id) (filters) } { "All " (format_count(total)) } }
        } }
    };
    let content = html! {
        section.card {
            (render_properties! {
                "Framework" => render_title_link("frameworks", slug, slug),
                "Status" => render_badge(control.status),
                "Score" => render_control_score(&control),
                "Reason" => render_text(&control.reason),
                "Based on" => render_link("evidence", control.evidence_id, "This evidence"),
                "Evidence expires" => context.render_time(control.evidence_expires_at),
                "Owner" => render_text(&control.details.owner),
                "Due" => control.due_at.map_or_default(render_date),
                "Related" => render_control_links(&control.related),
                "Related (model-labelled)" => render_control_links(&control.model_labelled_related),
            })
            (render_block(&control.description, usize::MAX))
            (render_block(&control.details.note, usize::MAX))
            (render_submit_link(&context, Some(&control.control_id)))
        }
        (render_card("Set its status", context.render_form(&forms::SET_CONTROL_FORM, &control)))
        (context.render_collapsed_form(&forms::CONTROL_DETAILS_FORM, &control))
        @let upload_defaults = FormData(vec![("control_id".to_owned(), control.control_id.clone())]);
        (render_collapsed_card("Upload a report, and link its findings to this control", forms::render_upload_form(&context, &upload_defaults)))
        (render_card("Findings that hold it down", render_related("findings", "&severity=critical,high&status=open,in_progress,accepted&sort=severity",
            serious.page.total.unwrap_or_default(), render_finding_table(&context, &serious.findings, false))))
        (render_card("Newest findings", render_related("findings", "", findings.page.total.unwrap_or_default(), render_finding_table(&context, &findings.findings, false))))
        (render_card("Evidence", render_related("evidence", "", evidence.page.total, render_evidence_table(&evidence.evidence))))
        (render_history(&context, &control.control_id, &history))
    };
    context.render_page(&format!("{}: {}", control.id, control.title), content)
}
