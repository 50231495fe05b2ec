use domain::{
    audit_log::{FINDING_HISTORY, FindingHistoryQuery},
    findings::*,
    tickets::{LIST_TICKETS, TicketQuery},
};

use super::{
    changes::{build_history_paging, render_history},
    finding_list::{render_filter_link, render_finding_status},
    tickets::render_ticket_table,
};
use crate::{forms, prelude::*};

const TICKET_LIMIT: usize = 20;

/// The authors of the claims and the note of `finding`.
pub fn list_authors(finding: &FindingView) -> impl Iterator<Item = &Actor> {
    let claim_authors = finding.claims.iter().map(|claim| &claim.made.by);
    claim_authors.chain(finding.note.iter().map(|note| &note.by))
}

pub fn render_claim(context: &PageContext, author: Html, claim: &ClaimView) -> Html {
    html! {
        p {
            (author)
            @match claim.field {
                ClaimedField::Status => { " claims that it is resolved: " strong { (claim.value.replace('_', " ")) } }
                ClaimedField::Severity => { " proposes the severity " strong { (claim.value) } }
                ClaimedField::ControlId => { " proposes to unlink " strong { (render_excerpt(&claim.value)) } }
            }
            ", " (context.render_time(claim.made.at)) "."
        }
    }
}

pub fn render_absence(context: &PageContext, finding: &FindingView) -> Html {
    html! {
        @if finding.duplicate_of.is_some() { p { "It is said to duplicate " (render_link("findings", finding.duplicate_of, "this finding")) "." } }
        @if let Some(absent_since) = finding.absent_since {
            p { "The scanner stopped reporting it " (context.render_time(absent_since)) "." }
        }
    }
}

pub async fn show_finding(context: PageContext, RecordId(finding_id): RecordId) -> PageResult {
    let paging = build_history_paging(&context);
    let ticket_query = TicketQuery {
        finding_id: Some(finding_id),
        paging: Paging::first(TICKET_LIMIT),
        ..TicketQuery::default()
    };
    let (finding, history, tickets) = try_join!(
        context.invoke(&GET_FINDING, FindingId { finding_id }),
        context.invoke_if_allowed(&FINDING_HISTORY, FindingHistoryQuery { finding_id, paging }),
        context.invoke(&LIST_TICKETS, ticket_query),
    )?;
    let notes = finding.notes.as_deref().unwrap_or_default();
    let actors = list_authors(&finding)
        .chain(notes.iter().map(|note| &note.by))
        .chain(finding.resolved_by.iter().chain(&finding.countersigned_by))
        .chain([&finding.created_by])
        .chain(history.history.iter().map(|record| &record.actor));
    context.prefetch_agents(actors).await?;
    let render_signature = |actor: &Option<Actor>, time: Option<Time>| {
        html! {
            @if let Some((actor, time)) = actor.as_ref().zip(time) { (context.render_actor(actor)) ", " (render_date(time)) }
        }
    };
    let content = html! {
        (context.render_back_link("findings"))
        section.card { (render_properties! {
            "Severity" => render_badge(finding.severity),
            "Status" => render_finding_status(&finding),
            "Resolution" => format_label(finding.resolution),
            "Duplicate of" => render_link("findings", finding.duplicate_of, "The original"),
            "Resolved by" => render_signature(&finding.resolved_by, finding.resolved_at),
            "Countersigned by" => render_signature(&finding.countersigned_by, finding.countersigned_at),
            "Assignee" => render_text(&finding.ownership.assignee),
            "Tracked at" => render_external_link(finding.ownership.external_url.as_deref()),
            "Reopens" => context.render_time(finding.accepted_until),
            "Absent from reports" => context.render_time(finding.absent_since),
            "Due" => context.render_due_date(finding.due_at.filter(|_| finding.status <= FindingStatus::InProgress)),
            "Reported by" => context.render_actor(&finding.created_by),
            "Created" => context.render_time(finding.created_at),
            "Classification" => render_text(finding.classification),
            "Weakness" => render_text(finding.cwe_id),
            "CVSS" => render_text(finding.cvss_score),
            "Source" => finding.source.as_ref().map_or_default(|source| html! { a href={ "/console/findings?source=" (percent_encode(source)) } { (render_excerpt(source)) } }),
            "Tool" => render_text(&finding.tool),
            "Rule" => render_filter_link("rule_id", finding.rule_id.as_ref()),
            "Location" => render_text(&finding.location),
            "Resource" => render_text(&finding.resource),
            "Controls" => html! {
                (render_control_links(&finding.control_ids))
                @if context.can_write() { a href={ "/console/findings/" (finding.id) "/controls" } { "Link to controls" } }
            },
        }) }
        (render_card("Awaiting a second signature", html! {
            @for claim in &finding.claims { (render_claim(&context, context.render_actor(&claim.made.by), claim)) }
            @if finding.awaiting_countersign { (context.render_form(&forms::DECIDE_CLAIMS_FORM, &finding)) }
        }))
        (render_text_card("Description", &finding.description))
        (render_card("Code", html! { @if let Some(snippet) = &finding.snippet { div.block.code { (snippet) } } }))
        (render_card("Notes", html! { @for note in notes { div { (context.render_note(Some(note))) } } }))
        (context.render_collapsed_form(&forms::EDIT_FINDING_FORM, &finding))

        @if context.is_admin() { (context.render_collapsed_form(&forms::ACCEPT_RISK_FORM, &finding)) }
        (context.render_collapsed_form(&forms::CREATE_TICKET_FORM, &Some(finding_id)))
        @if context.is_admin() { (context.render_collapsed_form(&forms::EDIT_FINDING_TEXT_FORM, &finding)) }
        (forms::render_redaction_form(&context, finding_id, &["finding"]))
        (render_card("Tickets", render_ticket_table(&context, &tickets.tickets, false)))
        (render_history(&context, &finding_id.to_string(), &history))
    };
    context.render_page(&finding.title, content)
}

pub async fn show_control_links(
    context: PageContext,
    RecordId(finding_id): RecordId,
) -> PageResult {
    context.require_writer()?;
    let finding = context
        .invoke(&GET_FINDING, FindingId { finding_id })
        .await?;
    let picker = forms::render_control_picker(&context, &finding.control_ids).await?;
    let fields = forms::LINK_CONTROLS_FORM
        .build(&finding)
        .with_markup_after("control_id[]", picker)
        .render(None);
    let form = context.render_operation_form(
        &forms::LINK_CONTROLS_FORM.definition,
        &format!("/console/findings/{finding_id}"),
        fields,
    );
    context.render_page(&finding.title, render_card("Link to controls", form))
}
