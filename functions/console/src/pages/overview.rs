use domain::{
    agents::{AgentQuery, LIST_AGENTS},
    approvals::LIST_APPROVALS,
    findings::{AgeCounts, COUNT_FINDINGS_BY_AGE},
    frameworks::*,
};
use model::time::DAY;

use super::inbox::fetch_pending;
use crate::prelude::*;

const TREND_DAYS: i32 = 90;
const DUE_DAYS: i32 = 30;

/// A CSS class, a label, and the accessor of the count.
type AgeBucket = (&'static str, &'static str, fn(&AgeCounts) -> u64);

const AGE_BUCKETS: [AgeBucket; 4] = [
    ("age-1", "Under 7 days", |counts| counts.under_7_days),
    ("age-2", "7 to 29", |counts| counts.under_30_days),
    ("age-3", "30 to 89", |counts| counts.under_90_days),
    ("age-4", "Older", |counts| counts.older),
];

pub async fn show_overview(context: PageContext) -> PageResult {
    let flagged_query = AgentQuery {
        status: Some(AgentStatus::Flagged),
        paging: Paging::first(1),
        ..AgentQuery::default()
    };
    let due_query = DueQuery {
        due_before: context.now + DUE_DAYS * DAY,
        paging: Paging::first(10),
    };
    let (due, overall, history, summary, (approvals, claims, evidence), flagged) = try_join!(
        context.invoke(&LIST_DUE_CONTROLS, due_query),
        context.invoke(&GET_COMPLIANCE_SCORE, ScoreQuery::default()),
        context.invoke(&SCORE_HISTORY, HistoryQuery { days: TREND_DAYS }),
        context.invoke_if_allowed(&COUNT_FINDINGS_BY_AGE, NoInput {}),
        fetch_pending(&context, 1),
        context.invoke(&LIST_AGENTS, flagged_query),
    )?;
    let content = html! {
        div.tiles {
            (render_tile(claims.page.total.unwrap_or_default(), "Claims to countersign", "/console/inbox#claims"))
            (render_tile(evidence.page.total, "Evidence to review", "/console/inbox#evidence"))
            @if context.can_invoke(&LIST_APPROVALS) { (render_tile(approvals.page.total, "Calls to approve", "/console/inbox#approvals")) }
            (render_tile(flagged.page.total, "Flagged agents", "/console/agents?status=flagged"))
        }
        div.columns {
            (render_card("Compliance score", render_overall_score(&overall, &history.history)))
            @if context.can_invoke(&COUNT_FINDINGS_BY_AGE) { (render_card("Open findings, by age", render_age_chart(&summary.open))) }
        }
        (render_card("Controls due within 30 days", render_due_controls(&context, &due)))
        (render_card("Frameworks", render_frameworks(&overall.frameworks, &history.history)))
    };
    context.render_page("Overview", content)
}

fn render_due_controls(context: &PageContext, due: &DueControlList) -> Html {
    html! {
        (render_table(["Control", "Needs", "Owner", "Due"], &due.controls, |control| [
            render_title_link("controls", &control.control_id, &control.control_id),
            html! { @if control.is_evidence_expiry { "New evidence" } @else { "A review" } },
            render_excerpt(&control.owner),
            context.render_due_date(Some(control.due_at)),
        ]))
        @if due.page.next_cursor.is_some() { p.hint { "These are the first " (due.controls.len()) " of " (format_count(due.page.total)) ". A framework's page can filter by due date." } }
    }
}

fn render_tile(count: u64, label: &str, url: &str) -> Html {
    html! { a.card.tile.nonzero[count > 0] href=(url) { strong { (format_count(count)) } (label) } }
}

fn render_overall_score(overall: &Score, days: &[DayScore]) -> Html {
    let first_day = days.iter().find(|day| day.score.is_some());
    html! {
        p.headline {
            strong { (format_score(overall.score)) }
            span { (format_fraction(overall.compliant_controls, overall.total_controls)) " controls are compliant, " (format_count(overall.evidenced_controls)) " with evidence" }
        }
        (render_trend(days, "large", |day| day.score))
        @if let Some(first_day) = first_day.filter(|_| days.len() > 1) {
            p.axis { span { (format_score(first_day.score)) " on " (first_day.date) } span { "Today" } }
        } @else if overall.compliant_controls == 0 {
            (render_empty_state(html! { "To start, " a href="/console/frameworks" { "select a framework" } " and set the status of its controls." }))
        } @else {
            p.hint { "The trend starts tomorrow, with the first stored score." }
        }
    }
}

fn render_age_chart(rows: &[AgeCounts]) -> Html {
    let max_total = rows.iter().map(|row| row.total).max().unwrap_or_default();
    if max_total == 0 {
        return render_empty_state(html! {
            "No finding is open. " a href="/console/findings" { "Upload a scanner's report" } " or " a href="/console/scans" { "run a scan" } "."
        });
    }
    let in_progress_count: u64 = rows.iter().map(|row| row.in_progress).sum();
    html! {
        @for row in rows {
            @let description = AGE_BUCKETS.map(|(_, label, get_count)| format!("{label}: {}", get_count(row))).join(", ");
            a.ages href={ "/console/findings?status=open,in_progress&severity=" (row.severity) } title=(description) {
                (render_badge(row.severity))
                (render_bar(AGE_BUCKETS.map(|(class, _, get_count)| (class, 100.0 * get_count(row) as f64 / max_total as f64))))
                strong { (format_count(row.total)) }
                span.visually-hidden { (description) }
            }
        }
        p.legend { @for (class, label, _) in AGE_BUCKETS {
            span { svg width="10" height="10" aria-hidden="true" { rect class=(class) width="10" height="10" rx="2" {} } (label) }
        } }
        @if in_progress_count > 0 {
            p.hint { "These counts include " a href="/console/findings?status=in_progress" { (format_count(in_progress_count)) " in progress" } "." }
        }
    }
}

fn render_frameworks(frameworks: &[FrameworkScore], days: &[DayScore]) -> Html {
    let (started, not_started): (Vec<_>, Vec<_>) =
        frameworks.iter().partition(|framework| framework.started);
    html! {
        (render_table(["Framework", "Score", "Compliant controls", "With evidence", "Trend"], &started, |framework| [
            render_title_link("frameworks", &framework.slug, &framework.name),
            render_score_meter(framework.score),
            html! { (format_fraction(framework.compliant_controls, framework.total_controls)) },
            render_count(framework.evidenced_controls),
            render_trend(days, "small", |day| day.frameworks.get(&framework.slug).copied()),
        ]))
        @if !not_started.is_empty() {
            p.hint {
                "Not started: "
                @for (index, framework) in not_started.iter().enumerate() {
                    @if index > 0 { ", " } (render_title_link("frameworks", &framework.slug, &framework.name))
                }
            }
        }
    }
}
