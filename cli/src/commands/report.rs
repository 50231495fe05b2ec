//! Formats `countersign agent report` as Markdown.

use domain::{
    external_calls::ExternalCall,
    incident_reports::{AgentActivityReport, AgentReport, OperationCount},
};

use crate::terminal::escape_control_chars;

pub fn format_agent_report(report: &AgentReport) -> String {
    let mut lines = vec![
        format!(
            "# Report on {}\n",
            escape_markdown(&report.activity.agent_name)
        ),
        format!("From {} until {}.", report.since, report.until),
    ];
    lines.extend(format_activity(&report.activity, "##"));
    lines.push(format!(
        "\n## Agents that it called: {}",
        report.called.len()
    ));
    for callee in &report.called {
        let name = escape_markdown(&callee.name);
        lines.push(format!(
            "\n### {name}\n\nCalls to it: {}, first at {}.",
            callee.call_count, callee.first_called_at
        ));
        if let Some(next) = &callee.next {
            lines.push("What it did from then on follows.".to_owned());
            lines.extend(format_activity(next, "####"));
        }
    }
    lines.join("\n")
}

/// `heading` is the prefix of each heading.
fn format_activity(activity: &AgentActivityReport, heading: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(
        activity
            .list_caveats()
            .map(|caveat| format!("\n**{caveat}**")),
    );
    let external = &activity.external_calls;
    if !external.calls.is_empty() {
        let (writes, reads) = (external.write_count, external.read_count);
        lines.push(format!("\n{heading} Calls to other systems, which a recall does not undo: {writes} writes, {reads} reads\n"));
        lines.extend(external.calls.iter().map(
            |ExternalCall {
                 audit_id,
                 operation,
                 effect,
                 outcome,
                 at,
             }| {
                format!(
                    "- {effect} {}: `{outcome}` at {at}, audit record {audit_id}",
                    escape_markdown(operation)
                )
            },
        ));
        lines.extend(format_remainder(
            (writes + reads) as usize,
            external.calls.len(),
        ));
    }
    let read_count: usize = activity.read.iter().map(|group| group.count).sum();
    lines.push(format!("\n{heading} Records read: {read_count}\n"));
    for group in &activity.read {
        lines.push(format!(
            "- {} {}: {}",
            group.classification, group.kind, group.count
        ));
        lines.extend(
            group
                .records
                .iter()
                .map(|record| format!("  - {}", escape_markdown(&record.title))),
        );
        lines.extend(
            format_remainder(group.count, group.records.len()).map(|line| format!("  {line}")),
        );
    }
    lines.push(format!(
        "\n{heading} Records changed: {}\n",
        activity.changed_count
    ));
    for change in &activity.changed {
        let title = escape_markdown(&change.record.title);
        lines.push(format!(
            "- {} {title}: {}",
            change.kind,
            escape_markdown(&change.summarize())
        ));
    }
    lines.extend(format_remainder(
        activity.changed_count,
        activity.changed.len(),
    ));
    for (label, operations) in [("denied", &activity.denied), ("allowed", &activity.allowed)] {
        let total: u64 = operations.iter().map(|operation| operation.count).sum();
        lines.push(format!("\n{heading} Calls {label}: {total}\n"));
        lines.extend(operations.iter().map(
            |OperationCount {
                 operation,
                 outcome,
                 count,
                 last_at,
             }| {
                format!(
                    "- {}: {count} `{outcome}`, last at {last_at}",
                    escape_markdown(operation)
                )
            },
        ));
    }
    lines
}

fn format_remainder(total_count: usize, listed_count: usize) -> Option<String> {
    (total_count > listed_count).then(|| format!("- and {} more", total_count - listed_count))
}

/// Keeps untrusted `text` on one line, and from forming markup or a link.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    let mut previous = ' ';
    for character in escape_control_chars(text).chars() {
        let is_within_word = character == '_' && previous.is_alphanumeric();
        let starts_link =
            (character == '/' && previous == ':') || (character == '.' && escaped.ends_with("www"));
        let starts_block =
            escaped.bytes().all(|byte| byte.is_ascii_digit()) && "-+=.)".contains(character);
        if ("\\`*_[]<>#|~&!@$".contains(character) && !is_within_word)
            || starts_link
            || starts_block
        {
            escaped.push('\\');
        }
        escaped.push(character);
        previous = character;
    }
    escaped
}
