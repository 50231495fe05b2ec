//! `index.html`: one page that runs no script and loads nothing.

use domain::{
    frameworks::{ControlDetails, Framework},
    packages::PackageView,
};
use itertools::Itertools;
use maud::{DOCTYPE, Html, html};
use model::{
    frameworks::ControlStatus,
    text::{get_array_items, to_plain_text, truncate_chars},
    time::{DAY, SECOND, Time},
};
use serde_json::Value;

use crate::{
    controls::{ControlSection, EvidenceSection},
    findings::FindingSummary,
    manifest::FrameworkState,
    workbook::{Table, format_label, format_minute},
};

pub const WORKBOOK_PATH: &str = "workbook.xlsx";
/// The workbook has the other rows.
const MAX_TABLE_ROWS: usize = 200;

pub struct Report<'a> {
    pub org: &'a str,
    pub package: &'a PackageView,
    pub framework: &'a Framework,
    pub state: &'a FrameworkState,
    /// The end of each day, with its stored score.
    pub trend: Vec<(Time, f64)>,
    pub sections: &'a [ControlSection<'a>],
    pub findings: &'a FindingSummary,
    pub omitted_evidence: u64,
    pub agent_tables: &'a [Table],
}

impl Report<'_> {
    pub fn render(&self) -> Html {
        let Self {
            package,
            framework,
            state,
            findings,
            ..
        } = self;
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (framework.name) ": audit package" }
                    style { (Html::from_already_escaped_const(include_str!("report.css"))) }
                }
                body {
                    h1 { bdi { (framework.name) } ": audit package" }
                    p.muted { bdi { (self.org) } " · " (format_minute(package.from)) " to " (format_minute(package.to)) " · all times in UTC" }
                    nav { a href="#controls" { "Controls" } " · " a href="#details" { "Control details" } " · " a href="#agents" { "AI agents" } " · " a href="#verification" { "Verification" } " · " a href=(WORKBOOK_PATH) { "Workbook" } }
                    h2 { "At the end of the period" }
                    div.figures {
                        div { strong { (state.score.map_or("–".to_owned(), |score| format!("{score:.1}"))) } "score out of 100" }
                        div { strong { (state.compliant_controls) " of " (state.total_controls) } "applicable controls are compliant" }
                        div { strong { (state.evidenced_controls) " of " (state.compliant_controls) } "compliant controls rest on valid, accepted evidence" }
                    }
                    (self.render_trend())
                    p {
                        "Findings: " (findings.open_count) " open (" (findings.overdue_count) " overdue), " (findings.resolved_count) " resolved in the period ("
                        (findings.late_count) " late), and " (findings.accepted_count) " accepted as risks. The workbook lists them."
                    }
                    p { "Left out because they are classified above " (package.classification) ": " (findings.omitted_count) " of the findings and " (self.omitted_evidence) " of the pieces of evidence. The score counts them." }
                    h2 #controls { "Controls" }
                    (self.render_control_table())
                    h2 #details { "Control details" }
                    p.caption { "The controls that have a status, an owner, a note or evidence." }
                    @for (index, section) in self.sections.iter().enumerate().filter(|(_, section)| has_details(section)) { (render_control(index, section, package.to)) }
                    h2 #agents { "AI agents" }
                    @for table in self.agent_tables { (render_table(table)) }
                    h2 #verification { "Verification" }
                    p { "This command checks every file against the manifest and the signed audit log, and recomputes each status and the score. It uses no network." }
                    p { code { "countersign audit verify LOG --key KEY --package FILE.zip" } }
                    p.muted { "Package " (package.id) ". A control scores 1, 0.5 or 0, and the score is the mean of the applicable controls. The titles of built-in controls are model-written summaries. The trend before the period's end is the server's daily record, and is not recomputed." }
                }
            }
        }
    }

    fn render_trend(&self) -> Html {
        let Self { package, .. } = self;
        let compute_y = |score: f64| 130.0 - 1.2 * score;
        let compute_x = |time: Time| {
            30.0 + 760.0 * (time - package.from).as_secs_f64()
                / (package.to - package.from).as_secs_f64()
        };
        let points = self
            .trend
            .iter()
            .copied()
            .chain(self.state.score.map(|score| (package.to, score)));
        html! {
            @if let Some((first_day_end, first_score)) = self.trend.first() {
                svg viewBox="0 0 800 152" role="img" aria-label=(format!("The score's trend, from {first_score:.1} on {}", (*first_day_end - DAY).format_date())) {
                    @for score in [0.0, 50.0, 100.0] {
                        line x1="30" x2="790" y1=(compute_y(score)) y2=(compute_y(score)) {}
                        text x="24" y=(compute_y(score) + 4.0) text-anchor="end" { (score) }
                    }
                    polyline points=(points.map(|(time, score)| format!("{:.1},{:.1}", compute_x(time), compute_y(score))).join(" ")) {}
                    text x="30" y="148" { (package.from.format_date()) }
                    text x="790" y="148" text-anchor="end" { ((package.to - SECOND).format_date()) }
                }
            } @else {
                p.muted { "No daily score was stored in the period, so there is no trend." }
            }
        }
    }

    fn render_control_table(&self) -> Html {
        html! {
            table {
                thead { tr { @for heading in ["Control", "Title", "Status", "Score", "Evidenced", "Owner"] { th { (heading) } } } }
                @for (index, section) in self.sections.iter().enumerate() {
                    @let result = section.result;
                    tr {
                        td.short { @if has_details(section) { a href={ "#control-" (index) } { (result.id) } } @else { (result.id) } }
                        td { bdi { (section.title) } }
                        td.short { (format_label(result.status)) }
                        td { (result.worth.map_or("–".to_owned(), |worth| worth.to_string())) }
                        td { @if result.evidenced { "Yes" } @else if result.worth == Some(1.0) { "No" } }
                        @let owner = section.details.owner.as_deref().unwrap_or_default();
                        td.short[owner.len() <= 20] { bdi { (owner) } }
                    }
                }
            }
        }
    }
}

