use domain::evidence::*;
use model::text::REDACTED;

use crate::{forms, prelude::*};

pub fn render_evidence_table(items: &[Evidence]) -> Html {
    let headings = [
        "Evidence",
        "Controls",
        "Proposes",
        "Status",
        "Submitted",
        "Expires",
    ];
    render_table(headings, items, |evidence| {
        [
            render_title_link("evidence", evidence.id, &evidence.title),
            render_control_links(&evidence.control_ids),
            render_badge(evidence.proposed_status),
            render_badge(evidence.status),
            render_date(evidence.created_at),
            evidence.expires_at.map_or_default(render_date),
        ]
    })
}

pub fn render_file_links(evidence: &Evidence) -> Html {
    html! {
        @for file in &evidence.files {
            div {
                @if file.name == REDACTED { (REDACTED) } @else { a href={ "/console/evidence/" (evidence.id) "/files/" (file.id) } { (render_excerpt(&file.name)) } }
                small { (format_count(file.size)) " bytes · SHA-256 " code { (file.sha256) } }
            }
        }
    }
}

/// A link to the page that submits evidence, for an admin or a member.
pub fn render_submit_link(context: &PageContext, control_id: Option<&str>) -> Html {
    let query = control_id.map_or_default(|id| format!("?control_id={}", percent_encode(id)));
    html! { @if context.can_write() { p { a.button href={ "/console/evidence/new" (query) } { "Submit evidence" } } } }
}

pub async fn list_evidence(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_EVIDENCE, EvidenceQuery::default())
        .await?;
    let content = html! {
        (render_submit_link(&context, context.get_query_parameter("control_id")))
        (context.render_filters([
            context.render_select_filter("Status", "status", EvidenceStatus::ALL),
            context.render_choice_filter("Control", "control_id", &page.items.iter().flat_map(|evidence| evidence.control_ids.clone()).unique().collect_vec()),
        ]))
        (context.render_list(&page, render_evidence_table(&page.items), html! {
            "There is no evidence yet. An agent with " code { (SUBMIT_EVIDENCE.name) } " can submit some, and so can an admin, above."
        }))
    };
    context.render_page("Evidence", content)
}

pub async fn show_evidence(context: PageContext, RecordId(evidence_id): RecordId) -> PageResult {
    let evidence = context
        .invoke(&GET_EVIDENCE, EvidenceId { evidence_id })
        .await?;
    let reviewer = evidence.reviewed.as_ref().map(|review| &review.by);
    let actors = reviewer.into_iter().chain([&evidence.submitted_by]);
    context.prefetch_agents(actors).await?;
    let content = html! {
        section.card { (render_properties! {
            "Status" => render_badge(evidence.status),
            "Controls" => render_control_links(&evidence.control_ids),
            "Proposes" => render_badge(evidence.proposed_status),
            "Submitted by" => context.render_actor(&evidence.submitted_by),
            "Submitted" => context.render_time(evidence.created_at),
            "Reviewed by" => reviewer.map_or_default(|reviewer| context.render_actor(reviewer)),
            "Collected" => evidence.collected_at.map_or_default(render_date),
            "Expires" => context.render_time(evidence.expires_at),
            "Classification" => render_text(evidence.classification),
            "Link" => render_external_link(evidence.url.as_deref()),
        }) }
        (render_card("Files", render_file_links(&evidence)))
        (render_text_card("Content", &evidence.content))
        (render_card("The reviewer's reason", context.render_note(evidence.reason.as_ref())))
        @if evidence.status == EvidenceStatus::Pending { (render_card("Review", context.render_form(&forms::REVIEW_EVIDENCE_FORM, &evidence))) }
        (forms::render_redaction_form(&context, evidence_id, &["evidence"]))
    };
    context.render_page(&evidence.title, content)
}
