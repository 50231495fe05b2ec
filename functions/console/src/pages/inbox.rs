use std::str::FromStr;

use domain::{approvals::*, evidence::*, findings::*, gateway::LIST_MCP_SERVERS};
use futures::future::join_all;
use shared::paging::PageInfo;

use super::{
    agents::render_actor_with_trust,
    approvals::{get_requester, render_call_context},
    findings::{list_authors, render_absence, render_claim},
    referenced_records::render_reference,
};
use crate::prelude::*;

const SECTION_LIMIT: usize = 20;
const MAX_EXCERPT_CHARS: usize = 400;
const MAX_LISTED_CONTROLS: usize = 5;

/// The value of an item's checkbox.
#[derive(Clone, Copy)]
pub enum InboxItem {
    /// `claim <finding_id> <as_of>`, where `as_of` is the `updated_at` that the page showed.
    Claim { finding_id: Uuid, as_of: Time },
    /// `evidence <id>`
    Evidence(Uuid),
    /// `approval <id>`
    Approval(Uuid),
}

impl FromStr for InboxItem {
    type Err = Error;

    fn from_str(value: &str) -> Result<Self> {
        let parse = || match value.split(' ').collect_vec()[..] {
            ["claim", id, as_of] => Some(Self::Claim {
                finding_id: id.parse().ok()?,
                as_of: as_of.parse().ok()?,
            }),
            ["evidence", id] => id.parse().ok().map(Self::Evidence),
            ["approval", id] => id.parse().ok().map(Self::Approval),
            _ => None,
        };
        parse().ok_or_else(|| Error::invalid("item", "must be a claim, evidence or an approval"))
    }
}

impl InboxItem {
    pub async fn render_name(self, context: &PageContext) -> Html {
        let (argument, id) = match self {
            Self::Claim { finding_id, .. } => ("finding_id", finding_id),
            Self::Evidence(id) => ("evidence_id", id),
            Self::Approval(id) => ("approval_id", id),
        };
        render_reference(context, argument, &id.to_string()).await
    }
}

/// Fetches up to `limit` items of each section, from the cursor in that section's query parameter.
pub async fn fetch_pending(
    context: &PageContext,
    limit: usize,
) -> Result<(ApprovalList, FindingList, EvidenceList)> {
    let approval_query = ApprovalQuery {
        status: Some(ApprovalStatus::Pending),
        paging: context.build_paging("approvals", limit),
    };
    let finding_query = FindingQuery {
        filter: FindingFilter {
            awaiting_countersign: true,
            ..FindingFilter::default()
        },
        paging: context.build_paging("claims", limit),
        ..FindingQuery::default()
    };
    let evidence_query = EvidenceQuery {
        status: Some(EvidenceStatus::Pending),
        control_id: None,
        paging: context.build_paging("evidence", limit),
    };
    try_join!(
        context.invoke_if_allowed(&LIST_APPROVALS, approval_query),
        context.invoke(&LIST_FINDINGS, finding_query),
        context.invoke(&LIST_EVIDENCE, evidence_query),
    )
}

pub async fn show_inbox(context: PageContext) -> PageResult {
    let context = &context;
    let ((approvals, claims, evidence), servers) = try_join!(
        fetch_pending(context, SECTION_LIMIT),
        context.invoke_if_allowed(&LIST_MCP_SERVERS, Paging::default()),
    )?;
    let requesters = approvals.approvals.iter().map(get_requester).collect_vec();
    let actors = requesters
        .iter()
        .chain(claims.findings.iter().flat_map(list_authors))
        .chain(evidence.evidence.iter().map(|item| &item.submitted_by));
    context.prefetch_agents(actors).await?;
    let sections = html! {
        (render_section(context, "approvals", "Calls to approve", &approvals.page,
            join_all(approvals.approvals.iter().map(|approval| build_approval_row(context, approval))).await))
        (render_section(context, "claims", "Claims to countersign", &claims.page,
            claims.findings.iter().map(|finding| build_claim_row(context, finding)).collect()))
        (render_section(context, "evidence", "Evidence to review", &evidence.page,
            evidence.evidence.iter().map(|evidence| build_evidence_row(context, evidence)).collect()))
    };
    let content = html! {
        @for server in servers.servers.iter().filter(|server| server.review_count > 0) {
            p.notice.info { "Tools of " (render_title_link("mcp-servers", &server.name, &server.name)) " that await review: " (server.review_count) "." }
        }
        @if is_empty(&sections) {
            section.card { (render_empty_state(html! {
                "Nothing is pending. Agents' claims, their evidence and calls that need approval appear here. "
                a href="/console/agents" { "See the agents" } "."
            })) }
        } @else if context.can_write() {
            div.inbox { (context.render_post_form("/console/inbox/decide", html! {
                (sections)
                div.toolbar {
                        (context.render_select_all_link())
                    (render_input("Reason (optional)", "reason", None))
                    // A disabled first button prevents implicit submission, so that Enter signs nothing.
                    button disabled hidden {}
                    button.primary name="decision" value="sign" { "Sign ticked" }
                    @if context.is_admin() { button.danger name="decision" value="reject" { "Reject ticked" } }
                }
            })) }
        } @else {
            (sections)
        }
    };
    context.render_page("Inbox", content)
}