fn has_details(section: &ControlSection) -> bool {
    section.result.status != ControlStatus::NotImplemented
        || section.details != ControlDetails::default()
        || section.changes.len() + section.evidence.len() + section.omitted_evidence_count > 0
}

fn render_control(index: usize, section: &ControlSection, end: Time) -> Html {
    let ControlSection {
        result, details, ..
    } = section;
    html! {
        section.control id={ "control-" (index) } {
            h3 { bdi { (result.id) } " " bdi { (section.title) } }
            p {
                (result.reason) " Owner: " bdi { (details.owner.as_deref().unwrap_or("none")) } "."
                @if let Some(days) = details.review_interval_days { " Review interval: " (days) " days." }
            }
            @if let Some(note) = &details.note { p.text dir="auto" { (note) } }
            @for evidence in &section.evidence { (render_evidence(evidence, end)) }
            @if section.omitted_evidence_count > 0 { p.muted { "Evidence left out because of its classification: " (section.omitted_evidence_count) "." } }
            @if !section.changes.is_empty() {
                table.muted { @for [time, actor, text] in &section.changes { tr { td.short width="18%" { (time) } td width="24%" { bdi { (actor) } } td { bdi { (text) } } } } }
            }
        }
    }
}

fn render_evidence(evidence: &EvidenceSection, end: Time) -> Html {
    let record = &evidence.record;
    html! {
        div.evidence {
            p { strong { bdi { (record.title) } } }
            p.muted {
                "Proposes " (format_label(record.proposed_status).to_lowercase()) ". "
                @if let Some(collected_at) = record.collected_at { "Collected on " (collected_at.format_date()) ". " }
                "Submitted by " bdi { (evidence.submitted_by) } " on " (record.created_at.format_date())
                ", and accepted by " bdi { (evidence.accepted_by) } " on " (evidence.accepted_at.format_date()) "."
                @if evidence.submitted_by == evidence.accepted_by { " It had no second reviewer." }
                @if let Some(expires_at) = record.expires_at { @if expires_at <= end { " Expired on " } @else { " Valid until " } (expires_at.format_date()) "." }
            }
                        @if record.content.is_empty() && record.url.is_none() && record.files.is_empty() { p { "It has no file, text or link." } }
            @if !record.content.is_empty() { p.text dir="auto" { (record.content) } }
            @if let Some(url) = &record.url { p { code { (url) } } }
            @for entry in &evidence.entries {
                // Each segment is sanitized, so it has no character that a URL reserves for a query or a fragment.
                p { a href=(entry.path) download { bdi { (entry.path) } } br; code.muted { "SHA-256 " (entry.checksums.sha256) } }
            }
            @if evidence.erased_file_count > 0 { p.muted { "Files erased by a redaction: " (evidence.erased_file_count) "." } }
        }
    }
}

fn render_table(table: &Table) -> Html {
    let column_count = table
        .columns
        .iter()
        .take_while(|(heading, _)| *heading != "Id")
        .count();
    let render_cell = |cell: &Value| {
        let text = to_plain_text(cell);
        html! { td.short[text.len() <= 20].long[text.len() > 60] { bdi { (truncate_chars(&text, 1000)) } } }
    };
    html! {
        h3 { (table.name) }
        p.caption { (table.caption) "." @if table.rows.is_empty() { " There were none in the period." } }
        @if !table.rows.is_empty() {
            table {
                thead { tr { @for (heading, _) in &table.columns[..column_count] { th { (heading) } } } }
                @for row in table.rows.iter().take(MAX_TABLE_ROWS) { tr { @for cell in &get_array_items(row)[..column_count] { (render_cell(cell)) } } }
            }
        }
        @if table.rows.len() > MAX_TABLE_ROWS { p.muted { "These are the first " (MAX_TABLE_ROWS) " of " (table.rows.len()) " rows. The workbook has all." } }
    }
}
