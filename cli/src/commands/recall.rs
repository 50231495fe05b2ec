//! `countersign agent recall`.

use domain::{external_calls::ExternalCall, recall::*};

use super::prelude::*;

const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Starts `recall`, polls until it has completed, and returns all pages of its report. Of a dry run, it
/// returns the first page, because each page runs it again.
pub async fn run_recall(client: &Client, recall: NewRecall) -> Result<RecallReport> {
    let mut report = client.call(&RECALL_AGENT, &recall).await?;
    let recall_id = report.recall_id;
    let fetch_page = async |cursor| {
        let input = RecallId { recall_id, cursor };
        client.call(&GET_RECALL, &input).await
    };
    while report.status == RecallStatus::Running && !recall.dry_run {
        let count = report.undone_count;
        eprintln!("The agent is stopped, and {count} records are undone so far.");
        tokio::time::sleep(POLL_INTERVAL).await;
        report = fetch_page(None).await?;
    }
    while let Some(cursor) = report.next_cursor.take_if(|_| !recall.dry_run) {
        let page = fetch_page(Some(cursor)).await?;
        report.undone.extend(page.undone);
        report.left.extend(page.left);
        report.next_cursor = page.next_cursor;
    }
    Ok(report)
}

pub fn format_recall_report(report: &RecallReport) -> String {
    let since = format!(
        "{}{}",
        report.since,
        report
            .until
            .map_or_default(|until| format!(" until {until}"))
    );
    let mut text = match report.status {
        _ if !report.dry_run => format!(
            "The agent is flagged, its keys are revoked, and its work from {since} is recalled.\n\
             The report is stored as recall {}.",
            report.recall_id
        ),
        RecallStatus::Completed => {
            format!("Dry run: nothing has changed. A recall from {since} would do this.")
        }
        RecallStatus::Running => format!(
            "Dry run: nothing has changed. It timed out, so a recall from {since} would do more than this."
        ),
    };
    for (heading, entries, total_count) in [
        ("Undone", &report.undone, report.undone_count),
        ("Left", &report.left, report.left_count),
    ] {
        text += &format!("\n\n{heading}: {total_count}");
        if total_count != entries.len() as u64 {
            text += &format!(", of which the first {}", entries.len());
        }
        if !entries.is_empty() {
            text += "\n";
            text += &format_table(entries, &columns!(RecallEntry: kind, id, detail, title));
        }
    }
    let external = &report.not_undone;
    if !external.calls.is_empty() {
        text += &format!(
            "\n\nCalls to other systems, not undone: {} writes, {} reads\n",
            external.write_count, external.read_count
        );
        text += &format_table(
            &external.calls,
            &columns!(ExternalCall: effect, operation, outcome, at, audit_id),
        );
    }
    text
}
