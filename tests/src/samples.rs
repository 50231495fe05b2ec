//! Builders for sample reports and events.

use serde_json::{Value, json};

use crate::{json::merge_json, template::REGION};

/// A SARIF result in the file `src/<name>.py`.
pub fn build_sarif_result(name: &str, severity: &str, line: u32) -> Value {
    json!({
        "ruleId": "rule-1",
        "message": { "text": format!("Problem {name}") },
        "properties": { "severity": severity },
        "locations": [{ "physicalLocation": { "artifactLocation": { "uri": format!("src/{name}.py") }, "region": { "startLine": line } } }],
    })
}

pub fn build_sarif(tool: &str, results: impl IntoIterator<Item = Value>) -> Value {
    json!({ "version": "2.1.0", "runs": [{ "tool": { "driver": { "name": tool } }, "results": Vec::from_iter(results) }] })
}

/// A report with `count` results, which cycle through the five severities.
pub fn build_large_sarif(count: usize) -> Value {
    let severities = ["low", "medium", "high", "info", "critical"];
    build_sarif(
        "linter",
        (0..count).map(|index| {
            build_sarif_result(
                &format!("module_{index}"),
                severities[index % 5],
                1 + index as u32 % 900,
            )
        }),
    )
}

pub fn build_critical_sarif(count: usize) -> Value {
    let build_result = |index| build_sarif_result(&format!("module_{index}"), "critical", 1);
    build_sarif("linter", (0..count).map(build_result))
}

/// A DynamoDB stream record in Lambda's event format. `images` holds `NewImage` and `OldImage`.
pub fn build_stream_record(event_name: &str, images: Value) -> Value {
    let metadata = json!({ "ApproximateCreationDateTime": 1.5, "SizeBytes": 1 });
    json!({
        "awsRegion": REGION,
        "eventID": "1",
        "eventName": event_name,
        "dynamodb": merge_json(metadata, images),
    })
}
