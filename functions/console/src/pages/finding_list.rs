//! The list of findings, and their counts by one field.

use domain::{findings::*, ownership::UNASSIGNED};

use crate::{forms, prelude::*};

const BULK_CHANGES: [(&str, &str); 10] = [
    ("resolution=false_positive", "Resolve as false positive"),
    ("resolution=fixed", "Resolve as fixed"),
    ("resolution=duplicate", "Resolve as duplicate"),
    ("status=in_progress", "Set in progress"),
    ("status=open", "Set open"),
    ("severity=critical", "Severity: critical"),
    ("severity=high", "Severity: high"),
    ("severity=medium", "Severity: medium"),
    ("severity=low", "Severity: low"),
    ("severity=info", "Severity: info"),
];

pub fn render_finding_status(finding: &FindingView) -> Html {
    html! {
        @if finding.status == FindingStatus::Accepted { (render_badge("accepted_risk")) } @else { (render_badge(finding.status)) }
        @if finding.awaiting_countersign { " " span.badge.warning { "Claimed" } }
    }
}

/// Links to the findings whose `parameter` has `value`.
pub fn render_filter_link(parameter: &str, value: Option<&String>) -> Html {
    html! { @if let Some(value) = value { a href={ "/console/findings?" (parameter) "=" (percent_encode(value)) } { (render_name(value)) } } }
}

pub fn render_finding_table(
    context: &PageContext,
    findings: &[FindingView],
    is_selectable: bool,
) -> Html {
    render_table(
        [
            "Finding", "Rule", "Severity", "Status", "Assignee", "Created", "Due",
        ],
        findings,
        |finding| {
            let location = finding.location.as_ref().or(finding.resource.as_ref());
            let title = html! { (context.render_row_link("findings", finding.id, &finding.title)) small { (render_excerpt(location)) } };
            let is_open = finding.status <= FindingStatus::InProgress;
            [
                if is_selectable {
                    context.render_selectable(finding.id, &finding.title, title)
                } else {
                    title
                },
                html! { (render_filter_link("rule_id", finding.rule_id.as_ref())) @if let Some(tool) = &finding.tool { small { (render_name(tool)) } } },
                render_badge(finding.severity),
                html! { (render_finding_status(finding)) @if finding.resolution.is_some() { small { (format_label(finding.resolution)) } } },
                finding
                    .ownership
                    .assignee
                    .as_deref()
                    .map_or_default(render_name),
                render_date(finding.created_at),
                context.render_due_date(finding.due_at.filter(|_| is_open)),
            ]
        },
    )
}

fn list_filters(context: &PageContext, choices: &FilterChoices) -> Vec<Html> {
    let hidden_filters = ["assessment_id", "alerted_in", "awaiting_countersign"]
        .map(|name| (name, context.get_query_parameter(name)));
    vec![
        html! { div.search { (context.render_text_filter("Search: CVE, rule, file, resource or title", "query")) } },
        context.render_multiple_filter("Severity", "severity", Severity::ALL.iter().rev()),
        context.render_multiple_filter("Status", "status", FindingStatus::ALL),
        context.render_select_filter("Resolution", "resolution", Resolution::ALL),
        context.render_choice_filter("Source", "source", &choices.sources),
        context.render_choice_filter("Control", "control_id", &choices.control_ids),
        context.render_text_filter("Rule", "rule_id"),
        context.render_text_filter("Tool", "tool"),
        context.render_text_filter("Assignee (or none)", "assignee"),
        context.render_date_filter("Updated since", "updated_since"),
        context.render_checkbox_filter("Overdue", "overdue"),
        html! { @for (name, value) in hidden_filters { @if let Some(value) = value { (render_hidden_input(name, value)) } } },
    ]
}

/// The URL of the page at `path` with this page's filters, and with `changes`.
fn build_filtered_url(context: &PageContext, path: &str, changes: &[(&str, &str)]) -> String {
    let cleared = ["cursor", "earlier_cursor", "sort", "group_by"].map(|name| (name, ""));
    context
        .build_url(&[&cleared, changes].concat())
        .replacen(&context.path, path, 1)
}

fn render_group_links(context: &PageContext) -> Html {
    html! {
        p.links {
            span.hint { "Count by" }
            @for (group_by, label) in GroupBy::ALL.iter().zip(["rule", "source", "severity", "assignee"]) {
                a href=(build_filtered_url(context, "/console/finding-groups", &[("group_by", group_by.as_str())])) { (label) }
            }
        }
    }
}

pub async fn list_findings(context: PageContext) -> PageResult {
    let (page, choices) = try_join!(
        context.fetch_list(&LIST_FINDINGS, FindingQuery::default()),
        context.invoke(&LIST_FILTER_CHOICES, NoInput {}),
    )?;
    let sorts = [
        (FindingSort::CreatedAt, "Newest first"),
        (FindingSort::Severity, "Most severe first"),
        (FindingSort::DueAt, "Due first"),
    ];
    let list = context.render_list(&page, render_finding_table(&context, &page.items, true), html! {
        "There are no findings yet. An admin can upload a scanner's report above, or " a href="/console/scans" { "run a scan" } "."
    });
    let content = html! {
        (render_collapsed_card("Upload a report", forms::render_upload_form(&context, &FormData::default())))
        (context.render_filters(list_filters(&context, &choices).into_iter().chain([context.render_sort_select(&sorts)])))
        (render_group_links(&context))
        (context.render_bulk_form("findings", &BULK_CHANGES, page.items.is_empty(), list))
    };
    context.render_page("Findings", content)
}

pub async fn show_groups(context: PageContext) -> PageResult {
    let group_by = context
        .get_query_parameter("group_by")
        .and_then(|name| name.parse().ok())
        .unwrap_or(GroupBy::RuleId);
    let query = GroupQuery {
        group_by,
        filter: FindingFilter::default(),
        paging: Paging::default(),
    };
    let (page, choices) = try_join!(
        context.fetch_list(&SUMMARIZE_FINDINGS, query),
        context.invoke(&LIST_FILTER_CHOICES, NoInput {}),
    )?;
    let heading = format_label(group_by.as_str().trim_end_matches("_id"));
    let table = render_table([&heading, "Findings"], &page.items, |group| {
        let value = group
            .value
            .as_deref()
            .or((group_by == GroupBy::Assignee).then_some(UNASSIGNED));
        let label = html! {
            @match value {
                Some(value) => a href=(build_filtered_url(&context, "/console/findings", &[(group_by.as_str(), value)])) { (render_excerpt(value)) },
                None => span.hint { "None" },
            }
        };
        [label, render_count(group.count)]
    });
    let content = html! {
        (context.render_filters(list_filters(&context, &choices).into_iter().chain([render_hidden_input("group_by", group_by.as_str())])))
        (render_group_links(&context))
        (context.render_list(&page, table, html! { "There are no findings yet." }))
    };
    context.render_page(&format!("Findings by {}", heading.to_lowercase()), content)
}