struct Row {
    /// An `InboxItem`, as text.
    value: String,
    heading: Html,
    details: Html,
}

/// `id` is the section's anchor, and the query parameter of its cursor.
fn render_section(
    context: &PageContext,
    id: &str,
    title: &str,
    page: &PageInfo<impl Copy + Into<Option<u64>>>,
    rows: Vec<Row>,
) -> Html {
    let total = page.total.into().unwrap_or_default();
    let has_cursor = context.query.contains_key(id);
    html! {
        @if !rows.is_empty() || has_cursor {
            section.card id=(id) {
                h2 { (title) " " span.badge.neutral { (format_count(total)) } }
                @for (index, row) in rows.iter().enumerate() {
                    @let heading_id = format!("{id}-{index}");
                    div.item {
                        @if context.is_admin() || (context.can_write() && id == "claims") { input type="checkbox" name="item" value=(row.value) aria-labelledby=(heading_id) checked[context.is_all_selected()]; }
                        div { h3 id=(heading_id) { (row.heading) } (row.details) }
                    }
                }
                @if total != rows.len() as u64 {
                    p.pager {
                        span { (rows.len()) " of " (format_count(total)) }
                        (context.render_page_links(id, page.next_cursor.as_deref(), &format!("#{id}")))
                    }
                }
            }
        }
    }
}

async fn build_approval_row(context: &PageContext, approval: &ApprovalView) -> Row {
    let id = approval.approval_id;
    let arguments = serde_json::to_string_pretty(&approval.arguments).unwrap_or_default();
    let call_context = render_call_context(context, approval).await;
    Row {
        value: format!("approval {id}"),
        heading: render_title_link("approvals", id, &approval.tool),
        details: html! {
            p {
                (render_actor_with_trust(context, &get_requester(approval))) " requested it "
                (context.render_time(approval.created_at)) ". It expires " (context.render_time(approval.expires_at)) "."
            }
            (call_context)
            (render_block(&approval.arguments, MAX_EXCERPT_CHARS))
            @if arguments.chars().count() > MAX_EXCERPT_CHARS {
                p.error { "These arguments are truncated. " (render_link("approvals", id, "Read the complete call")) "." }
            }
        },
    }
}

fn build_claim_row(context: &PageContext, finding: &FindingView) -> Row {
    Row {
        value: format!("claim {} {}", finding.id, finding.updated_at),
        heading: html! { (render_badge(finding.severity)) " " (render_title_link("findings", finding.id, &finding.title)) },
        details: html! {
            @for claim in &finding.claims { (render_claim(context, render_actor_with_trust(context, &claim.made.by), claim)) }
            (render_absence(context, finding))
            @if let Some(note) = &finding.note {
                small { "Latest note, by " (context.render_actor(&note.by)) ", " (context.render_time(note.at)) ":" }
                (render_block(&note.text, MAX_EXCERPT_CHARS))
            }
            p.hint {
                (render_excerpt(&finding.location)) " " (render_excerpt(&finding.resource)) " "
                                (render_control_links(finding.control_ids.iter().take(MAX_LISTED_CONTROLS)))
                @if finding.control_ids.len() > MAX_LISTED_CONTROLS { "and " (finding.control_ids.len() - MAX_LISTED_CONTROLS) " more" }
            }
        },
    }
}

fn build_evidence_row(context: &PageContext, evidence: &Evidence) -> Row {
    Row {
        value: format!("evidence {}", evidence.id),
        heading: render_title_link("evidence", evidence.id, &evidence.title),
        details: html! {
            p {
                (render_actor_with_trust(context, &evidence.submitted_by))
                " proposes that " (render_control_links(&evidence.control_ids)) "is " (render_badge(evidence.proposed_status))
                ", " (context.render_time(evidence.created_at)) "."
                @if let Some(expires_at) = evidence.expires_at { " It expires " (context.render_time(expires_at)) "." }
            }
            (render_block(&evidence.content, MAX_EXCERPT_CHARS))
            (super::evidence::render_file_links(evidence))
            p.hint { (render_external_link(evidence.url.as_deref())) }
        },
    }
}
